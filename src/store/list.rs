//! A list, as its callers hold it. They do the encoding, and pack what they push into batches.

use std::borrow::Borrow;
use std::fmt;
use std::iter::FusedIterator;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use super::blocking::block_on;
use super::codec::{decode, encode};
use super::handle::{Gather, Handle};
use super::scan::Scan;
use super::service::{ContainerAccess, Shown, WeighedBatch};
use super::{Codec, Durability, EntryId, MAX_VALUE_BYTES, Result, Transaction};
use crate::base::units::KIB;
use crate::format::batch::BatchBuilder;
use crate::format::store::{self, Note};

/// An entry is read with its whole batch.
const BATCH_BYTES: usize = 16 * KIB;
const BATCHES_PER_CALL: usize = 32;

/// A handle of a durable queue, whose entries can also be read and removed anywhere.
///
/// ```
/// # let directory = tempfile::tempdir_in(".")?;
/// let list = keelmq::store::Store::open(&directory)?.list::<u32>("numbers")?;
/// list.extend([1, 2])?;
/// let id = list.push_back(&3)?;
/// assert_eq!(list.pop_front()?, Some(1));
/// assert_eq!((list.nth(1)?, list.get(id)?), (Some(3), Some(3)));
/// assert!(list.remove(id)?);
/// assert_eq!(list.len()?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct List<T> {
    handle: Handle,
    codec: Arc<dyn Codec<T>>,
}

impl<T: 'static> List<T> {
    pub(super) fn new(handle: Handle, codec: Arc<dyn Codec<T>>) -> Self {
        Self { handle, codec }
    }

    /// A handle like this one whose writes have `durability`.
    #[must_use]
    pub fn with_durability(&self, durability: Durability) -> Self {
        Self::new(self.handle.with_durability(durability), Arc::clone(&self.codec))
    }

    /// A handle like this one that reads and writes in `txn`, for as long as that is open.
    #[must_use]
    pub fn enlist(&self, txn: &Transaction) -> Self {
        Self::new(self.handle.enlist(txn), Arc::clone(&self.codec))
    }

    /// Adds an entry at the back.
    pub fn push_back(&self, value: &T) -> Result<EntryId> {
        block_on(self.push_back_async(value))
    }

    /// [`Self::push_back`], to be awaited.
    pub async fn push_back_async(&self, value: &T) -> Result<EntryId> {
        let mut packer = Packer::new(self);
        packer.push(value)?;
        let parcels = packer.finish();
        let pushed = self.handle.access(async |access| {
            let offset = access.push(parcels).await?;
            access.settle().await.map(|()| EntryId(offset))
        });
        pushed.await
    }

    /// Adds many entries at the back, much faster than one by one, and with one sync at the end.
    ///
    /// Other callers' entries may come in between. An error or a crash leaves the first so many, unless
    /// the handle is enlisted and the transaction is then dropped.
    pub fn extend(&self, values: impl IntoIterator<Item: Borrow<T>>) -> Result<()> {
        block_on(self.extend_async(values))
    }

    /// [`Self::extend`], to be awaited.
    pub async fn extend_async(&self, values: impl IntoIterator<Item: Borrow<T>>) -> Result<()> {
        let push =
            |parcels| async move |access: &ContainerAccess| access.push(parcels).await.map(drop);
        self.handle.stream(values.into_iter(), Packer::new(self), push).await
    }

    /// The first entry, without removing it.
    pub fn front(&self) -> Result<Option<T>> {
        self.nth(0)
    }

    /// Removes the first entry that no other pop or transaction has taken, and returns it.
    ///
    /// If it does not decode, it stays where it is, and the error has its id.
    pub fn pop_front(&self) -> Result<Option<T>> {
        block_on(self.pop_front_async())
    }

    /// [`Self::pop_front`], to be awaited. Dropping the future may lose the entry, unless the handle is
    /// enlisted and the transaction is then dropped.
    pub async fn pop_front_async(&self) -> Result<Option<T>> {
        self.pop_front_timeout_async(Duration::ZERO).await
    }

    /// Like [`Self::pop_front`], but waits up to `timeout` for an entry.
    pub fn pop_front_timeout(&self, timeout: Duration) -> Result<Option<T>> {
        block_on(self.pop_front_timeout_async(timeout))
    }

    /// [`Self::pop_front_timeout`], to be awaited like [`Self::pop_front_async`].
    pub async fn pop_front_timeout_async(&self, timeout: Duration) -> Result<Option<T>> {
        let (link, scope) = (&self.handle.store.0.link, self.handle.scope);
        let claimed = link.ask_while_wanted(async move |core| core.claim(scope, timeout).await);
        let Some((claim, bytes)) = claimed.await? else { return Ok(None) };
        let value = decode(&*self.codec, &bytes, Some(EntryId(claim.offset())))?;
        self.handle.access(async |access| access.confirm(claim).await).await?;
        Ok(Some(value))
    }

    /// The entry with this id, unless it has been removed.
    pub fn get(&self, id: EntryId) -> Result<Option<T>> {
        self.read(move |access| access.sees(id.0).then_some(id.0), Shown::Entry)
    }

    /// The entry that has `position` others before it.
    pub fn nth(&self, position: usize) -> Result<Option<T>> {
        let shown = |found: Option<u64>| found.map_or(Shown::Entry(None), Shown::UpTo);
        self.read(move |access| access.select(position as u64), shown)
    }

    /// Removes the entry with this id, without decoding it. Returns whether there was one.
    ///
    /// It is a conflict if an open transaction has removed it, or a pop has taken it and stalls.
    pub fn remove(&self, id: EntryId) -> Result<bool> {
        block_on(self.remove_async(id))
    }

    /// [`Self::remove`], to be awaited.
    pub async fn remove_async(&self, id: EntryId) -> Result<bool> {
        let (link, scope) = (&self.handle.store.0.link, self.handle.scope);
        link.ask(async move |core| core.remove(scope, id.0).await).await
    }

    /// How many entries it has. It reads none of them.
    pub fn len(&self) -> Result<usize> {
        self.handle.len()
    }

    /// Whether it has no entry.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The entries that it has now, from the front, whatever happens to it meanwhile. Their space is not
    /// reclaimed until the iterator is dropped.
    pub fn iter(&self) -> Result<ListIter<T>> {
        Ok(ListIter { scan: Scan::new(&self.handle)?, codec: Arc::clone(&self.codec) })
    }

    fn read(
        &self,
        pick: impl Fn(&ContainerAccess) -> Option<u64> + Send + 'static,
        shown: fn(Option<u64>) -> Shown,
    ) -> Result<Option<T>> {
        let found = block_on(self.handle.access(async move |access| {
            let found = access.fetch(pick).await?;
            access.await_sync(shown(found.as_ref().map(|(offset, _)| *offset))).await?;
            Ok(found)
        }))?;
        found.map(|(offset, bytes)| decode(&*self.codec, &bytes, Some(EntryId(offset)))).transpose()
    }
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), codec: Arc::clone(&self.codec) }
    }
}

