//! A bucket that fails, and crashes, cost no record and hold up nothing local.

use std::io::ErrorKind;
use std::time::Duration;

use super::*;
use crate::simulation::broker::Broker;
use crate::simulation::client::STORAGE_ERROR;
use crate::storage::recovery::Finding;

fn fetch_error(ledger: &mut Ledger, partition: i32, offset: i64) -> i16 {
    ledger.client.fetch(&mut ledger.broker, TOPIC, partition, offset).unwrap().error
}

#[test]
fn while_the_bucket_is_out_local_traffic_goes_on_and_remote_reads_are_told_to_retry() {
    for health in [
        Health::Silent,
        Health::Failing(ErrorKind::Other),
        Health::Failing(ErrorKind::PermissionDenied),
    ] {
        let mut ledger = remote();
        ledger.world.state().bucket.health = health;
        let began = ledger.world.state().now;
        let requests = ledger.world.state().bucket.requests;
        for offset in 0..100 {
            assert_eq!(fetch_error(&mut ledger, 1, offset), STORAGE_ERROR);
        }
        assert!(!ledger.page(key(5), 9).errors.is_empty());
        ledger.fill(0, 300, 1000);
        assert!(ledger.world.state().now - began < Duration::from_secs(3), "{health:?}");
        ledger.idle(300);
        assert_eq!((ledger.seek(0, EARLIEST_LOCAL), fetch_error(&mut ledger, 0, 100)), (100, 0));
        assert!(ledger.world.state().bucket.requests - requests < 40, "it does not back off");

        ledger.world.state().bucket.health = Health::Good;
        ledger.idle(90);
        assert_eq!(ledger.seek(0, EARLIEST_LOCAL), 400);
        ledger.check();
        assert_eq!(ledger.page(key(5), 9).messages.len(), 3);
        assert_no_orphans(&ledger);
    }
}

#[test]
fn a_silent_bucket_holds_up_no_deletion_and_a_stop_only_for_the_last_backup() {
    for (is_stop, limit_s) in [(false, 1), (true, 11)] {
        let mut ledger = remote();
        ledger.world.state().bucket.health = Health::Silent;
        ledger.fill(0, 100, 1000);
        assert_eq!(fetch_error(&mut ledger, 0, 0), STORAGE_ERROR);
        ledger.idle(20);
        let began = ledger.world.state().now;
        if is_stop {
            assert!(ledger.broker.stop());
        } else {
            ledger.client.send_delete(TOPIC);
            ledger.client.reply::<DeleteTopicsRequest>(&mut ledger.broker).unwrap();
        }
        assert!(ledger.world.state().now - began < Duration::from_secs(limit_s));
    }
}

#[test]
fn uploads_and_expiry_survive_a_power_cut_at_every_step() {
    let prepare = |world| {
        let mut ledger =
            Ledger::on(with_bucket(world), tiny_limits(), 2, &[SMALL_SEGMENTS, NOTHING_LOCAL]);
        for (partition, first) in [(0, 0), (1, 0), (0, 40), (1, 40)] {
            ledger
                .write(partition, (first..first + 40).map(|key| ledger.record(key, 400)).collect());
        }
        ledger
    };
    let work = |ledger: &mut Ledger| {
        ledger.idle(20)?;
        assert!(ledger.world.has_stopped() || files_on(ledger, "uploaded").len() == 1);
        for partition in [0, 1] {
            ledger.trim(partition, 40)?.unwrap();
        }
        ledger.idle(3)
    };
    let settle = |ledger: &mut Ledger| {
        ledger.idle(40);
        assert_eq!(ledger.seek(1, EARLIEST_LOCAL), 80);
        ledger.check_queries(80, 3, &mut SmallRng::seed_from_u64(1));
        assert_no_orphans(ledger);
        assert!(ledger.disk_bytes() < 64 * KIB, "{:?}", ledger.world.state().disk.files());
    };
    assert!(Ledger::crash_at_every_step(prepare, work, settle) > 150);
}

#[test]
fn a_damaged_or_missing_object_is_never_served() {
    let harms: [fn(&mut Vec<u8>); 3] = [|it| it[500] ^= 1, |it| it.truncate(600), Vec::clear];
    for harm in harms {
        let mut ledger = remote();
        let first = objects(&ledger, ".object").remove(0);
        harm(ledger.world.state().bucket.objects.get_mut(&first).unwrap());
        ledger.world.state().bucket.objects.retain(|_, bytes| !bytes.is_empty());
        assert_eq!([0, 50].map(|it| fetch_error(&mut ledger, 0, it)), [STORAGE_ERROR, 0]);
        assert!(!ledger.page(key(0), 9).errors.is_empty());
    }
}

#[test]
fn a_damaged_index_object_is_made_again() {
    let mut ledger = remote();
    let before = objects(&ledger, ".keys");
    for name in &before {
        *ledger
            .world
            .state()
            .bucket
            .objects
            .get_mut(name)
            .unwrap()
            .iter_mut()
            .nth_back(4070)
            .unwrap() ^= 1;
    }
    assert_eq!(ledger.page(key(7), 9).messages.len(), 2);
    ledger.idle(30);
    let after = objects(&ledger, ".keys");
    assert!(!after.is_empty() && before.iter().all(|it| !after.contains(it)));
}

#[test]
fn missing_footers_are_fetched_again_with_or_without_their_directory() {
    for has_directory in [true, false] {
        let mut ledger = remote();
        let footers = ledger.files("footer");
        footers.iter().for_each(|path| ledger.world.state().disk.delete(path));
        if !has_directory {
            ledger.world.state().disk.delete(footers[0].parent().unwrap());
        }
        ledger.restart(Crash::Kill);
        ledger.idle(1);
        assert_eq!(ledger.files("footer"), footers);
        ledger.check();
    }
}

#[test]
fn a_broker_starts_without_its_bucket_and_says_so_but_not_with_a_wrong_one() {
    let start = |world: &World| {
        world.crash(Crash::Kill);
        Broker::start(world, 1, tiny_limits())
            .map(|mut it| std::mem::take(&mut it.findings))
            .map_err(|it| it.to_string())
    };
    let world = remote().world;
    world.state().bucket.health = Health::Failing(ErrorKind::TimedOut);
    assert!(matches!(start(&world).unwrap()[..], [Finding::Unreachable(_)]));
    world.state().bucket.health = Health::Failing(ErrorKind::PermissionDenied);
    assert!(start(&world).unwrap_err().contains("permission denied"));
    world.state().bucket = Default::default();
    assert_eq!(start(&world).unwrap(), [Finding::NeedsTier(TOPIC.into())]);
    assert!(start(&with_bucket(world)).unwrap_err().contains("the --tier that it had before"));

    let new = with_bucket(new_world(2));
    new.state().bucket.health = Health::Failing(ErrorKind::TimedOut);
    assert!(start(&new).is_err());
}
