//! Commits are paced where the disk punishes them, and nowhere else.

use std::time::Duration;

use super::{Producer, Rhythm, ms, run, us};
use crate::base::limits::Limits;
use crate::base::units::MIB;
use crate::io::sim::Device;
use crate::simulation::broker::Broker;
use crate::simulation::client::{produce_request, produced, start};

/// A commit takes 200 µs on it.
fn quick_disk() -> Device {
    Device { per_op: us(100), ..Device::default() }
}

/// It allows 1,000 commits a second.
fn disk_with_a_budget() -> Device {
    Device { budget: Some((200, ms(100))), ..quick_disk() }
}

fn start_on(device: Device, rhythm: Rhythm) -> (Broker, [Producer; 1]) {
    let (world, broker, _) = start(Limits::new(64 * MIB, 64), 1);
    world.state().device = Some(device);
    (broker, [Producer::new(&world, "0", 20, rhythm)])
}

const STEADY: Rhythm = Rhythm::Every(us(250));

#[test]
fn on_a_disk_with_a_budget_the_p99_falls_from_a_stall_to_about_a_commit_interval() {
    let (mut broker, mut producers) = start_on(disk_with_a_budget(), STEADY);
    run(&mut broker, &mut producers, ms(250));
    assert!(producers[0].percentile(99) > ms(50), "the disk stalls");
    run(&mut broker, &mut producers, ms(750));
    // Long enough to include the attempts at a shorter interval.
    run(&mut broker, &mut producers, ms(40_000));
    let p99 = producers[0].percentile(99);
    assert!(p99 < ms(3), "{p99:?}");
}

#[test]
fn other_stalls_do_not_end_a_pacing_that_pays() {
    let device = Device { hiccups: Some((ms(700), ms(60))), ..disk_with_a_budget() };
    let (mut broker, mut producers) = start_on(device, STEADY);
    run(&mut broker, &mut producers, ms(3000));
    for _ in 0..30 {
        run(&mut broker, &mut producers, ms(1000));
        assert!(broker.commit_interval() >= us(800), "{:?}", broker.commit_interval());
    }
}

#[test]
fn pacing_ends_when_the_disk_stops_stalling() {
    let (mut broker, mut producers) = start_on(disk_with_a_budget(), Rhythm::Every(us(500)));
    run(&mut broker, &mut producers, ms(1000));
    assert!(broker.commit_interval() >= ms(1));
    broker.world.state().device = Some(quick_disk());
    run(&mut broker, &mut producers, ms(40_000));
    assert_eq!(broker.commit_interval(), Duration::ZERO);
}

#[test]
fn stalls_that_commits_do_not_cause_leave_the_median_within_a_tenth() {
    for spacing in [250, 500, 1000, 2000].map(us) {
        for hiccups in [(ms(2000), ms(10)), (ms(300), ms(10)), (ms(100), ms(4)), (ms(50), ms(3))] {
            let device = Device { hiccups: Some(hiccups), ..quick_disk() };
            let (mut broker, mut producers) = start_on(device, Rhythm::Every(spacing));
            run(&mut broker, &mut producers, ms(15_000));
            let median = producers[0].percentile(50);
            assert!(median < us(220), "every {spacing:?}, {hiccups:?}: {median:?}");
        }
    }
}

#[test]
fn rare_commits_are_not_paced_however_many_of_them_stall() {
    let device = Device { hiccups: Some((ms(50), ms(10))), ..quick_disk() };
    let (mut broker, mut producers) = start_on(device, Rhythm::Every(ms(100)));
    for _ in 0..100 {
        run(&mut broker, &mut producers, ms(1000));
        assert_eq!(broker.commit_interval(), Duration::ZERO);
    }
}

#[test]
fn a_lone_producer_never_waits_for_the_interval_that_others_have_brought_about() {
    let (mut broker, mut producers) = start_on(disk_with_a_budget(), STEADY);
    run(&mut broker, &mut producers, ms(1000));
    broker.world.state().device = Some(quick_disk());
    broker.idle(ms(10));
    let mut lone = [Producer::new(&broker.world, "0", 20, Rhythm::Depth(1))];
    run(&mut broker, &mut lone, ms(100));
    assert!(broker.commit_interval() >= ms(1));
    let slowest = lone[0].latencies.iter().max().unwrap();
    assert!(*slowest < us(350), "{slowest:?}");
}

#[test]
fn a_commit_is_one_durable_write_unless_a_client_waits_only_for_the_write() {
    let (world, mut broker, client) =
        start(Limits { has_durable_writes: true, ..Limits::new(64 * MIB, 64) }, 1);
    for (acks, expected) in [(-1, &["write"][..]), (1, &["write", "sync"]), (-1, &["write"])] {
        world.state().disk.history.clear();
        let request = produce_request("0", 0, acks, &[b"kept".into()], None);
        produced(&client.call(&mut broker, &request).unwrap()).unwrap();
        run(&mut broker, &mut [], ms(1));
        let verbs = Vec::from_iter(world.state().disk.history.iter().map(|(verb, _)| *verb));
        let verbs = Vec::from_iter(verbs.into_iter().filter(|it| ["write", "sync"].contains(it)));
        assert_eq!(verbs, expected, "acks={acks}");
    }
}
