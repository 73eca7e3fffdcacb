//! Fetch: a request read in place, and a response that leaves gaps for the records.
//!
//! The records never enter the response's vector. The caller sends them from where they are, with
//! a vectored write, at the positions that [`Response::partition`] returns.

use std::ops::RangeInclusive;

use super::array::Element;
use super::hints::{self, LeaderHint, NodeEndpoint};
use super::topics::{FIRST_VERSION_WITH_IDS, TopicsWriter, read_topics};
use super::{Array, Malformed, Reader, Topic, TopicRef, Writer};
use crate::base::position::Offset;
use crate::replica::Isolation;

pub const VERSIONS: RangeInclusive<i16> = 4..=18;
pub const FIRST_FLEXIBLE: i16 = 12;

/// What a consumer asks for. Fields that only a replica sets are checked and dropped.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub isolation: Isolation,
    /// Whether this version names topics by their ids.
    pub uses_ids: bool,
    pub session_id: i32,
    /// -1 or 0 when the request lists all of its partitions.
    pub session_epoch: i32,
    pub topics: Array<'a, Topic<'a, Partition>>,
    /// The partitions of all topics together.
    pub partition_count: usize,
    /// Partitions that leave the session.
    pub forgotten: Option<Array<'a, Topic<'a, i32>>>,
    /// The consumer's, or empty.
    pub rack: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub index: i32,
    /// -1 when the client does not know it.
    pub current_leader_epoch: i32,
    pub offset: i64,
    pub max_bytes: i32,
}

impl<'a> Request<'a> {
    /// Checks the whole layout of `body`.
    pub fn parse(body: &'a [u8], version: i16) -> Result<Self, Malformed> {
        if !VERSIONS.contains(&version) {
            return Err(Malformed::Version(version));
        }
        let mut reader = Reader::new(body, version >= FIRST_FLEXIBLE);
        if version <= 14 {
            let _replica_id = reader.i32()?;
        }
        let (max_wait_ms, min_bytes, max_bytes) = (reader.i32()?, reader.i32()?, reader.i32()?);
        let isolation = match reader.i8()? {
            0 => Isolation::Uncommitted,
            1 => Isolation::Committed,
            level => return Err(Malformed::IsolationLevel(level)),
        };
        let (session_id, session_epoch) =
            if version >= 7 { (reader.i32()?, reader.i32()?) } else { (0, -1) };
        let (topics, partition_count) = read_topics(&mut reader, version)?;
        let forgotten = (version >= 7).then(|| read_topics(&mut reader, version)).transpose()?;
        let rack = if version >= 11 { reader.string()? } else { "" };
        reader.skip_tags()?;
        Ok(Self {
            max_wait_ms,
            min_bytes,
            max_bytes,
            isolation,
            uses_ids: version >= FIRST_VERSION_WITH_IDS,
            session_id,
            session_epoch,
            topics,
            partition_count,
            forgotten: forgotten.map(|(topics, _)| topics),
            rack,
        })
    }
}

impl Element<'_> for Partition {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, Malformed> {
        let index = reader.i32()?;
        let current_leader_epoch = if version >= 9 { reader.i32()? } else { -1 };
        let offset = reader.i64()?;
        if version >= 12 {
            let _last_fetched_epoch = reader.i32()?;
        }
        if version >= 5 {
            let _replica_log_start = reader.i64()?;
        }
        let max_bytes = reader.i32()?;
        reader.skip_tags()?;
        Ok(Self { index, current_leader_epoch, offset, max_bytes })
    }
}

impl Element<'_> for i32 {
    fn read(reader: &mut Reader<'_>, _version: i16) -> Result<Self, Malformed> {
        reader.i32()
    }
}

/// What was found in one partition. An offset that is unknown is -1.
#[derive(Clone, Copy, Debug)]
pub struct PartitionResult<'a> {
    pub index: i32,
    pub error_code: i16,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    /// Each a producer id and a first offset.
    pub aborted: &'a [(i64, Offset)],
    pub records_bytes: usize,
    /// The follower that the consumer should read from instead.
    pub preferred_replica: Option<i32>,
    pub leader: Option<LeaderHint>,
}

/// Appends a response body to a vector: each topic, followed by each of its partitions.
#[derive(Debug)]
#[must_use = "the response is incomplete until `finish`"]
pub struct Response<'a> {
    topics: TopicsWriter<'a>,
    version: i16,
    isolation: Isolation,
}

