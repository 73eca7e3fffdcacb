//! Every request that the broker advertises needs its rights, and no others.
//!
//! For each row of the table, a user with just those rights is served. One that has every right but one
//! of them is refused, at every version.

use std::collections::BTreeSet;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::acls::{any_acl, deletion};
use crate::common::batch::{Batch, Producer};
use crate::common::requests::*;
use crate::common::security::acl::*;
use crate::common::security::*;
use crate::common::{Connection, Options, Pending};
use crate::versions::versions;
use crate::{code, one, with};

/// A kind of resource, and an operation. Each kind has one resource, named [`NAME`].
type Right = (i8, i8);

const NAME: &str = "it";
const STAGES: i16 = 0x4b51;
const PLACEMENT: i16 = 0x4b52;
const CLIENTS: i16 = 0x4b53;
const NODES: i16 = 0x4b54;
const BACKUP: i16 = 0x4b55;
const QUEUES: i16 = 0x4b56;
const HEALTH: i16 = 0x4b57;
const TRACE: i16 = 0x4b58;
/// They tell only what a client needs in order to connect.
const OPEN: [ApiKey; 3] = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
/// In place of an error code, for a reply that leaves out what the user may not see.
const HIDDEN: i16 = -100;

/// Makes a request at a version, and returns its error codes.
type Attempt = Box<dyn Fn(&mut Connection, i16) -> Vec<i16>>;

struct Row {
    key: i16,
    versions: Vec<i16>,
    rights: Vec<Right>,
    attempt: Attempt,
}

impl Row {
    fn since(mut self, first: i16) -> Self {
        self.versions.retain(|&version| version >= first);
        self
    }

    fn before(mut self, end: i16) -> Self {
        self.versions.retain(|&version| version < end);
        self
    }
}

/// The codes are all those in the reply, at any depth.
fn row<R: Request + 'static>(rights: &[Right], request: R) -> Row
where
    R::Response: std::fmt::Debug,
{
    judged(rights, request, |response| {
        let shown = format!("{response:?}");
        let codes = shown.split("error_code: ").skip(1);
        codes.map(|rest| rest.split([',', ' ']).next().unwrap().parse().unwrap()).collect()
    })
}

fn listing<R: Request + 'static>(right: Right, request: R, shows: fn(R::Response) -> bool) -> Row {
    judged(&[right], request, move |response| vec![if shows(response) { 0 } else { HIDDEN }])
}

fn judged<R: Request + 'static>(
    rights: &[Right],
    request: R,
    codes: impl Fn(R::Response) -> Vec<i16> + 'static,
) -> Row {
    let attempt =
        Box::new(move |client: &mut Connection, version| codes(client.call(version, &request)));
    Row {
        key: R::KEY,
        versions: versions(R::KEY.try_into().unwrap()).collect(),
        rights: rights.into(),
        attempt,
    }
}

/// One of keelmq's own, whose reply starts with an error code, or with an array that is then empty.
fn own(key: i16, right: Right, body: Vec<u8>) -> Row {
    let attempt = Box::new(move |client: &mut Connection, _| {
        let (mut frame, pending): (_, Pending<MetadataRequest>) = client.frame_with_body(0, &body);
        frame[4..6].copy_from_slice(&key.to_be_bytes());
        client.write(&frame).unwrap();
        let body = client.receive_body(pending);
        let has_code = [CLIENTS, NODES, BACKUP, HEALTH, TRACE].contains(&key);
        let code = if has_code { i16::from_be_bytes([body[0], body[1]]) } else { 0 };
        vec![if !has_code && body.iter().take(4).all(|&it| it == 0) { HIDDEN } else { code }]
    });
    Row { key, versions: vec![0], rights: vec![right], attempt }
}

