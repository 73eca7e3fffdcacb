//! How the broker presents itself to clients.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::net::Context;

/// The only broker of its cluster.
pub const NODE_ID: i32 = 1;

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
    pub(super) fn address(&self, context: &Context) -> (StrBytes, i32) {
        let (host, port) = &self.addresses[context.client.port];
        (host.clone().into(), (*port).into())
    }

    pub fn cluster_id(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.cluster)
    }
}