impl<'a> Response<'a> {
    /// `session` is its id, which is 0 for none, or the error of the request as a whole.
    pub fn begin(
        out: &'a mut Vec<u8>,
        version: i16,
        isolation: Isolation,
        session: Result<i32, i16>,
        topic_count: usize,
    ) -> Self {
        let mut writer = Writer::new(out, version >= FIRST_FLEXIBLE);
        writer.i32(0); // throttle time
        if version >= 7 {
            writer.i16(session.err().unwrap_or(0));
            writer.i32(session.unwrap_or(0));
        }
        Self { topics: TopicsWriter::begin(writer, topic_count), version, isolation }
    }

    pub fn topic(&mut self, topic: TopicRef<'_>, partition_count: usize) {
        self.topics.topic(topic, partition_count);
    }

    /// Returns the position in the vector before which this partition's records are to be sent.
    /// `copied` are records that are written here instead. They count in `result.records_bytes`.
    pub fn partition(&mut self, result: PartitionResult, copied: &[u8]) -> usize {
        self.topics.partition(|writer| {
            writer.i32(result.index);
            writer.i16(result.error_code);
            writer.i64(result.high_watermark);
            writer.i64(result.last_stable_offset);
            if self.version >= 5 {
                writer.i64(result.log_start_offset);
            }
            let aborted_transactions = match self.isolation {
                Isolation::Uncommitted => None,
                Isolation::Committed => Some(result.aborted.len()),
            };
            writer.nullable_count(aborted_transactions);
            for &(producer_id, first) in result.aborted {
                writer.i64(producer_id);
                writer.i64(first.0);
                writer.no_tags();
            }
            if self.version >= 11 {
                writer.i32(result.preferred_replica.unwrap_or(-1));
            }
            // The schema allows null records, but some clients fail on them.
            writer.count(result.records_bytes);
            writer.raw(copied);
            let position = writer.position();
            hints::write_leader(
                writer,
                1,
                result.leader.filter(|_| self.version >= FIRST_FLEXIBLE),
            );
            position
        })
    }

