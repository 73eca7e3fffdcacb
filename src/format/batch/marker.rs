//! The control batch that ends a transaction in a partition. It has one record:
//!
//! ```text
//! key   = version i16 (0) | 0 to abort or 1 to commit, i16
//! value = version i16 (0) | the coordinator's epoch, i32 (0)
//! ```

use super::header::{CONTROL, TRANSACTIONAL};
use super::record::{self, Slice};
use super::{BatchBuilder, BatchHeader, Sequence};
use crate::format::transaction::{Producer, Verdict};

pub fn marker(producer: Producer, verdict: Verdict, unix_ms: i64) -> Vec<u8> {
    numbered_marker(producer, verdict, 0, unix_ms)
}

/// In a cluster, the transaction's number takes the place of the coordinator's epoch.
pub fn numbered_marker(producer: Producer, verdict: Verdict, number: u32, unix_ms: i64) -> Vec<u8> {
    let (mut builder, mut batch) =
        (BatchBuilder::with_attributes(TRANSACTIONAL | CONTROL), Vec::new());
    builder.push(
        unix_ms,
        Some(&[0, 0, 0, verdict as u8]),
        Some(&u64::from(number).to_be_bytes()[2..]),
        &[],
    );
    let sequence =
        Sequence { producer_id: producer.id, producer_epoch: producer.epoch, base_sequence: -1 };
    builder.finish(Some(sequence), &mut batch).expect("it is small");
    batch
}

/// `None` unless the batch is a marker. `body` is what follows its header.
pub fn verdict(header: &BatchHeader, body: &[u8]) -> Option<Verdict> {
    let record = header.is_control().then(|| record::parse(&mut Slice::new(body), |_, _| {}))?;
    Some(if record.ok()?.key? == [0, 0, 0, 1] { Verdict::Commit } else { Verdict::Abort })
}

/// 0 unless the batch is a numbered marker.
#[inline]
pub fn marker_number(header: &BatchHeader, body: &[u8]) -> u32 {
    let record = header.is_control().then(|| record::parse(&mut Slice::new(body), |_, _| {}));
    record.and_then(|it| it.ok()?.value?.last_chunk().copied()).map_or(0, u32::from_be_bytes)
}
