//! `keelmq topic alter`: changes a topic's settings, and adds partitions.

use super::{losses, own_settings, with_note};
use crate::cli::Outcome;
use crate::cli::confirm::Caution;
use crate::cli::setting::parse_setting;
use crate::cli::text::{announce, counted, warn};
use crate::client::{Cluster, Resource};
use crate::meta::FIXED;

#[derive(clap::Args)]
#[group(required = true)]
pub struct Changes {
    /// Grow to this many partitions in all. Keys then map to other partitions than before
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A setting to change, such as retention.ms=7d or retention.bytes=10GB; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
    /// A setting to return to its default; may be repeated
    #[arg(short, long, value_name = "NAME")]
    delete_config: Vec<String>,
}

pub fn run(
    cluster: &mut Cluster,
    name: &str,
    changes: &Changes,
    caution: Caution,
    as_json: bool,
) -> Outcome {
    let Changes { partitions, config: set, delete_config: deleted } = changes;
    let mut topic = cluster.topic(name)?;
    let before = topic.partitions().end;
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
        cluster.ask_to_alter(Resource::Topic(name), set, deleted, true)?;
        let loss = losses::of_settings(cluster, &mut topic, set, deleted);
        match loss {
            Some(loss) if caution.would_ask() => caution.confirm(&loss)?,
            loss => loss.iter().for_each(|it| warn(it)),
        }
        if !caution.dry_run {
            cluster.alter_settings(Resource::Topic(name), set, deleted)?;
        }
        own = own_settings(cluster, name);
    }
    if after > before {
        cluster.grow_topic(name, after, caution.dry_run)?;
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
        false if caution.dry_run => {
            format!("Nothing was changed. Topic {name} would have: {}.", done.join("; "))
        }
        false => format!("Altered topic {name}: {}.", done.join("; ")),
    };
    let sentence = with_note(sentence, set, &own);
    let set: serde_json::Map<_, _> =
        set.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    let mut object = serde_json::json!({ "topic": name, "partition_count": after, "set": set, "unset": deleted });
    if caution.dry_run {
        object["dry_run"] = true.into();
    }
    announce(as_json, &object, &sentence)
}
