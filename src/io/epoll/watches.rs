//! What a driver knows of the sockets that it uses, and their registration with epoll.
//!
//! A socket is registered when an operation first has to wait for it, edge-triggered, and stays so
//! from one request to the next at no cost. But nobody tells a driver that a socket has moved on, to be
//! closed elsewhere and have its number reused. So knowledge lasts only while the socket is in use:
//! one that has no operation from one wait to the next is deregistered and forgotten.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollFlags};
use rustc_hash::FxHashMap;

/// How many sockets all drivers have closed. While it stands still, no number has a new meaning.
static CLOSES: AtomicU64 = AtomicU64::new(0);

/// After these a short read does not show that nothing is left: the end of the stream is, or what
/// follows urgent data.
const IRREGULAR: EpollFlags = EpollFlags::EPOLLRDHUP
    .union(EpollFlags::EPOLLHUP)
    .union(EpollFlags::EPOLLERR)
    .union(EpollFlags::EPOLLPRI);
const INTEREST: EpollFlags =
    IRREGULAR.union(EpollFlags::EPOLLIN).union(EpollFlags::EPOLLOUT).union(EpollFlags::EPOLLET);

/// The default knows nothing, so every call is tried.
#[derive(Default)]
pub struct Watch {
    /// In flight, whether they wait here or not.
    operations: usize,
    /// Keys of the calls that wait for an event.
    parked: Vec<usize>,
    is_registered: bool,
    /// The registration may be another socket's, which had this number.
    is_in_doubt: bool,
    is_irregular: bool,
    /// There is nothing to receive or accept until the next event.
    pub is_drained: bool,
    /// A listener has been made so. No other call depends on the socket's mode.
    pub is_non_blocking: bool,
}

impl Watch {
    pub fn note_short_read(&mut self) {
        self.is_drained = !self.is_irregular;
    }

    /// Keeps the call `key` until the socket's next event.
    pub fn park(&mut self, key: usize, fd: RawFd, poller: &Epoll) -> Result<(), Errno> {
        if !self.is_registered || self.is_in_doubt {
            // Adding reports what is ready already, so no edge is lost before it.
            control(poller, libc::EPOLL_CTL_ADD, fd)
                .or_else(|error| if error == Errno::EEXIST { Ok(()) } else { Err(error) })?;
            (self.is_registered, self.is_in_doubt) = (true, false);
        }
        self.parked.push(key);
        Ok(())
    }

    /// Notes an event, and gives the parked calls that it lets go on.
    pub fn wake(
        &mut self,
        events: EpollFlags,
        is_send: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = usize> {
        self.is_irregular |= events.intersects(IRREGULAR);
        let can_receive = events.intersects(IRREGULAR | EpollFlags::EPOLLIN);
        let can_send = events.intersects(IRREGULAR | EpollFlags::EPOLLOUT);
        self.is_drained &= !can_receive;
        self.parked.extract_if(.., move |key| if is_send(*key) { can_send } else { can_receive })
    }
}

#[derive(Default)]
pub struct Watches {
    by_number: FxHashMap<RawFd, Watch>,
    /// The sockets whose last operation ended in the last wait.
    idle: Vec<RawFd>,
    /// [`CLOSES`] as that wait ended, before any of them could be handed on.
    closes: u64,
}

impl Watches {
    pub fn get(&mut self, fd: RawFd) -> Option<&mut Watch> {
        self.by_number.get_mut(&fd)
    }

    pub fn begin_operation(&mut self, fd: RawFd) {
        let watch = self.by_number.entry(fd).or_default();
        // It may have left, and its number come back, all since the last wait.
        if watch.operations == 0 && CLOSES.load(SeqCst) != self.closes {
            (watch.is_in_doubt, watch.is_drained, watch.is_non_blocking) = (true, false, false);
        }
        watch.operations += 1;
    }

    pub fn end_operation(&mut self, fd: RawFd) {
        let watch = self.get(fd).expect("it has had an operation");
        watch.operations -= 1;
        if watch.operations == 0 {
            self.idle.push(fd);
        }
    }

    /// Comes before the socket is closed, which also deregisters it.
    pub fn note_close(&mut self, fd: RawFd) {
        CLOSES.fetch_add(1, SeqCst);
        let watch = self.get(fd).expect("closing is an operation");
        *watch = Watch { operations: watch.operations, ..Watch::default() };
    }

    /// Forgets the sockets that have been given nothing new to do.
    pub fn begin_wait(&mut self, poller: &Epoll) {
        for fd in self.idle.drain(..) {
            if self.by_number.get(&fd).is_some_and(|watch| watch.operations == 0)
                && self.by_number.remove(&fd).is_some_and(|watch| watch.is_registered)
            {
                // It fails if the socket has been closed elsewhere, and so is deregistered already.
                _ = control(poller, libc::EPOLL_CTL_DEL, fd);
            }
        }
    }

    pub fn end_wait(&mut self) {
        self.closes = CLOSES.load(SeqCst);
    }
}

/// By number, since the socket may be gone.
fn control(poller: &Epoll, op: libc::c_int, fd: RawFd) -> Result<(), Errno> {
    let mut event = libc::epoll_event { events: INTEREST.bits() as u32, u64: fd as u64 };
    // SAFETY: the event outlives the call, which changes nothing but this driver's registrations.
    Errno::result(unsafe { libc::epoll_ctl(poller.0.as_raw_fd(), op, fd, &mut event) }).map(drop)
}
