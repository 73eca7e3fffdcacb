//! For each API and route, the requests with the most elements or the largest replies.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};

use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::security::acl::{ALL, TOPIC};
use crate::common::security::{allowance, upsertion};
use crate::state::*;
use crate::{one, with};

/// A shard of this size takes 4,096 elements in a request, and 2 MiB.
const MOST: usize = 4000;

pub struct Largest {
    pub key: i16,
    pub name: String,
    pub frame: Vec<u8>,
}

fn framed(key: i16, version: i16, header_version: i16, body: &[u8], name: String) -> Largest {
    let mut header = Vec::new();
    let fields = with!(RequestHeader { request_api_key: key, request_api_version: version });
    fields.encode(&mut header, header_version).unwrap();
    let size = (header.len() + body.len()) as i32;
    Largest { key, name, frame: [&size.to_be_bytes(), &header[..], body].concat() }
}

fn at<R: Request>(version: i16, request: R) -> Largest {
    let mut body = Vec::new();
    request.encode(&mut body, version).unwrap();
    let name = format!("{:?} v{version}", ApiKey::try_from(R::KEY).unwrap());
    framed(R::KEY, version, R::header_version(version), &body, name)
}

fn own(key: i16, body: &[u8]) -> Largest {
    framed(key, 0, 1, body, format!("keelmq's {key:#x}"))
}

/// So many of a type, whose fields may use the number that is named first.
macro_rules! many {
    ($count:expr, |$number:ident| $module:ident :: $type:ident { $($fields:tt)* }) => {
        Vec::from_iter((0..$count).map(|$number| with!($module::$type { $($fields)* })))
    };
}

fn topic<T: From<StrBytes>>(number: usize) -> T {
    text(&topic_name(number))
}

fn absent<T: From<StrBytes>>(number: usize) -> T {
    topic(TOPICS + number)
}

fn names<T: From<StrBytes>>(first: usize) -> Vec<T> {
    (first..first + 3000).map(|it| text(&long_name(it))).collect()
}

/// Those that change what the others are about come last.
pub fn requests(stored: &Stored) -> Vec<Largest> {
    let tables = [
        records(stored),
        descriptions(stored),
        groups(stored),
        queues(stored),
        transactions(),
        changes(),
    ];
    tables.into_iter().flatten().collect()
}

#[rustfmt::skip]
fn records(Stored { wide, large, .. }: &Stored) -> Vec<Largest> {
    vec![
        at(PRODUCE, produce_request(wide, (0..WIDTH).map(|it| (it, Batch::of(1).encode())))),
        at(FETCH, fetch_request(wide, (0..WIDTH).map(|it| (it, 0))).with_session_epoch(0)),
        at(FETCH, fetch_request(large, [(0, 0)])),
        at(LIST_OFFSETS, with!(ListOffsetsRequest { topics: one!(list_offsets_request::ListOffsetsTopic { name: text("wide"), partitions: many!(WIDTH, |it| list_offsets_request::ListOffsetsPartition { partition_index: it, timestamp: LATEST }) }) })),
        at(4, with!(OffsetForLeaderEpochRequest { topics: one!(offset_for_leader_epoch_request::OffsetForLeaderTopic { topic: text("wide"), partitions: many!(WIDTH, |it| offset_for_leader_epoch_request::OffsetForLeaderPartition { partition: it }) }) })),
        at(2, with!(DeleteRecordsRequest { topics: one!(delete_records_request::DeleteRecordsTopic { name: text("wide"), partitions: many!(WIDTH, |it| delete_records_request::DeleteRecordsPartition { partition_index: it }) }) })),
        at(0, with!(DescribeProducersRequest { topics: one!(describe_producers_request::TopicRequest { name: text("wide"), partition_indexes: (0..WIDTH).collect() }) })),
    ]
}

