//! What a shard tells an operator about itself. An [`Inquiry`] is a task like any other, and is
//! answered at once from memory, so the shard's counters need no lock.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::{Protocol, Shard};
use crate::base::budget::Usage;
use crate::base::ids::{LogId, Route};
use crate::base::position::Offset;
use crate::base::stages::{STAGES, Stage};
use crate::base::tally::{Tally, Times};
use crate::engine::Holdings;

/// Each is answered by the [`Report`] of its name.
#[derive(Debug)]
pub enum Inquiry {
    Figures,
    /// Of all the shard's logs together.
    Census,
    Holdings(Vec<LogId>),
    Ends(Vec<Route>),
}

#[derive(Debug)]
pub enum Report {
    Figures(Box<Figures>),
    Census(Holdings),
    Holdings(Vec<Holdings>),
    Ends(Vec<Option<Offset>>),
}

#[derive(Debug)]
pub struct Figures {
    /// Its thread's, in the kernel too, where much of a shard's work is done.
    pub cpu: Duration,
    pub connections: usize,
    pub connection_limit: usize,
    pub tally: Tally,
    pub stages: [Times; STAGES.len()],
    pub disk_reads: u64,
    pub remote_reads: u64,
    pub budgets: Vec<(&'static str, Usage)>,
    pub journal: Usage,
    pub journal_has_failed: bool,
    pub disk_is_full: bool,
}

impl<P: Protocol> Shard<P> {
    pub(super) fn report(&self, inquiry: Inquiry) -> Report {
        let engine = &self.engine;
        match inquiry {
            Inquiry::Figures => Report::Figures(Box::new(self.figures())),
            Inquiry::Census => Report::Census(engine.all_holdings()),
            Inquiry::Holdings(logs) => {
                Report::Holdings(logs.into_iter().map(|log| engine.holdings(log)).collect())
            }
            Inquiry::Ends(routes) => {
                Report::Ends(routes.into_iter().map(|route| engine.end_of(route)).collect())
            }
        }
    }

    pub(super) fn budgets(&self) -> impl Iterator<Item = (&'static str, Usage)> {
        let Self { engine, front, lookup, groups, transactions, .. } = self;
        let (limits, (_, admission)) = (engine.limits(), front.load());
        let usage = |used_bytes, limit_bytes| Usage { used_bytes, limit_bytes };
        let coordinators = [
            ("groups", usage(groups.memory_bytes(), limits.group_bytes)),
            ("transactions", usage(transactions.memory_bytes(), limits.transaction_bytes)),
        ];
        let budgets = engine.budgets().into_iter().chain(admission.budgets());
        budgets.chain(lookup.budgets()).chain(coordinators)
    }

    fn figures(&self) -> Figures {
        let Self { engine, front, .. } = self;
        Figures {
            cpu: clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Into::into),
            connections: front.load().0,
            connection_limit: engine.limits().connections,
            tally: engine.tally,
            stages: STAGES.map(|stage| match stage {
                Stage::Reply => front.stages.coarse(stage),
                _ => engine.stages.coarse(stage),
            }),
            disk_reads: engine.stages.disk_reads,
            remote_reads: engine.stages.remote_reads + engine.stages.remote_index_reads,
            budgets: self.budgets().collect(),
            journal: engine.journal_usage(),
            journal_has_failed: engine.journal_has_failed(),
            disk_is_full: engine.disk_is_full(),
        }
    }
}
