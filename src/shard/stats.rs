//! Collects a shard's statistics from its parts.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::Shard;
use crate::backup;
use crate::base::budget::Usage;
use crate::base::ids::Ticket;
use crate::base::stages::{STAGES, Stage};
use crate::base::time::{Moment, Now};
use crate::mail::backup::Survey;
use crate::mail::{Mail, Outcome, ShardStats, Stats, StatsRequest, Turn};
use crate::net::Protocol;

impl<P: Protocol> Shard<P> {
    pub(super) fn report(&mut self, ticket: Ticket, request: StatsRequest, now: Now) {
        let (engine, turn) =
            (&self.engine, &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox });
        let stats = match request {
            StatsRequest::Disk => {
                return self.awaiting_disk.push((ticket, self.engine.measure_disk()));
            }
            StatsRequest::Activity => Stats::Activity(self.processor.activity()),
            StatsRequest::Busiest(count) => Stats::Busiest(engine.busiest(count)),
            StatsRequest::Bounds(routes) => {
                Stats::Bounds(routes.into_iter().map(|route| engine.bounds_of(route)).collect())
            }
            StatsRequest::AllQueues => Stats::AllQueues(
                self.queues.reports(None, &mut self.engine, turn).unwrap_or_default(),
            ),
            StatsRequest::Queues(log, group) => {
                Stats::Queues(self.queues.reports(Some((log, &group)), &mut self.engine, turn))
            }
            StatsRequest::Shard => Stats::Shard(Box::new(self.stats(now.moment))),
            StatsRequest::Clients => Stats::Clients(self.processor.client_stats(now.moment)),
            StatsRequest::Quorum(log) => Stats::Quorum(engine.quorum(log)),
            StatsRequest::Holdings => Stats::Holdings(engine.holdings()),
            StatsRequest::Survey(log) => {
                let is_published = |log| self.maintenance.is_published(log);
                let logs = backup::survey(engine, log, is_published, now.moment);
                Stats::Survey(Survey {
                    shards: self.catalog.shards as u16,
                    unix_ms: now.unix_ms,
                    logs,
                })
            }
            StatsRequest::Backup => {
                Stats::Backup(self.backup.as_ref().and_then(|it| it.status(now.moment)))
            }
            StatsRequest::Trace(since_us) => Stats::Trace(self.trace(since_us, now.moment)),
            StatsRequest::Totals => Stats::Totals(engine.all_totals()),
            StatsRequest::LogTotals(logs) => {
                Stats::LogTotals(logs.into_iter().map(|log| engine.log_totals(log)).collect())
            }
            StatsRequest::Ends(routes) => {
                Stats::Ends(routes.into_iter().map(|route| engine.end_of(route)).collect())
            }
        };
        self.outbox.push((ticket.shard, Mail::Outcome(ticket, Outcome::Stats(stats.into()))));
    }

    #[inline]
    pub(super) fn report_disk(&mut self) {
        self.awaiting_disk.retain(|&(ticket, asked)| {
            let Some(report) = self.engine.disk_report(asked) else { return true };
            self.outbox.push((
                ticket.shard,
                Mail::Outcome(ticket, Outcome::Stats(Stats::Disk(report).into())),
            ));
            false
        });
    }

    pub(super) fn budgets(&self) -> impl Iterator<Item = (&'static str, Usage)> {
        let Self { engine, processor, lookup, coordinators, .. } = self;
        let budgets = engine.budgets().into_iter().chain(processor.budgets());
        budgets.chain(lookup.budgets()).chain(coordinators.budgets()).chain(self.queues.budgets())
    }

    fn stats(&self, now: Moment) -> ShardStats {
        let Self { engine, processor, .. } = self;
        ShardStats {
            cpu: thread_cpu(),
            turns: self.turn_times.all(),
            longest_turn: self.turn_times.longest_recent(),
            commit_interval: engine.commit_interval(),
            connections: processor.connection_count(),
            connection_limit: engine.limits().connections,
            tally: engine.tally,
            stages: STAGES.map(|stage| match stage {
                Stage::Reply => processor.stages().coarse(stage),
                _ => engine.stages.coarse(stage),
            }),
            disk_reads: engine.stages.disk_reads,
            remote_reads: engine.stages.remote_reads + engine.stages.remote_index_reads,
            budgets: self.budgets().collect(),
            journal: engine.journal_usage(),
            journal_has_failed: engine.journal_has_failed(),
            disk_is_full: engine.disk_is_full(),
            backup_age: self.backup.as_ref().and_then(|it| it.age(now)),
        }
    }
}

pub(super) fn thread_cpu() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Into::into)
}
