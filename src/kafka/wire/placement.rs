//! keelmq's own request for where a topic's batches lie. In version 0 its body is the topic's id,
//! and its response leaves out the partitions that cannot be read:
//!
//! ```text
//! [ partition i32 | local bytes i64 | remote bytes i64 | lag bytes i64 | lag offsets i64 ]
//! ```

use super::{Malformed, Reader, Writer};
use crate::replica::Placement;

pub const KEY: i16 = super::stages::KEY + 1;

/// One element of the array.
pub fn encode(partition: i32, placement: Placement, out: &mut Vec<u8>) {
    let mut writer = Writer::new(out, false);
    writer.i32(partition);
    let Placement { local_bytes, remote_bytes, lag_bytes, lag_offsets } = placement;
    for number in [local_bytes, remote_bytes, lag_bytes, lag_offsets] {
        writer.i64(number as i64);
    }
}

pub fn decode(body: &[u8]) -> Result<Vec<(i32, Placement)>, Malformed> {
    let mut reader = Reader::new(body, false);
    let partition = |reader: &mut Reader| {
        let (partition, mut next) = (reader.i32()?, || reader.i64().map(|it| it as u64));
        Ok((
            partition,
            Placement {
                local_bytes: next()?,
                remote_bytes: next()?,
                lag_bytes: next()?,
                lag_offsets: next()?,
            },
        ))
    };
    (0..reader.count()?).map(|_| partition(&mut reader)).collect()
}
