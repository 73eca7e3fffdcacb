//! The rules for a cluster's nodes: founding, joining, and registering a start.

use std::collections::BTreeSet;

use rand::RngExt;

use super::Writer;
use super::planner::Observed;
use crate::base::ids::{Epoch, LogId, NodeId, ReplicaId};
use crate::base::position::Offset;
use crate::format::cluster::{
    Assignment, Duty, FEATURE_LEVEL, HostPort, Membership, Node, Registration, Start,
};
use crate::format::metadata::{DynamicSettings, Snapshot};
use crate::meta::{ClusterView, Update};

/// A directory that has started more often than this without being registered remembers only the latest starts.
const REMEMBERED_STARTS: usize = 256;

#[derive(Clone, Debug)]
pub enum NodeCommand {
    /// Adds a node, in the place of any that had this address.
    Join(HostPort),
    /// Records this node's present start.
    Register { address: HostPort, rack: Option<String>, listeners: Vec<HostPort> },
    /// Gives a replica that has lost what it stored another id.
    Reincarnate(LogId, ReplicaId),
    /// Like `Reincarnate` for one that still takes part, if the log's other replicas can do without it.
    Replace(LogId, ReplicaId),
    /// A log's leader has carried out this version of its assignment.
    Settle(LogId, u32),
    /// Says whether this node is short of disk space.
    ReportSpace(bool),
    /// Says how far this node has stored the metadata, so that the log before that can go.
    ReportApplied(Offset),
    /// Takes the next steps towards the placement that the nodes call for.
    Plan(Observed),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NodeError {
    #[error("node {0} runs at that peer address")]
    AddressInUse(NodeId),
    #[error("the cluster has given out all of its node ids")]
    NoIds,
    #[error("too few of the cluster's nodes can be reached")]
    NoQuorum,
    #[error(
        "this directory is an old copy: node {0} has been started from a later one since. To use this machine again, start it with an empty --data-dir"
    )]
    Outdated(NodeId),
    #[error(
        "node {0} has been replaced by node {1}, which joined from its peer address. To use this machine again, start it with an empty --data-dir"
    )]
    Replaced(NodeId, NodeId),
    #[error(
        "node {0} has been removed from the cluster. To use this machine again, start it with an empty --data-dir"
    )]
    Removed(NodeId),
    #[error(
        "the cluster is at feature level {0}, and this keelmq knows only level {FEATURE_LEVEL}; run a later release"
    )]
    TooOld(u32),
    /// An operator's request, with the reason.
    #[error("{0}")]
    Refused(String),
}

impl ClusterView {
    /// Whether a directory that has had these starts may act as the node. One that is not known here yet may.
    pub fn check(&self, id: NodeId, starts: &[Start]) -> Result<(), NodeError> {
        match self.find(id).map(|it| &**it) {
            Some(&Node { successor: Some(successor), .. }) => {
                Err(NodeError::Replaced(id, successor))
            }
            Some(Node { duty: Duty::Removed, .. }) => Err(NodeError::Removed(id)),
            Some(node) if !node.accepts(starts) => Err(NodeError::Outdated(id)),
            _ => Ok(()),
        }
    }
}

impl Writer {
    /// The offset of the metadata group's next record.
    pub fn applied(&self) -> Offset {
        self.extent.applied
    }

    pub fn set_up(&mut self, up: &BTreeSet<NodeId>) {
        self.catalog.cluster.iter_mut().for_each(|it| it.up.clone_from(up));
    }

    /// Counts a start of a member's directory, whose epoch has just been raised.
    pub fn note_start(&mut self) {
        self.starts.drain(..self.starts.len().saturating_sub(REMEMBERED_STARTS));
        self.starts.push(Start { epoch: self.epoch, token: self.random.random() });
    }

    pub fn new_nonce(&mut self) -> u64 {
        self.random.random()
    }

    /// The metadata with which a single node's directory founds a cluster.
    pub fn found(&mut self) -> Snapshot {
        let mut snapshot = self.copy();
        let mut cores = (0..=u16::MAX).cycle();
        for topic in &mut snapshot.topics {
            let assign = |core| Assignment::founding([NodeId::FIRST], core);
            topic.assignments = cores.by_ref().take(topic.logs.len()).map(assign).collect();
        }
        let DynamicSettings { cluster, nodes } = &mut snapshot.dynamic_settings;
        cluster.extend(std::mem::take(nodes).remove(&NodeId::FIRST).unwrap_or_default());
        snapshot.sequence += 1;
        snapshot.membership = Some(Membership {
            node: NodeId::FIRST,
            starts: Vec::new(),
            is_founding: true,
            log: LogId(self.new_uuid()),
            founded: self.epoch,
            applied: Offset(0),
            nodes: vec![Node::new(NodeId::FIRST, HostPort::default())],
        });
        snapshot
    }

