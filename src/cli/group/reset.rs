//! `keelmq group reset`: moves a group's offsets.

use std::collections::BTreeMap;
use std::error::Error;

use kafka_protocol::ResponseError;
use serde::Serialize;

use crate::cli::start::{Edge, Start};
use crate::cli::table::Table;
use crate::cli::text::{counted, deed, parse_group, printable, report, warn};
use crate::cli::time::parse_time;
use crate::cli::{Outcome, json};
use crate::client::{ClientError, Cluster, Group, Offsets};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The group's name; a missing group is created
    #[arg(value_parser = parse_group)]
    group: String,

    /// The topics whose offsets to move
    #[arg(value_name = "TOPIC", required_unless_present = "all_topics")]
    topics: Vec<String>,

    /// Move them in every topic in which the group has offsets
    #[arg(long, conflicts_with = "topics")]
    all_topics: bool,

    /// Move each by so many offsets, back if it is negative, and no further than the partition reaches
    #[arg(long, value_name = "N", group = "target", allow_negative_numbers = true)]
    shift_by: Option<i64>,

    /// Move to the beginning (or earliest) or to the end (or latest)
    #[arg(long, value_name = "WHERE", group = "target", ignore_case = true)]
    to: Option<Edge>,

    /// Move to this offset; -N is before the last N messages of each partition
    #[arg(short, long, value_name = "N", group = "target", allow_negative_numbers = true)]
    offset: Option<i64>,

    /// Move to a time: 2026-01-31T09:00:00Z, milliseconds since 1970, or -2h
    #[arg(long, value_name = "TIME", group = "target", allow_hyphen_values = true)]
    #[arg(value_parser = parse_time)]
    since: Option<i64>,

    /// Move only these partitions, such as 0,2 [default: all]
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: Vec<i32>,

    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Plan<'a> {
    group: &'a str,
    topic: &'a str,
    dry_run: bool,
    /// The group did not exist.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    created: bool,
    partitions: Vec<Move>,
}

#[derive(Serialize)]
struct Move {
    partition: i32,
    previous: Option<i64>,
    offset: i64,
}

/// Every topic's offsets are worked out before any is moved.
pub fn run(cluster: &mut Cluster, args: &Args, as_json: bool) -> Outcome {
    let group = &args.group;
    let found = check_is_idle(cluster, group)?;
    let is_queue = found.as_ref().is_some_and(Group::is_queue);
    let mut previous = positions(cluster, group, is_queue)?;
    let topics =
        if args.all_topics { previous.keys().cloned().collect() } else { args.topics.clone() };
    if topics.is_empty() || (args.shift_by.is_some() && found.is_none()) {
        return Err(format!(
            "group {group} {}",
            if found.is_some() { "has no offsets" } else { "does not exist" }
        )
        .into());
    }
    let mut plans = Vec::new();
    for topic in topics {
        let previous = previous.remove(&topic).unwrap_or_default();
        plans.push((choose(cluster, args, &topic, &previous)?, topic, previous));
    }
    for (number, (offsets, topic, previous)) in plans.into_iter().enumerate() {
        let plan = Plan {
            group,
            topic: &topic,
            dry_run: args.dry_run,
            created: found.is_none() && number == 0,
            partitions: Vec::new(),
        };
        carry_out(cluster, plan, offsets, &previous, is_queue, as_json)?;
    }
    Ok(())
}

/// By topic, where the group will go on.
pub fn positions(
    cluster: &mut Cluster,
    group: &str,
    is_queue: bool,
) -> Result<BTreeMap<String, Offsets>, ClientError> {
    if !is_queue {
        return cluster.committed(group);
    }
    let topics = cluster.share_progress(group)?.into_iter();
    Ok(topics
        .map(|(topic, all)| (topic, all.into_iter().map(|(index, it)| (index, it.start)).collect()))
        .collect())
}

fn choose(
    cluster: &mut Cluster,
    args: &Args,
    topic: &str,
    previous: &Offsets,
) -> Result<Offsets, Box<dyn Error>> {
    let (start, mut found) =
        (Start { edge: args.to, offset: args.offset, time_ms: args.since }, cluster.topic(topic)?);
    let spans = start.resolve(cluster, &mut found, &args.partition, true)?.into_iter();
    let Some(shift) = args.shift_by else {
        return Ok(spans.map(|it| (it.partition, it.start)).collect());
    };
    let shifted = Offsets::from_iter(spans.filter_map(|it| {
        Some((
            it.partition,
            previous.get(&it.partition)?.saturating_add(shift).min(it.latest).max(it.start),
        ))
    }));
    Some(shifted).filter(|it| !it.is_empty()).ok_or_else(|| {
        format!("group {} has no offsets to shift in topic {topic}", args.group).into()
    })
}

fn carry_out(
    cluster: &mut Cluster,
    plan: Plan,
    offsets: Offsets,
    previous: &Offsets,
    is_queue: bool,
    as_json: bool,
) -> Outcome {
    let Plan { group, topic, dry_run, .. } = plan;
    let set = if is_queue { Cluster::set_share_offsets } else { Cluster::set_offsets };
    if !dry_run && let Err(error) = set(cluster, group, topic, &offsets) {
        // A member that has joined meanwhile is the clearer explanation.
        if error.is_rebalance() {
            check_is_idle(cluster, group)?;
        }
        return Err(error.into());
    }

    let moves = offsets.into_iter().map(|(partition, offset)| Move {
        partition,
        previous: previous.get(&partition).copied(),
        offset,
    });
    let plan = Plan { partitions: moves.collect(), ..plan };
    if plan.created {
        warn(&format!(
            "group {group} does not exist, {}",
            if dry_run { "and would be created" } else { "so it has been created" }
        ));
    }
    report(|out| {
        if as_json {
            return json::write_line(out, &plan);
        }
        let verb = deed(dry_run, "reset", "Reset");
        let partitions = counted(plan.partitions.len() as u64, "partition");
        let sentence = format!("{verb} group {group} in {partitions} of topic {}.", plan.topic);
        writeln!(out, "{}", printable(sentence.as_bytes()))?;
        let mut table = Table::new(["PARTITION", "PREVIOUS", "NEW"]);
        for it in &plan.partitions {
            table.push([i64::from(it.partition).into(), it.previous.into(), it.offset.into()]);
        }
        table.write_below(out)
    })
}

/// Returns the group, if it exists.
fn check_is_idle(cluster: &mut Cluster, group: &str) -> Result<Option<Group>, Box<dyn Error>> {
    let members = match cluster.group(group) {
        Err(error) if error.refusal() == Some(ResponseError::GroupIdNotFound) => return Ok(None),
        Ok(found) if found.members.is_empty() => return Ok(Some(found)),
        found => found?.members.len(),
    };
    let members = counted(members as u64, "member");
    Err(format!("group {group} has {members}; stop its consumers before resetting its offsets")
        .into())
}
