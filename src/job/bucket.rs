//! A job's way to the bucket. It does one thing at a time, and names the object in each failure.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};

use crate::base::ids::{LeaderEpoch, Uploader};
use crate::base::units::{KIB, MIB};
use crate::format::bucket::Owner;
use crate::format::layout::Layout;
use crate::io::{
    CONDITION_FAILED, Condition, DirectBuffer, DirectoryEntry, DiskError, GetObject, Lease,
    ListObjects, ObjectOp, Op, Operation, Reactor, Slice, Version, has_ended,
};
use crate::storage::Failure;

/// The least that S3 takes. Its 10,000 parts of this are many times the largest object.
const PART_BYTES: usize = if cfg!(test) { 16 * KIB } else { 5 * MIB };

/// How often an update reads an object again after another write has come between.
const MAX_CONFLICTS: usize = 8;

/// The jobs of one thread claim the bucket one at a time.
#[derive(Clone, Default)]
pub struct ClaimLock(Rc<Mutex<()>>);

pub struct Bucket {
    reactor: Reactor,
    layout: Layout,
    lease: Lease,
    waited: Cell<Duration>,
    claim_lock: ClaimLock,
}

impl Bucket {
    pub fn new(reactor: Reactor, layout: Layout, lease: Lease) -> Self {
        Self { reactor, layout, lease, waited: Cell::default(), claim_lock: ClaimLock::default() }
    }

    /// For a job that runs beside others.
    pub fn sharing(self, claim_lock: ClaimLock) -> Self {
        Self { claim_lock, ..self }
    }

    /// Waits until no other job is checking or claiming the bucket.
    pub async fn lock_claims(&self) -> MutexGuard<'_, ()> {
        self.claim_lock.0.lock().await
    }

    /// For the data directory's own record of its claims.
    pub fn directory(&self) -> (&Reactor, &Path) {
        (&self.reactor, self.layout.root())
    }

    pub fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    /// This broker.
    pub fn owner(&self) -> Owner {
        self.layout.tier().map(|tier| tier.owner).unwrap_or_default()
    }

    /// Whether the owner is a cluster.
    pub fn is_shared(&self) -> bool {
        self.layout.tier().is_some_and(|tier| tier.is_shared)
    }

    /// This broker, as the leader of a log in that epoch.
    pub fn uploader(&self, leader_epoch: LeaderEpoch) -> Uploader {
        Uploader { epoch: self.owner().epoch, leader_epoch }
    }

    /// How long its operations have taken since the last call.
    pub fn take_wait(&self) -> Duration {
        self.waited.take()
    }

    /// A failure that needs the operator.
    pub fn refusal(&self, verb: &'static str, key: &str, reason: impl Into<String>) -> Failure {
        let cause = io::Error::new(ErrorKind::InvalidInput, reason.into());
        Failure::Bucket(DiskError::new(verb, self.layout.object(key), cause))
    }

    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Failure> {
        Ok(self.get_with_version(key).await?.map(|(bytes, _)| bytes))
    }

    async fn get_with_version(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>, Failure> {
        match self.perform(key, GetObject).await {
            Ok(object) => Ok(Some(object)),
            Err(Failure::Disk(_)) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Replaces a small object with what `change` makes of it, unless that is `None`. It never
    /// overwrites bytes that `change` has not seen, so it may call that again. A drill leaves the object as it is.
    pub async fn update(
        &self,
        key: &str,
        mut change: impl AsyncFnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>, Failure>,
    ) -> Result<(), Failure> {
        let mut conflicts = 0;
        loop {
            let (found, version) = self.get_with_version(key).await?.unzip();
            let Some(bytes) = change(found.as_deref()).await? else { return Ok(()) };
            if !self.layout.may_upload() {
                return Ok(());
            }
            let condition = version.map_or(Condition::Absent, Condition::Unchanged);
            match self.perform(key, ObjectOp::Put { from: Slice::copy_of(&bytes), condition }).await
            {
                Err(Failure::Bucket(error))
                    if error.cause.kind() == CONDITION_FAILED && conflicts < MAX_CONFLICTS =>
                {
                    conflicts += 1
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.perform(key, ObjectOp::Delete).await
    }

    /// What lies directly under a key.
    pub async fn list(&self, key: &str) -> Result<Vec<DirectoryEntry>, Failure> {
        let (mut entries, mut page) = (Vec::new(), None);
        loop {
            let listing = self.perform(key, ListObjects { page }).await?;
            entries.extend(listing.entries);
            page = listing.next_page;
            if page.is_none() {
                return Ok(entries);
            }
        }
    }

    /// Starts an object, with at most `window` parts in memory.
    pub fn upload(&self, key: String, window: usize) -> Upload<'_> {
        Upload { bucket: self, key, window, part: None, has_begun: false }
    }

    /// An object that is not there fails like a file that is not.
    pub async fn perform<O: Operation + Into<ObjectOp>>(
        &self,
        key: &str,
        op: O,
    ) -> Result<O::Output, Failure> {
        let op = op.into();
        let (verb, is_read) = (op.verb(), matches!(op, ObjectOp::Read(_) | ObjectOp::Get));
        if has_ended(&self.lease) {
            return Err(Failure::Cancelled);
        } else if !(is_read || matches!(op, ObjectOp::List { .. }) || self.layout.may_upload()) {
            return Err(self.refusal(verb, key, "a drill does not change its bucket"));
        }
        let began = self.reactor.now();
        let result =
            self.reactor.perform::<O>(Op::Object(key.into(), op, self.lease.clone())).await;
        self.waited.update(|waited| waited + (self.reactor.now() - began));
        result.map_err(|cause| {
            let error = DiskError::new(verb, self.layout.object(key), cause);
            match is_read && error.is_not_found() {
                _ if has_ended(&self.lease) => Failure::Cancelled,
                true => Failure::Disk(error),
                false => Failure::Bucket(error),
            }
        })
    }
}

/// An object on its way. One that is dropped unfinished leaves parts for [`ObjectOp::Abandon`].
pub struct Upload<'a> {
    bucket: &'a Bucket,
    key: String,
    window: usize,
    part: Option<DirectBuffer>,
    has_begun: bool,
}

impl Upload<'_> {
    pub const fn memory_bytes(window: usize) -> usize {
        window * PART_BYTES
    }

    pub async fn append(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while !bytes.is_empty() {
            if self.part.as_ref().is_some_and(|part| part.room() == 0) {
                Box::pin(self.send_part()).await?;
            }
            let part = self.part.get_or_insert_with(|| DirectBuffer::new(PART_BYTES));
            part.append(bytes.split_off(..bytes.len().min(part.room())).expect("it is as long"));
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<(), Failure> {
        let last = if self.has_begun {
            self.send_part().await?;
            ObjectOp::Finish
        } else {
            ObjectOp::Put { from: self.take_part(), condition: Condition::Always }
        };
        self.bucket.perform(&self.key, last).await
    }

    async fn send_part(&mut self) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.bucket.perform(&self.key, ObjectOp::Begin).await?;
        }
        let part = ObjectOp::Part { from: self.take_part(), window: self.window };
        self.bucket.perform(&self.key, part).await
    }

    fn take_part(&mut self) -> Slice {
        self.part.take().expect("no object is empty").whole()
    }
}
