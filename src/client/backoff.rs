//! Exponential backoff between retries, until a deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::ClientError;

/// How long retries go on once the user has asked to stop.
const RETRY_AFTER_INTERRUPT: Duration = Duration::from_secs(2);

pub(super) struct Backoff {
    deadline: Instant,
    pause: Duration,
    interrupt: Option<Arc<AtomicBool>>,
}

impl Backoff {
    pub fn new(timeout: Duration) -> Self {
        Self {
            deadline: Instant::now() + timeout,
            pause: Duration::from_millis(10),
            interrupt: None,
        }
    }

    /// Gives up soon after `interrupt` is set.
    pub fn stopping_on(self, interrupt: Option<Arc<AtomicBool>>) -> Self {
        Self { interrupt, ..self }
    }

    /// Pauses if `error` is transient and there is time to try again; otherwise returns it.
    pub fn pause_or_fail(&mut self, error: ClientError) -> Result<(), ClientError> {
        if self.interrupt.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            self.deadline = self.deadline.min(Instant::now() + RETRY_AFTER_INTERRUPT);
        }
        if !error.is_transient() || Instant::now() + self.pause >= self.deadline {
            return Err(error);
        }
        std::thread::sleep(self.pause);
        self.pause = (self.pause * 2).min(Duration::from_millis(500));
        Ok(())
    }
}
