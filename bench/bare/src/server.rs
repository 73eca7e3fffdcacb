//! The loop on one ring: it receives requests, commits them in groups, and sends their replies.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, SubmitArgs};
use io_uring::{IoUring, opcode, squeue};
use slab::Slab;

use crate::journal::{Commit, Journal};
use crate::protocol::Protocol;

const ENTRIES: u32 = 4096;
const INPUT_BYTES: usize = 1 << 20;

/// The high half of an operation's user data. The low half is its connection's key, or a write's size.
const ACCEPT: u64 = 0;
const RECEIVE: u64 = 1;
const SEND: u64 = 2;
const WRITE: u64 = 3;
const SYNC: u64 = 4;

struct Connection {
    socket: TcpStream,
    input: Box<[u8]>,
    received_bytes: usize,
    /// Replies that wait for the next commit, for the commit in flight, and for the socket.
    gathering: Vec<u8>,
    committing: Vec<u8>,
    ready: Vec<u8>,
    sending: Vec<u8>,
    has_ended: bool,
}

pub struct Server {
    ring: IoUring,
    listener: TcpListener,
    connections: Slab<Connection>,
    protocol: Protocol,
    journal: Journal,
    /// The connections with a request in the next commit, and in the one in flight.
    gathering: Vec<usize>,
    committing: Vec<usize>,
    /// Operations on sockets. They are submitted after a commit's, which the kernel would otherwise hold back.
    for_sockets: Vec<squeue::Entry>,
    interval: Duration,
    next_commit: Instant,
}

