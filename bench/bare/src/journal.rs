//! A zeroed file that is overwritten in a ring, with one commit in flight while the next gathers.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};

const BLOCK_BYTES: usize = 4096;
const FILE_BYTES: usize = 128 << 20;
const ROUND_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Commit {
    /// The sync is submitted when the write has completed.
    Separate,
    Linked,
    Dsync,
}

/// A buffer that starts at a block boundary, as `O_DIRECT` needs.
struct Round {
    memory: &'static mut [u8],
    bytes: usize,
}

impl Round {
    fn new() -> Self {
        let memory = vec![0; ROUND_BYTES + BLOCK_BYTES].leak();
        let start = memory.as_ptr().align_offset(BLOCK_BYTES);
        Self { memory: &mut memory[start..][..ROUND_BYTES], bytes: 0 }
    }
}

pub struct Journal {
    file: File,
    pub commit: Commit,
    position: usize,
    gathering: Round,
    in_flight: Round,
}

impl Journal {
    pub fn create(path: &str, commit: Commit) -> io::Result<Self> {
        let file =
            File::options().write(true).create_new(true).custom_flags(libc::O_DIRECT).open(path)?;
        let zeros = Round::new();
        for at in (0..FILE_BYTES).step_by(ROUND_BYTES) {
            file.write_all_at(zeros.memory, at as u64)?;
        }
        file.sync_all()?;
        Ok(Self { file, commit, position: 0, gathering: Round::new(), in_flight: zeros })
    }

    pub fn append(&mut self, batch: &[u8]) -> io::Result<()> {
        let Round { memory, bytes } = &mut self.gathering;
        let room = memory.get_mut(*bytes..*bytes + batch.len());
        room.ok_or_else(|| io::Error::other("more than 16 MiB waits for one commit"))?
            .copy_from_slice(batch);
        *bytes += batch.len();
        Ok(())
    }

    /// The write of what has gathered, and its size. Its buffer stays untouched until the next call.
    pub fn write(&mut self) -> (squeue::Entry, usize) {
        std::mem::swap(&mut self.gathering, &mut self.in_flight);
        let bytes = std::mem::take(&mut self.in_flight.bytes).next_multiple_of(BLOCK_BYTES);
        let at = if self.position + bytes > FILE_BYTES { 0 } else { self.position };
        self.position = at + bytes;
        let from = self.in_flight.memory.as_ptr();
        let write = opcode::Write::new(Fd(self.file.as_raw_fd()), from, bytes as u32);
        let write = write.offset(at as u64);
        let entry = match self.commit {
            Commit::Separate => write.build(),
            Commit::Linked => write.build().flags(squeue::Flags::IO_LINK),
            Commit::Dsync => write.rw_flags(libc::RWF_DSYNC).build(),
        };
        (entry, bytes)
    }

    pub fn sync(&self) -> squeue::Entry {
        opcode::Fsync::new(Fd(self.file.as_raw_fd())).flags(FsyncFlags::DATASYNC).build()
    }
}
