//! What handles of lists and of maps have in common.

use super::blocking::block_on;
use super::service::{ContainerAccess, Scope, Shown};
use super::{Durability, Error, Result, Store, Transaction};
use crate::base::ids::TopicId;

#[derive(Clone, Debug)]
pub struct Handle {
    pub store: Store,
    pub scope: Scope,
}

impl Handle {
    pub fn new(store: Store, container: TopicId) -> Self {
        Self { store, scope: Scope { container, txn: None, durability: Durability::Synced } }
    }

    pub fn with_durability(&self, durability: Durability) -> Self {
        Self { scope: Scope { durability, ..self.scope }, ..self.clone() }
    }

    pub fn enlist(&self, txn: &Transaction) -> Self {
        Self { scope: Scope { txn: Some(txn.id()), ..self.scope }, ..self.clone() }
    }

    /// Runs `routine` on the container, within the handle's transaction. It is sent at once.
    pub fn access<T, R>(&self, routine: R) -> impl Future<Output = Result<T>> + Send + use<T, R>
    where
        T: Send + 'static,
        R: AsyncFnOnce(&ContainerAccess) -> Result<T> + Send + 'static,
    {
        let scope = self.scope;
        self.store
            .0
            .link
            .ask(async move |core| routine(&ContainerAccess::begin(core, scope)?).await)
    }

    pub fn len(&self) -> Result<usize> {
        block_on(self.access(async |access| {
            let len = access.len() as usize;
            access.await_sync(Shown::UpTo(u64::MAX)).await.map(|()| len)
        }))
    }

    /// Writes `items` in parts, and gathers each part while the one before is on its way. An item that
    /// is refused ends it, after those before have been written.
    pub async fn stream<I, G: Gather<I>, R>(
        &self,
        mut items: impl Iterator<Item = I>,
        mut gather: G,
        write: impl Fn(G::Part) -> R,
    ) -> Result<()>
    where
        R: AsyncFnOnce(&ContainerAccess) -> Result<()> + Send + 'static,
    {
        let mut sent = None;
        let outcome = loop {
            let stop = fill(&mut gather, &mut items);
            let part = gather.take();
            if let Some(earlier) = sent.take()
                && let Err(error) = earlier.await
            {
                break Err(error);
            }
            let written = self.access(write(part));
            match stop {
                Stop::Full => sent = Some(written),
                Stop::Exhausted => break written.await,
                Stop::Refused(error) => break written.await.and(Err(error)),
            }
        };
        self.access(async |access| access.settle().await).await.and(outcome)
    }
}

/// Gathers the items of a long write into parts.
pub trait Gather<I> {
    type Part;

    /// Returns whether it has enough for a part.
    fn add(&mut self, item: I) -> Result<bool>;

    fn take(&mut self) -> Self::Part;
}

/// Why a part ends.
enum Stop {
    Full,
    Exhausted,
    Refused(Error),
}

fn fill<I>(gather: &mut impl Gather<I>, items: impl Iterator<Item = I>) -> Stop {
    for item in items {
        match gather.add(item) {
            Ok(false) => {}
            Ok(true) => return Stop::Full,
            Err(error) => return Stop::Refused(error),
        }
    }
    Stop::Exhausted
}
