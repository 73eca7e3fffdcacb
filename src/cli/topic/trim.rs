//! `keelmq topic trim`: deletes the messages before an offset or a time.

use serde_json::json;

use super::losses;
use crate::cli::Outcome;
use crate::cli::confirm::Caution;
use crate::cli::start::{Edge, Start};
use crate::cli::text::{announce, counted, deed};
use crate::cli::time::parse_time;
use crate::client::{Cluster, Offsets};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// The topic's name
    topic: String,

    /// Delete the messages before this offset; -N keeps the last N of each partition
    #[arg(short, long, value_name = "N", group = "target", allow_negative_numbers = true)]
    offset: Option<i64>,

    /// Delete those before a time: 2026-01-31T09:00:00Z, milliseconds since 1970, or -2h
    #[arg(long, value_name = "TIME", group = "target", allow_hyphen_values = true, value_parser = parse_time)]
    before: Option<i64>,

    /// Delete all messages, and keep the topic
    #[arg(long, group = "target")]
    all: bool,

    /// Trim only these partitions, such as 0,2 [default: all]
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..))]
    partition: Vec<i32>,

    #[command(flatten)]
    caution: Caution,
}

pub fn run(cluster: &mut Cluster, args: &Args, as_json: bool) -> Outcome {
    let (name, dry_run, mut topic) =
        (&args.topic, args.caution.dry_run, cluster.topic(&args.topic)?);
    let start =
        Start { edge: args.all.then_some(Edge::End), offset: args.offset, time_ms: args.before };
    let starts = Offsets::from_iter(
        start
            .resolve(cluster, &mut topic, &args.partition, true)?
            .iter()
            .map(|it| (it.partition, it.start)),
    );
    let count = losses::count(cluster, &mut topic, &starts)?;
    let what = format!("up to {} of topic {name}.", counted(count, "message"));
    if count > 0 && !dry_run {
        args.caution.confirm(&format!("This deletes {what}"))?;
        cluster.delete_records(&mut topic, &starts)?;
    }
    let partitions = Vec::from_iter(
        starts
            .iter()
            .map(|(partition, earliest)| json!({ "partition": partition, "earliest": earliest })),
    );
    let object =
        json!({ "topic": name, "dry_run": dry_run, "offsets": count, "partitions": partitions });
    announce(as_json, &object, &format!("{} {what}", deed(dry_run, "delete", "Deleted")))
}
