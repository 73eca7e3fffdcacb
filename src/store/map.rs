//! A map, as its callers hold it.

use std::borrow::Borrow;
use std::fmt;
use std::iter::FusedIterator;
use std::sync::Arc;

use super::blocking::block_on;
use super::codec::{decode, encode};
use super::handle::{Gather, Handle};
use super::scan::Scan;
use super::service::{ContainerAccess, Shown, Writes};
use super::{Codec, Durability, MAX_KEY_BYTES, MAX_VALUE_BYTES, Result, Transaction};
use crate::base::units::KIB;

const KEYS_PER_CALL: usize = 256;
const BYTES_PER_CALL: usize = 256 * KIB;

/// A handle of a durable hash map. Its keys are indexed on disk, so it may be far larger than memory.
///
/// ```
/// # let directory = tempfile::tempdir_in(".")?;
/// let ages = keelmq::store::Store::open(&directory)?.map::<String, u8>("ages")?;
/// let oak = "oak".to_string();
/// assert!(ages.insert(&oak, &80)?);
/// assert!(!ages.insert(&oak, &81)?);
/// assert_eq!(ages.get(&oak)?, Some(81));
/// assert!(ages.remove(&oak)? && ages.is_empty()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Map<K, V> {
    handle: Handle,
    keys: Arc<dyn Codec<K>>,
    values: Arc<dyn Codec<V>>,
}

impl<K: 'static, V: 'static> Map<K, V> {
    pub(super) fn new(handle: Handle, keys: Arc<dyn Codec<K>>, values: Arc<dyn Codec<V>>) -> Self {
        Self { handle, keys, values }
    }

    /// A handle like this one whose writes have `durability`.
    #[must_use]
    pub fn with_durability(&self, durability: Durability) -> Self {
        Self { handle: self.handle.with_durability(durability), ..self.clone() }
    }

    /// A handle like this one that reads and writes in `txn`, for as long as that is open.
    #[must_use]
    pub fn enlist(&self, txn: &Transaction) -> Self {
        Self { handle: self.handle.enlist(txn), ..self.clone() }
    }

    /// Sets a key's value. Returns whether the key is new.
    pub fn insert(&self, key: &K, value: &V) -> Result<bool> {
        block_on(self.insert_async(key, value))
    }

    /// [`Self::insert`], to be awaited.
    pub async fn insert_async(&self, key: &K, value: &V) -> Result<bool> {
        Ok(!self.write(self.encode_key(key)?, Some(self.encode_value(value)?)).await?)
    }

    /// Inserts many pairs, much faster than one by one, and with one sync at the end.
    ///
    /// An error or a crash leaves some of them, unless the handle is enlisted and the transaction is
    /// then dropped.
    pub fn extend(
        &self,
        pairs: impl IntoIterator<Item = (impl Borrow<K>, impl Borrow<V>)>,
    ) -> Result<()> {
        block_on(self.extend_async(pairs))
    }

    /// [`Self::extend`], to be awaited.
    pub async fn extend_async(
        &self,
        pairs: impl IntoIterator<Item = (impl Borrow<K>, impl Borrow<V>)>,
    ) -> Result<()> {
        let pile = PairEncoder { map: self, writes: Writes::new(), bytes: 0 };
        let write =
            |writes| async move |access: &ContainerAccess| access.write(writes).await.map(drop);
        self.handle.stream(pairs.into_iter(), pile, write).await
    }

    /// A key's value.
    pub fn get(&self, key: &K) -> Result<Option<V>> {
        self.read(key)?.map(|bytes| decode(&*self.values, &bytes, None)).transpose()
    }

    /// Whether a key has a value. It does not decode that.
    pub fn contains_key(&self, key: &K) -> Result<bool> {
        Ok(self.read(key)?.is_some())
    }

    /// Removes a key. Returns whether it had a value.
    pub fn remove(&self, key: &K) -> Result<bool> {
        block_on(self.remove_async(key))
    }

    /// [`Self::remove`], to be awaited.
    pub async fn remove_async(&self, key: &K) -> Result<bool> {
        self.write(self.encode_key(key)?, None).await
    }

    /// How many keys it has. It reads none of them.
    pub fn len(&self) -> Result<usize> {
        self.handle.len()
    }

    /// Whether it has no key.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// The pairs that it has now, in no fixed order, whatever happens to it meanwhile. Their space is
    /// not reclaimed until the iterator is dropped.
    pub fn iter(&self) -> Result<MapIter<K, V>> {
        Ok(MapIter { scan: Scan::new(&self.handle)?, map: self.clone() })
    }

    fn read(&self, key: &K) -> Result<Option<Vec<u8>>> {
        let key = self.encode_key(key)?;
        block_on(self.handle.access(async |access| access.get(key).await))
    }

    /// Returns whether the key had a value.
    async fn write(&self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<bool> {
        let written = self.handle.access(async |access| {
            let replaced = access.write(Writes::from([(key, value)])).await?;
            access.settle_showing(Shown::Entry(replaced)).await.map(|()| replaced.is_some())
        });
        written.await
    }

    fn encode_key(&self, key: &K) -> Result<Vec<u8>> {
        encode(&*self.keys, key, MAX_KEY_BYTES, Vec::new())
    }

    fn encode_value(&self, value: &V) -> Result<Vec<u8>> {
        encode(&*self.values, value, MAX_VALUE_BYTES, Vec::new())
    }
}

impl<K, V> Clone for Map<K, V> {
    fn clone(&self) -> Self {
        let (keys, values) = (Arc::clone(&self.keys), Arc::clone(&self.values));
        Self { handle: self.handle.clone(), keys, values }
    }
}

impl<K, V> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Map").field(&self.handle.scope).finish()
    }
}

/// The pairs of a [`Map`]. It goes on after one that does not decode, and ends after other errors.
#[must_use = "an iterator reads nothing until it is consumed"]
pub struct MapIter<K, V> {
    scan: Scan,
    map: Map<K, V>,
}

impl<K: 'static, V: 'static> Iterator for MapIter<K, V> {
    type Item = Result<(K, V)>;

    fn next(&mut self) -> Option<Self::Item> {
        let Map { keys, values, .. } = &self.map;
        Some(self.scan.next()?.and_then(|entry| {
            Ok((decode(&**keys, &entry.key, None)?, decode(&**values, &entry.value, None)?))
        }))
    }
}

impl<K: 'static, V: 'static> FusedIterator for MapIter<K, V> {}

impl<K, V> fmt::Debug for MapIter<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MapIter").finish_non_exhaustive()
    }
}

/// Encodes the pairs of an `extend`.
struct PairEncoder<'a, K, V> {
    map: &'a Map<K, V>,
    writes: Writes,
    bytes: usize,
}

impl<K: 'static, V: 'static, A: Borrow<K>, B: Borrow<V>> Gather<(A, B)> for PairEncoder<'_, K, V> {
    type Part = Writes;

    fn add(&mut self, (key, value): (A, B)) -> Result<bool> {
        let (key, value) =
            (self.map.encode_key(key.borrow())?, self.map.encode_value(value.borrow())?);
        self.bytes += key.len() + value.len();
        self.writes.insert(key, Some(value));
        Ok(self.writes.len() >= KEYS_PER_CALL || self.bytes >= BYTES_PER_CALL)
    }

    fn take(&mut self) -> Writes {
        self.bytes = 0;
        std::mem::take(&mut self.writes)
    }
}
