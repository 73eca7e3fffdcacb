//! Kafka as a [`Protocol`]: it parses a request's header, calls the handler, and frames the reply.

use kafka_protocol::messages::ApiKey;

use super::pending::Pending;
use super::request::Request;
use super::wire::RequestHeader;
use super::{Kafka, api};
use crate::io::{Message, Slice};
use crate::mail::Outcomes;
use crate::net::{CallKey, Context, Protocol, ProtocolError, Step, WatchId};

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
        self.sessions.memory_bytes() + self.checker.memory_bytes()
    }

    fn on_watch(&mut self, watch: WatchId) -> Option<CallKey> {
        self.sessions.on_watch(watch)
    }

    fn begin(&mut self, frame: &Slice, context: &mut Context) -> Result<Call, ProtocolError> {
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
                pending: api::reply_with_versions(version),
            });
        }
        let is_flexible = version >= api.first_flexible;
        let (client_id, body) = RequestHeader::split(frame, is_flexible)?;
        let request = Request::new(
            version,
            client_id.unwrap_or_default(),
            frame.slice(frame.len() - body.len()..frame.len()),
        );
        let pending = (api.begin)(self, &request, context)
            .map_err(|error| format!("API key {api_key}, version {version}: {error}"))?;
        context.kept_bytes += request.kept_bytes();
        context.client.is_polling.set(api_key == ApiKey::Fetch as i16);
        // A client reads the reply to ApiVersions before it knows what the broker can do.
        Ok(Call { correlation_id, has_tagged_header: is_flexible && !is_negotiation, pending })
    }

    fn proceed(
        &mut self,
        call: &mut Call,
        outcomes: &mut Outcomes,
        context: &mut Context,
    ) -> Result<bool, ProtocolError> {
        call.pending.proceed(outcomes, context)
    }

    fn resume(
        &mut self,
        call: &mut Call,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Result<Step, ProtocolError> {
        let (start, bytes_before) = (reply.bytes.len(), reply.len());
        reply.bytes.extend([0; 4]);
        reply.bytes.extend(call.correlation_id.to_be_bytes());
        reply.bytes.extend(call.has_tagged_header.then_some(0));
        let body_start = reply.bytes.len();
        let step = call.pending.resume(
            &mut self.sessions,
            &mut self.spare_produces,
            outcomes,
            context,
            reply,
        );
        if step.is_ok() && reply.bytes.len() > body_start {
            let size = (reply.len() - bytes_before - 4) as i32;
            reply.bytes[start..start + 4].copy_from_slice(&size.to_be_bytes());
        } else {
            reply.bytes.truncate(start);
        }
        step
    }
}
