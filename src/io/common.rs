//! What both real drivers have: a clock, a notifier, and the way to the threads that make blocking
//! calls. Those threads wake the driver through the notifier when they have a completion for it.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, LazyLock, mpsc};
use std::task::Waker;
use std::time::{Instant, SystemTime};

use nix::sys::socket::{SockaddrStorage, getpeername};

use super::blocking_pool::{BlockingPool, CompletionSender};
use super::call::{BlockingOp, ObjectCall};
use super::{Completion, Notifier, Socket, Token};
use crate::base::time::{Moment, Now};

pub struct Common {
    /// The data directory's lock. A driver drops this after its pool, so the lock outlives every write.
    lock: Option<Arc<File>>,
    notifier: Arc<Notifier>,
    blocking_pool: BlockingPool,
    reply: CompletionSender,
    completed: mpsc::Receiver<Completion>,
}

impl Common {
    pub fn new(
        notifier: Arc<Notifier>,
        blocking_pool: BlockingPool,
        lock: Option<Arc<File>>,
    ) -> Self {
        let (sender, completed) = mpsc::channel();
        let reply = CompletionSender { sender, waker: Arc::clone(&notifier).into() };
        Self { lock, notifier, blocking_pool, reply, completed }
    }

    pub fn lock(&self) -> Option<&File> {
        self.lock.as_deref()
    }

    pub fn send_to_blocking_pool(&self, token: Token, op: BlockingOp) {
        self.blocking_pool.send(token, op, &self.reply);
    }

    pub fn send_to_bucket(&self, call: ObjectCall) {
        self.blocking_pool.send_to_bucket(call, &self.reply);
    }

    /// Becomes readable when another thread wakes the driver.
    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.notifier.fd()
    }

    /// Resets the notifier, and appends what the blocking pool and the bucket have completed. The
    /// driver collects from its own pool after this, so that no wake-up is lost.
    pub fn on_notified(&mut self, completions: &mut Vec<Completion>) {
        self.notifier.reset();
        completions.extend(self.completed.try_iter());
    }

    pub fn waker(&self) -> Waker {
        self.reply.waker.clone()
    }

    pub fn moment(&self) -> Moment {
        moment()
    }

    pub fn now(&self) -> Now {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { moment: self.moment(), unix_ms: since_1970.as_millis() as i64 }
    }
}

/// The time on the clock that all the process's drivers share.
pub fn moment() -> Moment {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    Moment::default() + STARTED.elapsed()
}

/// How much of what has been sent the other end has yet to acknowledge.
pub fn unacknowledged_bytes(socket: Socket) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes one `int`, which outlives the call.
    unsafe { libc::ioctl(socket.0, libc::TIOCOUTQ, &mut bytes) };
    bytes as usize
}

pub fn peer(socket: Socket) -> Option<IpAddr> {
    let address: SockaddrStorage = getpeername(socket.0).ok()?;
    let old = address.as_sockaddr_in().map(|it| it.ip().into());
    old.or_else(|| Some(address.as_sockaddr_in6()?.ip().to_canonical()))
}
