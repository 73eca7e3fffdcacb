use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::format::group::Partitions;

/// A client that does as it is told.
#[derive(Clone, Default)]
struct Member {
    identity: Identity,
    pattern: &'static str,
    owned: Partitions,
}

impl Member {
    fn new(id: &str, pattern: &'static str) -> Self {
        Self { identity: who(id, 0), pattern, owned: Partitions::new() }
    }

    fn heartbeat(&mut self, harness: &mut Harness) -> Result<usize, GroupError> {
        let heartbeat = ConsumerHeartbeat {
            identity: self.identity.clone(),
            rebalance_ms: Some(20_000),
            pattern: Some(self.pattern.into()),
            owned: Some(self.owned.clone()),
            ..ConsumerHeartbeat::default()
        };
        let assigned = harness.call_typed(Ask::consumer_heartbeat(heartbeat))?;
        self.identity.generation = assigned.epoch;
        self.owned = assigned.partitions.unwrap_or(self.owned.clone());
        Ok(self.owned.len())
    }
}

#[test]
fn a_partition_moves_only_once_its_owner_has_said_that_it_has_let_go() {
    let (mut harness, [mut first, mut second]) =
        (Harness::new(), ["1", "2"].map(|it| Member::new(it, "a")));
    assert_eq!([first.heartbeat(&mut harness), second.heartbeat(&mut harness)], [Ok(4), Ok(0)]);
    assert_eq!([first.heartbeat(&mut harness), second.heartbeat(&mut harness)], [Ok(2), Ok(0)]);
    assert_eq!(harness.commit(first.identity.clone(), partition(0, 3)), Ok(Reply::Done));
    assert_eq!([first.heartbeat(&mut harness), second.heartbeat(&mut harness)], [Ok(2), Ok(2)]);
    assert_eq!(harness.state(), "Stable");
}

/// Whether a commit is taken, which has to be the same inside a transaction.
fn may_commit(harness: &mut Harness, who: &Identity, partitions: &Partitions) -> bool {
    let metadata = "".into();
    let committed =
        Committed { offset: 1, leader_epoch: -1, metadata, unix_ms: 0, expires_unix_ms: None };
    let offsets = Vec::from_iter(partitions.iter().map(|&it| (it, committed.clone())));
    let answer = harness.call(Ask::Commit(who.clone(), offsets.clone()));
    assert_eq!(harness.call(Ask::Stage(who.clone(), 9, offsets)), answer);
    assert!(matches!(answer, Ok(_) | Err(GroupError::StaleEpoch)), "{answer:?}");
    answer.is_ok()
}

#[test]
fn an_older_epoch_commits_the_partitions_that_the_member_has_held_since_then() {
    for restarts in [false, true] {
        let (mut harness, [mut first, mut second, mut third]) =
            (Harness::new(), ["1", "2", "3"].map(|it| Member::new(it, "a")));
        let may_commit = |harness: &mut Harness, who: &Identity, partitions: &Partitions| {
            _ = restarts.then(|| harness.restart());
            may_commit(harness, who, partitions)
        };
        first.heartbeat(&mut harness).unwrap();
        let Member { identity: old, owned: all, .. } = first.clone();
        _ = [
            second.heartbeat(&mut harness),
            first.heartbeat(&mut harness),
            first.heartbeat(&mut harness),
        ];
        let (kept, moved) = (first.owned.clone(), &all - &first.owned);
        assert!(first.identity.generation > old.generation && moved.len() == 2);
        assert!(may_commit(&mut harness, &old, &kept));
        assert!(!may_commit(&mut harness, &old, &all));
        assert!(!may_commit(&mut harness, &who("1", first.identity.generation + 1), &kept));

        // A partition that has come back may have been read by another member meanwhile.
        second.identity.generation = -1;
        _ = second.heartbeat(&mut harness);
        assert_eq!(first.heartbeat(&mut harness), Ok(4));
        assert!(!may_commit(&mut harness, &old, &moved));

        // The member is told to give up all it has, and has not yet said that it has.
        first.pattern = "b";
        _ = third.heartbeat(&mut harness);
        assert_eq!(first.heartbeat(&mut harness), Ok(0));
        assert!(may_commit(&mut harness, &old, &kept));
        assert_eq!(first.heartbeat(&mut harness), Ok(2));
        assert!(!may_commit(&mut harness, &old, &kept));
    }
}