impl<T> fmt::Debug for List<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("List").field(&self.handle.scope).finish()
    }
}

/// The entries of a [`List`]. It goes on after one that does not decode, and ends after other errors.
#[must_use = "an iterator reads nothing until it is consumed"]
pub struct ListIter<T> {
    scan: Scan,
    codec: Arc<dyn Codec<T>>,
}

impl<T: 'static> Iterator for ListIter<T> {
    type Item = Result<(EntryId, T)>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.scan.next()?.and_then(|entry| {
            let id = EntryId(entry.offset);
            Ok((id, decode(&*self.codec, &entry.value, Some(id))?))
        }))
    }
}

impl<T: 'static> FusedIterator for ListIter<T> {}

impl<T> fmt::Debug for ListIter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListIter").finish_non_exhaustive()
    }
}

/// Encodes values into batches.
struct Packer<'a, T> {
    list: &'a List<T>,
    scratch: Vec<u8>,
    batch: BatchBuilder,
    weight: u64,
    parcels: Vec<WeighedBatch>,
}

impl<'a, T: 'static> Packer<'a, T> {
    fn new(list: &'a List<T>) -> Self {
        Self {
            list,
            scratch: Vec::new(),
            batch: BatchBuilder::default(),
            weight: 0,
            parcels: Vec::new(),
        }
    }

    /// Returns whether it has enough for a call.
    fn push(&mut self, value: &T) -> Result<bool> {
        self.scratch = encode(&*self.list.codec, value, MAX_VALUE_BYTES, take(&mut self.scratch))?;
        let note = self.list.handle.scope.txn.map(|_| Note::Staged);
        store::push(&mut self.batch, 0, None, Some(&self.scratch), note.as_ref());
        self.weight += store::weigh(None, &self.scratch);
        if self.batch.size_bytes() < BATCH_BYTES {
            return Ok(false);
        }
        self.seal();
        let bytes: usize = self.parcels.iter().map(|parcel| parcel.append.body.len()).sum();
        Ok(bytes >= BATCHES_PER_CALL * BATCH_BYTES)
    }

    fn seal(&mut self) {
        self.parcels.push(WeighedBatch::new(
            &mut self.batch,
            take(&mut self.weight),
            &mut self.scratch,
        ));
    }

    fn finish(&mut self) -> Vec<WeighedBatch> {
        if self.batch.record_count() > 0 {
            self.seal();
        }
        take(&mut self.parcels)
    }
}

impl<T: 'static, I: Borrow<T>> Gather<I> for Packer<'_, T> {
    type Part = Vec<WeighedBatch>;

    fn add(&mut self, value: I) -> Result<bool> {
        self.push(value.borrow())
    }

    fn take(&mut self) -> Vec<WeighedBatch> {
        self.finish()
    }
}
