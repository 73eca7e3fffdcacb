//! The metrics that each shard has.

use std::time::Duration;

use super::text::Type::{self, Counter, Gauge, Histogram};
use super::text::{Ended, Text};
use crate::base::budget::Usage;
use crate::base::stages::STAGES;
use crate::base::tally::Commits;
use crate::engine::LogTotals;
use crate::mail::ShardStats;

pub struct Shard {
    label: String,
    stats: ShardStats,
    log_totals: LogTotals,
}

impl Shard {
    pub fn new((number, (stats, log_totals)): (usize, (ShardStats, LogTotals))) -> Self {
        Self { label: number.to_string(), stats, log_totals }
    }

    fn commits(&self) -> [(&'static str, &Commits); 2] {
        [("journal", &self.stats.tally.journal), ("direct", &self.stats.tally.direct)]
    }
}

type Metric<Of, Value = u64> = (&'static str, Type, &'static str, fn(&Of) -> Value);

#[rustfmt::skip]
const TIMES: &[Metric<ShardStats, Duration>] = &[
    ("keelmq_shard_cpu_seconds_total", Counter, "How long the shard has been busy.", |it| it.cpu),
    ("keelmq_longest_turn_seconds", Gauge, "The longest turn of the shard's loop in the last minute or two.",
        |it| it.longest_turn),
    ("keelmq_commit_interval_seconds", Gauge, "The least time between two commits of the journal; 0 unless they are paced.",
        |it| it.commit_interval),
];

#[rustfmt::skip]
const PLAIN: &[Metric<Shard>] = &[
    ("keelmq_connections", Gauge, "Open Kafka connections.",
        |it| it.stats.connections as u64),
    ("keelmq_connections_limit", Gauge, "The most Kafka connections that the shard takes.",
        |it| it.stats.connection_limit as u64),
    ("keelmq_partitions", Gauge, "Partitions, those of the broker's own topics included.",
        |it| it.log_totals.partitions),
    ("keelmq_produced_messages_total", Counter, "Messages stored for producers.",
        |it| it.stats.tally.produced.messages),
    ("keelmq_produced_bytes_total", Counter, "Bytes of the batches stored for producers.",
        |it| it.stats.tally.produced.bytes),
    ("keelmq_fetched_messages_total", Counter, "Messages read for consumers.",
        |it| it.stats.tally.fetched.messages),
    ("keelmq_fetched_bytes_total", Counter, "Bytes of the batches read for consumers.",
        |it| it.stats.tally.fetched.bytes),
    ("keelmq_cache_hits_total", Counter, "Reads of a partition's records that found all in memory.",
        |it| it.stats.tally.cache_hits),
    ("keelmq_cache_misses_total", Counter, "Reads of a partition's records that waited for a page.",
        |it| it.stats.tally.cache_misses),
    ("keelmq_disk_reads_total", Counter, "Reads from disk for consumers and look-ups.",
        |it| it.stats.disk_reads),
    ("keelmq_disk_full", Gauge, "1 if produces are refused for lack of disk space.",
        |it| it.stats.disk_is_full.into()),
    ("keelmq_local_bytes", Gauge, "Bytes of the batches on local disk.",
        |it| it.log_totals.local_bytes),
    ("keelmq_failed_logs", Gauge, "Logs that take no writes until the next start.",
        |it| it.log_totals.failed_logs),
    ("keelmq_journal_failed", Gauge, "1 if the journal takes no writes until the next start.",
        |it| it.stats.journal_has_failed.into()),
    ("keelmq_journal_used_bytes", Gauge, "The part of the journal that no checkpoint has freed.",
        |it| it.stats.journal.used_bytes as u64),
    ("keelmq_journal_limit_bytes", Gauge, "The size of the journal.",
        |it| it.stats.journal.limit_bytes as u64),
    ("keelmq_tier_bytes", Gauge, "Bytes of the batches in the bucket.",
        |it| it.log_totals.remote_bytes),
    ("keelmq_tier_lag_bytes", Gauge, "Bytes of tiered topics that are not in the bucket yet.",
        |it| it.log_totals.tier_lag_bytes),
    ("keelmq_tier_lag_segments", Gauge, "Sealed segments that wait to be uploaded.",
        |it| it.log_totals.tier_lag_segments),
    ("keelmq_tier_reads_total", Counter, "Reads from the bucket for consumers and look-ups.",
        |it| it.stats.remote_reads),
];

#[rustfmt::skip]
const BUDGETS: &[Metric<Usage>] = &[
    ("keelmq_budget_used_bytes", Gauge, "Memory drawn from a budget.", |it| it.used_bytes as u64),
    ("keelmq_budget_limit_bytes", Gauge, "The size of a budget.", |it| it.limit_bytes as u64),
];

pub async fn write(text: &mut Text, shards: Vec<Shard>) -> Result<(), Ended> {
    for &(name, kind, help, value) in TIMES {
        text.family(name, kind, help);
        for shard in &shards {
            text.sample(&[("shard", &shard.label)], value(&shard.stats).as_secs_f64()).await?;
        }
    }
    for &(name, kind, help, value) in PLAIN {
        text.family(name, kind, help);
        for shard in &shards {
            text.sample(&[("shard", &shard.label)], value(shard)).await?;
        }
    }
    for &(name, kind, help, value) in BUDGETS {
        text.family(name, kind, help);
        for shard in &shards {
            for (budget, usage) in &shard.stats.budgets {
                text.sample(&[("shard", &shard.label), ("budget", budget)], value(usage)).await?;
            }
        }
    }
    let help = "All that was acknowledged longer ago is in the bucket. Only the node that leads the backup has it.";
    text.family("keelmq_backup_age_seconds", Gauge, help);
    for age in shards.iter().filter_map(|it| it.stats.backup_age) {
        text.sample(&[], age.as_secs_f64()).await?;
    }
    write_histograms(text, &shards).await
}

async fn write_histograms(text: &mut Text, shards: &[Shard]) -> Result<(), Ended> {
    text.family("keelmq_turn_duration_seconds", Histogram, "Time of one turn of the shard's loop.");
    for shard in shards {
        text.times(&[("shard", &shard.label)], &shard.stats.turns).await?;
    }
    let help = "From a batch's arrival at its log until it is synced.";
    text.family("keelmq_append_duration_seconds", Histogram, help);
    for shard in shards {
        text.times(&[("shard", &shard.label)], &shard.stats.tally.appends).await?;
    }
    let help = "Time in one stage of a produce.";
    text.family("keelmq_produce_stage_duration_seconds", Histogram, help);
    for shard in shards {
        for (stage, times) in STAGES.into_iter().zip(&shard.stats.stages) {
            text.times(&[("shard", &shard.label), ("stage", stage.label())], times).await?;
        }
    }
    text.family("keelmq_commit_size_bytes", Histogram, "Bytes in one commit.");
    for shard in shards {
        for (route, commits) in shard.commits() {
            text.sizes(&[("shard", &shard.label), ("route", route)], &commits.sizes).await?;
        }
    }
    text.family(
        "keelmq_sync_duration_seconds",
        Histogram,
        "Time of a commit's fdatasync or durable write.",
    );
    for shard in shards {
        for (route, commits) in shard.commits() {
            text.times(&[("shard", &shard.label), ("route", route)], &commits.syncs).await?;
        }
    }
    Ok(())
}
