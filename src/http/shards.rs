//! `/v1/shards`: each shard's counters since the start. A reader gets rates from two answers.

use std::time::Duration;

use serde::Serialize;

use super::caller::Caller;
use super::parameters::values;
use super::reply::{Body, Refusal};
use crate::base::stages::Stage;
use crate::base::tally::{BOUNDS_US, Tally, Times};
use crate::mail::{ShardStats, StatsRequest, Task, Tasks};
use crate::meta::Catalog;

#[derive(Serialize)]
struct Answer<'a> {
    version: &'a str,
    uptime_seconds: f64,
    latency_bounds_seconds: &'a [f64],
    shards: Vec<Item<'a>>,
}

#[derive(Serialize)]
struct Item<'a> {
    shard: usize,
    cpu_seconds: f64,
    connections: usize,
    produced_messages: u64,
    produced_bytes: u64,
    fetched_messages: u64,
    fetched_bytes: u64,
    cache_hits: u64,
    cache_misses: u64,
    latency: Latency<'a>,
}

#[derive(Serialize)]
struct Latency<'a> {
    append: &'a [u64],
    queue: &'a [u64],
    write: &'a [u64],
    sync: &'a [u64],
    reply: &'a [u64],
}

/// Every shard's statistics, if the user may describe the cluster.
pub async fn stats(Caller { channel, rights }: &Caller) -> Result<Vec<ShardStats>, Refusal> {
    let (rights, shards) = (rights.clone(), channel.shards());
    let plan = move |catalog: &Catalog, tasks: &mut Tasks| {
        let submit = |shard| tasks.push(Task::stats(shard, StatsRequest::shard()));
        rights.require_cluster(catalog).map(|()| Vec::from_iter(shards.map(submit)))
    };
    let (handles, mut outcomes) = channel.call(plan).await?;
    Ok(handles?.into_iter().map(|handle| outcomes.take(handle).0).collect())
}

pub async fn list(caller: Caller, parameters: &str, uptime: Duration) -> Result<Body, Refusal> {
    let [] = values(parameters, []).map_err(Refusal::bad_request)?;
    let stats = stats(&caller).await?;
    Ok(Body::of(&Answer {
        version: env!("CARGO_PKG_VERSION"),
        uptime_seconds: uptime.as_secs_f64(),
        latency_bounds_seconds: &BOUNDS_US.map(|us| us as f64 / 1e6),
        shards: stats.iter().enumerate().map(item).collect(),
    }))
}

fn item((shard, stats): (usize, &ShardStats)) -> Item<'_> {
    let Tally { produced, fetched, ref appends, cache_hits, cache_misses, .. } = stats.tally;
    let stage = |stage: Stage| Times::counts(&stats.stages[stage as usize]);
    Item {
        shard,
        cpu_seconds: stats.cpu.as_secs_f64(),
        connections: stats.connections,
        produced_messages: produced.messages,
        produced_bytes: produced.bytes,
        fetched_messages: fetched.messages,
        fetched_bytes: fetched.bytes,
        cache_hits,
        cache_misses,
        latency: Latency {
            append: appends.counts(),
            queue: stage(Stage::Queue),
            write: stage(Stage::Write),
            sync: stage(Stage::Sync),
            reply: stage(Stage::Reply),
        },
    }
}
