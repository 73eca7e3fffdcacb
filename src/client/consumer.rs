//! Reads the partitions of one topic that it is told to.
//!
//! Each partition's records come once and in order, across lost connections and changes of leader.
//! A transaction's markers never come, nor what it aborted unless the cluster is set to read that.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};

use super::{ClientError, Cluster, Topic};
use crate::format::batch::{BatchError, BatchHeader, Record, RecordReader, batches};

const MAX_WAIT_MS: i32 = 500;
const MAX_REPLY_BYTES: i32 = 8 << 20;
const MAX_PARTITION_BYTES: i32 = 1 << 20;

/// What is left to read of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub partition: i32,
    pub offset: i64,
    /// The first offset not to read; `i64::MAX` to go on for ever.
    pub end_offset: i64,
}

pub struct Consumer {
    topic: Topic,
    cursors: Vec<Cursor>,
    reader: RecordReader,
    /// Whether the last poll found nothing. Only then does a fetch wait, or a broker without new
    /// messages would hold up the others.
    is_idle: bool,
    /// The partitions in which the last poll has met an open transaction, and nothing before it.
    held: Vec<i32>,
}

impl Consumer {
    pub fn new(topic: Topic, cursors: Vec<Cursor>) -> Self {
        Self { topic, cursors, reader: RecordReader::new(), is_idle: false, held: Vec::new() }
    }

    pub fn held_partitions(&self) -> &[i32] {
        &self.held
    }

    pub fn is_idle(&self) -> bool {
        self.is_idle
    }

    /// Has the next poll not wait, since another consumer has messages.
    pub fn hurry(&mut self) {
        self.is_idle = false;
    }

    /// Where the last poll left the partitions that it read.
    pub fn cursors(&self) -> &[Cursor] {
        &self.cursors
    }

    /// Reads the partition no further than this offset.
    pub fn end_at(&mut self, partition: i32, offset: i64) {
        self.cursors
            .iter_mut()
            .filter(|it| it.partition == partition)
            .for_each(|it| it.end_offset = it.end_offset.min(offset));
    }

    pub fn add(&mut self, topic: Topic, cursors: impl IntoIterator<Item = Cursor>) {
        self.topic = topic;
        self.cursors.extend(cursors);
    }

