//! `keelmq quota`: set, list and remove quotas.

use serde_json::{Map, Value, json};

use super::broker::BrokerArgs;
use super::table::Table;
use super::text::{announce, parse_pair, printable, report};
use super::{Outcome, json};
use crate::base::units::{format_bytes, parse_bytes};
use crate::client::Cluster;
use crate::quota::{Entity, Key, Limit, Name, Rate};

const DEFAULT: &str = "<default>";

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
    /// Set quotas, and leave the others as they are
    Set {
        #[command(flatten)]
        whom: Whom,
        /// Such as producer_byte_rate=10MiB. The others are consumer_byte_rate, request_percentage,
        /// controller_mutation_rate, connection_creation_rate, max_connections, max_partitions,
        /// max_groups and max_stored_bytes
        #[arg(value_name = "QUOTA=VALUE", required = true, value_parser = parse_quota)]
        quotas: Vec<(Key, f64)>,
    },
    /// List the quotas that are set
    List,
    /// Remove quotas
    Remove {
        #[command(flatten)]
        whom: Whom,
        /// The quotas to remove [default: all]
        #[arg(value_name = "QUOTA", value_parser = parse_key)]
        quotas: Vec<Key>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Whom {
    /// For this user
    #[arg(long, value_name = "NAME")]
    for_user: Option<String>,
    /// For each user that has no quota of its own
    #[arg(long, conflicts_with = "for_user")]
    each_user: bool,
    /// For the clients with this client.id, or with a user for only that user's
    #[arg(long, value_name = "ID")]
    for_client: Option<String>,
    /// For each client.id that has no quota of its own
    #[arg(long, conflicts_with = "for_client")]
    each_client: bool,
    /// For the connections from this IP address
    #[arg(long, value_name = "ADDRESS")]
    for_ip: Option<String>,
    /// For each IP address that has no quota of its own
    #[arg(long, conflicts_with = "for_ip")]
    each_ip: bool,
}

impl Whom {
    fn entity(&self) -> Result<Entity, String> {
        let parts = [
            (Entity::USER, &self.for_user, self.each_user),
            (Entity::CLIENT_ID, &self.for_client, self.each_client),
            (Entity::IP, &self.for_ip, self.each_ip),
        ];
        let given = parts.into_iter().filter(|(_, name, is_default)| name.is_some() || *is_default);
        Entity::from_parts(given.map(|(kind, name, _)| (kind, name.as_deref())))
    }
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    match &args.action {
        Action::Set { whom, quotas } => {
            let edits = Vec::from_iter(quotas.iter().map(|&(key, value)| (key, Some(value))));
            let entity = whom.entity()?;
            alter(&mut cluster, &entity, &edits, args.json)?;
            if let Entity::Client { user: Some(Name::Given(user)), .. } = &entity {
                super::user::warn_if_unknown(&mut cluster, Some(user));
            }
            Ok(())
        }
        Action::Remove { whom, quotas } => remove(&mut cluster, &whom.entity()?, quotas, args.json),
        Action::List => list(&mut cluster, args.json),
    }
}

fn remove(cluster: &mut Cluster, entity: &Entity, keys: &[Key], as_json: bool) -> Outcome {
    let set = Vec::from_iter(values_of(cluster, entity)?.iter().filter_map(|it| Key::named(&it.0)));
    if let Some(missing) = keys.iter().find(|key| !set.contains(key)) {
        return Err(format!("{missing} is not set for {}", describe(entity)).into());
    } else if set.is_empty() {
        return Err(format!("no quota is set for {}", describe(entity)).into());
    }
    let removed = set.into_iter().filter(|key| keys.is_empty() || keys.contains(key));
    alter(cluster, entity, &Vec::from_iter(removed.map(|key| (key, None))), as_json)
}

fn alter(
    cluster: &mut Cluster,
    entity: &Entity,
    edits: &[(Key, Option<f64>)],
    as_json: bool,
) -> Outcome {
    cluster.alter_quotas(entity, edits)?;
    let values = values_of(cluster, entity)?;
    let shown = values.iter().map(|(key, value)| format!("{key}={}", show(key, *value)));
    let shown = if values.is_empty() { "none".into() } else { Vec::from_iter(shown).join(", ") };
    let sentence = format!("Quotas for {}: {shown}.", describe(entity));
    announce(as_json, &object(entity, &values), &sentence)
}

fn values_of(
    cluster: &mut Cluster,
    entity: &Entity,
) -> Result<Vec<(String, f64)>, Box<dyn std::error::Error>> {
    Ok(cluster.quotas()?.into_iter().find(|it| it.0 == *entity).map(|it| it.1).unwrap_or_default())
}

fn list(cluster: &mut Cluster, as_json: bool) -> Outcome {
    let all = cluster.quotas()?;
    report(|out| {
        if as_json {
            return all.iter().try_for_each(|it| json::write_line(out, &object(&it.0, &it.1)));
        }
        let mut table = Table::new(["USER", "CLIENT ID", "IP", "QUOTA", "VALUE"]);
        for (entity, values) in &all {
            let parts = entity.parts();
            let name = |kind| {
                let part = parts.iter().find(|it| it.0 == kind);
                part.map(|(_, name)| name.as_deref().unwrap_or(DEFAULT)).into()
            };
            for (key, value) in values {
                let [user, client_id, ip] = Entity::KINDS.map(name);
                table.push([user, client_id, ip, key.into(), (&show(key, *value)).into()]);
            }
        }
        table.write(out)
    })
}

/// The name of a default is null.
fn object(entity: &Entity, values: &[(String, f64)]) -> Value {
    let parts =
        entity.parts().into_iter().map(|(kind, name)| (kind.replace('-', "_"), name.into()));
    let values = values.iter().map(|&(ref key, value)| {
        (key.clone(), if value.fract() == 0.0 { json!(value as u64) } else { json!(value) })
    });
    json!({ "entity": Map::from_iter(parts), "quotas": Map::from_iter(values) })
}

fn describe(entity: &Entity) -> String {
    let parts = entity.parts().into_iter().map(|(kind, name)| match name {
        Some(name) => format!("{kind} {}", printable(name.as_bytes())),
        None => format!("each {kind}"),
    });
    Vec::from_iter(parts).join(" with ")
}

fn show(key: &str, value: f64) -> String {
    if Key::named(key).is_some_and(counts_bytes) {
        format_bytes(value as u64)
    } else {
        value.to_string()
    }
}

fn counts_bytes(key: Key) -> bool {
    matches!(
        key,
        Key::Rate(Rate::ProducedBytes | Rate::FetchedBytes) | Key::Limit(Limit::StoredBytes)
    )
}

fn parse_key(text: &str) -> Result<Key, String> {
    Key::named(&text.to_ascii_lowercase().replace(['-', '.'], "_")).ok_or_else(|| {
        format!("the quotas are {}", Vec::from_iter(Key::all().map(Key::name)).join(", "))
    })
}

fn parse_quota(text: &str) -> Result<(Key, f64), String> {
    let (name, value) = parse_pair(text)?;
    let key = parse_key(&name)?;
    let value = match counts_bytes(key) {
        true => parse_bytes(&value)? as f64,
        false => value.parse().map_err(|_| format!("{key} is a number"))?,
    };
    Ok((key, value))
}
