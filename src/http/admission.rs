//! Which connections are served. The rest of the [slots](super::slots) stay free for `/ready`, so that
//! a probe is answered however many clients are busy or slow.

use std::sync::{Arc, OnceLock};

use hyper::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::reply::Refusal;

const MAX_SERVED: usize = 64;
const MAX_WAITING: usize = 28;

pub struct Admission {
    served: Arc<Semaphore>,
    waiting: Semaphore,
}

/// A connection keeps its place among those that are served until it closes.
pub type Place = OnceLock<OwnedSemaphorePermit>;

impl Admission {
    pub fn new() -> Self {
        Self { served: Semaphore::new(MAX_SERVED).into(), waiting: Semaphore::new(MAX_WAITING) }
    }

    pub async fn enter(&self, place: &Place) -> Result<(), Refusal> {
        if place.get().is_none() {
            let _waiting = self.waiting.try_acquire().map_err(|_| {
                let cause = "the broker has too many HTTP connections; try again";
                Refusal(StatusCode::SERVICE_UNAVAILABLE, cause.into())
            })?;
            let permit = Arc::clone(&self.served).acquire_owned().await;
            _ = place.set(permit.expect("the semaphore is never closed"));
        }
        Ok(())
    }

    /// Whether a connection may be kept after its response. It needs a place for that, or it would hold
    /// a slot that is meant for probes, and it must keep no other waiting.
    pub fn may_stay(&self, place: &Place) -> bool {
        if place.get().is_none() {
            let Ok(permit) = Arc::clone(&self.served).try_acquire_owned() else { return false };
            _ = place.set(permit);
        }
        self.served.available_permits() > 0
    }
}
