//! Batches on their way into a container's log, and out of it.

use crate::format::batch::{self, BatchBuilder, BatchHeader, Record, RecordReader};
use crate::replica::{Append, Records};
use crate::store::{Error, Result};

/// A batch, with the weight of its entries.
pub struct WeighedBatch {
    pub append: Append,
    pub weight: u64,
}

impl WeighedBatch {
    /// Empties `batch`, and leaves its bytes in `scratch`. Only what frees space uses the disk's reserve.
    pub fn new(batch: &mut BatchBuilder, weight: u64, scratch: &mut Vec<u8>) -> Self {
        scratch.clear();
        batch.finish(None, scratch).expect("a batch is bounded");
        Self { append: Append { uses_reserve: weight == 0, ..Append::own(scratch) }, weight }
    }
}

pub fn bytes_of(records: &Records) -> Vec<u8> {
    Vec::from_iter(records.slices.iter().map(|slice| &**slice)).concat()
}

/// Visits every record but the transactions' markers. Returns the offset after the last batch.
pub fn each_record(
    bytes: &[u8],
    mut access: impl FnMut(&BatchHeader, &Record) -> Result<()>,
) -> Result<u64> {
    let (mut reader, mut next) = (RecordReader::new(), 0);
    for batch in batch::batches(bytes) {
        let batch = batch.map_err(Error::storage)?;
        for record in reader.read(batch).map_err(Error::storage)? {
            let record = record.map_err(Error::storage)?;
            if !batch.header.is_control() {
                access(&batch.header, &record)?;
            }
        }
        next = batch.next_offset() as u64;
    }
    Ok(next)
}
