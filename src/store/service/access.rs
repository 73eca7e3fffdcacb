//! One call on a container, and what that call sees of it.

use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::OwnedRwLockReadGuard;

use super::container::{Container, TxnChanges, View};
use super::records::{bytes_of, each_record};
use super::{Core, Shown, TxnId};
use crate::base::ids::TopicId;
use crate::base::units::KIB;
use crate::format::store::{Change, LiveSet};
use crate::partition::LogError;
use crate::replica::Isolation;
use crate::store::{Durability, Error, Result};

/// A commit is one record, which has to stay about as small as a value.
const MAX_CHANGE_BYTES: usize = 768 * KIB;

/// What a handle says of its calls.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    pub container: TopicId,
    pub txn: Option<TxnId>,
    pub durability: Durability,
}

impl Scope {
    /// Whether a write returns only once it is synced.
    pub(super) fn syncs(&self) -> bool {
        self.txn.is_none() && self.durability == Durability::Synced
    }
}

pub struct ContainerAccess {
    pub(super) core: Rc<Core>,
    pub(super) container: Rc<Container>,
    pub(super) scope: Scope,
    /// The transaction does not end while this is held.
    _member: Option<OwnedRwLockReadGuard<()>>,
}

impl ContainerAccess {
    pub fn begin(core: &Rc<Core>, scope: Scope) -> Result<Self> {
        let container =
            core.containers.borrow().get(&scope.container).cloned().ok_or(Error::Dropped)?;
        container.check()?;
        let _member = scope.txn.map(|txn| core.transactions.join(txn, &container)).transpose()?;
        Ok(Self { core: Rc::clone(core), container, scope, _member })
    }

    /// Makes what has been written as durable as the handle asks.
    pub async fn settle(&self) -> Result<()> {
        if self.scope.syncs() {
            self.container.sync(&self.core.client).await?;
        }
        Ok(())
    }

    /// Like [`Self::settle`], for a write whose result also tells what it has found.
    pub async fn settle_showing(&self, shown: Shown) -> Result<()> {
        if self.scope.syncs() { self.settle().await } else { self.await_sync(shown).await }
    }

    /// Waits for the synced writes of others that a result could show.
    pub async fn await_sync(&self, shown: Shown) -> Result<()> {
        if self.container.state.borrow().unsynced.may_show(shown) {
            self.container.sync(&self.core.client).await?;
        }
        Ok(())
    }

    pub fn sees(&self, offset: u64) -> bool {
        self.look(|live_set, own| {
            own.born.contains(offset)
                || (live_set.live.contains(offset) && !own.ended.contains(offset))
        })
    }

    pub fn len(&self) -> u64 {
        self.look(|live_set, own| live_set.live.len() + own.born.len() - own.ended.len())
    }

    /// The entry that has `position` others before it.
    pub fn select(&self, position: u64) -> Option<u64> {
        self.look(|live_set, own| {
            if own.born.is_empty() && own.ended.is_empty() {
                return live_set.live.select(position);
            }
            let (mut low, mut high) = (0, live_set.end);
            while low < high {
                let middle = low.midpoint(high);
                let up_to =
                    live_set.live.rank(middle) + own.born.rank(middle) - own.ended.rank(middle);
                if up_to > position { high = middle } else { low = middle + 1 }
            }
            (low < live_set.end).then_some(low)
        })
    }

    pub fn view(&self) -> Arc<View> {
        let (entries, weight) = self.look(|live_set, own| {
            let mut seen = live_set.clone();
            seen.commit(own);
            (seen.live, seen.weight)
        });
        let mut _permit = self.core.sets.permit();
        _permit.resize(entries.serialized_size());
        self.container.state.borrow_mut().keep_view(View { entries, weight, _permit })
    }

    /// Whole batches from the one that has `offset`, or else from the next.
    pub async fn read(&self, offset: u64, limit_bytes: usize) -> Result<Option<Vec<u8>>> {
        let (client, route) = (&self.core.client, self.container.route);
        match client.read(route, offset, limit_bytes, Isolation::Uncommitted).await {
            Err(LogError::OffsetOutOfRange) => Ok(None),
            read => Ok(read.map_err(Error::of_log)?.as_ref().map(bytes_of)),
        }
    }

    /// The offset and the value of the entry that `pick` names.
    pub async fn fetch(
        &self,
        pick: impl Fn(&Self) -> Option<u64>,
    ) -> Result<Option<(u64, Vec<u8>)>> {
        while let Some(offset) = pick(self) {
            let mut value = None;
            each_record(&self.read(offset, 0).await?.unwrap_or_default(), |_, record| {
                if record.offset as u64 == offset {
                    value = record.value.map(<[u8]>::to_vec);
                }
                Ok(())
            })?;
            match value {
                Some(value) => return Ok(Some((offset, value))),
                None if self.sees(offset) => return Err(Error::lost(offset)),
                // It has been removed meanwhile, and its space reclaimed.
                None => {}
            }
        }
        Ok(None)
    }

    /// Refuses to let a transaction grow past its limits. `key_bytes` are what it is about to add.
    pub(super) fn reserve(&self, key_bytes: usize) -> Result<()> {
        let Some(txn) = self.scope.txn else { return Ok(()) };
        let state = &mut *self.container.state.borrow_mut();
        let TxnChanges { change, key_bytes: held_bytes, permit, .. } = state.txn_changes_of(txn);
        let change_bytes = change.born.serialized_size() + change.ended.serialized_size();
        if change_bytes > MAX_CHANGE_BYTES || key_bytes >= permit.budget().free_bytes() {
            return Err(Error::TransactionTooLarge);
        }
        *held_bytes += key_bytes;
        permit.resize(size_of::<TxnChanges>() + *held_bytes + 2 * change_bytes);
        Ok(())
    }

    /// Gives `look` what is committed, and the transaction's change to that.
    fn look<T>(&self, look: impl FnOnce(&LiveSet, &Change) -> T) -> T {
        let state = self.container.state.borrow();
        match self.scope.txn {
            Some(txn) => look(&state.live_set, &state.txn_changes[&txn].change),
            None => look(&state.live_set, &Change::default()),
        }
    }
}
