//! The reads and writes of a map.
//!
//! The key index gives a key's records newest first, and at most one of them is live. A write looks
//! that one up, and names it as the one that it ends. A removal's record has the key too, so that a
//! look-up stops there instead of going through all that is dead.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Mutex, MutexGuard};

use super::container::{Container, KeyAccess};
use super::{ContainerAccess, Shown, WeighedBatch};
use crate::base::units::KIB;
use crate::format::batch::{BatchBuilder, Validator};
use crate::format::checksum::crc32c;
use crate::format::store::{self, Entry, Note};
use crate::lookup::{Find, Query, Target};
use crate::mail::Task;
use crate::replica::Append;
use crate::store::{Error, Result};

/// A value is read with its whole batch.
const BATCH_BYTES: usize = 2 * KIB;
/// About what a transaction holds for a key, beside its bytes.
const TOUCH_BYTES: usize = 112;
const LATCHES: usize = 1024;
/// A query that meets a gap in the index has itself waited some seconds for that to be mended.
const MAX_ATTEMPTS: usize = 40;
const RETRY: Duration = Duration::from_millis(50);

/// Keys with their new values. One without is removed.
pub type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// A write holds its keys' from the look-up until the live set has it.
pub struct Latches(Vec<Mutex<()>>);

impl Default for Latches {
    fn default() -> Self {
        Self((0..LATCHES).map(|_| Mutex::default()).collect())
    }
}

impl Latches {
    async fn hold(&self, writes: &Writes) -> Vec<MutexGuard<'_, ()>> {
        let mut held = Vec::new();
        for latch in BTreeSet::from_iter(writes.keys().map(|key| crc32c(key) as usize % LATCHES)) {
            held.push(self.0[latch].lock().await);
        }
        held
    }
}

/// One key's write, once it is known what that ends.
pub struct Edit {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub earlier: Option<Entry>,
}

impl Container {
    /// Makes batches of `edits`, with their terms for the key index.
    pub fn pack(&self, edits: &[Edit], are_staged: bool) -> Vec<Append> {
        let mut batch = BatchBuilder::default();
        let (mut scratch, mut appends) = (Vec::new(), Vec::new());
        let clock = self.state.borrow().live_set.end;
        let index = (self.route.log, &self.topic.settings.index);
        let adds = edits.iter().any(|edit| edit.value.is_some());
        for (number, Edit { key, value, earlier }) in (1..).zip(edits) {
            let note = if are_staged { Some(Note::Staged) } else { earlier.map(Note::Ends) };
            store::push(&mut batch, clock, Some(key), value.as_deref(), note.as_ref());
            if batch.size_bytes() >= BATCH_BYTES || number == edits.len() {
                let WeighedBatch { append, .. } =
                    WeighedBatch::new(&mut batch, adds.into(), &mut scratch);
                let checked = Validator::new().validate_with(&scratch, index, usize::MAX, &|_| {});
                appends
                    .push(Append { terms: checked.expect("it has just been built").1, ..append });
            }
        }
        appends
    }
}

impl ContainerAccess {
    pub async fn get(&self, key: Vec<u8>) -> Result<Option<Vec<u8>>> {
        loop {
            let access = self.access(&key);
            if let Some(KeyAccess::Written(_)) = access {
                let own = |access: &Self| match access.access(&key) {
                    Some(KeyAccess::Written(entry)) => entry.map(|entry| entry.offset),
                    _ => unreachable!(
                        "a key that a transaction has written stays written until it ends"
                    ),
                };
                return Ok(self.fetch(own).await?.map(|(_, value)| value));
            }
            let (entry, value) = self.look_up(&key).await?.unzip();
            if let (Some(txn), None) = (self.scope.txn, access) {
                // Another call has noted what it has seen, which may be newer than this.
                if self.access(&key).is_some() {
                    continue;
                }
                self.reserve(TOUCH_BYTES + key.len())?;
                self.container
                    .state
                    .borrow_mut()
                    .txn_changes_of(txn)
                    .keys
                    .insert(key, KeyAccess::Read(entry));
            }
            self.await_sync(Shown::Entry(entry.map(|entry| entry.offset))).await?;
            return Ok(value);
        }
    }

