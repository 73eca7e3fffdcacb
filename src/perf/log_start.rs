//! Where a partition's messages begin, found with the smallest fetches that there are.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest, TopicName};

use super::Error;
use super::generator::Partition;
use crate::client::Connection;
use crate::format::batch::{BatchError, RecordReader, batches};

/// The time that asks ListOffsets for the start of the log.
const EARLIEST: i64 = -2;

pub struct LogStart<'a> {
    connection: Connection,
    partition: &'a Partition,
    /// No message is left before this offset.
    offset: i64,
}

impl<'a> LogStart<'a> {
    /// `connection` goes to the partition's leader.
    pub fn new(connection: Connection, partition: &'a Partition) -> Self {
        Self { connection, partition, offset: 0 }
    }

    /// The offset of the first message that the broker has now, or where its replies end.
    pub fn find(&mut self) -> Result<i64, Error> {
        loop {
            let asked = self.offset;
            let is_found = match self.fetch() {
                Ok(records) => self.scan(&records).map_err(|error| Error::Corrupt {
                    partition: self.partition.to_string(),
                    offset: self.offset,
                    mismatch: error.into(),
                })?,
                // A broker may move the log's start past what it has compacted away.
                Err(error @ Error::Refused(_, code))
                    if code == ResponseError::OffsetOutOfRange.code() =>
                {
                    self.offset = self.log_start()?.filter(|&start| start > asked).ok_or(error)?;
                    false
                }
                Err(error) => return Err(error),
            };
            if is_found || self.offset == asked {
                return Ok(self.offset);
            }
        }
    }

    /// Moves to the first message in `records`, or else past their batches, which may be empty.
    fn scan(&mut self, records: &[u8]) -> Result<bool, BatchError> {
        let mut reader = RecordReader::new();
        for batch in batches(records) {
            let batch = batch?;
            for record in reader.read(batch)? {
                let offset = record?.offset;
                if offset >= self.offset {
                    self.offset = offset;
                    return Ok(true);
                }
            }
            self.offset = self.offset.max(batch.next_offset());
        }
        Ok(false)
    }

    /// The first batch comes whole, however little is asked for.
    fn fetch(&mut self) -> Result<bytes::Bytes, Error> {
        let partition = FetchPartition::default()
            .with_partition(self.partition.index)
            .with_fetch_offset(self.offset)
            .with_partition_max_bytes(1);
        let topic = FetchTopic::default().with_topic(self.topic()).with_partitions(vec![partition]);
        let mut reply = self.connection.call(&FetchRequest::default().with_topics(vec![topic]))?;
        let found = reply.responses.pop().and_then(|mut topic| topic.partitions.pop());
        let found = found.ok_or(Error::BadReply("it leaves out the partition asked for"))?;
        match found.error_code {
            0 => Ok(found.records.unwrap_or_default()),
            code => Err(Error::Refused("a fetch", code)),
        }
    }

    fn log_start(&mut self) -> Result<Option<i64>, Error> {
        let partition = ListOffsetsPartition::default()
            .with_partition_index(self.partition.index)
            .with_timestamp(EARLIEST);
        let topic =
            ListOffsetsTopic::default().with_name(self.topic()).with_partitions(vec![partition]);
        let request =
            ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        let mut reply = self.connection.call(&request)?;
        Ok(reply.topics.pop().and_then(|mut topic| Some(topic.partitions.pop()?.offset)))
    }

    fn topic(&self) -> TopicName {
        TopicName(self.partition.topic.clone().into())
    }
}
