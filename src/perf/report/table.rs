//! Runs as rows of text, a column for each run. The terminal and the HTML page show the same rows.

use std::fmt::Write;

use super::section::Section;
use super::text::{aligned, grouped, micros, printable, significant};
use super::{Consumed, Disk, Host, LATENCIES, Latency, LatencyKind, Report, StageTimes};
use crate::base::units::format_bytes;

/// What was measured.
pub fn results(runs: &[Report]) -> Vec<Section<'_>> {
    let if_any = |count: u64| (count > 0).then(|| grouped(count as f64));
    let produced = Section::new("Produced", runs)
        .throughput(|run| Some(&run.produce.as_ref()?.throughput))
        .text("failed requests", |run| if_any(run.produce.as_ref()?.failed_requests))
        .text("due but unsent", |run| if_any(run.produce.as_ref()?.unsent_messages));
    let bytes = |bytes: f64| format_bytes(bytes as u64);
    let consumed = Section::new("Consumed", runs)
        .throughput(|run| Some(&run.consume.as_ref()?.throughput))
        .text("verified", |run| if_any(run.consume.as_ref()?.verified_messages))
        .text("disk read / returned", |run| {
            let Consumed { disk_read_bytes, fetched_bytes, .. } = *run.consume.as_ref()?;
            let read_bytes = disk_read_bytes.filter(|_| fetched_bytes > 0)?;
            let ratio = significant(read_bytes as f64 / fetched_bytes as f64);
            Some(format!(
                "{} / {} = {ratio}",
                format_bytes(read_bytes),
                format_bytes(fetched_bytes)
            ))
        });
    let late = |pick: fn(&Latency) -> u64| {
        move |run: &Report| Some(pick(run.queue.as_ref()?.lateness.as_ref()?) as f64)
    };
    let worked = Section::new("Accepted by workers", runs)
        .throughput(|run| Some(&run.queue.as_ref()?.throughput))
        .figure("broker CPU/message", micros, |run| run.queue.as_ref()?.broker_cpu_us_per_message)
        .figure("late by, p50", micros, late(|it| it.p50_us))
        .figure("late by, p99", micros, late(|it| it.p99_us))
        .figure("late by, max", micros, late(|it| it.max_us));
    let neighbour = Section::new("Neighbour", runs)
        .figure("requests/s", grouped, |run| Some(run.neighbour.as_ref()?.requests_per_s))
        .figure("MB/s", significant, |run| {
            Some(run.neighbour.as_ref()?.bytes_per_s / 1e6).filter(|&rate| rate > 0.0)
        });
    let seconds = |seconds: f64| micros(seconds * 1e6);
    let steps = Section::new("Time taken", runs)
        .figure("writing", seconds, |run| {
            run.workload.messages.and(Some(run.produce.as_ref()?.throughput.time_s))
        })
        .figure("compaction", seconds, |run| Some(run.compaction.as_ref()?.time_s))
        .figure("restart", seconds, |run| Some(run.restart.as_ref()?.time_s))
        .figure("reading", seconds, |run| {
            run.workload.messages.and(Some(run.consume.as_ref()?.throughput.time_s))
        });
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let cost = Section::new("Cost", runs)
        .figure("broker CPU/message", micros, |run| run.broker.cpu_us_per_message)
        .figure("broker peak RSS", bytes, |run| Some(run.broker.peak_rss_bytes? as f64))
        .figure("page cache", bytes, |run| Some(run.broker.page_cache_bytes? as f64))
        .figure("cgroup page cache", bytes, |run| Some(run.broker.cgroup_page_cache_bytes? as f64))
        .figure("disk", bytes, |run| Some(run.broker.disk_bytes? as f64))
        .figure("disk/topic", bytes, |run| {
            Some(run.broker.disk_bytes_per_topic.filter(|_| run.workload.topics > 1)? as f64)
        })
        .text("broker CPU", |run| run.broker.cpu_cores.map(percent))
        .text("CPU by process", |Report { broker, .. }| {
            let each = Some(&broker.cpu_cores_by_process).filter(|each| each.len() > 1)?;
            joined(each.iter().copied().map(percent))
        })
        .text("generator CPU", |run| Some(percent(run.generator.busiest_thread_cpu)))
        .text("generator lag p99", |run| Some(micros(run.generator.schedule_lag_p99_us? as f64)));

    let mut sections = vec![produced, consumed, worked, neighbour, steps];
    sections.extend(LATENCIES.iter().map(|kind| latency(kind, runs)));
    sections.extend(super::index_rows::sections(runs));
    sections.extend([stages(runs), cost]);
    sections.retain(|section| !section.rows.is_empty());
    sections
}

