//! Every advertised version works: some clients choose by Kafka release and do not negotiate.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, CreateTopicsRequest, DeleteTopicsRequest,
    FindCoordinatorRequest, InitProducerIdRequest, OffsetFetchRequest, ProduceRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::code;
use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::{Broker, Options, unique_name};

/// What the tests here and those of groups, queues, transactions, retention, security and administration cover, which is
/// exactly what keelmq advertises.
const ADVERTISED: [(ApiKey, RangeInclusive<i16>); 59] = [
    (ApiKey::Produce, 0..=13),
    (ApiKey::Fetch, 4..=18),
    (ApiKey::ListOffsets, 1..=10),
    (ApiKey::Metadata, 0..=13),
    (ApiKey::OffsetCommit, 2..=9),
    (ApiKey::OffsetFetch, 1..=9),
    (ApiKey::FindCoordinator, 0..=6),
    (ApiKey::ApiVersions, 0..=4),
    (ApiKey::CreateTopics, 2..=7),
    (ApiKey::DeleteTopics, 1..=6),
    (ApiKey::DeleteRecords, 0..=2),
    (ApiKey::InitProducerId, 0..=5),
    (ApiKey::JoinGroup, 0..=9),
    (ApiKey::Heartbeat, 0..=4),
    (ApiKey::LeaveGroup, 0..=5),
    (ApiKey::SyncGroup, 0..=5),
    (ApiKey::DescribeGroups, 0..=6),
    (ApiKey::ListGroups, 0..=5),
    (ApiKey::OffsetForLeaderEpoch, 2..=4),
    (ApiKey::DescribeConfigs, 1..=4),
    (ApiKey::AlterConfigs, 0..=2),
    (ApiKey::DescribeLogDirs, 1..=4),
    (ApiKey::CreatePartitions, 0..=3),
    (ApiKey::DeleteGroups, 0..=2),
    (ApiKey::IncrementalAlterConfigs, 0..=1),
    (ApiKey::OffsetDelete, 0..=0),
    (ApiKey::ElectLeaders, 0..=2),
    (ApiKey::AlterPartitionReassignments, 0..=1),
    (ApiKey::ListPartitionReassignments, 0..=0),
    (ApiKey::DescribeQuorum, 0..=2),
    (ApiKey::ListConfigResources, 0..=1),
    (ApiKey::WriteTxnMarkers, 1..=1),
    (ApiKey::DescribeCluster, 0..=2),
    (ApiKey::DescribeProducers, 0..=0),
    (ApiKey::ConsumerGroupHeartbeat, 0..=1),
    (ApiKey::ConsumerGroupDescribe, 0..=1),
    (ApiKey::DescribeTopicPartitions, 0..=0),
    (ApiKey::AddPartitionsToTxn, 0..=3),
    (ApiKey::AddOffsetsToTxn, 0..=4),
    (ApiKey::EndTxn, 0..=5),
    (ApiKey::TxnOffsetCommit, 0..=5),
    (ApiKey::DescribeTransactions, 0..=0),
    (ApiKey::ListTransactions, 0..=2),
    (ApiKey::SaslHandshake, 0..=1),
    (ApiKey::SaslAuthenticate, 0..=2),
    (ApiKey::DescribeAcls, 1..=3),
    (ApiKey::CreateAcls, 1..=3),
    (ApiKey::DeleteAcls, 1..=3),
    (ApiKey::DescribeUserScramCredentials, 0..=0),
    (ApiKey::AlterUserScramCredentials, 0..=0),
    (ApiKey::DescribeClientQuotas, 0..=1),
    (ApiKey::AlterClientQuotas, 0..=1),
    (ApiKey::ShareGroupHeartbeat, 1..=1),
    (ApiKey::ShareGroupDescribe, 1..=1),
    (ApiKey::ShareFetch, 1..=2),
    (ApiKey::ShareAcknowledge, 1..=2),
    (ApiKey::DescribeShareGroupOffsets, 0..=1),
    (ApiKey::AlterShareGroupOffsets, 0..=0),
    (ApiKey::DeleteShareGroupOffsets, 0..=0),
];

