//! The oldest of the transactions that hold readers back.

use std::time::Duration;

use crate::coordinator::txn::{LISTED, TxnError};
use crate::format::transaction::Stored;
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, Outcomes, Task, TaskHandle, Tasks};
use crate::meta::{Catalog, Internal};

type Listed = Remote<Result<Vec<(String, Stored)>, TxnError>>;

/// A task for each coordinator. `None` for one that has no node.
pub struct OpenTransactions(Vec<Option<TaskHandle<Listed>>>);

pub struct Oldest {
    /// The oldest first.
    pub open: Vec<OpenTransaction>,
    /// Every coordinator has answered.
    pub is_complete: bool,
    /// One may have left out transactions, or partitions of one.
    pub is_cut: bool,
}

pub struct OpenTransaction {
    pub id: String,
    pub stored: Stored,
}

impl OpenTransaction {
    pub fn age(&self, unix_ms: i64) -> Duration {
        Duration::from_millis(unix_ms.saturating_sub(self.stored.began_unix_ms).max(0) as u64)
    }
}

impl OpenTransactions {
    pub fn ask_all(catalog: &Catalog, tasks: &mut Tasks) -> Self {
        let ask = |(route, node): (crate::meta::Route, Option<_>)| {
            Some(tasks.push(Task::remote(
                FIRST_SHARD,
                node?,
                &RemoteTask::OpenTransactions(route.partition),
            )))
        };
        Self(catalog.all_coordinators(Internal::Transactions).map(ask).collect())
    }

    /// Those that this node coordinates.
    pub fn ask_own(catalog: &Catalog, tasks: &mut Tasks) -> Self {
        let ask = |route: crate::meta::Route| {
            Some(tasks.push(Task::remote(
                FIRST_SHARD,
                catalog.own_node(),
                &RemoteTask::OpenTransactions(route.partition),
            )))
        };
        Self(catalog.coordinators(Internal::Transactions).map(ask).collect())
    }

    pub fn gather(self, outcomes: &mut Outcomes) -> Oldest {
        let answers = Vec::from_iter(self.0.into_iter().map(|it| outcomes.take(it?).0?.ok()));
        let is_complete = answers.iter().all(Option::is_some);
        let is_cut = answers.iter().flatten().any(|all| {
            all.len() == LISTED || all.iter().any(|it| it.1.participants.len() == LISTED)
        });
        let mut all = Vec::from_iter(
            answers
                .into_iter()
                .flatten()
                .flatten()
                .map(|(id, stored)| OpenTransaction { id, stored }),
        );
        all.sort_by_key(|it| it.stored.began_unix_ms);
        Oldest { open: all, is_complete, is_cut }
    }
}
