//! Bounds the HTTP connections, and keeps unauthenticated clients from holding all the slots.
//!
//! A connection is *pending* until one of its requests has been admitted. A pending connection is closed after
//! [`ADMISSION_TIMEOUT`], or after [`CONTENDED_ADMISSION_TIMEOUT`] if another connection waits for its slot.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout_at};

const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);
const CONTENDED_ADMISSION_TIMEOUT: Duration = Duration::from_millis(500);

/// Tells whether any request of a connection has been admitted.
#[derive(Clone, Default)]
pub struct AdmittedFlag(Arc<AtomicBool>);

impl AdmittedFlag {
    pub fn grant(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_granted(&self) -> bool {
        self.0.load(Relaxed)
    }
}

struct PendingConnection {
    admitted: Instant,
    admitted_flag: AdmittedFlag,
    task: AbortHandle,
}

pub struct ConnectionSlots {
    free: Arc<Semaphore>,
    /// Oldest first. Some may have closed, or have been admitted since.
    pending: VecDeque<PendingConnection>,
}

impl ConnectionSlots {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), pending: VecDeque::new() }
    }

    /// Waits for a slot, and then serves the connection in a task.
    pub async fn admit<F>(&mut self, serve_connection: impl FnOnce(AdmittedFlag) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (slot, admitted_flag) = (self.free_slot().await, AdmittedFlag::default());
        let (serving, watched) =
            (Box::pin(serve_connection(admitted_flag.clone())), admitted_flag.clone());
        let overdue = async move {
            sleep(ADMISSION_TIMEOUT).await;
            if watched.is_granted() {
                pending::<()>().await;
            }
        };
        let task = tokio::spawn(async move {
            tokio::select! { () = serving => {}, () = overdue => {} }
            drop(slot);
        });
        let task = task.abort_handle();
        self.pending.push_back(PendingConnection { admitted: Instant::now(), admitted_flag, task });
    }

    async fn free_slot(&mut self) -> OwnedSemaphorePermit {
        let mut slot = std::pin::pin!(Arc::clone(&self.free).acquire_owned());
        self.pending.retain(|it| !it.admitted_flag.is_granted() && !it.task.is_finished());
        while let Some(oldest) = self.pending.front() {
            if let Ok(slot) =
                timeout_at(oldest.admitted + CONTENDED_ADMISSION_TIMEOUT, &mut slot).await
            {
                return slot.expect("the semaphore is never closed");
            }
            let PendingConnection { admitted_flag, task, .. } =
                self.pending.pop_front().expect("the queue has a first entry");
            if !admitted_flag.is_granted() {
                task.abort();
                break;
            }
        }
        slot.await.expect("the semaphore is never closed")
    }
}