pub fn versions(api: ApiKey) -> RangeInclusive<i16> {
    ADVERTISED.into_iter().find(|(key, _)| *key == api).unwrap().1
}

fn advertised(response: &ApiVersionsResponse, api: ApiKey) -> RangeInclusive<i16> {
    let entry = response.api_keys.iter().find(|entry| entry.api_key == api as i16).unwrap();
    entry.min_version..=entry.max_version
}

fn api_versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text("tests"))
        .with_client_software_version(text("1.0"))
}

#[test]
fn nothing_is_advertised_that_is_not_tested_here() {
    let broker = Broker::spawn(Options::default());
    let response = broker.connect().call(4, &api_versions_request());
    // keelmq's own requests are tested through `keelmq bench`, `topic describe`, `client list`, `cluster`, `backup`, `queue`, `health` and `trace`.
    for own in 19281..=19288 {
        assert!(response.api_keys.iter().any(|entry| entry.api_key == own));
    }
    assert_eq!(response.api_keys.len(), ADVERTISED.len() + 8);
    for (api, versions) in ADVERTISED {
        assert_eq!(advertised(&response, api), versions, "{api:?}");
    }
}

#[test]
fn api_versions_works_at_every_version_and_offers_produce_from_version_0() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for version in versions(ApiKey::ApiVersions) {
        let response = client.call(version, &api_versions_request());
        assert_eq!(response.error_code, code::NONE);
        // Older librdkafka stops compressing when the range starts any later.
        assert_eq!(*advertised(&response, ApiKey::Produce).start(), 0);
    }
}

#[test]
fn api_versions_at_an_unknown_version_is_refused_in_version_0_and_the_connection_goes_on() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let (frame, pending) = client.frame_with_body::<ApiVersionsRequest>(99, b"a future layout");
    client.write(&frame).unwrap();
    let mut body = client.receive_body(pending);
    let response = ApiVersionsResponse::decode(&mut body, 0).unwrap();
    assert!(body.is_empty());
    assert_eq!(response.error_code, code::UNSUPPORTED_VERSION);

    let newest = *advertised(&response, ApiKey::ApiVersions).end();
    assert_eq!(client.call(newest, &api_versions_request()).error_code, code::NONE);
}