#[rustfmt::skip]
fn topic_rows(topic: &Topic) -> Vec<Row> {
    let [read, write, describe] = [READ, WRITE, DESCRIBE].map(|operation| (TOPIC, operation));
    let produce = |batch: Batch| produce_request(topic, [(0, batch.encode())]);
    let mut transactional = Batch::of(1).by(Producer { id: 1, epoch: 0, sequence: 0 });
    transactional.is_transactional = true;
    let fetch = fetch_request(topic, [(0, 0)]);
    vec![
        row(&[write], produce(Batch::of(1))).since(3),
        row(&[write, (TRANSACTIONAL_ID, WRITE)], produce(transactional).with_transactional_id(Some(text(NAME)))).since(3),
        row(&[read], fetch.clone()),
        row(&[read], fetch.with_session_epoch(0)).since(7),
        row(&[describe], list_offsets_request(topic, 0, LATEST)),
        row(&[describe], metadata_request(NAME, true)),
        row(&[describe], with!(MetadataRequest { topics: Some(one!(metadata_request::MetadataRequestTopic { topic_id: topic.id, name: None })) })).since(10),
        listing(describe, MetadataRequest::default().with_topics(None), |it| !it.topics.is_empty()).since(1),
        row(&[describe], with!(OffsetForLeaderEpochRequest { topics: one!(offset_for_leader_epoch_request::OffsetForLeaderTopic { topic: text(NAME), partitions: vec![Default::default()] }) })),
        row(&[describe], with!(DescribeTopicPartitionsRequest { topics: one!(describe_topic_partitions_request::TopicRequest { name: text(NAME) }) })),
        listing(describe, DescribeTopicPartitionsRequest::default(), |it| !it.topics.is_empty()),
        own(PLACEMENT, describe, topic.id.as_bytes().into()),
        row(&[read], with!(DescribeProducersRequest { topics: one!(describe_producers_request::TopicRequest { name: text(NAME), partition_indexes: vec![0] }) })),
        row(&[(TOPIC, CREATE)], with!(CreateTopicsRequest { topics: vec![new_topic(NAME, 1, &[])] })),
        row(&[(TOPIC, ALTER)], with!(CreatePartitionsRequest { topics: one!(create_partitions_request::CreatePartitionsTopic { name: text(NAME), count: 2, assignments: None }) })),
        row(&[(TOPIC, DELETE)], with!(DeleteRecordsRequest { topics: one!(delete_records_request::DeleteRecordsTopic { name: text(NAME), partitions: vec![Default::default()] }) })),
        row(&[write], InitProducerIdRequest::default().with_transactional_id(None)),
    ]
}

#[rustfmt::skip]
fn group_rows() -> Vec<Row> {
    let [read, delete, describe] = [READ, DELETE, DESCRIBE].map(|operation| (GROUP, operation));
    let names = || vec![text(NAME)];
    vec![
        row(&[describe], with!(FindCoordinatorRequest { key: text(NAME) })).before(4),
        row(&[describe], with!(FindCoordinatorRequest { coordinator_keys: vec![text(NAME)] })).since(4),
        row(&[read], with!(JoinGroupRequest { group_id: text(NAME) })),
        row(&[read], with!(SyncGroupRequest { group_id: text(NAME) })),
        row(&[read], with!(HeartbeatRequest { group_id: text(NAME) })),
        row(&[read], with!(LeaveGroupRequest { group_id: text(NAME) })),
        row(&[read, (TOPIC, DESCRIBE)], with!(ConsumerGroupHeartbeatRequest { group_id: text(NAME), subscribed_topic_names: Some(vec![text(NAME)]) })),
        row(&[read, (TOPIC, READ)], with!(OffsetCommitRequest { group_id: text(NAME), topics: one!(offset_commit_request::OffsetCommitRequestTopic { name: text(NAME), partitions: vec![Default::default()] }) })),
        row(&[describe, (TOPIC, DESCRIBE)], with!(OffsetFetchRequest { group_id: text(NAME), topics: Some(one!(offset_fetch_request::OffsetFetchRequestTopic { name: text(NAME), partition_indexes: vec![0] })) })).before(8),
        row(&[describe], with!(OffsetFetchRequest { groups: one!(offset_fetch_request::OffsetFetchRequestGroup { group_id: text(NAME) }) })).since(8),
        judged(&[describe, (TOPIC, DESCRIBE)], with!(OffsetFetchRequest { group_id: text(NAME), topics: None }), |it| vec![if it.topics.is_empty() { HIDDEN } else { 0 }]).since(2).before(8),
        row(&[describe], with!(DescribeGroupsRequest { groups: names() })),
        row(&[describe], with!(ConsumerGroupDescribeRequest { group_ids: names() })),
        listing(describe, ListGroupsRequest::default(), |it| !it.groups.is_empty()),
        row(&[delete, (TOPIC, READ)], with!(OffsetDeleteRequest { group_id: text(NAME), topics: one!(offset_delete_request::OffsetDeleteRequestTopic { name: text(NAME), partitions: vec![Default::default()] }) })),
        row(&[delete], with!(DeleteGroupsRequest { groups_names: names() })),
    ]
}

