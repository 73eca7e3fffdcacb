//! The part of a report that is about the key index, and its rows in the table.

use serde::{Deserialize, Serialize};

use super::table::Section;
use super::text::{grouped, micros, significant};
use super::{Latency, Report};
use crate::base::units::format_bytes;

/// What the index cost producers with keys, within the measured time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Indexing {
    pub written_bytes_per_key: f64,
    /// Of an open loop, over the slices in which the index was being compacted, and over the rest.
    pub ack_latency_compacting: Option<Latency>,
    pub ack_latency_otherwise: Option<Latency>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookups {
    /// Right after the last acknowledgement.
    pub fresh: LookupRound,
    /// Once every file of the index is compacted.
    pub settled: LookupRound,
    /// From the last acknowledgement until then.
    pub settle_s: f64,
    /// All that the index had written by then, and what was left of that on the disk.
    pub written_bytes_per_key: f64,
    pub stored_bytes_per_key: f64,
    /// Where the messages were by then, if any had been uploaded.
    pub tiers: Option<Tiers>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiers {
    pub local_bytes: u64,
    pub remote_bytes: u64,
}

/// For one look-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadCounts {
    pub p50: u64,
    pub p99: u64,
    pub mean: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LookupRound {
    /// The key of any message.
    pub hit: LookupCost,
    /// That of one of the newest.
    pub recent_hit: LookupCost,
    pub miss: LookupCost,
    /// When the round ended.
    pub uncompacted_files: u64,
    pub compacted_files: u64,
    /// Those of the compacted ones whose items are only in the bucket.
    #[serde(default)]
    pub uploaded_files: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LookupCost {
    pub latency: Latency,
    pub disk_reads_p50: u64,
    pub disk_reads_p99: u64,
    pub disk_reads_mean: f64,
    /// Requests to the bucket.
    #[serde(default)]
    pub remote_index_reads: ReadCounts,
    #[serde(default)]
    pub remote_message_reads: ReadCounts,
}

pub fn sections(runs: &[Report]) -> [Section<'_>; 4] {
    let p99 = |latency: &Option<Latency>| Some(latency.as_ref()?.p99_us as f64);
    let index = Section::new("Key index", runs)
        .figure("bytes written/key", significant, |run| match &run.lookups {
            Some(lookups) => Some(lookups.written_bytes_per_key),
            None => Some(run.indexing.as_ref()?.written_bytes_per_key),
        })
        .figure("bytes stored/key", significant, |run| {
            Some(run.lookups.as_ref()?.stored_bytes_per_key)
        })
        .figure("settled after", micros, |run| Some(run.lookups.as_ref()?.settle_s * 1e6))
        .figure("scan / hit", grouped, |run| {
            let hit_us = run.lookups.as_ref()?.settled.hit.latency.p50_us;
            let scan = run.consume.as_ref().filter(|_| run.workload.read_partitions.is_none())?;
            Some(scan.throughput.time_s * 1e6 / hit_us as f64)
        })
        .figure("ack p99, compacting", micros, |run| {
            p99(&run.indexing.as_ref()?.ack_latency_compacting)
        })
        .figure("ack p99, otherwise", micros, |run| {
            p99(&run.indexing.as_ref()?.ack_latency_otherwise)
        });
    let fresh = round("Look-ups after the write, p50 / p99", runs, |lookups| &lookups.fresh);
    [
        index,
        fresh,
        round("Look-ups once settled, p50 / p99", runs, |lookups| &lookups.settled),
        tier(runs),
    ]
}

fn tier(runs: &[Report]) -> Section<'_> {
    fn of(run: &Report) -> Option<(&Tiers, &LookupRound)> {
        let lookups = run.lookups.as_ref()?;
        Some((lookups.tiers.as_ref()?, &lookups.settled))
    }
    Section::new("Tier, once settled", runs)
        .text("local bytes", |run| Some(format_bytes(of(run)?.0.local_bytes)))
        .text("remote bytes", |run| Some(format_bytes(of(run)?.0.remote_bytes)))
        .figure("remote index files", grouped, |run| Some(of(run)?.1.uploaded_files as f64))
        .figure("index reads/hit", significant, |run| Some(of(run)?.1.hit.remote_index_reads.mean))
        .figure("message reads/hit", significant, |run| {
            Some(of(run)?.1.hit.remote_message_reads.mean)
        })
        .figure("index reads/miss", significant, |run| {
            Some(of(run)?.1.miss.remote_index_reads.mean)
        })
}

fn round<'a>(
    title: &'static str,
    runs: &'a [Report],
    of: fn(&Lookups) -> &LookupRound,
) -> Section<'a> {
    let row = |pick: fn(&LookupRound) -> &LookupCost| {
        move |run: &Report| {
            let LookupCost { latency, disk_reads_p50, disk_reads_p99, .. } =
                pick(of(run.lookups.as_ref()?));
            let [p50, p99] = [latency.p50_us, latency.p99_us].map(|us| micros(us as f64));
            Some(format!("{p50} / {p99}, {disk_reads_p50} / {disk_reads_p99} reads"))
        }
    };
    Section::new(title, runs)
        .text("hit", row(|round| &round.hit))
        .text("recent hit", row(|round| &round.recent_hit))
        .text("miss", row(|round| &round.miss))
        .text("files compacted", |run| {
            let LookupRound { compacted_files, uncompacted_files, .. } =
                of(run.lookups.as_ref()?);
            Some(format!("{compacted_files} of {}", compacted_files + uncompacted_files))
        })
}
