//! Blocks a caller's thread until the service has answered.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a caller and the shards look for more before they sleep. Waking a core that sleeps takes
/// several times as long as a call that needs no disk.
pub const SPIN: Duration = Duration::from_micros(50);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // Within a Tokio task a channel would otherwise yield to a runtime that this call holds up.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut poll = || future.as_mut().poll(&mut Context::from_waker(&waker));
    #[cfg(test)]
    if let Some(output) = super::simulated::simulate(&mut poll) {
        return output;
    }
    let mut spin = Spin::begin();
    loop {
        if let Poll::Ready(output) = poll() {
            return output;
        }
        spin.take_if(|it| it.is_over());
        if spin.is_some() { thread::yield_now() } else { thread::park() }
    }
}

/// One caller at a time stays awake for its answer. More would take the CPU from the shards.
struct Spin(Instant);

static IS_SPINNING: AtomicBool = AtomicBool::new(false);

impl Spin {
    fn begin() -> Option<Self> {
        (!IS_SPINNING.swap(true, Relaxed)).then(|| Self(Instant::now()))
    }

    fn is_over(&self) -> bool {
        self.0.elapsed() >= SPIN
    }
}

impl Drop for Spin {
    fn drop(&mut self) {
        IS_SPINNING.store(false, Relaxed);
    }
}