/// They come after the other group is deleted, and give its name to a share group.
#[rustfmt::skip]
fn queue_rows(topic: &Topic) -> Vec<Row> {
    let [read, delete, describe] = [READ, DELETE, DESCRIBE].map(|operation| (GROUP, operation));
    let (group, member) = (|| Some(text(NAME)), || Some(text("member")));
    let open = with!(ShareFetchRequest { group_id: group(), member_id: member(), max_records: 1, topics: one!(share_fetch_request::FetchTopic { topic_id: topic.id, partitions: vec![Default::default()] }) });
    let acknowledge = with!(ShareAcknowledgeRequest { group_id: group(), member_id: member(), share_session_epoch: 1, topics: one!(share_acknowledge_request::AcknowledgeTopic { topic_id: topic.id, partitions: one!(share_acknowledge_request::AcknowledgePartition { acknowledgement_batches: one!(share_acknowledge_request::AcknowledgementBatch { acknowledge_types: vec![1] }) }) }) });
    let (opening, acknowledging) = (row(&[read, (TOPIC, READ)], open.clone()), row(&[read, (TOPIC, READ)], acknowledge));
    let in_session: Attempt = Box::new(move |client, version| { client.call(version, &open); (acknowledging.attempt)(client, version) });
    let join = with!(ShareGroupHeartbeatRequest { group_id: text(NAME), member_id: text("member"), subscribed_topic_names: Some(vec![text(NAME)]) });
    vec![
        row(&[read, (TOPIC, READ)], with!(AlterShareGroupOffsetsRequest { group_id: text(NAME), topics: one!(alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic { topic_name: text(NAME), partitions: vec![Default::default()] }) })),
        opening,
        Row { attempt: in_session, ..acknowledging },
        Row { rights: vec![describe, (TOPIC, DESCRIBE)], ..own(QUEUES, describe, Vec::new()) },
        row(&[describe], with!(ShareGroupDescribeRequest { group_ids: vec![text(NAME)] })),
        row(&[describe, (TOPIC, DESCRIBE)], with!(DescribeShareGroupOffsetsRequest { groups: one!(describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup { group_id: text(NAME), topics: Some(one!(describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestTopic { topic_name: text(NAME), partitions: vec![0] })) }) })),
        row(&[delete, (TOPIC, READ)], with!(DeleteShareGroupOffsetsRequest { group_id: text(NAME), topics: one!(delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic { topic_name: text(NAME) }) })),
        row(&[read, (TOPIC, DESCRIBE)], join),
    ]
}

#[rustfmt::skip]
fn transaction_rows() -> Vec<Row> {
    let [write, describe] = [WRITE, DESCRIBE].map(|operation| (TRANSACTIONAL_ID, operation));
    vec![
        row(&[describe], with!(FindCoordinatorRequest { key_type: 1, coordinator_keys: vec![text(NAME)] })).since(4),
        row(&[write], with!(InitProducerIdRequest { transactional_id: Some(text(NAME)), transaction_timeout_ms: TIMEOUT_MS })),
        row(&[write, (TOPIC, WRITE)], with!(AddPartitionsToTxnRequest { v3_and_below_transactional_id: text(NAME), v3_and_below_topics: one!(add_partitions_to_txn_request::AddPartitionsToTxnTopic { name: text(NAME), partitions: vec![0] }) })),
        row(&[write, (GROUP, READ)], with!(AddOffsetsToTxnRequest { transactional_id: text(NAME), group_id: text(NAME) })),
        row(&[write, (GROUP, READ), (TOPIC, READ)], with!(TxnOffsetCommitRequest { transactional_id: text(NAME), group_id: text(NAME), topics: one!(txn_offset_commit_request::TxnOffsetCommitRequestTopic { name: text(NAME), partitions: vec![Default::default()] }) })),
        row(&[write], with!(EndTxnRequest { transactional_id: text(NAME) })),
        row(&[describe], with!(DescribeTransactionsRequest { transactional_ids: vec![text(NAME)] })),
        listing(describe, ListTransactionsRequest::default(), |it| !it.transaction_states.is_empty()),
    ]
}

