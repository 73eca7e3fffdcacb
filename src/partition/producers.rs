//! What a partition remembers of its idempotent producers, to store each batch once and in order.
//!
//! A producer's sequence has to follow its last batch, with two exceptions. An unknown producer may
//! start anywhere. And one whose last batch lies before a gap in the offsets may skip ahead, since a
//! crash or a repair may have taken batches that it no longer has.
//!
//! Both rely on the first batch to arrive being the oldest that the producer has in flight. So when that
//! one is refused for a reason that passes, a *placeholder* keeps its turn. A batch that is too large
//! may come again in pieces, or never, so its placeholder lapses.
//!
//! In a cluster, a producer that a partition has never seen has to start at sequence 0. Otherwise
//! its second batch could overtake its first at a failover.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::error::LogError;
use crate::base::position::Offset;
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::{Producer, ProducerBatch};

/// Clients keep at most five batches in flight, so no older one is retried.
const REMEMBERED_BATCHES: usize = 5;
/// Kafka's `producer.id.expiration.ms`.
pub const EXPIRY_MS: i64 = 24 * 60 * 60 * 1000;

/// Kafka's `request.timeout.ms`. After it, no batch that was sent behind a refused one is in flight.
const PLACEHOLDER_EXPIRY_MS: i64 = 30_000;

/// How long a placeholder keeps a batch's turn. The value is stored as its first sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placeholder {
    Lasting = -1,
    /// For [`PLACEHOLDER_EXPIRY_MS`], after which the producer may skip the batch.
    Expiring = -2,
}

#[derive(Default)]
pub struct Producers(BTreeMap<i64, Producer>);

impl Producers {
    pub fn restore(saved: BTreeMap<i64, Producer>) -> Self {
        Self(saved)
    }

    pub fn all(&self) -> &BTreeMap<i64, Producer> {
        &self.0
    }

    pub fn get(&self, producer_id: i64, now_ms: i64) -> Option<&Producer> {
        self.0.get(&producer_id).filter(|producer| now_ms - producer.seen_unix_ms < EXPIRY_MS)
    }

    /// Decides whether a batch may be appended. Returns the original if it is a retry. `last_gap` is
    /// where the partition's last empty batch starts.
    pub fn check(
        &self,
        header: &BatchHeader,
        last_gap: Option<Offset>,
        now_ms: i64,
    ) -> Result<Option<ProducerBatch>, LogError> {
        let Some(producer) = self.get(header.producer_id, now_ms) else { return Ok(None) };
        let expected = match header.producer_epoch.cmp(&producer.epoch) {
            Ordering::Less => return Err(LogError::StaleProducerEpoch),
            Ordering::Greater => 0,
            Ordering::Equal => {
                let sequences = (header.base_sequence, last_sequence(header));
                let is_same = |batch: &&ProducerBatch| {
                    (batch.first_sequence, batch.last_sequence) == sequences
                };
                if let Some(&original) = producer.batches.iter().find(is_same) {
                    return Ok(Some(original));
                }
                next_sequence(producer)
            }
        };
        let is_in_order = match compare(header.base_sequence, expected) {
            Ordering::Equal => true,
            Ordering::Greater if may_skip(producer, header, last_gap, now_ms) => true,
            // A producer that has given up the refused batch retries this until the turn has lapsed.
            Ordering::Greater if has_expiring_placeholder(producer) => {
                return Err(LogError::AwaitsPieces);
            }
            Ordering::Greater => false,
            Ordering::Less => has_stored_nothing(producer),
        };
        if is_in_order { Ok(None) } else { Err(LogError::OutOfOrderSequence) }
    }

    /// Notes a batch that has been appended.
    pub fn record(&mut self, header: &BatchHeader, now_ms: i64) {
        if header.producer_id < 0 {
            return;
        }
        let producer = self.0.entry(header.producer_id).or_insert_with(|| Producer {
            epoch: header.producer_epoch,
            seen_unix_ms: now_ms,
            batches: Vec::with_capacity(REMEMBERED_BATCHES),
        });
        producer.batches.pop_if(|batch| is_placeholder(batch));
        // It starts afresh with a new epoch, after a loss, or after it had expired.
        if producer.epoch != header.producer_epoch
            || next_sequence(producer) != header.base_sequence
        {
            producer.batches.clear();
        } else if producer.batches.len() >= REMEMBERED_BATCHES {
            producer.batches.remove(0);
        }
        (producer.epoch, producer.seen_unix_ms) = (header.producer_epoch, now_ms);
        producer.batches.push(ProducerBatch {
            first_sequence: header.base_sequence,
            last_sequence: last_sequence(header),
            base_offset: Offset(header.base_offset),
            max_timestamp: header.max_timestamp,
        });
    }

