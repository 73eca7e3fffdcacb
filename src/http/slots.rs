//! Bounds the connections, and keeps strangers from holding them all.
//!
//! A connection is a *stranger* until a request of its own has been let in. A stranger is closed
//! after [`PATIENCE`], or after [`CONTENDED_PATIENCE`] if another connection waits for its slot.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

const PATIENCE: Duration = Duration::from_secs(5);
const CONTENDED_PATIENCE: Duration = Duration::from_millis(500);

/// Tells whether a connection is still a stranger.
#[derive(Clone, Default)]
pub struct Badge(Arc<AtomicBool>);

impl Badge {
    pub fn grant(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_granted(&self) -> bool {
        self.0.load(Relaxed)
    }
}

struct Stranger {
    admitted: Instant,
    badge: Badge,
    task: AbortHandle,
}

pub struct ConnectionSlots {
    free: Arc<Semaphore>,
    /// Oldest first. Some may have gone, or be strangers no longer.
    strangers: VecDeque<Stranger>,
}

impl ConnectionSlots {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), strangers: VecDeque::new() }
    }

    /// Waits for a slot, and then starts the conversation as a task.
    pub async fn admit<F>(&mut self, converse: impl FnOnce(Badge) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (slot, badge) = (self.vacancy().await, Badge::default());
        let (conversation, watched) = (Box::pin(converse(badge.clone())), badge.clone());
        let overdue = async move {
            sleep(PATIENCE).await;
            if watched.is_granted() {
                pending::<()>().await;
            }
        };
        let task = tokio::spawn(async move {
            tokio::select! { () = conversation => {}, () = overdue => {} }
            drop(slot);
        });
        let task = task.abort_handle();
        self.strangers.push_back(Stranger { admitted: Instant::now(), badge, task });
    }

    async fn vacancy(&mut self) -> OwnedSemaphorePermit {
        let mut slot = std::pin::pin!(Arc::clone(&self.free).acquire_owned());
        self.strangers.retain(|it| !it.badge.is_granted() && !it.task.is_finished());
        while let Some(oldest) = self.strangers.front() {
            if let Ok(slot) = timeout_at(oldest.admitted + CONTENDED_PATIENCE, &mut slot).await {
                return slot.expect("it is never closed");
            }
            let Stranger { badge, task, .. } = self.strangers.pop_front().expect("it is there");
            if !badge.is_granted() {
                task.abort();
                break;
            }
        }
        slot.await.expect("it is never closed")
    }
}
