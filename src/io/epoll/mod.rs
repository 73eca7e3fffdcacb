//! The epoll driver, for where io_uring is not allowed. It is used only by the thread that made it.
//!
//! That thread makes the calls on sockets, none of which blocks, and the [pool](super::pool) makes
//! those on files. As with a ring, disk operations start first and socket operations follow a few at
//! a time. The notifier and the timer are edge-triggered like the sockets, so neither is ever read.

mod buffers;
mod sockets;
mod watches;

use std::io;
use std::net::IpAddr;
use std::task::Waker;

use nix::errno::Errno;
use nix::sys::epoll::{self, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use self::sockets::Sockets;
use super::call::Call;
use super::common::{self, Common};
use super::pool::Pool;
use super::starved::STARVED_RETRY;
use super::{Completion, Io, Op, Socket, Token};
use crate::base::time::{Moment, Now, earliest};

const EVENTS_PER_CALL: usize = 256;

/// Any other event names a socket.
const NOTIFIER: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;

pub struct Epoll {
    poller: epoll::Epoll,
    events: Vec<EpollEvent>,
    sockets: Sockets,
    /// `epoll_wait` counts in milliseconds, and old kernels and filters lack `epoll_pwait2`.
    timer: TimerFd,
    /// When the timer goes off, until that has been seen.
    alarm: Option<Moment>,
    /// Whether the last wait returned without asking for events.
    has_skipped: bool,
    pool: Pool,
    common: Common,
}

impl Epoll {
    pub(super) fn new(receive_buffers: usize, pool: Pool, common: Common) -> io::Result<Self> {
        let poller = epoll::Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let edges = EpollFlags::EPOLLIN | EpollFlags::EPOLLET;
        poller.add(common.notifier(), EpollEvent::new(edges, NOTIFIER))?;
        poller.add(&timer, EpollEvent::new(edges, TIMER))?;
        Ok(Self {
            poller,
            events: vec![EpollEvent::empty(); EVENTS_PER_CALL],
            sockets: Sockets::new(receive_buffers),
            timer,
            alarm: None,
            has_skipped: false,
            pool,
            common,
        })
    }

    /// Sees to it that a wait with the time-out that it returns ends by `deadline`.
    fn end_by(&mut self, deadline: Option<Moment>) -> EpollTimeout {
        let retry = self.sockets.are_starved().then(|| self.common.moment() + STARVED_RETRY);
        let Some(deadline) = earliest([deadline, retry]) else { return EpollTimeout::NONE };
        let left = deadline - self.common.moment();
        if left.is_zero() {
            return EpollTimeout::ZERO;
        }
        // An earlier alarm is left alone: it costs one empty turn, and moving it a call in each.
        if self.alarm.is_none_or(|alarm| deadline < alarm) {
            let set = self.timer.set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty());
            set.expect("the timer and the time are valid");
            self.alarm = Some(deadline);
        }
        EpollTimeout::NONE
    }

    fn poll(&mut self, timeout: EpollTimeout, completions: &mut Vec<Completion>) {
        let count = match self.poller.wait(&mut self.events, timeout) {
            Err(Errno::EINTR) => 0,
            count => count.expect("only a signal makes epoll_wait fail"),
        };
        for event in &self.events[..count] {
            match event.data() {
                NOTIFIER => {
                    self.common.on_notified(completions);
                    self.pool.collect(completions);
                }
                TIMER => self.alarm = None,
                fd => self.sockets.on_event(fd as i32, event.events()),
            }
        }
    }
}

impl Io for Epoll {
    fn submit(&mut self, token: Token, op: Op) {
        match Call::new(token, op) {
            Call::Socket(call) => self.sockets.queue(call),
            Call::Disk(call) => self.pool.queue(call),
            Call::Blocking(token, op) => self.common.send_to_blocking_pool(token, op),
            Call::Object(call) => self.common.send_to_bucket(call),
        }
    }

    fn wait(&mut self, deadline: Option<Moment>, completions: &mut Vec<Completion>) {
        let before = completions.len();
        self.pool.start();
        self.sockets.begin_wait(&self.poller);
        self.sockets.perform(&self.poller, completions);

        // After a reply, the caller will most likely be back at once, to sleep. Every other wait
        // asks all the same, so that sockets that are always ready cannot hide the rest.
        let has_completions = completions.len() > before;
        self.has_skipped = has_completions && !self.has_skipped && !self.sockets.are_ready();
        if !self.has_skipped {
            let is_busy = has_completions || self.sockets.are_ready();
            let timeout = if is_busy { EpollTimeout::ZERO } else { self.end_by(deadline) };
            self.poll(timeout, completions);
            if !is_busy {
                self.sockets.perform(&self.poller, completions);
            }
        }
        self.sockets.end_wait();
    }

    fn sleep(&mut self, deadline: Moment, completions: &mut Vec<Completion>) {
        self.pool.start();
        if self.sockets.are_starved() {
            return self.wait(Some(deadline), completions);
        } else if !self.sockets.are_ready() {
            std::thread::sleep(deadline - self.common.moment());
        }
        self.wait(Some(Moment::default()), completions);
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