#[rustfmt::skip]
fn descriptions(Stored { wide, .. }: &Stored) -> Vec<Largest> {
    vec![
        at(4, ApiVersionsRequest::default()),
        at(1, SaslHandshakeRequest::default()),
        at(2, with!(SaslAuthenticateRequest { auth_bytes: vec![0; MESSAGE_BYTES].into() })),
        at(2, DescribeClusterRequest::default()),
        at(2, with!(DescribeQuorumRequest { topics: one!(describe_quorum_request::TopicData { topic_name: text("wide"), partitions: many!(WIDTH, |it| describe_quorum_request::PartitionData { partition_index: it }) }) })),
        at(2, with!(ElectLeadersRequest { topic_partitions: Some(one!(elect_leaders_request::TopicPartitions { topic: text("wide"), partitions: (0..WIDTH).collect() })) })),
        at(METADATA, with!(MetadataRequest { topics: None })),
        at(12, with!(MetadataRequest { allow_auto_topic_creation: false, topics: Some(many!(MOST, |it| metadata_request::MetadataRequestTopic { name: Some(topic(it)) })) })),
        at(0, with!(DescribeTopicPartitionsRequest { response_partition_limit: i32::MAX })),
        at(4, with!(DescribeLogDirsRequest { topics: None })),
        at(4, with!(DescribeConfigsRequest { include_synonyms: true, include_documentation: true, resources: many!(MOST, |it| describe_configs_request::DescribeConfigsResource { resource_type: 2, resource_name: topic(it) }) })),
        at(3, with!(DescribeAclsRequest { resource_type_filter: 1, pattern_type_filter: 1, operation: 1, permission_type: 1, resource_name_filter: None, principal_filter: None, host_filter: None })),
        at(0, DescribeUserScramCredentialsRequest::default()),
        at(1, DescribeClientQuotasRequest::default()),
        own(0x4b51, &[]),
        own(0x4b52, wide.id.as_bytes()),
        own(0x4b53, &[]),
        own(0x4b54, &[0, 0]),
        own(0x4b55, &[]),
        own(0x4b57, &[]),
        own(0x4b58, &[0; 8]),
        at(1, ListConfigResourcesRequest::default()),
        at(0, ListPartitionReassignmentsRequest::default()),
        at(1, with!(AlterPartitionReassignmentsRequest { topics: one!(alter_partition_reassignments_request::ReassignableTopic { name: text("wide"), partitions: many!(WIDTH, |it| alter_partition_reassignments_request::ReassignablePartition { partition_index: it, replicas: None }) }) })),
    ]
}

#[rustfmt::skip]
fn groups(Stored { member, .. }: &Stored) -> Vec<Largest> {
    let (id, generation) = (&member.member_id, member.generation_id);
    let all = || [names(0), vec![text("classic"), text("consumer"), text("offsets")]].concat();
    vec![
        at(4, with!(FindCoordinatorRequest { coordinator_keys: names(0) })),
        at(5, ListGroupsRequest::default()),
        at(5, with!(DescribeGroupsRequest { groups: all() })),
        at(1, with!(ConsumerGroupDescribeRequest { group_ids: all() })),
        at(7, with!(OffsetFetchRequest { group_id: text("offsets"), topics: None })),
        at(9, with!(OffsetFetchRequest { groups: all().into_iter().map(|it| with!(offset_fetch_request::OffsetFetchRequestGroup { group_id: it, topics: None })).collect() })),
        at(8, commit("offsets", 400, &"n".repeat(4096))),
        at(8, commit("offsets", WIDTH, "")),
        at(3, with!(SyncGroupRequest { group_id: text("classic"), generation_id: generation, member_id: id.clone() })),
        at(3, with!(HeartbeatRequest { group_id: text("classic"), generation_id: generation, member_id: id.clone() })),
        at(1, consumer_heartbeat()),
        at(3, join(id)),
        at(4, with!(LeaveGroupRequest { group_id: text("classic"), members: many!(MOST, |it| leave_group_request::MemberIdentity { member_id: topic(it) }) })),
        at(0, with!(OffsetDeleteRequest { group_id: text("offsets"), topics: one!(offset_delete_request::OffsetDeleteRequestTopic { name: text("wide"), partitions: many!(WIDTH, |it| offset_delete_request::OffsetDeleteRequestPartition { partition_index: it }) }) })),
        at(2, with!(DeleteGroupsRequest { groups_names: names(0) })),
    ]
}

#[rustfmt::skip]
fn queues(Stored { wide, large, .. }: &Stored) -> Vec<Largest> {
    use describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as Asked;
    let (group, member) = (|| Some(text("queue")), || Some(text("member")));
    let fetch = |topic: &Topic, width| with!(ShareFetchRequest { group_id: group(), member_id: member(), max_records: i32::MAX, max_wait_ms: 500, min_bytes: 1, topics: one!(share_fetch_request::FetchTopic { topic_id: topic.id, partitions: many!(width, |it| share_fetch_request::FetchPartition { partition_index: it }) }) });
    let start = |name, width| with!(alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic { topic_name: text(name), partitions: many!(width, |it| alter_share_group_offsets_request::AlterShareGroupOffsetsRequestPartition { partition_index: it }) });
    vec![
        at(0, with!(AlterShareGroupOffsetsRequest { group_id: text("queue"), topics: vec![start("wide", WIDTH), start("large", 1)] })),
        at(2, fetch(wide, WIDTH)),
        at(2, fetch(large, 1)),
        at(2, with!(ShareAcknowledgeRequest { group_id: group(), member_id: member(), share_session_epoch: -1, topics: one!(share_acknowledge_request::AcknowledgeTopic { topic_id: wide.id, partitions: many!(WIDTH, |it| share_acknowledge_request::AcknowledgePartition { partition_index: it }) }) })),
        at(1, with!(DescribeShareGroupOffsetsRequest { groups: [names(0), vec![text("queue")]].concat().into_iter().map(|it| with!(Asked { group_id: it, topics: None })).collect() })),
        at(1, with!(ShareGroupDescribeRequest { group_ids: names(0) })),
        own(0x4b56, &[]),
        at(0, with!(DeleteShareGroupOffsetsRequest { group_id: text("queue"), topics: many!(MOST, |it| delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic { topic_name: topic(it) }) })),
        at(1, with!(ShareGroupHeartbeatRequest { group_id: text("members"), member_id: text("member"), subscribed_topic_names: Some((0..MOST).map(topic).collect()) })),
    ]
}

