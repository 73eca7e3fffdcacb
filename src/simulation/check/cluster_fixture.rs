//! The fixture of a cluster: three directories and their bucket, in `tests/fixtures/format-N/cluster/`.
//!
//! The [specimen](super::specimen) founds the cluster, so the logs have frames from before and after that.
//! The cluster then adds what only it stores, and a work queue.

use std::fmt::{self, Write};
use std::fs;
use std::time::Duration;

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::fixture::{describe_topics, directory, read_bucket, read_tree, write_tree};
use super::specimen::{GROUP, SPECIMEN};
use super::{Image, LOADED_AT, damage};
use crate::format::batch::{BatchBuilder, DELIVER_AT, Header, Sequence};
use crate::format::checksum::crc32c;
use crate::format::envelope::VERSION;
use crate::io::sim::Crash;
use crate::simulation::broker::{new_world, restore};
use crate::simulation::client::{
    batch_request, commit_request, fetch_request, fetched, name, produce_request, produced,
    seek_request,
};
use crate::simulation::cluster::{Cluster, Harness};
use crate::simulation::share::{self, ACCEPT, REJECT, RELEASE, Session};
use crate::simulation::site::{ms, seconds};

const FIRST_VERSION: u32 = 2;
const ORDERS: &str = "orders";
const JOBS: &str = "jobs";
const WORKERS: &str = "workers";
const BROKER_RESOURCE: i8 = 4;
const EARLIEST: i64 = -2;

/// Each has the whole bucket.
type Images = [Image; 3];

fn images(version: u32) -> Images {
    let root = directory(version).join("cluster");
    let objects = read_bucket(&root);
    [1, 2, 3].map(|node| Image {
        files: read_tree(&root.join(format!("node-{node}"))),
        objects: objects.clone(),
    })
}

/// No node runs yet.
fn load(images: &[Image], later_by: Duration) -> Harness {
    let mut cluster = Cluster::new(1, 3);
    for (node, image) in cluster.nodes.iter_mut().zip(images) {
        (node.world, node.is_empty) = (image.load(1), false);
        node.world.crash(Crash::PowerCut);
    }
    cluster.set_clocks(cluster.now() + later_by);
    cluster.bucket.borrow_mut().objects.clone_from(&images[0].objects);
    cluster.share_bucket();
    Harness(cluster)
}

/// Asks the running nodes in turn, until `take` makes something of a reply.
fn insist<R: Request, T>(
    cluster: &mut Harness,
    request: &R,
    take: impl Fn(R::Response) -> Option<T>,
) -> T {
    for node in (0..3).cycle().take(300) {
        if cluster.nodes[node].broker.is_some()
            && let Some(taken) = take(cluster.call(node, request))
        {
            return taken;
        }
        cluster.pass(ms(50));
    }
    panic!("no node serves request {}", R::KEY);
}

fn init_producer(cluster: &mut Harness) -> Sequence {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(TransactionalId("shop".into())))
        .with_transaction_timeout_ms(60_000);
    insist(cluster, &request, |it| {
        let (producer_id, producer_epoch) = (it.producer_id.0, it.producer_epoch);
        (it.error_code == 0).then_some(Sequence { producer_id, producer_epoch, base_sequence: 0 })
    })
}

fn send(cluster: &mut Harness, topic: &str, number: u32, headers: &[Header], of: Option<Sequence>) {
    let (mut builder, mut batch) =
        (BatchBuilder::default().transactional(of.is_some()), Vec::new());
    let (unix_ms, bytes) = (cluster.nodes[0].world.unix_ms(), number.to_le_bytes());
    builder.push(unix_ms, Some(&bytes), Some(&bytes), headers);
    builder.finish(of, &mut batch).unwrap();
    let request = batch_request(topic, 0, -1, batch)
        .with_transactional_id(of.map(|_| TransactionalId("shop".into())));
    insist(cluster, &request, |it| produced(&it).ok());
}

fn transact(cluster: &mut Harness, number: u32, commits: bool) {
    let producer = init_producer(cluster);
    send(cluster, ORDERS, number, &[], Some(producer));
    let request = EndTxnRequest::default()
        .with_transactional_id(TransactionalId("shop".into()))
        .with_producer_id(producer.producer_id.into())
        .with_producer_epoch(producer.producer_epoch)
        .with_committed(commits);
    insist(cluster, &request, |it| (it.error_code == 0).then_some(()));
}

