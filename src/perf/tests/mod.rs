//! Whole runs against a mock broker. Open loops and preloads fix how much is sent, and latency is
//! only ever bounded from below, so no claim depends on how fast the machine is.

mod backlog;
mod cluster;
mod mock;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use self::mock::{Fault, Mock};
use super::error::Mismatch;
use super::*;
use crate::client::Acks;
use crate::client::Security;
use crate::format::batch::Codec;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn closed_loop() -> Workload {
    Workload { size_bytes: 64, warmup: ms(0), duration: ms(300), ..Workload::default() }
}

/// 200 requests, with room for all of them to be in flight.
fn open_loop(batch: u32) -> Workload {
    let rate_per_s = Some(2000 * u64::from(batch));
    Workload { rate_per_s, batch, depth: 200, duration: ms(100), ..closed_loop() }
}

fn settings(mock: &Mock, workload: Workload) -> Settings {
    Settings {
        spike_threshold: None,
        workload,
        label: "mock".to_owned(),
        target: Target::Outside { address: mock.address(), pids: Vec::new(), dir: None },
        security: Security::NONE,
        cpus: crate::base::cpus::allowed().into_iter().cycle().take(2).collect(),
        timeout: Duration::from_secs(30),
    }
}

/// Makes a run, and checks that it leaves no topic behind, however it ends.
fn run_with(mock: &Mock, settings: &Settings) -> Result<Report, Error> {
    let outcome = run(settings, &AtomicBool::new(false), &|_| {});
    assert!(!mock.has_topics(), "{outcome:?}");
    outcome
}

fn run_on(mock: &Mock, workload: Workload) -> Result<Report, Error> {
    run_with(mock, &settings(mock, workload))
}

fn healthy() -> Mock {
    Mock::start(|_| Fault::None)
}

fn faulty(request: u64, fault: Fault) -> Mock {
    Mock::start(move |number| if number == request { fault } else { Fault::None })
}

#[test]
fn a_closed_loop_counts_what_was_acknowledged_in_time_and_times_all_of_it() {
    let mock = healthy();
    let topic_config = [("flush.messages".to_owned(), "1".to_owned())];
    let workload = Workload { connections: 3, depth: 4, batch: 5, topics: 2, ..closed_loop() };
    let workload = Workload { topic_config: topic_config.clone().into(), ..workload };
    let report = run_on(&mock, workload).unwrap();

    let (counted, state) = (report.produce.as_ref().unwrap().throughput.messages, mock.state());
    assert_eq!(state.topic_config, topic_config);
    assert_eq!(report.ack_latency().unwrap().count, state.produce_requests);
    // The rest was in flight when the time ran out.
    assert!((1..=3 * 4 * 5).contains(&(state.stored_messages - counted)));
    let [first, last] = &report.timeline[..] else { panic!("{:?}", report.timeline) };
    assert_eq!((first.produced_per_s * 0.25 + last.produced_per_s * 0.05).round(), counted as f64);
}

#[test]
fn the_warm_up_is_left_out() {
    let mock = healthy();
    let report = run_on(&mock, Workload { warmup: ms(1000), duration: ms(1), ..closed_loop() });
    assert!(report.unwrap().ack_latency().unwrap().count < mock.state().produce_requests);
}

#[test]
fn a_stall_shows_in_the_percentiles_of_an_open_loop() {
    // The broker answers nothing for the first 400 of 500 ms, so half of all requests wait at least
    // 150 ms. Only one of them has been sent: timed from its send, it alone would be slow.
    let mock = faulty(0, Fault::Stall(ms(400)));
    let workload = Workload { rate_per_s: Some(1000), duration: ms(500), ..closed_loop() };
    let report = run_on(&mock, workload).unwrap();

    let latency = report.ack_latency().unwrap();
    assert_eq!(latency.count, 500);
    assert!(latency.p50_us >= 149_000 && latency.p99_us >= 394_000, "{latency:?}");
}

#[test]
fn requests_that_an_overloaded_broker_never_got_still_count_as_slow() {
    let mock = faulty(0, Fault::Stall(ms(1200)));
    let report = run_on(&mock, Workload { depth: 1, ..open_loop(1) }).unwrap();

    let produce = report.produce.as_ref().unwrap();
    assert_eq!((produce.throughput.messages, produce.unsent_messages), (0, 199));
    let latency = report.ack_latency().unwrap();
    assert!(latency.count == 200 && latency.p50_us >= 1_000_000, "{latency:?}");
    assert!(report.warnings.iter().any(|warning| warning.contains("not sustained")));
}

#[test]
fn a_generator_that_cannot_keep_up_says_so() {
    let workload =
        Workload { compression: Codec::Gzip, keys: 1, acks: Acks::None, ..closed_loop() };
    let workload = Workload { size_bytes: 64 << 10, rate_per_s: Some(1_000_000_000), ..workload };
    let report = run_on(&healthy(), workload).unwrap();
    assert!(report.generator.limited && report.warnings[0].contains("generator"), "{report:?}");
}

