//! Describing and altering topics and the broker, in every version.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;

use crate::common::batch::{Batch, Record};
use crate::common::requests::*;
use crate::common::{Broker, Connection, Options, Stop, unique_name, wait_for};
use crate::versions::versions;
use crate::{WIDE, code};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;
pub const SET: i8 = 0;
pub const DELETE: i8 = 1;
pub const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// A setting's value, and whether it is set on the topic.
fn setting(connection: &mut Connection, version: i16, topic: &Topic, name: &str) -> (String, bool) {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(&topic.name));
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource.with_configuration_keys(Some(vec![text(name)]))]);
    let config = only(only(connection.call(version, &request).results).configs);
    (config.value.unwrap().to_string(), config.config_source == 1)
}

fn edit(
    connection: &mut Connection,
    version: i16,
    topic: &Topic,
    edits: &[(i8, &str, &str)],
) -> i16 {
    edit_resource(connection, version, (TOPIC, &topic.name), edits)
}

pub fn edit_resource(
    connection: &mut Connection,
    version: i16,
    resource: (i8, &str),
    edits: &[(i8, &str, &str)],
) -> i16 {
    try_edits(connection, version, resource, edits).0
}

/// The error's code and message.
pub fn try_edits(
    connection: &mut Connection,
    version: i16,
    (kind, name): (i8, &str),
    edits: &[(i8, &str, &str)],
) -> (i16, String) {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = edits.iter().map(|&(operation, name, value)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(name))
            .with_value(Some(text(value)))
    });
    let resource =
        AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(configs.collect())]);
    let result = only(connection.call(version, &request).responses);
    (result.error_code, result.error_message.unwrap_or_default().to_string())
}

fn widen(connection: &mut Connection, version: i16, topic: &Topic, count: i32) -> i16 {
    let topic = CreatePartitionsTopic::default()
        .with_name(text(&topic.name))
        .with_count(count)
        .with_assignments(None);
    let request =
        CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    only(connection.call(version, &request).results).error_code
}

#[test]
fn alter_configs_replaces_all_settings_in_every_version() {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let broker = Broker::start();
    let mut connection = broker.connect();
    for version in versions(ApiKey::AlterConfigs) {
        let topic = broker.create_topic(&unique_name(), 1, &[("retention.ms", "5000")]);
        let config =
            AlterableConfig::default().with_name(text("segment.ms")).with_value(Some(text("7000")));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(text(&topic.name));
        let request = AlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(vec![config])]);
        assert_eq!(
            only(connection.call(version, &request.clone().with_validate_only(true)).responses)
                .error_code,
            0
        );
        assert_eq!(setting(&mut connection, 4, &topic, "retention.ms"), ("5000".into(), true));
        assert_eq!(only(connection.call(version, &request).responses).error_code, 0);
        broker
            .settle(|| setting(&mut connection, 4, &topic, "segment.ms") == ("7000".into(), true));
        for version in versions(ApiKey::DescribeConfigs) {
            assert_eq!(
                setting(&mut connection, version, &topic, "retention.ms"),
                ("604800000".into(), false)
            );
        }
    }
}

#[test]
fn edits_apply_all_or_none_in_every_version() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic(1), broker.connect());
    for version in versions(ApiKey::IncrementalAlterConfigs) {
        let bad = [(SET, "cleanup.policy", "compact"), (SET, "retention.ms", "soon")];
        assert_eq!(edit(&mut connection, version, &topic, &bad), code::INVALID_CONFIG);
        for (operation, word, expected) in
            [(APPEND, "compact", 14), (SUBTRACT, "delete", 7), (DELETE, "", 6)]
        {
            assert_eq!(
                edit(&mut connection, version, &topic, &[(operation, "cleanup.policy", word)]),
                0
            );
            broker.settle(|| {
                setting(&mut connection, 4, &topic, "cleanup.policy").0.len() == expected
            });
        }
    }
}

