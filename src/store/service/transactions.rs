//! The store's open transactions, and their ends.
//!
//! The coordinator hears of a transaction only at its commit, and only if that changes several
//! containers. So an open one has no time-out, holds up no reader, and leaves nothing to undo.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::container::{Container, KeyAccess, TxnChanges};
use super::coordination::Coordination;
use super::maps::Edit;
use super::{Core, TxnId};
use crate::base::budget::Budget;
use crate::base::ids::TopicId;
use crate::format::batch::{BatchBuilder, Sequence};
use crate::format::store::{self, Note};
use crate::replica::Append;
use crate::store::{Error, Result};

#[derive(Default)]
struct Open {
    /// Shared by its calls in progress.
    calls: Arc<RwLock<()>>,
    /// Their gates are passed in this order.
    containers: BTreeMap<TopicId, Rc<Container>>,
}

pub struct Transactions {
    open: RefCell<BTreeMap<TxnId, Open>>,
    pub budget: Budget,
    pub coordination: Coordination,
}

impl Transactions {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            open: RefCell::default(),
            budget: Budget::new(limit_bytes),
            coordination: Coordination::new(),
        }
    }

    /// Adds a container to a transaction, which does not end while the result is held.
    pub fn join(&self, txn: TxnId, container: &Rc<Container>) -> Result<OwnedRwLockReadGuard<()>> {
        let mut all = self.open.borrow_mut();
        let open = all.get_mut(&txn).ok_or(Error::TransactionNotOpen)?;
        open.containers.entry(container.topic.stored.id).or_insert_with(|| {
            let changes = TxnChanges::new(self.budget.permit());
            container.state.borrow_mut().txn_changes.insert(txn, changes);
            Rc::clone(container)
        });
        Ok(Arc::clone(&open.calls).try_read_owned().expect("it is not ending"))
    }

    /// Refuses further calls, and waits for those in progress.
    async fn close(&self, txn: TxnId) -> Option<Vec<Rc<Container>>> {
        let Open { calls, containers } = self.open.borrow_mut().remove(&txn)?;
        drop(calls.write().await);
        Some(containers.into_values().collect())
    }
}

impl Core {
    pub fn begin(&self, txn: TxnId) {
        self.transactions.open.borrow_mut().insert(txn, Open::default());
    }

    pub async fn abort(self: &Rc<Self>, txn: TxnId) {
        self.roll_back(txn, &self.transactions.close(txn).await.unwrap_or_default());
    }

    pub async fn commit(self: &Rc<Self>, txn: TxnId) -> Result<()> {
        let containers = self.transactions.close(txn).await.ok_or(Error::TransactionNotOpen)?;
        let outcome = self.write_commit(txn, &containers).await;
        self.roll_back(txn, &containers);
        outcome
    }

    /// Takes back what has not been committed.
    fn roll_back(self: &Rc<Self>, txn: TxnId, containers: &[Rc<Container>]) {
        for container in containers {
            container.change(|state| state.abort(txn));
            self.maintain_if_due(container);
        }
    }

    async fn write_commit(&self, txn: TxnId, containers: &[Rc<Container>]) -> Result<()> {
        let (written, read): (Vec<_>, Vec<_>) =
            containers.iter().map(|it| &**it).partition(|container| {
                let change = &container.state.borrow().txn_changes[&txn].change;
                !(change.born.is_empty() && change.ended.is_empty())
            });
        self.sync_each(read).await?;
        let mut admitted = Vec::new();
        for container in &written {
            admitted.push(container.admit().await?);
        }
        match written[..] {
            [] => {}
            [only] => {
                only.append(&self.client, only.commit_record(txn, None)).await?;
                let state = &mut *only.state.borrow_mut();
                let change = &state.txn_changes[&txn].change;
                let (first_born, removes) = (change.born.min(), !change.ended.is_empty());
                state.expect_sync(first_born, removes);
            }
            _ => self.decide(txn, &written).await?,
        }
        for container in &written {
            let removals = container.pack(&container.removals(txn), false);
            container.change(|state| state.commit(txn));
            // They only shorten look-ups, so nothing waits for them.
            removals.into_iter().for_each(|append| drop(container.append(&self.client, append)));
        }
        drop(admitted);
        if let [only] = written[..] {
            only.sync(&self.client).await?;
        }
        Ok(())
    }

    /// A container that has been dropped needs none.
    pub(super) async fn sync_each(
        &self,
        containers: impl IntoIterator<Item = &Container>,
    ) -> Result<()> {
        let synced = join_all(containers.into_iter().map(|it| it.sync(&self.client))).await;
        synced
            .into_iter()
            .filter(|it| !matches!(it, Err(Error::Dropped)))
            .try_for_each(|it| it.map(drop))
    }
}

impl Container {
    /// With a `sequence` it counts only if the coordinator says so.
    pub(super) fn commit_record(&self, txn: TxnId, sequence: Option<Sequence>) -> Append {
        let (mut batch, mut bytes) =
            (BatchBuilder::default().transactional(sequence.is_some()), Vec::new());
        let note = Note::Commits(self.state.borrow().txn_changes[&txn].change.clone());
        store::push(&mut batch, 0, None, None, Some(&note));
        batch.finish(sequence, &mut bytes).expect("a change is bounded");
        Append::own(&bytes)
    }

    fn removals(&self, txn: TxnId) -> Vec<Edit> {
        let keys =
            std::mem::take(&mut self.state.borrow_mut().txn_changes_of(txn).keys).into_iter();
        let removed = keys.filter(|(_, access)| matches!(access, KeyAccess::Written(None)));
        removed.map(|(key, _)| Edit { key, value: None, earlier: None }).collect()
    }
}
