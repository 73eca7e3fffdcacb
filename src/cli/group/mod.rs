//! `keelmq group`: list, describe, reset and delete.

mod describe;
mod reset;

use super::broker::BrokerArgs;
use super::table::Table;
use super::text::{announce, parse_group, report};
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
        /// The group's name
        #[arg(value_parser = parse_group)]
        group: String,
    },
    /// Move the offsets of a group that has no members
    Reset(reset::Args),
    /// Delete a group that has no members, and its offsets
    Delete {
        /// The group's name
        #[arg(value_parser = parse_group)]
        group: String,
    },
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    match args.action {
        Action::List => list(&mut cluster, args.json),
        Action::Describe { group } => describe::run(&mut cluster, &group, args.json),
        Action::Reset(reset) => reset::run(&mut cluster, &reset, args.json),
        Action::Delete { group } => {
            cluster.delete_group(&group)?;
            let sentence = format!("Deleted group {group}.");
            announce(args.json, &serde_json::json!({ "group": group, "deleted": true }), &sentence)
        }
    }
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