/// Takes all that is ready, and gives the answers. Returns each offset with its delivery count.
fn work(cluster: &mut Harness, answers: &[(i64, i8)]) -> Vec<(i64, u16)> {
    let topic =
        insist(cluster, &share::join_request(WORKERS, 1, JOBS), |it| share::assigned_topic(&it));
    let (leader, mut session) = (cluster.leader(JOBS), Session::new(WORKERS, 1, topic));
    cluster.pass(seconds(1));
    let client = cluster.connect(leader);
    let mut call = |request: ShareFetchRequest| {
        client.send(&request);
        share::partitions(cluster.reply::<ShareFetchRequest>(&client)).next().unwrap()
    };
    let data = call(session.fetch(0, &[], 100).with_min_bytes(1).with_max_wait_ms(1000));
    assert_eq!(call(session.fetch(0, answers, 0)).acknowledge_error_code, 0);
    let acquired = share::acquired(&data, |_| ()).into_iter();
    acquired.filter_map(|(offset, count, record)| record.map(|()| (offset, count))).collect()
}

fn fill_queue(cluster: &mut Harness) {
    let settings = [("share.auto.offset.reset", "earliest")];
    assert_eq!(
        cluster.call(0, &share::configure_request(WORKERS, &settings)).responses[0].error_code,
        0
    );
    let tomorrow = (cluster.nodes[0].world.unix_ms() + 86_400_000).to_string();
    let delay = [Header { name: DELIVER_AT.as_bytes(), value: Some(tomorrow.as_bytes()) }];
    (0..6).for_each(|it| send(cluster, JOBS, it, &delay[..usize::from(it == 3)], None));
    work(cluster, &[(0, ACCEPT), (1, RELEASE), (2, REJECT), (5, ACCEPT)]);
}

fn make() -> Images {
    let cluster = load(std::slice::from_ref(&SPECIMEN.image), Duration::ZERO);
    cluster.nodes[0].found();
    let mut cluster = cluster.started();
    cluster.create(ORDERS, 1, &[("segment.ms", "5000"), ("local.retention.ms", "0")]);
    cluster.create(JOBS, 1, &[]);
    let setting = AlterableConfig::default()
        .with_name("log.retention.ms".into())
        .with_value(Some("-1".into()));
    let brokers = AlterConfigsResource::default()
        .with_resource_type(BROKER_RESOURCE)
        .with_configs(vec![setting]);
    cluster.call(0, &IncrementalAlterConfigsRequest::default().with_resources(vec![brokers]));
    (0..40).for_each(|it| send(&mut cluster, ORDERS, it, &[], None));
    (40..43).for_each(|it| transact(&mut cluster, it, it != 41));
    let partition = DeleteRecordsPartition::default().with_offset(3);
    let topic =
        DeleteRecordsTopic::default().with_name(name(ORDERS)).with_partitions(vec![partition]);
    let trim = DeleteRecordsRequest::default().with_topics(vec![topic]);
    insist(&mut cluster, &trim, |it| (it.topics[0].partitions[0].error_code == 0).then_some(()));
    let commit = commit_request(GROUP, ORDERS, 1, 17, 4);
    insist(&mut cluster, &commit, |it| (it.topics[0].partitions[0].error_code == 0).then_some(()));
    fill_queue(&mut cluster);

    // The leader appends a record that its successor overrules.
    let old = cluster.leader(ORDERS);
    cluster.fabric.separate(old, Harness::others(old));
    let (client, value) = (cluster.connect(old), [vec![0; 4]]);
    client.send(&produce_request(ORDERS, 0, -1, &value, None));
    cluster.pass(seconds(3));
    cluster.crash(old, Crash::Kill);
    (43..50).for_each(|it| send(&mut cluster, ORDERS, it, &[], None));
    cluster.fabric.cuts.clear();
    cluster.start(old);
    cluster.pass(seconds(45));
    // Only the journals have this one.
    send(&mut cluster, ORDERS, 50, &[], None);
    (0..3).for_each(|node| cluster.crash(node, Crash::Kill));
    let objects = cluster.bucket.borrow().objects.clone();
    [0, 1, 2]
        .map(|node| Image { objects: objects.clone(), ..Image::of(&cluster.nodes[node].world) })
}

