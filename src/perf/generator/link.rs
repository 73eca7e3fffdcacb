//! A non-blocking connection that carries Kafka's size-prefixed frames, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use rustls::ClientConnection;

use crate::client::Stream;
use crate::perf::Error;

const FIRST_BUFFER_BYTES: usize = 4096;
/// Well above the largest reply that a workload can ask for.
const REPLY_LIMIT_BYTES: usize = 256 << 20;
const SIZE_BYTES: usize = 4;
/// The most that one read takes of TLS records. They are decrypted while they are in the CPU's cache.
const SEALED_LIMIT_BYTES: usize = 256 << 10;

pub struct Link {
    socket: TcpStream,
    pub peer: Option<SocketAddr>,
    /// What the socket has not taken yet, from `backlog_sent` on. Usually empty.
    backlog: Vec<u8>,
    backlog_sent: usize,
    /// `input[taken..filled]` has been received and not yet handed out.
    input: Vec<u8>,
    taken: usize,
    filled: usize,
    watches_output: bool,
    tls: Option<Box<Tls>>,
}

/// Between calls it holds back no request and no reply, so epoll knows of all that is left to do.
struct Tls {
    session: ClientConnection,
    /// Where reads land. By itself, rustls would take 4 KiB at a time.
    sealed: Vec<u8>,
}

impl Link {
    pub fn new(Stream { socket, tls }: Stream) -> Result<Self, Error> {
        let configured = socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true));
        configured.map_err(Error::system("configure a socket"))?;
        let tls = tls.map(|mut session| {
            session.set_buffer_limit(None);
            Box::new(Tls { session: *session, sealed: vec![0; FIRST_BUFFER_BYTES] })
        });
        Ok(Self {
            tls,
            peer: socket.peer_addr().ok(),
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
        if let Some(tls) = &mut self.tls {
            return tls.send(bytes, &mut self.socket, &mut self.backlog);
        }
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
            self.filled += match &mut self.tls {
                None => progress(self.socket.read(&mut self.input[self.filled..]))?,
                Some(tls) => tls.receive(&mut self.socket, &mut self.input, self.filled)?,
            };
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

impl Tls {
    fn send(
        &mut self,
        bytes: &[u8],
        socket: &mut TcpStream,
        backlog: &mut Vec<u8>,
    ) -> Result<(), Error> {
        self.session.writer().write_all(bytes).map_err(Error::Disconnected)?;
        if backlog.is_empty() {
            progress(self.session.write_tls(socket))?;
        }
        while self.session.wants_write() {
            self.session.write_tls(backlog).map_err(Error::Disconnected)?;
        }
        Ok(())
    }

    /// Reads once, and puts the plain text at `input[start..]`. Returns its size.
    fn receive(
        &mut self,
        socket: &mut TcpStream,
        input: &mut Vec<u8>,
        start: usize,
    ) -> Result<usize, Error> {
        let read_bytes = progress(socket.read(&mut self.sealed))?;
        let (mut unread, mut end) = (&self.sealed[..read_bytes], start);
        while !unread.is_empty() {
            progress(self.session.read_tls(&mut unread))?;
            let state = self.session.process_new_packets();
            let state = state.map_err(|error| Error::Disconnected(io::Error::other(error)))?;
            let place = end..end + state.plaintext_bytes_to_read();
            end = place.end;
            if end > input.len() {
                input.resize(end.next_power_of_two(), 0);
            }
            self.session.reader().read_exact(&mut input[place]).map_err(Error::Disconnected)?;
        }
        if read_bytes == self.sealed.len() {
            self.sealed.resize(SEALED_LIMIT_BYTES.min(2 * read_bytes), 0);
        }
        Ok(end - start)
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
