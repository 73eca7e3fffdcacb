//! Runs against a mock of several nodes, each of which refuses the partitions that it does not lead.

use super::*;

/// 200 requests of one message, over enough connections for three leaders.
fn spread() -> Workload {
    Workload {
        connections: 4,
        partitions: 6,
        consumers: 3,
        replication_factor: Some(3),
        ..open_loop(1)
    }
}

fn three_nodes(request: u64, fault: Fault) -> Mock {
    Mock::cluster(3, move |number| if number == request { fault } else { Fault::None })
}

/// The settings for a cluster that the run starts, from a script that stands in for keelmq.
fn own(mock: &Mock, dir: &Path, nodes: u16, workload: Workload) -> Settings {
    std::fs::write(dir.join("address"), mock.address()).unwrap();
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/src/perf/tests/serve.sh").into();
    let spawn = Spawn { program, cpus: crate::base::cpus::allowed(), ..Spawn::default() };
    Settings { target: Target::Own { spawn, nodes, dir: dir.into() }, ..settings(mock, workload) }
}

/// The process id and the arguments of each command that the script has stood in for.
fn started(dir: &Path) -> Vec<(u32, String)> {
    let notes = std::fs::read_to_string(dir.join("started")).unwrap();
    let note =
        |line: &str| line.split_once(' ').map(|(pid, rest)| (pid.parse().unwrap(), rest.into()));
    notes.lines().filter_map(note).collect()
}

#[test]
fn every_request_goes_to_its_partitions_leader_once_the_replicas_are_in_sync() {
    let mock = three_nodes(0, Fault::None);
    mock.state().unsettled_replies = 8;
    let report = run_on(&mock, Workload { replication_factor: Some(2), ..spread() }).unwrap();

    assert_eq!(mock.state().refused_requests, 0);
    assert_eq!(mock.state().early_requests, 0);
    assert_eq!(report.consume.as_ref().unwrap().verified_messages, 200);
    let broker = &report.broker;
    assert_eq!([broker.nodes, broker.leading_nodes, broker.replicas], [3, 3, 2].map(Some));
    assert!(!report.warnings.concat().contains("sync"), "{:?}", report.warnings);
    let runs = [report];
    assert!(report::table(&runs).contains("replicas") && report::html(&runs).contains("replicas"));
}

#[test]
fn replicas_that_never_catch_up_fail_the_run_before_it_begins() {
    let mock = three_nodes(0, Fault::None);
    mock.state().is_lagging = true;
    let outcome = run_with(&mock, &Settings { timeout: ms(2000), ..settings(&mock, spread()) });
    assert!(matches!(outcome, Err(Error::Unsettled { .. })), "{outcome:?}");
    assert_eq!(mock.state().produce_requests, 0);
}

#[test]
fn the_time_before_a_change_of_leader_is_reported_and_ends_with_an_election() {
    let workload = Workload { warmup: ms(0), duration: ms(3_600_000), consumers: 0, ..spread() };
    let outcome = run_on(&three_nodes(7, Fault::Elect), workload);
    let Err(Error::LeaderChanged { report: Some(report), .. }) = outcome else {
        panic!("{outcome:?}")
    };
    let spike = report.spikes.last().unwrap();
    assert!(spike.cause == crate::trace::Cause::Election && spike.requests > 0, "{spike:?}");
    assert!(spike.evidence[0].contains("moved from node 0 to node 1"), "{spike:?}");
}

#[test]
fn a_change_of_leader_ends_the_run_and_is_named() {
    let endless = Workload { duration: ms(3_600_000), ..spread() };
    let counted = Workload { messages: Some(200), rate_per_s: None, consumers: 0, ..spread() };
    for workload in [Workload { consumers: 0, ..endless.clone() }, endless, counted] {
        let error = run_on(&three_nodes(7, Fault::Elect), workload).unwrap_err().to_string();
        assert!(error.starts_with("a change of leader spoiled the run"), "{error}");
        assert!(error.contains("partition 0 moved from node 0 to node 1"), "{error}");
    }
}

#[test]
fn a_replica_that_falls_behind_is_warned_of() {
    let report = run_on(&three_nodes(7, Fault::Lag), spread()).unwrap();
    let warnings = report.warnings.concat();
    assert!(warnings.contains("out of sync in 6 of the partitions"), "{warnings}");
}

#[test]
fn figures_that_leave_out_a_node_are_warned_of() {
    let mock = three_nodes(0, Fault::None);
    let pids = vec![std::process::id()];
    let target = Target::Outside { address: mock.address(), pids, dir: None };
    let report = run_with(&mock, &Settings { target, ..settings(&mock, spread()) }).unwrap();
    assert!(report.warnings.concat().contains("1 of the 3 nodes"), "{:?}", report.warnings);
}

#[test]
fn a_run_founds_a_cluster_sums_its_nodes_and_leaves_none_behind() {
    let (mock, dir) = (Mock::cluster(4, |_| Fault::None), tempfile::tempdir().unwrap());
    let settings =
        own(&mock, dir.path(), 4, Workload { consumers: 0, replication_factor: None, ..spread() });
    let broker = run(&settings, &AtomicBool::new(false), &|_| {}).unwrap().broker;
    assert_eq!((broker.nodes, broker.replicas), (Some(4), Some(3)));
    assert_eq!(broker.cpu_cores_by_process.len(), 4);

    let started = started(dir.path());
    let [(_, init), (_, founder), joiners @ ..] = &started[..] else { panic!("{started:?}") };
    let data_dir = init.strip_prefix("cluster init ").unwrap();
    assert!(founder.contains(data_dir) && founder.ends_with("--peer-listen 127.0.0.1:0"));
    let joins = |(_, line): &&(u32, String)| line.ends_with("--join 127.0.0.1:0");
    assert_eq!(joiners.iter().filter(joins).count(), 3, "{started:?}");
    assert!(started.iter().all(|&(pid, _)| host::cpu_time(pid).is_none()));
    assert_eq!(dir.path().read_dir().unwrap().count(), 2, "only the two notes are left");
}

#[test]
fn a_node_that_dies_fails_the_run_even_if_no_request_does() {
    use nix::sys::signal::{Signal, kill};
    use nix::sys::wait::{Id, WaitPidFlag, waitid};

    let (mock, dir) = (three_nodes(0, Fault::None), tempfile::tempdir().unwrap());
    let (settings, once) = (own(&mock, dir.path(), 3, spread()), std::sync::Once::new());
    let outcome = run(&settings, &AtomicBool::new(false), &|_| {
        once.call_once(|| {
            let last = nix::unistd::Pid::from_raw(started(dir.path())[3].0 as i32);
            kill(last, Signal::SIGKILL).unwrap();
            waitid(Id::Pid(last), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
        });
    });
    assert!(matches!(outcome, Err(Error::NodeExited { number: 3, .. })), "{outcome:?}");
}

#[test]
fn what_a_cluster_cannot_do_is_refused_before_a_node_starts() {
    let counted = Workload { messages: Some(1), keys: 1, ..closed_loop() };
    for (workload, remedy) in [
        (Workload { replication_factor: Some(4), ..closed_loop() }, "--nodes 4"),
        (Workload { restart: true, ..counted.clone() }, "--restart=false"),
        (Workload { lookups: Some(1), ..counted }, "--lookups 0"),
    ] {
        let (mock, dir) = (healthy(), tempfile::tempdir().unwrap());
        let error = run_with(&mock, &own(&mock, dir.path(), 3, workload)).unwrap_err();
        assert!(error.to_string().contains(remedy), "{error}");
        assert!(!dir.path().join("started").exists());
    }
}
