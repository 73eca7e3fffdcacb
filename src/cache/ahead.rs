//! Recognises readers that move forward through data on disk, and says how far to load ahead.
//!
//! A reader has no name: it is known by where its last read stopped. Its window doubles with each
//! read that goes on from there, and a reader that jumps starts again from nothing.

use std::collections::VecDeque;

use crate::base::ids::LogId;

const MAX_READERS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reader {
    pub log: LogId,
    pub partition: u32,
    pub next_batch: u64,
    pub window_bytes: usize,
    /// Batches before this one have been asked for.
    pub requested_batch: u64,
}

pub struct ReadAhead {
    /// The most recent last.
    readers: VecDeque<Reader>,
    max_window_bytes: usize,
    /// More readers than this get smaller windows, or their pages would be evicted before they are read.
    full_windows: usize,
}

impl ReadAhead {
    pub fn new(max_window_bytes: usize, full_windows: usize) -> Self {
        Self { readers: VecDeque::new(), max_window_bytes, full_windows }
    }

    /// Notes a read of `bytes` that took the batches `batches`. The caller loads the reader's window.
    pub fn advance(
        &mut self,
        log: LogId,
        partition: u32,
        batches: std::ops::Range<u64>,
        bytes: usize,
    ) -> &mut Reader {
        let mut reader = Reader {
            log,
            partition,
            next_batch: batches.end,
            window_bytes: 0,
            requested_batch: batches.end,
        };
        let goes_on =
            |r: &Reader| (r.log, r.partition, r.next_batch) == (log, partition, batches.start);
        match self.readers.iter().rposition(goes_on) {
            Some(at) => {
                // Those behind it have read since it last did, and need room too.
                let share_bytes =
                    self.full_windows * self.max_window_bytes / (self.readers.len() - at);
                let before = self.readers.remove(at).expect("it was found there");
                reader.window_bytes = (2 * before.window_bytes)
                    .max(bytes)
                    .min(self.max_window_bytes)
                    .min(share_bytes);
                reader.requested_batch = before.requested_batch.max(batches.end);
            }
            None if self.readers.len() == MAX_READERS => _ = self.readers.pop_front(),
            None => {}
        }
        self.readers.push_back_mut(reader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_grows_while_a_reader_goes_on_and_closes_when_it_jumps() {
        let mut ahead = ReadAhead::new(500, 3);
        let windows = [0..5, 5..9, 100..101, 9..12, 12..13, 13..14, 50..60]
            .map(|batches| ahead.advance(LogId(uuid::Uuid::nil()), 0, batches, 100).window_bytes);
        assert_eq!(windows, [0, 100, 0, 200, 400, 500, 0]);
    }
}
