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
    let (mut builder, mut batch) =
        (BatchBuilder::with_attributes(TRANSACTIONAL | CONTROL), Vec::new());
    builder.push(unix_ms, Some(&[0, 0, 0, verdict as u8]), Some(&[0; 6]), &[]);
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
