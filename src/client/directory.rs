//! The brokers that a client has heard of, and the order in which it asks them about the cluster.
//!
//! A lone broker is always asked at the address that the user gave. Among several, one that has
//! failed comes last until it answers again, so a silent broker costs one time-out and not one for
//! each question.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::MetadataResponse;

use super::topic::NodeId;

/// Stands for the broker at the address that the user gave, whose number is not known.
pub(super) const BOOTSTRAP: NodeId = NodeId::MIN;

pub(super) struct Directory {
    addresses: BTreeMap<NodeId, String>,
    /// The brokers in the last Metadata reply. A cluster leaves out those that are down.
    pub listed: Vec<NodeId>,
    pub controller: NodeId,
    /// By address, which [`BOOTSTRAP`] usually shares with a numbered broker.
    failing: BTreeSet<String>,
    /// How many brokers have been passed over as the first to ask.
    turn: usize,
}

impl Directory {
    pub fn new(address: &str) -> Self {
        Self {
            addresses: BTreeMap::from([(BOOTSTRAP, address.to_owned())]),
            listed: Vec::new(),
            controller: BOOTSTRAP,
            failing: BTreeSet::new(),
            turn: 0,
        }
    }

    pub fn address(&self, node: NodeId) -> Option<&str> {
        self.addresses.get(&node).map(String::as_str)
    }

    /// Whether more than one broker has ever been named.
    pub fn has_several(&self) -> bool {
        self.addresses.len() > 2
    }

    pub fn learn(&mut self, reply: &MetadataResponse) {
        self.controller = reply.controller_id.0;
        self.listed = reply.brokers.iter().map(|broker| broker.node_id.0).collect();
        self.listed.sort_unstable();
        for broker in &reply.brokers {
            self.learn_address(broker.node_id.0, &broker.host, broker.port);
        }
    }

    pub fn learn_address(&mut self, node: NodeId, host: &str, port: i32) {
        let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
        let address =
            if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        self.addresses.insert(node, address);
    }

    /// Records whether the last use of a broker's connection worked.
    pub fn note(&mut self, node: NodeId, has_worked: bool) {
        let Some(address) = self.addresses.get(&node) else { return };
        match has_worked {
            true => self.failing.remove(address),
            false => self.failing.insert(address.clone()),
        };
    }

    /// Every broker, in the order in which to ask them.
    pub fn informants(&self) -> Vec<NodeId> {
        let mut nodes: Vec<_> = self.addresses.keys().copied().collect();
        if self.has_several() {
            nodes.rotate_left(self.turn % self.addresses.len());
            nodes.sort_by_key(|node| self.failing.contains(&self.addresses[node]));
        }
        nodes
    }

    /// Lets another broker be asked first, because this one's view of the cluster may be behind.
    pub fn pass_turn(&mut self) {
        self.turn += 1;
    }
}
