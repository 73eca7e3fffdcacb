//! A cluster that makes up for a node that stays away, and for records that go bad.

use std::path::{Path, PathBuf};

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use super::moves::{assert_has_all_records, directories, with_wide_topic};
use super::{Cluster, Harness};
use crate::base::ids::LogFile;
use crate::format::cluster::Duty;
use crate::io::sim::Crash;
use crate::shard::simulation::seed;
use crate::simulation::broker::layout;
use crate::simulation::client::{fetch_request, fetched, name, produce_request};
use crate::simulation::logged::take_log;
use crate::simulation::site::{ms, seconds};
use crate::storage::recovery::Finding;

const RECORDS: i64 = 30;

fn rebuilding(size: usize) -> Harness {
    let mut cluster = Cluster::new(seed(), size);
    cluster.nodes.iter_mut().for_each(|it| it.rebuild_after = Some(seconds(20)));
    with_wide_topic(cluster, size)
}

#[test]
fn a_node_that_stays_away_has_its_replicas_and_its_vote_rebuilt_elsewhere() {
    let mut cluster = rebuilding(4);
    let before = directories(&cluster);
    cluster.crash(2, Crash::PowerCut);
    cluster.pass(seconds(15));
    assert_eq!(directories(&cluster), before);
    cluster.pass(seconds(6));
    cluster.come_to_rest();
    assert_eq!(directories(&cluster), [10, 10, before[2], 10]);

    cluster.crash(0, Crash::PowerCut);
    cluster.pass(seconds(2));
    assert_has_all_records(&mut cluster);
    [0, 2].into_iter().for_each(|node| cluster.start(node));
    cluster.come_to_rest();
    assert!(directories(&cluster).iter().all(|it| (7..=8).contains(it)));
    assert_has_all_records(&mut cluster);
}

#[test]
fn without_a_spare_node_the_replicas_stay_and_no_other_node_may_stop() {
    let mut cluster = rebuilding(3);
    let states = |cluster: &mut Harness| {
        Vec::from_iter(
            cluster
                .operate(None, false)
                .unwrap()
                .0
                .nodes
                .into_values()
                .map(|it| (it.duty, it.logs, it.may_stop)),
        )
    };
    cluster.crash(2, Crash::Kill);
    cluster.pass(seconds(25));
    assert_eq!(
        states(&mut cluster),
        [(Duty::Active, 10, false), (Duty::Active, 10, false), (Duty::Away, 10, true)]
    );
    cluster.start(2);
    cluster.run_until(|it| {
        it.nodes[2].catalog().unwrap().cluster.as_ref().unwrap().has_replicas_in_sync
    });
    cluster.pass(seconds(1));
    assert_eq!(states(&mut cluster), [(Duty::Active, 10, true); 3]);
}

/// No node has the records in memory. Returns the leader, and the first segment.
fn with_old_records() -> (Harness, usize, PathBuf) {
    let (mut cluster, leader) = Harness::with_topic(&[("segment.bytes", "16384")]);
    (0..RECORDS).for_each(|it| assert_eq!(cluster.produce(leader, &[it as u8 + 1; 2000]), Ok(it)));
    cluster.pass(seconds(40));
    (0..3).for_each(|node| cluster.crash(node, Crash::PowerCut));
    let mut cluster = cluster.started();
    cluster.pass(seconds(5));
    let log = cluster.nodes[0].catalog().unwrap().named("t").unwrap().stored.logs[0];
    (cluster, leader, layout().file(log.segment(0)))
}

/// Flips a bit of one of the first two records.
fn spoil(cluster: &Harness, node: usize, path: &Path, offset: u8) {
    cluster.nodes[node].world.state().disk.edit(path, |bytes| {
        let at = bytes.windows(100).position(|it| it == [offset + 1; 100]).unwrap();
        bytes[at + 50] ^= 0x80;
    });
}

fn is_spoilt(cluster: &Harness, node: usize, path: &Path) -> bool {
    let mut is_spoilt = false;
    cluster.nodes[node].world.state().disk.edit(path, |bytes| {
        is_spoilt = bytes
            .windows(3)
            .any(|it| it[0] == it[2] && it[0] != 0 && it[1] == it[0] ^ 0x80 && it[0] < 3)
    });
    is_spoilt
}

#[test]
fn a_reader_that_meets_damage_is_served_by_another_replica_and_the_first_is_replaced() {
    let (mut cluster, leader, path) = with_old_records();
    spoil(&cluster, leader, &path, 0);
    assert!(is_spoilt(&cluster, leader, &path));
    assert_ne!(fetched(&cluster.call(leader, &fetch_request("t", 0, 0)), 0).error, 0);
    cluster.pass(ms(200));
    let next = cluster.leader("t");
    assert_eq!(cluster.read(next, "t", 0).len() as i64, RECORDS);

    cluster.pass(seconds(15));
    assert!(!is_spoilt(&cluster, leader, &path));
    assert_eq!(cluster.read(leader, "t", 0).len() as i64, RECORDS);
}

