//! A non-blocking connection that carries Kafka's size-prefixed frames.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};

use crate::perf::Error;

const FIRST_BUFFER_BYTES: usize = 4096;
/// Well above the largest reply that a workload can ask for.
const REPLY_LIMIT_BYTES: usize = 256 << 20;
const SIZE_BYTES: usize = 4;

pub struct Link {
    socket: TcpStream,
    /// What the socket has not taken yet, from `backlog_sent` on. Usually empty.
    backlog: Vec<u8>,
    backlog_sent: usize,
    /// `input[taken..filled]` has been received and not yet handed out.
    input: Vec<u8>,
    taken: usize,
    filled: usize,
    watches_output: bool,
}

impl Link {
    pub fn new(socket: TcpStream) -> Result<Self, Error> {
        let configured = socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true));
        configured.map_err(Error::system("configure a socket"))?;
        Ok(Self {
            socket,
            backlog: Vec::new(),
            backlog_sent: 0,
            input: vec![0; FIRST_BUFFER_BYTES],
            taken: 0,
            filled: 0,
            watches_output: true,
        })
    }

    /// Joins `epoll`. The socket has room, so its first event comes at once.
    pub fn register(&self, epoll: &Epoll, token: u64) -> Result<(), Error> {
        epoll.add(&self.socket, self.interest(token)).map_err(Error::system("watch a socket"))
    }

    /// Asks `epoll` to report room in the socket only while there is something to put in it.
    pub fn watch(&mut self, epoll: &Epoll, token: u64, has_more: bool) -> Result<(), Error> {
        let wanted = has_more || self.is_backlogged();
        if std::mem::replace(&mut self.watches_output, wanted) == wanted {
            return Ok(());
        }
        epoll
            .modify(&self.socket, &mut self.interest(token))
            .map_err(Error::system("watch a socket"))
    }

    fn interest(&self, token: u64) -> EpollEvent {
        let mut flags = EpollFlags::EPOLLIN;
        flags.set(EpollFlags::EPOLLOUT, self.watches_output);
        EpollEvent::new(flags, token)
    }

    pub fn is_backlogged(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Writes `bytes`, and keeps what the socket does not take.
    pub fn send(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let sent = if self.is_backlogged() { 0 } else { progress(self.socket.write(bytes))? };
        self.backlog.extend_from_slice(&bytes[sent..]);
        Ok(())
    }

    /// Acts on a readiness event, with at most one write and one read.
    pub fn transfer(&mut self, ready: EpollFlags) -> Result<(), Error> {
        if self.is_backlogged() && ready.contains(EpollFlags::EPOLLOUT) {
            self.backlog_sent += progress(self.socket.write(&self.backlog[self.backlog_sent..]))?;
            if self.backlog_sent == self.backlog.len() {
                self.backlog.clear();
                self.backlog_sent = 0;
            }
        }
        // A hang-up or an error is also found by reading.
        if ready != EpollFlags::EPOLLOUT {
            self.make_room()?;
            self.filled += progress(self.socket.read(&mut self.input[self.filled..]))?;
        }
        Ok(())
    }

    /// The next whole reply, without its size.
    pub fn next_reply(&mut self) -> Result<Option<&[u8]>, Error> {
        let start = self.taken;
        let Some(end) = self.frame_bytes()?.map(|bytes| start + bytes) else { return Ok(None) };
        if end > self.filled {
            return Ok(None);
        }
        self.taken = end;
        Ok(Some(&self.input[start + SIZE_BYTES..end]))
    }

    /// The size of the frame that is arriving, once that is known.
    fn frame_bytes(&self) -> Result<Option<usize>, Error> {
        let size = self.input[self.taken..self.filled].first_chunk().copied();
        match size.map(|size| u32::from_be_bytes(size) as usize) {
            Some(REPLY_LIMIT_BYTES..) => Err(Error::BadReply("its size is absurd")),
            size => Ok(size.map(|bytes| SIZE_BYTES + bytes)),
        }
    }

    /// Moves a partial frame to the front. The buffer grows to hold that frame whole, and when the
    /// last read filled it, so that one read takes all of a deep pipeline's replies.
    fn make_room(&mut self) -> Result<(), Error> {
        let mut wanted_bytes = self.frame_bytes()?.unwrap_or(0).next_power_of_two();
        if self.filled == self.input.len() {
            wanted_bytes = wanted_bytes.max(REPLY_LIMIT_BYTES.min(2 * self.filled));
        }
        if self.taken > 0 {
            self.input.copy_within(self.taken..self.filled, 0);
            (self.taken, self.filled) = (0, self.filled - self.taken);
        }
        if wanted_bytes > self.input.len() {
            self.input.resize(wanted_bytes, 0);
        }
        Ok(())
    }
}

/// How many bytes a read or write moved, which is none if it would have blocked.
fn progress(outcome: io::Result<usize>) -> Result<usize, Error> {
    match outcome {
        Ok(0) => Err(Error::Disconnected(io::Error::other("the broker closed it"))),
        Ok(bytes) => Ok(bytes),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        Err(error) => Err(Error::Disconnected(error)),
    }
}
