//! `keelmq queue`: list, describe, alter and redrive.

mod figures;
mod redrive;

use super::Outcome;
use super::broker::BrokerArgs;
use super::setting::parse_setting;
use super::text::{announce, parse_group};
use crate::client::{Cluster, Resource};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    /// Report in JSON, one object per line
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show how many messages each share group has ready, in flight, delayed and dead [default]
    List,
    /// Show one share group's partitions and settings
    Describe {
        /// The group's name
        #[arg(value_parser = parse_group)]
        group: String,
    },
    /// Change a share group's settings; it need not exist yet
    Alter {
        /// The group's name
        #[arg(value_parser = parse_group)]
        group: String,
        #[command(flatten)]
        changes: Changes,
    },
    /// Send a share group's dead letters back to the topics that they came from
    Redrive(redrive::Args),
}

#[derive(clap::Args)]
#[group(required = true)]
struct Changes {
    /// A setting to give it, such as share.retry.backoff.ms=1000; may be repeated
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,

    /// A setting to return to its default; may be repeated
    #[arg(long, value_name = "NAME")]
    delete_config: Vec<String>,
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    match args.action.unwrap_or(Action::List) {
        Action::List => figures::list(&mut cluster, args.json),
        Action::Describe { group } => figures::describe(&mut cluster, &group, args.json),
        Action::Alter { group, changes } => alter(&mut cluster, &group, &changes, args.json),
        Action::Redrive(redrive) => redrive::run(&mut cluster, &args.broker, &redrive, args.json),
    }
}

fn alter(cluster: &mut Cluster, group: &str, changes: &Changes, as_json: bool) -> Outcome {
    let Changes { config: set, delete_config: deleted } = changes;
    cluster.alter_settings(Resource::Group(group), set, deleted)?;
    let mut done = Vec::from_iter(set.iter().map(|(name, value)| format!("set {name}={value}")));
    done.extend(deleted.iter().map(|name| format!("returned {name} to its default")));
    let set = serde_json::Map::from_iter(
        set.iter().map(|(name, value)| (name.clone(), value.as_str().into())),
    );
    let object = serde_json::json!({ "group": group, "set": set, "unset": deleted });
    announce(as_json, &object, &format!("Altered group {group}: {}.", done.join("; ")))
}
