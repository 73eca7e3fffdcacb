//! Durable lists and maps in your own process, on the broker's engine. There is no server and no port.
//!
//! ```
//! use keelmq::store::{Durability, Store};
//!
//! # let directory = tempfile::tempdir_in(".")?;
//! let store = Store::open(&directory)?;
//! let jobs = store.list::<String>("jobs")?;            // synced by default
//! let done = store.map::<String, u64>("done")?;
//! let fast = jobs.with_durability(Durability::Buffered);
//!
//! fast.push_back(&"resize".to_string())?;
//! let txn = store.begin()?;
//! if let Some(job) = jobs.enlist(&txn).pop_front()? {
//!     done.enlist(&txn).insert(&job, &1)?;
//! }
//! txn.commit()?;                                        // dropping it aborts
//! assert_eq!(done.get(&"resize".to_string())?, Some(1));
//! assert_eq!(jobs.len()?, 0);
//! store.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`List`] or a [`Map`] is a handle. Many may stand for one container, each with its own
//! [`Durability`], its own [`Codec`], and perhaps its own [`Transaction`]. Handles are
//! `Clone + Send + Sync`. Calls block, and callers that write at the same time share one sync.
//!
//! Each write also has a form that ends in `_async`, for any executor. If its future is dropped after
//! it has been polled, the write may still happen, whole.
#![deny(missing_docs, missing_debug_implementations)]

mod blocking;
mod builder;
mod codec;
mod durability;
mod entry_id;
mod error;
mod handle;
mod list;
mod map;
mod scan;
mod service;
#[cfg(test)]
mod simulated;
#[cfg(test)]
pub(crate) mod tests;
mod transaction;

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::blocking::block_on;
pub use self::builder::Builder;
pub use self::codec::{Codec, Postcard, Raw};
pub use self::durability::Durability;
pub use self::entry_id::EntryId;
pub use self::error::{CodecError, Error, Result};
use self::handle::Handle;
pub use self::list::{List, ListIter};
pub use self::map::{Map, MapIter};
use self::service::Link;
pub use self::transaction::Transaction;
use crate::base::units::{KIB, MIB};
pub use crate::format::store::Kind;

/// The most that a value may take once it is encoded.
pub const MAX_VALUE_BYTES: usize = MIB;
/// The most that a key may take once it is encoded.
pub const MAX_KEY_BYTES: usize = 16 * KIB;
const MAX_NAME_BYTES: usize = 255;

/// An open directory of lists and maps. Clones stand for the same store.
///
/// It stays open until [`Store::close`], or until its last clone, handle, transaction and iterator are
/// gone. Either way all that was written is synced first.
#[derive(Clone)]
pub struct Store(Arc<Running>);

struct Running {
    link: Link,
    is_closed: AtomicBool,
    /// It runs the others. The simulator has none.
    thread: Mutex<Option<JoinHandle<Result<()>>>>,
}

impl Store {
    /// Opens the store in `directory` as [`Builder`] does by default, and creates it if need be.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(directory)
    }

    /// For a store with more memory or more CPUs.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Opens a list of values that go through serde, and creates it if need be.
    pub fn list<T: Serialize + DeserializeOwned + 'static>(&self, name: &str) -> Result<List<T>> {
        self.list_with(name, Postcard)
    }

    /// Like [`Self::list`], with another codec.
    pub fn list_with<T: 'static>(&self, name: &str, codec: impl Codec<T>) -> Result<List<T>> {
        Ok(List::new(self.handle(name, Kind::List)?, Arc::new(codec)))
    }

    /// Opens a map whose keys and values go through serde, and creates it if need be.
    pub fn map<K, V>(&self, name: &str) -> Result<Map<K, V>>
    where
        K: Serialize + DeserializeOwned + 'static,
        V: Serialize + DeserializeOwned + 'static,
    {
        self.map_with(name, Postcard, Postcard)
    }

    /// Like [`Self::map`], with other codecs.
    pub fn map_with<K: 'static, V: 'static>(
        &self,
        name: &str,
        keys: impl Codec<K>,
        values: impl Codec<V>,
    ) -> Result<Map<K, V>> {
        Ok(Map::new(self.handle(name, Kind::Map)?, Arc::new(keys), Arc::new(values)))
    }

    /// The name and the kind of every container, in the order of the names.
    pub fn containers(&self) -> Result<Vec<(String, Kind)>> {
        block_on(self.0.link.ask(async |core| Ok(core.container_names())))
    }

    /// Deletes a container and its files, durably. Returns whether there was one.
    ///
    /// Its handles fail from then on, and so does the commit of a transaction that has written to it.
    pub fn drop_container(&self, name: &str) -> Result<bool> {
        let name = name.to_owned();
        block_on(self.0.link.ask(async move |core| core.drop_container(&name).await))
    }

    /// Starts a transaction, in which handles can then be enlisted.
    pub fn begin(&self) -> Result<Transaction> {
        if self.0.is_closed.load(Relaxed) {
            Err(Error::Closed)
        } else {
            Ok(Transaction::new(self.clone()))
        }
    }

    /// Waits until every write that has returned is synced, also those that were buffered.
    pub fn sync(&self) -> Result<()> {
        block_on(self.sync_async())
    }

    /// [`Self::sync`], to be awaited.
    pub async fn sync_async(&self) -> Result<()> {
        self.0.link.ask(async |core| core.sync_all().await).await
    }

    /// Syncs everything, and frees the directory. Open transactions are aborted.
    ///
    /// Later calls get [`Error::Closed`]. So may a pop in progress, which then has taken nothing, and an
    /// `extend`, which then may have written a part or all.
    pub fn close(self) -> Result<()> {
        self.0.stop()
    }

    fn start(link: Link, thread: Option<JoinHandle<Result<()>>>) -> Result<Self> {
        let store =
            Self(Arc::new(Running { link, is_closed: false.into(), thread: Mutex::new(thread) }));
        block_on(store.0.link.ask(async |core| core.settle_transactions().await))?;
        Ok(store)
    }

    fn handle(&self, name: &str, kind: Kind) -> Result<Handle> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Error::InvalidName);
        }
        let name = name.to_owned();
        let id = block_on(self.0.link.ask(async move |core| core.open(&name, kind).await))?;
        Ok(Handle::new(self.clone(), id))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

impl Running {
    fn stop(&self) -> Result<()> {
        self.is_closed.store(true, Relaxed);
        self.link.tell(async |core| core.close());
        // The lock is held meanwhile, so that no caller returns before the directory is free.
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        thread.take().map_or(Ok(()), builder::join)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::error!("{error}");
        }
    }
}