#[rustfmt::skip]
fn administration_rows(topic: &Topic) -> Vec<Row> {
    let [describe, alter] = [DESCRIBE, ALTER].map(|operation| (CLUSTER, operation));
    let mut rows = Vec::new();
    for (kind, code, name) in [(TOPIC, 2, NAME), (CLUSTER, 4, "1"), (CLUSTER, 8, "1"), (GROUP, 32, NAME)] {
        rows.extend([
            row(&[(kind, DESCRIBE_CONFIGS)], with!(DescribeConfigsRequest { resources: one!(describe_configs_request::DescribeConfigsResource { resource_type: code, resource_name: text(name) }) })),
            row(&[(kind, ALTER_CONFIGS)], with!(AlterConfigsRequest { resources: one!(alter_configs_request::AlterConfigsResource { resource_type: code, resource_name: text(name) }) })),
            row(&[(kind, ALTER_CONFIGS)], with!(IncrementalAlterConfigsRequest { resources: one!(incremental_alter_configs_request::AlterConfigsResource { resource_type: code, resource_name: text(name) }) })),
        ]);
    }
    rows.extend([
        listing(describe, DescribeLogDirsRequest::default(), |it| !it.results.is_empty()),
        listing(describe, with!(DescribeClusterRequest { include_cluster_authorized_operations: true }), |it| it.cluster_authorized_operations != 0),
        row(&[describe], with!(DescribeQuorumRequest { topics: one!(describe_quorum_request::TopicData { topic_name: text("__cluster_metadata"), partitions: vec![Default::default()] }) })),
        row(&[alter], with!(ElectLeadersRequest { topic_partitions: Some(one!(elect_leaders_request::TopicPartitions { topic: text(NAME), partitions: vec![0] })) })),
        row(&[describe], ListPartitionReassignmentsRequest::default()),
        row(&[alter], AlterPartitionReassignmentsRequest::default()),
        own(STAGES, describe, Vec::new()),
        own(CLIENTS, describe, Vec::new()),
        own(BACKUP, describe, Vec::new()),
        own(HEALTH, describe, Vec::new()),
        own(TRACE, describe, vec![0; 8]),
        row(&[(CLUSTER, DESCRIBE_CONFIGS)], ListConfigResourcesRequest::default()),
        row(&[alter], with!(WriteTxnMarkersRequest { markers: one!(write_txn_markers_request::WritableTxnMarker { topics: one!(write_txn_markers_request::WritableTxnMarkerTopic { name: text(NAME), partition_indexes: vec![0] }) }) })),
        own(NODES, describe, vec![0, 0]),
        // A rebalance, and the dry run of a recovery.
        own(NODES, alter, vec![1, 2, 0]),
        own(NODES, alter, vec![1, 3, 0, 0, 0, 1]),
        row(&[(CLUSTER, DESCRIBE_CONFIGS)], DescribeClientQuotasRequest::default()),
        row(&[(CLUSTER, ALTER_CONFIGS)], with!(AlterClientQuotasRequest { entries: vec![quota(&[("user", Some("other"))], "max_groups", Some(1.0))] })),
        row(&[describe], any_acl()),
        row(&[alter], with!(CreateAclsRequest { creations: vec![allowance("other", ALL, TOPIC, NAME)] })),
        row(&[alter], deletion(any_acl().with_principal_filter(Some(text("User:other"))))),
        row(&[describe], DescribeUserScramCredentialsRequest::default()),
        row(&[alter], with!(AlterUserScramCredentialsRequest { upsertions: vec![upsertion("other")] })),
        row(&[(TOPIC, DELETE)], with!(DeleteTopicsRequest { topics: one!(delete_topics_request::DeleteTopicState { topic_id: topic.id, name: None }) })).since(6),
        row(&[(TOPIC, DELETE)], with!(DeleteTopicsRequest { topic_names: vec![text(NAME)] })).before(6),
        row(&[(TOPIC, DESCRIBE), (TOPIC, CREATE)], metadata_request(NAME, true)).since(METADATA),
    ]);
    rows
}

fn denial(kind: i8) -> i16 {
    match kind {
        TOPIC => code::TOPIC_AUTHORIZATION_FAILED,
        GROUP => code::GROUP_AUTHORIZATION_FAILED,
        CLUSTER => code::CLUSTER_AUTHORIZATION_FAILED,
        _ => code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    }
}

/// Replaces all of ann's ACLs.
fn set_rights(admin: &mut Connection, allowed: &[Right], denied: &[Right]) {
    admin.call(3, &deletion(any_acl().with_principal_filter(Some(text("User:ann")))));
    let acl = |&(kind, operation): &Right| {
        allowance("ann", operation, kind, if kind == CLUSTER { CLUSTER_NAME } else { NAME })
    };
    admin.add_acls(
        allowed.iter().map(acl).chain(denied.iter().map(|it| acl(it).with_permission_type(DENY))),
    );
}