#[test]
fn a_leader_that_alone_has_a_damaged_entry_makes_way() {
    let (mut cluster, leader) = Harness::with_topic(&[("segment.bytes", "16384")]);
    assert_eq!(cluster.produce(leader, &[1; 2000]), Ok(0));
    let followers = Harness::others(leader);
    cluster.fabric.separate(leader, followers);
    let clients = Vec::from_iter((0..20).map(|_| cluster.connect(leader)));
    clients.iter().for_each(|it| it.send(&produce_request("t", 0, -1, &[vec![2; 2000]], None)));
    cluster.pass(ms(20));
    followers.iter().for_each(|&node| cluster.crash(node, Crash::Kill));
    cluster.pass(seconds(40));
    cluster.crash(leader, Crash::PowerCut);
    let log = cluster.nodes[leader].world.state().disk.files();
    let has_second = |path: &PathBuf| {
        let mut has_it = false;
        cluster.nodes[leader]
            .world
            .state()
            .disk
            .edit(path, |it| has_it = it.windows(100).any(|it| it == [2; 100]));
        has_it && path.ends_with("0000000000.segment")
    };
    spoil(&cluster, leader, &log.into_iter().find(has_second).unwrap(), 1);

    // With one follower it is the only one that can win, and with both it has to make way.
    cluster.fabric.cuts.clear();
    [leader, followers[0]].into_iter().for_each(|node| cluster.start(node));
    cluster.pass(seconds(3));
    cluster.start(followers[1]);
    cluster.pass(seconds(5));
    let next = cluster.leader("t");
    assert_eq!(cluster.produce(next, b"after"), Ok(1));
}

#[test]
fn a_replica_whose_last_checkpoint_is_lost_after_retention_is_replaced() {
    let settings = [("segment.bytes", "16384"), ("retention.bytes", "20000")];
    let (mut cluster, leader) = Harness::with_topic(&settings);
    let follower = Harness::others(leader)[0];
    let log = cluster.nodes[0].catalog().unwrap().named("t").unwrap().stored.logs[0];
    let paths = [0, 1].map(|slot| layout().file(log.file(LogFile::Checkpoint { slot })));
    assert_eq!(cluster.produce(leader, b"first"), Ok(0));
    cluster.pass(seconds(5));
    let mut old = [Vec::new(), Vec::new()];
    for (path, old) in paths.iter().zip(&mut old) {
        cluster.nodes[follower].world.state().disk.edit(path, |it| old.clone_from(it));
    }
    (1..RECORDS).for_each(|it| assert_eq!(cluster.produce(leader, &[1; 2000]), Ok(it)));
    (0..2).for_each(|_| cluster.pass(seconds(35)));
    cluster.crash(follower, Crash::PowerCut);
    for (path, old) in paths.iter().zip(&old) {
        cluster.nodes[follower].world.state().disk.edit(path, |it| it.clone_from(old));
    }
    cluster.start(follower);
    let findings = &cluster.nodes[follower].broker.as_ref().unwrap().findings;
    assert!(matches!(findings[..], [Finding::Unusable { .. }]), "{findings:?}");
    cluster.pass(seconds(15));
    cluster.come_to_rest();
    cluster.crash(leader, Crash::PowerCut);
    cluster.pass(seconds(2));
    let next = cluster.leader("t");
    assert_eq!(cluster.produce(next, b"after"), Ok(RECORDS));
}

#[test]
fn the_scrub_has_two_damaged_followers_replaced_in_turn() {
    let (mut cluster, leader, path) = with_old_records();
    let followers = Harness::others(leader);
    followers.iter().zip(0..).for_each(|(&node, offset)| spoil(&cluster, node, &path, offset));
    (0..13).for_each(|_| cluster.pass(seconds(50)));
    assert!(followers.iter().all(|&node| !is_spoilt(&cluster, node, &path)));
    let assignment =
        cluster.nodes[0].catalog().unwrap().named("t").unwrap().stored.assignments[0].clone();
    assert!(
        assignment.is_settled && assignment.version == 2,
        "the sound replica is left alone: {assignment:?}"
    );
}

#[test]
fn the_scrub_reports_nothing_of_segments_that_are_removed_before_it_comes_to_them() {
    let (mut cluster, leader) = Harness::with_topic(&[("segment.bytes", "16384")]);
    let scrub_begins = cluster.now() + seconds(600);
    (0..200).for_each(|it| assert_eq!(cluster.produce(leader, &[1; 17_000]), Ok(it)));
    while cluster.now() < scrub_begins + seconds(3) {
        cluster.pass(seconds(1));
    }
    take_log();
    let partition = DeleteRecordsPartition::default().with_offset(-1);
    let topic = DeleteRecordsTopic::default().with_name(name("t")).with_partitions(vec![partition]);
    cluster.call(leader, &DeleteRecordsRequest::default().with_topics(vec![topic]));
    cluster.pass(seconds(30));

    let log = cluster.nodes[leader].catalog().unwrap().named("t").unwrap().stored.logs[0];
    let (first, history) =
        (layout().file(log.segment(0)), &cluster.nodes[leader].world.state().disk.history);
    assert_eq!(history.iter().rfind(|it| it.1 == first).unwrap().0, "open");
    assert!(!take_log().contains("ERROR"));
}
