//! Messages on their way to standard output, for a consumer that must know which ones got there.
//!
//! It writes only what the output has room for, so a slow reader holds up neither heartbeats nor a
//! signal. A message counts as written once the system has taken its last byte.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use crate::client::Offsets;

/// What a pipe that has any room takes without blocking.
const STEP_BYTES: usize = libc::PIPE_BUF;
/// A compressed fetch can hold far more than its size.
const FULL_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Outbox {
    bytes: Vec<u8>,
    written_bytes: usize,
    /// The messages that are not wholly written.
    waiting: VecDeque<Entry>,
    /// Whether a part of the first one is.
    is_mid_message: bool,
}

struct Entry {
    end_bytes: usize,
    /// Its partition, and the offset after it. `None` once the partition is given up.
    progress: Option<(i32, i64)>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    pub fn push(
        &mut self,
        partition: i32,
        offset: i64,
        print: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        print(&mut self.bytes)?;
        let progress = Some((partition, offset + 1));
        self.waiting.push_back(Entry { end_bytes: self.bytes.len(), progress });
        Ok(())
    }

    /// Writes a little, if there is room within `wait_ms`, and moves `positions` past the messages
    /// that this completes. Returns how many those are.
    pub fn write(&mut self, wait_ms: u16, positions: &mut Offsets) -> io::Result<u64> {
        let out = io::stdout();
        if poll(&mut [PollFd::new(out.as_fd(), PollFlags::POLLOUT)], wait_ms) != Ok(1) {
            return Ok(0);
        }
        // Whole messages where they fit, so that stopping seldom cuts one.
        let limit = self.bytes.len().min(self.written_bytes + STEP_BYTES);
        let ends = self.waiting.iter().map(|entry| entry.end_bytes);
        let end = ends.take_while(|&end| end <= limit).last().unwrap_or(limit);
        match nix::unistd::write(&out, &self.bytes[self.written_bytes..end]) {
            Ok(count) => self.written_bytes += count,
            Err(Errno::EINTR | Errno::EAGAIN) => return Ok(0),
            Err(error) => return Err(error.into()),
        }
        let mut completed = 0;
        self.is_mid_message = true;
        while let Some(entry) = self.waiting.pop_front_if(|it| it.end_bytes <= self.written_bytes) {
            positions.extend(entry.progress);
            self.is_mid_message = entry.end_bytes < self.written_bytes;
            completed += 1;
        }
        self.trim();
        Ok(completed)
    }

    /// Drops the messages of which nothing is written yet.
    pub fn keep_only_begun(&mut self) {
        self.waiting.truncate(self.is_mid_message.into());
        self.trim();
    }

    /// Makes what is left count for no partition, since those may now be another member's.
    pub fn disown(&mut self) {
        self.waiting.iter_mut().for_each(|entry| entry.progress = None);
    }

    fn trim(&mut self) {
        self.bytes.truncate(self.waiting.back().map_or(0, |entry| entry.end_bytes));
        self.written_bytes = self.written_bytes.min(self.bytes.len());
    }
}
