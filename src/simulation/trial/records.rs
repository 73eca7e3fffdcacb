//! Records that name themselves, and what a stock consumer makes of a fetch.

use std::collections::BTreeSet;

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use keelmq_history::{Acks, Event, Record, Seen};

use super::context::{MAX_DELAY_MS, Partition, TrialContext};
use crate::format::batch::{self, BatchBuilder, Codec, DELIVER_AT, Header, RecordReader, Sequence};
use crate::simulation::client::batch_request;

/// The most that a batch holds, and more than its framing and a marker add to a record.
pub const MAX_BATCH_BYTES: usize = 8 * 4000 + 1000;
const OVERHEAD_BYTES: usize = 300;

/// A batch that the history has been told of.
pub struct Batch {
    pub request: ProduceRequest,
    ids: Vec<u64>,
}

impl Batch {
    /// It moves the `sequence` on.
    pub fn new(
        context: &TrialContext,
        to: &Partition,
        acks: Acks,
        sequence: Option<&mut Sequence>,
        transaction: Option<u64>,
    ) -> Self {
        let codec = if context.one_in(12) { context.pick(&Codec::ALL) } else { Codec::None };
        let mut builder = BatchBuilder::new(codec).transactional(transaction.is_some());
        let is_bulk = context.one_in(context.scenario.bulk_odds);
        let (most, max_bytes) =
            if is_bulk { (8, 4000) } else { (3, context.pick(&[20, 400, 2000])) };
        let ids = Vec::from_iter((0..context.within(most / 2..=most)).map(|_| context.number()));
        let unix_ms = context.unix_ms();
        let wild_times = [-1, 0, unix_ms / 1000, unix_ms - 1_000_000_000, unix_ms * 1000, i64::MAX];
        let timestamp = if context.one_in(6) { context.pick(&wild_times) } else { unix_ms };
        for &id in &ids {
            let key = context.within(0..context.scenario.keys);
            let is_tombstone = to.topic.is_compacted && context.one_in(8);
            let value =
                (!is_tombstone).then(|| id.to_le_bytes().repeat(context.within(0..max_bytes / 8)));
            let name = Header { name: b"id", value: Some(&id.to_le_bytes()) };
            let due_unix_ms = (context.scenario.workers > 0 && context.one_in(4))
                .then(|| unix_ms + (1 << context.within(0..=MAX_DELAY_MS.ilog2())));
            let due = due_unix_ms.map(|it| it.to_string());
            let due = due
                .as_ref()
                .map(|it| Header { name: DELIVER_AT.as_bytes(), value: Some(it.as_bytes()) });
            let headers = Vec::from_iter([name].into_iter().chain(due));
            builder.push(timestamp, Some(&key.to_le_bytes()), value.as_deref(), &headers);
            context.note(Event::Send(Record {
                id,
                topic: to.name().into(),
                partition: to.index,
                key,
                digest: digest(Some(&key.to_le_bytes()), value.as_deref()),
                bytes: (OVERHEAD_BYTES + value.map_or(0, |it| it.len())) as u64,
                unix_ms,
                acks,
                is_tombstone,
                transaction,
                due_unix_ms,
            }));
        }
        let mut bytes = Vec::new();
        builder.finish(sequence.as_deref().copied(), &mut bytes).unwrap();
        sequence.into_iter().for_each(|it| it.advance(ids.len() as i32));
        let acks = if acks == Acks::All { -1 } else { 1 };
        Self { request: batch_request(to.name(), to.index, acks, bytes), ids }
    }

    pub fn note_ack(&self, context: &TrialContext, base_offset: i64) {
        self.ids
            .iter()
            .zip(base_offset..)
            .for_each(|(&id, offset)| context.note(Event::Ack { id, offset }));
    }
}

fn digest(key: Option<&[u8]>, value: Option<&[u8]>) -> u32 {
    let sum = |bytes| crc_fast::crc32_iscsi(bytes);
    key.map_or(1, sum).rotate_left(1) ^ value.map_or(1, sum)
}

pub fn seen(offset: i64, id: Option<&[u8]>, key: Option<&[u8]>, value: Option<&[u8]>) -> Seen {
    let id = id.and_then(|id| id.try_into().ok()).map_or(u64::MAX, u64::from_le_bytes);
    Seen(offset, id, digest(key, value))
}

pub fn identify(record: &batch::Record) -> Seen {
    seen(record.offset, record.headers.first().and_then(|it| it.value), record.key, record.value)
}

/// The records from an offset on that are no markers and not said to be aborted, and the next offset.
pub fn consume(data: PartitionData, from: i64) -> (Vec<Seen>, i64) {
    let (mut ahead, mut aborting) =
        (data.aborted_transactions.unwrap_or_default(), BTreeSet::new());
    let (mut found, mut next, mut reader) = (Vec::new(), from, RecordReader::new());
    for batch in batch::batches(&data.records.unwrap_or_default()).map(Result::unwrap) {
        let header = batch.header;
        next = batch.next_offset();
        aborting
            .extend(ahead.extract_if(.., |it| it.first_offset < next).map(|it| it.producer_id.0));
        let is_aborted = header.is_transactional() && aborting.contains(&header.producer_id);
        for record in reader.read(batch).unwrap().map(Result::unwrap) {
            if header.is_control() && record.key == Some(&[0; 4]) {
                aborting.remove(&header.producer_id);
            } else if !header.is_control() && !is_aborted && record.offset >= from {
                found.push(identify(&record));
            }
        }
    }
    (found, next)
}
