//! The example node carries 200,000 messages a second on 0.95 of a core, which is 4.75 µs each. A
//! message takes 1,044 bytes, and the disk writes 420 MB/s, reads 1,000 MB/s and holds 4 TB.

use super::super::examples::{doubt, report, saved};
use super::super::report::{ClusterFacts, CpuCosts, Limit, Report};
use super::*;

const DEMAND: Demand = Demand {
    rate_per_s: 500_000,
    size_bytes: None,
    batch: None,
    retention_s: 60.0,
    consumers: None,
    cold_readers: None,
    replicas: 1,
    headroom: 0.3,
    disk_size_bytes: None,
    network_bytes_per_s: None,
};

fn answer(report: Report, demand: Demand) -> (u32, Resource) {
    let Plan { nodes, first_limit, .. } = size(&[saved("node", report)], demand).unwrap().all_up;
    (nodes, first_limit)
}

fn costs(produce_us: f64) -> Option<CpuCosts> {
    Some(CpuCosts { produce_us, consumer_us: None, cold_reader_us: None })
}

/// A node whose CPU is nearly idle, and which `limit` has stopped.
fn stopped_by(limit: Limit) -> Report {
    let mut report = report();
    report.searches[0].bottleneck.as_mut().unwrap().kind = limit;
    report.searches[0].cpu_costs = costs(0.1);
    report
}

/// Three nodes on one machine, which take three times the CPU and carried `rate_per_s`.
fn cluster(rate_per_s: u64) -> Report {
    let facts = ClusterFacts { spawned: true, nodes: 3, replicas: 3, ..ClusterFacts::default() };
    let mut report = Report { cluster: Some(facts), ..report() };
    report.searches[0].cpu_costs = costs(3.0 * 4.75);
    report.searches[0].max_rate_per_s = Some(rate_per_s);
    report
}

#[test]
fn each_resource_can_be_the_first_to_run_out() {
    // 140,000 a second on each node.
    assert_eq!(answer(report(), DEMAND), (4, Resource::Cpu));
    assert_eq!(answer(stopped_by(Limit::DiskBandwidth), DEMAND), (4, Resource::DiskBandwidth));
    assert_eq!(answer(stopped_by(Limit::SyncLatency), DEMAND), (4, Resource::TestedRate));
    // 45.1 TB, and 2.8 TB on each node.
    let day = Demand { retention_s: 86_400.0, ..DEMAND };
    assert_eq!(answer(report(), day), (17, Resource::DiskSpace));
    // 1,044 MB/s go out, and 87.5 MB/s from each node.
    let slow = Demand { network_bytes_per_s: Some(125e6), consumers: Some(2), ..DEMAND };
    assert_eq!(answer(report(), slow), (12, Resource::Network));
    // The reads take 5.22 disks, and the writes 1.24.
    let cold = Demand { cold_readers: Some(10), ..DEMAND };
    assert_eq!(answer(stopped_by(Limit::SyncLatency), cold), (10, Resource::DiskReads));
}

#[test]
fn replicas_cost_what_a_cluster_has_measured_or_else_the_worst_that_is_known() {
    let nodes = |files: &[SavedFile]| {
        let sizing = size(files, Demand { replicas: 3, ..DEMAND }).unwrap();
        (sizing.all_up.nodes, sizing.one_down.unwrap().nodes)
    };
    assert_eq!(nodes(&[saved("node", report()), saved("three", cluster(60_000))]), (11, 12));
    let mut other = cluster(60_000);
    other.host.cpu_model = Some("another".into());
    let demand = Demand { replicas: 3, rate_per_s: 490_000, ..DEMAND };
    let sizing = size(&[saved("node", report()), saved("three", other)], demand).unwrap();
    assert_eq!(sizing.all_up.nodes, 15);
    assert!(sizing.assumptions.iter().any(|it| it.contains("Add a report of --nodes 3")));
}

#[test]
fn a_small_load_needs_a_node_for_each_replica_and_a_majority_to_lose_one() {
    let nodes = |replicas| {
        let demand = Demand { rate_per_s: 10, replicas, ..DEMAND };
        let sizing = size(&[saved("node", report())], demand).unwrap();
        (sizing.all_up.nodes, sizing.one_down.map(|plan| plan.nodes))
    };
    assert_eq!([1, 2, 3].map(nodes), [(1, None), (2, None), (3, Some(3))]);
}

#[test]
fn readers_beyond_those_of_the_test_are_never_free() {
    let mut report = report();
    report.settings.goal.consumers = 1;
    report.searches[0].cpu_costs = costs(4.75).map(|it| CpuCosts { consumer_us: Some(0.0), ..it });
    assert_eq!(answer(report.clone(), DEMAND).0, 4);
    assert_eq!(answer(report, Demand { consumers: Some(5), ..DEMAND }).0, 8);
}

#[test]
fn the_weakest_conclusive_node_decides() {
    let slower = |produce_us, inconclusive| {
        let mut report = report();
        report.searches[0].cpu_costs = costs(produce_us);
        report.searches[0].inconclusive = inconclusive;
        report
    };
    let busy = || saved("busy", slower(50.0, Some(doubt())));
    let files = [saved("quick", report()), saved("slow", slower(9.5, None)), busy()];
    let sizing = size(&files, DEMAND).unwrap();
    assert_eq!((&*sizing.node_report, sizing.all_up.nodes), ("slow", 8));
    assert_eq!((&*sizing.unused[0].name, sizing.inconclusive), ("busy", false));
    assert!(size(&[busy()], DEMAND).unwrap().inconclusive);
}

#[test]
fn other_messages_are_counted_at_their_worst() {
    assert_eq!(answer(report(), Demand { size_bytes: Some(2048), ..DEMAND }).0, 8);
    assert_eq!(answer(report(), Demand { size_bytes: Some(512), ..DEMAND }).0, 4);
}

#[test]
fn what_a_report_cannot_support_is_refused() {
    let cold = Demand { cold_readers: Some(1), ..DEMAND };
    for (report, demand, reason) in [
        (report(), Demand { size_bytes: Some(100), ..DEMAND }, "say too little about 163 × 100 B"),
        (report(), Demand { batch: Some(1), ..DEMAND }, "say too little"),
        (report(), Demand { retention_s: 1e9, ..DEMAND }, "still run out of disk space"),
        (Report { disk_reads: Vec::new(), ..report() }, cold, "the disk's reads"),
        (Report { error: Some("interrupted".into()), ..report() }, DEMAND, "interrupted"),
        (cluster(1000), DEMAND, "a single node"),
    ] {
        let refusal = size(&[saved("node", report)], demand).unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn a_check_holds_if_the_run_carried_the_prediction_less_the_headroom() {
    let checked = |rate_per_s, inconclusive| {
        let mut run = cluster(rate_per_s);
        run.searches[0].inconclusive = inconclusive;
        check(&[saved("node", report())], &saved("run", run), 0.3, None).unwrap()
    };
    let held = checked(34_000, None);
    assert_eq!(held.runs[0].max_rate_per_s.predicted.round(), (200_000.0_f64 / 4.2).round());
    assert_eq!(held.outcome, Outcome::Held);
    assert_eq!(checked(33_000, None).outcome, Outcome::Missed);
    assert_eq!(checked(33_000, Some(doubt())).outcome, Outcome::Inconclusive);
}
