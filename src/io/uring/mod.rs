//! The io_uring driver: one ring, used only by the thread that made it.
//!
//! The kernel runs a socket operation inside the call that submits it, and holds back disk
//! operations until that call ends. So disk operations go first, in a call of their own, and socket
//! operations follow a few at a time: the device works while replies go out, and a finished write
//! does not wait behind a thousand of them for its sync.

mod bell;
mod flight;
mod provided;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, cqueue, opcode, squeue};
use nix::sys::socket::{SockaddrStorage, getpeername};
use slab::Slab;

pub use self::bell::Bell;
use self::flight::{Arguments, Flight, Progress};
use self::provided::Provided;
use super::chores::{Chore, Chores, is_chore};
use super::{Completion, DirectBuffer, Io, Op, Output, Socket, Token};
use crate::base::time::{Moment, Now};

const SUBMISSIONS: u32 = 512;
const COMPLETIONS: u32 = 8192;
const SOCKET_OPS_PER_CALL: usize = 32;
/// How often starved receives look for a buffer that another thread has let go of.
const STARVED_RETRY: Duration = Duration::from_millis(1);

const BELL: u64 = u64::MAX;
const CANCEL: u64 = u64::MAX - 1;

pub struct Uring {
    // Declared first, so that it is dropped before the memory that it points to.
    ring: IoUring,
    flights: Slab<Flight>,
    /// Keys of flights that are yet to be submitted.
    for_disk: VecDeque<usize>,
    for_sockets: VecDeque<usize>,
    /// Receives that found no free buffer.
    starved: VecDeque<usize>,
    /// Submissions whose completion has not been seen.
    in_kernel: usize,
    #[expect(clippy::vec_box, reason = "the kernel points into them")]
    spare_arguments: Vec<Box<Arguments>>,
    provided: Provided,
    bell: Arc<Bell>,
    bell_count: DirectBuffer,
    bell_armed: bool,
    chores: Chores,
    chores_done: (mpsc::Sender<Completion>, mpsc::Receiver<Completion>),
    started: Instant,
}

impl Uring {
    /// A ring with `receive_buffers` buffers, a power of two. The kernel's workers run on `cpus`.
    pub fn new(
        receive_buffers: usize,
        cpus: &[usize],
        bell: Arc<Bell>,
        chores: Chores,
    ) -> io::Result<Self> {
        let mut plain = IoUring::builder();
        plain.setup_cqsize(COMPLETIONS).setup_submit_all();
        let mut deferred = plain.clone();
        deferred.setup_single_issuer().setup_defer_taskrun();
        let ring = deferred.build(SUBMISSIONS).or_else(|_| plain.build(SUBMISSIONS))?;
        let provided = Provided::register(&ring, receive_buffers as u16)?;
        // SAFETY: all zeros is an empty set, and `CPU_SET` checks its index.
        let mask = unsafe {
            let mut mask = mem::zeroed();
            cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut mask));
            mask
        };
        ring.submitter().register_iowq_aff(&mask)?;
        Ok(Self {
            ring,
            flights: Slab::new(),
            for_disk: VecDeque::new(),
            for_sockets: VecDeque::new(),
            starved: VecDeque::new(),
            in_kernel: 0,
            spare_arguments: Vec::new(),
            provided,
            bell,
            bell_count: DirectBuffer::new(size_of::<u64>()),
            bell_armed: false,
            chores,
            chores_done: mpsc::channel(),
            started: Instant::now(),
        })
    }

    /// Keeps `file` open for as long as the kernel has anything of this ring in flight. A killed
    /// process's writes can outlive it, and the data directory's lock must outlive them.
    pub fn hold(&self, file: &impl AsRawFd) -> io::Result<()> {
        self.ring.submitter().register_files(&[file.as_raw_fd()])
    }

    fn queue(&mut self, key: usize) {
        match self.flights[key].op {
            Op::Socket(..) => self.for_sockets.push_back(key),
            _ => self.for_disk.push_back(key),
        }
    }

    fn push_flight(&mut self, key: usize) {
        let spare = || self.spare_arguments.pop().unwrap_or_default();
        let entry = self.flights[key].entry(spare).user_data(key as u64);
        // SAFETY: the flight owns what the entry points to, and stays until the entry completes.
        unsafe { self.push(&entry) };
    }

    /// # Safety
    /// What `entry` points to must stay valid until it completes.
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the caller's promise.
        while unsafe { self.ring.submission().push(entry) }.is_err() {
            check(self.ring.submit());
        }
        self.in_kernel += 1;
    }

    fn arm_bell(&mut self) {
        if !mem::replace(&mut self.bell_armed, true) {
            let read = opcode::Read::new(Fd(self.bell.fd()), self.bell_count.end(), 8);
            // SAFETY: `bell_count` lives until `drop` has seen every completion.
            unsafe { self.push(&read.build().user_data(BELL)) };
        }
    }

    /// Submits what is pushed, lets the kernel post completions, and waits up to `timeout` for one.
    fn enter(&mut self, timeout: Option<Duration>) {
        const GET_EVENTS: u32 = 1;
        let pushed = self.ring.submission().len() as u32;
        let submitter = self.ring.submitter();
        check(match timeout {
            None => submitter.submit_and_wait(1),
            // SAFETY: no argument is passed, and the flags announce none.
            Some(Duration::ZERO) => unsafe { submitter.enter::<()>(pushed, 0, GET_EVENTS, None) },
            Some(timeout) => {
                submitter.submit_with_args(1, &SubmitArgs::new().timespec(&Timespec::from(timeout)))
            }
        });
    }

    fn reap(&mut self, completions: &mut Vec<Completion>) {
        loop {
            let Some(entry) = self.ring.completion().next() else { return };
            self.in_kernel -= 1;
            match entry.user_data() {
                CANCEL => {}
                BELL => {
                    self.bell_armed = false;
                    self.bell.answer();
                    completions.extend(self.chores_done.1.try_iter());
                }
                key => completions.extend(self.complete(key as usize, &entry)),
            }
        }
    }

    fn complete(&mut self, key: usize, entry: &cqueue::Entry) -> Option<Completion> {
        let progress = if let Some(id) = cqueue::buffer_select(entry.flags()) {
            // SAFETY: the entry says that the kernel wrote this many bytes to this buffer.
            let bytes = unsafe { self.provided.take(id, entry.result().max(0) as usize) };
            Progress::Finished(Ok(Output::Received(bytes)))
        } else if entry.result() == -libc::ENOBUFS {
            self.starved.push_back(key);
            return None;
        } else {
            // SAFETY: the entry's user data is this flight's key.
            unsafe { self.flights[key].complete(entry.result()) }
        };
        let Progress::Finished(result) = progress else {
            self.queue(key);
            return None;
        };
        let Flight { token, op, arguments, .. } = self.flights.remove(key);
        self.spare_arguments.extend(arguments);
        Some(Completion { token, op, result })
    }
}

