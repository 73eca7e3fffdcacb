//! With a tier, all that is acknowledged is in the bucket within a minute, at a cost that follows the bytes.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{DeleteGroupsRequest, GroupId, OffsetFetchRequest};

use super::*;
use crate::backup::Loss;
use crate::backup::verify::{self, Observer};
use crate::format::bucket::Owner;
use crate::format::layout::Tier;
use crate::io::Blocking;
use crate::io::sim::IoFault;
use crate::simulation::broker::{Broker, TIER_URL, beside, layout, restore_as};
use crate::simulation::client::{Client, commit_request, name, produce_request, produced};
use crate::simulation::site::{Site, seconds};

const COMPACTED: (&str, &str) = ("cleanup.policy", "compact");

pub(super) fn lose_the_disk(ledger: &mut Ledger) -> (Vec<i64>, Vec<Loss>) {
    let world = beside(&ledger.world);
    let losses = restore_as(&world, false).unwrap().losses;
    (ledger.move_to(world), losses)
}

fn committed(ledger: &mut Ledger, group: &'static str) -> i64 {
    let topic =
        OffsetFetchRequestTopic::default().with_name(name(TOPIC)).with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(group.into()))
        .with_topics(Some(vec![topic]));
    ledger.idle(1);
    ledger.client.call_as(&mut ledger.broker, &request, 7).unwrap().topics[0].partitions[0]
        .committed_offset
}

fn commit(ledger: &mut Ledger, group: &'static str, offset: i64) {
    let find = kafka_protocol::messages::FindCoordinatorRequest::default().with_key(group.into());
    ledger.client.call_as(&mut ledger.broker, &find, 3);
    let response = ledger
        .client
        .call(&mut ledger.broker, &commit_request(group, TOPIC, 1, offset, 0))
        .unwrap();
    assert_eq!(response.topics[0].partitions[0].error_code, 0);
}

fn requests(ledger: &Ledger) -> u64 {
    ledger.world.state().bucket.requests
}

/// The keys of the objects that it finds damaged.
fn verify(world: &World) -> Vec<String> {
    #[derive(Clone, Default)]
    struct Keys(Rc<RefCell<Vec<String>>>);
    impl Observer for Keys {
        fn on_damage(&self, loss: &Loss) {
            self.0.borrow_mut().push(loss.key.clone());
        }

        fn on_progress(&self, done_bytes: u64, total_bytes: u64) {
            assert!(done_bytes <= total_bytes);
        }
    }
    let tier =
        Tier { url: TIER_URL.into(), owner: Owner::default(), is_shared: false, is_drill: true };
    let (keys, world) = (Keys::default(), beside(world));
    let (mut driver, observer) = (world.solo_driver(), keys.clone());
    let run = async move |bucket: &_| verify::run(bucket, &observer).await;
    crate::tier::on_bucket(&Blocking::new(&mut driver), &layout().with_tier(Some(tier)), run)
        .unwrap();
    keys.0.take()
}

#[test]
fn records_and_offsets_come_back_after_a_minute_through_any_number_of_restores() {
    for settings in [&[][..], &[COMPACTED], &[("flush.mode", "async")]] {
        let mut ledger = tiered(1, settings);
        for round in 1..=3 {
            ledger.fill(0, 50, 100);
            let end = ledger.span(0).1;
            commit(&mut ledger, "readers", end - 10);
            commit(&mut ledger, "hasty", end + 10);
            ledger.idle(60);
            assert_eq!(lose_the_disk(&mut ledger), (vec![end], vec![]));
            assert_eq!(ledger.read(0).len(), 50 * round);
            assert_eq!(["readers", "hasty"].map(|it| committed(&mut ledger, it)), [end - 10, end]);
            ledger.check();
        }
    }
}

#[test]
fn an_idle_broker_asks_nothing_of_its_bucket() {
    let mut ledger = tiered(1, &[]);
    ledger.fill(0, 5, 100);
    ledger.idle(1000);
    let before = requests(&ledger);
    ledger.idle(4000);
    assert_eq!(requests(&ledger), before);
}

