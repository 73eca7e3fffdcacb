//! Produce: a request that borrows its records, and a response written as results arrive.
//!
//! Versions 0 to 2 carry an older record format. They are here so that they can be refused in a
//! reply that their client can read.

use std::ops::{Range, RangeInclusive};

use super::array::Element;
use super::hints::{self, LeaderHint, NodeEndpoint};
use super::topics::{TopicsWriter, read_topics};
use super::{Array, Malformed, Reader, Topic, TopicRef, Writer};

pub const VERSIONS: RangeInclusive<i16> = 0..=13;
pub const FIRST_FLEXIBLE: i16 = 9;
const FIRST_VERSION_WITH_HINTS: i16 = 10;

#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub transactional_id: Option<&'a str>,
    pub acks: i16,
    pub topics: Array<'a, Topic<'a, Partition<'a>>>,
    /// The partitions of all topics together.
    pub partition_count: usize,
}

#[derive(Clone, Debug)]
pub struct Partition<'a> {
    pub index: i32,
    pub records: Option<&'a [u8]>,
    /// Where `records` lies in the body. Empty when they are null.
    pub range: Range<usize>,
}

impl<'a> Request<'a> {
    /// Checks the whole layout of `body`, but does not look inside the records.
    #[inline(always)]
    pub fn parse(body: &'a [u8], version: i16) -> Result<Self, Malformed> {
        if !VERSIONS.contains(&version) {
            return Err(Malformed::Version(version));
        }
        let mut reader = Reader::new(body, version >= FIRST_FLEXIBLE);
        let transactional_id = if version >= 3 { reader.nullable_string()? } else { None };
        let acks = reader.i16()?;
        let _replication_timeout_ms = reader.i32()?;
        let (topics, partition_count) = read_topics(&mut reader, version)?;
        reader.skip_tags()?;
        Ok(Self { transactional_id, acks, topics, partition_count })
    }
}

impl<'a> Element<'a> for Partition<'a> {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>, _version: i16) -> Result<Self, Malformed> {
        let index = reader.i32()?;
        let records = reader.nullable_bytes()?;
        let end = reader.position();
        reader.skip_tags()?;
        Ok(Self { index, records, range: end - records.map_or(0, <[u8]>::len)..end })
    }
}

/// What became of one partition's records. An offset or time that does not apply is -1.
#[derive(Clone, Copy, Debug)]
pub struct PartitionResult<'a> {
    pub index: i32,
    pub error_code: i16,
    pub base_offset: i64,
    pub append_time_ms: i64,
    pub log_start_offset: i64,
    pub error_message: Option<&'a str>,
    /// The places in the batch of the records that the error is about.
    pub bad_records: &'a [i32],
    pub leader: Option<LeaderHint>,
}

/// Appends a response body to a vector: each topic, followed by each of its partitions.
#[derive(Debug)]
#[must_use = "the response is incomplete until `finish`"]
pub struct Response<'a> {
    topics: TopicsWriter<'a>,
    version: i16,
}

impl<'a> Response<'a> {
    pub fn begin(out: &'a mut Vec<u8>, version: i16, topic_count: usize) -> Self {
        let writer = Writer::new(out, version >= FIRST_FLEXIBLE);
        Self { topics: TopicsWriter::begin(writer, topic_count), version }
    }

    pub fn topic(&mut self, topic: TopicRef<'_>, partition_count: usize) {
        self.topics.topic(topic, partition_count);
    }

    #[inline(always)]
    pub fn partition(&mut self, result: PartitionResult<'_>) {
        self.topics.partition(|writer| {
            writer.i32(result.index);
            writer.i16(result.error_code);
            writer.i64(result.base_offset);
            if self.version >= 2 {
                writer.i64(result.append_time_ms);
            }
            if self.version >= 5 {
                writer.i64(result.log_start_offset);
            }
            if self.version >= 8 {
                writer.count(result.bad_records.len());
                for &place in result.bad_records {
                    writer.i32(place);
                    writer.nullable_string(None); // the partition's message holds for each
                    writer.no_tags();
                }
                writer.nullable_string(result.error_message);
            }
            hints::write_leader(
                writer,
                0,
                result.leader.filter(|_| self.version >= FIRST_VERSION_WITH_HINTS),
            );
        });
    }

