//! The directories of a cluster's members.

use std::path::PathBuf;

use super::{damage, findings, repair};
use crate::base::ids::LogId;
use crate::check::{Grade, Mode};
use crate::io::sim::Crash;
use crate::simulation::broker::{layout, tiny_limits};
use crate::simulation::client::{create_request, produce_request};
use crate::simulation::cluster::{Cluster, Harness};
use crate::simulation::site::{ms, seconds};

const RECORDS: i64 = 300;

/// The first leader of "t" has entries that its successor has cut. Returns that machine, which leads again.
fn with_cut_entries() -> (Harness, usize) {
    let (mut cluster, old) = Harness::with_topic(&[("segment.bytes", "16384")]);
    assert_eq!(cluster.produce(old, &[0; 200]), Ok(0));
    cluster.fabric.separate(old, Harness::others(old));
    cluster.connect(old).send(&produce_request("t", 0, -1, &[vec![0], vec![0]], None));
    cluster.pass(seconds(2));
    let new = cluster.leader("t");
    assert_eq!(cluster.produce(new, &[1; 200]), Ok(1));
    cluster.fabric.cuts.clear();
    cluster.pass(seconds(10));
    (2..RECORDS).for_each(|it| assert_eq!(cluster.produce(old, &[it as u8; 200]), Ok(it)));
    cluster.pass(seconds(40));
    (cluster, old)
}

/// Stops a node, and spoils the first of a log's files whose name has `part`.
fn spoil(cluster: &mut Harness, node: usize, log: LogId, part: &str) -> PathBuf {
    cluster.nodes[node].broker.as_ref().unwrap().request_stop();
    cluster.run_until(|it| it.nodes[node].broker.as_ref().unwrap().has_ended());
    cluster.crash(node, Crash::PowerCut);
    let disk = &mut cluster.nodes[node].world.state().disk;
    let is_meant = |it: &PathBuf| {
        it.starts_with(layout().log(log))
            && it.file_name().unwrap().to_string_lossy().contains(part)
    };
    let path = disk
        .files()
        .into_iter()
        .find(is_meant)
        .unwrap_or_else(|| panic!("no {part} in {:?}", disk.files()));
    disk.edit(&path, |bytes| bytes.iter_mut().skip(100).step_by(100).for_each(|it| *it ^= 1));
    path.strip_prefix(layout().root()).unwrap().into()
}

fn log_of(cluster: &Harness, topic: &str) -> LogId {
    cluster.nodes[0].catalog().unwrap().named(topic).unwrap().stored.logs[0]
}

/// Once it leads again.
fn assert_serves_all(cluster: &mut Harness, node: usize) {
    cluster.start(node);
    cluster.run_until(Cluster::is_whole);
    cluster.pass(seconds(10));
    assert_eq!(
        cluster.read(node, "t", 0),
        Vec::from_iter((0..RECORDS).map(|it| (it, vec![it as u8; 200])))
    );
}

#[test]
fn cut_entries_a_copied_log_and_a_power_cut_are_no_damage() {
    let (mut cluster, leader) = with_cut_entries();
    let wiped = Harness::others(leader)[0];
    cluster.crash(wiped, Crash::PowerCut);
    cluster.nodes[wiped].wipe();
    cluster.start(wiped);
    cluster.run_until(Cluster::is_whole);
    cluster.connect(leader).send(&produce_request("t", 0, -1, &[vec![0; 9000]], None));
    cluster.pass(ms(1));
    for node in 0..3 {
        cluster.crash(node, Crash::PowerCut);
        assert_eq!(damage(&cluster.nodes[node].world), []);
    }
}

#[test]
fn a_repair_has_a_replica_with_a_damaged_record_replaced() {
    let (mut cluster, node) = with_cut_entries();
    let log = log_of(&cluster, "t");
    let path = spoil(&mut cluster, node, log, ".segment");
    let found = repair(&cluster.nodes[node].world);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.grade, &it.file, it.losses.len()))),
        [(Grade::Rebuildable, &path, 0)]
    );
    assert_serves_all(&mut cluster, node);
}

#[test]
fn a_damaged_index_is_rebuilt_without_the_cut_entries() {
    let (mut cluster, node) = with_cut_entries();
    let log = log_of(&cluster, "t");
    let path = spoil(&mut cluster, node, log, ".batches");
    assert_eq!(
        Vec::from_iter(repair(&cluster.nodes[node].world).into_iter().map(|it| it.file)),
        [path]
    );
    cluster.nodes[node].world.state().disk.history.clear();
    assert_serves_all(&mut cluster, node);
    let history = &cluster.nodes[node].world.state().disk.history;
    assert!(
        history.iter().all(|(_, it)| it.extension().is_none_or(|it| it != "part")),
        "it has needed no copy"
    );
}

#[test]
fn the_only_replica_and_the_metadata_are_left_as_they_are() {
    for is_metadata in [false, true] {
        let mut cluster = Harness::new(3);
        let mut request = create_request("t", 1, []);
        request.topics[0].replication_factor = 1;
        assert_eq!(cluster.call(0, &request).topics[0].error_code, 0);
        cluster.pass(seconds(1));
        let node = cluster.leader("t");
        assert_eq!(cluster.produce(node, &[0; 200]), Ok(0));
        let metadata = cluster.nodes[0].catalog().unwrap().cluster.as_ref().unwrap().log;
        let log = if is_metadata { metadata } else { log_of(&cluster, "t") };
        let path = spoil(&mut cluster, node, log, ".segment");

        let found = findings(&cluster.nodes[node].world, Mode::Repair);
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| (it.grade, &it.file))),
            [(Grade::BeyondRepair, &path)]
        );
        assert_eq!(damage(&cluster.nodes[node].world), found);
    }
}

#[test]
fn a_founder_is_sound_before_its_first_start_and_stays_the_only_copy_of_a_damaged_log() {
    let (world, mut broker, client) = crate::simulation::client::start(tiny_limits(), 0);
    assert_eq!(client.create(&mut broker, "t", 1, &[("segment.bytes", "16384")]), Some(0));
    (0..20).for_each(|it| assert_eq!(client.produce(&mut broker, "t", &[0; 2000]), Ok(it)));
    let log = broker.catalog().named("t").unwrap().stored.logs[0];
    drop(broker);
    world.crash(Crash::PowerCut);
    let mut cluster = Harness(Cluster::new(1, 3));
    cluster.nodes[0].world = world;
    cluster.nodes[0].found();
    assert_eq!(damage(&cluster.nodes[0].world), []);

    cluster.start(0);
    let path = spoil(&mut cluster, 0, log, ".segment");
    (0..3).for_each(|node| cluster.start(node));
    cluster.pass(seconds(40));
    assert_eq!(cluster.nodes[0].catalog().unwrap().named("t").unwrap().replicas(0).len(), 3);
    cluster.crash(0, Crash::PowerCut);
    let found = damage(&cluster.nodes[0].world);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.grade, &it.file))),
        [(Grade::BeyondRepair, &path)]
    );
}
