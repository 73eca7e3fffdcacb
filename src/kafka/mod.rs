//! The Kafka wire protocol: [`wire`] has the bytes, [`api`] a handler for each request.
//!
//! Handlers are thin. They decode, name the tasks for the partitions' owners, and encode what comes
//! back. A request that cannot be decoded closes its connection, as it does in Kafka.

mod api;
mod error;
mod gap;
mod pending;
mod rights;
mod sasl;
mod sessions;
mod submitted;
mod targets;
pub mod wire;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

#[cfg(all(test, feature = "unstable-internals"))]
pub use self::api::api_versions;
use self::pending::Pending;
pub use self::sasl::KafkaSasl;
use self::sessions::Sessions;
use self::wire::RequestHeader;
use crate::base::ids::{Epoch, ShardId};
use crate::base::limits::Limits;
use crate::format::batch::Validator;
use crate::io::{Message, Slice};
use crate::mail::Outcomes;
use crate::net::{CallKey, Context, Protocol, Standing, Step, Violation};

/// The only broker of its cluster.
const NODE_ID: i32 = 1;
/// About what a topic, a partition or another element of a request takes once it is decoded.
const ELEMENT_BYTES: usize = 256;

/// How clients know the broker.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cluster: Uuid,
    /// For each of its ports, the host and the port that its clients are told to use.
    pub addresses: Vec<(String, u16)>,
    /// Whether ACLs apply.
    pub is_guarded: bool,
    pub data_dir: String,
    pub creation: Creation,
}

/// What becomes of a topic that a client asks for without saying more.
#[derive(Clone, Copy, Debug)]
pub struct Creation {
    pub default_partitions: i32,
    /// Whether asking for a missing topic's metadata can create it.
    pub is_automatic: bool,
}

impl Identity {
    fn address(&self, context: &Context) -> (StrBytes, i32) {
        let (host, port) = &self.addresses[context.client.port];
        (host.clone().into(), (*port).into())
    }

    pub fn cluster_id(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.cluster)
    }
}

/// One shard's side of the protocol.
pub struct Kafka {
    identity: Identity,
    limits: Limits,
    shards: usize,
    validator: Validator,
    producer_ids: api::init_producer_id::Ids,
    spare_produces: Vec<api::produce::Pending>,
    fetch_turn: u32,
    sessions: Sessions,
}

impl Kafka {
    pub fn new(
        identity: Identity,
        limits: Limits,
        epoch: Epoch,
        shard: ShardId,
        shards: usize,
    ) -> Self {
        let producer_ids = api::init_producer_id::Ids::new(epoch, shard, shards);
        Self {
            identity,
            limits,
            shards,
            validator: Validator::with_window(limits.window_bytes),
            producer_ids,
            spare_produces: Vec::new(),
            fetch_turn: 0,
            sessions: Sessions::new(
                limits.call_bytes / ELEMENT_BYTES,
                epoch.0 << 10 | u32::from(shard.0),
            ),
        }
    }

    /// The most topics, partitions and other array elements that one request may have.
    fn max_elements(&self) -> usize {
        self.limits.call_bytes / ELEMENT_BYTES
    }
}

pub struct Call {
    correlation_id: i32,
    has_tagged_header: bool,
    pending: Pending,
}

impl Protocol for Kafka {
    type Call = Call;

    fn may_overlap(frame: &[u8]) -> bool {
        frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
    }

    fn memory_bytes(&self) -> usize {
        self.sessions.memory_bytes()
    }

    fn on_news(&mut self, standing: Standing) -> Option<CallKey> {
        self.sessions.on_news(standing)
    }

    fn begin(&mut self, frame: &Slice, context: &mut Context) -> Result<Call, Violation> {
        let RequestHeader { api_key, version, correlation_id } = RequestHeader::parse(frame)?;
        let api = api::find(api_key).ok_or_else(|| format!("API key {api_key} is not served"))?;
        let is_negotiation = api_key == ApiKey::ApiVersions as i16;
        if !api.versions.contains(&version) {
            if !is_negotiation {
                return Err(format!("version {version} of API key {api_key} is not served").into());
            }
            return Ok(Call {
                correlation_id,
                has_tagged_header: false,
                pending: api::api_versions::reply(version),
            });
        }
        let is_flexible = version >= api.first_flexible;
        let (client_id, body) = RequestHeader::split(frame, is_flexible)?;
        let request = api::Request::new(
            version,
            client_id.unwrap_or_default(),
            frame.slice(frame.len() - body.len()..frame.len()),
        );
        let pending = (api.begin)(self, &request, context)
            .map_err(|error| format!("API key {api_key}, version {version}: {error}"))?;
        context.kept_bytes = request.kept_bytes();
        context.client.is_polling.set(api_key == ApiKey::Fetch as i16);
        // A client reads the reply to ApiVersions before it knows what the broker can do.
        Ok(Call { correlation_id, has_tagged_header: is_flexible && !is_negotiation, pending })
    }

    fn resume(
        &mut self,
        call: &mut Call,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Result<Step, Violation> {
        let (start, bytes_before) = (reply.bytes.len(), reply.len());
        reply.bytes.extend([0; 4]);
        reply.bytes.extend(call.correlation_id.to_be_bytes());
        reply.bytes.extend(call.has_tagged_header.then_some(0));
        let body_start = reply.bytes.len();
        let step = call.pending.resume(self, outcomes, context, reply);
        if step.is_ok() && reply.bytes.len() > body_start {
            let size = (reply.len() - bytes_before - 4) as i32;
            reply.bytes[start..start + 4].copy_from_slice(&size.to_be_bytes());
        } else {
            reply.bytes.truncate(start);
        }
        step
    }
}
