//! A Kafka client on the simulated network.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::broker::{Broker, new_world};
use crate::base::limits::Limits;
use crate::format::batch::{self, BatchBuilder, Codec, RecordReader, Sequence};
use crate::io::Socket;
use crate::io::sim::{START_UNIX_MS, World};

use crate::kafka::wire::nodes;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use std::ops::Range;

pub const STORAGE_ERROR: i16 = 56;

pub struct Client {
    world: World,
    pub socket: Socket,
    pub id: &'static str,
}

/// What one fetch brought.
#[derive(Debug, Default)]
pub struct Fetched {
    pub error: i16,
    pub end: i64,
    pub next: i64,
    pub records: Vec<(i64, Vec<u8>)>,
}

/// The last versions that name topics.
pub fn version<R: Request>() -> i16 {
    match ApiKey::try_from(R::KEY).unwrap() {
        ApiKey::Produce | ApiKey::Fetch => 12,
        ApiKey::FindCoordinator | ApiKey::CreatePartitions | ApiKey::ApiVersions => 3,
        ApiKey::Heartbeat => 4,
        ApiKey::ShareFetch | ApiKey::ShareAcknowledge => 2,
        ApiKey::ShareGroupHeartbeat | ApiKey::DescribeShareGroupOffsets => 1,
        ApiKey::AlterShareGroupOffsets | ApiKey::DeleteShareGroupOffsets => 0,
        ApiKey::AlterClientQuotas | ApiKey::DescribeClientQuotas => 1,
        ApiKey::DescribeProducers | ApiKey::ListPartitionReassignments => 0,
        ApiKey::AlterPartitionReassignments => 1,
        ApiKey::DescribeQuorum | ApiKey::ElectLeaders => 2,
        ApiKey::DeleteGroups | ApiKey::DeleteRecords | ApiKey::OffsetForLeaderEpoch => 2,
        ApiKey::IncrementalAlterConfigs | ApiKey::ConsumerGroupHeartbeat => 1,
        ApiKey::ListOffsets | ApiKey::OffsetCommit | ApiKey::Metadata => 9,
        _ => 5,
    }
}

/// A broker of one shard with topics named "0", "1" and so on, and a client of it.
pub fn start(limits: Limits, topics: usize) -> (World, Broker, Client) {
    let world = new_world(1);
    let (mut broker, client) = (Broker::start(&world, 1, limits).unwrap(), Client::connect(&world));
    for topic in 0..topics {
        assert_eq!(client.create(&mut broker, &topic.to_string(), 1, &[]), Some(0));
    }
    world.state().disk.history.clear();
    (world, broker, client)
}

pub fn name(topic: &str) -> TopicName {
    TopicName(topic.to_string().into())
}

pub fn frame<R: Request>(request: &R) -> Vec<u8> {
    frame_as(request, version::<R>(), "")
}

pub fn frame_as<R: Request>(request: &R, version: i16, client_id: &'static str) -> Vec<u8> {
    let mut frame = vec![0; 4];
    let header =
        RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let header = header.with_client_id(Some(client_id.into()));
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    let size = frame.len() as i32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    frame
}

pub fn create_request(
    topic: &str,
    partitions: i32,
    settings: impl IntoIterator<Item = (&'static str, String)>,
) -> CreateTopicsRequest {
    let setting = |(name, value): (&'static str, String)| {
        CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
    };
    let topic = CreatableTopic::default()
        .with_name(name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(settings.into_iter().map(setting).collect());
    CreateTopicsRequest::default().with_topics(vec![topic])
}

pub fn produce_request(
    topic: &str,
    partition: i32,
    acks: i16,
    values: &[Vec<u8>],
    sequence: Option<Sequence>,
) -> ProduceRequest {
    let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
    values.iter().for_each(|value| builder.push(START_UNIX_MS, None, Some(value), &[]));
    builder.finish(sequence, &mut batch).unwrap();
    batch_request(topic, partition, acks, batch)
}

pub fn batch_request(topic: &str, partition: i32, acks: i16, batch: Vec<u8>) -> ProduceRequest {
    let data =
        PartitionProduceData::default().with_index(partition).with_records(Some(batch.into()));
    let topic = TopicProduceData::default().with_name(name(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(acks).with_topic_data(vec![topic])
}

pub fn fetch_request(topic: &str, partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(i32::MAX);
    FetchRequest::default().with_topics(vec![
        FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition]),
    ])
}

pub fn seek_request(topic: &str, partition: i32, unix_ms: i64) -> ListOffsetsRequest {
    let asked =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(unix_ms);
    let topic = ListOffsetsTopic::default().with_name(name(topic)).with_partitions(vec![asked]);
    ListOffsetsRequest::default().with_topics(vec![topic])
}

/// Commits `offset` for the first `partitions` of a topic, as a consumer that is no member.
pub fn commit_request(
    group: &str,
    topic: &str,
    partitions: i32,
    offset: i64,
    metadata_bytes: usize,
) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default()
        .with_committed_offset(offset)
        .with_committed_metadata(Some("m".repeat(metadata_bytes).into()));
    let partitions = (0..partitions).map(|index| partition.clone().with_partition_index(index));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(topic))
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default()
        .with_group_id(GroupId(group.to_string().into()))
        .with_topics(vec![topic])
}