#[test]
fn refused_requests_count_neither_as_throughput_nor_as_latency() {
    let mock = Mock::start(|number| if number % 4 == 0 { Fault::None } else { Fault::Refuse });
    let report = run_on(&mock, Workload { consumers: 1, ..open_loop(2) }).unwrap();

    let produce = report.produce.as_ref().unwrap();
    assert_eq!(produce.errors, [("NotEnoughReplicas".to_owned(), 150)].into());
    assert_eq!((produce.failed_requests, mock.state().refused_requests), (150, 150));
    assert_eq!(report.ack_latency().unwrap().count, 50);
    assert!(produce.throughput.messages <= 100);
    assert_eq!(report.consume.unwrap().verified_messages, 100);
}

#[test]
fn consumers_verify_every_message_with_each_codec() {
    for compression in Codec::ALL {
        let mock = healthy();
        let workload = Workload { connections: 4, topics: 2, partitions: 3, ..open_loop(3) };
        let workload = Workload { compression, keys: 10, idempotent: true, ..workload };
        let report = run_on(&mock, Workload { consumers: 2, fetch_size_bytes: 1000, ..workload });

        let (report, header) = (report.unwrap(), mock.state().header.unwrap());
        assert_eq!((header.codec(), header.producer_id > 0), (Ok(compression), true));
        assert_eq!(report.end_to_end_latency().unwrap().count, 200);
        assert_eq!(report.consume.unwrap().verified_messages, 600);
    }
}

#[test]
fn compressible_values_are_verified_too_and_their_ratio_is_reported() {
    let text = Workload { compressible: true, size_bytes: 1024, consumers: 1, ..open_loop(16) };
    assert_eq!(run_on(&healthy(), text.clone()).unwrap().compression_ratio, None);
    let report = run_on(&healthy(), Workload { compression: Codec::Lz4, ..text }).unwrap();
    assert!(report.compression_ratio > Some(2.0), "{:?}", report.compression_ratio);
    assert_eq!(report.consume.unwrap().verified_messages, 200 * 16);
}

#[test]
fn a_workload_over_tls_is_not_run_in_plain_text() {
    let mock = healthy();
    let error = run_on(&mock, Workload { tls: true, ..closed_loop() }).unwrap_err();
    assert!(error.to_string().contains("--ca-file"), "{error}");
    assert_eq!(mock.state().produce_requests, 0);
}

#[test]
fn a_message_that_is_changed_repeated_or_lost_fails_the_run() {
    let error =
        |fault| run_on(&faulty(7, fault), Workload { consumers: 1, ..open_loop(2) }).unwrap_err();
    let altered = error(Fault::Alter);
    assert!(matches!(altered, Error::Corrupt { offset: 15, mismatch: Mismatch::Value, .. }));
    let repeated = error(Fault::Duplicate);
    assert!(matches!(repeated, Error::Corrupt { offset: 16, mismatch: Mismatch::Order, .. }));
    assert!(matches!(error(Fault::Lose), Error::Lost { messages: 2, .. }));
}

#[test]
fn without_consumers_or_acknowledgements_a_loss_is_found_from_the_offsets() {
    let (mock, workload) = (healthy(), Workload { acks: Acks::None, ..open_loop(2) });
    assert_eq!(run_on(&mock, workload.clone()).unwrap().ack_latency(), None);
    assert_eq!(mock.state().stored_messages, 400);

    let mock = faulty(7, Fault::Lose);
    let outcome = run_with(&mock, &Settings { timeout: ms(2000), ..settings(&mock, workload) });
    assert!(matches!(outcome, Err(Error::Lost { messages: 2, .. })), "{outcome:?}");
}

#[test]
fn preloaded_data_is_written_once_and_read_in_a_loop() {
    let mock = healthy();
    let workload = Workload { partitions: 2, consumers: 3, duration: ms(1000), ..closed_loop() };
    let report = run_on(&mock, Workload { preload_bytes: Some(10 * 64), ..workload }).unwrap();

    assert_eq!((mock.state().stored_messages, &report.produce), (10, &None));
    assert!(report.end_to_end_latency().is_none() && report.fetch_latency().is_some());
    assert!(report.consume.unwrap().verified_messages > 3 * 5);
}

#[test]
fn batches_larger_than_the_socket_buffers_arrive_whole() {
    let workload = Workload { size_bytes: 1 << 20, batch: 12, consumers: 1, ..closed_loop() };
    let (mock, workload) = (healthy(), Workload { rate_per_s: Some(240), depth: 2, ..workload });
    let report = run_on(&mock, Workload { duration: ms(100), ..workload }).unwrap();
    let stored = mock.state().stored_messages;
    assert!(stored > 0 && report.consume.unwrap().verified_messages == stored);
}

