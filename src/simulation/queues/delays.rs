//! `deliver-at` and back-off.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::{TOPIC, Worker, lag, send, site};
use crate::base::planted::Bug;
use crate::shard::simulation::seed;
use crate::simulation::client::seek_request;
use crate::simulation::share::{ACCEPT, RELEASE};
use crate::simulation::site::{Site, seconds};

#[test]
fn many_messages_each_come_within_a_second_of_their_times_across_power_cuts() {
    let (mut site, mut random, mut due) =
        (site(&[], &[]), SmallRng::seed_from_u64(seed()), Vec::new());
    let mut worker = Worker::join(&mut site, 0);
    for _ in 0..150 {
        let delays = [(); 10].map(|()| random.random_range(20_000..80_000));
        due.extend(delays.map(|it| Some(site.world.unix_ms() + it)));
        send(&mut site, delays.map(Some));
    }
    send(&mut site, [None]);
    assert_eq!(worker.take_within(&mut site, 500, 5000), [(1500, 1)]);
    assert_eq!(worker.answer(&mut site, &[(1500, ACCEPT)]), 0);
    for round in 1.. {
        if round % 300 == 1 {
            site = site.cut_power();
            worker = Worker::join(&mut site, round);
        }
        let answers = Vec::from_iter(
            worker.take_within(&mut site, 500, 30_000).into_iter().map(|it| (it.0, ACCEPT)),
        );
        for &(offset, _) in &answers {
            let late_ms = site.world.unix_ms() - due[offset as usize].take().unwrap();
            assert!((0..1000).contains(&late_ms), "{offset} is {late_ms} ms late");
        }
        assert_eq!(worker.answer(&mut site, &answers), 0);
        if due.iter().all(Option::is_none) {
            return assert_eq!(lag(&mut site), Some(0));
        }
    }
}

#[test]
fn a_back_off_doubles_up_to_its_cap_and_outlasts_a_power_cut() {
    let settings = [("share.retry.backoff.ms", "4000"), ("share.retry.backoff.max.ms", "20000")];
    let mut site = site(&[], &settings);
    send(&mut site, [None]);
    let mut worker = Worker::join(&mut site, 0);
    assert_eq!(worker.take(&mut site, 1), [(0, 1)]);
    for (count, wait_s) in (2..).zip([4, 8, 16, 20]) {
        let released_ms = site.world.unix_ms();
        assert_eq!(worker.answer(&mut site, &[(0, RELEASE)]), 0);
        site = site.cut_power();
        worker = Worker::join(&mut site, count.into());
        assert_eq!(worker.take_within(&mut site, 1, 60_000), [(0, count)]);
        assert_eq!((site.world.unix_ms() - released_ms) / 1000, wait_s);
    }
}

#[test]
fn retention_leaves_a_delayed_message_until_it_is_finished() {
    let start =
        |site: &mut Site| site.operate(&seek_request(TOPIC, 0, -2)).topics[0].partitions[0].offset;
    let keeps = || {
        let mut site = site(&[("retention.ms", "5000"), ("segment.ms", "1000")], &[]);
        assert_eq!(Worker::join(&mut site, 0).take(&mut site, 1), []);
        send(&mut site, [Some(600_000)]);
        site.pass(seconds(200));
        site = site.cut_power();
        site.pass(seconds(500));
        let mut worker = Worker::join(&mut site, 1);
        let is_kept =
            worker.take(&mut site, 1) == [(0, 1)] && worker.answer(&mut site, &[(0, ACCEPT)]) == 0;
        site.pass(seconds(200));
        assert_eq!(start(&mut site), 1);
        is_kept
    };
    assert!(keeps());
    Bug::RetentionTakesDelayed.plant();
    assert!(!keeps());
}

#[test]
fn retention_leaves_a_delayed_message_that_no_worker_has_come_to_and_takes_what_lies_before() {
    let mut site = site(
        &[("retention.ms", "5000"), ("segment.ms", "1000")],
        &[("share.partition.max.record.locks", "1")],
    );
    assert_eq!(Worker::join(&mut site, 0).take(&mut site, 1), []);
    send(&mut site, [None; 3]);
    send(&mut site, [None; 3]);
    send(&mut site, [Some(-10 * 3_600_000)]);
    send(&mut site, [Some(600_000)]);
    site.pass(seconds(200));
    site = site.cut_power();
    site.pass(seconds(500));
    assert_eq!(site.operate(&seek_request(TOPIC, 0, -2)).topics[0].partitions[0].offset, 7);
    assert_eq!(Worker::join(&mut site, 1).take(&mut site, 1), [(7, 1)]);
}

#[test]
fn a_batch_of_very_many_delayed_messages_is_taken_in_parts() {
    let mut site = Site::new(1, crate::base::limits::Limits::new(64 << 20, 1024));
    assert_eq!(
        site.operator.create(&mut site.broker, TOPIC, 1, &[("max.message.bytes", "3000000")]),
        Some(0)
    );
    super::configure(&mut site, &[("share.auto.offset.reset", "earliest")]);
    send(&mut site, (0..20_000).map(|it| (it % 9000 != 8999).then_some(600_000)));
    let mut worker = Worker::join(&mut site, 0);
    let taken = Vec::from_iter((0..5).flat_map(|_| worker.take(&mut site, 10)));
    assert_eq!(taken, [(8999, 1), (17_999, 1)]);
}