#[test]
fn produce_before_version_3_is_refused_in_a_reply_of_that_version() {
    let broker = Broker::spawn(Options::default());
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let mut v3 = Vec::new();
    produce_request(&topic, [(0, Batch::of(1).encode())]).encode(&mut v3, 3).unwrap();
    let without_transactional_id = &v3[2..];

    // Version 1 adds the throttle time, and version 2 the append time.
    for (version, rest_bytes) in [(0, 0), (1, 4), (2, 4 + 8)] {
        let (frame, pending) =
            client.frame_with_body::<ProduceRequest>(version, without_transactional_id);
        client.write(&frame).unwrap();
        let mut body = client.receive_body(pending);
        let (topics, name_bytes) = (body.get_i32(), body.get_i16());
        assert_eq!((topics, &body.split_to(name_bytes as usize)[..]), (1, topic.name.as_bytes()));
        let (partitions, index) = (body.get_i32(), body.get_i32());
        assert_eq!((partitions, index), (1, 0));
        assert_eq!((body.get_i16(), body.get_i64()), (code::UNSUPPORTED_VERSION, -1));
        assert_eq!(body.len(), rest_bytes);
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn produce_works_at_every_version_from_3() {
    let broker = Broker::start();
    let topic = broker.topic(2);
    let mut client = broker.connect();
    for (n, version) in (0..).zip(versions(ApiKey::Produce).skip(3)) {
        let request = produce_request(&topic, [(1, Batch::of(2).encode())]);
        let response = only(client.call(version, &request).responses);
        match version {
            ..13 => assert_eq!(response.name.as_str(), topic.name),
            13.. => assert_eq!(response.topic_id, topic.id),
        }
        let result = only(response.partition_responses);
        assert_eq!((result.index, result.error_code, result.base_offset), (1, code::NONE, 2 * n));
        assert_eq!(result.log_append_time_ms, -1);
        assert_eq!(result.log_start_offset, if version >= 5 { 0 } else { -1 });
    }
}

#[test]
fn fetch_works_at_every_version_and_isolation_level() {
    let broker = Broker::start();
    let topic = broker.topic(2);
    let mut client = broker.connect();
    let batch = Batch::of(3);
    client.append(&topic, 1, &batch);
    for (version, level) in versions(ApiKey::Fetch).flat_map(|v| [(v, 0), (v, 1)]) {
        let request = fetch_request(&topic, [(1, 0)]).with_isolation_level(level);
        let response = only(client.call(version, &request).responses);
        match version {
            ..13 => assert_eq!(response.topic.as_str(), topic.name),
            13.. => assert_eq!(response.topic_id, topic.id),
        }
        let data = only(response.partitions);
        assert_eq!(only(batches(&data)).records, batch.records, "v{version}");
        assert_eq!((data.partition_index, data.high_watermark, data.last_stable_offset), (1, 3, 3));
        assert_eq!(data.log_start_offset, if version >= 5 { 0 } else { -1 });
        assert_eq!(data.aborted_transactions, (level == 1).then(Vec::new));
    }
}

#[test]
fn list_offsets_works_at_every_version() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let batch = Batch::of(3);
    client.append(&topic, 0, &batch);
    let first_ms = batch.records[0].timestamp_ms;
    for version in versions(ApiKey::ListOffsets) {
        for (time_ms, expected) in [(EARLIEST, (0, -1)), (LATEST, (3, -1)), (0, (0, first_ms))] {
            let response = client.call(version, &list_offsets_request(&topic, 0, time_ms));
            let result = only(only(response.topics).partitions);
            assert_eq!(result.error_code, code::NONE);
            assert_eq!((result.offset, result.timestamp), expected, "v{version} at {time_ms}");
        }
    }
}

#[test]
fn metadata_works_at_every_version() {
    let broker = Broker::start();
    let topic = broker.topic(3);
    let mut client = broker.connect();
    for version in versions(ApiKey::Metadata) {
        let response = client.call(version, &metadata_request(&topic.name, true));
        let node = only(response.brokers);
        assert_eq!(format!("{}:{}", node.host, node.port), broker.address().to_string());
        assert!(version < 1 || response.controller_id == node.node_id);
        assert_eq!(response.cluster_id.is_some(), version >= 2);

        let mut found = only(response.topics);
        assert_eq!((found.error_code, found.name), (code::NONE, Some(text(&topic.name))));
        assert!(version < 10 || found.topic_id == topic.id);
        assert_eq!(found.partitions.len(), 3);
        found.partitions.sort_by_key(|partition| partition.partition_index);
        for (index, partition) in (0..).zip(found.partitions) {
            assert_eq!((partition.error_code, partition.partition_index), (code::NONE, index));
            assert_eq!(partition.leader_id, node.node_id);
            assert_eq!(partition.replica_nodes, [node.node_id]);
            assert_eq!(partition.isr_nodes, [node.node_id]);
        }
    }
}

#[test]
fn create_topics_works_at_every_version() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for version in versions(ApiKey::CreateTopics) {
        let name = unique_name();
        let request = CreateTopicsRequest::default().with_topics(vec![new_topic(&name, 2, &[])]);
        let created = only(client.call(version, &request).topics);
        assert_eq!((created.error_code, created.name.as_str()), (code::NONE, &*name));
        assert!(version < 5 || (created.num_partitions, created.replication_factor) == (2, 1));
        broker.settle(|| client.describe(&name).partitions.len() == 2);
        assert!(version < 7 || created.topic_id == client.describe(&name).topic_id);
    }
}

#[test]
fn delete_topics_works_at_every_version() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for version in versions(ApiKey::DeleteTopics) {
        let topic = broker.topic(2);
        let request = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
        let request = match version {
            ..6 => request.with_topic_names(vec![text(&topic.name)]),
            6.. => request
                .with_topics(vec![DeleteTopicState::default().with_name(Some(text(&topic.name)))]),
        };
        let deleted = only(client.call(version, &request).responses);
        assert_eq!((deleted.error_code, deleted.name), (code::NONE, Some(text(&topic.name))));
        broker
            .settle(|| client.describe(&topic.name).error_code == code::UNKNOWN_TOPIC_OR_PARTITION);
    }
}

