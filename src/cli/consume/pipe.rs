//! Standard output when another process reads it, and may exit without reading all of it.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::fstat;

use crate::io::queued;

/// No event says that a pipe has become empty, so it is asked after pauses that grow between these.
const MIN_PAUSE: Duration = Duration::from_micros(20);
const MAX_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub enum Pipe {
    Fifo,
    /// Some shells and runtimes connect processes with a pair of sockets.
    Socket,
}

impl Pipe {
    /// `None` for a file or a terminal.
    pub fn of_stdout() -> Option<Self> {
        match fstat(io::stdout()).ok()?.st_mode & libc::S_IFMT {
            libc::S_IFIFO => Some(Self::Fifo),
            libc::S_IFSOCK => Some(Self::Socket),
            _ => None,
        }
    }

    /// Whether the reader has taken all that was written, within `wait_ms`. It is an error if it never will.
    pub fn drains(self, wait_ms: u16) -> io::Result<bool> {
        let (began_at, mut pause) = (Instant::now(), MIN_PAUSE);
        loop {
            // Asked first, so that a reader that takes the rest and then exits is seen to have taken it.
            let has_left = reader_has_left();
            if self.is_drained()? {
                return Ok(true);
            } else if has_left {
                return Err(ErrorKind::BrokenPipe.into());
            } else if began_at.elapsed() >= Duration::from_millis(wait_ms.into()) {
                return Ok(false);
            }
            std::thread::sleep(pause);
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    fn is_drained(self) -> io::Result<bool> {
        Ok(match self {
            Self::Fifo => queued::in_pipe(io::stdout().as_fd())? == 0,
            // Closing a socket discards what it has not read, which empties the queue too.
            Self::Socket => queued::in_socket(io::stdout().as_fd())? == 0 && !reader_has_left(),
        })
    }
}

/// Whether standard output is a pipe that nobody reads any more. Without this check, a consumer
/// behind `head` would linger until the next message came.
pub fn reader_has_left() -> bool {
    // With no events asked for, only an error or a hang-up counts as ready.
    poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}
