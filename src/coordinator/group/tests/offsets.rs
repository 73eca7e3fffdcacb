use super::*;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

impl Harness {
    /// The topics that have an offset.
    fn committed(&mut self) -> Vec<u128> {
        let (all, _) = self.call_typed(Ask::fetch(Identity::non_member(), None)).unwrap();
        all.iter().map(|(partition, _)| partition.topic.0.as_u128()).collect()
    }
}

#[test]
fn without_members_each_offset_expires_a_week_after_its_commit() {
    let mut harness = Harness::new();
    for topic in [0, 1] {
        harness.commit(Identity::non_member(), partition(topic, 0)).unwrap();
        harness.wait_ms(3 * DAY_MS);
    }
    harness.restart();
    for expected in [&[0, 1][..], &[1], &[]] {
        assert_eq!(harness.committed(), expected);
        harness.wait_ms(5 * DAY_MS / 2);
    }
    assert_eq!((harness.stored.len(), harness.budget.used_bytes()), (0, 0));
}

#[test]
fn the_offsets_of_a_topic_that_is_read_stay_until_a_week_after_the_last_member() {
    let mut harness = Harness::new();
    let [member] = harness.form([None]);
    (0..2).for_each(|topic| _ = harness.commit(who(&member, 1), partition(topic, 0)).unwrap());
    harness.now.unix_ms += 8 * DAY_MS as i64;
    harness.heartbeat_for(601_000, &member).unwrap();
    assert_eq!(harness.committed(), [0]);
    harness.wait_ms(6 * DAY_MS);
    harness.restart();
    assert_eq!(harness.committed(), [0]);
    harness.wait_ms(2 * DAY_MS);
    assert_eq!((harness.state(), harness.stored.len()), ("Dead", 0));
}

#[test]
fn at_the_memory_limit_only_new_offsets_are_refused_and_a_deleted_topics_make_room() {
    let mut harness = Harness::new();
    let commit = |harness: &mut Harness, topic, index| {
        harness.commit(Identity::non_member(), partition(topic, index))
    };
    assert_eq!(
        (0..).find_map(|index| commit(&mut harness, 1, index).err()),
        Some(GroupError::NoRoom)
    );
    assert!(harness.budget.used_bytes() <= 1 << 20 && commit(&mut harness, 1, 0).is_ok());
    harness.topics.0.pop();
    harness.wait_ms(600_000);
    assert!(commit(&mut harness, 0, 0).is_ok() && harness.committed() == [0]);
}

#[test]
fn no_offset_expires_while_a_member_is_about_to_join() {
    let mut harness = Harness::new();
    harness.commit(Identity::non_member(), partition(0, 0)).unwrap();
    harness.wait_ms(599_000);
    harness.now.unix_ms += 8 * DAY_MS as i64;
    harness
        .call(Ask::Join(Join { takes_id_first: true, ..super::classic::join("", None) }))
        .unwrap();
    harness.wait_ms(2000);
    assert_eq!(harness.committed(), [0]);
}
