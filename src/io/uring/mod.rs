//! The io_uring driver: one ring, used only by the thread that made it.
//!
//! The kernel runs a socket operation inside the call that submits it, and holds back disk
//! operations until that call ends. So disk operations go first, in a call of their own, and socket
//! operations follow a few at a time: the device works while replies go out, and a finished write
//! does not wait behind a thousand of them for its sync.

mod entry;
mod provided;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::task::Waker;
use std::time::Duration;
use std::{io, mem};

use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use slab::Slab;

use self::provided::Provided;
use super::arguments::Arguments;
use super::call::{Call, DiskCall, Progress, SocketCall};
use super::common::{self, Common};
use super::pool::Pool;
use super::socket_queue::{SocketQueue, Started};
use super::starved::{STARVED_RETRY, Starved, receive_unbuffered};
use super::{Completion, DirectBuffer, Io, Op, Output, Socket, SocketOp, Token};
use crate::base::time::{Moment, Now};

const SUBMISSIONS: u32 = 512;
const COMPLETIONS: u32 = 8192;

const NOTIFIER: u64 = u64::MAX;
const CANCEL: u64 = u64::MAX - 1;

/// The calls that a ring makes.
enum RingCall {
    Disk(DiskCall),
    Socket(SocketCall),
}

pub struct Uring {
    // Declared first, so that it is dropped before the memory that it points to.
    ring: IoUring,
    /// The arguments are boxed, so that they never move.
    calls: Slab<(RingCall, Option<Box<Arguments>>)>,
    /// Keys of calls that are yet to be submitted.
    for_disk: VecDeque<usize>,
    for_sockets: SocketQueue,
    starved: Starved,
    /// Submissions whose completion has not been seen.
    in_kernel: usize,
    /// Calls that are not on sockets, submitted or not.
    on_disk: usize,
    #[expect(clippy::vec_box, reason = "the kernel points into them")]
    spare_arguments: Vec<Box<Arguments>>,
    provided: Provided,
    notifier_count: DirectBuffer,
    is_notifier_armed: bool,
    /// With buffered I/O, this makes the calls on files instead of the ring.
    pool: Option<Pool>,
    common: Common,
}

