//! The batches of one read. They stay in the pages that hold them, unless their records have to be looked at.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::position::Offset;
use crate::base::units::KIB;
use crate::format::batch::{
    BatchError, BatchHeader, Codec, Copied, DeliverAt, HEADER_BYTES, Validator,
};
use crate::io::Slice;

/// A smaller batch is sent whole, however little of it has been acquired.
const MIN_THINNED_BYTES: usize = 4 * KIB;

pub struct Batch {
    pub header: BatchHeader,
    pub slices: Vec<Slice>,
}

/// `slices` are whole batches that the log has checked.
pub fn split(slices: Vec<Slice>) -> impl Iterator<Item = Batch> {
    let mut rest = VecDeque::from(slices);
    std::iter::from_fn(move || {
        let header = match rest.front()? {
            first if first.len() >= HEADER_BYTES => BatchHeader::parse(first),
            _ => BatchHeader::parse(&Vec::from_iter(
                rest.iter().flat_map(|it| it.iter().copied()).take(HEADER_BYTES),
            )),
        };
        let (header, mut slices) = (header.ok()?, Vec::new());
        let mut missing_bytes = header.total_bytes();
        while missing_bytes > 0 {
            let next = rest.front_mut()?;
            let bytes = missing_bytes.min(next.len());
            slices.push(next.slice(0..bytes));
            next.skip(bytes);
            rest.pop_front_if(|it| it.is_empty());
            missing_bytes -= bytes;
        }
        Some(Batch { header, slices })
    })
}

/// Looks into batches, and reuses its memory until it is dropped.
#[derive(Default)]
pub struct Scanner {
    validator: Validator,
    joined: Vec<u8>,
    thinned: Vec<u8>,
}

impl Scanner {
    pub fn memory_bytes(&self) -> usize {
        self.validator.memory_bytes() + self.joined.capacity() + self.thinned.capacity()
    }

    pub fn each_delay(
        &mut self,
        batch: &Batch,
        mut visit: impl FnMut(Offset, DeliverAt),
    ) -> Result<(), BatchError> {
        self.validator
            .each_delay(join(batch, &mut self.joined), |offset, it| visit(Offset(offset), it))
    }

    /// As [`Validator::copy_records`].
    pub fn copy_records(
        &mut self,
        batch: &Batch,
        offsets: &[i64],
        limit_bytes: usize,
        visit: impl FnMut(Result<Copied, i64>),
    ) -> Result<(), BatchError> {
        self.validator.copy_records(join(batch, &mut self.joined), offsets, limit_bytes, visit)
    }

    /// A batch with only the records at `kept`, which ascend. `None` if the whole one is as good.
    pub fn thin(&mut self, batch: &Batch, kept: &[Range<Offset>]) -> Option<Slice> {
        let (header, offsets) = (&batch.header, batch.header.offsets());
        let count: i64 = kept.iter().map(|it| it.end - it.start).sum();
        // Compressing again would cost more than sending it all.
        let pays = header.codec() == Ok(Codec::None)
            && header.total_bytes() >= MIN_THINNED_BYTES
            && 4 * count <= header.record_count.into();
        if !pays || offsets.end - offsets.start != i64::from(header.record_count) {
            return None;
        }
        let keeps = |number: i32| {
            let offset = offsets.start + number.into();
            kept.get(kept.partition_point(|it| it.end <= offset))
                .is_some_and(|it| it.start <= offset)
        };
        self.validator.thin(join(batch, &mut self.joined), keeps, &mut self.thinned).ok()?;
        Some(Slice::copy_of(&self.thinned))
    }
}

fn join<'a>(batch: &'a Batch, joined: &'a mut Vec<u8>) -> &'a [u8] {
    if let [whole] = &batch.slices[..] {
        return whole;
    }
    joined.clear();
    joined.reserve_exact(batch.header.total_bytes());
    batch.slices.iter().for_each(|it| joined.extend_from_slice(it));
    joined
}
