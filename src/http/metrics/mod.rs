//! `/metrics`, for Prometheus. Its names and labels never change.
//!
//! The answer is streamed, so its memory does not grow with the topics or the groups. One that cannot
//! be finished is cut off, which fails the scrape instead of dropping series silently.

mod cluster;
mod groups;
mod queues;
mod quotas;
mod requests;
mod shards;
mod text;

use std::fs;
use std::sync::Arc;
use std::time::SystemTime;

use self::text::{Ended, Text, Type};
use super::caller::Caller;
use super::reply::{Body, Refusal};
use crate::engine::DiskReport;
use crate::health::OpenTransactions;
use crate::mail::{ShardStats, StatsRequest, Task, Tasks};
use crate::meta::{Catalog, Internal};

pub async fn scrape(caller: Caller, started: SystemTime) -> Result<Body, Refusal> {
    caller.require_cluster().await?;
    // Every shard measures, so that `keelmq_disk_full` is as fresh as the free bytes.
    let shards = caller.channel.shards();
    let measure = |_: &Catalog, tasks: &mut Tasks| {
        shards.map(|it| tasks.push(Task::stats(it, StatsRequest::disk()))).last()
    };
    let (handle, mut outcomes) = caller.channel.call(measure).await?;
    let disk = outcomes.take(handle.expect("there is a shard")).0;
    let stats = super::shards::stats(&caller).await?;
    let (pieces, body) = Body::live();
    tokio::spawn(async move { _ = write(Text::new(pieces), &caller, stats, disk, started).await });
    Ok(body)
}

async fn write(
    mut text: Text,
    caller: &Caller,
    stats: Vec<ShardStats>,
    disk: DiskReport,
    started: SystemTime,
) -> Result<(), Ended> {
    let shards = caller.channel.shards();
    let plan = |catalog: &Catalog, tasks: &mut Tasks| {
        let totals = Vec::from_iter(
            shards.map(|shard| tasks.push(Task::stats(shard, StatsRequest::totals()))),
        );
        let coordinators = Vec::from_iter(catalog.coordinators(Internal::Groups));
        (
            totals,
            catalog.topics().len(),
            coordinators,
            Arc::clone(&catalog.registry),
            cluster::Health::of(catalog),
            OpenTransactions::ask_own(catalog, tasks),
        )
    };
    let ((totals, topics, coordinators, registry, health, transactions), mut outcomes) =
        caller.channel.call(plan).await?;
    let log_totals = Vec::from_iter(totals.into_iter().map(|handle| outcomes.take(handle).0));
    let lag_entries = log_totals.iter().map(|it| it.follower_lag_entries).sum();
    let elections = stats.iter().map(|it| it.tally.elections).sum();
    let shards = stats.into_iter().zip(log_totals).enumerate().map(shards::Shard::new).collect();

    text.family("keelmq_build_info", Type::Gauge, "Always 1; the label has the version.");
    text.sample(&[("version", env!("CARGO_PKG_VERSION"))], 1).await?;
    text.family("process_start_time_seconds", Type::Gauge, "When the broker started, since 1970.");
    let since_1970 = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    text.sample(&[], since_1970.as_secs_f64()).await?;
    if let Some(bytes) = resident_bytes() {
        text.family("process_resident_memory_bytes", Type::Gauge, "The broker's resident memory.");
        text.sample(&[], bytes).await?;
    }
    text.family("keelmq_topics", Type::Gauge, "Topics.");
    text.sample(&[], topics).await?;
    if let Some(space) = disk.space {
        for (name, help, bytes) in [
            (
                "keelmq_disk_free_bytes",
                "Free in the data directory's file system.",
                space.free_bytes,
            ),
            ("keelmq_disk_size_bytes", "The size of that file system.", space.size_bytes),
            (
                "keelmq_disk_reserve_bytes",
                "With less than this free, produces are refused.",
                disk.reserve_bytes,
            ),
        ] {
            text.family(name, Type::Gauge, help);
            text.sample(&[], bytes).await?;
        }
    }
    let open = transactions.gather(&mut outcomes).open;
    let age =
        open.first().map(|it| it.age(jiff::Timestamp::now().as_millisecond())).unwrap_or_default();
    text.family(
        "keelmq_oldest_transaction_age_seconds",
        Type::Gauge,
        "Of the open transactions that this node coordinates, or 0.",
    );
    text.sample(&[], age.as_secs_f64()).await?;
    shards::write(&mut text, shards).await?;
    if let Some(health) = health {
        health.write(&mut text, elections, lag_entries).await?;
    }
    requests::write(&mut text, caller).await?;
    quotas::write(&mut text, &registry).await?;
    queues::write(&mut text, caller).await?;
    groups::write(&mut text, caller, &coordinators).await?;
    text.finish().await
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}
