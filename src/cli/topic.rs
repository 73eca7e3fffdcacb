//! `keelmq topic`: create, list, describe and delete.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Serialize;

use super::broker::BrokerArgs;
use super::text::{counted, parse_pair, printable, report};
use super::{Outcome, json};
use crate::client::{Cluster, Position, Topic};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    /// Report in JSON, one object per line
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic
    Create {
        /// Up to 249 letters, digits, '.', '_' or '-'
        topic: String,
        /// How many partitions [default: the broker's choice]
        #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// A topic setting, such as max.message.bytes=2000000; may be repeated
        #[arg(short, long, value_name = "NAME=VALUE", value_parser = parse_pair)]
        config: Vec<(String, String)>,
    },
    /// List the topics
    List {
        /// Include the broker's internal topics
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's id and each partition's offsets
    Describe {
        /// The topic's name
        topic: String,
    },
    /// Delete a topic and all its messages
    Delete {
        /// The topic's name
        topic: String,
    },
}

#[derive(Serialize)]
struct Summary<'a> {
    topic: &'a str,
    /// Spelled as Kafka's tools spell it.
    id: Option<String>,
    partition_count: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    partitions: Vec<Partition>,
}

#[derive(Serialize)]
struct Partition {
    partition: i32,
    leader: i32,
    earliest: i64,
    latest: i64,
}

impl<'a> Summary<'a> {
    fn new(topic: &'a Topic) -> Self {
        Self {
            topic: &topic.name,
            id: (!topic.id.is_nil()).then(|| URL_SAFE_NO_PAD.encode(topic.id)),
            partition_count: topic.leaders.len(),
            partitions: Vec::new(),
        }
    }
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    match args.action {
        Action::Create { topic, partitions, config } => {
            let created = cluster.create_topic(&topic, partitions, &config)?;
            let partitions = counted(created.leaders.len() as u64, "partition");
            let sentence = format!("Created topic {topic} with {partitions}.");
            announce(args.json, &Summary::new(&created), &sentence)
        }
        Action::List { all } => list(&mut cluster, all, args.json),
        Action::Describe { topic } => describe(&mut cluster, &topic, args.json),
        Action::Delete { topic } => {
            cluster.delete_topic(&topic)?;
            let sentence = format!("Deleted topic {topic}.");
            announce(args.json, &serde_json::json!({ "topic": topic, "deleted": true }), &sentence)
        }
    }
}

fn announce(as_json: bool, object: &impl Serialize, sentence: &str) -> Outcome {
    report(|out| match as_json {
        true => json::write_line(out, object),
        false => writeln!(out, "{}", printable(sentence.as_bytes())),
    })
}

fn list(cluster: &mut Cluster, all: bool, as_json: bool) -> Outcome {
    let mut topics = cluster.topics()?;
    topics.retain(|topic| all || !topic.is_internal);
    report(|out| {
        topics.iter().try_for_each(|topic| match as_json {
            true => json::write_line(out, &Summary::new(topic)),
            false => writeln!(out, "{}", printable(topic.name.as_bytes())),
        })
    })
}

fn describe(cluster: &mut Cluster, name: &str, as_json: bool) -> Outcome {
    let mut topic = cluster.topic(name)?;
    let numbers: Vec<_> = topic.partitions().collect();
    let earliest = cluster.list_offsets(&mut topic, &numbers, Position::Earliest)?;
    let latest = cluster.list_offsets(&mut topic, &numbers, Position::Latest)?;
    let rows = (0..).zip(&topic.leaders).zip(earliest.into_iter().zip(latest));
    let partitions = rows.map(|((partition, &leader), (earliest, latest))| Partition {
        partition,
        leader,
        earliest,
        latest,
    });
    let summary = Summary { partitions: partitions.collect(), ..Summary::new(&topic) };
    report(|out| {
        if as_json {
            return json::write_line(out, &summary);
        }
        writeln!(out, "Topic:      {}", printable(summary.topic.as_bytes()))?;
        writeln!(out, "Id:         {}", summary.id.as_deref().unwrap_or("none"))?;
        writeln!(out, "Partitions: {}\n", summary.partition_count)?;
        writeln!(out, "PARTITION  LEADER  {:>14}  {:>14}", "EARLIEST", "LATEST")?;
        for Partition { partition, leader, earliest, latest } in &summary.partitions {
            writeln!(out, "{partition:>9}  {leader:>6}  {earliest:>14}  {latest:>14}")?;
        }
        Ok(())
    })
}