    pub fn finish(self, endpoints: &[NodeEndpoint]) {
        let mut writer = self.topics.finish();
        if self.version >= 1 {
            writer.i32(0); // throttle time
        }
        hints::write_endpoints(
            &mut writer,
            if self.version >= FIRST_VERSION_WITH_HINTS { endpoints } else { &[] },
        );
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::produce_response::{
        BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
    };
    use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

    use super::*;
    use crate::kafka::wire::testing::{Random, encode, for_each_case, topic_ref};

    /// `kafka-protocol` starts at version 3.
    const CRATE_VERSIONS: RangeInclusive<i16> = 3..=*VERSIONS.end();

    fn request(random: &mut Random) -> ProduceRequest {
        let partition = |random: &mut Random| {
            PartitionProduceData::default()
                .with_index(random.any())
                .with_records(random.maybe(Random::bytes))
                .with_unknown_tagged_fields(random.tags())
        };
        let topic = |random: &mut Random| {
            TopicProduceData::default()
                .with_name(random.text())
                .with_topic_id(random.uuid())
                .with_partition_data(random.list(partition))
                .with_unknown_tagged_fields(random.tags())
        };
        ProduceRequest::default()
            .with_transactional_id(random.maybe(Random::text))
            .with_acks(random.any())
            .with_timeout_ms(random.any())
            .with_topic_data(random.list(topic))
            .with_unknown_tagged_fields(random.tags())
    }

    fn assert_parses_as(body: &[u8], version: i16, sent: &ProduceRequest) {
        let parsed = Request::parse(body, version).unwrap();
        assert_eq!(parsed.acks, sent.acks);

        assert_eq!(parsed.topics.clone().count(), sent.topic_data.len());
        let mut partition_count = 0;
        for (topic, sent) in parsed.topics.zip(&sent.topic_data) {
            assert_eq!(topic.topic, topic_ref(version, &sent.name, sent.topic_id));
            assert_eq!(topic.partitions.len(), sent.partition_data.len());
            for (partition, sent) in topic.partitions.zip(&sent.partition_data) {
                assert_eq!(partition.index, sent.index);
                assert_eq!(partition.records, sent.records.as_deref());
                assert_eq!(&body[partition.range], partition.records.unwrap_or_default());
                partition_count += 1;
            }
        }
        assert_eq!(parsed.partition_count, partition_count);
    }

    #[test]
    fn reads_what_kafka_protocol_writes() {
        for_each_case(CRATE_VERSIONS, |random, version| {
            let sent = request(random);
            assert_parses_as(&encode(&sent, version), version, &sent);
        });
    }

    #[test]
    fn the_oldest_requests_are_version_3_without_the_transactional_id() {
        for_each_case(0..=2, |random, version| {
            let sent = request(random).with_transactional_id(None);
            assert_parses_as(&encode(&sent, 3)[2..], version, &sent);
        });
    }

    #[test]
    fn a_damaged_request_is_refused_or_iterates_to_its_end() {
        for_each_case(CRATE_VERSIONS, |random, version| {
            let body = encode(&request(random), version);
            assert!(Request::parse(random.prefix(&body), version).is_err());
            if let Ok(parsed) = Request::parse(&random.mutate(&body), version) {
                let partitions = parsed.topics.flat_map(|topic| topic.partitions);
                assert_eq!(partitions.count(), parsed.partition_count);
            }
        });
    }

    fn write(response: &ProduceResponse, version: i16) -> Vec<u8> {
        let mut out = Vec::new();
        let mut writer = Response::begin(&mut out, version, response.responses.len());
        for topic in &response.responses {
            let partitions = &topic.partition_responses;
            writer.topic(topic_ref(version, &topic.name, topic.topic_id), partitions.len());
            for partition in partitions {
                let bad_records: Vec<_> =
                    partition.record_errors.iter().map(|it| it.batch_index).collect();
                writer.partition(PartitionResult {
                    bad_records: &bad_records,
                    index: partition.index,
                    error_code: partition.error_code,
                    base_offset: partition.base_offset,
                    append_time_ms: partition.log_append_time_ms,
                    log_start_offset: partition.log_start_offset,
                    error_message: partition.error_message.as_deref(),
                    leader: None,
                });
            }
        }
        writer.finish(&[]);
        out
    }

    #[test]
    fn writes_the_same_bytes_as_kafka_protocol() {
        let partition = |random: &mut Random| {
            PartitionProduceResponse::default()
                .with_index(random.any())
                .with_error_code(random.any())
                .with_base_offset(random.any())
                .with_log_append_time_ms(random.any())
                .with_log_start_offset(random.any())
                .with_record_errors(random.list(|random| {
                    BatchIndexAndErrorMessage::default().with_batch_index(random.any())
                }))
                .with_error_message(random.maybe(Random::text))
        };
        let topic = |random: &mut Random| {
            TopicProduceResponse::default()
                .with_name(random.text())
                .with_topic_id(random.uuid())
                .with_partition_responses(random.list(partition))
        };
        for_each_case(CRATE_VERSIONS, |random, version| {
            let response = ProduceResponse::default().with_responses(random.list(topic));
            assert_eq!(write(&response, version), encode(&response, version));
        });
    }

    #[test]
    fn the_oldest_responses_lack_the_append_time_and_then_the_throttle_time() {
        let refusal = PartitionProduceResponse::default().with_error_code(35).with_base_offset(-1);
        let topic = TopicProduceResponse::default().with_partition_responses(vec![refusal]);
        let response = ProduceResponse::default().with_responses(vec![topic]);
        let v3 = encode(&response, 3);
        let up_to_base_offset = &v3[..v3.len() - 8 - 4];
        assert_eq!(write(&response, 2), v3);
        assert_eq!(write(&response, 1), [up_to_base_offset, &[0; 4]].concat());
        assert_eq!(write(&response, 0), up_to_base_offset);
    }
}
