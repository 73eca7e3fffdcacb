//! The writes of a list.
//!
//! A pop has two steps, so that an entry that does not decode is not lost: it *claims* the entry, and
//! *confirms* once the caller has decoded it. Other pops pass over a claimed entry, and readers see it.

use std::rc::Rc;
use std::time::Duration;

use super::container::{State, TxnChanges};
use super::link::Link;
use super::{ContainerAccess, Core, Scope, Shown, TxnId, WeighedBatch};
use crate::base::time::Moment;
use crate::format::batch::BatchBuilder;
use crate::format::store::{self, Entry, Note};
use crate::store::{Error, Result};

/// How long a removal waits for a claim to be confirmed or dropped. Its pop may not be polled meanwhile.
const PATIENCE: Duration = Duration::from_secs(1);

/// Dropping it frees the entry again.
pub struct Claim {
    scope: Scope,
    entry: Entry,
    /// Until it is confirmed.
    link: Option<Link>,
}

impl Claim {
    pub fn offset(&self) -> u64 {
        self.entry.offset
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (Some(link), scope, offset) = (&self.link, self.scope, self.entry.offset) else {
            return;
        };
        link.tell(async move |core| {
            let container = core.containers.borrow().get(&scope.container).cloned();
            container.inspect(|it| it.change(|state| state.release(scope.txn, offset)));
        });
    }
}

impl State {
    fn first_free(&self, txn: Option<TxnId>) -> Option<u64> {
        let own = txn.and_then(|txn| self.txn_changes[&txn].free.min());
        own.into_iter().chain(self.free.min()).min()
    }

    fn take(&mut self, txn: Option<TxnId>, offset: u64) -> bool {
        self.free.remove(offset)
            || txn.is_some_and(|txn| self.txn_changes_of(txn).free.remove(offset))
    }

    /// The transaction may have ended since it took the entry.
    fn release(&mut self, txn: Option<TxnId>, offset: u64) {
        if self.live_set.live.contains(offset) {
            self.free.insert(offset);
        } else if let Some(txn_changes_of) = txn.and_then(|txn| self.txn_changes.get_mut(&txn)) {
            txn_changes_of.free.insert(offset);
        }
    }
}

impl Core {
    /// Claims the first free entry, and gives its value.
    pub async fn claim(
        self: &Rc<Self>,
        scope: Scope,
        timeout: Duration,
    ) -> Result<Option<(Claim, Vec<u8>)>> {
        let deadline = self.client.now() + timeout;
        loop {
            let access = ContainerAccess::begin(self, scope)?;
            let first = access.container.state.borrow().first_free(scope.txn);
            if let Some(claim) = first.and_then(|offset| access.take(offset)) {
                return access.weigh(claim).await.map(Some);
            }
            if self.client.now() >= deadline {
                return access.await_sync(Shown::Entry(None)).await.map(|()| None);
            }
            access.leave_until_changed(deadline).await?;
        }
    }

    pub async fn remove(self: &Rc<Self>, scope: Scope, offset: u64) -> Result<bool> {
        let deadline = self.client.now() + PATIENCE;
        loop {
            let access = ContainerAccess::begin(self, scope)?;
            if !access.sees(offset) {
                return access.settle_showing(Shown::Entry(None)).await.map(|()| false);
            }
            if let Some(claim) = access.take(offset) {
                return access.confirm(access.weigh(claim).await?.0).await.map(|()| true);
            }
            let has_ended = |rival: &TxnChanges| rival.change.ended.contains(offset);
            let is_locked =
                access.container.state.borrow().other_transactions(scope.txn).any(has_ended);
            if is_locked || self.client.now() >= deadline {
                return Err(Error::Conflict);
            }
            access.leave_until_changed(deadline).await?;
        }
    }
}

impl ContainerAccess {
    /// Returns the offset of the first entry, if there is one.
    pub async fn push(&self, parcels: Vec<WeighedBatch>) -> Result<u64> {
        let (container, client) = (&self.container, &self.core.client);
        self.reserve(0)?;
        let _admitted = container.admit().await?;
        let ordered =
            parcels.into_iter().map(|it| (container.append(client, it.append), it.weight));
        let (mut first, mut outcome) = (None, Ok(()));
        for (appended, weight) in Vec::from_iter(ordered) {
            outcome = outcome.and(appended.await.map(|offsets| {
                first.get_or_insert(offsets.start);
                container.change(|state| {
                    if self.scope.syncs() {
                        state.expect_sync(Some(offsets.start), false);
                    }
                    state.add(self.scope.txn, offsets, weight);
                });
            }));
        }
        self.core.maintain_if_due(container);
        outcome.map(|()| first.unwrap_or_default())
    }

    pub async fn confirm(&self, mut claim: Claim) -> Result<()> {
        self.reserve(0)?;
        let admitted = self.container.admit().await?;
        if self.scope.txn.is_none() {
            let mut batch = BatchBuilder::default();
            store::push(&mut batch, 0, None, None, Some(&Note::Ends(claim.entry)));
            let WeighedBatch { append, .. } = WeighedBatch::new(&mut batch, 0, &mut Vec::new());
            self.container.append(&self.core.client, append).await?;
        }
        claim.link = None;
        self.container.change(|state| {
            if self.scope.syncs() {
                state.expect_sync(None, true);
            }
            state.end(self.scope.txn, claim.entry);
        });
        drop(admitted);
        self.core.maintain_if_due(&self.container);
        self.settle_showing(Shown::Entry(Some(claim.entry.offset))).await
    }

    fn take(&self, offset: u64) -> Option<Claim> {
        let is_taken = self.container.state.borrow_mut().take(self.scope.txn, offset);
        let entry = Entry { offset, weight: 0 };
        is_taken.then(|| Claim { scope: self.scope, entry, link: Some(self.core.link.clone()) })
    }

    async fn weigh(&self, mut claim: Claim) -> Result<(Claim, Vec<u8>)> {
        let offset = claim.entry.offset;
        let (_, value) = self.fetch(|_| Some(offset)).await?.expect("it is picked");
        claim.entry.weight = store::weigh(None, &value);
        Ok((claim, value))
    }

    /// The transaction may end meanwhile.
    async fn leave_until_changed(self, deadline: Moment) -> Result<()> {
        let (core, container) = (Rc::clone(&self.core), Rc::clone(&self.container));
        drop(self);
        if core.is_closing.get() {
            return Err(Error::Closed);
        }
        core.client.wait(container.changed.notified(), deadline).await;
        Ok(())
    }
}
