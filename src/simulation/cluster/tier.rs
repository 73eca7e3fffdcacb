//! Three nodes with one bucket.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use super::traps::{first_of, holds_unless, leader};
use super::{Cluster, Harness};
use crate::base::limits::BLOCK_BYTES;
use crate::base::planted::Bug;
use crate::io::sim::{Bucket, Crash, Health};
use crate::shard::simulation::seed;
use crate::simulation::broker::{Broker, layout, new_world, restore, tiny_limits};
use crate::simulation::client::{Client, name};
use crate::simulation::site::{ms, seconds};

const SETTINGS: [(&str, &str); 2] = [("segment.bytes", "32768"), ("local.retention.ms", "0")];
const VALUE_BYTES: usize = 2000;

fn value(offset: i64) -> Vec<u8> {
    let mut value = format!("record {offset};").into_bytes();
    value.resize(VALUE_BYTES, 0);
    value
}

fn records(offsets: Range<i64>) -> Vec<(i64, Vec<u8>)> {
    offsets.map(|it| (it, value(it))).collect()
}

/// With the machine that leads "t".
fn tiered() -> (Harness, usize) {
    let cluster = Cluster::new(seed(), 3);
    cluster.share_bucket();
    let mut cluster = Harness(cluster).started();
    cluster.create("t", 1, &SETTINGS);
    let leader = cluster.leader("t");
    (cluster, leader)
}

/// It gives the uploads time.
fn write(cluster: &mut Harness, node: usize, offsets: Range<i64>) {
    offsets.for_each(|it| assert_eq!(cluster.produce(node, &value(it)), Ok(it)));
    cluster.pass(seconds(30));
}

fn objects(cluster: &Cluster) -> BTreeSet<String> {
    cluster.bucket.borrow().objects.keys().filter(|it| it.ends_with(".object")).cloned().collect()
}

fn copies_in_bucket(cluster: &Cluster, offset: i64) -> usize {
    let (bucket, start) = (cluster.bucket.borrow(), &value(offset)[..12]);
    let uploaded = bucket.objects.iter().filter(|it| it.0.ends_with(".object")).map(|it| it.1);
    uploaded.flat_map(|it| it.windows(start.len())).filter(|it| it == &start).count()
}

/// How much of the topic's records a node has on its disk.
fn local_bytes(cluster: &Cluster, node: usize) -> usize {
    let node = &cluster.nodes[node];
    let log = layout().log(node.catalog().unwrap().named("t").unwrap().stored.logs[0]);
    let disk = &node.world.state().disk;
    let has_records = |it: &PathBuf| {
        it.starts_with(&log) && it.extension().is_some_and(|it| it == "segment" || it == "pack")
    };
    disk.files().into_iter().filter(has_records).map(|it| disk.used_bytes(&it)).sum()
}

#[test]
fn each_record_is_uploaded_once_whoever_leads_and_leaves_every_disk() {
    let (mut cluster, old) = tiered();
    write(&mut cluster, old, 0..100);
    let before = objects(&cluster);
    cluster.crash(old, Crash::PowerCut);
    let new = cluster.leader("t");
    write(&mut cluster, new, 100..200);
    assert_eq!(cluster.read(new, "t", 0), records(0..200));
    cluster.start(old);
    cluster.pass(seconds(40));

    assert!(objects(&cluster).is_superset(&before));
    assert!((0..180).all(|it| copies_in_bucket(&cluster, it) == 1));
    assert!((0..3).all(|it| local_bytes(&cluster, it) < 40 * VALUE_BYTES));
    assert_eq!(cluster.read(old, "t", 0), records(0..200));
}

#[test]
fn a_new_replica_is_not_sent_what_the_bucket_has() {
    let (mut cluster, leader) = tiered();
    write(&mut cluster, leader, 0..200);
    cluster.crash(leader, Crash::PowerCut);
    cluster.nodes[leader].wipe();
    cluster.start(leader);
    cluster.run_until(Cluster::is_whole);
    assert!(local_bytes(&cluster, leader) < 40 * VALUE_BYTES);
    let of_segments = |(key, bytes): &(String, usize)| key.ends_with(".object").then_some(*bytes);
    // Each of the three nodes has fetched the objects' headers and footers.
    let read_bytes: usize = cluster.bucket.borrow().reads.iter().filter_map(of_segments).sum();
    assert!(read_bytes <= 3 * 2 * BLOCK_BYTES * objects(&cluster).len(), "{read_bytes}");

    first_of(&mut cluster, &[leader], super::traps::leader);
    assert_eq!(cluster.read(leader, "t", 0), records(0..200));
}