/// What clients get while one node is absent.
fn describe_without(images: &Images, absent: usize) -> Result<String, fmt::Error> {
    let (mut cluster, mut text) = (load(images, LOADED_AT), String::new());
    assert_eq!(damage(&cluster.nodes[absent].world), []);
    let running = Harness::others(absent);
    running.into_iter().for_each(|node| cluster.start(node));
    cluster.pass(seconds(5));
    let catalog = cluster.nodes[running[0]].catalog().unwrap();
    writeln!(text, "settings: {:?}", catalog.broker_settings.dynamic())?;
    let topics = catalog.topics().map(|it| (it.stored.name.clone(), it.partition_count() as i32));
    // Compaction goes on in that one.
    for (topic, partitions) in Vec::from_iter(topics.filter(|it| it.0 != "busy")) {
        for partition in 0..partitions {
            let start = insist(&mut cluster, &seek_request(&topic, partition, EARLIEST), |it| {
                Some(&it.topics[0].partitions[0])
                    .filter(|it| it.error_code == 0)
                    .map(|it| it.offset)
            });
            let (mut next, mut end, mut records) = (start, i64::MAX, Vec::new());
            while next < end {
                let request = fetch_request(&topic, partition, next);
                let part = insist(&mut cluster, &request, |it| {
                    Some(fetched(&it, next)).filter(|it| it.error == 0)
                });
                (next, end) = (part.next, part.end);
                records.extend(part.records);
            }
            let (count, crc) = (records.len(), crc32c(&postcard::to_stdvec(&records).unwrap()));
            writeln!(
                text,
                "{topic}/{partition}: {count} records in {start}..{end}, CRC {crc:08x}"
            )?;
        }
    }
    let request =
        OffsetFetchRequest::default().with_group_id(GroupId(GROUP.into())).with_topics(None);
    for topic in insist(&mut cluster, &request, |it| (it.error_code == 0).then_some(it.topics)) {
        let offset = topic.partitions[0].committed_offset;
        writeln!(text, "group {GROUP}: offset {offset} in {}", &*topic.name.0)?;
    }
    writeln!(text, "transactional id shop: {:?}", init_producer(&mut cluster))?;
    let lag = insist(&mut cluster, &share::lag_request(WORKERS, JOBS, 0), |it| share::lag(&it));
    let ready = work(&mut cluster, &[(1, ACCEPT)]);
    writeln!(text, "queue: {lag} unfinished; ready, with their deliveries: {ready:?}")?;
    Ok(text)
}

fn describe(images: &Images) -> String {
    let [mut text, second, third] = [0, 1, 2].map(|it| describe_without(images, it).unwrap());
    assert_eq!([&second, &third], [&text; 2]);
    let world = new_world(1);
    let mut state = world.state();
    (state.bucket.is_given, state.now) = (true, state.now + 2 * LOADED_AT);
    state.bucket.objects.clone_from(&images[0].objects);
    drop(state);
    restore(&world).unwrap();
    text += "\nrestored from the bucket alone:\n";
    describe_topics(&world, |name| [ORDERS, JOBS].contains(&name), &mut text).unwrap();
    text
}

#[test]
fn the_cluster_of_every_format_version_is_sound_and_reads_as_it_did() {
    for version in FIRST_VERSION..=VERSION {
        let expected = fs::read_to_string(directory(version).join("cluster/contents.txt")).unwrap();
        assert_eq!(describe(&images(version)), expected);
    }
}

/// It refuses to replace one, as that of a single node does.
#[test]
#[ignore = "it writes tests/fixtures/format-N/cluster for a new format version"]
fn make_the_fixture_of_this_format_version() {
    let (root, images) = (directory(VERSION).join("cluster"), make());
    assert!(!root.exists(), "{root:?} exists");
    for (node, image) in (1..).zip(&images) {
        write_tree(&root.join(format!("node-{node}")), &image.files);
    }
    write_tree(&root.join("bucket"), &images[0].objects);
    fs::write(root.join("contents.txt"), describe(&images)).unwrap();
}