    pub fn finish(self, endpoints: &[NodeEndpoint]) {
        hints::write_endpoints(
            &mut self.topics.finish(),
            if self.version >= 16 { endpoints } else { &[] },
        );
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
    use kafka_protocol::messages::fetch_response::{
        AbortedTransaction, FetchableTopicResponse, PartitionData,
    };
    use kafka_protocol::messages::{FetchRequest, FetchResponse};

    use super::*;
    use crate::kafka::wire::testing::{Random, decode, encode, for_each_case, topic_ref};

    fn request(random: &mut Random, version: i16) -> FetchRequest {
        let partition = |random: &mut Random| {
            FetchPartition::default()
                .with_partition(random.any())
                .with_current_leader_epoch(random.any())
                .with_fetch_offset(random.any())
                .with_log_start_offset(random.any())
                .with_partition_max_bytes(random.any())
                .with_replica_directory_id(random.uuid())
                .with_high_watermark(random.any())
                .with_unknown_tagged_fields(random.tags())
        };
        let topic = |random: &mut Random| {
            FetchTopic::default()
                .with_topic(random.text())
                .with_topic_id(random.uuid())
                .with_partitions(random.list(partition))
                .with_unknown_tagged_fields(random.tags())
        };
        let forgotten = |random: &mut Random| {
            ForgottenTopic::default()
                .with_topic(random.text())
                .with_partitions(random.list(Random::any))
                .with_unknown_tagged_fields(random.tags())
        };
        FetchRequest::default()
            .with_cluster_id(random.maybe(Random::text))
            .with_max_wait_ms(random.any())
            .with_min_bytes(random.any())
            .with_max_bytes(random.any())
            .with_isolation_level(random.any::<bool>().into())
            .with_session_id(random.any())
            .with_session_epoch(random.any())
            .with_topics(random.list(topic))
            .with_forgotten_topics_data(if version >= 7 { random.list(forgotten) } else { vec![] })
            .with_rack_id(random.text())
            .with_unknown_tagged_fields(random.tags())
    }

    #[test]
    fn reads_the_same_values_as_kafka_protocol() {
        for_each_case(VERSIONS, |random, version| {
            let body = encode(&request(random, version), version);
            let expected: FetchRequest = decode(&body, version);
            let parsed = Request::parse(&body, version).unwrap();
            assert_eq!(parsed.max_wait_ms, expected.max_wait_ms);
            assert_eq!(parsed.min_bytes, expected.min_bytes);
            assert_eq!(parsed.max_bytes, expected.max_bytes);
            assert_eq!(parsed.isolation == Isolation::Committed, expected.isolation_level == 1);
            assert_eq!(parsed.session_epoch, expected.session_epoch);
            assert_eq!(parsed.topics.clone().count(), expected.topics.len());
            for (topic, expected) in parsed.topics.zip(&expected.topics) {
                assert_eq!(topic.topic, topic_ref(version, &expected.topic, expected.topic_id));
                assert!(topic.partitions.eq(expected.partitions.iter().map(|p| Partition {
                    index: p.partition,
                    current_leader_epoch: p.current_leader_epoch,
                    offset: p.fetch_offset,
                    max_bytes: p.partition_max_bytes,
                })));
            }
        });
    }

    #[test]
    fn a_damaged_request_is_refused_or_iterates_to_its_end() {
        for_each_case(VERSIONS, |random, version| {
            let body = encode(&request(random, version), version);
            assert!(Request::parse(random.prefix(&body), version).is_err());
            if let Ok(parsed) = Request::parse(&random.mutate(&body), version) {
                let partitions = parsed.topics.flat_map(|topic| topic.partitions);
                assert_eq!(partitions.count(), parsed.partition_count);
            }
        });
    }

    #[test]
    fn an_unknown_isolation_level_is_refused() {
        let body = encode(&FetchRequest::default().with_isolation_level(2), 11);
        assert_eq!(Request::parse(&body, 11).unwrap_err(), Malformed::IsolationLevel(2));
    }

    fn write_and_splice(response: &FetchResponse, version: i16, isolation: Isolation) -> Vec<u8> {
        let (mut out, mut gaps) = (b"header".to_vec(), Vec::new());
        let topics = &response.responses;
        let mut writer =
            Response::begin(&mut out, version, isolation, Err(response.error_code), topics.len());
        for topic in topics {
            writer.topic(topic_ref(version, &topic.topic, topic.topic_id), topic.partitions.len());
            for partition in &topic.partitions {
                let records = partition.records.clone().unwrap();
                let aborted = partition.aborted_transactions.iter().flatten();
                let position = writer.partition(
                    PartitionResult {
                        aborted: &Vec::from_iter(
                            aborted.map(|it| (it.producer_id.0, Offset(it.first_offset))),
                        ),
                        index: partition.partition_index,
                        error_code: partition.error_code,
                        high_watermark: partition.high_watermark,
                        last_stable_offset: partition.last_stable_offset,
                        log_start_offset: partition.log_start_offset,
                        records_bytes: records.len(),
                        preferred_replica: Some(partition.preferred_read_replica.0),
                        leader: None,
                    },
                    &[],
                );
                gaps.push((position, records));
            }
        }
        writer.finish(&[]);
        for (position, records) in gaps.into_iter().rev() {
            out.splice(position..position, records);
        }
        out.split_off(b"header".len())
    }

    #[test]
    fn with_the_records_spliced_in_writes_the_same_bytes_as_kafka_protocol() {
        let abort = |random: &mut Random| {
            AbortedTransaction::default()
                .with_producer_id(random.any::<i64>().into())
                .with_first_offset(random.any())
        };
        for isolation in [Isolation::Uncommitted, Isolation::Committed] {
            let partition = |random: &mut Random| {
                PartitionData::default()
                    .with_partition_index(random.any())
                    .with_error_code(random.any())
                    .with_high_watermark(random.any())
                    .with_last_stable_offset(random.any())
                    .with_log_start_offset(random.any())
                    .with_aborted_transactions(
                        (isolation == Isolation::Committed).then(|| random.list(abort)),
                    )
                    .with_records(Some(random.bytes()))
            };
            let topic = |random: &mut Random| {
                FetchableTopicResponse::default()
                    .with_topic(random.text())
                    .with_topic_id(random.uuid())
                    .with_partitions(random.list(partition))
            };
            for_each_case(VERSIONS, |random, version| {
                let response = FetchResponse::default()
                    .with_error_code(random.any())
                    .with_responses(random.list(topic));
                let written = write_and_splice(&response, version, isolation);
                assert_eq!(written, encode(&response, version));
            });
        }
    }
}