#[test]
fn a_deposed_leader_deletes_nothing_of_its_successor() {
    holds_unless(Bug::DeposedDeletes, || {
        let (mut cluster, old) = tiered();
        write(&mut cluster, old, 0..40);
        // After a failure it lists the bucket, and so meets its successor's objects.
        cluster.nodes[old].world.state().bucket.health = Health::Failing(ErrorKind::TimedOut);
        let partition = DeleteRecordsPartition::default().with_offset(20);
        let topic =
            DeleteRecordsTopic::default().with_name(name("t")).with_partitions(vec![partition]);
        cluster.call(old, &DeleteRecordsRequest::default().with_topics(vec![topic]));
        cluster.pass(seconds(2));
        cluster.nodes[old].world.state().bucket.health = Health::Silent;
        cluster.pass(seconds(8));
        cluster.set_paused(old, true);
        cluster.fabric.separate(old, Harness::others(old));

        let new = first_of(&mut cluster, &Harness::others(old), leader);
        write(&mut cluster, new, 40..100);
        let before = objects(&cluster);
        cluster.nodes[old].world.state().bucket.health = Health::Good;
        cluster.set_paused(old, false);
        cluster.pass(seconds(10));
        objects(&cluster) == before
    });
}

#[test]
fn a_new_leader_counts_the_objects_that_it_has_yet_to_take_in() {
    holds_unless(Bug::StaleInventory, || {
        let (mut cluster, old) = tiered();
        let set_health = |cluster: &Cluster, health| {
            Harness::others(old)
                .iter()
                .for_each(|&it| cluster.nodes[it].world.state().bucket.health = health);
        };
        set_health(&cluster, Health::Failing(ErrorKind::TimedOut));
        write(&mut cluster, old, 0..100);
        let before = objects(&cluster);
        assert!(!before.is_empty());
        cluster.crash(old, Crash::PowerCut);
        cluster.pass(ms(100));
        set_health(&cluster, Health::Good);
        cluster.pass(seconds(50));
        let restored = read_restored(&cluster);
        objects(&cluster).is_superset(&before) && restored.starts_with(&records(0..80))
    });
}

#[test]
fn a_founder_keeps_what_it_has_uploaded_as_a_single_node() {
    let world = new_world(seed());
    world.state().bucket.is_given = true;
    let (mut broker, client) =
        (Broker::start(&world, 2, tiny_limits()).unwrap(), Client::connect(&world));
    assert_eq!(client.create(&mut broker, "t", 1, &SETTINGS), Some(0));
    (0..100).for_each(|it| assert_eq!(client.produce(&mut broker, "t", &value(it)), Ok(it)));
    assert!(broker.idle(seconds(30)));
    drop(broker);
    world.crash(Crash::PowerCut);

    let mut cluster = Cluster::new(seed(), 3);
    cluster.bucket.replace(std::mem::take(&mut world.state().bucket));
    cluster.nodes[0].world = world;
    cluster.nodes[0].found();
    cluster.share_bucket();
    let (mut cluster, before) = (Harness(cluster).started(), 0..80);
    assert!(before.into_iter().all(|it| copies_in_bucket(&cluster, it) == 1));
    cluster.crash(0, Crash::PowerCut);
    let leader = cluster.leader("t");
    write(&mut cluster, leader, 100..200);
    assert_eq!(cluster.read(leader, "t", 0), records(0..200));
    assert!((0..180).all(|it| copies_in_bucket(&cluster, it) == 1));
}

#[test]
fn a_single_node_is_restored_from_the_objects_of_several_leaders() {
    let (mut cluster, old) = tiered();
    write(&mut cluster, old, 0..100);
    cluster.crash(old, Crash::PowerCut);
    let new = cluster.leader("t");
    write(&mut cluster, new, 100..200);
    assert!(read_restored(&cluster).starts_with(&records(0..180)));
}

/// It works on a copy of the bucket.
fn read_restored(cluster: &Cluster) -> Vec<(i64, Vec<u8>)> {
    let world = new_world(seed());
    world.state().bucket =
        Bucket { is_given: true, health: Health::Good, ..cluster.bucket.borrow().clone() };
    world.state().now = cluster.now();
    restore(&world).unwrap();
    world.crash(Crash::PowerCut);
    let mut broker = Broker::start(&world, 2, tiny_limits()).unwrap();
    Client::connect(&world).read_all(&mut broker, "t", 0).unwrap().records
}
