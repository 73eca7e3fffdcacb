//! Everyday requests with sensible defaults, and one-line calls that make them.

use bytes::Bytes;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, FetchRequest, FetchResponse, FindCoordinatorRequest,
    InitProducerIdRequest, ListOffsetsRequest, MetadataRequest, ProduceRequest, ProduceResponse,
    alter_client_quotas_request,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::batch::{Batch, Producer, Record};
use super::{Connection, PATIENCE};

// The versions used where the version is not the point: the newest that name topics.
pub const PRODUCE: i16 = 12;
pub const FETCH: i16 = 12;
pub const LIST_OFFSETS: i16 = 10;
pub const METADATA: i16 = 13;
pub const CREATE_TOPICS: i16 = 7;
pub const DELETE_TOPICS: i16 = 5;

pub const ACKS_ALL: i16 = -1;

// The special times of ListOffsets.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
pub const MAX_TIMESTAMP: i64 = -3;

pub const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;

#[derive(Clone, Debug)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
}

/// Converts to any of `kafka-protocol`'s string types.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// The one element of a list.
#[track_caller]
pub fn only<T: std::fmt::Debug>(mut list: Vec<T>) -> T {
    assert_eq!(list.len(), 1, "{list:?}");
    list.remove(0)
}

pub fn new_topic(name: &str, partitions: i32, settings: &[(&str, &str)]) -> CreatableTopic {
    let settings = settings.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(settings.collect())
}

/// Sets or removes one quota of the entity with these parts.
pub fn quota(
    parts: &[(&str, Option<&str>)],
    key: &str,
    value: Option<f64>,
) -> alter_client_quotas_request::EntryData {
    use alter_client_quotas_request::{EntityData, EntryData, OpData};
    let part = |&(kind, name): &(&str, Option<&str>)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    };
    let op = OpData::default().with_key(text(key)).with_remove(value.is_none());
    EntryData::default()
        .with_entity(parts.iter().map(part).collect())
        .with_ops(vec![op.with_value(value.unwrap_or_default())])
}

pub fn metadata_request(name: &str, allow_creation: bool) -> MetadataRequest {
    MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(name)))]))
        .with_allow_auto_topic_creation(allow_creation)
}

/// A Produce with `acks=all` of the given bytes to each given partition.
pub fn produce_request(
    topic: &Topic,
    partitions: impl IntoIterator<Item = (i32, Vec<u8>)>,
) -> ProduceRequest {
    let partitions = partitions.into_iter().map(|(index, records)| {
        PartitionProduceData::default().with_index(index).with_records(Some(records.into()))
    });
    let topic = TopicProduceData::default()
        .with_name(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partition_data(partitions.collect());
    ProduceRequest::default()
        .with_acks(ACKS_ALL)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(vec![topic])
}

/// A Fetch that does not wait, from the given offset of each given partition.
pub fn fetch_request(topic: &Topic, offsets: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partitions = offsets.into_iter().map(|(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    });
    let topic = FetchTopic::default()
        .with_topic(text(&topic.name))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect());
    FetchRequest::default().with_max_bytes(50 << 20).with_topics(vec![topic])
}

/// Makes a fetch wait for data for longer than a test waits for a reply, so that any reply shows
/// that something other than the time-out caused it.
pub fn long_poll(request: FetchRequest) -> FetchRequest {
    request.with_min_bytes(1).with_max_wait_ms(2 * TIMEOUT_MS)
}

pub fn list_offsets_request(topic: &Topic, partition: i32, time_ms: i64) -> ListOffsetsRequest {
    let partition =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(time_ms);
    let topic =
        ListOffsetsTopic::default().with_name(text(&topic.name)).with_partitions(vec![partition]);
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}

/// The result for the only partition of a Produce.
#[track_caller]
pub fn produced(response: ProduceResponse) -> PartitionProduceResponse {
    only(only(response.responses).partition_responses)
}

/// The result for the only partition of a Fetch.
#[track_caller]
pub fn fetched(response: FetchResponse) -> PartitionData {
    assert_eq!(response.error_code, 0);
    only(only(response.responses).partitions)
}