#[test]
fn the_requests_do_not_follow_the_number_of_topics_and_the_objects_stay_few() {
    let [few, many] = [1, 40].map(|partitions: i32| {
        let groups = partitions.to_string().leak();
        let mut ledger = tiered(partitions, &[("partition.groups", groups)]);
        ledger.idle(60);
        let before = requests(&ledger) - ledger.world.state().bucket.reads.len() as u64;
        for _ in 0..100 {
            ledger.partitions().for_each(|it| _ = ledger.fill(it, 1, 10));
            ledger.idle(20);
        }
        // Reads and parts are small here, and follow the bytes.
        let count = requests(&ledger) - ledger.world.state().bucket.reads.len() as u64 - before;
        ledger.idle(700);
        assert!(objects(&ledger, ".backup").len() < 12, "{:?}", objects(&ledger, ".backup"));
        assert_eq!(lose_the_disk(&mut ledger).0, vec![100; partitions as usize]);
        ledger.check();
        count
    });
    assert!(few < 1000 && many < few * 3 / 2, "{few} and {many}");
}

#[test]
fn the_backup_lets_go_of_what_is_uploaded_compacted_or_deleted() {
    let bytes = |ledger: &Ledger| {
        objects(ledger, ".backup")
            .iter()
            .map(|it| ledger.world.state().bucket.objects[it].len())
            .sum::<usize>()
    };
    for setting in [NOTHING_LOCAL, COMPACTED] {
        let mut ledger = tiered(1, &[SMALL_SEGMENTS, setting]);
        for turn in 0..600 {
            ledger.write(0, vec![ledger.record(turn % 5, 2000)]);
            ledger.idle(1);
        }
        ledger.idle(900);
        assert!(bytes(&ledger) < 120_000, "{setting:?}: {}", bytes(&ledger));
        assert_eq!(lose_the_disk(&mut ledger), (vec![600], vec![]));
        ledger.check();
        ledger.client.send_delete(TOPIC);
        ledger.client.reply::<DeleteTopicsRequest>(&mut ledger.broker);
        ledger.idle(900);
        assert_eq!(bytes(&ledger), 0);
    }
}

#[test]
fn a_drill_reads_everything_and_leaves_the_bucket_to_its_owner() {
    let mut ledger = remote();
    ledger.fill(0, 3, 100);
    ledger.idle(60);
    let (world, before) = (beside(&ledger.world), ledger.world.state().bucket.objects.clone());
    restore_as(&world, true).unwrap();
    for _ in 0..2 {
        world.crash(Crash::PowerCut);
        let (mut broker, client) =
            (Broker::start(&world, 2, tiny_limits()).unwrap(), Client::connect(&world));
        assert_eq!(client.read_all(&mut broker, TOPIC, 0).unwrap().records.len(), 103);
        (0..50).for_each(|_| {
            _ = produced(
                &client
                    .call(&mut broker, &produce_request(TOPIC, 1, -1, &[vec![1; 2000]], None))
                    .unwrap(),
            )
            .unwrap()
        });
        assert!(broker.idle(seconds(200)));
    }
    assert!(world.state().bucket.objects == before);
}

#[test]
fn verify_names_any_object_that_is_damaged_or_missing() {
    let mut ledger = remote();
    ledger.fill(0, 3, 100);
    ledger.idle(900);
    assert_eq!(verify(&ledger.world), [""; 0]);
    let keys = objects(&ledger, "");
    assert!(
        [".backup", ".object", ".keys", "manifest", "point"]
            .iter()
            .all(|it| keys.iter().any(|key| key.ends_with(it))),
        "{keys:?}"
    );
    for key in keys {
        let world = beside(&ledger.world);
        world.state().bucket.objects.get_mut(&key).unwrap()[20] ^= 1;
        assert_eq!(verify(&world), [&*key]);
        if [".backup", ".object", "manifest", "point"].iter().any(|it| key.ends_with(it)) {
            world.state().bucket.objects.remove(&key);
            assert_eq!(verify(&world), [&*key]);
        }
    }
}

#[test]
fn a_restore_leaves_out_only_the_batch_that_is_damaged_and_a_broker_mends_its_backup() {
    let mut ledger = tiered(1, &[]);
    ledger.fill(0, 20, 1000);
    ledger.idle(60);
    let key = objects(&ledger, ".backup").remove(0);
    ledger.world.state().bucket.objects.get_mut(&key).unwrap()[10_000] ^= 1;
    let world = beside(&ledger.world);
    let losses = restore_as(&world, false).unwrap().losses;
    assert!(
        matches!(&losses[..], [only] if only.key == key && only.problem.contains("partition 0")),
        "{losses:?}"
    );
    let mut broker = Broker::start(&world, 1, tiny_limits()).unwrap();
    assert_eq!(Client::connect(&world).read_all(&mut broker, TOPIC, 0).unwrap().records.len(), 19);

    for _ in 0..8 {
        ledger.fill(0, 20, 1000);
        ledger.idle(20);
    }
    ledger.idle(60);
    assert_eq!(lose_the_disk(&mut ledger), (vec![180], vec![]));
    ledger.check();
}