/// Every topic setting of Kafka 3.0 to 4.5, each with a value that Kafka accepts.
const KAFKAS_SETTINGS: [(&str, &str); 40] = [
    ("cleanup.policy", ""),
    ("compression.gzip.level", "-1"),
    ("compression.lz4.level", "17"),
    ("compression.type", "zstd"),
    ("compression.zstd.level", "-131072"),
    ("delete.retention.ms", "0"),
    ("errors.deadletterqueue.group.enable", "true"),
    ("file.delete.delay.ms", "0"),
    ("flush.messages", "9223372036854775807"),
    ("flush.ms", "9223372036854775807"),
    ("follower.replication.throttled.replicas", "*"),
    ("index.interval.bytes", "0"),
    ("internal.segment.bytes", "100"),
    ("leader.replication.throttled.replicas", "0:1,1:2"),
    ("local.retention.bytes", "-1"),
    ("local.retention.ms", "2592000000"),
    ("max.compaction.lag.ms", "1"),
    ("max.message.bytes", "2147483647"),
    ("message.downconversion.enable", "false"),
    ("message.format.version", "3.0-IV1"),
    ("message.timestamp.after.max.ms", "3600000"),
    ("message.timestamp.before.max.ms", "9223372036854775807"),
    ("message.timestamp.difference.max.ms", "9223372036854775807"),
    ("message.timestamp.type", "LogAppendTime"),
    ("min.cleanable.dirty.ratio", "0.01"),
    ("min.compaction.lag.ms", "0"),
    ("min.insync.replicas", "2"),
    ("preallocate", "true"),
    ("remote.copy.lag.bytes", "-1"),
    ("remote.copy.lag.ms", "1000"),
    ("remote.log.copy.disable", "false"),
    ("remote.log.delete.on.disable", "true"),
    ("remote.storage.enable", "true"),
    ("retention.bytes", "-5"),
    ("retention.ms", "31536000000"),
    ("segment.bytes", "14"),
    ("segment.index.bytes", "4"),
    ("segment.jitter.ms", "5"),
    ("segment.ms", "1"),
    ("unclean.leader.election.enable", "true"),
];

fn replace(connection: &mut Connection, topic: &Topic, settings: &[(&str, &str)]) -> i16 {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = settings.iter().map(|&(name, value)| {
        AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(&topic.name));
    let request = AlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(configs.collect())]);
    only(connection.call(2, &request).responses).error_code
}

#[test]
fn all_of_kafkas_settings_are_kept_whichever_request_brings_them() {
    let mut broker = Broker::spawn(Options::shards(1));
    let mut connection = broker.connect();
    let topics =
        [broker.create_topic("created", 1, &KAFKAS_SETTINGS), broker.topic(1), broker.topic(1)];
    assert_eq!(replace(&mut connection, &topics[1], &KAFKAS_SETTINGS), 0);
    let edits = KAFKAS_SETTINGS.map(|(name, value)| (SET, name, value));
    assert_eq!(edit(&mut connection, 1, &topics[2], &edits), 0);
    broker.restart(Stop::Kill);
    let mut connection = broker.connect();
    for topic in &topics {
        for (name, value) in KAFKAS_SETTINGS {
            assert_eq!(setting(&mut connection, 4, topic, name), (value.into(), true), "{name}");
        }
        assert_eq!(connection.append(topic, 0, &Batch::of(1)), 0);
    }
}

#[test]
fn mirror_makers_requests_carry_the_retention_over() {
    let broker = Broker::spawn(Options::shards(1));
    let mut connection = broker.connect();
    let topic =
        broker.create_topic("copy", 1, &[("flush.mode", "async"), ("partition.groups", "1")]);
    // It deletes whatever its source leaves at the default.
    let others = KAFKAS_SETTINGS.iter().map(|it| it.0).chain(["of.a.later.kafka", "flush.mode"]);
    let mut edits =
        Vec::from_iter(others.filter(|&it| it != "retention.ms").map(|it| (DELETE, it, "")));
    edits.push((SET, "retention.ms", "-1"));
    assert_eq!(edit(&mut connection, 1, &topic, &edits), 0);
    assert_eq!(setting(&mut connection, 4, &topic, "retention.ms"), ("-1".into(), true));

    let (remote, local) = (("remote.storage.enable", "true"), ("local.retention.ms", "2592000000"));
    for (settings, expected) in [
        // The source's own retention is its broker's, which is not sent.
        (&[remote, local][..], code::NONE),
        (&[("retention.ms", "1000"), local], code::NONE),
        (&[("retention.ms", "1000"), local, remote], code::INVALID_CONFIG),
        (&[("retention.sm", "1000")], code::INVALID_CONFIG),
    ] {
        assert_eq!(replace(&mut connection, &topic, settings), expected, "{settings:?}");
    }
    assert_eq!(
        edit(&mut connection, 1, &topic, &[(SET, "retention.sm", "1")]),
        code::INVALID_CONFIG
    );
    assert_eq!(setting(&mut connection, 4, &topic, "flush.mode"), ("async".into(), true));
    for resource in [(GROUP, "g"), (BROKER, "1")] {
        let edits = ["log.retention.ms", "share.isolation.level"].map(|it| (DELETE, it, ""));
        assert_eq!(edit_resource(&mut connection, 1, resource, &edits), 0);
    }
}