/// Moves these partitions to the brokers, or calls their move off.
pub fn move_request(
    topic: &str,
    partitions: Range<i32>,
    brokers: Option<&[i32]>,
) -> AlterPartitionReassignmentsRequest {
    let moved = ReassignablePartition::default()
        .with_replicas(brokers.map(|it| it.iter().map(|&id| id.into()).collect()));
    let partitions = partitions.map(|index| moved.clone().with_partition_index(index));
    AlterPartitionReassignmentsRequest::default().with_topics(vec![
        ReassignableTopic::default().with_name(name(topic)).with_partitions(partitions.collect()),
    ])
}

/// The base offset, or the error.
pub fn produced(response: &ProduceResponse) -> Result<i64, i16> {
    let partition = &response.responses[0].partition_responses[0];
    if partition.error_code == 0 { Ok(partition.base_offset) } else { Err(partition.error_code) }
}

pub fn fetched(response: &FetchResponse, offset: i64) -> Fetched {
    let partition = &response.responses[0].partitions[0];
    let mut fetched = Fetched {
        error: partition.error_code,
        end: partition.high_watermark,
        next: offset,
        records: Vec::new(),
    };
    let mut reader = RecordReader::new();
    for batch in batch::batches(partition.records.as_ref().unwrap()).map(Result::unwrap) {
        let records = reader
            .read(batch)
            .unwrap()
            .map(Result::unwrap)
            .filter(|record| record.offset >= offset && !batch.header.is_control());
        fetched
            .records
            .extend(records.map(|record| (record.offset, record.value.unwrap().to_vec())));
        fetched.next = batch.next_offset();
    }
    fetched
}

/// Methods that wait give `None` if the machine stops first.
impl Client {
    pub fn connect(world: &World) -> Self {
        Self { world: world.clone(), socket: world.state().network.connect(), id: "" }
    }

    pub fn send<R: Request>(&self, request: &R) {
        self.send_as(request, version::<R>());
    }

    pub fn send_as(&self, request: &impl Request, version: i16) {
        self.world.state().network.send(self.socket, &frame_as(request, version, self.id));
    }

    /// keelmq's own request about the nodes.
    pub fn send_operation(&self, request: &nodes::Request) {
        let header = [&nodes::KEY.to_be_bytes()[..], &[0; 8]].concat();
        let frame = postcard::to_extend(request, header).unwrap();
        self.world
            .state()
            .network
            .send(self.socket, &[&(frame.len() as i32).to_be_bytes(), &frame[..]].concat());
    }

    pub fn take_operation_reply(&self) -> nodes::Response {
        let frame = std::mem::take(self.world.state().network.received(self.socket));
        nodes::decode_response(&frame[8..]).unwrap().1
    }

    pub fn has_reply(&self) -> bool {
        let mut state = self.world.state();
        let mut received = state.network.received(self.socket).as_slice();
        received.try_get_i32().is_ok_and(|size| size as usize <= received.len())
    }

    pub fn take_reply<R: Request>(&self) -> Option<R::Response> {
        self.take_reply_as::<R>(version::<R>())
    }

    pub fn take_reply_as<R: Request>(&self, version: i16) -> Option<R::Response> {
        let mut state = self.has_reply().then(|| self.world.state())?;
        let received = state.network.received(self.socket);
        let size = received.as_slice().get_i32() as usize;
        let mut frame = Bytes::copy_from_slice(&received[4..4 + size]);
        received.drain(..4 + size);
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        Some(R::Response::decode(&mut frame, version).unwrap())
    }

    pub fn reply<R: Request>(&self, broker: &mut Broker) -> Option<R::Response> {
        broker.run_until(|_| self.has_reply()).then(|| self.take_reply::<R>())?
    }

    pub fn call<R: Request>(&self, broker: &mut Broker, request: &R) -> Option<R::Response> {
        self.send(request);
        self.reply::<R>(broker)
    }

    pub fn call_as<R: Request>(
        &self,
        broker: &mut Broker,
        request: &R,
        version: i16,
    ) -> Option<R::Response> {
        self.send_as(request, version);
        broker.run_until(|_| self.has_reply()).then(|| self.take_reply_as::<R>(version))?
    }

    pub fn has_ended(&self) -> bool {
        self.world.state().network.has_ended(self.socket)
    }

    pub fn close(&self) {
        self.world.state().network.close(self.socket);
    }

    pub fn create(
        &self,
        broker: &mut Broker,
        topic: &str,
        partitions: i32,
        settings: &[(&'static str, &'static str)],
    ) -> Option<i16> {
        let settings = settings.iter().map(|&(name, value)| (name, value.into()));
        Some(self.call(broker, &create_request(topic, partitions, settings))?.topics[0].error_code)
    }

    pub fn send_delete(&self, topic: &str) {
        self.send(&DeleteTopicsRequest::default().with_topic_names(vec![name(topic)]));
    }

    pub fn produce(&self, broker: &mut Broker, topic: &str, value: &[u8]) -> Result<i64, i16> {
        produced(
            &self.call(broker, &produce_request(topic, 0, -1, &[value.to_vec()], None)).unwrap(),
        )
    }

    pub fn fetch(
        &self,
        broker: &mut Broker,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Option<Fetched> {
        Some(fetched(&self.call(broker, &fetch_request(topic, partition, offset))?, offset))
    }

    /// Reads a partition from its start, up to its end or the first error.
    pub fn read_all(&self, broker: &mut Broker, topic: &str, partition: i32) -> Option<Fetched> {
        let mut all = Fetched::default();
        loop {
            let Fetched { error, end, next, records } =
                self.fetch(broker, topic, partition, all.next)?;
            (all.error, all.end, all.next) = (error, end, next);
            all.records.extend(records);
            if error != 0 || next == end {
                return Some(all);
            }
        }
    }
}