#[rustfmt::skip]
fn transactions() -> Vec<Largest> {
    let id = || text(&long_name(0));
    vec![
        at(1, ListTransactionsRequest::default()),
        at(0, with!(DescribeTransactionsRequest { transactional_ids: names(0) })),
        at(4, with!(InitProducerIdRequest { transactional_id: Some(id()), transaction_timeout_ms: TIMEOUT_MS })),
        at(3, with!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: id(), v3_and_below_topics: one!(add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: text("wide"), partitions: (0..WIDTH).collect() }) })),
        at(3, with!(AddOffsetsToTxnRequest { transactional_id: id(), group_id: text(&long_name(0)) })),
        at(3, with!(TxnOffsetCommitRequest { transactional_id: id(), group_id: text("offsets"), topics: one!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { name: text("wide"), partitions: many!(WIDTH, |it| txn_offset_commit_request::TxnOffsetCommitRequestPartition { partition_index: it }) }) })),
        at(1, with!(WriteTxnMarkersRequest { markers: many!(MOST, |it| write_txn_markers_request::WritableTxnMarker { producer_id: (it as i64).into() }) })),
        at(3, with!(EndTxnRequest { transactional_id: id() })),
    ]
}

#[rustfmt::skip]
fn changes() -> Vec<Largest> {
    let (user, deletion) = (upsertion(""), with!(delete_acls_request::DeleteAclsFilter { resource_type_filter: TOPIC, pattern_type_filter: 1, operation: 1, permission_type: 1, resource_name_filter: None, principal_filter: None, host_filter: None }));
    vec![
        at(CREATE_TOPICS, with!(CreateTopicsRequest { validate_only: true, topics: (0..MOST).map(|it| new_topic(&topic_name(TOPICS + it), 1, &[])).collect() })),
        at(3, with!(CreatePartitionsRequest { topics: many!(MOST, |it| create_partitions_request::CreatePartitionsTopic { name: topic(it), count: 1, assignments: None }) })),
        at(2, with!(AlterConfigsRequest { resources: many!(MOST, |it| alter_configs_request::AlterConfigsResource { resource_type: 2, resource_name: topic(it) }) })),
        at(1, with!(IncrementalAlterConfigsRequest { resources: many!(MOST, |it| incremental_alter_configs_request::AlterConfigsResource { resource_type: 2, resource_name: topic(it) }) })),
        at(DELETE_TOPICS, with!(DeleteTopicsRequest { topic_names: (0..MOST).map(absent).collect() })),
        at(1, with!(AlterClientQuotasRequest { entries: (0..MOST / 3).map(|it| quota(&[("user", Some(&topic_name(it)))], "max_groups", Some(1.0))).collect() })),
        at(0, with!(AlterUserScramCredentialsRequest { upsertions: (0..MOST).map(|it| user.clone().with_name(topic(it))).collect() })),
        at(3, with!(CreateAclsRequest { creations: (0..MOST).map(|it| allowance("other", ALL, TOPIC, &topic_name(it))).collect() })),
        at(3, with!(DeleteAclsRequest { filters: vec![deletion] })),
    ]
}

/// Each route, with a path and a query.
pub fn paths(Stored { large, .. }: &Stored) -> Vec<(&'static str, String)> {
    let plain = [
        "/",
        "/ready",
        "/metrics",
        "/v1/cluster",
        "/v1/shards",
        "/v1/health",
        "/v1/nodes",
        "/v1/backup",
        "/v1/spikes",
        "/v1/transactions",
    ]
    .map(|it| (it, it.into()));
    let lists = [
        ("/v1/topics/TOPIC/newest", format!("/v1/topics/{}/newest?max=1000", large.name)),
        ("/v1/topics/TOPIC/partitions", "/v1/topics/wide/partitions?max=1000".into()),
        ("/v1/topics/TOPIC/settings", "/v1/topics/wide/settings".into()),
        ("/v1/offsets", "/v1/offsets?max=1000&group=offsets".into()),
        ("/v1/topics/TOPIC/messages", format!("/v1/topics/{}/messages?key=key", large.name)),
    ];
    let paged =
        ["/v1/topics", "/v1/groups", "/v1/queues", "/v1/clients", "/v1/errors", "/v1/quotas"];
    plain.into_iter().chain(paged.map(|it| (it, format!("{it}?max=1000")))).chain(lists).collect()
}
