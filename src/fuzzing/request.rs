//! Requests as they arrive, each read by this broker and by `kafka-protocol`.

use kafka_protocol::messages::{self, *};
use kafka_protocol::protocol::{Decodable, Request};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::{Inputs, Parser};
use crate::base::stages::{STAGES, Stages};
use crate::kafka::wire::guard::{self, Layout};
use crate::kafka::wire::{
    self, Malformed, TopicRef, Writer, clients, fetch, placement, produce, stages,
};
use crate::mail::ClientStats;
use crate::replica::{Isolation, Placement};

pub const PARSERS: &[Parser] = &[
    Parser { name: "request", check: request, seeds: requests },
    Parser { name: "placement", check: placements, seeds: placement_replies },
    Parser { name: "clients", check: connections, seeds: connection_replies },
    Parser { name: "stages", check: histograms, seeds: stages_replies },
];

/// The limit of a shard with the least memory.
pub const MAX_ELEMENTS: usize = 4096;

pub struct Api {
    pub key: i16,
    pub layout: &'static Layout,
    /// Takes a body, its version, and the layout's verdict on it.
    check: fn(&Layout, &[u8], i16, Option<usize>) -> Option<()>,
}

const fn api<R: Request>(layout: &'static Layout) -> Api {
    Api { key: R::KEY, layout, check: guarded::<R> }
}