#[test]
fn altered_settings_take_effect_and_last() {
    let mut broker = Broker::spawn(Options::default());
    let (topic, mut connection) = (broker.topic(1), broker.connect());
    (0..3).for_each(|_| _ = connection.append(&topic, 0, &Batch::of(2)));
    assert_eq!(
        edit(&mut connection, 1, &topic, &[(SET, "flush.mode", "async")]),
        code::INVALID_CONFIG
    );
    let edits = [
        (SET, "retention.bytes", "1"),
        (SET, "max.message.bytes", "100"),
        (SET, "flush.messages", "1"),
    ];
    assert_eq!(edit(&mut connection, 1, &topic, &edits), 0);
    wait_for("retention", || {
        (connection.list_offset(&topic, 0, EARLIEST).offset == 4).then_some(())
    });
    broker.restart(Stop::Kill);
    let large = Batch::new([Record::new([0; 100])]).encode();
    assert_eq!(broker.connect().produce(&topic, 0, large).error_code, code::MESSAGE_TOO_LARGE);
}

#[test]
fn a_topic_grows_in_every_version_and_never_shrinks() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic(1), broker.connect());
    for (version, count) in versions(ApiKey::CreatePartitions).zip(2..) {
        assert_eq!(widen(&mut connection, version, &topic, count), 0);
        broker.settle(|| connection.describe(&topic.name).partitions.len() == count as usize);
        assert_eq!(
            [count, 1].map(|it| widen(&mut connection, version, &topic, it)),
            [code::INVALID_PARTITIONS; 2]
        );
    }
}

#[test]
fn new_partitions_keep_their_records_over_a_kill() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.topic(2);
    for (count, offset) in [(3, 0), (WIDE, 1), (2 * WIDE, 2)] {
        let mut connection = broker.connect();
        assert_eq!(widen(&mut connection, 3, &topic, count), 0);
        assert_eq!(
            [0, count - 1].map(|it| connection.append(&topic, it, &Batch::of(1))),
            [offset, 0]
        );
        broker.restart(Stop::Kill);
    }
    let counts =
        [0, 1, 2, WIDE - 1, 2 * WIDE - 1].map(|it| broker.connect().read_all(&topic, it).len());
    assert_eq!(counts, [3, 0, 1, 1, 1]);
}

#[test]
fn the_cluster_and_a_partition_are_described_in_every_version() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic(1), broker.connect());
    let producer = connection.init_producer();
    let batch = Batch::of(3).by(producer);
    connection.append(&topic, 0, &batch);

    let metadata = connection.call(METADATA, &metadata_request(&topic.name, false));
    for version in versions(ApiKey::DescribeCluster) {
        let cluster = connection.call(version, &DescribeClusterRequest::default());
        assert_eq!(
            (Some(cluster.cluster_id), only(cluster.brokers).port),
            (metadata.cluster_id.clone(), metadata.brokers[0].port)
        );
    }
    for version in versions(ApiKey::DescribeLogDirs) {
        let directory = only(
            connection.call(version, &DescribeLogDirsRequest::default().with_topics(None)).results,
        );
        let described = directory.topics.into_iter().find(|it| **it.name == *topic.name).unwrap();
        assert_eq!(only(described.partitions).partition_size, batch.encode().len() as i64);
    }
    for version in versions(ApiKey::OffsetForLeaderEpoch) {
        let asked = OffsetForLeaderTopic::default()
            .with_topic(text(&topic.name))
            .with_partitions(vec![OffsetForLeaderPartition::default()]);
        let request = OffsetForLeaderEpochRequest::default().with_topics(vec![asked]);
        let end = only(only(connection.call(version, &request).topics).partitions);
        assert_eq!((end.error_code, end.leader_epoch, end.end_offset), (0, 0, 3));
    }
    let asked = describe_producers_request::TopicRequest::default().with_name(text(&topic.name));
    let request = DescribeProducersRequest::default()
        .with_topics(vec![asked.with_partition_indexes(vec![0])]);
    let active = only(only(only(connection.call(0, &request).topics).partitions).active_producers);
    assert_eq!((active.producer_id.0, active.last_sequence), (producer.id, 2));
}