impl Server {
    pub fn new(listener: TcpListener, journal: Journal, interval: Duration) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        Ok(Self {
            ring: builder.setup_single_issuer().setup_defer_taskrun().build(ENTRIES)?,
            protocol: Protocol::new(listener.local_addr()?.port()),
            listener,
            connections: Slab::new(),
            journal,
            gathering: Vec::new(),
            committing: Vec::new(),
            for_sockets: Vec::new(),
            interval,
            next_commit: Instant::now(),
        })
    }

    pub fn run(mut self) -> io::Result<()> {
        self.accept();
        loop {
            let pause = self.start_commit()?;
            self.wait(pause)?;
            while let Some(entry) = { self.ring.completion().next() } {
                self.handle(entry.user_data(), entry.result())?;
            }
        }
    }

    /// Returns how long a commit has to wait for the interval.
    fn start_commit(&mut self) -> io::Result<Option<Duration>> {
        if !self.committing.is_empty() || self.gathering.is_empty() {
            return Ok(None);
        }
        let now = Instant::now();
        if now < self.next_commit {
            return Ok(Some(self.next_commit - now));
        }
        self.next_commit = now + self.interval;
        std::mem::swap(&mut self.gathering, &mut self.committing);
        for &key in &self.committing {
            let connection = &mut self.connections[key];
            std::mem::swap(&mut connection.gathering, &mut connection.committing);
        }
        let (write, bytes) = self.journal.write();
        self.push(write.user_data(WRITE << 32 | bytes as u64))?;
        if self.journal.commit == Commit::Linked {
            self.push(self.journal.sync().user_data(SYNC << 32))?;
        }
        Ok(None)
    }

    fn wait(&mut self, pause: Option<Duration>) -> io::Result<()> {
        if !self.ring.submission().is_empty() && self.for_sockets.len() > 1 {
            self.ring.submit()?;
        }
        while let Some(entry) = self.for_sockets.pop() {
            self.push(entry)?;
        }
        let timeout = pause.unwrap_or_default().into();
        let arguments = pause.map_or(SubmitArgs::new(), |_| SubmitArgs::new().timespec(&timeout));
        // Until the next commit is due, no request is worth a wake-up.
        let wanted = if pause.is_some() { ENTRIES as usize } else { 1 };
        match self.ring.submitter().submit_with_args(wanted, &arguments) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR)) => Ok(()),
            result => result.map(drop),
        }
    }

    fn push(&mut self, entry: squeue::Entry) -> io::Result<()> {
        // SAFETY: an entry points to the journal's round in flight, to a connection's input, or to its
        // `sending`. None of them is changed or freed before the entry has completed.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.ring.submit()?;
        }
        Ok(())
    }

    fn handle(&mut self, user_data: u64, result: i32) -> io::Result<()> {
        let (kind, key) = (user_data >> 32, user_data as u32 as usize);
        match (kind, usize::try_from(result)) {
            (RECEIVE, Ok(0) | Err(_)) => {
                self.connections[key].has_ended = true;
                self.send(key);
            }
            (RECEIVE, Ok(bytes)) => self.on_received(key, bytes)?,
            (SEND, sent) => {
                let Connection { sending, ready, .. } = &mut self.connections[key];
                let unsent = sent.unwrap_or(sending.len())..;
                ready.splice(..0, sending.drain(unsent));
                sending.clear();
                self.send(key);
            }
            (_, Err(_)) => return Err(io::Error::from_raw_os_error(-result)),
            (ACCEPT, Ok(_)) => self.on_accepted(result)?,
            (WRITE, Ok(bytes)) if bytes < key => return Err(io::ErrorKind::WriteZero.into()),
            (WRITE, _) if self.journal.commit == Commit::Linked => {}
            (WRITE, _) if self.journal.commit == Commit::Separate => {
                self.push(self.journal.sync().user_data(SYNC << 32))?;
            }
            _ => self.on_committed(),
        }
        Ok(())
    }

    fn on_accepted(&mut self, descriptor: i32) -> io::Result<()> {
        // SAFETY: the kernel has just opened it for this call.
        let socket = unsafe { TcpStream::from_raw_fd(descriptor) };
        socket.set_nodelay(true)?;
        let key = self.connections.insert(Connection {
            socket,
            input: vec![0; INPUT_BYTES].into(),
            received_bytes: 0,
            gathering: Vec::new(),
            committing: Vec::new(),
            ready: Vec::new(),
            sending: Vec::new(),
            has_ended: false,
        });
        self.receive(key);
        self.accept();
        Ok(())
    }

    fn on_received(&mut self, key: usize, bytes: usize) -> io::Result<()> {
        let connection = &mut self.connections[key];
        let (end, was_gathering) =
            (connection.received_bytes + bytes, !connection.gathering.is_empty());
        let mut unread = &connection.input[..end];
        while let Some((size, rest)) = unread.split_first_chunk()
            && let Some((request, rest)) = rest.split_at_checked(u32::from_be_bytes(*size) as usize)
        {
            let is_produce = request.starts_with(&[0, 0]);
            let out = if is_produce { &mut connection.gathering } else { &mut connection.ready };
            self.protocol.serve(request, &mut self.journal, out)?;
            unread = rest;
        }
        connection.received_bytes = unread.len();
        if connection.received_bytes == INPUT_BYTES {
            return Err(io::Error::other("a request is larger than 1 MiB"));
        }
        connection.input.copy_within(end - connection.received_bytes..end, 0);
        if !was_gathering && !connection.gathering.is_empty() {
            self.gathering.push(key);
        }
        self.send(key);
        self.receive(key);
        Ok(())
    }

    fn on_committed(&mut self) {
        while let Some(key) = self.committing.pop() {
            let connection = &mut self.connections[key];
            connection.ready.append(&mut connection.committing);
            self.send(key);
        }
    }

    fn accept(&mut self) {
        let accept = opcode::Accept::new(Fd(self.listener.as_raw_fd()), null_mut(), null_mut());
        self.for_sockets.push(accept.build().user_data(ACCEPT << 32));
    }

    fn receive(&mut self, key: usize) {
        const POLL_FIRST: u16 = 1;
        let Connection { socket, input, received_bytes, .. } = &mut self.connections[key];
        let room = &mut input[*received_bytes..];
        let receive =
            opcode::Recv::new(Fd(socket.as_raw_fd()), room.as_mut_ptr(), room.len() as u32);
        let receive = receive.ioprio(POLL_FIRST).build();
        self.for_sockets.push(receive.user_data(RECEIVE << 32 | key as u64));
    }

    /// Sends the replies that are ready, or closes a connection that has ended and has none to come.
    fn send(&mut self, key: usize) {
        let Connection { socket, gathering, committing, ready, sending, has_ended, .. } =
            &mut self.connections[key];
        if sending.is_empty() && !ready.is_empty() {
            std::mem::swap(sending, ready);
            let send =
                opcode::Send::new(Fd(socket.as_raw_fd()), sending.as_ptr(), sending.len() as u32);
            let send = send.flags(libc::MSG_NOSIGNAL).build();
            self.for_sockets.push(send.user_data(SEND << 32 | key as u64));
        } else if *has_ended && [gathering, committing, sending].iter().all(|it| it.is_empty()) {
            self.connections.remove(key);
        }
    }
}