#[test]
fn an_outage_loses_nothing_and_the_backup_catches_up_within_a_round() {
    for health in [Health::Flaky(1), Health::Silent] {
        let mut ledger = tiered(1, &[SMALL_SEGMENTS, COMPACTED, ("delete.retention.ms", "1000")]);
        ledger.fill(0, 10, 1000);
        ledger.idle(60);
        ledger.world.state().bucket.health = health;
        for turn in 0..300 {
            ledger.write(0, vec![ledger.record(turn % 7, 1000)]);
            ledger.idle(2);
        }
        ledger.world.state().bucket.health = Health::Good;
        ledger.idle(200);
        assert_eq!(lose_the_disk(&mut ledger), (vec![310], vec![]));
        ledger.check();
    }
}

#[test]
fn a_restored_broker_that_gets_no_records_comes_to_rest_and_serves_all_groups() {
    for settings in [&[][..], &[COMPACTED]] {
        let mut ledger = tiered(3, settings);
        ledger.fill(0, 5, 100);
        commit(&mut ledger, "gone", 1);
        let delete = DeleteGroupsRequest::default().with_groups_names(vec![GroupId("gone".into())]);
        assert_eq!(
            ledger.client.call(&mut ledger.broker, &delete).unwrap().results[0].error_code,
            0
        );
        ledger.idle(60);
        lose_the_disk(&mut ledger);
        ledger.idle(1000);
        let before = requests(&ledger);
        ledger.idle(1000);
        assert_eq!(requests(&ledger), before);
        commit(&mut ledger, "gone", 2);
    }
}

#[test]
fn a_restore_needs_neither_the_first_copy_of_its_point_nor_an_inventory() {
    let ledger = &mut remote();
    ledger.fill(0, 3, 100);
    ledger.idle(900);
    for (ending, is_removed) in
        [("point", true), ("point", false), ("manifest", true), ("manifest", false)]
    {
        let (world, key) = (beside(&ledger.world), objects(ledger, ending).remove(0));
        match is_removed {
            true => _ = world.state().bucket.objects.remove(&key),
            false => world.state().bucket.objects.get_mut(&key).unwrap()[20] ^= 1,
        }
        let losses = restore_as(&world, false).unwrap().losses;
        assert!(
            losses.iter().map(|it| &it.key).eq((ending == "manifest").then_some(&key)),
            "{losses:?}"
        );
        let (mut broker, client) =
            (Broker::start(&world, 1, tiny_limits()).unwrap(), Client::connect(&world));
        assert!(broker.idle(seconds(60)));
        assert_eq!(
            [0, 1].map(|it| client.read_all(&mut broker, TOPIC, it).unwrap().records.len()),
            [103, 100]
        );
    }
}

#[test]
fn a_new_topic_is_in_the_bucket_soon_after_a_long_outage() {
    let mut ledger = tiered(1, &[]);
    ledger.world.state().bucket.health = Health::Flaky(1);
    ledger.fill(0, 5, 100);
    ledger.idle(70);
    ledger.world.state().bucket.health = Health::Good;
    ledger.idle(45);
    assert_eq!(lose_the_disk(&mut ledger).0, [5]);
}

#[test]
fn the_bucket_has_no_record_that_a_power_cut_takes_from_an_async_topic() {
    let mut ledger = tiered(1, &[("flush.mode", "async"), ("flush.ms", "10000")]);
    ledger.stop();
    ledger.fill(0, 5, 100);
    ledger.idle(60);
    // Since the restart, the start and the maintenance worker have had the drivers before the shard's.
    ledger.world.state().faults.stalled_driver = Some(2);
    ledger.fill(0, 1, 100);
    // The power cut may spare the write that is in flight by then, but not what comes after it.
    ledger.idle(6);
    ledger.fill(0, 5, 100);
    ledger.idle(60);
    ledger.world.state().faults.stalled_driver = None;
    ledger.restart(Crash::PowerCut);
    let kept = ledger.read(0);
    lose_the_disk(&mut ledger);
    assert!(kept.len() <= 6, "the power cut has left {} records", kept.len());
    assert!(kept.starts_with(&ledger.read(0)));
}

