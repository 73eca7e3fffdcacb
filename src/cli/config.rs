//! `keelmq config`: the settings and log levels of running brokers.

use serde_json::json;

use super::broker::BrokerArgs;
use super::confirm::Caution;
use super::setting::{hasty_retention, parse_setting};
use super::table::Table;
use super::text::{announce, counted, deed, report, warn};
use super::{Outcome, json};
use crate::base::log_level::LogLevel;
use crate::client::{Cluster, Resource, Source};
use crate::meta::{BrokerSettings, OFFSETS_RETENTION};

const RETENTION: [&str; 4] =
    ["log.cleanup.policy", "log.retention.bytes", "log.retention.ms", OFFSETS_RETENTION];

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
    /// List the settings that a flag or a client has given
    List {
        /// Include those that have their defaults
        #[arg(long)]
        all: bool,
    },
    /// Change settings on all nodes. The change lasts, and goes before `keelmq serve`'s flags
    Set {
        /// Such as log.retention.ms=30d. A topic's setting, such as retention.ms, stands for its default
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = parse_setting)]
        settings: Vec<(String, String)>,
        #[command(flatten)]
        caution: Caution,
    },
    /// Undo `set`, so that the flag or the default counts again
    Unset {
        /// The settings' names
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        caution: Caution,
    },
    /// Set how much each running node logs, until it stops
    LogLevel {
        /// error, warn, info, debug (each refused request) or trace (each request)
        level: LogLevel,
        /// root, requests or audit
        #[arg(long, default_value = "root")]
        logger: String,
    },
}

pub fn run(Args { action, json, broker }: Args) -> Outcome {
    let cluster = &mut broker.connect()?;
    match action {
        Action::List { all } => list(cluster, all, json),
        Action::Set { settings, caution } => {
            let set = settings.into_iter().map(|(name, value)| (brokers_name(name), value));
            alter(cluster, &Vec::from_iter(set), &[], caution, json)
        }
        Action::Unset { names, caution } => {
            let names = Vec::from_iter(names.into_iter().map(brokers_name));
            alter(cluster, &[], &names, caution, json)
        }
        Action::LogLevel { level, logger } => set_level(cluster, logger, level.name(), json),
    }
}

fn brokers_name(name: String) -> String {
    BrokerSettings::name_for(&name).map_or(name, String::from)
}

fn list(cluster: &mut Cluster, all: bool, as_json: bool) -> Outcome {
    let node = cluster.controller_id()?;
    let mut settings = cluster.settings(Resource::Broker(node))?;
    settings.retain(|it| all || it.source != Source::Default);
    report(|out| {
        if as_json {
            return settings.iter().try_for_each(|it| json::write_line(out, it));
        }
        let mut table = Table::new(["SETTING", "VALUE", "SOURCE", "HAS EFFECT"]);
        for it in &settings {
            let has_effect = if it.has_effect { "yes" } else { "no" };
            table.push([
                (&it.name).into(),
                it.value.as_ref().into(),
                it.source.name().into(),
                has_effect.into(),
            ]);
        }
        table.write(out)
    })
}

fn alter(
    cluster: &mut Cluster,
    set: &[(String, String)],
    unset: &[String],
    caution: Caution,
    as_json: bool,
) -> Outcome {
    cluster.ask_to_alter(Resource::Brokers, set, unset, true)?;
    let (node, of_all) = (cluster.controller_id()?, cluster.settings(Resource::Brokers)?);
    let names = Vec::from_iter(set.iter().map(|it| &it.0).chain(unset).cloned());
    // A value for one broker would go before the new one.
    let of_one =
        cluster.settings(Resource::Broker(node))?.into_iter().filter(|it| it.is_of_one_broker);
    let of_one = Vec::from_iter(of_one.map(|it| it.name).filter(|it| names.contains(it)));
    if let Some(name) = unset
        .iter()
        .find(|&name| of_all.iter().all(|it| it.name != *name) && !of_one.contains(name))
    {
        return Err(format!("{name} has not been set while the broker ran").into());
    }
    let deleting =
        Vec::from_iter(names.iter().map(String::as_str).filter(|it| RETENTION.contains(it)));
    if !deleting.is_empty() {
        let haste = hasty_retention(set.iter().map(|(name, value)| (name, value)))
            .map(|it| format!(": {it}"));
        let loss = format!(
            "Changing {} may delete what existing topics or groups hold{}.",
            deleting.join(" and "),
            haste.unwrap_or_default()
        );
        if caution.would_ask() { caution.confirm(&loss)? } else { warn(&loss) }
    }
    if !caution.dry_run {
        cluster.alter_settings(Resource::Brokers, set, unset)?;
        if !of_one.is_empty() {
            cluster.alter_settings(Resource::Broker(node), &[], &of_one)?;
        }
    }
    let changes =
        set.iter().map(|(name, value)| format!("{name}={value}")).chain(unset.iter().cloned());
    let verb = if set.is_empty() {
        deed(caution.dry_run, "unset", "Unset")
    } else {
        deed(caution.dry_run, "set", "Set")
    };
    let sentence = format!("{verb} {} for all brokers.", Vec::from_iter(changes).join(", "));
    let set =
        serde_json::Map::from_iter(set.iter().map(|(name, it)| (name.clone(), it.as_str().into())));
    announce(as_json, &json!({ "set": set, "unset": unset, "dry_run": caution.dry_run }), &sentence)
}

fn set_level(cluster: &mut Cluster, logger: String, level: &str, as_json: bool) -> Outcome {
    let (mut nodes, mut failure) = (cluster.listed_brokers()?, None);
    // An outage is when the log is wanted, so a node that is away does not stop the others.
    nodes.retain(|&node| {
        let set = [(logger.clone(), level.into())];
        cluster
            .alter_settings(Resource::Loggers(node), &set, &[])
            .map_err(|it| failure = Some(it))
            .is_ok()
    });
    match failure {
        Some(error) if nodes.is_empty() => return Err(error.into()),
        failure => failure.iter().for_each(|it| warn(&it.to_string())),
    }
    let sentence =
        format!("Set logger {logger} to {level} on {}.", counted(nodes.len() as u64, "node"));
    announce(as_json, &json!({ "logger": logger, "level": level, "nodes": nodes }), &sentence)
}
