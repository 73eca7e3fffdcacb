//! Takes a consumer over offsets without records at the end of a partition.
//!
//! A crash, a repair, a restore or compaction leaves an empty batch there, and no fetch returns one.
//! On a reply that has nothing else, kafkajs fetches the same offset again at once, kafka-go goes back
//! to offset 1, and librdkafka doubles its fetch size until it reports an error.
//!
//! - From [`FIRST_VERSION_WITH_MARKER`] on, the consumer gets a commit marker of no producer at the last
//!   offset. Clients step over a marker without showing it.
//! - An older consumer waits, and is told that the partition ends where it is. kafka-go is among
//!   those, and would show a marker as a message.

use crate::base::position::Offset;
use crate::format::batch::{self, BatchHeader, HEADER_BYTES};
use crate::format::transaction::{Producer, Verdict};

pub const FIRST_VERSION_WITH_MARKER: i16 = 11;
pub const MARKER_BYTES: usize = HEADER_BYTES + 17;

/// The batch after which a consumer's position is `end`.
pub fn marker_before(end: Offset, leader_epoch: i32) -> Vec<u8> {
    let mut marker = batch::marker(Producer { id: -1, epoch: -1 }, Verdict::Commit, -1);
    let built = BatchHeader::parse(&marker).expect("it has just been built");
    let header = BatchHeader { base_offset: end.0 - 1, leader_epoch, ..built };
    marker[..HEADER_BYTES].copy_from_slice(&header.encode());
    debug_assert_eq!(marker.len(), MARKER_BYTES);
    marker
}
