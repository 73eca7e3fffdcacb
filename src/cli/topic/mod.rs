//! `keelmq topic`: create, list, describe, alter, trim and delete.

mod alter;
mod describe;
mod losses;
mod summary;
mod trim;

use std::error::Error;

use kafka_protocol::ResponseError;
use serde_json::json;

use self::summary::{Summary, no_effect_note};
use super::broker::BrokerArgs;
use super::confirm::Caution;
use super::setting::parse_setting;
use super::text::{announce, counted, deed, for_each, printable, report};
use super::{Outcome, json};
use crate::client::{ClientError, Cluster, Resource, Setting, Source};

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
    /// Create topics
    Create(Create),
    /// List the topics
    List {
        /// Include the broker's internal topics
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's id, its settings, and each partition's offsets and bytes in each tier
    Describe {
        /// The topics' names
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        /// Include the settings that the topic leaves to the broker
        #[arg(long)]
        all: bool,
    },
    /// Change a topic's settings, or add partitions
    Alter {
        /// The topics' names
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        #[command(flatten)]
        changes: alter::Changes,
        #[command(flatten)]
        caution: Caution,
    },
    /// Delete a topic's oldest messages
    Trim(trim::Args),
    /// Delete topics and all their messages
    Delete {
        /// The topics' names
        #[arg(required = true, value_name = "TOPIC")]
        topics: Vec<String>,
        /// Pass over a topic that does not exist
        #[arg(long)]
        if_exists: bool,
        #[command(flatten)]
        caution: Caution,
    },
}

#[derive(clap::Args)]
struct Create {
    /// Each has up to 249 letters, digits, '.', '_' or '-'
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// How many partitions [default: the broker's choice]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas each partition has [default: the broker's choice]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A topic setting, such as retention.ms=30d; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
    /// Leave a topic that exists as it is
    #[arg(long)]
    if_not_exists: bool,
    /// Check that it could be created, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(Args { action, json, broker }: Args) -> Outcome {
    let cluster = &mut broker.connect()?;
    match action {
        Action::Create(args) => for_each(&args.topics, |it| create(cluster, it, &args, json)),
        Action::List { all } => list(cluster, all, json),
        Action::Describe { topics, all } => {
            for_each(&topics, |it| describe::run(cluster, it, all, json))
        }
        Action::Alter { topics, changes, caution } => {
            for_each(&topics, |it| alter::run(cluster, it, &changes, caution, json))
        }
        Action::Trim(args) => trim::run(cluster, &args, json),
        Action::Delete { topics, if_exists, caution } => {
            for_each(&topics, |it| delete(cluster, it, if_exists, caution, json))
        }
    }
}

fn create(cluster: &mut Cluster, topic: &str, args: &Create, as_json: bool) -> Outcome {
    let &Create { partitions, replication_factor, ref config, dry_run, .. } = args;
    let created = match dry_run {
        true => cluster
            .ask_to_create(topic, partitions, replication_factor, config, true)
            .map(|()| None),
        false => {
            cluster.create_replicated_topic(topic, partitions, replication_factor, config).map(Some)
        }
    };
    match created {
        Err(error)
            if args.if_not_exists && error.refusal() == Some(ResponseError::TopicAlreadyExists) =>
        {
            announce(
                as_json,
                &Summary::new(&cluster.topic(topic)?),
                &format!("Topic {topic} already exists, and is left as it is."),
            )
        }
        Err(error) => Err(error.into()),
        Ok(None) => announce(
            as_json,
            &json!({ "topic": topic, "dry_run": true }),
            &format!("{} topic {topic}.", deed(true, "create", "")),
        ),
        Ok(Some(created)) => {
            let sentence = format!(
                "Created topic {topic} with {}.",
                counted(created.leaders.len() as u64, "partition")
            );
            let own = if config.is_empty() { Vec::new() } else { own_settings(cluster, topic) };
            announce(as_json, &Summary::new(&created), &with_note(sentence, config, &own))
        }
    }
}

fn delete(
    cluster: &mut Cluster,
    topic: &str,
    if_exists: bool,
    caution: Caution,
    as_json: bool,
) -> Outcome {
    let mut delete = || -> Result<(), Box<dyn Error>> {
        if caution.dry_run || caution.would_ask() {
            let mut found = cluster.topic(topic)?;
            // One that cannot be read is deleted all the same.
            let ends = losses::ends(cluster, &mut found);
            if ends.and_then(|it| losses::count(cluster, &mut found, &it)).map_or(true, |it| it > 0)
            {
                caution.confirm(&format!("This deletes topic {topic} and all of its messages."))?;
            }
        }
        Ok(if caution.dry_run { Ok(()) } else { cluster.delete_topic(topic) }?)
    };
    let mut object = json!({ "topic": topic, "deleted": false });
    match delete() {
        Err(error)
            if if_exists && error.downcast_ref().is_some_and(ClientError::is_unknown_topic) =>
        {
            announce(as_json, &object, &format!("Topic {topic} does not exist."))
        }
        deleted => {
            object[if caution.dry_run { "dry_run" } else { "deleted" }] = true.into();
            deleted.and_then(|()| {
                announce(
                    as_json,
                    &object,
                    &format!("{} topic {topic}.", deed(caution.dry_run, "delete", "Deleted")),
                )
            })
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