impl Io for Uring {
    fn submit(&mut self, token: Token, op: Op) {
        if is_chore(&op) {
            let chore = Chore { token, op, reply: self.chores_done.0.clone(), waker: self.waker() };
            self.chores.send(chore);
        } else {
            let key = self.flights.insert(Flight::new(token, op));
            self.queue(key);
        }
    }

    fn wait(&mut self, deadline: Option<Moment>, completions: &mut Vec<Completion>) {
        let fed = self.provided.reclaim().min(self.starved.len());
        self.for_sockets.extend(self.starved.drain(..fed));
        self.arm_bell();

        let had_disk_ops = !self.for_disk.is_empty();
        while let Some(key) = self.for_disk.pop_front() {
            self.push_flight(key);
        }
        if had_disk_ops && self.for_sockets.len() > 1 {
            check(self.ring.submit());
        }
        for _ in 0..SOCKET_OPS_PER_CALL {
            let Some(key) = self.for_sockets.pop_front() else { break };
            self.push_flight(key);
        }

        let timeouts = [
            (!self.for_sockets.is_empty()).then_some(Duration::ZERO),
            (!self.starved.is_empty()).then_some(STARVED_RETRY),
            deadline.map(|deadline| deadline - (Moment::default() + self.started.elapsed())),
        ];
        self.enter(timeouts.into_iter().flatten().min());
        self.reap(completions);
    }

    fn now(&self) -> Now {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let moment = Moment::default() + self.started.elapsed();
        Now { moment, unix_ms: since_1970.as_millis() as i64 }
    }

    fn peer(&self, socket: Socket) -> Option<IpAddr> {
        let address: SockaddrStorage = getpeername(socket.0).ok()?;
        let old = address.as_sockaddr_in().map(|it| it.ip().into());
        old.or_else(|| Some(address.as_sockaddr_in6()?.ip().to_canonical()))
    }

    fn waker(&self) -> Waker {
        Waker::from(Arc::clone(&self.bell))
    }
}

impl Drop for Uring {
    /// The kernel may write to an operation's buffers until it completes, so wait for them all.
    fn drop(&mut self) {
        while self.in_kernel > 0 {
            let cancel = opcode::AsyncCancel2::new(CancelBuilder::any()).build().user_data(CANCEL);
            // SAFETY: the entry points to nothing.
            unsafe { self.push(&cancel) };
            let patience = Timespec::from(Duration::from_millis(10));
            let arguments = SubmitArgs::new().timespec(&patience);
            check(self.ring.submitter().submit_with_args(self.in_kernel, &arguments));
            self.reap(&mut Vec::new());
        }
    }
}

/// Entering the ring fails only in passing: a signal, a time-out, or a kernel short of room.
fn check(result: io::Result<usize>) {
    if let Err(error) = result {
        let passing = [libc::EINTR, libc::ETIME, libc::EBUSY, libc::EAGAIN];
        assert!(passing.contains(&error.raw_os_error().unwrap_or(0)), "io_uring_enter: {error}");
    }
}