pub const APIS: &[Api] = &[
    Api { key: ProduceRequest::KEY, layout: &guard::PRODUCE, check: produced },
    Api { key: FetchRequest::KEY, layout: &guard::FETCH, check: fetched },
    api::<AddOffsetsToTxnRequest>(&guard::ADD_OFFSETS_TO_TXN),
    api::<AddPartitionsToTxnRequest>(&guard::ADD_PARTITIONS_TO_TXN),
    api::<AlterClientQuotasRequest>(&guard::ALTER_CLIENT_QUOTAS),
    api::<AlterConfigsRequest>(&guard::ALTER_CONFIGS),
    api::<AlterUserScramCredentialsRequest>(&guard::ALTER_USER_SCRAM_CREDENTIALS),
    api::<ApiVersionsRequest>(&guard::API_VERSIONS),
    api::<ConsumerGroupDescribeRequest>(&guard::CONSUMER_GROUP_DESCRIBE),
    api::<ConsumerGroupHeartbeatRequest>(&guard::CONSUMER_GROUP_HEARTBEAT),
    api::<CreateAclsRequest>(&guard::CREATE_ACLS),
    api::<CreatePartitionsRequest>(&guard::CREATE_PARTITIONS),
    api::<CreateTopicsRequest>(&guard::CREATE_TOPICS),
    api::<DeleteAclsRequest>(&guard::DELETE_ACLS),
    api::<DeleteGroupsRequest>(&guard::DELETE_GROUPS),
    api::<DeleteRecordsRequest>(&guard::DELETE_RECORDS),
    api::<DeleteTopicsRequest>(&guard::DELETE_TOPICS),
    api::<DescribeAclsRequest>(&guard::DESCRIBE_ACLS),
    api::<DescribeClientQuotasRequest>(&guard::DESCRIBE_CLIENT_QUOTAS),
    api::<DescribeClusterRequest>(&guard::DESCRIBE_CLUSTER),
    api::<DescribeConfigsRequest>(&guard::DESCRIBE_CONFIGS),
    api::<DescribeGroupsRequest>(&guard::DESCRIBE_GROUPS),
    api::<DescribeLogDirsRequest>(&guard::DESCRIBE_LOG_DIRS),
    api::<ListConfigResourcesRequest>(&guard::LIST_CONFIG_RESOURCES),
    api::<WriteTxnMarkersRequest>(&guard::WRITE_TXN_MARKERS),
    api::<DescribeProducersRequest>(&guard::DESCRIBE_PRODUCERS),
    api::<DescribeQuorumRequest>(&guard::DESCRIBE_QUORUM),
    api::<DescribeTopicPartitionsRequest>(&guard::DESCRIBE_TOPIC_PARTITIONS),
    api::<DescribeTransactionsRequest>(&guard::DESCRIBE_TRANSACTIONS),
    api::<DescribeUserScramCredentialsRequest>(&guard::DESCRIBE_USER_SCRAM_CREDENTIALS),
    api::<ElectLeadersRequest>(&guard::ELECT_LEADERS),
    api::<AlterPartitionReassignmentsRequest>(&guard::ALTER_PARTITION_REASSIGNMENTS),
    api::<ListPartitionReassignmentsRequest>(&guard::LIST_PARTITION_REASSIGNMENTS),
    api::<EndTxnRequest>(&guard::END_TXN),
    api::<FindCoordinatorRequest>(&guard::FIND_COORDINATOR),
    api::<HeartbeatRequest>(&guard::HEARTBEAT),
    api::<IncrementalAlterConfigsRequest>(&guard::INCREMENTAL_ALTER_CONFIGS),
    api::<InitProducerIdRequest>(&guard::INIT_PRODUCER_ID),
    api::<JoinGroupRequest>(&guard::JOIN_GROUP),
    api::<LeaveGroupRequest>(&guard::LEAVE_GROUP),
    api::<ListGroupsRequest>(&guard::LIST_GROUPS),
    api::<ListOffsetsRequest>(&guard::LIST_OFFSETS),
    api::<ListTransactionsRequest>(&guard::LIST_TRANSACTIONS),
    api::<MetadataRequest>(&guard::METADATA),
    api::<OffsetCommitRequest>(&guard::OFFSET_COMMIT),
    api::<OffsetDeleteRequest>(&guard::OFFSET_DELETE),
    api::<OffsetFetchRequest>(&guard::OFFSET_FETCH),
    api::<OffsetForLeaderEpochRequest>(&guard::OFFSET_FOR_LEADER_EPOCH),
    api::<SaslAuthenticateRequest>(&guard::SASL_AUTHENTICATE),
    api::<SaslHandshakeRequest>(&guard::SASL_HANDSHAKE),
    api::<ShareAcknowledgeRequest>(&guard::SHARE_ACKNOWLEDGE),
    api::<ShareFetchRequest>(&guard::SHARE_FETCH),
    api::<ShareGroupDescribeRequest>(&guard::SHARE_GROUP_DESCRIBE),
    api::<ShareGroupHeartbeatRequest>(&guard::SHARE_GROUP_HEARTBEAT),
    api::<AlterShareGroupOffsetsRequest>(&guard::ALTER_SHARE_GROUP_OFFSETS),
    api::<DeleteShareGroupOffsetsRequest>(&guard::DELETE_SHARE_GROUP_OFFSETS),
    api::<DescribeShareGroupOffsetsRequest>(&guard::DESCRIBE_SHARE_GROUP_OFFSETS),
    api::<SyncGroupRequest>(&guard::SYNC_GROUP),
    api::<TxnOffsetCommitRequest>(&guard::TXN_OFFSET_COMMIT),
];

fn request(frame: &[u8]) -> Option<()> {
    let wire::RequestHeader { api_key, version, correlation_id } =
        wire::RequestHeader::parse(frame).ok()?;
    let Api { layout, check, .. } = APIS.iter().find(|api| api.key == api_key)?;
    let is_flexible = version >= layout.first_flexible;
    let (client_id, body) = wire::RequestHeader::split(frame, is_flexible).ok()?;
    let mut rest = frame;
    let header = messages::RequestHeader::decode(&mut rest, 1 + i16::from(is_flexible)).unwrap();
    assert_eq!((header.correlation_id, header.client_id.as_deref()), (correlation_id, client_id));
    assert_eq!(rest.len(), body.len());

    let elements = layout.check(body, version, usize::MAX).ok();
    if let Some(elements @ 1..) = elements {
        let limit = elements - 1;
        assert!(elements <= body.len());
        assert_eq!(layout.check(body, version, limit), Err(Malformed::TooManyElements { limit }));
    }
    if elements.is_some_and(|it| it > MAX_ELEMENTS) {
        return None;
    }
    check(layout, body, version, elements)
}