#[test]
fn find_coordinator_names_the_broker_at_every_version() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let node = only(client.call(METADATA, &metadata_request("none", false)).brokers);
    let expected = (code::NONE, node.node_id, node.host, node.port);
    let one_key = FindCoordinatorRequest::default().with_key(text("a"));
    let two_keys =
        FindCoordinatorRequest::default().with_coordinator_keys(vec![text("a"), text("b")]);
    broker.settle(|| client.call(0, &one_key).error_code == code::NONE);

    for version in versions(ApiKey::FindCoordinator) {
        if version < 4 {
            let found = client.call(version, &one_key);
            assert_eq!((found.error_code, found.node_id, found.host, found.port), expected);
            assert!(version == 0 || found.error_message.is_none());
        } else {
            let coordinators = client.call(version, &two_keys).coordinators;
            assert!(coordinators.iter().map(|found| found.key.as_str()).eq(["a", "b"]));
            for found in coordinators {
                assert_eq!((found.error_code, found.node_id, found.host, found.port), expected);
                assert_eq!(found.error_message, None);
            }
        }
    }
}

#[test]
fn offset_fetch_finds_no_offset_for_a_new_group_at_every_version() {
    let broker = Broker::start();
    let (topic, group) = (broker.topic(2), unique_name());
    let mut client = broker.connect();
    let asked = OffsetFetchRequestTopic::default().with_name(text(&topic.name));
    let one_group = OffsetFetchRequest::default()
        .with_group_id(text(&group))
        .with_topics(Some(vec![asked.with_partition_indexes(vec![1])]));
    let asked = OffsetFetchRequestTopics::default().with_name(text(&topic.name));
    let entry = OffsetFetchRequestGroup::default()
        .with_group_id(text(&group))
        .with_topics(Some(vec![asked.with_partition_indexes(vec![1])]));
    let many_groups = OffsetFetchRequest::default().with_groups(vec![entry]);
    // Apache Kafka sets up its coordinator when one is first asked for.
    client.call(0, &FindCoordinatorRequest::default().with_key(text(&group)));
    broker.settle(|| client.call(2, &one_group).error_code == code::NONE);

    for version in versions(ApiKey::OffsetFetch) {
        let (name, found) = if version < 8 {
            let topic = only(client.call(version, &one_group).topics);
            let found = only(topic.partitions);
            (topic.name, (found.error_code, found.partition_index, found.committed_offset))
        } else {
            let entry = only(client.call(version, &many_groups).groups);
            assert_eq!((entry.error_code, entry.group_id.as_str()), (code::NONE, &*group));
            let topic = only(entry.topics);
            let found = only(topic.partitions);
            (topic.name, (found.error_code, found.partition_index, found.committed_offset))
        };
        assert_eq!((name.as_str(), found), (&*topic.name, (code::NONE, 1, -1)), "v{version}");
    }
    assert!(client.call(7, &one_group.with_topics(None)).topics.is_empty());
}

#[test]
fn init_producer_id_gives_a_new_id_at_every_version() {
    let broker = Broker::start();
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let mut ids = HashSet::new();
    for version in versions(ApiKey::InitProducerId) {
        let response = broker.connect().call(version, &request);
        assert_eq!((response.error_code, response.producer_epoch), (code::NONE, 0));
        assert!(response.producer_id.0 >= 0 && ids.insert(response.producer_id));
    }
}

#[test]
fn the_compatibility_page_lists_what_is_advertised() {
    let page = include_str!("../../docs/compatibility.md");
    let (_, rest) = page.split_once("## Requests").unwrap();
    let rows =
        rest.split("\n## ").next().unwrap().lines().filter(|line| line.starts_with("| ")).skip(1);
    let listed: HashSet<_> = rows.map(|row| row.split('|').take(3).collect::<String>()).collect();
    let row = |(api, versions): (ApiKey, RangeInclusive<i16>)| match versions.into_inner() {
        (first, last) if first == last => format!(" {api:?}  {first} "),
        (first, last) => format!(" {api:?}  {first}–{last} "),
    };
    assert_eq!(listed, ADVERTISED.map(row).into());
}
