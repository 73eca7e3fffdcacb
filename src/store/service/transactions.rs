//! The store's open transactions, and their ends.
//!
//! The coordinator hears of a transaction only at its commit, and only if that changes several
//! containers. So an open one has no time-out, holds up no reader, and leaves nothing to undo.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::join_all;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::Core;
use super::container::{Container, Stake, Touch};
use super::coordination::Coordination;
use super::maps::Edit;
use crate::base::budget::Budget;
use crate::base::ids::TopicId;
use crate::format::batch::{BatchBuilder, Sequence};
use crate::format::store::{self, Note};
use crate::replica::Append;
use crate::store::{Error, Result};

/// No two in a process are the same, whatever their stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TxnId(u64);

impl TxnId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Default)]
struct Open {
    /// Shared by its calls in progress.
    visits: Arc<RwLock<()>>,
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

    /// Gives a transaction a stake in a container. It does not end while the result is held.
    pub fn join(&self, txn: TxnId, container: &Rc<Container>) -> Result<OwnedRwLockReadGuard<()>> {
        let mut all = self.open.borrow_mut();
        let open = all.get_mut(&txn).ok_or(Error::TransactionNotOpen)?;
        open.containers.entry(container.topic.stored.id).or_insert_with(|| {
            let stake = Stake::new(self.budget.permit());
            container.state.borrow_mut().stakes.insert(txn, stake);
            Rc::clone(container)
        });
        Ok(Arc::clone(&open.visits).try_read_owned().expect("it is not ending"))
    }

    /// Refuses further calls, and waits for those in progress.
    async fn close(&self, txn: TxnId) -> Option<Vec<Rc<Container>>> {
        let Open { visits, containers } = self.open.borrow_mut().remove(&txn)?;
        drop(visits.write().await);
        Some(containers.into_values().collect())
    }
}

impl Core {
    pub fn begin(&self, txn: TxnId) {
        self.transactions.open.borrow_mut().insert(txn, Open::default());
    }

    pub async fn abort(self: &Rc<Self>, txn: TxnId) {
        self.dismiss(txn, &self.transactions.close(txn).await.unwrap_or_default());
    }

    pub async fn commit(self: &Rc<Self>, txn: TxnId) -> Result<()> {
        let containers = self.transactions.close(txn).await.ok_or(Error::TransactionNotOpen)?;
        let outcome = self.carry_out(txn, &containers).await;
        self.dismiss(txn, &containers);
        outcome
    }

    /// Takes back what has not been committed.
    fn dismiss(self: &Rc<Self>, txn: TxnId, containers: &[Rc<Container>]) {
        for container in containers {
            container.change(|state| state.abort(txn));
            self.tend_if_due(container);
        }
    }

    async fn carry_out(&self, txn: TxnId, containers: &[Rc<Container>]) -> Result<()> {
        let (written, read): (Vec<_>, Vec<_>) =
            containers.iter().map(|it| &**it).partition(|container| {
                let change = &container.state.borrow().stakes[&txn].change;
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
                only.append(&self.hub, only.commit_record(txn, None)).await?;
                let state = &mut *only.state.borrow_mut();
                let change = &state.stakes[&txn].change;
                let (first_born, removes) = (change.born.min(), !change.ended.is_empty());
                state.expect_sync(first_born, removes);
            }
            _ => self.decide(txn, &written).await?,
        }
        for container in &written {
            let removals = container.pack(&container.removals(txn), false);
            container.change(|state| state.commit(txn));
            // They only shorten look-ups, so nothing waits for them.
            removals.into_iter().for_each(|append| drop(container.append(&self.hub, append)));
        }
        drop(admitted);
        if let [only] = written[..] {
            only.sync(&self.hub).await?;
        }
        Ok(())
    }

    /// A container that has been dropped needs none.
    pub(super) async fn sync_each(
        &self,
        containers: impl IntoIterator<Item = &Container>,
    ) -> Result<()> {
        let synced = join_all(containers.into_iter().map(|it| it.sync(&self.hub))).await;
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
        let note = Note::Commits(self.state.borrow().stakes[&txn].change.clone());
        store::push(&mut batch, 0, None, None, Some(&note));
        batch.finish(sequence, &mut bytes).expect("a change is bounded");
        Append::own(&bytes)
    }

    fn removals(&self, txn: TxnId) -> Vec<Edit> {
        let keys = std::mem::take(&mut self.state.borrow_mut().stake(txn).keys).into_iter();
        let removed = keys.filter(|(_, touch)| matches!(touch, Touch::Written(None)));
        removed.map(|(key, _)| Edit { key, value: None, earlier: None }).collect()
    }
}