/// The batches of a fetch that must have succeeded.
#[track_caller]
pub fn batches(partition: &PartitionData) -> Vec<Batch> {
    assert_eq!(partition.error_code, 0);
    Batch::decode_all(partition.records.as_ref().map(Bytes::as_ref).expect("null records"))
}

impl Connection {
    pub fn create_topic(&mut self, topic: CreatableTopic) -> CreatableTopicResult {
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        only(self.call(CREATE_TOPICS, &request).topics)
    }

    /// Returns the error code.
    pub fn delete_topic(&mut self, name: &str) -> i16 {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name)])
            .with_timeout_ms(TIMEOUT_MS);
        only(self.call(DELETE_TOPICS, &request).responses).error_code
    }

    /// A topic's metadata. Does not create it.
    pub fn describe(&mut self, name: &str) -> MetadataResponseTopic {
        only(self.call(METADATA, &metadata_request(name, false)).topics)
    }

    /// A new idempotent producer, at sequence 0.
    pub fn init_producer(&mut self) -> Producer {
        let response = self.call(5, &InitProducerIdRequest::default().with_transactional_id(None));
        assert_eq!(response.error_code, 0);
        Producer { id: response.producer_id.0, epoch: response.producer_epoch, sequence: 0 }
    }

    /// Writes one record to partition 0 in a transaction, and leaves that open.
    pub fn open_transaction(&mut self, id: &str, topic: &Topic, timeout_ms: i32) -> Producer {
        self.call(1, &FindCoordinatorRequest::default().with_key(text(id)).with_key_type(1));
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text(id)));
        let begun = self.call(5, &request.with_transaction_timeout_ms(timeout_ms));
        assert_eq!(begun.error_code, 0);
        let producer =
            Producer { id: begun.producer_id.0, epoch: begun.producer_epoch, sequence: 0 };
        let batch = Batch { is_transactional: true, ..Batch::of(1).by(producer) };
        let request =
            produce_request(topic, [(0, batch.encode())]).with_transactional_id(Some(text(id)));
        assert_eq!(produced(self.call(PRODUCE, &request)).error_code, 0);
        producer
    }

    pub fn produce(
        &mut self,
        topic: &Topic,
        partition: i32,
        records: Vec<u8>,
    ) -> PartitionProduceResponse {
        produced(self.call(PRODUCE, &produce_request(topic, [(partition, records)])))
    }

    /// Produces a batch that must be accepted, and returns its base offset.
    #[track_caller]
    pub fn append(&mut self, topic: &Topic, partition: i32, batch: &Batch) -> i64 {
        let result = self.produce(topic, partition, batch.encode());
        assert_eq!(result.error_code, 0, "{result:?}");
        result.base_offset
    }

    pub fn fetch(&mut self, topic: &Topic, partition: i32, offset: i64) -> PartitionData {
        fetched(self.call(FETCH, &fetch_request(topic, [(partition, offset)])))
    }

    /// Every record of a partition, with its offset.
    pub fn read_all(&mut self, topic: &Topic, partition: i32) -> Vec<(i64, Record)> {
        let (mut records, mut offset) = (Vec::new(), 0);
        loop {
            let data = self.fetch(topic, partition, offset);
            let batches = batches(&data);
            if batches.is_empty() {
                assert_eq!(offset, data.high_watermark, "an empty fetch before the end");
                return records;
            }
            for batch in batches {
                assert!(batch.base_offset >= offset, "offsets go backwards");
                offset = batch.base_offset + i64::from(batch.last_offset_delta) + 1;
                // A marker of no producer only takes a consumer over a gap.
                if !batch.is_transactional || batch.producer.id >= 0 {
                    records.extend((batch.base_offset..).zip(batch.records));
                }
            }
        }
    }

    pub fn list_offset(
        &mut self,
        topic: &Topic,
        partition: i32,
        time_ms: i64,
    ) -> ListOffsetsPartitionResponse {
        let response = self.call(LIST_OFFSETS, &list_offsets_request(topic, partition, time_ms));
        only(only(response.topics).partitions)
    }

    #[track_caller]
    pub fn end_offset(&mut self, topic: &Topic, partition: i32) -> i64 {
        let result = self.list_offset(topic, partition, LATEST);
        assert_eq!(result.error_code, 0);
        result.offset
    }
}
