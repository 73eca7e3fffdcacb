//! The bucket alone brings back what was uploaded, and has one owner.

use std::time::Duration;

use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{MetadataRequest, OffsetForLeaderEpochRequest};

use super::*;
use crate::format::batch;
use crate::shard::simulation::at_every_step;
use crate::simulation::broker::{Broker, beside, restore as run};
use crate::simulation::client::{fetch_request, name, seek_request};
use crate::storage::recovery::RecoveryError;

const FENCED_LEADER_EPOCH: i16 = 74;

/// Returns where each partition's restored records end.
fn lose_the_disk(ledger: &mut Ledger) -> Vec<i64> {
    let world = beside(&ledger.world);
    run(&world).unwrap();
    ledger.move_to(world)
}

#[test]
fn a_restore_brings_back_records_deletions_and_the_index_without_reading_records() {
    let mut ledger = remote();
    ledger.trim(1, 33);
    ledger.idle(3);
    ledger.world.state().bucket.reads.clear();
    let world = beside(&ledger.world);
    run(&world).unwrap();
    assert!(Broker::start(&world, 1, tiny_limits()).unwrap().idle(Duration::from_secs(30)));
    let is_history =
        |(key, bytes): &(String, usize)| if key.ends_with(".backup") { 0 } else { *bytes };
    let bytes: usize = world.state().bucket.reads.iter().map(is_history).sum();
    assert!(bytes <= 4 * KIB * (2 * objects(&ledger, ".object").len() + 5), "{bytes}");
    assert_eq!(ledger.move_to(world), [100, 100]);
    assert_eq!([ledger.span(0).0, ledger.span(1).0], [0, 33]);
    ledger.restart(Crash::Kill);
    assert!(reads(&mut ledger, |it| assert_eq!(it.page(key(70), 9).messages.len(), 2)).len() <= 3);
    ledger.fill(0, 100, 1000);
    ledger.idle(30);
    ledger.check();
    assert_no_orphans(&ledger);
}

#[test]
fn look_ups_equal_a_scan_through_any_number_of_restores() {
    let (mut ledger, random) =
        (tiered(2, &[("segment.bytes", "8192")]), &mut SmallRng::seed_from_u64(seed()));
    for _ in 0..4 {
        // The index has the last segment's keys, and only the backup has that segment.
        for batch in 0..9 {
            write_shuffled(&mut ledger, batch % 2, 130, 50, random);
        }
        ledger.write(0, vec![ledger.record(1, 1); 9]);
        ledger.idle(20);
        let end = ledger.span(0).1;
        assert!((end - 300..=end).contains(&lose_the_disk(&mut ledger)[0]));
        ledger.check();
        assert!(ledger.check_queries(50, 30, random) > 0);
    }
}

#[test]
fn no_offset_is_given_again_and_a_consumer_that_goes_on_misses_nothing() {
    // The first has uploads between its restores, the second has none, and the third never has any.
    for (setting, idle_s) in
        [(SMALL_SEGMENTS, 20), (SMALL_SEGMENTS, 0), (("cleanup.policy", "compact"), 20)]
    {
        let mut ledger = tiered(1, &[setting]);
        ledger.idle(2);
        for _ in 0..3 {
            ledger.fill(0, 44, 1000);
            ledger.idle(idle_s);
            ledger.fill(0, 1, 1000);
            let mut position = ledger.span(0).1;
            assert!(lose_the_disk(&mut ledger)[0] < position, "nothing was lost");
            let first = ledger.write(0, vec![ledger.record(50, 10); 100]).unwrap();
            assert!(first >= position);
            let mut offsets = Vec::new();
            while position < first + 100 {
                let fetched = ledger.client.fetch(&mut ledger.broker, TOPIC, 0, position).unwrap();
                assert!(fetched.error == 0 && fetched.next > position, "{fetched:?}");
                offsets.extend(fetched.records.iter().map(|(offset, _)| *offset));
                position = fetched.next;
            }
            assert!(offsets.into_iter().eq(first..first + 100));
        }
    }
}

