//! Changes to the broker's own settings. Those that tune what keelmq does not have are checked and
//! dropped, so that scripts written for Kafka run. Setting any other would change what clients see, and
//! is refused by name.

use kafka_protocol::ResponseError as Code;

use crate::kafka::error::Refusal;
use crate::kafka::identity::is_own_id;
use crate::meta::{Alteration, Edit};
use crate::net::Context;

/// The broker's settings that are the default of a topic's, each with that one.
pub const TOPIC_DEFAULTS: [(&str, &str); 7] = [
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.message.timestamp.type", "message.timestamp.type"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
    ("log.segment.bytes", "segment.bytes"),
    ("message.max.bytes", "max.message.bytes"),
    ("min.insync.replicas", "min.insync.replicas"),
];

/// Each is a number.
const WITHOUT_EFFECT: [&str; 10] = [
    "background.threads",
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    "log.cleaner.threads",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.fetchers",
    "replica.alter.log.dirs.io.max.bytes.per.second",
    "sasl.kerberos.min.time.before.relogin",
];

/// An empty `node` stands for all brokers.
pub fn check(node: &str, alteration: Alteration, context: &Context) -> Result<(), Refusal> {
    if !node.is_empty() && !is_own_id(node, context) {
        return Err(Refusal::new(
            Code::InvalidRequest,
            format!("this broker is {}", context.catalog.own_node()),
        ));
    }
    let edits = match alteration {
        Alteration::Settings(given) => {
            given.into_iter().map(|(name, value)| (name, Edit::Set(value))).collect()
        }
        Alteration::Edits(edits) => edits,
        Alteration::Partitions(..) => {
            return Err(Refusal::new(Code::InvalidRequest, "only a topic has partitions"));
        }
    };
    edits.into_iter().try_for_each(|(name, edit)| {
        check_edit(&name, edit)
            .map_err(|problem| Refusal::new(Code::InvalidConfig, format!("{name:.64} {problem}")))
    })
}

fn check_edit(name: &str, edit: Edit) -> Result<(), String> {
    match edit {
        // No setting has a value that could be deleted.
        Edit::Delete => Ok(()),
        _ if !WITHOUT_EFFECT.contains(&name) => {
            Err(match TOPIC_DEFAULTS.iter().find(|it| it.0 == name) {
                Some((_, of_topic)) => {
                    format!("cannot be altered on the broker; set {of_topic} on each topic")
                }
                None => "is not a broker setting that can be altered here; see keelmq serve --help"
                    .into(),
            })
        }
        Edit::Set(value) if value.trim().parse::<u64>().is_err() => Err("must be a number".into()),
        Edit::Set(_) => Ok(()),
        Edit::Append(_) | Edit::Subtract(_) => Err("is not a list".into()),
    }
}
