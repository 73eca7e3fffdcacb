//! How the leader of the backup reaches the nodes, its own too, and what can go wrong for it.

use std::mem::replace;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::base::ids::NodeId;
use crate::base::time::Moment;
use crate::io::Reactor;
use crate::mail::backup::{Order, Progress, Written};
use crate::mail::remote::RemoteTask;
use crate::mail::{CallSender, FIRST_SHARD, Stopping, Task, Tasks};
use crate::meta::Catalog;
use crate::storage::Failure;

/// The pause between two questions about an order doubles from the one to the other.
const POLL: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("this node no longer leads the backup")]
    Ended,
    #[error("a transaction cannot be completed, or its coordinator cannot be reached")]
    Commits,
    #[error("node {0} has not uploaded its part: {1}")]
    Upload(NodeId, String),
    #[error("{0}")]
    Behind(String),
    #[error("the bucket's list of topics is out of date")]
    Metadata,
    #[error("another node has written a restore point")]
    Overtaken,
    #[error(transparent)]
    Job(Failure),
}

impl From<Stopping> for BackupError {
    fn from(_: Stopping) -> Self {
        Self::Ended
    }
}

impl From<Failure> for BackupError {
    fn from(failure: Failure) -> Self {
        if let Failure::Cancelled = failure { Self::Ended } else { Self::Job(failure) }
    }
}

pub struct Nodes {
    calls: CallSender,
    reactor: Reactor,
    /// It is closed when this node no longer leads.
    awake: watch::Receiver<()>,
}

impl Nodes {
    pub fn new(calls: CallSender, reactor: Reactor, awake: watch::Receiver<()>) -> Self {
        Self { calls, reactor, awake }
    }

    pub fn now(&self) -> Moment {
        self.reactor.now()
    }

    pub async fn sleep(&self, duration: Duration) -> Result<(), BackupError> {
        self.unless_ended(self.reactor.sleep(duration)).await
    }

    /// `wait` must be safe to drop.
    pub async fn unless_ended(&self, wait: impl Future<Output = ()>) -> Result<(), BackupError> {
        match select(pin!(self.awake.clone().changed()), pin!(wait)).await {
            Either::Left(_) => Err(BackupError::Ended),
            Either::Right(_) => Ok(()),
        }
    }

    /// `look` runs on a shard, so it must be quick.
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Catalog) -> T + Send + 'static,
    ) -> Result<T, BackupError> {
        Ok(self.calls.call(|catalog, _| look(catalog)).await?.0)
    }

    /// Asks all at once. A node that does not answer gives `None`.
    pub async fn ask<T: DeserializeOwned + 'static>(
        &self,
        all: impl IntoIterator<Item = (NodeId, RemoteTask)>,
    ) -> Result<Vec<Option<T>>, BackupError> {
        let all = Vec::from_iter(
            all.into_iter().map(|(node, it)| Task::remote::<T>(FIRST_SHARD, node, &it)),
        );
        let push = |_: &Catalog, tasks: &mut Tasks| {
            Vec::from_iter(all.into_iter().map(|it| tasks.push(it)))
        };
        let (handles, mut outcomes) = self.calls.call(push).await?;
        Ok(handles.into_iter().map(|it| outcomes.take(it).0).collect())
    }

    /// Gives a node an order, and waits until it has carried that out.
    pub async fn carry_out(&self, node: NodeId, mut order: Order) -> Result<Written, BackupError> {
        let (mut pause, count) = (POLL[0], order.parts.len());
        loop {
            let question = Order { parts: Vec::new(), ..order };
            match self
                .ask([(node, RemoteTask::BackUp(replace(&mut order, question)))])
                .await?
                .remove(0)
            {
                Some(Progress::Running) => self.sleep(pause).await?,
                Some(Progress::Done(written)) if written.extents.len() == count => {
                    return Ok(written);
                }
                Some(Progress::Failed(reason)) => return Err(BackupError::Upload(node, reason)),
                _ => return Err(BackupError::Upload(node, "it does not answer".into())),
            }
            pause = POLL[1].min(2 * pause);
        }
    }
}
