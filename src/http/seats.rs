//! Bounds the connections, and keeps strangers from holding them all.
//!
//! A connection is a *stranger* until a request of its own has been let in. A stranger is closed
//! after [`PATIENCE`], or after [`CONTENDED_PATIENCE`] if another connection waits for its seat.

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
    seated: Instant,
    badge: Badge,
    task: AbortHandle,
}

pub struct Seats {
    free: Arc<Semaphore>,
    /// Oldest first. Some may have gone, or be strangers no longer.
    strangers: VecDeque<Stranger>,
}

impl Seats {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), strangers: VecDeque::new() }
    }

    /// Waits for a seat, and then starts the conversation as a task.
    pub async fn seat<F>(&mut self, converse: impl FnOnce(Badge) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (seat, badge) = (self.vacancy().await, Badge::default());
        let (conversation, watched) = (Box::pin(converse(badge.clone())), badge.clone());
        let overdue = async move {
            sleep(PATIENCE).await;
            if watched.is_granted() {
                pending::<()>().await;
            }
        };
        let task = tokio::spawn(async move {
            tokio::select! { () = conversation => {}, () = overdue => {} }
            drop(seat);
        });
        let task = task.abort_handle();
        self.strangers.push_back(Stranger { seated: Instant::now(), badge, task });
    }

    async fn vacancy(&mut self) -> OwnedSemaphorePermit {
        let mut seat = std::pin::pin!(Arc::clone(&self.free).acquire_owned());
        self.strangers.retain(|it| !it.badge.is_granted() && !it.task.is_finished());
        while let Some(oldest) = self.strangers.front() {
            if let Ok(seat) = timeout_at(oldest.seated + CONTENDED_PATIENCE, &mut seat).await {
                return seat.expect("it is never closed");
            }
            let Stranger { badge, task, .. } = self.strangers.pop_front().expect("it is there");
            if !badge.is_granted() {
                task.abort();
                break;
            }
        }
        seat.await.expect("it is never closed")
    }
}
