//! Repeats a request that has failed in a way that may pass, with exponential back-off.
//!
//! `object_store`'s own retries are turned off. They leave out a reply that is cut short and a
//! conditional put that times out, and have one limit for all requests.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::io::{Lease, has_ended};

/// How long after the first try another may start, for an operation with a lease and one without.
const JOB_RETRY_LIMIT: Duration = Duration::from_secs(120);
const BRIEF_RETRY_LIMIT: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Retries {
    /// The present run of failures has been logged.
    has_warned: Arc<AtomicBool>,
}

impl Retries {
    pub async fn run<T>(
        &self,
        lease: &Lease,
        mut request: impl AsyncFnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        let limit = if lease.is_some() { JOB_RETRY_LIMIT } else { BRIEF_RETRY_LIMIT };
        let (began, mut longest) = (Instant::now(), FIRST_PAUSE);
        loop {
            let error = match request().await {
                Err(error) if is_transient(&error) => error,
                result => {
                    self.has_warned.store(false, Relaxed);
                    return result;
                }
            };
            // The jitter keeps requests that were throttled together from coming back together.
            let pause = rand::random_range(longest / 2..=longest);
            if began.elapsed() + pause > limit || has_ended(lease) {
                return Err(error);
            }
            if began.elapsed() > BRIEF_RETRY_LIMIT && !self.has_warned.swap(true, Relaxed) {
                tracing::warn!("requests to the tier fail, and are tried again: {error}");
            }
            tokio::time::sleep(pause).await;
            longest = LONGEST_PAUSE.min(2 * longest);
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Other | ErrorKind::TimedOut | ErrorKind::StaleNetworkFileHandle
    )
}
