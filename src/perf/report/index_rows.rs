//! The rows of a report's table that are about the key index.

use super::section::Section;
use super::text::{grouped, micros, significant};
use super::{Latency, LookupCost, LookupRound, Lookups, Report, Tiers};
use crate::base::units::format_bytes;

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
