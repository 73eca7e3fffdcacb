//! CreateTopics and DeleteTopics.

use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest};

use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::{Broker, Options, Stop, Topic, unique_name};
use crate::{WIDE, code};

#[test]
fn an_illegal_name_is_refused_by_create_topics_and_by_auto_creation() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for name in ["", ".", "..", "a/b", "../a", "a b", "a\0b", "é", &"x".repeat(250)] {
        let created = client.create_topic(new_topic(name, 1, &[]));
        assert_eq!(created.error_code, code::INVALID_TOPIC, "{name:?}");
        let listed = only(client.call(METADATA, &metadata_request(name, true)).topics);
        assert_eq!(listed.error_code, code::INVALID_TOPIC, "{name:?}");
    }
}

#[test]
fn a_name_of_249_characters_works() {
    let broker = Broker::start();
    let topic = broker.create_topic(&format!("{:Z<249}", unique_name() + "._-"), 1, &[]);
    let mut client = broker.connect();
    client.append(&topic, 0, &Batch::of(1));
    assert_eq!(client.read_all(&topic, 0).len(), 1);
}

#[test]
fn each_topic_of_a_request_fails_or_succeeds_alone() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let existing = broker.topic(1);
    let fresh = |partitions, settings| new_topic(&unique_name(), partitions, settings);
    let elsewhere = CreatableReplicaAssignment::default().with_broker_ids(vec![777.into()]);
    let cases = [
        (new_topic(&existing.name, 1, &[]), code::TOPIC_ALREADY_EXISTS),
        (fresh(0, &[]), code::INVALID_PARTITIONS),
        (fresh(-2, &[]), code::INVALID_PARTITIONS),
        (fresh(1, &[]), code::NONE),
        (fresh(-1, &[]).with_replication_factor(-1), code::NONE),
        (fresh(1, &[]).with_replication_factor(0), code::INVALID_REPLICATION_FACTOR),
        (fresh(1, &[]).with_replication_factor(3), code::INVALID_REPLICATION_FACTOR),
        (
            fresh(-1, &[]).with_replication_factor(-1).with_assignments(vec![elsewhere]),
            code::INVALID_REPLICA_ASSIGNMENT,
        ),
        (fresh(1, &[("no.such.setting", "1")]), code::INVALID_CONFIG),
        (fresh(1, &[("max.message.bytes", "many")]), code::INVALID_CONFIG),
        (fresh(1, &[("max.message.bytes", "-1")]), code::INVALID_CONFIG),
        (fresh(1, &[("message.timestamp.type", "Sundial")]), code::INVALID_CONFIG),
        (fresh(1, &[("segment.bytes", "13")]), code::INVALID_CONFIG),
        (fresh(1, &[("segment.bytes", "14")]), code::NONE),
    ];
    let topics = cases.iter().map(|(topic, _)| topic.clone()).collect();
    let results = client.call(CREATE_TOPICS, &CreateTopicsRequest::default().with_topics(topics));

    assert_eq!(results.topics.len(), cases.len());
    for (topic, expected) in cases {
        let result = results.topics.iter().find(|result| result.name == topic.name).unwrap();
        assert_eq!(result.error_code, expected, "{topic:?}");
        let explained = result.error_message.as_ref().is_some_and(|message| !message.is_empty());
        assert_eq!(explained, expected != code::NONE, "{result:?}");
        let exists = [code::NONE, code::TOPIC_ALREADY_EXISTS].contains(&expected);
        broker.settle(|| exists == (client.describe(&topic.name).error_code == code::NONE));
    }
}

#[test]
fn keelmqs_own_settings_are_validated() {
    let broker = Broker::spawn(Options::default());
    let mut client = broker.connect();
    for (name, value, expected) in [
        ("flush.mode", "sync", code::NONE),
        ("flush.mode", "async", code::NONE),
        ("flush.mode", "never", code::INVALID_CONFIG),
        ("flush.ms", "50", code::NONE),
        ("flush.ms", "-1", code::INVALID_CONFIG),
        ("partition.groups", "2", code::NONE),
        ("partition.groups", "0", code::INVALID_CONFIG),
    ] {
        let created = client.create_topic(new_topic(&unique_name(), 4, &[(name, value)]));
        assert_eq!(created.error_code, expected, "{name}={value}");
    }
}

