//! The real buckets, [`s3`] and a [`directory`], and the thread that performs their operations.
//!
//! TLS and hashing take a core's worth of time, so the thread has a low priority, and is not the one
//! that does the blocking calls that commits wait for.

mod address;
mod directory;
mod directory_calls;
mod retry;
mod s3;
mod s3_error;
mod scatter;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

pub use self::address::Address;
use self::directory_calls::{DirectoryCalls, THREADS};
use self::retry::Retries;
pub use self::s3::MAX_AT_ONCE;
use self::s3::S3;
use super::blocking_pool::{BlockingPool, CompletionSender};
use super::call::ObjectCall;
use super::{Lease, ObjectOp, Output, has_ended, process};

const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Uploads and the start wait for the clean-up of unfinished uploads, and can do without it.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(5);

enum Store {
    Directory(DirectoryCalls),
    S3(S3),
}

/// Has the operations on objects that are sent to `blocking_pool`, or to later clones, go to `address`.
/// It checks what can be checked without a request. The thread ends with the last clone.
pub fn start(
    address: &Address,
    uses_instance_credentials: bool,
    blocking_pool: &mut BlockingPool,
) -> io::Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().thread_name("tier").max_blocking_threads(THREADS);
    let runtime = runtime.build()?;
    let retries = Retries::default();
    let store = match address {
        Address::Directory(root) => Store::Directory(DirectoryCalls::open(root)?),
        Address::S3 { bucket, prefix } => {
            Store::S3(S3::connect(bucket, prefix, uses_instance_credentials, retries.clone())?)
        }
    };
    let (sender, receiver) = unbounded_channel();
    blocking_pool.objects = Some(sender);
    thread::Builder::new().name("tier".into()).spawn(move || {
        process::lower_priority();
        LocalSet::new().block_on(&runtime, serve(Bucket::new(store, retries), receiver));
    })?;
    Ok(())
}

async fn serve(bucket: Bucket, mut calls: UnboundedReceiver<(ObjectCall, CompletionSender)>) {
    let bucket = Rc::new(bucket);
    while let Some((mut call, reply)) = calls.recv().await {
        let bucket = Rc::clone(&bucket);
        spawn_local(async move {
            let ObjectCall { key, op, lease, .. } = &mut call;
            let result = tokio::select! {
                result = bucket.perform(key, op, lease) => result,
                () = end_of(lease) => Err(io::ErrorKind::Interrupted.into()),
            };
            let result = result.inspect_err(|_| empty(op));
            reply.send(call.end(result));
        });
    }
}

struct Bucket {
    store: Store,
    retries: Retries,
    permits: Semaphore,
    has_warned_of_clean_up: Cell<bool>,
}

impl Bucket {
    fn new(store: Store, retries: Retries) -> Self {
        let permits = Semaphore::new(MAX_AT_ONCE);
        Self { store, retries, permits, has_warned_of_clean_up: Cell::default() }
    }

    async fn perform(&self, key: &str, op: &mut ObjectOp, lease: &Lease) -> io::Result<Output> {
        match op {
            // These move an upload on, so only the store knows what it can repeat.
            ObjectOp::Part { .. } | ObjectOp::Finish => self.try_once(key, op, lease).await,
            ObjectOp::Abandon => {
                let dropped = timeout(CLEAN_UP_TIMEOUT, self.try_once(key, op, lease)).await;
                if let Err(error) = dropped.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
                    && !self.has_warned_of_clean_up.replace(true)
                {
                    tracing::warn!(
                        "cannot drop the tier's unfinished uploads: {error}; the next start tries again"
                    );
                }
                Ok(Output::Done)
            }
            _ => self.retries.run(lease, async || self.try_once(key, op, lease).await).await,
        }
    }

    async fn try_once(&self, key: &str, op: &mut ObjectOp, lease: &Lease) -> io::Result<Output> {
        let _permit = self.permits.acquire().await;
        empty(op);
        match &self.store {
            Store::Directory(directory) => directory.perform(key, op).await,
            Store::S3(s3) => s3.perform(key, op, lease).await,
        }
    }
}

async fn end_of(lease: &Lease) {
    while !has_ended(lease) {
        tokio::time::sleep(LEASE_CHECK_INTERVAL).await;
    }
}

fn empty(op: &mut ObjectOp) {
    if let ObjectOp::Read(read) = op {
        read.reset();
    }
}