    /// Notes a batch that was refused and may come again, if the batch behind it could otherwise
    /// overtake it. `end` is the partition's.
    pub fn expect(
        &mut self,
        header: &BatchHeader,
        placeholder: Placeholder,
        last_gap: Option<Offset>,
        end: Offset,
        now_ms: i64,
    ) {
        let (mut next, mut batches) = (header.base_sequence, Vec::new());
        if let Some(producer) = self.get(header.producer_id, now_ms) {
            let (expected, may_skip) =
                (next_sequence(producer), may_skip(producer, header, last_gap, now_ms));
            let has_turn = producer.batches.last().is_some_and(is_placeholder);
            match (header.producer_epoch.cmp(&producer.epoch), compare(next, expected)) {
                (Ordering::Equal, Ordering::Less) if has_stored_nothing(producer) => {}
                (Ordering::Equal, order) if may_skip || (has_turn && order == Ordering::Equal) => {
                    next = if order == Ordering::Greater { next } else { expected };
                    batches.extend(producer.batches.iter().filter(|it| !is_placeholder(it)));
                }
                (Ordering::Greater, _) if may_skip => {}
                _ => return,
            }
        } else if header.producer_id < 0 {
            return;
        }
        batches.push(ProducerBatch {
            first_sequence: placeholder as i32,
            last_sequence: advance(next, -1),
            base_offset: end,
            max_timestamp: -1,
        });
        let producer = Producer { epoch: header.producer_epoch, seen_unix_ms: now_ms, batches };
        self.0.insert(header.producer_id, producer);
    }

    /// An estimate. The map's first node has room for eleven.
    pub fn memory_bytes(&self) -> usize {
        if self.0.is_empty() { 0 } else { 512 + 256 * self.0.len() }
    }

    /// Returns their ids.
    pub fn forget_until(&mut self, unix_ms: i64) -> Vec<i64> {
        self.0
            .extract_if(.., |_, producer| producer.seen_unix_ms <= unix_ms)
            .map(|(id, _)| id)
            .collect()
    }

    /// Starts to follow a producer from what `other` has of it, unless it does already.
    pub fn borrow_from(&mut self, other: &Self, producer_id: i64) {
        if !self.0.contains_key(&producer_id) {
            self.0.extend(other.0.get(&producer_id).map(|it| (producer_id, it.clone())));
        }
    }

    /// Moves a producer to `other`, if this is the last batch that it has stored.
    pub fn return_to(&mut self, other: &mut Self, header: &BatchHeader) {
        if let Entry::Occupied(producer) = self.0.entry(header.producer_id)
            && producer
                .get()
                .batches
                .iter()
                .rfind(|it| !is_placeholder(it))
                .is_none_or(|it| it.base_offset.0 <= header.base_offset)
        {
            other.0.insert(header.producer_id, producer.remove());
        }
    }
}

fn is_placeholder(batch: &ProducerBatch) -> bool {
    batch.first_sequence < 0
}

/// None of its batches can then be a duplicate, so an earlier one than the placeholder's may come first.
fn has_stored_nothing(producer: &Producer) -> bool {
    producer.batches.iter().all(is_placeholder)
}

fn has_expiring_placeholder(producer: &Producer) -> bool {
    producer
        .batches
        .last()
        .is_some_and(|batch| batch.first_sequence == Placeholder::Expiring as i32)
}

/// A placeholder is made only where skipping was allowed, so its lapse allows that again. A gap does not
/// count for a transaction, which must fail if it has lost a batch.
fn may_skip(
    producer: &Producer,
    header: &BatchHeader,
    last_gap: Option<Offset>,
    now_ms: i64,
) -> bool {
    if has_expiring_placeholder(producer) && now_ms - producer.seen_unix_ms >= PLACEHOLDER_EXPIRY_MS
    {
        return true;
    }
    let last = producer.batches.last().map(|batch| batch.base_offset);
    !header.is_transactional() && last_gap.is_some() && last <= last_gap
}

