//! The steps by which a leader moves its group to the replicas that the metadata has assigned.
//!
//! A new replica is a learner until it is in sync. Voters change through a joint configuration, and the ones
//! that are no longer wanted go only when all that are wanted can vote. So no step lessens the copies that count.
//!
//! The metadata's assignment has a version, and lists the wanted replicas before those that are
//! leaving. The version is part of the entry that swaps the voters, so a leader with older metadata
//! undoes nothing. When just the wanted replicas vote and all are in sync, the leader reports the
//! version as *settled*. Only that record makes the leaving replicas delete their files.

use crate::base::ids::ReplicaId;
use crate::format::cluster::Assignment;
use crate::format::consensus::Members;
use crate::storage::ReplicaSpec;

/// Whether the members are just those that this version of the assignment wants.
pub fn are_settled(present: &Members, wanted: &Assignment) -> bool {
    present.version == wanted.version
        && present.all().count() == wanted.wanted().len()
        && wanted.wanted().iter().all(|it| present.voters.contains(it))
        && present.outgoing.is_empty()
}

/// The members that should follow `present`, if any. `is_in_sync` says that of a follower.
pub fn next_step(
    present: &Members,
    wanted: &ReplicaSpec,
    is_in_sync: impl Fn(ReplicaId) -> bool,
) -> Option<Members> {
    let (voters, version) = (wanted.assignment.wanted(), wanted.assignment.version);
    let next = |change: &dyn Fn(&mut Members)| {
        let mut next = Members { version: version.max(present.version), ..present.clone() };
        change(&mut next);
        Some(next)
    };
    if !present.outgoing.is_empty() {
        return next(&|it| it.outgoing.clear());
    } else if version < present.version {
        return None;
    }
    let is_wanted = |id: &ReplicaId| voters.contains(id) || wanted.learners.contains(id);
    if let Some(surplus) = present.learners.iter().find(|it| !is_wanted(it)) {
        return next(&|it| it.learners.retain(|id| id != surplus));
    } else if let Some(&new) =
        voters.iter().chain(&wanted.learners).find(|&&id| present.all().all(|it| it != id))
    {
        return next(&|it| it.learners.push(new));
    }
    let can_vote =
        |id: &ReplicaId| voters.contains(id) && (present.voters.contains(id) || is_in_sync(*id));
    // Were most of them down, the log could commit nothing more, not even a way back.
    let present_count = voters.iter().filter(|&&it| it == wanted.id || is_in_sync(it)).count();
    let all_can_vote = voters.iter().all(can_vote) && present_count > voters.len() / 2;
    // A leader that is no longer wanted hands over instead.
    let stays = |id: &ReplicaId| voters.contains(id) || !all_can_vote || *id == wanted.id;
    if present.voters.iter().all(stays) && !present.learners.iter().any(can_vote) {
        // This keeps a leader with an earlier version from undoing what the metadata is about to rely on.
        return if present.version < version { next(&|_| {}) } else { None };
    }
    next(&|it| {
        it.outgoing.clone_from(&it.voters);
        it.voters.retain(stays);
        it.voters.extend(it.learners.extract_if(.., |id| can_vote(id)));
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::NodeId;

    fn ids(nodes: &[u16]) -> Vec<ReplicaId> {
        nodes.iter().map(|&node| ReplicaId { node: NodeId(node), incarnation: 0 }).collect()
    }

    /// The voters after each step, until there is none.
    fn steps(voters: &[u16], wanted: &[u16], in_sync: &[u16], version: u32) -> Vec<Vec<ReplicaId>> {
        let spec = ReplicaSpec {
            id: ids(&[1])[0],
            assignment: Assignment {
                version,
                ..Assignment::founding(wanted.iter().copied().map(NodeId), 0)
            },
            learners: Vec::new(),
            min_in_sync: 1,
            is_metadata: false,
            leadership: Default::default(),
        };
        let first = Members { voters: ids(voters), version: 1, ..Members::default() };
        let next = |it: &Members| next_step(it, &spec, |id| in_sync.contains(&id.node.0));
        std::iter::successors(next(&first), next).map(|it| it.voters).collect()
    }

    #[test]
    fn a_dead_voter_goes_only_with_the_promotion_of_its_successor() {
        assert_eq!(steps(&[1, 2, 3], &[1, 2, 4], &[], 2), [ids(&[1, 2, 3])]);
        let [before, after] = [[1, 2, 3], [1, 2, 4]].map(|it| ids(&it));
        assert_eq!(steps(&[1, 2, 3], &[1, 2, 4], &[4], 2), [before, after.clone(), after]);
    }

    #[test]
    fn a_learner_that_is_ready_does_not_wait_for_one_that_is_not() {
        assert_eq!(steps(&[1], &[1, 2, 3], &[3], 2).last(), Some(&ids(&[1, 3])));
    }

    #[test]
    fn a_leader_with_older_metadata_undoes_nothing() {
        assert!(steps(&[1, 2, 4], &[1, 2, 3], &[3], 0).is_empty());
    }
}