impl Uring {
    /// A ring with `receive_buffers` buffers, a power of two. The kernel's workers run on `cpus`.
    pub(super) fn new(
        receive_buffers: usize,
        cpus: &[usize],
        pool: Option<Pool>,
        common: Common,
    ) -> io::Result<Self> {
        let (ring, provided) = set_up(receive_buffers)?;
        if let Some(lock) = common.lock() {
            // A killed process's writes can outlive it. So does a file that their ring holds.
            ring.submitter().register_files(&[lock.as_raw_fd()])?;
        }
        // SAFETY: all zeros is an empty set, and `CPU_SET` checks its index.
        let mask = unsafe {
            let mut mask = mem::zeroed();
            cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut mask));
            mask
        };
        ring.submitter().register_iowq_aff(&mask)?;
        Ok(Self {
            ring,
            calls: Slab::new(),
            for_disk: VecDeque::new(),
            for_sockets: SocketQueue::default(),
            starved: Starved::default(),
            in_kernel: 0,
            on_disk: 0,
            spare_arguments: Vec::new(),
            provided,
            notifier_count: DirectBuffer::new(size_of::<u64>()),
            is_notifier_armed: false,
            pool,
            common,
        })
    }

    /// Whether the system allows this many rings at once, and all three of their system calls.
    pub(super) fn probe(rings: usize) -> io::Result<()> {
        let rings = (0..rings).map(|_| set_up(1)).collect::<io::Result<Vec<_>>>()?;
        rings.iter().try_for_each(|(ring, _)| ring.submit().map(drop))
    }

    fn queue(&mut self, key: usize) {
        match &self.calls[key].0 {
            RingCall::Socket(call) => self.for_sockets.push(key, &call.op),
            RingCall::Disk(_) => self.for_disk.push_back(key),
        }
    }

    fn push_call(&mut self, key: usize) {
        let (call, arguments) = &mut self.calls[key];
        let spare = || self.spare_arguments.pop().unwrap_or_default();
        let arguments = || &mut **arguments.get_or_insert_with(spare);
        let entry = match call {
            RingCall::Disk(call) => entry::for_disk(&call.op, arguments),
            RingCall::Socket(call) => entry::for_socket(call.socket, &call.op, arguments),
        };
        let entry = entry.user_data(key as u64);
        // SAFETY: the call owns what the entry points to, and stays until the entry completes.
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

    fn arm_notifier(&mut self) {
        if !mem::replace(&mut self.is_notifier_armed, true) {
            let notifier = Fd(self.common.notifier().as_raw_fd());
            let read = opcode::Read::new(notifier, self.notifier_count.end(), 8);
            // SAFETY: `notifier_count` lives until `drop` has seen every completion.
            unsafe { self.push(&read.build().user_data(NOTIFIER)) };
        }
    }

    /// Submits what is pushed, lets the kernel post completions, and waits up to `timeout` for `wanted` of them.
    fn enter(&mut self, wanted: usize, timeout: Option<Duration>) {
        let pushed = self.ring.submission().len() as u32;
        // Otherwise a core that only waits for its clients would show as waiting for the disk.
        let mut flags = EnterFlags::empty();
        let is_idle = self.on_disk == 0 && self.ring.params().is_feature_no_iowait();
        flags.set(EnterFlags::NO_IOWAIT, is_idle);
        let (submitter, arguments) = (self.ring.submitter(), SubmitArgs::new());
        check(match timeout {
            None => submitter.submit_with_args_and_flags(wanted, &arguments, flags),
            // SAFETY: no argument is passed, and the flags announce none.
            Some(Duration::ZERO) => unsafe {
                submitter.enter::<()>(pushed, 0, EnterFlags::GETEVENTS.bits(), None)
            },
            Some(timeout) => submitter.submit_with_args_and_flags(
                wanted,
                &arguments.timespec(&timeout.into()),
                flags,
            ),
        });
    }

    /// Returns whether any receive has completed.
    fn feed_starved(&mut self, completions: &mut Vec<Completion>) -> bool {
        let (buffers, before) = (self.provided.reclaim(), completions.len());
        self.starved.feed(buffers).for_each(|key| self.for_sockets.push(key, &SocketOp::Receive));
        while let Some(key) = self.starved.pop_overdue()
            && let RingCall::Socket(call) = &self.calls[key].0
        {
            match receive_unbuffered(call.socket) {
                Some(result) => completions.push(self.end(key, result)),
                None => self.queue(key),
            }
        }
        completions.len() > before
    }

    fn reap(&mut self, completions: &mut Vec<Completion>) {
        loop {
            let Some(entry) = self.ring.completion().next() else { return };
            self.in_kernel -= 1;
            match entry.user_data() {
                CANCEL => {}
                NOTIFIER => {
                    self.is_notifier_armed = false;
                    self.common.on_notified(completions);
                    self.pool.iter_mut().for_each(|pool| pool.collect(completions));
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
            self.starved.push(key);
            return None;
        } else {
            // SAFETY: the entry's user data is this call's key.
            unsafe {
                match &mut self.calls[key].0 {
                    RingCall::Disk(call) => call.complete(entry.result()),
                    RingCall::Socket(call) => call.complete(entry.result()),
                }
            }
        };
        let Progress::Finished(result) = progress else {
            self.queue(key);
            return None;
        };
        Some(self.end(key, result))
    }

    fn end(&mut self, key: usize, result: io::Result<Output>) -> Completion {
        let (call, arguments) = self.calls.remove(key);
        self.spare_arguments.extend(arguments);
        match call {
            RingCall::Socket(call) => call.end(result),
            RingCall::Disk(call) => {
                self.on_disk -= 1;
                call.end(result)
            }
        }
    }
}

impl Io for Uring {
    fn submit(&mut self, token: Token, op: Op) {
        let call = match (Call::new(token, op), &mut self.pool) {
            (Call::Socket(call), _) => RingCall::Socket(call),
            (Call::Disk(call), None) => {
                self.on_disk += 1;
                RingCall::Disk(call)
            }
            (Call::Disk(call), Some(pool)) => return pool.queue(call),
            (Call::Blocking(token, op), _) => return self.common.send_to_blocking_pool(token, op),
            (Call::Object(call), _) => return self.common.send_to_bucket(call),
        };
        let key = self.calls.insert((call, None));
        self.queue(key);
    }

    fn wait(&mut self, deadline: Option<Moment>, completions: &mut Vec<Completion>) {
        self.pool.iter_mut().for_each(Pool::start);
        let has_fed = self.feed_starved(completions);
        self.arm_notifier();

        let had_disk_ops = !self.for_disk.is_empty();
        while let Some(key) = self.for_disk.pop_front() {
            self.push_call(key);
        }
        if had_disk_ops && self.for_sockets.len() > 1 {
            check(self.ring.submit());
        }
        let mut started = Started::default();
        while let Some(key) = self.for_sockets.pop(&mut started) {
            self.push_call(key);
        }

        let timeouts = [
            (has_fed || !self.for_sockets.is_empty()).then_some(Duration::ZERO),
            (!self.starved.is_empty()).then_some(STARVED_RETRY),
            deadline.map(|deadline| deadline - self.common.moment()),
        ];
        self.enter(1, timeouts.into_iter().flatten().min());
        self.reap(completions);
    }

    fn sleep(&mut self, deadline: Moment, completions: &mut Vec<Completion>) {
        if !self.for_sockets.is_empty() {
            // Sends complete at once, and their buffers should not be held for the whole sleep.
            return self.wait(Some(Moment::default()), completions);
        } else if self.on_disk > 0 || !self.starved.is_empty() {
            return self.wait(Some(deadline), completions);
        }
        self.pool.iter_mut().for_each(Pool::start);
        self.provided.reclaim();
        self.arm_notifier();
        self.enter(COMPLETIONS as usize, Some(deadline - self.common.moment()));
        self.reap(completions);
    }

    fn now(&self) -> Now {
        self.common.now()
    }

    fn unacknowledged_bytes(&self, socket: Socket) -> usize {
        common::unacknowledged_bytes(socket)
    }

    fn peer(&self, socket: Socket) -> Option<IpAddr> {
        common::peer(socket)
    }

    fn waker(&self) -> Waker {
        self.common.waker()
    }
}

impl Drop for Uring {
    /// The kernel may write to an operation's buffers until it completes, so wait for them all.
    fn drop(&mut self) {
        while self.in_kernel > 0 {
            let cancel = opcode::AsyncCancel2::new(CancelBuilder::any()).build().user_data(CANCEL);
            // SAFETY: the entry points to nothing.
            unsafe { self.push(&cancel) };
            let timeout = Timespec::from(Duration::from_millis(10));
            let arguments = SubmitArgs::new().timespec(&timeout);
            check(self.ring.submitter().submit_with_args(self.in_kernel, &arguments));
            self.reap(&mut Vec::new());
        }
    }
}

fn set_up(receive_buffers: usize) -> io::Result<(IoUring, Provided)> {
    let mut plain = IoUring::builder();
    plain.setup_cqsize(COMPLETIONS).setup_submit_all();
    let mut deferred = plain.clone();
    deferred.setup_single_issuer().setup_defer_taskrun();
    let ring = deferred.build(SUBMISSIONS).or_else(|_| plain.build(SUBMISSIONS))?;
    let provided = Provided::register(&ring, receive_buffers as u16)?;
    Ok((ring, provided))
}

/// Entering the ring fails only in passing: a signal, a time-out, or a kernel short of room.
fn check(result: io::Result<usize>) {
    if let Err(error) = result {
        let passing = [libc::EINTR, libc::ETIME, libc::EBUSY, libc::EAGAIN];
        assert!(passing.contains(&error.raw_os_error().unwrap_or(0)), "io_uring_enter: {error}");
    }
}
