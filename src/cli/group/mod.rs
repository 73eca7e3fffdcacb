//! `keelmq group`: list, describe, reset and delete.

mod describe;
mod reset;

use serde_json::json;

use super::broker::BrokerArgs;
use super::table::Table;
use super::text::{announce, deed, for_each, parse_group, report};
use super::{Outcome, json};
use crate::client::Cluster;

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
    /// List the groups
    List,
    /// Show a group's state, its members, and its offset and lag in each partition
    Describe {
        /// The groups' names
        #[arg(required = true, value_name = "GROUP", value_parser = parse_group)]
        groups: Vec<String>,
    },
    /// Move the offsets of a group that has no members
    Reset(reset::Args),
    /// Delete groups that have no members, and their offsets
    Delete {
        /// The groups' names
        #[arg(required = true, value_name = "GROUP", value_parser = parse_group)]
        groups: Vec<String>,
        /// Keep the group, and delete only its offsets in this topic; may be repeated
        #[arg(short, long)]
        topic: Vec<String>,
        /// Say what would happen, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(Args { action, json, broker }: Args) -> Outcome {
    let cluster = &mut broker.connect()?;
    match action {
        Action::List => list(cluster, json),
        Action::Describe { groups } => for_each(&groups, |it| describe::run(cluster, it, json)),
        Action::Reset(reset) => reset::run(cluster, &reset, json),
        Action::Delete { groups, topic, dry_run } if topic.is_empty() => {
            for_each(&groups, |it| delete(cluster, it, dry_run, json))
        }
        Action::Delete { groups, topic, dry_run } => for_each(&groups, |group| {
            for_each(&topic, |topic| delete_offsets(cluster, group, topic, dry_run, json))
        }),
    }
}

fn delete(cluster: &mut Cluster, group: &str, dry_run: bool, as_json: bool) -> Outcome {
    let mut object = json!({ "group": group, "deleted": !dry_run });
    if !dry_run {
        cluster.delete_group(group)?;
    } else if cluster.group(group)?.members.is_empty() {
        object["dry_run"] = true.into();
    } else {
        return Err(format!("group {group} has members; stop its consumers first").into());
    }
    announce(as_json, &object, &format!("{} group {group}.", deed(dry_run, "delete", "Deleted")))
}

fn delete_offsets(
    cluster: &mut Cluster,
    group: &str,
    topic: &str,
    dry_run: bool,
    as_json: bool,
) -> Outcome {
    let is_queue = cluster.group(group)?.is_queue();
    let offsets = reset::positions(cluster, group, is_queue)?
        .remove(topic)
        .filter(|it| is_queue || !it.is_empty());
    let partitions = Vec::from_iter(
        offsets
            .ok_or_else(|| format!("group {group} has no offsets in topic {topic}"))?
            .into_keys(),
    );
    match (dry_run, is_queue) {
        (true, _) => {}
        (false, true) => cluster.delete_share_offsets(group, topic)?,
        (false, false) => cluster.delete_offsets(group, topic, &partitions)?,
    }
    let object = json!({ "group": group, "topic": topic, "partitions": partitions, "deleted": !dry_run, "dry_run": dry_run });
    announce(
        as_json,
        &object,
        &format!(
            "{} the offsets of group {group} in topic {topic}.",
            deed(dry_run, "delete", "Deleted")
        ),
    )
}

fn list(cluster: &mut Cluster, as_json: bool) -> Outcome {
    let groups = cluster.groups()?;
    report(|out| {
        if as_json {
            return groups.iter().try_for_each(|group| json::write_line(out, group));
        }
        let mut table = Table::new(["GROUP", "PROTOCOL", "STATE"]);
        for it in &groups {
            table.push([(&it.group).into(), (&it.protocol).into(), it.state.as_ref().into()]);
        }
        table.write(out)
    })
}