#[test]
fn a_member_stored_without_assignment_epochs_has_held_its_partitions_since_its_own_epoch() {
    let (mut harness, mut member) = (Harness::new(), Member::new("1", "b"));
    (member.identity.generation, member.owned) = (5, [partition(1, 0), partition(1, 1)].into());
    let stored = group::ConsumerMember {
        pattern: "b".into(),
        epoch: 5,
        assigned: member.owned.clone(),
        target: member.owned.clone(),
        ..Default::default()
    };
    let own = group::Value::ConsumerGroup(group::ConsumerGroup { epoch: 5, emptied_unix_ms: 0 });
    let key = |item| group::encode(&group::Key { item, group: "g".into() });
    harness.stored.insert(key(Item::Group), group::encode(&own));
    // Format 1 numbers this variant 3.
    harness
        .stored
        .insert(key(Item::Member("1".into())), [vec![3], group::encode(&stored)].concat());
    harness.restart();
    Member::new("2", "a").heartbeat(&mut harness).unwrap();
    assert_eq!((member.heartbeat(&mut harness), member.identity.generation), (Ok(2), 6));
    let taken = [4, 5, 6].map(|epoch| may_commit(&mut harness, &who("1", epoch), &member.owned));
    assert_eq!(taken, [false, true, true]);
}

#[test]
fn a_member_that_is_silent_or_does_not_let_go_is_removed() {
    for (is_told, patience_ms) in [(false, 45_000), (true, 20_000)] {
        let (mut harness, [mut first, mut second]) =
            (Harness::new(), ["1", "2"].map(|it| Member::new(it, "a")));
        _ = (first.heartbeat(&mut harness), second.heartbeat(&mut harness));
        _ = is_told.then(|| first.heartbeat(&mut harness));
        harness.wait_ms(patience_ms - 1);
        assert_eq!(second.heartbeat(&mut harness), Ok(0));
        harness.wait_ms(1);
        assert_eq!(
            [first.heartbeat(&mut harness), second.heartbeat(&mut harness)],
            [Err(GroupError::UnknownMember), Ok(4)]
        );
    }
}

#[test]
fn a_pattern_matches_whole_names_and_follows_the_topics() {
    let (mut harness, mut member) = (Harness::new(), Member::new("1", "b|c."));
    assert_eq!(member.heartbeat(&mut harness), Ok(2));
    harness.topics.0.extend([("c1", 3), ("c12", 5), ("ab", 7)]);
    harness.topics.0[1].1 += 1;
    assert_eq!(member.heartbeat(&mut harness), Ok(6));
    assert_eq!(Member::new("2", "a)|(b").heartbeat(&mut harness), Err(GroupError::InvalidPattern));
}

#[test]
fn a_static_member_is_succeeded_only_once_it_has_left_and_nothing_moves() {
    let mut harness = Harness::new();
    let [mut old, mut new] = ["1", "2"].map(|id| {
        let identity = Identity { instance_id: Some("i".into()), ..who(id, 0) };
        Member { identity, ..Member::new(id, "a") }
    });
    assert_eq!(
        [old.heartbeat(&mut harness), new.heartbeat(&mut harness)],
        [Ok(4), Err(GroupError::UnreleasedInstance)]
    );
    let epoch = std::mem::replace(&mut old.identity.generation, -2);
    _ = old.heartbeat(&mut harness);
    harness.restart();
    assert_eq!((new.heartbeat(&mut harness), new.identity.generation), (Ok(4), epoch));
    assert_eq!(old.heartbeat(&mut harness), Err(GroupError::FencedInstance));
}

