//! Runs that write first and read later: by count, over a restart, after compaction, as a scan.

use super::*;

fn counted(messages: u64, batch: u32) -> Workload {
    Workload { messages: Some(messages), batch, depth: 4, consumers: 2, ..closed_loop() }
}

#[test]
fn exactly_the_messages_asked_for_are_written_and_read_once() {
    // Fewer batches than streams, and a number that they cannot share evenly.
    for messages in [6, 3 * 101] {
        let mock = healthy();
        let workload =
            Workload { connections: 3, topics: 2, partitions: 4, ..counted(messages, 3) };
        let report = run_on(&mock, workload).unwrap();

        assert_eq!(mock.state().stored_messages, messages);
        assert_eq!(report.ack_latency().unwrap().count, messages / 3);
        assert!(report.timeline.is_sorted_by(|a, b| a.time_s < b.time_s));
        let (produce, consume) = (report.produce.unwrap(), report.consume.unwrap());
        assert_eq!(
            (produce.throughput.messages, consume.throughput.messages),
            (messages, messages)
        );
        let batch_bytes = mock.state().header.unwrap().total_bytes() as u64;
        assert_eq!(consume.fetched_bytes, messages / 3 * batch_bytes);
    }
}

#[test]
fn a_backlog_that_is_changed_lost_or_refused_fails_the_run() {
    let error = |fault| run_on(&faulty(7, fault), counted(40, 2)).unwrap_err();
    assert!(matches!(error(Fault::Alter), Error::Corrupt { offset: 15, .. }));
    assert!(matches!(error(Fault::Lose), Error::Lost { messages: 2, .. }));
    assert!(matches!(error(Fault::Refuse), Error::Refused(..)));
}

#[test]
fn partitions_that_are_not_read_are_checked_by_their_offsets() {
    let workload = Workload { partitions: 5, read_partitions: Some(1), ..counted(50, 1) };
    let workload = Workload { consumers: 1, ..workload };
    assert_eq!(
        run_on(&healthy(), workload.clone()).unwrap().consume.unwrap().verified_messages,
        10
    );

    let mock = faulty(7, Fault::Lose);
    let outcome = run_with(&mock, &Settings { timeout: ms(2000), ..settings(&mock, workload) });
    assert!(matches!(outcome, Err(Error::Lost { messages: 1, .. })), "{outcome:?}");
}

#[test]
fn an_outside_broker_is_never_restarted() {
    let mock = healthy();
    let outcome = run_on(&mock, Workload { restart: true, ..counted(1, 1) });
    assert!(outcome.unwrap_err().to_string().contains("--restart=false"));
    assert_eq!(mock.state().produce_requests, 0);
}

#[test]
fn producers_are_offered_the_same_with_a_scan_and_without() {
    for consumers in [0, 2] {
        let mock = healthy();
        let workload = Workload { preload_bytes: Some(256 << 10), consumers, ..open_loop(1) };
        let report = run_on(&mock, workload).unwrap();

        let state = mock.state();
        assert_eq!((state.produce_requests, state.stored_messages), (2 + 200, 4096 + 200));
        assert_eq!(report.ack_latency().unwrap().count, 200);
        assert_eq!((report.consume.is_some(), report.end_to_end_latency()), (consumers > 0, None));
    }
}

/// Writes 60 messages with 25 keys to each of two partitions, so the last values start at offset
/// 35, inside a batch. Once the run waits, the broker keeps the offsets that `keep` picks.
fn compact(start_offset: i64, keep: fn(i64) -> bool, max_wait: Duration) -> Result<Report, Error> {
    let topic_config = [("cleanup.policy".to_owned(), "compact".to_owned())].into();
    let workload = Workload { partitions: 2, keys: 50, topic_config, ..counted(120, 4) };
    let (mock, once) = (healthy(), std::sync::Once::new());
    let settings = settings(&mock, Workload { duration: max_wait, ..workload });
    run(&settings, &AtomicBool::new(false), &|progress| {
        if progress.phase == Phase::Compaction {
            once.call_once(|| mock.state().compact(start_offset, keep));
        }
    })
}

#[test]
fn compaction_is_awaited_and_leaves_the_last_value_of_each_key() {
    for start_offset in [0, 35] {
        let report = compact(start_offset, |offset| offset >= 35, ms(30_000)).unwrap();
        assert_eq!(report.compaction.unwrap().removed_messages, 70);
        assert_eq!(report.consume.unwrap().verified_messages, 50);
    }
}

#[test]
fn compaction_that_removes_too_much_or_too_little_fails_the_run() {
    let error = compact(0, |offset| offset > 35, ms(30_000)).unwrap_err();
    assert!(matches!(error, Error::Corrupt { offset: 35, mismatch: Mismatch::Moved, .. }));
    let error = compact(0, |offset| offset >= 35 && offset != 50, ms(30_000)).unwrap_err();
    assert!(matches!(error, Error::Corrupt { offset: 50, mismatch: Mismatch::Moved, .. }));
    let error = compact(0, |offset| offset >= 34, ms(300)).unwrap_err();
    assert!(matches!(error, Error::NotCompacted { wanted: 35, .. }), "{error}");
}
