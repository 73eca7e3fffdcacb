//! Which of the other nodes are up.
//!
//! Each shard of a node pings this one on its own link, and the shard here that has that link tells the others
//! when that changes. A node is up when all of its shards are heard, so one that is stuck cannot hide behind the rest.

use std::collections::BTreeMap;

use crate::base::ids::NodeId;
use crate::format::cluster::Start;
use crate::format::peer::NodeState;

#[derive(Default)]
pub struct Liveness(BTreeMap<NodeId, Heard>);

struct Heard {
    start: Start,
    /// For each of its shards.
    states: Vec<Option<NodeState>>,
}

impl Liveness {
    pub fn note(
        &mut self,
        node: NodeId,
        start: Start,
        shard: u16,
        shards: u16,
        state: Option<NodeState>,
    ) {
        let is_known = self
            .0
            .get(&node)
            .is_some_and(|it| it.start == start && it.states.len() == usize::from(shards));
        if !is_known && state.is_none() {
            // The end of an earlier process's link.
            return;
        } else if !is_known {
            self.0.insert(node, Heard { start, states: vec![None; shards.into()] });
        }
        self.0.entry(node).and_modify(|it| it.states[usize::from(shard)] = state);
    }

    pub fn state(&self, node: NodeId) -> Option<NodeState> {
        self.0.get(&node)?.states.iter().copied().min()?
    }

    /// Whether a process with another start is heard as this node.
    pub fn hears_other(&self, node: NodeId, start: Start) -> bool {
        self.0
            .get(&node)
            .is_some_and(|it| it.start != start && it.states.iter().any(Option::is_some))
    }
}