fn next_sequence(producer: &Producer) -> i32 {
    producer.batches.last().map_or(0, |batch| advance(batch.last_sequence, 1))
}

/// Compares two sequences by the shorter way round.
fn compare(sequence: i32, other: i32) -> Ordering {
    (sequence.wrapping_sub(other) << 1).cmp(&0)
}

/// Sequences wrap from 2³¹-1 to 0.
fn advance(sequence: i32, by: i32) -> i32 {
    sequence.wrapping_add(by) & i32::MAX
}

fn last_sequence(header: &BatchHeader) -> i32 {
    advance(header.base_sequence, header.last_offset_delta)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::segment;

    const NOW_MS: i64 = 1_700_000_000_000;

    /// A batch of two records from 1970, at the offset that equals its sequence.
    fn batch(producer_epoch: i16, base_sequence: i32) -> BatchHeader {
        let header = segment::gap(Offset(base_sequence.into()), 2);
        BatchHeader { producer_id: 7, producer_epoch, base_sequence, max_timestamp: 0, ..header }
    }

    fn offer(
        producers: &mut Producers,
        batch: BatchHeader,
        now_ms: i64,
    ) -> Result<Option<i64>, LogError> {
        let original = producers.check(&batch, None, now_ms)?;
        if original.is_none() {
            producers.record(&batch, now_ms);
        }
        Ok(original.map(|original| original.base_offset.0))
    }

    #[test]
    fn the_last_five_batches_are_known_again_and_no_more() {
        let mut producers = Producers::default();
        for sequence in (10..22).step_by(2) {
            assert_eq!(offer(&mut producers, batch(0, sequence), NOW_MS), Ok(None));
        }
        assert_eq!(offer(&mut producers, batch(0, 12), NOW_MS), Ok(Some(12)));
        assert_eq!(offer(&mut producers, batch(0, 10), NOW_MS), Err(LogError::OutOfOrderSequence));
    }

    #[test]
    fn a_gap_lets_a_producer_skip_ahead_across_the_wrap_but_not_inside_a_transaction() {
        let mut producers = Producers::default();
        offer(&mut producers, batch(0, i32::MAX - 9), NOW_MS).unwrap();
        let gap = Some(Offset(i32::MAX.into()));
        let check = |batch| producers.check(&batch, gap, NOW_MS).is_ok();
        assert!(check(batch(0, 20)) && !check(batch(0, i32::MAX - 20)));
        assert!(!check(BatchHeader { attributes: 0x10, ..batch(0, 20) }));
    }

    #[test]
    fn a_refused_retry_after_a_gap_stays_a_duplicate_and_ends_the_skipping() {
        let mut producers = Producers::default();
        for sequence in (0..10).step_by(2) {
            offer(&mut producers, batch(0, sequence), NOW_MS).unwrap();
        }
        let gap = Some(Offset(10));
        producers.expect(&batch(0, 0), Placeholder::Lasting, gap, Offset(100), NOW_MS);
        let check = |it| producers.check(&batch(0, it), gap, NOW_MS).map(|it| it.is_some());
        assert_eq!(
            [0, 10, 12].map(check),
            [Ok(true), Ok(false), Err(LogError::OutOfOrderSequence)]
        );
    }

    #[test]
    fn a_producer_expires_by_the_brokers_clock_and_may_then_start_anywhere() {
        let mut producers = Producers::default();
        offer(&mut producers, batch(3, 0), NOW_MS).unwrap();
        let (before, at) = (NOW_MS + EXPIRY_MS - 1, NOW_MS + EXPIRY_MS);
        assert_eq!(offer(&mut producers, batch(3, 50), before), Err(LogError::OutOfOrderSequence));
        assert_eq!(offer(&mut producers, batch(2, 2), before), Err(LogError::StaleProducerEpoch));
        assert_eq!(offer(&mut producers, batch(3, 50), at), Ok(None));
        assert_eq!(offer(&mut producers, batch(3, 0), at), Err(LogError::OutOfOrderSequence));
    }
}