#[test]
fn each_restore_is_a_leader_epoch_on_which_all_replies_agree() {
    let mut ledger = remote();
    for epoch in [1 << 22, 2 << 22] {
        lose_the_disk(&mut ledger);
        ledger.restart(Crash::PowerCut);
        let offset = ledger.write(0, vec![ledger.record(0, 10)]).unwrap();
        let Ledger { client, broker, .. } = &mut ledger;
        let all = MetadataRequest::default().with_topics(None);
        assert_eq!(client.call(broker, &all).unwrap().topics[0].partitions[0].leader_epoch, epoch);
        let epochs = [-2, -1].map(|which| {
            let response = client.call(broker, &seek_request(TOPIC, 0, which)).unwrap();
            response.topics[0].partitions[0].leader_epoch
        });
        assert_eq!(epochs, [0, epoch]);

        let mut fetch = |offset, believed| {
            let mut request = fetch_request(TOPIC, 0, offset);
            request.topics[0].partitions[0].current_leader_epoch = believed;
            client.call(broker, &request).unwrap().responses.remove(0).partitions.remove(0)
        };
        assert_eq!(fetch(offset, epoch - 1).error_code, FENCED_LEADER_EPOCH);
        let records = fetch(offset - 1, epoch).records.unwrap();
        let mut batches = batch::batches(&records).map(Result::unwrap).peekable();
        assert!(batches.peek().is_some() && batches.all(|it| it.header.leader_epoch == epoch));

        // A consumer that was at the end of the last epoch is not told to go back.
        let asked = OffsetForLeaderPartition::default().with_leader_epoch(epoch - 1);
        let topic =
            OffsetForLeaderTopic::default().with_topic(name(TOPIC)).with_partitions(vec![asked]);
        let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
        let end = client.call(broker, &request).unwrap().topics.remove(0).partitions.remove(0);
        assert_eq!((end.leader_epoch, end.end_offset), (epoch - 1, offset + 1));
    }
}

#[test]
fn a_power_cut_at_any_step_leaves_a_bucket_that_restores() {
    let attempt = |step| {
        let mut ledger = tiered(2, &[SMALL_SEGMENTS, NOTHING_LOCAL]);
        ledger.idle(2);
        (0..4).for_each(|turn| _ = ledger.fill(turn % 2, 3, 7000));
        let stop_at = ledger.world.state().disk_steps + step;
        ledger.world.state().stop_at = Some(stop_at);
        let work = |it: &mut Ledger| {
            it.idle(15)
                .and_then(|()| it.trim(0, 4))
                .and_then(|_| it.trim(1, 4))
                .and_then(|_| it.idle(3))
        };
        let was_over = work(&mut ledger).is_some() && !ledger.world.has_stopped();
        let has_first = ledger.files("segment").iter().any(|it| it.ends_with("0000000000.segment"));
        let ends = lose_the_disk(&mut ledger);
        ledger.check();
        assert!(has_first || ends[0] >= 3, "a segment went before the bucket named it");
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 100);
}

#[test]
fn an_interrupted_restore_serves_nothing_and_can_be_run_again() {
    let source = std::cell::RefCell::new(remote());
    let first = source.borrow().world.clone();
    let attempt = |step| {
        let world = beside(&first);
        let stop_at = world.state().disk_steps + step;
        world.state().stop_at = Some(stop_at);
        let was_over = run(&world).is_ok();
        world.crash(Crash::PowerCut);
        let is_served = Broker::start(&world, 1, tiny_limits()).is_ok();
        world.crash(Crash::Kill);
        assert_eq!(run(&world).is_ok(), !is_served);
        let ledger = &mut source.borrow_mut();
        assert_eq!((ledger.move_to(world)[1], ledger.span(1).0), (100, 0));
        ledger.check();
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 50);
}

#[test]
fn another_cluster_is_refused_and_a_broker_that_was_replaced_writes_no_more() {
    let mut ledger = remote();
    let world = beside(&ledger.world);
    let refusal = |world: &World| Broker::start(world, 1, tiny_limits()).err().unwrap().to_string();
    assert!(refusal(&world).contains("belongs to another cluster"));
    assert!(matches!(run(&ledger.world.clone()), Err(RecoveryError::NotEmpty(_))));
    run(&world).unwrap();

    let taken_over = world.state().bucket.clone();
    ledger.world.state().bucket = taken_over.clone();

    ledger.fill(0, 100, 1000);
    ledger.trim(1, 90);
    ledger.idle(100);
    assert!(ledger.world.state().bucket.objects == taken_over.objects);
    ledger.world.crash(Crash::Kill);
    assert!(refusal(&ledger.world).contains("has taken it over"));
}
