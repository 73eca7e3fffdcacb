//! Puts a batch at the end of a log, and says when it may be acknowledged.

use std::time::Duration;

use super::{Answers, Log, Unsynced};
use crate::base::ids::Ticket;
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;
use crate::base::time::Now;
use crate::cache::Cache;
use crate::format::batch::{self, BatchHeader, HEADER_BYTES, Traits};
use crate::format::segment::{self, Content, Frame};
use crate::format::time::Arrival;
use crate::log::index_writer::IndexWriter;
use crate::log::partition::{Partition, UNSYNCED_OFFSETS};
use crate::log::{Answer, Append, Appended, Durability, LogError};

impl Log {
    /// Whether the batch has to wait for the disk: for a sync, because it would use offsets that are
    /// not reserved, or for the partition's index files to catch up.
    pub fn is_too_far_ahead(&self, slot: usize, header: &BatchHeader) -> bool {
        let Partition { index, durable, .. } = &self.partitions[slot];
        let unsynced = index.totals().next_offset - durable.next_offset;
        let outruns = self.is_async()
            && unsynced > 0
            && unsynced + i64::from(header.record_count) > UNSYNCED_OFFSETS.into();
        !self.has_failed && (outruns || IndexWriter::lags(&self.partitions[slot]))
    }

    /// Whether the batch alone needs more offsets than a crash makes the partition skip.
    pub fn has_too_many_records(&self, header: &BatchHeader) -> bool {
        self.is_async() && header.record_count > UNSYNCED_OFFSETS
    }

    pub fn append(
        &mut self,
        slot: usize,
        Append { mut header, body, terms, durability, .. }: Append,
        ticket: Ticket,
        now: Now,
        cache: &mut Cache,
        answers: &mut Answers,
    ) -> Result<(), LogError> {
        if self.has_failed {
            return Err(LogError::Storage);
        }
        let Partition { producers, transactions, index, .. } = &self.partitions[slot];
        let original = match header.is_control() {
            // Markers are sent again after a crash, and to partitions that were never written to.
            true if transactions.first_of(header.producer_id).is_none() => {
                answers.push((ticket, Ok(Answer::Unneeded)));
                return Ok(());
            }
            true => None,
            false => producers.check(&header, index.last_gap(), now.unix_ms)?,
        };
        let (base_offset, max_timestamp) = match original {
            Some(original) => (original.base_offset, original.max_timestamp),
            None => {
                header.base_offset = self.partitions[slot].index.totals().next_offset.0;
                header.leader_epoch = self.spec.leader_epoch;
                if self.spec.stamps_append_time {
                    header.stamp_append_time(now.unix_ms, &body);
                }
                self.store(slot, &header, terms.traits, &body, now, cache);
                self.feed.push(slot, &header, self.tail.end(), terms, &self.footprint.terms);
                (Offset(header.base_offset), header.max_timestamp)
            }
        };
        let appended = Appended {
            base_offset,
            append_time_ms: self.spec.stamps_append_time.then_some(max_timestamp),
            start: self.manifest.partition(slot).start,
        };
        if self.is_async() {
            self.wake_watchers(slot, answers);
        }
        let age =
            self.unsynced.front().map_or(Duration::ZERO, |oldest| now.moment - oldest.appended);
        let durability = match self.spec.flush_within {
            // Whoever is told of it may go on to commit, or to forget the decision.
            _ if header.is_transactional() => Durability::Synced,
            // A power cut would leave no gap, so the producer's next batch would be out of order.
            None if header.producer_id >= 0 => Durability::Synced,
            None => durability,
            // The disk is behind. Slowing the producers keeps what a crash can lose to `flush.ms`.
            Some(within) if age >= within => Durability::Synced,
            Some(_) => {
                answers.push((ticket, Ok(Answer::Appended(appended))));
                return Ok(());
            }
        };
        // A retry waits for the end of the log too, which its original lies before.
        self.commit.due = self.tail.end();
        self.commit.ack_at(self.tail.end(), durability, ticket, appended, answers);
        Ok(())
    }

    pub fn sync(
        &mut self,
        slot: usize,
        ticket: Ticket,
        answers: &mut Answers,
    ) -> Result<(), LogError> {
        if self.has_failed {
            return Err(LogError::Storage);
        }
        let end = Appended {
            base_offset: self.partitions[slot].index.totals().next_offset,
            append_time_ms: None,
            start: self.manifest.partition(slot).start,
        };
        self.commit.due = self.tail.end();
        self.commit.ack_at(self.tail.end(), Durability::Synced, ticket, end, answers);
        Ok(())
    }

    fn store(
        &mut self,
        slot: usize,
        header: &BatchHeader,
        traits: Traits,
        body: &[u8],
        now: Now,
        cache: &mut Cache,
    ) {
        if self.tail.end().in_file() >= self.spec.segment_bytes || self.segment_is_old(now) {
            self.roll(cache);
        } else if self.tail.end().in_file() == 0 {
            self.open_segment(cache);
        }
        self.segment_opened_unix_ms.get_or_insert(now.unix_ms);
        let arrival = Arrival::at(now.unix_ms);
        if self.clock.replace(arrival) != Some(arrival) {
            let payload = segment::clock(arrival);
            self.append_frame(Content::Clock(arrival), &payload, payload.len(), cache);
        }
        let position = self.tail.end();
        let content = Content::Batch { partition: self.partitions[slot].number, traits };
        self.append_frame(content, &header.encode(), HEADER_BYTES + body.len(), cache);
        self.tail.append(body, cache);

        let partition = &mut self.partitions[slot];
        partition.apply(header, traits, batch::verdict(header, body), position, arrival);
        self.unsynced.push_back(Unsynced {
            end: self.tail.end(),
            appended: now.moment,
            slot,
            totals: partition.index.totals(),
        });
        self.last_append = now.moment;
    }

    /// When the last segment is to be sealed, unless it is full before.
    pub fn segment_expires_unix_ms(&self) -> Option<i64> {
        Some(self.segment_opened_unix_ms?.saturating_add(self.spec.lifecycle.segment_ms))
    }

    pub fn segment_is_old(&self, now: Now) -> bool {
        self.segment_expires_unix_ms().is_some_and(|expires| expires <= now.unix_ms)
    }

    /// Seals the last segment and starts the next.
    pub fn roll(&mut self, cache: &mut Cache) {
        self.append_padding(Content::Seal, cache);
        self.tail.start_next_segment();
        self.open_segment(cache);
        (self.segment_opened_unix_ms, self.clock) = (None, None);
    }

    fn open_segment(&mut self, cache: &mut Cache) {
        self.tail.append(&segment::header(self.id(), self.tail.end().segment()), cache);
    }

    fn append_frame(
        &mut self,
        content: Content,
        start: &[u8],
        payload_bytes: usize,
        cache: &mut Cache,
    ) {
        let frame =
            Frame { content, payload_bytes, epoch: self.epoch, durable: self.commit.durable() };
        self.tail.append(&frame.encode(self.id(), self.tail.end(), start), cache);
        self.tail.append(start, cache);
    }

    fn append_padding(&mut self, content: Content, cache: &mut Cache) {
        let zeros = segment::padding(self.tail.end());
        self.append_frame(content, zeros, zeros.len(), cache);
    }

    /// Fills the last block, so that it can be written.
    pub fn pad(&mut self, cache: &mut Cache) {
        if self.tail.end().within(BLOCK_BYTES) != 0 {
            self.append_padding(Content::Padding, cache);
        }
    }
}
