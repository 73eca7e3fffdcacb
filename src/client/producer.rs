//! Writes messages to one topic: chooses their partitions, and gathers them into batches.
//!
//! Each partition keeps the order in which its messages were given. There is no timer: batches
//! leave when they are full, or when the caller says so.

use std::collections::BTreeMap;
use std::time::Duration;

use super::partitioner::partition_for;
use super::pipeline::{PendingBatch, Pipeline};
use super::transaction::Transaction;
use super::{Acks, ClientError, Cluster, Position, Topic};
use crate::format::batch::{BatchBuilder, Codec, HEADER_BYTES, Header, Sequence};

/// The most that a record's or a header's lengths and deltas add to its bytes.
const RECORD_OVERHEAD_BYTES: usize = 36;
const HEADER_OVERHEAD_BYTES: usize = 10;

#[derive(Clone, Copy)]
pub struct ProducerOptions {
    pub acks: Acks,
    pub codec: Codec,
    /// Lets a batch whose fate is unknown be sent again. Needs [`Acks::All`].
    pub idempotent: bool,
    /// The most to gather for all partitions together, before compression. A larger message
    /// travels alone.
    pub batch_bytes: usize,
    /// If set, messages count only once they are committed, which has to be within this time. It needs
    /// `idempotent`.
    pub transaction_timeout: Option<Duration>,
}

pub struct Message<'a> {
    /// The caller's number for this message, greater than any before it.
    pub tag: u64,
    /// Without one, the key decides; without a key, any partition will do.
    pub partition: Option<i32>,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl Message<'_> {
    fn max_size_bytes(&self) -> usize {
        let size = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let header = |h: &Header<'_>| HEADER_OVERHEAD_BYTES + h.name.len() + size(h.value);
        let headers: usize = self.headers.iter().map(header).sum();
        RECORD_OVERHEAD_BYTES + size(self.key) + size(self.value) + headers
    }
}

/// What became of the messages that a producer took. Tags are in ascending order.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub delivered: u64,
    pub not_stored: Vec<u64>,
    /// Sent, without an answer that says whether they were stored.
    pub in_doubt: Vec<u64>,
}

/// After an error from any method but [`Self::topic`], only [`Self::tally`] and an abort are of use.
pub struct Producer {
    pipeline: Pipeline,
    options: ProducerOptions,
    /// Where an idempotent producer starts in a partition, and where it stands in those it has used.
    first_sequence: Option<Sequence>,
    sequences: BTreeMap<i32, Sequence>,
    /// The round being gathered: each partition's batch, and the tags of its messages.
    gathering: BTreeMap<i32, (BatchBuilder, Vec<u64>)>,
    gathered_bytes: usize,
    /// Messages without a key fill one partition's batch, and the next round takes the next.
    turn: usize,
}

impl Producer {
    /// Lets the broker create the topic if it is missing.
    pub fn new(
        mut cluster: Cluster,
        topic: &str,
        options: ProducerOptions,
    ) -> Result<Self, ClientError> {
        let mut topic = cluster.topic_or_create(topic)?;
        if !options.idempotent {
            // Kafka names a new topic's leaders before they are ready, and this producer cannot
            // always try again. Once they answer for their offsets, they take writes.
            let partitions: Vec<_> = topic.partitions().collect();
            cluster.list_offsets(&mut topic, &partitions, Position::Latest)?;
        }
        let transaction = options
            .transaction_timeout
            .map(|it| Transaction::init(&mut cluster, it))
            .transpose()?;
        let first_sequence = match &transaction {
            Some(transaction) => Some(transaction.producer),
            None => options.idempotent.then(|| cluster.init_producer_id()).transpose()?,
        };
        let mut pipeline = Pipeline::new(cluster, topic, options.acks, options.idempotent);
        pipeline.transaction = transaction;
        Ok(Self {
            first_sequence,
            turn: rand::random_range(0..pipeline.topic.leaders.len()),
            pipeline,
            options,
            sequences: BTreeMap::new(),
            gathering: BTreeMap::new(),
            gathered_bytes: 0,
        })
    }