fn latency<'a>(kind: &LatencyKind, runs: &'a [Report]) -> Section<'a> {
    let at =
        |pick: fn(&Latency) -> u64| move |run: &Report| Some(pick((kind.overall)(run)?) as f64);
    Section::new(kind.title, runs)
        .figure("p50", micros, at(|latency| latency.p50_us))
        .figure("p90", micros, at(|latency| latency.p90_us))
        .figure("p99", micros, at(|latency| latency.p99_us))
        .figure("p99.9", micros, at(|latency| latency.p99_9_us))
        .figure("p99.99", micros, at(|latency| latency.p99_99_us))
        .figure("max", micros, at(|latency| latency.max_us))
}

fn stages(runs: &[Report]) -> Section<'_> {
    let row = |pick: fn(&StageTimes) -> &Option<Latency>| {
        move |run: &Report| {
            let Latency { p50_us, p99_us, .. } = pick(run.stages.as_ref()?).as_ref()?;
            Some(format!("{} / {}", micros(*p50_us as f64), micros(*p99_us as f64)))
        }
    };
    Section::new("In the broker, p50 / p99", runs)
        .text("queue", row(|stages| &stages.queue))
        .text("write", row(|stages| &stages.write))
        .text("sync", row(|stages| &stages.sync))
        .text("reply", row(|stages| &stages.reply))
}

/// The load that was offered.
pub fn workload(runs: &[Report]) -> Section<'_> {
    let has_cluster = runs.iter().any(|run| run.broker.nodes > Some(1));
    let count = |count: Option<usize>| count.filter(|_| has_cluster).map(|it| it.to_string());
    Section::new("Workload", runs)
        .text("name", |run| Some(run.workload.name.clone()))
        .text("rate", |Report { workload: w, .. }| {
            let open = |rate| format!("{}/s, open loop", grouped(rate as f64));
            Some(w.rate_per_s.map_or("closed loop".to_owned(), open))
        })
        .text("connections × depth", |Report { workload: w, .. }| {
            Some(format!("{} × {}", w.connections, w.depth))
        })
        .text("topics × partitions", |Report { workload: w, .. }| {
            Some(format!("{} × {}", w.topics, w.partitions))
        })
        .text("nodes", |run| count(run.broker.nodes))
        .text("nodes that lead", |run| count(run.broker.leading_nodes))
        .text("replicas", |run| count(run.broker.replicas))
        .text("batch × size", |Report { workload: w, .. }| {
            Some(format!("{} × {}", w.batch, format_bytes(w.size_bytes.into())))
        })
        .text("keys", |Report { workload: w, .. }| (w.keys > 0).then(|| grouped(w.keys as f64)))
        .text("security", |run| run.broker.security.clone())
        .text("compression", |run| {
            let ratio = run.compression_ratio.map(|ratio| format!(", {}:1", significant(ratio)));
            Some(format!("{}{}", run.workload.compression, ratio.unwrap_or_default()))
        })
        .text("acks", |Report { workload: w, .. }| {
            Some(format!("{}{}", w.acks.name(), if w.idempotent { ", idempotent" } else { "" }))
        })
        .text("consumers × fetch", |Report { workload: w, .. }| {
            let fetch = format_bytes(w.fetch_size_bytes.into());
            (w.consumers > 0).then(|| format!("{} × {fetch}", w.consumers))
        })
        .text("partitions read", |run| Some(grouped(run.workload.read_partitions? as f64)))
        .text("preload", |run| run.workload.preload_bytes.map(format_bytes))
        .text("messages", |run| Some(grouped(run.workload.messages? as f64)))
        .text("look-ups", |run| Some(grouped(run.workload.lookups? as f64)))
        .text("workers", |run| Some(grouped(run.workload.workers? as f64)))
        .text("least delay", |run| Some(micros(run.workload.delay_ms? as f64 * 1e3)))
        .text("neighbour", |run| Some(run.workload.neighbour?.name().to_owned()))
        .text("broker shards", |run| Some(run.workload.broker_shards?.to_string()))
        .text("broker memory", |run| run.broker.memory_limit_bytes.map(format_bytes))
        .text("topic config", |run| {
            joined(run.workload.topic_config.iter().map(|(name, value)| format!("{name}={value}")))
        })
        .text("warm-up + duration", |Report { workload: w, .. }| {
            let times = format!("{} s + {} s", w.warmup.as_secs_f64(), w.duration.as_secs_f64());
            w.messages.is_none().then_some(times)
        })
}