/// A frame with this body.
pub fn frame(api: &Api, version: i16, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    let mut writer = Writer::new(&mut frame, false);
    writer.i16(api.key);
    writer.i16(version);
    writer.i32(7);
    writer.string("id");
    Writer::new(&mut frame, version >= api.layout.first_flexible).no_tags();
    [&frame, body].concat()
}

fn requests() -> Inputs {
    let (mut random, mut frames) = (StdRng::seed_from_u64(0), Vec::new());
    for (number, api) in APIS.iter().enumerate() {
        for version in api.layout.versions.clone() {
            // Produce and Fetch have parsers of their own, and get more.
            for _ in 0..if number < 2 { 8 } else { 2 } {
                let (body, _) = api.layout.generate(version, &mut || random.random());
                frames.push(frame(api, version, &body));
            }
        }
    }
    frames
}

/// The crate decodes what the guard has passed, and goes through the very same bytes.
fn guarded<R: Request>(
    layout: &Layout,
    body: &[u8],
    version: i16,
    elements: Option<usize>,
) -> Option<()> {
    let (elements, mut rest) = (elements?, body);
    // The guard leaves it to the crate to refuse null bytes.
    let is_null = |error: &dyn ToString| assert!(NULL_BYTES.contains(&&*error.to_string()));
    R::decode(&mut rest, version).inspect_err(|error| is_null(error)).ok()?;
    let used = &body[..body.len() - rest.len()];
    assert_eq!(layout.check(used, version, elements), Ok(elements));
    assert!(used.split_last().is_none_or(|(_, cut)| layout.check(cut, version, elements).is_err()));
    Some(())
}

/// The second is for an array of bytes, which the guard takes for bytes.
const NULL_BYTES: [&str; 2] =
    ["Data length is negative (-1)", "CompactArray length is negative (-1)"];

fn topic_ref(version: i16, name: &str, id: Uuid) -> TopicRef<'_> {
    if version >= 13 { TopicRef::Id(id) } else { TopicRef::Name(name) }
}

fn produced(_: &Layout, body: &[u8], version: i16, elements: Option<usize>) -> Option<()> {
    let ours = produce::Request::parse(body, version).ok();
    assert_eq!(ours.is_some(), elements.is_some());
    let ours = ours?;
    // The crate starts at version 3, which puts a transactional id in front.
    let newer = [if version < 3 { &[0xff, 0xff][..] } else { &[] }, body].concat();
    let theirs = ProduceRequest::decode(&mut &newer[..], version.max(3)).unwrap();
    assert_eq!(ours.transactional_id, theirs.transactional_id.as_ref().map(|it| it.as_str()));
    assert_eq!((ours.acks, ours.topics.clone().count()), (theirs.acks, theirs.topic_data.len()));
    let mut partition_count = 0;
    for (ours, theirs) in ours.topics.zip(&theirs.topic_data) {
        assert_eq!(ours.topic, topic_ref(version, &theirs.name, theirs.topic_id));
        let expected = theirs.partition_data.iter().map(|it| (it.index, it.records.as_deref()));
        assert!(ours.partitions.clone().map(|it| (it.index, it.records)).eq(expected));
        for partition in ours.partitions {
            assert_eq!(&body[partition.range], partition.records.unwrap_or_default());
            partition_count += 1;
        }
    }
    assert_eq!(ours.partition_count, partition_count);
    Some(())
}

