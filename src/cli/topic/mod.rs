//! `keelmq topic`: create, list, describe, alter and delete.

mod describe;
mod summary;

use crate::client::Resource;

use self::summary::{Summary, no_effect_note};
use super::broker::BrokerArgs;
use super::text::{announce, counted, parse_pair, printable, report};
use super::{Outcome, json};
use crate::client::{Cluster, Setting, Source};
use crate::meta::FIXED;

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
    /// Show a topic's id, its settings, and each partition's offsets and bytes in each tier
    Describe {
        /// The topic's name
        topic: String,
        /// Include the settings that the topic leaves to the broker
        #[arg(long)]
        all: bool,
    },
    /// Change a topic's settings, or add partitions
    Alter {
        /// The topic's name
        topic: String,
        #[command(flatten)]
        changes: Changes,
    },
    /// Delete a topic and all its messages
    Delete {
        /// The topic's name
        topic: String,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
struct Changes {
    /// Grow to this many partitions in all. Keys then map to other partitions than before
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A setting to change, such as retention.ms=3600000; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    config: Vec<(String, String)>,
    /// A setting to return to its default; may be repeated
    #[arg(short, long, value_name = "NAME")]
    delete_config: Vec<String>,
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    match args.action {
        Action::Create { topic, partitions, config } => {
            let created = cluster.create_topic(&topic, partitions, &config)?;
            let partitions = counted(created.leaders.len() as u64, "partition");
            let sentence = format!("Created topic {topic} with {partitions}.");
            let own =
                if config.is_empty() { Vec::new() } else { own_settings(&mut cluster, &topic) };
            announce(args.json, &Summary::new(&created), &with_note(sentence, &config, &own))
        }
        Action::List { all } => list(&mut cluster, all, args.json),
        Action::Describe { topic, all } => describe::run(&mut cluster, &topic, all, args.json),
        Action::Alter { topic, changes } => alter(&mut cluster, &topic, &changes, args.json),
        Action::Delete { topic } => {
            cluster.delete_topic(&topic)?;
            let sentence = format!("Deleted topic {topic}.");
            announce(args.json, &serde_json::json!({ "topic": topic, "deleted": true }), &sentence)
        }
    }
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

fn alter(cluster: &mut Cluster, name: &str, changes: &Changes, as_json: bool) -> Outcome {
    let Changes { partitions, config: set, delete_config: deleted } = changes;
    let before = cluster.topic(name)?.partitions().end;
    let after = partitions.unwrap_or(before);
    if after < before {
        return Err(format!("topic {name} has {before} partitions, and cannot lose any").into());
    }
    let mut own = Vec::new();
    if !set.is_empty() || !deleted.is_empty() {
        // Growth is checked first and done last, so that a refusal of either changes nothing.
        if after > before {
            cluster.grow_topic(name, after, true)?;
        }
        cluster.alter_settings(Resource::Topic(name), set, deleted)?;
        own = own_settings(cluster, name);
    }
    if after > before {
        cluster.grow_topic(name, after, false)?;
    }

    let stays =
        |name: &&String| FIXED.contains(&name.as_str()) && own.iter().any(|it| it.name == **name);
    let (kept, deleted): (Vec<_>, Vec<_>) = deleted.iter().partition(stays);
    let mut done: Vec<_> = set.iter().map(|(name, value)| format!("set {name}={value}")).collect();
    done.extend(deleted.iter().map(|name| format!("returned {name} to its default")));
    done.extend(kept.iter().map(|name| format!("kept {name}, which cannot change")));
    done.extend((after > before).then(|| format!("grew from {before} to {after} partitions")));
    let sentence = match done.is_empty() {
        true => format!("Topic {name} already has {}.", counted(after as u64, "partition")),
        false => format!("Altered topic {name}: {}.", done.join("; ")),
    };
    let sentence = with_note(sentence, set, &own);
    let set: serde_json::Map<_, _> =
        set.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    let object = serde_json::json!({ "topic": name, "partition_count": after, "set": set, "unset": deleted });
    announce(as_json, &object, &sentence)
}

/// The settings that a topic has just been given. The change is made, so it is no failure if they
/// cannot be read.
fn own_settings(cluster: &mut Cluster, topic: &str) -> Vec<Setting> {
    let settings = cluster.settings(Resource::Topic(topic)).unwrap_or_default();
    settings.into_iter().filter(|it| it.source == Source::Topic).collect()
}

fn with_note(sentence: String, set: &[(String, String)], own: &[Setting]) -> String {
    let note = no_effect_note(own.iter().filter(|it| set.iter().any(|(name, _)| *name == it.name)));
    [sentence].into_iter().chain(note).collect::<Vec<_>>().join(" ")
}