    pub fn topic(&self) -> &Topic {
        &self.pipeline.topic
    }

    /// Takes a message, unless it returns an error.
    pub fn push(&mut self, message: &Message<'_>) -> Result<(), ClientError> {
        let room_bytes = self.options.batch_bytes.saturating_sub(self.gathered_bytes);
        if HEADER_BYTES + message.max_size_bytes() > room_bytes {
            self.dispatch()?;
        }
        let partition_count = self.topic().leaders.len();
        let partition = match (message.partition, message.key) {
            (Some(partition), _) => partition,
            (None, Some(key)) => partition_for(key, partition_count),
            (None, None) => (self.turn % partition_count) as i32,
        };
        let (builder, tags) = self.gathering.entry(partition).or_insert_with(|| {
            self.gathered_bytes += HEADER_BYTES;
            (
                BatchBuilder::new(self.options.codec)
                    .transactional(self.options.transaction_timeout.is_some()),
                Vec::new(),
            )
        });
        let before_bytes = builder.size_bytes();
        builder.push(message.timestamp_ms, message.key, message.value, message.headers);
        self.gathered_bytes += builder.size_bytes() - before_bytes;
        tags.push(message.tag);
        Ok(())
    }

    /// Sends what has been gathered, without waiting for its acknowledgement.
    pub fn dispatch(&mut self) -> Result<(), ClientError> {
        if self.gathering.is_empty() {
            return Ok(());
        }
        if self.pipeline.transaction.as_ref().is_some_and(|it| it.lacks(self.gathering.keys())) {
            // The coordinator may share a connection with the batches in flight.
            self.pipeline.settle(0)?;
            let Pipeline { cluster, topic, transaction, .. } = &mut self.pipeline;
            transaction
                .iter_mut()
                .try_for_each(|it| it.add(cluster, topic, self.gathering.keys().copied()))?;
        }
        let mut round = Vec::new();
        for (&partition, (builder, tags)) in &mut self.gathering {
            let sequence = self.first_sequence.map(|first| {
                let next = self.sequences.entry(partition).or_insert(first);
                let this = *next;
                next.advance(builder.record_count());
                this
            });
            let mut bytes = Vec::new();
            if let Err(source) = builder.finish(sequence, &mut bytes) {
                self.pipeline.settle(0)?;
                let subject = self.pipeline.topic.describe(partition);
                return Err(ClientError::Batch { subject, source });
            }
            round.push(PendingBatch::new(partition, bytes.into(), tags.clone()));
        }
        self.gathering.clear();
        self.gathered_bytes = 0;
        self.turn += 1;
        self.pipeline.submit(round)
    }

    /// Sends what has been gathered, and waits until every message is delivered.
    pub fn flush(&mut self) -> Result<(), ClientError> {
        self.dispatch()?;
        self.pipeline.settle(0)
    }

    /// Ends the transaction, if there is one. Call it after [`Self::flush`], or after an error to abort.
    pub fn end_transaction(&mut self, commits: bool) -> Result<(), ClientError> {
        self.pipeline.collect(0);
        let Pipeline { cluster, transaction, .. } = &mut self.pipeline;
        transaction.iter_mut().try_for_each(|it| it.end(cluster, commits))
    }

    /// Accounts for every message taken. Call it after [`Self::flush`] or an error.
    pub fn tally(self) -> Tally {
        let mut tally = Tally { delivered: self.pipeline.delivered_messages, ..Tally::default() };
        tally.not_stored.extend(self.gathering.into_values().flat_map(|(_, tags)| tags));
        for batch in self.pipeline.undelivered {
            let list = if batch.in_doubt { &mut tally.in_doubt } else { &mut tally.not_stored };
            list.extend(batch.tags);
        }
        tally.not_stored.sort_unstable();
        tally.in_doubt.sort_unstable();
        tally
    }
}