#[test]
fn a_broker_that_hangs_up_or_falls_silent_fails_the_run() {
    let outcome = run_on(&faulty(0, Fault::Disconnect), open_loop(1));
    assert!(matches!(outcome, Err(Error::Disconnected(_))), "{outcome:?}");

    let mock = faulty(0, Fault::Ignore);
    let outcome = run_with(&mock, &Settings { timeout: ms(2000), ..settings(&mock, open_loop(1)) });
    assert!(matches!(outcome, Err(Error::Silent(_))), "{outcome:?}");
}

#[test]
fn an_unreachable_broker_is_named() {
    use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn};
    use std::os::fd::AsRawFd;

    // Bound, so that the port is this test's, but not listening.
    let held = socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::empty(), None);
    let held = held.unwrap();
    socket::bind(held.as_raw_fd(), &SockaddrIn::new(127, 0, 0, 1, 0)).unwrap();
    let address = socket::getsockname::<SockaddrIn>(held.as_raw_fd()).unwrap().to_string();

    let (mock, expected) = (healthy(), format!("cannot reach a broker at {address}"));
    let target = Target::Outside { address, pids: Vec::new(), dir: None };
    let error =
        run_with(&mock, &Settings { target, ..settings(&mock, closed_loop()) }).unwrap_err();
    assert!(error.to_string().starts_with(&expected), "{error}");
}

#[test]
fn an_interrupted_run_deletes_its_topics() {
    let (mock, interrupt) = (healthy(), AtomicBool::new(false));
    let settings = settings(&mock, Workload { duration: ms(3_600_000), ..open_loop(1) });
    let outcome = run(&settings, &interrupt, &|_| interrupt.store(true, Ordering::Relaxed));
    assert!(matches!(outcome, Err(Error::Interrupted)) && !mock.has_topics(), "{outcome:?}");
}

#[test]
fn a_broker_of_the_runs_own_goes_with_its_files_however_the_run_ends() {
    for interrupted in [false, true] {
        let (mock, dir) = (healthy(), tempfile::tempdir().unwrap());
        std::fs::write(dir.path().join("address"), mock.address()).unwrap();
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/src/perf/tests/serve.sh").into();
        let cpu = crate::base::cpus::allowed()[0];
        let spawn =
            Spawn { program, cpus: vec![cpu], memory_bytes: Some(1 << 26), ..Spawn::default() };
        let target = Target::Own { spawn, nodes: 1, dir: dir.path().into() };
        let settings = Settings { target, ..settings(&mock, open_loop(1)) };
        let interrupt = AtomicBool::new(false);
        let outcome =
            run(&settings, &interrupt, &|_| interrupt.store(interrupted, Ordering::Relaxed));
        assert_eq!(outcome.is_ok_and(|report| report.broker.spawned), !interrupted);

        let started = std::fs::read_to_string(dir.path().join("started")).unwrap();
        let flags =
            format!("--listen 127.0.0.1:0 --http 127.0.0.1:0 --cpus {cpu} --memory 67108864\n");
        assert!(started.contains(" serve --data-dir ") && started.ends_with(&flags), "{started}");
        assert_eq!(host::cpu_time(started.split(' ').next().unwrap().parse().unwrap()), None);
        assert_eq!(dir.path().read_dir().unwrap().count(), 2, "only the two notes are left");
    }
}

#[test]
fn a_preload_that_would_fill_the_disk_is_not_begun() {
    let mock = healthy();
    let workload = Workload { preload_bytes: Some(1 << 62), consumers: 1, ..closed_loop() };
    let target =
        Target::Outside { address: mock.address(), pids: Vec::new(), dir: Some(".".into()) };
    let outcome = run_with(&mock, &Settings { target, ..settings(&mock, workload) });
    assert!(matches!(outcome, Err(Error::DiskFull { .. })), "{outcome:?}");
    assert_eq!(mock.state().produce_requests, 0);
}

#[test]
fn a_saved_report_reads_back_and_its_text_stays_text() {
    let mock = healthy();
    let target =
        Target::Outside { address: mock.address(), pids: vec![std::process::id()], dir: None };
    let label = "<script>\u{1b}[2J".to_owned();
    let workload = Workload { description: label.clone(), consumers: 1, ..open_loop(1) };
    let report = run_with(&mock, &Settings { label, target, ..settings(&mock, workload) }).unwrap();
    assert!(report.broker.cpu_cores.is_some() && report.broker.peak_rss_bytes > Some(1 << 20));

    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &report).unwrap();
    let runs = [Report::read(file.path()).unwrap(), report];
    assert_eq!(runs[0].workload, runs[1].workload);

    let (table, page) = (report::table(&runs), report::html(&runs));
    assert!(table.contains("(1×)") && !table.contains('\u{1b}'), "{table}");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert_eq!((page.matches("<svg").count(), page.matches("<polyline").count()), (6, 12));
}