    /// The first metadata of a node that has just joined.
    pub fn welcome(&self, node: NodeId) -> Snapshot {
        let Snapshot {
            cluster,
            topics,
            deleted_in_bucket,
            access,
            share_groups,
            dynamic_settings,
            configured_settings,
            membership,
            ..
        } = self.copy();
        let epoch = membership.as_ref().map(|it| it.founded).unwrap_or_default();
        let membership =
            membership.map(|it| Membership { node, starts: Vec::new(), is_founding: false, ..it });
        Snapshot {
            cluster,
            epoch,
            topics,
            deleted_in_bucket,
            access,
            share_groups,
            dynamic_settings,
            configured_settings,
            membership,
            ..Snapshot::default()
        }
    }

    /// Like [`Self::execute`]. Returns the node that the command is about.
    pub fn execute_for_node(
        &mut self,
        command: NodeCommand,
        updates: &mut Vec<Update>,
    ) -> Result<NodeId, NodeError> {
        let cluster = self.catalog.cluster.as_ref().expect("only a member has such commands");
        let own = cluster.node;
        match command {
            NodeCommand::Join(address) => {
                let id =
                    NodeId(u16::try_from(cluster.nodes.len() + 1).map_err(|_| NodeError::NoIds)?);
                let replaced = cluster.members().find(|it| it.address == address).cloned();
                if let Some(running) = replaced.as_ref().filter(|it| cluster.is_up(it.id)) {
                    return Err(NodeError::AddressInUse(running.id));
                }
                self.set_node(
                    Node {
                        recovery: cluster.own().recovery,
                        applied: self.applied(),
                        ..Node::new(id, address)
                    },
                    updates,
                );
                replaced
                    .into_iter()
                    .for_each(|it| self.set_node(Node { successor: Some(id), ..it }, updates));
                return Ok(id);
            }
            NodeCommand::Register { address, rack, listeners } => {
                cluster.check(own, &self.starts)?;
                if cluster.feature_level() > FEATURE_LEVEL {
                    return Err(NodeError::TooOld(cluster.feature_level()));
                }
                let id_block = Epoch(self.last_id_block().0 + 1);
                let start = *self.starts.last().expect("the boot has noted this start");
                let state_bytes = self.room.budget().usage().limit_bytes as u64;
                let registration = Some(Registration {
                    start,
                    rack,
                    listeners,
                    id_block,
                    state_bytes,
                    feature_level: FEATURE_LEVEL,
                    settings: self.started_with.clone(),
                });
                if cluster.own().registration.as_ref().is_none_or(|it| it.start != start) {
                    self.set_node(Node { address, registration, ..cluster.own().clone() }, updates);
                }
            }
            NodeCommand::Reincarnate(log, replica) => self.reincarnate(log, replica, updates),
            NodeCommand::Replace(log, replica) => self.replace(log, replica, updates),
            NodeCommand::Settle(log, version) => self.settle(log, version, updates),
            NodeCommand::ReportSpace(is_short_of_space) => {
                let node = Node { is_short_of_space, ..cluster.own().clone() };
                Some(node)
                    .filter(|it| it != cluster.own())
                    .into_iter()
                    .for_each(|it| self.set_node(it, updates));
            }
            NodeCommand::ReportApplied(applied) if applied > cluster.own().applied => {
                self.set_node(Node { applied, ..cluster.own().clone() }, updates)
            }
            NodeCommand::ReportApplied(_) => {}
            NodeCommand::Plan(observed) => self.plan(&observed, updates),
        }
        Ok(own)
    }

    pub(super) fn set_duty(&mut self, id: NodeId, duty: Duty, updates: &mut Vec<Update>) {
        let node = self.cluster().find(id).filter(|it| it.duty != duty);
        if let Some(node) = node.map(|it| Node::clone(it)) {
            self.set_node(Node { duty, duty_changes: node.duty_changes + 1, ..node }, updates);
        }
    }

    pub(super) fn cluster(&self) -> &ClusterView {
        self.catalog.cluster.as_ref().expect("only a member has commands for nodes")
    }

    pub(super) fn last_id_block(&self) -> Epoch {
        // The founder has given out ids by its own epochs.
        self.cluster().last_id_block().unwrap_or(self.epoch)
    }

    pub(super) fn set_node(&mut self, node: Node, updates: &mut Vec<Update>) {
        let before = self.catalog.cluster.as_ref().and_then(|it| it.find(node.id)).cloned();
        self.apply(updates.push_mut(Update::Node { before, after: Some(node.into()) }));
        self.adopt_agreed_settings(updates);
    }
}
