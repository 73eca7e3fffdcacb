//! `keelmq topic describe`: a topic's partitions, where they lie, and its settings.

use std::io::{self, Write};

use crate::client::Resource;
use kafka_protocol::ResponseError;
use serde::Serialize;

use super::{Summary, no_effect_note};
use crate::base::units::format_bytes;
use crate::cli::table::Table;
use crate::cli::text::{printable, report};
use crate::cli::{Outcome, held_back, json};
use crate::client::{ClientError, Cluster, Position, Setting, Source, Topic};
use crate::replica::Placement;

#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    partitions: Vec<Partition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settings: Option<Vec<Setting>>,
}

#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: i32,
    earliest: i64,
    latest: i64,
    /// Only keelmq reports this.
    #[serde(flatten)]
    tiers: Option<Tiers>,
}

#[derive(Clone, Copy, Serialize)]
struct Tiers {
    local_bytes: u64,
    remote_bytes: u64,
    tier_lag_bytes: u64,
    tier_lag_offsets: u64,
}

impl From<&Placement> for Tiers {
    fn from(placement: &Placement) -> Self {
        Self {
            local_bytes: placement.local_bytes,
            remote_bytes: placement.remote_bytes,
            tier_lag_bytes: placement.lag_bytes,
            tier_lag_offsets: placement.lag_offsets,
        }
    }
}

pub fn run(cluster: &mut Cluster, name: &str, all: bool, as_json: bool) -> Outcome {
    let mut topic = cluster.topic(name)?;
    let partitions = partitions(cluster, &mut topic)?;
    let settings = match cluster.settings(Resource::Topic(name)) {
        // Kafka grants the right to see settings apart from the right to see the rest.
        Err(error) if error.refusal() == Some(ResponseError::TopicAuthorizationFailed) => None,
        settings => Some(settings?),
    };
    let description = Description { summary: Summary::new(&topic), partitions, settings };
    report(|out| match as_json {
        true => json::write_line(out, &description),
        false => write_text(out, &description, all),
    })?;
    let numbers = Vec::from_iter(topic.partitions());
    held_back::hint(cluster, &mut topic, &numbers);
    Ok(())
}

fn partitions(cluster: &mut Cluster, topic: &mut Topic) -> Result<Vec<Partition>, ClientError> {
    let numbers: Vec<_> = topic.partitions().collect();
    let earliest = cluster.list_offsets(topic, &numbers, Position::Earliest)?;
    let latest = cluster.list_offsets(topic, &numbers, Position::Latest)?;
    let placements = cluster.placements(topic)?;
    let partition = |(at, partition): (usize, i32)| Partition {
        partition,
        leader: topic.leaders[at],
        earliest: earliest[at],
        latest: latest[at],
        tiers: placements.get(&partition).map(Tiers::from),
    };
    Ok(numbers.into_iter().enumerate().map(partition).collect())
}

fn write_text(out: &mut dyn Write, description: &Description<'_>, all: bool) -> io::Result<()> {
    let Description { summary, partitions, settings } = description;
    writeln!(out, "Topic:      {}", printable(summary.topic.as_bytes()))?;
    writeln!(out, "Id:         {}", summary.id.as_deref().unwrap_or("none"))?;
    writeln!(out, "Partitions: {}\n", summary.partition_count)?;
    write_partitions(out, partitions)?;

    let mut table = Table::new(["SETTING", "VALUE", "SOURCE"]);
    let shown = settings.iter().flatten().filter(|it| all || it.source == Source::Topic);
    for it in shown.clone() {
        table.push([(&it.name).into(), it.value.as_ref().into(), it.source.name().into()]);
    }
    table.write_below(out)?;
    no_effect_note(shown).map_or(Ok(()), |note| writeln!(out, "\n{}", printable(note.as_bytes())))
}

fn write_partitions(out: &mut dyn Write, partitions: &[Partition]) -> io::Result<()> {
    let mut tiers = partitions.iter().filter_map(|it| it.tiers);
    let is_tiered = tiers.any(|it| it.remote_bytes + it.tier_lag_bytes > 0);
    write!(out, "PARTITION  LEADER  {:>14}  {:>14}", "EARLIEST", "LATEST")?;
    if is_tiered {
        write!(out, "  {:>10}  {:>10}  {:>10}", "LOCAL", "REMOTE", "UPLOAD LAG")?;
    }
    writeln!(out)?;
    for Partition { partition, leader, earliest, latest, tiers } in partitions {
        write!(out, "{partition:>9}  {leader:>6}  {earliest:>14}  {latest:>14}")?;
        if let Some(it) = tiers.filter(|_| is_tiered) {
            for bytes in [it.local_bytes, it.remote_bytes, it.tier_lag_bytes] {
                write!(out, "  {:>10}", format_bytes(bytes))?;
            }
        }
        writeln!(out)?;
    }
    Ok(())
}
