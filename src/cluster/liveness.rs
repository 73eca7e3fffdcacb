//! Which of the other nodes are up.
//!
//! Each shard of a node pings this one on its own link, and the shard here that has that link tells the others
//! when that changes. A node is up when all of its shards are heard, so one that is stuck cannot hide behind the rest.
//!
//! A shard pings every other node ten times a second.

use std::collections::BTreeMap;

use crate::base::ids::NodeId;
use crate::format::cluster::Start;
use crate::format::peer::NodeState;

/// The processes of each node that are heard. A stalled shard here may report an earlier process after its successor.
#[derive(Default)]
pub struct Liveness(BTreeMap<NodeId, Vec<Heard>>);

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
        let processes = self.0.entry(node).or_default();
        let is_it = |it: &Heard| it.start == start && it.states.len() == usize::from(shards);
        let at = processes.iter().position(is_it).unwrap_or_else(|| {
            processes.push(Heard { start, states: vec![None; shards.into()] });
            processes.len() - 1
        });
        processes[at].states[usize::from(shard)] = state;
        processes.retain(|it| it.states.iter().any(Option::is_some));
    }

    pub fn state(&self, node: NodeId) -> Option<NodeState> {
        let latest = self.0.get(&node)?.iter().max_by_key(|it| it.start.epoch)?;
        latest.states.iter().copied().min()?
    }

    /// Whether a process with another start is heard as this node.
    pub fn hears_other(&self, node: NodeId, start: Start) -> bool {
        self.0.get(&node).into_iter().flatten().any(|it| it.start != start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::Epoch;

    #[test]
    fn late_news_of_an_earlier_process_does_not_hide_the_one_that_runs() {
        let [old, new] = [1, 2].map(|it| Start { epoch: Epoch(it), token: it.into() });
        let (node, running, mut liveness) =
            (NodeId::FIRST, Some(NodeState::Running), Liveness::default());
        liveness.note(node, new, 0, 1, running);
        liveness.note(node, old, 1, 2, running);
        assert_eq!((liveness.state(node), liveness.hears_other(node, new)), (running, true));
        liveness.note(node, old, 1, 2, None);
        assert_eq!((liveness.state(node), liveness.hears_other(node, new)), (running, false));
    }
}
