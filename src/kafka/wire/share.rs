//! The responses to ShareFetch and ShareAcknowledge, v1 and v2. Records are spliced in, and not copied.

use uuid::Uuid;

use super::hints::{LeaderHint, NodeEndpoint, write_endpoint_list};
use super::writer::Writer;
use crate::mail::queue::Acquired;

/// A code, and its message.
pub type Error<'a> = (i16, Option<&'a str>);

pub struct PartitionResult<'a> {
    pub index: i32,
    pub fetch_error: Error<'a>,
    pub acknowledge_error: Error<'a>,
    pub leader: Option<LeaderHint>,
    pub records_bytes: usize,
    pub acquired: &'a [Acquired],
}

pub struct Response<'a> {
    writer: Writer<'a>,
    is_fetch: bool,
}

impl<'a> Response<'a> {
    pub fn begin(
        out: &'a mut Vec<u8>,
        is_fetch: bool,
        version: i16,
        error: Error,
        lock_ms: i32,
        topics: usize,
    ) -> Self {
        let mut response = Self { writer: Writer::new(out, true), is_fetch };
        response.writer.i32(0);
        response.error(error);
        if is_fetch || version >= 2 {
            response.writer.i32(lock_ms);
        }
        response.writer.count(topics);
        response
    }

    pub fn begin_topic(&mut self, id: Uuid, partitions: usize) {
        self.writer.uuid(id);
        self.writer.count(partitions);
    }

    /// Returns where its records belong.
    pub fn partition(&mut self, result: PartitionResult) -> usize {
        self.writer.i32(result.index);
        if self.is_fetch {
            self.error(result.fetch_error);
        }
        self.error(result.acknowledge_error);
        let (writer, LeaderHint { id, epoch }) =
            (&mut self.writer, result.leader.unwrap_or(LeaderHint { id: -1, epoch: -1 }));
        writer.i32(id);
        writer.i32(epoch);
        writer.no_tags();
        let mut position = 0;
        if self.is_fetch {
            writer.count(result.records_bytes);
            position = writer.position();
            writer.count(result.acquired.len());
            for Acquired { offsets, deliveries } in result.acquired {
                writer.i64(offsets.start.0);
                writer.i64(offsets.end.0 - 1);
                writer.i16(i16::try_from(*deliveries).unwrap_or(i16::MAX));
                writer.no_tags();
            }
        }
        writer.no_tags();
        position
    }

    pub fn end_topic(&mut self) {
        self.writer.no_tags();
    }

    pub fn finish(mut self, endpoints: &[NodeEndpoint]) {
        write_endpoint_list(&mut self.writer, endpoints);
        self.writer.no_tags();
    }

    fn error(&mut self, (code, message): Error) {
        self.writer.i16(code);
        self.writer.nullable_string(message);
    }
}
