use super::*;

const DAY_MS: u64 = 24 * 60 * 60 * 1000;

impl Bench {
    /// The topics that have an offset.
    fn committed(&mut self) -> Vec<u128> {
        let (all, _) = self.call_typed(Ask::fetch(Identity::outsider(), None)).unwrap();
        all.iter().map(|(partition, _)| partition.topic.0.as_u128()).collect()
    }
}

#[test]
fn without_members_each_offset_expires_a_week_after_its_commit() {
    let mut bench = Bench::new();
    for topic in [0, 1] {
        bench.commit(Identity::outsider(), partition(topic, 0)).unwrap();
        bench.wait_ms(3 * DAY_MS);
    }
    bench.restart();
    for expected in [&[0, 1][..], &[1], &[]] {
        assert_eq!(bench.committed(), expected);
        bench.wait_ms(5 * DAY_MS / 2);
    }
    assert_eq!((bench.stored.len(), bench.budget.used_bytes()), (0, 0));
}

#[test]
fn the_offsets_of_a_topic_that_is_read_stay_until_a_week_after_the_last_member() {
    let mut bench = Bench::new();
    let [member] = bench.form([None]);
    (0..2).for_each(|topic| _ = bench.commit(who(&member, 1), partition(topic, 0)).unwrap());
    bench.now.unix_ms += 8 * DAY_MS as i64;
    bench.beat_for(601_000, &member).unwrap();
    assert_eq!(bench.committed(), [0]);
    bench.wait_ms(6 * DAY_MS);
    bench.restart();
    assert_eq!(bench.committed(), [0]);
    bench.wait_ms(2 * DAY_MS);
    assert_eq!((bench.state(), bench.stored.len()), ("Dead", 0));
}

#[test]
fn at_the_memory_limit_only_new_offsets_are_refused_and_a_deleted_topics_make_room() {
    let mut bench = Bench::new();
    let commit = |bench: &mut Bench, topic, index| {
        bench.commit(Identity::outsider(), partition(topic, index))
    };
    assert_eq!(
        (0..).find_map(|index| commit(&mut bench, 1, index).err()),
        Some(GroupError::NoRoom)
    );
    assert!(bench.budget.used_bytes() <= 1 << 20 && commit(&mut bench, 1, 0).is_ok());
    bench.topics.0.pop();
    bench.wait_ms(600_000);
    assert!(commit(&mut bench, 0, 0).is_ok() && bench.committed() == [0]);
}

#[test]
fn no_offset_expires_while_a_member_is_about_to_join() {
    let mut bench = Bench::new();
    bench.commit(Identity::outsider(), partition(0, 0)).unwrap();
    bench.wait_ms(599_000);
    bench.now.unix_ms += 8 * DAY_MS as i64;
    bench.call(Ask::Join(Join { takes_id_first: true, ..super::classic::join("", None) })).unwrap();
    bench.wait_ms(2000);
    assert_eq!(bench.committed(), [0]);
}