/// Where and when it ran.
pub fn setup(runs: &[Report]) -> Section<'_> {
    let list = |cpus: &[usize]| joined(cpus.iter().map(usize::to_string));
    let section = Section::new("Setup", runs)
        .text("started", |run| Some(run.started_at.clone()))
        .text("broker", |Report { broker, keelmq_version, .. }| match broker.spawned {
            true => Some(format!("keelmq {keelmq_version}")),
            false => Some(broker.address.clone()),
        })
        .text("broker driver", |run| run.broker.driver.clone())
        .text("broker CPUs", |run| list(run.broker.cpus.as_ref()?))
        .text("generator CPUs", |run| list(&run.generator.cpus));
    HOST_FACTS
        .iter()
        .fold(section, |section, (name, fact)| section.text(name, |run| fact(&run.host)))
}

type HostFact = (&'static str, fn(&Host) -> Option<String>);

/// The rows that describe a machine.
pub const HOST_FACTS: [HostFact; 5] = [
    ("processor", |host| {
        Some(format!("{} × {}", host.cpu_count?, host.cpu_model.as_deref().unwrap_or("CPU")))
    }),
    ("governor", |host| host.cpu_governor.clone()),
    ("memory", |host| host.memory_bytes.map(format_bytes)),
    ("kernel", |host| host.kernel.clone()),
    ("disk", |host| {
        let Disk { device, filesystem, model, write_cache } = host.disk.clone()?;
        let place = format!("{filesystem} on {device}");
        joined([Some(place), model, write_cache].into_iter().flatten())
    }),
];

/// The runs side by side, for a terminal.
pub fn table(runs: &[Report]) -> String {
    let mut lines = vec![(String::new(), runs.iter().map(|run| printable(&run.label)).collect())];
    for section in [workload(runs)].into_iter().chain(results(runs)) {
        lines.push((section.title.to_owned(), Vec::new()));
        lines.extend(section.rows.iter().map(|(name, cells)| {
            (format!("  {name}"), cells.iter().map(|cell| printable(cell)).collect::<Vec<_>>())
        }));
    }

    let mut out = aligned(&lines) + &super::spikes::text(runs);
    for (_, warning) in warnings(runs) {
        let _ = writeln!(out, "Warning: {}", printable(&warning));
    }
    out
}

/// Every warning with its run's number. Among several runs, each also names its own.
pub fn warnings(runs: &[Report]) -> impl Iterator<Item = (usize, String)> {
    runs.iter().enumerate().flat_map(move |(number, run)| {
        let prefix = if runs.len() > 1 { format!("{}: ", run.label) } else { String::new() };
        run.warnings.iter().map(move |warning| (number, format!("{prefix}{warning}")))
    })
}

fn joined(parts: impl Iterator<Item = String>) -> Option<String> {
    parts.reduce(|all, part| format!("{all}, {part}"))
}
