//! A batch's age counts from its arrival, whatever its records' timestamps say. Those still serve look-ups.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::broker::{new_world, tiny_limits};
use super::ledger::{Ledger, Record, Settings};
use crate::io::sim::{Crash, START_UNIX_MS};

const YEAR_MS: i64 = 365 * 86_400_000;
/// None, in seconds, last year's, next year's, in microseconds, and the greatest.
const WILD_TIMES: [i64; 6] = [
    -1,
    START_UNIX_MS / 1000,
    START_UNIX_MS - YEAR_MS,
    START_UNIX_MS + YEAR_MS,
    START_UNIX_MS * 1000,
    i64::MAX,
];
const SMALL_SEGMENTS: (&str, &str) = ("segment.bytes", "8192");
const EARLIEST_LOCAL: i64 = -4;
const MAX_TIME: i64 = -3;

fn tiered(settings: Settings) -> Ledger {
    let world = new_world(1);
    world.state().bucket.is_given = true;
    Ledger::on(world, tiny_limits(), 1, settings)
}

/// Twenty batches with one key, in three segments.
fn write_at(ledger: &mut Ledger, unix_ms: i64) {
    for _ in 0..20 {
        ledger.write(0, vec![Record { unix_ms, ..ledger.record(0, 1000) }]);
    }
}

#[test]
fn retention_keeps_a_batch_for_its_time_and_no_longer_on_the_disk_and_in_the_bucket() {
    for (unix_ms, local_ms) in WILD_TIMES.into_iter().flat_map(|it| [(it, "-2"), (it, "0")]) {
        let mut ledger =
            tiered(&[SMALL_SEGMENTS, ("retention.ms", "80000"), ("local.retention.ms", local_ms)]);
        write_at(&mut ledger, unix_ms);
        ledger.idle(40);
        ledger.fill(0, 1, 10);
        ledger.idle(38);
        assert_eq!(ledger.span(0), (0, 21), "{unix_ms}");
        ledger.idle(15);
        assert_eq!(ledger.span(0), (20, 21), "{unix_ms}");
    }
}

#[test]
fn a_segment_leaves_the_disk_by_its_arrival() {
    for unix_ms in WILD_TIMES {
        let mut ledger = tiered(&[SMALL_SEGMENTS, ("local.retention.ms", "60000")]);
        write_at(&mut ledger, unix_ms);
        ledger.idle(55);
        assert_eq!(ledger.seek(0, EARLIEST_LOCAL), 0, "{unix_ms}");
        ledger.idle(15);
        assert_eq!(ledger.seek(0, EARLIEST_LOCAL), 20, "{unix_ms}");
    }
}

#[test]
fn compaction_waits_for_its_lag_and_no_longer() {
    for unix_ms in WILD_TIMES {
        let lag = ("min.compaction.lag.ms", "40000");
        let mut ledger = Ledger::new(1, &[SMALL_SEGMENTS, ("cleanup.policy", "compact"), lag]);
        for first in [0, 20] {
            write_at(&mut ledger, unix_ms);
            ledger.idle(38);
            assert_eq!(ledger.read(0).iter().filter(|it| it.0 >= first).count(), 20, "{unix_ms}");
            ledger.idle(15);
            assert!(ledger.read(0).len() < 10, "{unix_ms}");
        }
    }
}

#[test]
fn an_age_survives_a_crash_and_the_loss_of_the_index() {
    for lost in [None, Some("checkpoint")] {
        let mut ledger = Ledger::new(1, &[SMALL_SEGMENTS, ("retention.ms", "80000")]);
        write_at(&mut ledger, 5);
        ledger.world.crash(Crash::PowerCut);
        for path in lost.iter().flat_map(|it| ledger.files(it)).collect::<Vec<_>>() {
            ledger.world.state().disk.delete(&path);
        }
        ledger.world.state().clock_skew_ms += 70_000;
        ledger.restart(Crash::PowerCut);
        ledger.idle(8);
        assert_eq!(ledger.span(0), (0, 20));
        ledger.idle(15);
        assert_eq!(ledger.span(0), (20, 20));
    }
}

#[test]
fn a_batch_that_was_stored_while_the_clock_was_years_ahead_holds_up_no_other() {
    let mut ledger = Ledger::new(1, &[("retention.ms", "80000")]);
    for skew_ms in [YEAR_MS, 0] {
        ledger.world.state().clock_skew_ms = skew_ms;
        ledger.fill(0, 3, 10);
    }
    ledger.idle(78);
    assert_eq!(ledger.span(0), (0, 6));
    ledger.idle(25);
    assert_eq!(ledger.span(0), (6, 6));
}

#[test]
fn look_ups_by_time_equal_a_scan_whatever_the_timestamps() {
    let random = &mut SmallRng::seed_from_u64(1);
    for around_ms in WILD_TIMES.into_iter().chain([START_UNIX_MS]) {
        // The index's greatest time so far is then of no use, since it is that of a deleted record.
        let mut ledger = Ledger::new(1, &[]);
        ledger.write(0, vec![Record { unix_ms: i64::MAX, ..ledger.record(0, 10) }]);
        let times = [(); 60].map(|()| around_ms.max(10_000) - random.random_range(1..10_000));
        for unix_ms in times {
            ledger.write(0, vec![Record { unix_ms, ..ledger.record(0, 10) }]);
        }
        ledger.trim(0, 1);
        let first_from = |ms| times.iter().position(|&it| it >= ms).map_or(-1, |at| at as i64 + 1);
        assert_eq!(ledger.seek(0, MAX_TIME), first_from(*times.iter().max().unwrap()));
        for sought_ms in times.into_iter().flat_map(|it| [it, it + 1]) {
            assert_eq!(ledger.seek(0, sought_ms), first_from(sought_ms), "{sought_ms}");
        }
    }
}

#[test]
fn a_batch_that_was_stored_while_the_clock_was_years_ahead_does_not_stop_compaction() {
    let lag = ("min.compaction.lag.ms", "40000");
    let mut ledger = Ledger::new(2, &[SMALL_SEGMENTS, ("cleanup.policy", "compact"), lag]);
    ledger.world.state().clock_skew_ms = YEAR_MS;
    ledger.fill(1, 1, 10);
    ledger.world.state().clock_skew_ms = 0;
    write_at(&mut ledger, 5);
    ledger.idle(55);
    assert!(ledger.read(0).len() < 10);
}