#[test]
fn no_partition_ever_has_two_owners_whatever_is_lost() {
    for seed in 0..50 {
        let (mut harness, mut random, mut members) =
            (Harness::new(), SmallRng::seed_from_u64(seed), Vec::new());
        let add = |members: &mut Vec<_>, id: u32| {
            members.push(Member::new(&id.to_string(), ["a|b", "a", "b"][id as usize % 3]))
        };
        add(&mut members, 0);
        for step in 1..200 {
            let at = random.random_range(0..members.len());
            match random.random_range(0..20) {
                0 => add(&mut members, step),
                1 if at > 0 => {
                    members[at].identity.generation = -1;
                    _ = members.remove(at).heartbeat(&mut harness);
                }
                2 => harness.restart(),
                // The reply is lost.
                3 => _ = members[at].clone().heartbeat(&mut harness),
                _ => {
                    if members[at].heartbeat(&mut harness).is_err() {
                        (members[at].identity.generation, members[at].owned) = Default::default();
                    }
                }
            }
            let owned: Vec<_> = members.iter().flat_map(|member| &member.owned).collect();
            assert_eq!(owned.len(), BTreeSet::from_iter(&owned).len(), "seed {seed}");
        }
        for member in (0..4).flat_map(|_| 0..members.len()).collect::<Vec<_>>() {
            if members[member].heartbeat(&mut harness).is_err() {
                (members[member].identity.generation, members[member].owned) = Default::default();
            }
        }
        assert_eq!(
            (harness.state(), members.iter().map(|it| it.owned.len()).sum()),
            ("Stable", 6),
            "seed {seed}"
        );
    }
}

#[test]
fn targets_do_not_outgrow_the_memory() {
    let (mut harness, [mut old, mut new]) =
        (Harness::new(), ["1", "2"].map(|it| Member::new(it, "a")));
    assert_eq!(old.heartbeat(&mut harness), Ok(4));
    harness.topics.0[0].1 = 100_000;
    assert_eq!(
        [old.heartbeat(&mut harness), new.heartbeat(&mut harness)],
        [Ok(4), Err(GroupError::NoRoom)]
    );
}

fn alter_timing(
    harness: &mut Harness,
    heartbeat_ms: Option<u32>,
    session_ms: Option<u32>,
) -> Answer {
    let (heartbeat_ms, session_ms) = (Some(heartbeat_ms), Some(session_ms));
    harness.call(Ask::AlterTiming(TimingChange { heartbeat_ms, session_ms, only_validates: false }))
}

#[test]
fn a_session_that_is_set_applies_to_those_who_are_members_already_and_after_a_restart() {
    for (session_ms, restarts) in [(6000, false), (6000, true), (90_000, false), (90_000, true)] {
        let mut harness = Harness::new();
        Member::new("1", "a").heartbeat(&mut harness).unwrap();
        alter_timing(&mut harness, None, Some(session_ms)).unwrap();
        _ = restarts.then(|| harness.restart());
        harness.wait_ms(u64::from(session_ms) - 1);
        assert_eq!(harness.state(), "Stable");
        harness.wait_ms(1);
        assert_ne!(harness.state(), "Stable");
    }
}

#[test]
fn a_timing_makes_no_group_and_leaves_nothing_once_it_is_the_default_again() {
    let mut harness = Harness::new();
    for (heartbeat_ms, session_ms) in [(249, 6000), (6000, 6000), (250, 5999), (250, 1_800_001)] {
        let answer = alter_timing(&mut harness, Some(heartbeat_ms), Some(session_ms));
        assert_eq!(answer, Err(GroupError::InvalidTiming));
    }
    alter_timing(&mut harness, Some(250), Some(6000)).unwrap();
    assert_eq!((harness.state(), harness.stored.len()), ("Dead", 1));
    alter_timing(&mut harness, None, None).unwrap();
    assert_eq!((harness.stored.len(), harness.budget.used_bytes()), (0, 0));

    let mut others = harness.budget.permit();
    others.resize(harness.budget.free_bytes());
    assert_eq!(alter_timing(&mut harness, Some(250), None), Err(GroupError::NoRoom));
}
