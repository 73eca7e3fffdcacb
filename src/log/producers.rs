//! What a partition remembers of its idempotent producers, to store each batch once and in order.

use std::collections::BTreeMap;

use super::LogError;
use crate::base::position::Offset;
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::{Producer, ProducerBatch};

/// Clients keep at most five batches in flight, so no older one is retried.
const REMEMBERED_BATCHES: usize = 5;
/// Kafka's `producer.id.expiration.ms`.
pub const EXPIRY_MS: i64 = 24 * 60 * 60 * 1000;

#[derive(Default)]
pub struct Producers(pub BTreeMap<i64, Producer>);

impl Producers {
    /// Decides whether a batch may be appended. Returns the original if it is a retry.
    pub fn check(
        &self,
        header: &BatchHeader,
        now_ms: i64,
    ) -> Result<Option<ProducerBatch>, LogError> {
        let known = self.0.get(&header.producer_id).filter(|p| now_ms - p.seen_unix_ms < EXPIRY_MS);
        let Some(producer) = known else { return Ok(None) };
        let expected = match header.producer_epoch.cmp(&producer.epoch) {
            std::cmp::Ordering::Less => return Err(LogError::StaleProducerEpoch),
            std::cmp::Ordering::Greater => 0,
            std::cmp::Ordering::Equal => {
                let sequences = (header.base_sequence, last_sequence(header));
                let is_same = |batch: &&ProducerBatch| {
                    (batch.first_sequence, batch.last_sequence) == sequences
                };
                if let Some(&original) = producer.batches.iter().find(is_same) {
                    return Ok(Some(original));
                }
                producer.batches.last().map_or(0, |batch| advance(batch.last_sequence, 1))
            }
        };
        if header.base_sequence == expected { Ok(None) } else { Err(LogError::OutOfOrderSequence) }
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
        // It starts afresh with a new epoch, or after it had expired.
        let follows = |last: &ProducerBatch| advance(last.last_sequence, 1) == header.base_sequence;
        if producer.epoch != header.producer_epoch || !producer.batches.last().is_some_and(follows)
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

    /// Notes a batch that was refused for a reason that passes. An unknown producer may start at any
    /// sequence, so the batch behind this one could otherwise overtake it.
    pub fn expect(&mut self, header: &BatchHeader, now_ms: i64) {
        let is_known = |it: &Producer| now_ms - it.seen_unix_ms < EXPIRY_MS;
        if header.producer_id >= 0 && !self.0.get(&header.producer_id).is_some_and(is_known) {
            let before = ProducerBatch {
                first_sequence: -1,
                last_sequence: advance(header.base_sequence, -1),
                base_offset: Offset(-1),
                max_timestamp: -1,
            };
            let producer = Producer {
                epoch: header.producer_epoch,
                seen_unix_ms: now_ms,
                batches: vec![before],
            };
            self.0.insert(header.producer_id, producer);
        }
    }

    /// An estimate. The map's first node has room for eleven.
    pub fn memory_bytes(&self) -> usize {
        if self.0.is_empty() { 0 } else { 512 + 256 * self.0.len() }
    }

    pub fn forget_until(&mut self, unix_ms: i64) {
        self.0.retain(|_, producer| producer.seen_unix_ms > unix_ms);
    }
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
        let original = producers.check(&batch, now_ms)?;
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
