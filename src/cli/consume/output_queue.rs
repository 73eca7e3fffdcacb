//! Messages on their way to standard output, for a consumer that must know which ones got there.
//!
//! It writes only what the output has room for, so a slow reader holds up neither heartbeats nor a
//! signal. A file or a terminal has a message *delivered* once the system has taken its last byte.
//!
//! With a pipe that is not enough, nor is it that the message has left the pipe: `head -1` reads many
//! lines at once, and drops all but the first. So now and then a message is a *probe*, which is alone in
//! the pipe. A reader that takes it has come back for more, so the probe and all before it are delivered.
//! The first message is a probe, and so is the last one in the output queue.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::pipe::Pipe;
use crate::client::Offsets;

/// What a pipe that has any room takes without blocking.
const STEP_BYTES: usize = libc::PIPE_BUF;
/// A compressed fetch can hold far more than its size.
const FULL_BYTES: usize = 16 << 20;
/// The bytes between probes, and so about the most that is repeated after a reader has left.
const PROBE_EVERY_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct OutputQueue {
    bytes: Vec<u8>,
    written_bytes: usize,
    /// The messages that are not wholly written.
    waiting: VecDeque<Entry>,
    /// Whether a part of the first message is written.
    is_mid_message: bool,
    pipe: Option<Pipe>,
    /// The positions after the messages that are written, but not known to be delivered.
    undelivered: Offsets,
    /// How much more is written before a probe is due.
    until_probe_bytes: usize,
    /// Whether the message that is being written is a probe.
    is_probing: bool,
    /// Whether a whole probe is written, and not yet seen to be taken.
    awaits_reader: bool,
}

struct Entry {
    end_bytes: usize,
    /// Its partition, and the offset after it. `None` once the partition is given up.
    progress: Option<(i32, i64)>,
}

impl OutputQueue {
    pub fn new() -> Self {
        Self { pipe: Pipe::of_stdout(), ..Self::default() }
    }

    /// Whether nothing is left to write or to wait for.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && !self.awaits_reader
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
    /// that are delivered. Returns how many messages it has finished writing.
    pub fn write(&mut self, wait_ms: u16, positions: &mut Offsets) -> io::Result<u64> {
        if let Some(pipe) = self.pipe.filter(|_| !self.is_mid_message) {
            self.is_probing = self.until_probe_bytes == 0 || self.waiting.len() == 1;
            if (self.is_probing || self.awaits_reader) && !pipe.drains(wait_ms)? {
                return Ok(0);
            }
            if std::mem::take(&mut self.awaits_reader) {
                positions.append(&mut self.undelivered);
                self.until_probe_bytes = PROBE_EVERY_BYTES;
                return Ok(0);
            }
        }
        let out = io::stdout();
        if poll(&mut [PollFd::new(out.as_fd(), PollFlags::POLLOUT)], wait_ms) != Ok(1) {
            return Ok(0);
        }
        // Whole messages where they fit, so that stopping seldom cuts one.
        let limit = self.bytes.len().min(self.written_bytes + STEP_BYTES);
        let most = match self.pipe {
            None => usize::MAX,
            Some(_) if self.is_probing => 1,
            Some(_) => self.waiting.len().saturating_sub(1).max(1),
        };
        let ends = self.waiting.iter().take(most).map(|entry| entry.end_bytes);
        let end = ends.take_while(|&end| end <= limit).last().unwrap_or(limit);
        match nix::unistd::write(&out, &self.bytes[self.written_bytes..end]) {
            Ok(count) => {
                self.written_bytes += count;
                self.until_probe_bytes = self.until_probe_bytes.saturating_sub(count);
            }
            Err(Errno::EINTR | Errno::EAGAIN) => return Ok(0),
            Err(error) => return Err(error.into()),
        }
        let mut completed = 0;
        self.is_mid_message = true;
        while let Some(entry) = self.waiting.pop_front_if(|it| it.end_bytes <= self.written_bytes) {
            self.undelivered.extend(entry.progress);
            self.is_mid_message = entry.end_bytes < self.written_bytes;
            completed += 1;
        }
        match self.pipe {
            None => positions.append(&mut self.undelivered),
            Some(_) => self.awaits_reader = self.is_probing && completed > 0,
        }
        self.trim();
        Ok(completed)
    }

    /// Like [`Self::keep_only_begun`], but keeps one more message as a probe if the others need that.
    pub fn cut_short(&mut self) {
        let ends_in_probe = if self.is_mid_message {
            self.is_probing
        } else {
            self.awaits_reader || self.undelivered.is_empty()
        };
        let needs_probe = self.pipe.is_some() && !ends_in_probe;
        self.waiting.truncate(usize::from(self.is_mid_message) + usize::from(needs_probe));
        self.trim();
    }

    /// Drops the messages of which nothing is written yet.
    pub fn keep_only_begun(&mut self) {
        self.waiting.truncate(self.is_mid_message.into());
        self.trim();
    }

    /// Makes what is left count for no partition, since those may now be another member's.
    pub fn revoke_partitions(&mut self) {
        self.waiting.iter_mut().for_each(|entry| entry.progress = None);
        self.undelivered.clear();
    }

    fn trim(&mut self) {
        self.bytes.truncate(self.waiting.back().map_or(0, |entry| entry.end_bytes));
        self.written_bytes = self.written_bytes.min(self.bytes.len());
    }
}
