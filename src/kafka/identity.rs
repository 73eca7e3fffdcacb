//! How the broker presents itself to clients.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use crate::base::ids::NodeId;
use crate::meta::Kind;
use crate::net::Context;

/// A broker, as one client is to reach it.
pub struct Endpoint {
    pub id: i32,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
    pub is_up: bool,
}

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
    /// Those of Kafka's settings that describe how the broker was started.
    pub facts: Vec<(&'static str, Kind, String)>,
}

/// What becomes of a topic that a client asks for without saying more.
#[derive(Clone, Copy, Debug)]
pub struct Creation {
    pub default_partitions: i32,
    /// Whether asking for a missing topic's metadata can create it.
    pub is_automatic: bool,
}

impl Identity {
    /// The brokers, also those that are down, by the port that is in the same place as the client's.
    pub(super) fn endpoints(&self, context: &Context) -> Vec<Endpoint> {
        let Some(cluster) = &context.catalog.cluster else {
            return vec![Endpoint::new(
                NodeId::FIRST,
                &self.addresses[context.client.port],
                None,
                true,
            )];
        };
        let others = cluster
            .brokers()
            .filter(|it| it.0 != cluster.node)
            .filter_map(|(node, _)| Endpoint::of(node, context));
        // Its registration may be that of its last start.
        let rack = cluster.own().registration.as_ref().and_then(|it| it.rack.as_deref());
        let own = Endpoint::new(cluster.node, &self.addresses[context.client.port], rack, true);
        let mut all =
            Vec::from_iter(others.chain(cluster.own().registration.as_ref().map(|_| own)));
        all.sort_by_key(|it| it.id);
        all
    }

    pub fn cluster_id(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.cluster)
    }
}

impl Endpoint {
    /// A member of the cluster, as it has registered.
    pub fn of(node: NodeId, context: &Context) -> Option<Self> {
        let cluster = context.catalog.cluster.as_ref()?;
        let registration = cluster.find(node)?.registration.as_ref()?;
        let address = registration.listeners.get(context.client.port)?;
        Some(Self::new(node, address, registration.rack.as_deref(), cluster.is_up(node)))
    }

    fn new(node: NodeId, (host, port): &(String, u16), rack: Option<&str>, is_up: bool) -> Self {
        let rack = rack.map(|it| it.to_string().into());
        Self { id: node.0.into(), host: host.clone().into(), port: (*port).into(), rack, is_up }
    }
}

/// Whether a resource's name is the id of the broker that is asked.
pub fn is_own_id(name: &str, context: &Context) -> bool {
    name == context.catalog.own_node().to_string()
}
