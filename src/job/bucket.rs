//! A job's way to the bucket. It does one thing at a time, and names the object in each failure.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use crate::base::units::{KIB, MIB};
use crate::format::bucket::Owner;
use crate::format::layout::Layout;
use crate::io::{
    CONDITION_FAILED, Completion, Condition, DirectBuffer, DirectoryEntry, DiskError, Lease,
    ObjectOp, Op, Output, Port, Slice, Version, has_ended,
};
use crate::storage::Failure;

/// The least that S3 takes. Its 10,000 parts of this are many times the largest object.
const PART_BYTES: usize = if cfg!(test) { 16 * KIB } else { 5 * MIB };

/// How often an update reads an object again after another write has come between.
const MAX_CONFLICTS: usize = 8;

/// How often a job looks whether another's claim has ended.
const LOCK_RETRY: Duration = Duration::from_millis(20);

/// The jobs of one thread claim the bucket one at a time.
#[derive(Clone, Default)]
pub struct ClaimLock(Rc<Cell<bool>>);

pub struct ClaimGuard<'a>(&'a ClaimLock);

impl Drop for ClaimGuard<'_> {
    fn drop(&mut self) {
        self.0.0.set(false);
    }
}

pub struct Bucket {
    port: Port,
    layout: Layout,
    lease: Lease,
    waited: Cell<Duration>,
    claim_lock: ClaimLock,
}

impl Bucket {
    pub fn new(port: Port, layout: Layout, lease: Lease) -> Self {
        Self { port, layout, lease, waited: Cell::default(), claim_lock: ClaimLock::default() }
    }

    /// For a job that runs beside others.
    pub fn sharing(self, claim_lock: ClaimLock) -> Self {
        Self { claim_lock, ..self }
    }

    /// Waits until no other job is checking or claiming the bucket.
    pub async fn lock_claims(&self) -> ClaimGuard<'_> {
        while self.claim_lock.0.replace(true) {
            self.port.sleep_until(self.port.now() + LOCK_RETRY).await;
        }
        ClaimGuard(&self.claim_lock)
    }

    /// For the data directory's own record of its claims.
    pub fn directory(&self) -> (&Port, &Path) {
        (&self.port, self.layout.root())
    }

    /// This broker.
    pub fn owner(&self) -> Owner {
        self.layout.tier().map(|tier| tier.owner).unwrap_or_default()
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
        match self.perform(key, ObjectOp::Get).await {
            Ok((_, Output::Object(bytes, version))) => Ok(Some((bytes, version))),
            Ok(_) => unreachable!("it was asked for"),
            Err(Failure::Disk(_)) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Replaces a small object with what `change` makes of it, unless that is `None`. It never
    /// overwrites bytes that `change` has not seen, so it may call that again.
    pub async fn update(
        &self,
        key: &str,
        mut change: impl AsyncFnMut(Option<&[u8]>) -> Result<Option<Vec<u8>>, Failure>,
    ) -> Result<(), Failure> {
        let mut conflicts = 0;
        loop {
            let (found, version) = self.get_with_version(key).await?.unzip();
            let Some(bytes) = change(found.as_deref()).await? else { return Ok(()) };
            let condition = version.map_or(Condition::Absent, Condition::Unchanged);
            match self.perform(key, ObjectOp::Put { from: Slice::copy_of(&bytes), condition }).await
            {
                Err(Failure::Bucket(error))
                    if error.cause.kind() == CONDITION_FAILED && conflicts < MAX_CONFLICTS =>
                {
                    conflicts += 1
                }
                outcome => return outcome.map(drop),
            }
        }
    }

    pub async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.perform(key, ObjectOp::Delete).await.map(drop)
    }

    /// What lies directly under a key.
    pub async fn list(&self, key: &str) -> Result<Vec<DirectoryEntry>, Failure> {
        let (mut entries, mut page) = (Vec::new(), None);
        loop {
            let (_, Output::Listing(listing)) = self.perform(key, ObjectOp::List { page }).await?
            else {
                unreachable!("a listing was asked for");
            };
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
    pub async fn perform(&self, key: &str, op: ObjectOp) -> Result<(ObjectOp, Output), Failure> {
        let (verb, is_read) = (op.verb(), matches!(op, ObjectOp::Read { .. } | ObjectOp::Get));
        if has_ended(&self.lease) {
            return Err(Failure::Cancelled);
        }
        let began = self.port.now();
        let completion = self.port.perform(Op::Object(key.into(), op, self.lease.clone())).await;
        self.waited.update(|waited| waited + (self.port.now() - began));
        match completion {
            Completion { result: Err(_), .. } if has_ended(&self.lease) => Err(Failure::Cancelled),
            Completion { result: Err(cause), .. } => {
                let error = DiskError::new(verb, self.layout.object(key), cause);
                let is_missing = is_read && error.is_not_found();
                Err(if is_missing { Failure::Disk(error) } else { Failure::Bucket(error) })
            }
            Completion { op: Op::Object(_, op, _), result: Ok(output), .. } => Ok((op, output)),
            _ => unreachable!("an operation comes back as it went"),
        }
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
        self.bucket.perform(&self.key, last).await.map(drop)
    }

    async fn send_part(&mut self) -> Result<(), Failure> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.bucket.perform(&self.key, ObjectOp::Begin).await?;
        }
        let part = ObjectOp::Part { from: self.take_part(), window: self.window };
        self.bucket.perform(&self.key, part).await.map(drop)
    }

    fn take_part(&mut self) -> Slice {
        self.part.take().expect("no object is empty").whole()
    }
}