fn fetched(_: &Layout, body: &[u8], version: i16, elements: Option<usize>) -> Option<()> {
    let ours = fetch::Request::parse(body, version);
    if !matches!(ours, Err(Malformed::IsolationLevel(_))) {
        assert_eq!(ours.is_ok(), elements.is_some());
    }
    let ours = ours.ok()?;
    let topics = Vec::from_iter(ours.topics.map(|it| (it.topic, Vec::from_iter(it.partitions))));
    let forgotten = ours.forgotten.into_iter().flatten();
    let forgotten = Vec::from_iter(forgotten.map(|it| (it.topic, Vec::from_iter(it.partitions))));
    assert_eq!(ours.partition_count, topics.iter().map(|it| it.1.len()).sum::<usize>());
    let in_forgotten: usize = forgotten.iter().map(|it| 1 + it.1.len()).sum();
    let tags = elements?.checked_sub(topics.len() + ours.partition_count + in_forgotten).unwrap();
    if tags > 0 {
        // The crate ignores the size of a tag that it knows, and would then trust unchecked counts.
        return Some(());
    }

    let theirs = FetchRequest::decode(&mut &*body, version).unwrap();
    assert_eq!(
        [ours.max_wait_ms, ours.min_bytes, ours.max_bytes, ours.session_id, ours.session_epoch],
        [
            theirs.max_wait_ms,
            theirs.min_bytes,
            theirs.max_bytes,
            theirs.session_id,
            theirs.session_epoch
        ]
    );
    assert_eq!(i8::from(ours.isolation == Isolation::Committed), theirs.isolation_level);
    let partition = |it: &fetch_request::FetchPartition| fetch::Partition {
        index: it.partition,
        current_leader_epoch: it.current_leader_epoch,
        offset: it.fetch_offset,
        max_bytes: it.partition_max_bytes,
    };
    assert!(topics.into_iter().eq(theirs.topics.iter().map(|it| {
        (topic_ref(version, &it.topic, it.topic_id), it.partitions.iter().map(partition).collect())
    })));
    let expected = theirs.forgotten_topics_data.iter();
    let expected =
        expected.map(|it| (topic_ref(version, &it.topic, it.topic_id), it.partitions.clone()));
    assert!(forgotten.into_iter().eq(expected));
    Some(())
}

fn placement_reply(placed: &[(i32, Placement)]) -> Vec<u8> {
    let mut reply = (placed.len() as i32).to_be_bytes().to_vec();
    placed.iter().for_each(|&(partition, it)| placement::encode(partition, it, &mut reply));
    reply
}

fn placements(reply: &[u8]) -> Option<()> {
    assert!(reply.starts_with(&placement_reply(&placement::decode(reply).ok()?)));
    Some(())
}

fn placement_replies() -> Inputs {
    let one = Placement { local_bytes: 1, remote_bytes: 2, lag_bytes: 3, lag_offsets: 4 };
    vec![placement_reply(&[(0, one), (5, one)])]
}

fn client_reply(error_code: i16, all: &[ClientStats]) -> Vec<u8> {
    let mut reply = Vec::new();
    clients::encode_head(error_code, all.len(), &mut reply);
    all.iter().for_each(|client| clients::encode(client, &mut reply));
    reply
}

/// A host that is no address is read as none, so only the second encoding has to be stable.
fn connections(reply: &[u8]) -> Option<()> {
    let again = |reply: &[u8]| clients::decode(reply).map(|(code, all)| client_reply(code, &all));
    let once = again(reply).ok()?;
    assert_eq!(again(&once).unwrap(), once);
    Some(())
}

fn connection_replies() -> Inputs {
    let (age, idle, throttled, traffic) = Default::default();
    let (user, client_id, host) = ("ann".into(), "app".into(), Some([127, 0, 0, 1].into()));
    let one = ClientStats { number: 1, user, client_id, host, age, idle, throttled, traffic };
    vec![client_reply(0, &[one])]
}

fn histograms(reply: &[u8]) -> Option<()> {
    let (decoded, mut again) = (stages::decode(reply).ok()??, Vec::new());
    // Counts saturate, and then no longer add up.
    if STAGES.iter().all(|&stage| decoded.of(stage).len() < u64::MAX) {
        stages::encode(&decoded, &mut again);
        let back = stages::decode(&again).unwrap().unwrap();
        assert_eq!(back.counters(), decoded.counters());
        assert!(
            STAGES.iter().all(|&it| back.of(it).iter_recorded().eq(decoded.of(it).iter_recorded()))
        );
    }
    Some(())
}

fn stages_replies() -> Inputs {
    let (mut recorded, mut reply) = (Stages::default(), Vec::new());
    for (stage, ms) in STAGES.into_iter().zip([0, 1, 70, 5000]) {
        recorded.record(stage, std::time::Duration::from_millis(ms), ms + 1);
    }
    stages::encode(&recorded, &mut reply);
    vec![reply]
}
