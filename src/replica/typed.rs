//! The typed form of each [`Request`]: its constructor says what it is answered with.

use super::request::{
    Answer, Append, Appended, Backlog, BlockRead, Isolation, Placement, ReadRequest, Reader,
    Records, Request, RetainSet, Seek,
};
use crate::base::budget::Permit;
use crate::base::ids::LogFile;
use crate::base::position::Offset;
use crate::base::typed::{Typed, unpack};
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::Producer;
use crate::io::Slice;

/// An offset and its record's time, which is -1 for either end of the partition.
pub type Found = Option<(Offset, i64)>;
/// A producer's id and state, and where its open transaction begins.
pub type ActiveProducer = (i64, Producer, Option<Offset>);

impl Request {
    /// Appends a batch that is not a transaction's marker.
    pub fn append(append: Append) -> Typed<Self, Appended> {
        Typed::new(Self::Append(append))
    }

    /// Appends a transaction's marker, unless it would end nothing.
    pub fn append_marker(append: Append) -> Typed<Self, ()> {
        Typed::new(Self::Append(append))
    }

    pub fn reserve_sequence(header: BatchHeader) -> Typed<Self, ()> {
        Typed::new(Self::ReserveSequence(header))
    }

    pub fn sync() -> Typed<Self, Appended> {
        Typed::new(Self::Sync)
    }

    pub fn barrier() -> Typed<Self, ()> {
        Typed::new(Self::Barrier)
    }

    pub fn watch(offset: Offset) -> Typed<Self, ()> {
        Typed::new(Self::Watch(offset))
    }

    /// Is answered with the partition's new start.
    pub fn trim(before: Option<Offset>) -> Typed<Self, Offset> {
        Typed::new(Self::Trim(before))
    }

    pub fn retain(set: RetainSet) -> Typed<Self, ()> {
        Typed::new(Self::Retain(set))
    }

    pub fn producers() -> Typed<Self, Vec<ActiveProducer>> {
        Typed::new(Self::Producers)
    }

    pub fn probe(offset: Offset, isolation: Isolation) -> Typed<Self, Backlog> {
        Typed::new(Self::Query(ReadRequest::Probe(offset, isolation)))
    }

    pub fn rack_probe(
        offset: Offset,
        isolation: Isolation,
        is_in_rack: bool,
    ) -> Typed<Self, Backlog> {
        Typed::new(Self::RackProbe { offset, isolation, is_in_rack })
    }

    pub fn elect() -> Typed<Self, ()> {
        Typed::new(Self::Elect)
    }

    pub fn read(offset: Offset, limit_bytes: usize, isolation: Isolation) -> Typed<Self, Records> {
        Typed::new(Self::Query(ReadRequest::Read { offset, limit_bytes, isolation }))
    }

    pub fn fetch(
        offset: Offset,
        limit_bytes: usize,
        isolation: Isolation,
        reader: Reader,
    ) -> Typed<Self, Records> {
        Typed::new(Self::Query(ReadRequest::Fetch { offset, limit_bytes, isolation, reader }))
    }

    pub fn placement() -> Typed<Self, Placement> {
        Typed::new(Self::Query(ReadRequest::Placement))
    }

    pub fn seek(seek: Seek, isolation: Isolation) -> Typed<Self, Found> {
        Typed::new(Self::Query(ReadRequest::Seek(seek, isolation)))
    }

    /// Seeks the end of the partition, which is always found.
    pub fn end(isolation: Isolation) -> Typed<Self, Offset> {
        Typed::new(Self::Query(ReadRequest::Seek(Seek::Latest, isolation)))
    }

    pub fn block(read: BlockRead) -> Typed<Self, Slice> {
        Typed::new(Self::Query(ReadRequest::Block(read)))
    }

    pub fn bytes(file: LogFile, at: u64, bytes: usize) -> Typed<Self, (Slice, Permit)> {
        Typed::new(Self::Query(ReadRequest::Bytes { file, at: at as u32, bytes: bytes as u32 }))
    }
}

unpack!(Answer {
    (): Answer::Appended(_) | Answer::Unneeded | Answer::Grown | Answer::Passed => (),
    Appended: Answer::Appended(appended) => appended,
    Backlog: Answer::Backlog(backlog) => backlog,
    Placement: Answer::Placement(placement) => placement,
    Records: Answer::Records(records) => records,
    Found: Answer::Found(found) => found,
    Offset: Answer::Start(offset) | Answer::Found(Some((offset, _))) => offset,
    Slice: Answer::Block(block) => block,
    (Slice, Permit): Answer::Bytes(bytes, permit) => (bytes, permit),
    Vec<ActiveProducer>: Answer::Producers(producers) => producers,
});