    /// Returns the offset of the newest entry that it replaces or removes.
    pub async fn write(&self, writes: Writes) -> Result<Option<u64>> {
        let (container, txn) = (&self.container, self.scope.txn);
        let _latched = self.core.latches.hold(&writes).await;
        let prepared = join_all(writes.into_iter().map(|(key, value)| self.prepare(key, value)));
        let mut edits = prepared.await.into_iter().collect::<Result<Vec<_>>>()?;
        let replaced = edits.iter().filter_map(|edit| Some(edit.earlier?.offset)).max();
        if txn.is_some() {
            let new = edits.iter().filter(|edit| self.access(&edit.key).is_none());
            self.reserve(new.map(|edit| TOUCH_BYTES + edit.key.len()).sum())?;
        }

        let _admitted = container.admit().await?;
        let needs_no_record =
            |it: &mut Edit| it.value.is_none() && (txn.is_some() || it.earlier.is_none());
        edits.extract_if(.., needs_no_record).for_each(|edit| self.apply(edit, 0));
        let appends = container.pack(&edits, txn.is_some()).into_iter();
        let ordered = appends
            .map(|it| (it.header.record_count as usize, container.append(&self.core.client, it)));
        let (mut edits, mut outcome) = (edits.into_iter(), Ok(replaced));
        for (count, appended) in Vec::from_iter(ordered) {
            let edits = edits.by_ref().take(count);
            match appended.await {
                Ok(offsets) => {
                    edits.zip(offsets).for_each(|(edit, offset)| self.apply(edit, offset))
                }
                Err(error) => {
                    edits.for_each(drop);
                    outcome = outcome.and(Err(error));
                }
            }
        }
        self.core.maintain_if_due(container);
        outcome
    }

    async fn prepare(&self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<Edit> {
        let is_locked = {
            let state = self.container.state.borrow();
            state
                .other_transactions(self.scope.txn)
                .any(|it| matches!(it.keys.get(&key), Some(KeyAccess::Written(_))))
        };
        let earlier = match self.access(&key) {
            _ if is_locked => return Err(Error::Conflict),
            Some(KeyAccess::Written(own)) => own,
            access => match (self.look_up(&key).await?.map(|(entry, _)| entry), access) {
                (now, Some(KeyAccess::Read(seen))) if now != seen => return Err(Error::Conflict),
                (now, _) => now,
            },
        };
        Ok(Edit { key, value, earlier })
    }

    /// `offset` is that of its record, if it has a value.
    fn apply(&self, Edit { key, value, earlier }: Edit, offset: u64) {
        let (state, txn) = (&mut *self.container.state.borrow_mut(), self.scope.txn);
        let entry = value.map(|value| Entry { offset, weight: store::weigh(Some(&key), &value) });
        if self.scope.syncs() && entry.or(earlier).is_some() {
            state.expect_sync(entry.map(|entry| entry.offset), entry.is_none());
        }
        earlier.into_iter().for_each(|earlier| state.end(txn, earlier));
        entry.into_iter().for_each(|entry| state.add(txn, offset..offset + 1, entry.weight));
        if let Some(txn) = txn {
            state.txn_changes_of(txn).keys.insert(key, KeyAccess::Written(entry));
        }
    }

    fn access(&self, key: &[u8]) -> Option<KeyAccess> {
        self.container.state.borrow().txn_changes[&self.scope.txn?].keys.get(key).copied()
    }

    /// The key's committed entry at some moment during the call.
    async fn look_up(&self, key: &[u8]) -> Result<Option<(Entry, Vec<u8>)>> {
        let (container, client) = (&self.container, &self.core.client);
        let ended = container.state.borrow_mut().track_ended();
        let was_live = |offset| {
            container.state.borrow().live_set.live.contains(offset)
                || ended.borrow().contains(offset)
        };
        let (mut after, mut max, mut attempts) = (None, 1, 0);
        loop {
            let target = Target::Key(key.to_vec());
            let query = Query { target, unix_ms: 0..=i64::MAX, after, max, is_uncommitted: true };
            let find = Find {
                topic: container.topic.stored.id,
                logs: vec![container.route.address()],
                query,
            };
            let mut page = client.ask(Task::find(find)).await.map_err(|_| Error::Dropped)?;
            for (_, record) in page.messages {
                let offset = record.offset as u64;
                match record.value {
                    Some(value) if was_live(offset) => {
                        let entry = Entry { offset, weight: store::weigh(Some(key), &value) };
                        return Ok(Some((entry, value)));
                    }
                    None if page.errors.is_empty() => return Ok(None),
                    _ => {}
                }
            }
            drop(page.permit);
            match (page.errors.pop(), page.next) {
                (None, None) => return Ok(None),
                (None, next) => (after, max) = (next, (2 * max).min(64)),
                (Some(error), _) if attempts == MAX_ATTEMPTS => return Err(Error::storage(error)),
                (Some(_), _) => {
                    attempts += 1;
                    client.sleep(RETRY).await;
                }
            }
        }
    }
}