#[test]
fn a_restore_point_is_no_later_than_an_acknowledged_record_that_a_failed_sync_keeps_from_it() {
    let mut site = Site::on(with_bucket(new_world(1)), 2, tiny_limits());
    let write = |site: &mut Site, topic, acks| {
        produced(&site.operate(&produce_request(topic, 0, acks, &[vec![7]], None))).unwrap()
    };
    for topic in ["fails", "goes-on"] {
        assert_eq!(site.operator.create(&mut site.broker, topic, 1, &[]), Some(0));
        write(&mut site, topic, -1);
    }
    site.pass(seconds(60));
    site.world.state().faults.io_fault = Some((IoFault::FailedSync, 1));
    write(&mut site, "fails", 1);
    let acknowledged_unix_ms = site.world.unix_ms();
    site.pass(Duration::from_millis(10));
    site.world.state().faults.io_fault = None;
    site.world.state().clock_skew_ms += 500_000;
    write(&mut site, "goes-on", -1);
    site.pass(seconds(60));
    let unix_ms = restore_as(&beside(&site.world), false).unwrap().unix_ms.unwrap();
    assert!((acknowledged_unix_ms - 100..=acknowledged_unix_ms).contains(&unix_ms));
}

#[test]
fn a_clean_stop_leaves_all_that_was_acknowledged_in_the_bucket() {
    for settings in [&[][..], &[COMPACTED], &[("flush.mode", "async")]] {
        for idle_s in [0, 30] {
            let mut ledger = tiered(2, &[settings, &[("partition.groups", "2")]].concat());
            ledger.idle(idle_s);
            ledger.partitions().for_each(|it| _ = ledger.fill(it, 20, 100));
            commit(&mut ledger, "readers", 7);
            assert!(ledger.broker.stop());
            assert_eq!(lose_the_disk(&mut ledger), (vec![20; 2], vec![]));
            assert_eq!(committed(&mut ledger, "readers"), 7);
        }
    }
}

#[test]
fn a_stop_waits_for_a_silent_bucket_only_for_a_while_and_only_if_that_lacks_something() {
    for (batches, expected) in [(0, seconds(0)..seconds(1)), (1, seconds(10)..seconds(11))] {
        let mut ledger = tiered(1, &[]);
        ledger.fill(0, 5, 100);
        ledger.idle(60);
        ledger.world.state().bucket.health = Health::Silent;
        ledger.fill(0, batches, 100);
        let began = ledger.world.state().now;
        assert!(ledger.broker.stop());
        let waited = ledger.world.state().now - began;
        assert!(expected.contains(&waited), "{waited:?}");
    }
}

#[test]
fn the_age_is_unknown_after_a_start_until_the_bucket_has_answered() {
    let mut ledger = tiered(1, &[]);
    ledger.fill(0, 10, 1000);
    ledger.idle(60);
    assert!(ledger.broker.backup_status().unwrap().is_age_known);
    ledger.world.state().bucket.health = Health::Failing(std::io::ErrorKind::TimedOut);
    ledger.restart(Crash::Kill);
    ledger.idle(5);
    assert!(!ledger.broker.backup_status().unwrap().is_age_known);
    ledger.world.state().bucket.health = Health::Good;
    ledger.idle(200);
    assert!(ledger.broker.backup_status().unwrap().is_age_known);
}

#[test]
fn a_trim_that_overtakes_an_upload_leaves_no_gap_behind_older_records() {
    let mut ledger = tiered(1, &[]);
    ledger.fill(0, 1000, 1000);
    assert!(ledger.broker.run_until(|it| !it.world.state().bucket.uploads.is_empty()));
    ledger.world.state().bucket.health = Health::Silent;
    assert_eq!(ledger.trim(0, 800), Some(Ok(800)));
    ledger.fill(0, 1, 1000);
    ledger.world.state().bucket.health = Health::Good;
    assert!(ledger.broker.run_until(|it| it.backup_status().is_some_and(|it| it.objects > 0)));
    assert_eq!(lose_the_disk(&mut ledger), (vec![1000], vec![]));
    assert!(ledger.read(0).into_iter().map(|it| it.0).eq(800..1000));
}
