//! `keelmq group reset`: moves a group's offsets in one topic.

use kafka_protocol::ResponseError;
use serde::Serialize;

use crate::cli::start::{Edge, Start};
use crate::cli::table::Table;
use crate::cli::text::{counted, parse_group, printable, report};
use crate::cli::time::parse_time;
use crate::cli::{Outcome, json};
use crate::client::{Cluster, Group, Offsets};
use std::error::Error;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The group's name; a missing group is created
    #[arg(value_parser = parse_group)]
    group: String,

    /// The topic whose offsets to move
    topic: String,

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
    partitions: Vec<Move>,
}

#[derive(Serialize)]
struct Move {
    partition: i32,
    previous: Option<i64>,
    offset: i64,
}

pub fn run(cluster: &mut Cluster, args: &Args, as_json: bool) -> Outcome {
    let Args { group, dry_run, .. } = args;
    let mut topic = cluster.topic(&args.topic)?;
    let is_queue = check_is_idle(cluster, group)?.is_some_and(|it| it.is_queue());
    let start = Start { edge: args.to, offset: args.offset, time_ms: args.since };
    let spans = start.resolve(cluster, &mut topic, &args.partition, true)?;
    let offsets: Offsets = spans.iter().map(|span| (span.partition, span.start)).collect();
    let previous = match is_queue {
        true => cluster
            .share_progress(group)?
            .remove(&args.topic)
            .into_iter()
            .flatten()
            .map(|(index, it)| (index, it.start))
            .collect(),
        false => cluster.committed(group)?.remove(&args.topic).unwrap_or_default(),
    };
    let set = if is_queue { Cluster::set_share_offsets } else { Cluster::set_offsets };
    if !dry_run && let Err(error) = set(cluster, group, &args.topic, &offsets) {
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
    let plan = Plan { group, topic: &args.topic, dry_run: *dry_run, partitions: moves.collect() };
    report(|out| {
        if as_json {
            return json::write_line(out, &plan);
        }
        let verb = if plan.dry_run { "Nothing was changed. This would reset" } else { "Reset" };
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
