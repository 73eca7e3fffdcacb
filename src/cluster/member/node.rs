//! The life of this node in its cluster: it registers its start, lets others join, and leaves.

use std::collections::BTreeSet;
use std::mem::take;

use super::connections::ping;
use super::{Member, Settings, view};
use crate::base::ids::NodeId;
use crate::cluster::metadata::{Asker, Request};
use crate::engine::Engine;
use crate::format::peer::{Admission, NodeState};
use crate::io::Io;
use crate::mail::Turn;
use crate::meta::{Catalog, NodeCommand, Update, Writer};
use crate::replica::Replica;

/// A node says what it waits for after so many ticks without a leader of the metadata, and then every so many.
const FIRST_REPORT_TICKS: usize = 20;
const REPORT_TICKS: usize = 300;

impl Member {
    /// For the first shard, while no update is being carried out. Returns the next ones, which `writer` has already.
    pub fn poll_metadata(
        &mut self,
        writer: &mut Writer,
        engine: &mut Engine,
        io: &mut dyn Io,
        turn: &mut Turn,
    ) -> Vec<Update> {
        // Only a node that has its vote counts as a broker. So once three are listed, any of them may be lost.
        let has_its_place = engine
            .replica(view(turn.catalog).log)
            .and_then(Replica::replication)
            .is_some_and(|it| it.has_its_place());
        if let Some(Settings { address, rack, listeners, amendments, .. }) =
            self.unregistered.take_if(|_| has_its_place)
        {
            amendments
                .into_iter()
                .for_each(|it| self.metadata().submit(Request::Amendment(None, it)));
            self.metadata().submit(Request::Node(
                Asker::ThisNode,
                NodeCommand::Register { address, rack, listeners },
            ));
        }
        let updates = self.metadata().poll(writer, engine, turn);
        for (asker, outcome) in take(&mut self.metadata().node_outcomes) {
            match (asker, outcome) {
                (Asker::Joiner(key), outcome) => {
                    self.joiners -= 1;
                    let answer = match outcome {
                        Ok(node) => Admission::Joined.encode(&writer.welcome(node).encode()),
                        Err(error) => Admission::Refused(error.to_string()).encode(&[]),
                    };
                    self.links.answer_and_close(key, answer, io);
                }
                (Asker::ThisNode, Err(error)) => self.expulsion = Some(error.to_string()),
                (Asker::ThisNode, _) => {}
            }
        }
        updates
    }

    /// `catalog` has them already.
    pub fn on_updates(&mut self, updates: &[Update], engine: &mut Engine, catalog: &Catalog) {
        let topics = updates.iter().filter_map(|update| match update {
            Update::Add(topic) | Update::Alter { after: topic, .. } => Some(topic),
            _ => None,
        });
        self.ask_for_leaders(topics, None, engine, catalog);
        for update in updates {
            let Update::Node { after: Some(node), .. } = update else { continue };
            let is_this_start =
                node.registration.as_ref().map(|it| &it.start) == self.greeting.starts.last();
            match (node.id == self.greeting.from, node.is_member()) {
                (true, false) => {
                    self.expulsion = view(catalog)
                        .check(node.id, &self.greeting.starts)
                        .err()
                        .map(|it| it.to_string())
                }
                (true, true)
                    if is_this_start && engine.peers().own_state() == NodeState::Starting =>
                {
                    self.set_state(NodeState::Running, engine)
                }
                (true, true) => {}
                (false, false) => {
                    if self.metadata.is_some() && self.outgoing.contains_key(&node.id) {
                        tracing::info!("node {} is no longer a member", node.id);
                    }
                    self.forget_node(node.id, engine, catalog)
                }
                (false, true)
                    if self.outgoing.get(&node.id).is_none_or(|it| it.open().is_none()) =>
                {
                    self.learn_address(node.id, &node.address)
                }
                (false, true) => {}
            }
        }
    }

    /// Starts to hand over the logs that this shard leads.
    pub fn leave(&mut self, engine: &mut Engine) {
        if engine.peers().own_state() == NodeState::Running {
            self.set_state(NodeState::Leaving, engine);
        }
    }

    /// Refuses what still waits for the metadata group.
    pub fn stop(&mut self, turn: &mut Turn) {
        self.metadata.iter_mut().for_each(|it| it.give_up(turn));
    }

    /// Why this directory may never again act as its node.
    pub fn expulsion(&self) -> Option<&str> {
        self.expulsion.as_deref()
    }

    /// The nodes that take clients, if that has changed since the last call.
    pub fn take_up(&mut self, engine: &mut Engine) -> Option<BTreeSet<NodeId>> {
        let is_up = |node: &NodeId| engine.peers().state(*node) > Some(NodeState::Starting);
        take(&mut self.has_news).then(|| self.outgoing.keys().copied().filter(is_up).collect())
    }

    pub fn gone(&self) -> BTreeSet<NodeId> {
        self.outgoing.iter().filter(|(_, it)| it.is_gone()).map(|(&node, _)| node).collect()
    }

    /// The first shard logs which nodes come and go, and what a node without a quorum waits for.
    pub(super) fn report_waiting(&mut self, engine: &mut Engine, catalog: &Catalog) {
        if self.metadata.is_none() {
            return;
        }
        for (&node, outgoing) in &self.outgoing {
            let ((host, port), is_up) = (&outgoing.address, engine.peers().state(node).is_some());
            let problem = match outgoing.problem() {
                _ if is_up => "",
                // A node that has just joined, or that starts together with this one, needs a moment.
                _ if !self.logged.contains_key(&node)
                    && outgoing.down_ticks() < FIRST_REPORT_TICKS =>
                {
                    continue;
                }
                "" if self.logged.get(&node).is_some_and(String::is_empty) => "it has gone silent",
                "" => continue,
                problem => problem,
            };
            match self.logged.insert(node, problem.into()) {
                Some(before) if before == problem => {}
                _ if is_up => tracing::info!("node {node} at {host}:{port} is up"),
                _ => tracing::warn!("node {node} at {host}:{port} cannot be reached: {problem}"),
            }
        }
        let cluster = view(catalog);
        let has_leader = cluster
            .metadata_leader()
            .node
            .is_some_and(|it| it == cluster.node || engine.peers().state(it).is_some());
        self.leaderless_ticks = if has_leader { 0 } else { self.leaderless_ticks + 1 };
        if self.leaderless_ticks % REPORT_TICKS == FIRST_REPORT_TICKS {
            let down =
                self.outgoing.iter().filter(|(node, _)| engine.peers().state(**node).is_none());
            let down = Vec::from_iter(
                down.map(|(node, it)| format!("node {node} at {}:{}", it.address.0, it.address.1)),
            );
            match down.is_empty() {
                true => tracing::warn!(
                    "the cluster has no quorum: this node reaches all the others, and waits for them to elect a leader"
                ),
                false => tracing::warn!(
                    "the cluster has no quorum: this node waits for {}",
                    down.join(", ")
                ),
            }
        }
    }

    fn set_state(&mut self, state: NodeState, engine: &mut Engine) {
        engine.peers().set_own_state(state);
        engine.wake_groups(None);
        ping(engine);
    }
}
