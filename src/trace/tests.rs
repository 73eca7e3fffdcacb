//! The rings' bounds, and the cause that each kind of evidence gives or does not give.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::base::ids::NodeId;
use crate::base::time::Moment;

const WAIT: Range<i64> = 1_000_000..1_100_000;

fn client(id: &str) -> Client {
    Client { id: id.into(), topic: Some(format!("topic of {id}").into()), ..Client::default() }
}

/// It lasts over this part of the wait, in per cent.
fn event(percent: Range<i64>, what: What) -> Event {
    let (start_us, length_us) =
        (WAIT.start + percent.start * 1000, (percent.end - percent.start) as u32 * 1000);
    Event { shard: 0, start_us, length_us, count: 1, what }
}

fn request(id: &str, stage: Stage) -> Event {
    let (path, follower) = (vec![(Stage::Turn, 1000), (stage, 99_000)], Some(NodeId(2)));
    event(
        0..100,
        What::Request(
            Request { api: "Produce".into(), client: client(id), log_shard: 0, follower, path }
                .into(),
        ),
    )
}

/// It has waited for three commits to start.
fn paced() -> Event {
    let mut event = request("own", Stage::Pacing);
    if let What::Request(request) = &mut event.what {
        request.path = [(Stage::Pacing, 25_000), (Stage::Reply, 8_000)].repeat(3);
    }
    event
}

fn thread(cpu_us: u32, run_queue_us: u32, owner: Option<&str>) -> Box<ThreadUse> {
    ThreadUse {
        cpu_us,
        run_queue_us,
        owner: owner.map(|it| Owner::Client(client(it))),
        ..ThreadUse::default()
    }
    .into()
}

fn pause(percent: Range<i64>) -> Event {
    event(percent, What::Stall(thread(0, 0, None)))
}

fn explained(events: Vec<Event>, generator_stalls: &[Range<i64>]) -> Spike {
    let (is_own, is_own_topic) = (&|it: &Client| &*it.id == "own", &|it: &str| it == "t");
    let wait = Wait { time: WAIT, is_own, is_own_topic, is_of_client: true, generator_stalls };
    explain(&wait, Some(&Trace { events, now_us: WAIT.end, ..Trace::default() }), &[])
}

#[test]
fn each_kind_of_evidence_names_its_cause() {
    let (own, whole) = (|stage| request("own", stage), |what| event(0..100, what));
    let host = Some(HostUse { throttled_us: 90_000, steal_us: 0 });
    let throttled = |run_queue_us| {
        whole(What::Stall(ThreadUse { host, run_queue_us, ..ThreadUse::default() }.into()))
    };
    let (commit, memory) =
        (|| whole(What::Commit { write_us: 100 }), || whole(What::Memory("requests".into())));
    let election = || whole(What::Election { leader: NodeId(3), topic: "t".into() });
    let faults = ThreadUse { major_faults: 20, ..ThreadUse::default() };
    let cases = [
        (Cause::SlowSync, vec![own(Stage::Sync)]),
        (Cause::SlowSync, vec![own(Stage::Pacing), commit()]),
        (Cause::SlowSync, vec![own(Stage::Admission), commit(), memory()]),
        (
            Cause::SlowSync,
            vec![own(Stage::Write), whole(What::Load(thread(99_000, 0, Some("other"))))],
        ),
        (Cause::Pacing, vec![paced(), whole(What::Paced)]),
        (Cause::Paused, vec![own(Stage::Sync), commit(), pause(2..100)]),
        (Cause::CpuQuota, vec![throttled(0)]),
        (Cause::CpuQuota, vec![throttled(90_000)]),
        (Cause::CpuContention, vec![whole(What::Stall(thread(0, 90_000, None)))]),
        (Cause::CpuContention, vec![whole(What::Load(thread(50_000, 50_000, Some("own"))))]),
        (Cause::PageFaults, vec![whole(What::Stall(faults.into()))]),
        (Cause::BusyNeighbour, vec![whole(What::Stall(thread(99_000, 0, Some("other"))))]),
        (
            Cause::BusyNeighbour,
            vec![own(Stage::Turn), whole(What::Load(thread(99_000, 0, Some("other"))))],
        ),
        (Cause::Overload, vec![whole(What::Load(thread(99_000, 0, Some("own"))))]),
        (Cause::LongTurn, vec![whole(What::Stall(thread(99_000, 0, None)))]),
        (Cause::MemoryBudget, vec![own(Stage::Admission), memory()]),
        (Cause::ClientQuota, vec![own(Stage::Throttle)]),
        (Cause::SlowClient, vec![own(Stage::Socket)]),
        (Cause::SlowClient, vec![whole(What::Send(client("own").into()))]),
        (Cause::SlowRead, vec![own(Stage::Read)]),
        (Cause::SlowFollower, vec![own(Stage::Followers)]),
        (Cause::Election, vec![own(Stage::Admission), election()]),
        (Cause::Election, vec![own(Stage::Tasks), election()]),
    ];
    for (cause, events) in cases {
        let spike = explained(events.clone(), &[]);
        assert_eq!(spike.cause, cause, "{events:?}");
        assert!(spike.evidence[0].contains("% of the wait: "), "{spike:?}");
        if cause == Cause::BusyNeighbour {
            assert_eq!(
                [spike.client_id.unwrap(), spike.topic.unwrap()],
                ["other", "topic of other"]
            );
        }
    }
}

