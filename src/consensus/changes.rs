//! The library's form of the step from one set of members to the next.

use std::cmp::Ordering;

use raft::eraftpb::{ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2};

use super::store::raft_id;
use crate::base::ids::ReplicaId;
use crate::format::consensus::Members;

/// An empty change leaves a joint configuration.
pub fn changes(before: &Members, after: &Members) -> Vec<ConfChangeV2> {
    let leave = (!before.outgoing.is_empty()).then(ConfChangeV2::default);
    let singles = singles(before, after);
    let change = |transition, changes: Vec<_>| ConfChangeV2 {
        transition,
        changes: changes.into(),
        ..ConfChangeV2::default()
    };
    match after.recovery.cmp(&before.recovery) {
        Ordering::Less => Vec::new(),
        // No majority has agreed to it. The library takes any change, if that is of one member at a time.
        Ordering::Greater => leave
            .into_iter()
            .chain(singles.into_iter().map(|it| change(ConfChangeTransition::Auto, vec![it])))
            .collect(),
        Ordering::Equal if leave.is_some() || singles.is_empty() => Vec::from_iter(leave),
        Ordering::Equal if after.outgoing.is_empty() => {
            vec![change(ConfChangeTransition::Auto, singles)]
        }
        Ordering::Equal => vec![change(ConfChangeTransition::Explicit, singles)],
    }
}

/// New voters come first, so that the group is never without one.
fn singles(before: &Members, after: &Members) -> Vec<ConfChangeSingle> {
    let single = |change_type, &id: &ReplicaId| ConfChangeSingle {
        change_type,
        node_id: raft_id(id),
        ..Default::default()
    };
    let voters = after.voters.iter().filter(|it| !before.voters.contains(it));
    let learners = after.learners.iter().filter(|it| !before.learners.contains(it));
    let gone = before
        .voters
        .iter()
        .chain(&before.learners)
        .filter(|it| !after.voters.contains(it) && !after.learners.contains(it));
    (voters.map(|it| single(ConfChangeType::AddNode, it)))
        .chain(learners.map(|it| single(ConfChangeType::AddLearnerNode, it)))
        .chain(gone.map(|it| single(ConfChangeType::RemoveNode, it)))
        .collect()
}