#[test]
fn partitions_are_described_a_page_at_a_time() {
    let broker = Broker::start();
    let (topics, mut connection) = ([broker.topic(3), broker.topic(3)], broker.connect());
    let names = topics.iter().map(|it| TopicRequest::default().with_name(text(&it.name)));
    let mut request = DescribeTopicPartitionsRequest::default()
        .with_topics(names.collect())
        .with_response_partition_limit(2);
    let mut pages = Vec::new();
    loop {
        let page = connection.call(0, &request);
        pages.push(
            page.topics
                .iter()
                .flat_map(|it| &it.partitions)
                .map(|it| it.partition_index)
                .collect::<Vec<_>>(),
        );
        let Some(next) = page.next_cursor else { break };
        request.cursor = Some(
            Cursor::default()
                .with_topic_name(next.topic_name)
                .with_partition_index(next.partition_index),
        );
    }
    assert_eq!(pages, [[0, 1], [2, 0], [1, 2]]);
}

#[test]
fn a_groups_times_can_be_set_before_any_group_exists_and_last() {
    const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
    let times = |connection: &mut Connection| {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(GROUP)
            .with_resource_name(text("g"));
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let configs = only(connection.call(4, &request).results).configs.into_iter();
        configs
            .filter(|it| [HEARTBEAT, "consumer.session.timeout.ms"].contains(&it.name.as_str()))
            .map(|it| format!("{} from {}", it.value.unwrap(), it.config_source))
            .collect::<Vec<_>>()
    };
    let mut broker = Broker::spawn(Options::default());
    let mut connection = broker.connect();
    assert_eq!(times(&mut connection), ["2000 from 5", "45000 from 5"]);
    for wrong in [
        (SET, "retention.ms", "1"),
        (SET, HEARTBEAT, "soon"),
        (SET, HEARTBEAT, "45000"),
        (APPEND, HEARTBEAT, "1"),
    ] {
        assert_eq!(edit_resource(&mut connection, 1, (GROUP, "g"), &[wrong]), code::INVALID_CONFIG);
    }

    broker = Broker::spawn(Options::default());
    let edits = [(SET, HEARTBEAT, "7000"), (SET, "consumer.session.timeout.ms", "50000")];
    assert_eq!(edit_resource(&mut broker.connect(), 0, (GROUP, "g"), &edits), 0);
    broker.restart(Stop::Kill);
    let mut connection = broker.connect();
    assert_eq!(times(&mut connection), ["7000 from 8", "50000 from 8"]);
    let join = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("g"))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![text("t")]));
    assert_eq!(connection.call(1, &join).heartbeat_interval_ms, 7000);
    assert_eq!(edit_resource(&mut connection, 1, (GROUP, "g"), &[(DELETE, HEARTBEAT, "")]), 0);
    assert_eq!(times(&mut connection), ["2000 from 5", "50000 from 8"]);
}

#[test]
fn every_operation_on_a_topic_and_the_cluster_is_reported_as_allowed_if_that_is_asked() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic(1), broker.connect());
    let (on_topic, on_cluster) = (0b1101_1111_1000, 0b1_1111_1010_0000);
    for is_asked in [false, true] {
        let expected = |operations| if is_asked { operations } else { i32::MIN };
        for version in versions(ApiKey::Metadata).filter(|&it| it >= 8) {
            let request = metadata_request(&topic.name, false)
                .with_include_topic_authorized_operations(is_asked)
                .with_include_cluster_authorized_operations(is_asked && version <= 10);
            let response = connection.call(version, &request);
            assert_eq!(only(response.topics).topic_authorized_operations, expected(on_topic));
            assert!(version > 10 || response.cluster_authorized_operations == expected(on_cluster));
        }
        for version in versions(ApiKey::DescribeCluster) {
            let request = DescribeClusterRequest::default()
                .with_include_cluster_authorized_operations(is_asked);
            let response = connection.call(version, &request);
            assert_eq!(response.cluster_authorized_operations, expected(on_cluster));
        }
    }
    let request = DescribeTopicPartitionsRequest::default()
        .with_topics(vec![TopicRequest::default().with_name(text(&topic.name))]);
    assert_eq!(only(connection.call(0, &request).topics).topic_authorized_operations, on_topic);
}