#[test]
fn what_only_happened_at_the_same_time_is_no_cause() {
    let elsewhere = |shard, event| Event { shard, ..event };
    let cases = [
        vec![],
        vec![pause(0..40)],
        vec![pause(0..40), elsewhere(1, pause(50..90))],
        vec![request("own", Stage::Turn), elsewhere(1, pause(0..100))],
        vec![request("other", Stage::Sync), request("other", Stage::Throttle)],
        vec![
            event(0..100, What::Commit { write_us: 0 }),
            event(0..100, What::Memory("calls".into())),
        ],
        vec![event(0..100, What::Checkpoint), event(0..100, What::Send(client("other").into()))],
        vec![paced()],
        vec![request("own", Stage::Pacing), event(0..100, What::Paced)],
        vec![
            request("own", Stage::Admission),
            event(0..100, What::Election { leader: NodeId(1), topic: "other".into() }),
        ],
    ];
    for events in cases {
        let spike = explained(events.clone(), &[]);
        assert!(
            spike.cause == Cause::Unexplained && !spike.evidence.is_empty(),
            "{events:?}: {spike:?}"
        );
    }
}

#[test]
fn a_stalled_generator_is_the_cause_unless_the_broker_stood_still_too() {
    assert_eq!(explained(vec![request("own", Stage::Socket)], &[WAIT]).cause, Cause::Generator);
    assert_eq!(explained(vec![pause(0..100)], &[WAIT]).cause, Cause::Paused);
}

#[test]
fn events_that_overlap_are_one_spike_and_a_slow_follower_says_why() {
    let later = Event { start_us: WAIT.end + 1, ..pause(0..50) };
    let events = vec![
        Event { count: 7, ..request("own", Stage::Followers) },
        request("greedy", Stage::Throttle),
        pause(0..3),
        later,
    ];
    let follower =
        Trace { node: 2, usual_us: 50_000, events: vec![pause(0..100)], ..Trace::default() };
    let (found, _) = spikes(
        &[Trace { node: 1, now_us: i64::MAX, events, ..Trace::default() }, follower],
        None,
        9,
    );
    let outline = Vec::from_iter(found.iter().map(|it| (it.cause, it.requests, it.length_us)));
    let expected = [
        (Cause::Paused, 0, 50_000),
        (Cause::ClientQuota, 1, 100_000),
        (Cause::SlowFollower, 7, 100_000),
    ];
    assert_eq!(outline, expected);
    assert!(
        found[2].evidence[1].starts_with("on node 2, shard 0 did not run for 100 ms"),
        "{found:?}"
    );
}

#[test]
fn the_broker_calls_a_client_a_neighbour_only_if_another_has_waited_for_it() {
    let mut events = vec![
        event(0..100, What::Stall(thread(99_000, 0, Some("heavy")))),
        request("heavy", Stage::Turn),
    ];
    for cause in [Cause::LongTurn, Cause::BusyNeighbour] {
        let (found, _) = spikes(&[Trace { events: events.clone(), ..Trace::default() }], None, 9);
        assert_eq!((found[0].cause, found[0].client_id.as_deref()), (cause, Some("heavy")));
        events.push(Event { length_us: 90_000, ..request("light", Stage::Sync) });
    }
}

#[test]
fn a_long_event_outlasts_an_hour_of_short_ones() {
    let (mut ring, mut events) = (Ring::<16>::default(), Vec::new());
    for second in 0..3600 {
        let start = Moment::default() + Duration::from_secs(second);
        ring.note(start, start + Duration::from_millis(if second == 5 { 600 } else { 3 }), || {
            What::Paced
        });
    }
    ring.copy_to(0, &mut events);
    assert!(events.len() == 32 && events.iter().any(|it| it.length_us == 600_000));
}

#[test]
fn a_ring_stays_bounded_and_keeps_the_longest_of_each_recent_second() {
    let (mut ring, mut random) = (Ring::<16>::default(), SmallRng::seed_from_u64(1));
    let (mut longest, mut events) = ([0; 40], Vec::new());
    for ms in 1000..40_000 {
        let (now, length_us) =
            (Moment::default() + Duration::from_millis(ms), random.random_range(0..900_000));
        let (start, name) = (
            Moment::default() + Duration::from_micros(1000 * ms - length_us),
            random.random_range(0..9),
        );
        let what = What::Commit { write_us: name };
        ring.offer(start, now, 1, |it| *it == what, || what.clone());
        longest[ms as usize / 1000] = longest[ms as usize / 1000].max(length_us as u32);
    }
    ring.copy_to(0, &mut events);
    assert_eq!(events.len(), 32);
    for (second, expected) in (0..).zip(longest).skip(33) {
        let kept =
            events.iter().filter(|it| it.end_us() / 1_000_000 == second).map(|it| it.length_us);
        assert_eq!(kept.max(), Some(expected), "in second {second}");
    }
}