    /// Fetches once, and shows `visit` each record with its partition. Breaks when `visit` does,
    /// or when every partition has reached its end.
    pub fn poll(
        &mut self,
        cluster: &mut Cluster,
        mut visit: impl FnMut(i32, &Record<'_>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, ClientError> {
        self.cursors.retain(|cursor| cursor.offset < cursor.end_offset);
        if self.cursors.is_empty() {
            return Ok(ControlFlow::Break(()));
        }
        // A broker fills its reply in the order asked, so the partitions take turns to come first.
        self.cursors.rotate_left(1);
        let wait_ms = if self.is_idle { MAX_WAIT_MS } else { 0 };
        let wait_ms = wait_ms.min(cluster.broker_timeout_ms());
        let fetched = cluster.retry(&mut self.topic, |cluster, topic| {
            fetch(cluster, topic, &self.cursors, wait_ms)
        })?;

        self.is_idle = true;
        self.held.clear();
        for cursor in &mut self.cursors {
            let Some(data) = fetched.get(&cursor.partition) else { continue };
            let before = cursor.offset;
            let flow = read(&mut self.reader, cursor, data, &mut visit).map_err(|source| {
                let place = self.topic.describe(cursor.partition);
                ClientError::Batch { subject: format!("{place}, offset {}", cursor.offset), source }
            })?;
            if flow.is_break() {
                return Ok(flow);
            }
            self.is_idle &= cursor.offset == before;
            let is_held = cursor.offset == before
                && (0..data.high_watermark).contains(&data.last_stable_offset)
                && !cluster.reads_uncommitted;
            self.held.extend(is_held.then_some(cursor.partition));
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Asks all leaders at once.
fn fetch(
    cluster: &mut Cluster,
    topic: &Topic,
    cursors: &[Cursor],
    wait_ms: i32,
) -> Result<BTreeMap<i32, PartitionData>, ClientError> {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for cursor in cursors {
        let wanted = FetchPartition::default()
            .with_partition(cursor.partition)
            .with_fetch_offset(cursor.offset)
            .with_partition_max_bytes(MAX_PARTITION_BYTES);
        by_leader.entry(topic.leader(cursor.partition)?).or_default().push(wanted);
    }
    let send = |(node, partitions)| {
        let wanted = FetchTopic::default().with_topic(topic.name.clone());
        let request = FetchRequest::default()
            .with_max_wait_ms(wait_ms)
            .with_min_bytes(1)
            .with_max_bytes(MAX_REPLY_BYTES)
            .with_isolation_level(cluster.isolation())
            .with_topics(vec![wanted.with_partitions(partitions)]);
        (node, cluster.on(node, |connection| connection.send(&request)))
    };
    let tickets: Vec<_> = by_leader.into_iter().map(send).collect();
    // Every reply is read before any error is raised, so that the connections stay in step.
    let replies: Vec<_> = (tickets.into_iter())
        .map(|(node, ticket)| ticket.and_then(|ticket| cluster.on(node, |c| c.receive(ticket))))
        .collect();

    let mut fetched = BTreeMap::new();
    for reply in replies {
        let reply = reply?;
        ClientError::check(reply.error_code, None, || format!("topic {}", topic.name.0))?;
        for data in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
            ClientError::check(data.error_code, None, || topic.describe(data.partition_index))?;
            fetched.insert(data.partition_index, data);
        }
    }
    Ok(fetched)
}

/// Shows `visit` the committed records in `data` that `cursor` covers, and moves it past them.
fn read(
    reader: &mut RecordReader,
    cursor: &mut Cursor,
    data: &PartitionData,
    visit: &mut impl FnMut(i32, &Record<'_>) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, BatchError> {
    let mut aborts = Aborts::new(data.aborted_transactions.as_deref().unwrap_or_default());
    for batch in batches(data.records.as_deref().unwrap_or_default()) {
        let batch = batch?;
        if aborts.admits(&batch.header) {
            for record in reader.read(batch)? {
                let record = record?;
                if (cursor.offset..cursor.end_offset).contains(&record.offset) {
                    cursor.offset = record.offset + 1;
                    if visit(cursor.partition, &record).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
        // Never past the end: a group commits this offset, and would skip what was not shown.
        cursor.offset = cursor.offset.max(batch.next_offset().min(cursor.end_offset));
    }
    Ok(ControlFlow::Continue(()))
}

/// Follows the aborted transactions of one reply through its batches.
struct Aborts {
    /// The first offset and the producer of each aborted transaction not yet reached, latest first.
    ahead: Vec<(i64, i64)>,
    /// The producers that are inside an aborted transaction.
    inside: BTreeSet<i64>,
}

impl Aborts {
    fn new(aborted: &[AbortedTransaction]) -> Self {
        let mut ahead: Vec<_> = aborted.iter().map(|t| (t.first_offset, t.producer_id.0)).collect();
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        Self { ahead, inside: BTreeSet::new() }
    }

    /// Whether the reply's next batch holds committed messages.
    fn admits(&mut self, batch: &BatchHeader) -> bool {
        let last_offset = batch.base_offset.saturating_add(batch.last_offset_delta.into());
        while let Some((_, producer)) = self.ahead.pop_if(|(first, _)| *first <= last_offset) {
            self.inside.insert(producer);
        }
        if batch.is_control() {
            self.inside.remove(&batch.producer_id);
            return false;
        }
        !(batch.is_transactional() && self.inside.contains(&batch.producer_id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::batch::{BatchBuilder, HEADER_BYTES};

    const TRANSACTIONAL: i16 = 0x10;
    const MARKER: i16 = 0x30;

    /// The offsets that a consumer at `offset` is shown, out of batches of two records each.
    fn shown(offset: i64, log: &[(i64, i16)], aborted: &[(i64, i64)]) -> (Vec<i64>, i64) {
        let mut records = Vec::new();
        for (index, &(producer_id, attributes)) in (0..).zip(log) {
            let (mut builder, mut batch) = (BatchBuilder::default(), Vec::new());
            (0..2).for_each(|_| builder.push(0, None, None, &[]));
            builder.finish(None, &mut batch).unwrap();
            let built = BatchHeader::parse(&batch).unwrap();
            let mut header =
                BatchHeader { base_offset: index * 2, producer_id, attributes, ..built };
            header.stamp_append_time(0, &batch[HEADER_BYTES..]);
            records.extend(header.encode().iter().chain(&batch[HEADER_BYTES..]));
        }
        let aborted = aborted.iter().map(|&(producer_id, first_offset)| {
            let transaction = AbortedTransaction::default().with_first_offset(first_offset);
            transaction.with_producer_id(producer_id.into())
        });
        let data = PartitionData::default()
            .with_records(Some(records.into()))
            .with_aborted_transactions(Some(aborted.collect()));
        let (mut cursor, mut offsets) = (Cursor { partition: 0, offset, end_offset: 15 }, vec![]);
        let flow = read(&mut RecordReader::new(), &mut cursor, &data, &mut |_, record| {
            offsets.push(record.offset);
            ControlFlow::Continue(())
        });
        assert_eq!(flow, Ok(ControlFlow::Continue(())));
        (offsets, cursor.offset)
    }

    #[test]
    fn aborted_messages_and_markers_are_passed_over() {
        let log = [
            (-1, 0),
            (7, TRANSACTIONAL),
            (8, TRANSACTIONAL),
            (7, MARKER),
            (7, TRANSACTIONAL),
            (8, MARKER),
            (7, MARKER),
        ];
        assert_eq!(shown(1, &log, &[(7, 2)]), (vec![1, 4, 5, 8, 9], 14));
        assert_eq!(shown(0, &log, &[(7, 8), (8, 4)]), (vec![0, 1, 2, 3], 14));
    }

    #[test]
    fn a_cursor_stops_at_an_end_that_lies_inside_a_batch() {
        assert_eq!(shown(13, &[(-1, 0); 9], &[]), (vec![13, 14], 15));
    }
}
