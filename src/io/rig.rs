//! What both real drivers have: a clock, a bell, and other threads that make the blocking calls.
//! Those threads ring the bell when they have something to give back.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::socket::{SockaddrStorage, getpeername};

use super::blocking_pool::{BlockingCall, BlockingPool, is_blocking};
use super::flight::Flight;
use super::pool::Pool;
use super::{Bell, Completion, Op, Socket, Token};
use crate::base::time::{Moment, Now};

/// No more at a time, so that a finished write does not wait behind a thousand for its sync.
pub const SOCKET_OPS_PER_CALL: usize = 32;
/// How often starved receives look for a buffer that another thread has let go of.
pub const STARVED_RETRY: Duration = Duration::from_millis(1);

pub struct Rig {
    /// Without it, the driver performs the operations on files itself.
    pool: Option<Pool>,
    /// The data directory's. Declared after the pool, so that it outlives the pool's writes.
    lock: Option<Arc<File>>,
    bell: Arc<Bell>,
    blocking_pool: BlockingPool,
    blocking_done: (mpsc::Sender<Completion>, mpsc::Receiver<Completion>),
    started: Instant,
}

impl Rig {
    pub fn new(
        bell: Arc<Bell>,
        blocking_pool: BlockingPool,
        pool: Option<Pool>,
        lock: Option<Arc<File>>,
    ) -> Self {
        Self {
            pool,
            lock,
            bell,
            blocking_pool,
            blocking_done: mpsc::channel(),
            started: Instant::now(),
        }
    }

    pub fn lock(&self) -> Option<&File> {
        self.lock.as_deref()
    }

    /// Takes an operation that is for another thread, and gives back one that is not.
    pub fn delegate(&mut self, token: Token, op: Op) -> Option<Flight> {
        if is_blocking(&op) {
            let call = BlockingCall {
                token,
                op,
                reply: self.blocking_done.0.clone(),
                waker: self.waker(),
            };
            self.blocking_pool.send(call);
            return None;
        }
        match (&mut self.pool, Flight::new(token, op)) {
            (None, flight) | (_, flight @ Flight { op: Op::Socket(..), .. }) => Some(flight),
            (Some(pool), flight) => {
                pool.queue(flight);
                None
            }
        }
    }

    /// Starts what has been delegated.
    pub fn start(&mut self) {
        self.pool.iter_mut().for_each(Pool::start);
    }

    /// Readable once it has rung.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.fd()
    }

    /// Answers the bell, and appends what the other threads have completed.
    pub fn answer(&mut self, completions: &mut Vec<Completion>) {
        self.bell.answer();
        self.pool.iter_mut().for_each(|pool| pool.collect(completions));
        completions.extend(self.blocking_done.1.try_iter());
    }

    pub fn waker(&self) -> Waker {
        Waker::from(Arc::clone(&self.bell))
    }

    pub fn moment(&self) -> Moment {
        Moment::default() + self.started.elapsed()
    }

    pub fn now(&self) -> Now {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now { moment: self.moment(), unix_ms: since_1970.as_millis() as i64 }
    }
}

pub fn peer(socket: Socket) -> Option<IpAddr> {
    let address: SockaddrStorage = getpeername(socket.0).ok()?;
    let old = address.as_sockaddr_in().map(|it| it.ip().into());
    old.or_else(|| Some(address.as_sockaddr_in6()?.ip().to_canonical()))
}
