//! The check that a consumer reads exactly what the [`Payload`] wrote.

use rustc_hash::FxHashMap;

use super::payload::{Payload, Stamp};
use crate::format::batch::Record;
use crate::perf::error::Mismatch;
use crate::perf::workload::STAMP_BYTES;

/// Checks the messages of one partition, in order. It does not care how they are batched.
pub struct Checker {
    /// For each stream that writes here, the least number that its next batch may have. A stream
    /// skips the numbers of failed requests, so only the acknowledged totals can show that a batch
    /// was lost.
    next_numbers: FxHashMap<u32, u32>,
    stamp: Stamp,
    /// The place of the next message in the batch that it was written in.
    index: usize,
}

impl Checker {
    pub fn new(streams: &[u32]) -> Self {
        let next_numbers = streams.iter().map(|&stream| (stream, 0)).collect();
        Self { next_numbers, stamp: Stamp::default(), index: 0 }
    }

    /// Expects the partition's first message again.
    pub fn rewind(&mut self) {
        self.next_numbers.values_mut().for_each(|number| *number = 0);
    }

    /// Expects what follows the first `messages` of a partition that has one stream.
    pub fn skip(&mut self, payload: &Payload, messages: u64) {
        let batch = payload.batch() as u64;
        for (&stream, next) in &mut self.next_numbers {
            self.stamp = Stamp { stream, number: (messages / batch) as u32, due_ns: 0 };
            *next = messages.div_ceil(batch) as u32;
        }
        self.index = (messages % batch) as usize;
    }

    /// Checks the next message. If that is the last of its batch, returns when the batch was due.
    pub fn check(&mut self, payload: &Payload, record: &Record) -> Result<Option<u64>, Mismatch> {
        let value = record.value.ok_or(Mismatch::Value)?;
        let mut stamp_bytes = 0;
        if self.index == 0 {
            self.stamp = Stamp::decode(value).ok_or(Mismatch::Value)?;
            let next = self.next_numbers.get_mut(&self.stamp.stream).ok_or(Mismatch::Foreign)?;
            if (self.stamp.number.wrapping_sub(*next) as i32) < 0 {
                return Err(Mismatch::Order);
            }
            *next = self.stamp.number.wrapping_add(1);
            stamp_bytes = STAMP_BYTES;
        }
        let written = payload.value(self.stamp, self.index);
        if value[stamp_bytes..] != written[stamp_bytes..] {
            return Err(Mismatch::Value);
        }
        if record.key != payload.key(self.stamp, self.index).as_ref().map(|key| &key[..]) {
            return Err(Mismatch::Key);
        }
        self.index += 1;
        if self.index < payload.batch() {
            return Ok(None);
        }
        self.index = 0;
        Ok(Some(self.stamp.due_ns))
    }
}
