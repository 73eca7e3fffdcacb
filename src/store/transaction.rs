//! A transaction, as its owner holds it.

use super::blocking::block_on;
use super::service::TxnId;
use super::{Result, Store};

/// Writes to any containers of one store that count together or not at all, also after a crash.
/// Dropping it aborts.
///
/// # Isolation
///
/// The level is *read committed, without lost updates*:
///
/// - A read sees what is committed at that moment, and the transaction's own writes. Nobody else sees
///   those before the commit, which shows them in all containers at once.
/// - Writing a key or removing an entry locks it until the end. Another write to it, in a transaction
///   or not, fails at once with [`Conflict`](super::Error::Conflict), and pops pass over it. No call
///   waits for a lock, so there are no deadlocks.
/// - Writing a key also fails so if it has changed since the transaction first read it with `get` or
///   `contains_key`.
///
/// It is not serializable: two reads of one key may differ, and a key that is only read is not
/// checked at the commit. To rely on such a key, write it back.
///
/// An entry has its place in a list from when it is pushed. So one that is committed late, or whose
/// pop is aborted, appears before those that were pushed after it.
///
/// ```
/// use keelmq::store::{Error, Store};
///
/// # let directory = tempfile::tempdir_in(".")?;
/// let store = Store::open(&directory)?;
/// let counts = store.map::<char, u64>("counts")?;
/// loop {
///     let txn = store.begin()?;
///     let counts = counts.enlist(&txn);
///     match counts.insert(&'a', &(counts.get(&'a')?.unwrap_or(0) + 1)) {
///         Err(Error::Conflict) => continue,
///         outcome => outcome?,
///     };
///     break txn.commit()?;
/// }
/// assert_eq!(counts.get(&'a')?, Some(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a transaction aborts it"]
pub struct Transaction {
    store: Store,
    id: TxnId,
}

impl Transaction {
    pub(super) fn new(store: Store) -> Self {
        let id = TxnId::new();
        store.0.link.tell(async move |core| core.begin(id));
        Self { store, id }
    }

    pub(super) fn id(&self) -> TxnId {
        self.id
    }

    /// Returns once all its writes are synced, whatever the durability of the handles that made them,
    /// and so is all that it has read.
    ///
    /// After [`Error::Storage`](super::Error::Storage) it may have been committed or not, but not in
    /// part. After any other error it is aborted.
    pub fn commit(self) -> Result<()> {
        block_on(self.commit_async())
    }

    /// [`Self::commit`], to be awaited.
    pub async fn commit_async(self) -> Result<()> {
        let id = self.id;
        self.store.0.link.ask(async move |core| core.commit(id).await).await
    }

    /// Takes back its writes, as dropping it does.
    pub fn abort(self) {}
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let id = self.id;
        self.store.0.link.tell(async move |core| core.abort(id).await);
    }
}