#[test]
fn every_request_is_refused_without_any_one_of_its_rights_and_served_with_just_those() {
    let secured = Secured::with(Options::shards(2));
    let (topic, mut admin) = (secured.topic(NAME, 1), secured.log_in(ADMIN));
    admin.add_user("ann");
    let mut ann = secured.log_in("ann");
    let rows = [
        topic_rows(&topic),
        group_rows(),
        queue_rows(&topic),
        transaction_rows(),
        administration_rows(&topic),
    ];
    let rows = Vec::from_iter(rows.into_iter().flatten());

    let advertised = admin.call(0, &ApiVersionsRequest::default()).api_keys;
    let covered = rows.iter().map(|row| row.key).chain(OPEN.map(|key| key as i16));
    assert_eq!(BTreeSet::from_iter(covered), advertised.iter().map(|it| it.api_key).collect());

    let kinds = [TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID];
    for Row { key, versions, rights, attempt } in rows {
        for &missing @ (kind, operation) in &rights {
            // Four rights on the cluster stand in for others.
            let stand_in = match (kind, operation) {
                (TOPIC, CREATE) => Some((CLUSTER, CREATE)),
                (TOPIC, WRITE) => Some((CLUSTER, IDEMPOTENT_WRITE)),
                (GROUP, DESCRIBE) => Some((CLUSTER, DESCRIBE)),
                (CLUSTER, ALTER) => Some((CLUSTER, CLUSTER_ACTION)),
                _ => None,
            };
            set_rights(
                &mut admin,
                &kinds.map(|kind| (kind, ALL)),
                &Vec::from_iter(stand_in.into_iter().chain([missing])),
            );
            let is_idempotence = key == ApiKey::InitProducerId as i16 && kind == TOPIC;
            let refusals = [denial(if is_idempotence { CLUSTER } else { kind }), HIDDEN];
            for &version in &versions {
                let codes = attempt(&mut ann, version);
                let is_refused = codes.iter().any(|it| refusals.contains(it));
                assert!(is_refused, "API {key} v{version} without {missing:?}: {codes:?}");
            }
        }
        set_rights(&mut admin, &rights, &[]);
        for version in versions {
            let codes = attempt(&mut ann, version);
            let is_refused =
                codes.iter().any(|&it| it == HIDDEN || kinds.map(denial).contains(&it));
            assert!(!is_refused, "API {key} v{version} with {rights:?}: {codes:?}");
        }
    }
}

#[test]
fn a_user_without_rights_learns_nothing_of_what_exists_and_changes_nothing() {
    let secured = Secured::with(Options::shards(1));
    let (topic, mut admin) = (secured.topic("hidden", 1), secured.log_in(ADMIN));
    let mut nobody = secured.broker.connect();
    let [present, absent] = ["hidden", "absent"].map(|name| {
        format!("{:?}", nobody.call(METADATA, &metadata_request(name, true))).replace(name, "")
    });
    assert_eq!(present, absent);
    let by_id = nobody.call(13, &produce_request(&topic, [(0, Batch::of(1).encode())]));
    assert!(!format!("{by_id:?}").contains("hidden"), "{by_id:?}");
    assert_eq!(admin.end_offset(&topic, 0), 0);
    assert_eq!(admin.describe("absent").error_code, code::UNKNOWN_TOPIC_OR_PARTITION);

    let session_id =
        admin.call(FETCH, &fetch_request(&topic, [(0, 0)]).with_session_epoch(0)).session_id;
    let next = FetchRequest::default().with_session_id(session_id).with_session_epoch(1);
    assert_eq!(nobody.call(FETCH, &next).error_code, code::FETCH_SESSION_ID_NOT_FOUND);
    nobody.call(FETCH, &next.clone().with_session_epoch(-1));
    assert_eq!(admin.call(FETCH, &next).error_code, 0);
}

#[test]
fn a_member_is_not_assigned_what_its_pattern_matches_and_it_may_not_see() {
    let secured = Secured::with(Options::shards(1));
    let [seen, _] = ["seen", "unseen"].map(|name| secured.topic(name, 1));
    let rights =
        [(GROUP, "g"), (TOPIC, "seen")].map(|(kind, name)| allowance("*", READ, kind, name));
    secured.log_in(ADMIN).add_acls(rights);
    let mut member = secured.broker.connect();
    member.call(3, &with!(FindCoordinatorRequest { key: text("g") }));
    let join = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("g"))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(TIMEOUT_MS)
        .with_subscribed_topic_regex(Some(text(".*")));
    assert_eq!(only(member.call(1, &join).assignment.unwrap().topic_partitions).topic_id, seen.id);
    let described =
        member.call(1, &with!(ConsumerGroupDescribeRequest { group_ids: vec![text("g")] }));
    assert!(
        ["\"seen\"", "unseen"].map(|it| format!("{described:?}").contains(it)) == [true, false]
    );
}