#[test]
fn settings_are_stored_without_their_padding() {
    let broker = Broker::spawn(Options::default());
    let (mode, delay) = (format!("{:<32000}", "SYNC"), format!("+{:032000}", 25));
    let topic = new_topic("padded", 1, &[("flush.mode", &mode), ("flush.ms", &delay)]);
    let settings = broker.connect().create_topic(topic).configs.unwrap();
    let values: Vec<_> =
        settings.iter().filter(|it| it.config_source == 1).map(|it| it.value.as_deref()).collect();
    assert_eq!(values, [Some("sync"), Some("25")]);
    assert!(broker.data_dir().join("metadata").metadata().unwrap().len() < 32_000);
}

#[test]
fn an_absurd_number_of_partitions_is_refused() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let name = unique_name();
    assert_ne!(client.create_topic(new_topic(&name, i32::MAX, &[])).error_code, code::NONE);
    assert_eq!(client.describe(&name).error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn a_name_given_twice_in_one_request_is_refused() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let name = unique_name();
    let request = CreateTopicsRequest::default().with_topics(vec![new_topic(&name, 1, &[]); 2]);
    let results = client.call(CREATE_TOPICS, &request).topics;
    assert!(!results.is_empty());
    assert!(results.iter().all(|result| result.error_code == code::INVALID_REQUEST), "{results:?}");
    assert_eq!(client.describe(&name).error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn validate_only_judges_a_topic_without_creating_it() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let name = unique_name();
    for (partitions, expected) in [(1, code::NONE), (0, code::INVALID_PARTITIONS)] {
        let request = CreateTopicsRequest::default()
            .with_topics(vec![new_topic(&name, partitions, &[])])
            .with_validate_only(true);
        assert_eq!(only(client.call(CREATE_TOPICS, &request).topics).error_code, expected);
    }
    assert_eq!(client.describe(&name).error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn validating_many_wide_topics_stays_within_the_brokers_memory() {
    let broker = Broker::spawn(Options { memory: Some("128MiB"), ..Options::shards(1) });
    let topics = (0..8000).map(|n| new_topic(&n.to_string(), 15_000, &[])).collect();
    let request = CreateTopicsRequest::default().with_topics(topics).with_validate_only(true);
    let results = broker.connect().call(CREATE_TOPICS, &request).topics;
    assert_eq!(results.len(), 8000);
    for result in results {
        assert_eq!((result.error_code, result.num_partitions), (code::NONE, 15_000));
        assert!(result.topic_id.is_nil());
    }
    assert!(broker.peak_memory_bytes() < 128 << 20, "{}", broker.peak_memory_bytes());
}

#[test]
fn a_topic_is_deleted_once_whether_by_id_or_by_name() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let by_id = DeleteTopicsRequest::default()
        .with_topics(vec![DeleteTopicState::default().with_topic_id(topic.id)])
        .with_timeout_ms(TIMEOUT_MS);

    let deleted = only(client.call(6, &by_id).responses);
    assert_eq!((deleted.error_code, deleted.topic_id), (code::NONE, topic.id));
    assert_eq!(deleted.name, Some(text(&topic.name)));
    assert_eq!(only(client.call(6, &by_id).responses).error_code, code::UNKNOWN_TOPIC_ID);
    assert_eq!(client.delete_topic(&topic.name), code::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn deleting_a_topic_ends_a_long_poll_on_it() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut consumer = broker.connect();
    let poll = consumer.send(FETCH, &long_poll(fetch_request(&topic, [(0, 0)])));
    assert!(consumer.is_quiet());
    assert_eq!(broker.connect().delete_topic(&topic.name), code::NONE);
    assert_ne!(fetched(consumer.receive(poll)).error_code, code::NONE);
}

/// Fills a wide topic, deletes it, and creates another of the same name.
fn delete_and_recreate(broker: &Broker) -> (Topic, Topic) {
    let old = broker.topic(WIDE);
    let mut client = broker.connect();
    for partition in 0..WIDE {
        client.append(&old, partition, &Batch::of(5));
    }
    assert_eq!(client.delete_topic(&old.name), code::NONE);
    broker.settle(|| client.describe(&old.name).error_code == code::UNKNOWN_TOPIC_OR_PARTITION);
    let refused = client.produce(&old, 0, Batch::of(1).encode());
    assert_eq!(refused.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
    let new = broker.create_topic(&old.name, WIDE, &[]);
    (old, new)
}

#[test]
fn a_recreated_topic_starts_at_offset_0_with_a_new_id() {
    let broker = Broker::start();
    let (old, new) = delete_and_recreate(&broker);
    assert_ne!(new.id, old.id);
    let mut client = broker.connect();
    for partition in 0..WIDE {
        assert_eq!(client.append(&new, partition, &Batch::of(1)), 0);
    }

    let stale_produce = produce_request(&old, [(0, Batch::of(1).encode())]);
    assert_eq!(produced(client.call(13, &stale_produce)).error_code, code::UNKNOWN_TOPIC_ID);
    let stale_fetch = fetch_request(&old, [(0, 0)]);
    assert_eq!(fetched(client.call(13, &stale_fetch)).error_code, code::UNKNOWN_TOPIC_ID);
}

#[test]
fn recovery_revives_nothing_that_was_deleted() {
    let mut broker = Broker::spawn(Options::default());
    let (_, recreated) = delete_and_recreate(&broker);
    let gone = broker.topic(1);
    let mut client = broker.connect();
    client.append(&recreated, 0, &Batch::of(1));
    client.append(&gone, 0, &Batch::of(1));
    assert_eq!(client.delete_topic(&gone.name), code::NONE);

    broker.restart(Stop::Kill);
    let mut client = broker.connect();
    assert_eq!(client.describe(&gone.name).error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(client.describe(&recreated.name).topic_id, recreated.id);
    for partition in 0..WIDE {
        assert_eq!(client.read_all(&recreated, partition).len(), usize::from(partition == 0));
    }
}

#[test]
fn settings_survive_a_restart() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.create_topic("small", 1, &[("max.message.bytes", "200")]);
    broker.restart(Stop::Kill);
    let refused = broker.connect().produce(&topic, 0, Batch::of(50).encode());
    assert_eq!(refused.error_code, code::MESSAGE_TOO_LARGE);
}

#[test]
fn a_topic_may_name_a_codec_and_still_stores_batches_as_they_come() {
    let broker = Broker::spawn(Default::default());
    let (mut client, batch) = (broker.connect(), Batch::of(3));
    for codec in ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"] {
        let topic = broker.create_topic(codec, 1, &[("compression.type", codec)]);
        client.append(&topic, 0, &batch);
        assert_eq!(only(batches(&client.fetch(&topic, 0, 0))).codec, batch.codec);
    }
    let unknown = new_topic("brotli", 1, &[("compression.type", "brotli")]);
    assert_eq!(client.create_topic(unknown).error_code, code::INVALID_CONFIG);
}

#[test]
fn the_topics_of_kafka_streams_and_connect_are_accepted() {
    let broker = Broker::start();
    let repartition =
        [("cleanup.policy", "delete"), ("segment.bytes", "52428800"), ("retention.ms", "-1")];
    let windowed = [("cleanup.policy", "compact,delete"), ("retention.ms", "9223372036854775807")];
    let versioned =
        [("cleanup.policy", "compact"), ("min.compaction.lag.ms", "9223372036854775807")];
    let plain = [("cleanup.policy", "compact")];
    let any_time = [
        ("message.timestamp.before.max.ms", "9223372036854775807"),
        ("message.timestamp.after.max.ms", "9223372036854775807"),
    ];
    for settings in [&repartition[..], &windowed, &versioned, &plain, &any_time] {
        let settings = [settings, &[("message.timestamp.type", "CreateTime")]].concat();
        let topic = new_topic(&unique_name(), 2, &settings).with_replication_factor(-1);
        assert_eq!(broker.connect().create_topic(topic).error_code, code::NONE, "{settings:?}");
    }
}
