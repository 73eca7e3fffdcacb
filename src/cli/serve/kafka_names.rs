//! Where to look for what one of Kafka's broker settings does.

use crate::meta::TOPIC_DEFAULTS;

/// The starts of Kafka's names, each with what takes their place.
const POINTERS: &[(&str, &str)] = &[
    ("advertised.listeners", "advertise"),
    ("allow.everyone.if.no.acl.found", "allow-anonymous, or an ACL for '*'"),
    ("authorizer.", "listen, with a scheme that authenticates, which turns the ACLs on"),
    ("auto.create.topics.enable", "no-auto-create"),
    ("broker.rack", "rack"),
    ("connections.max.idle.ms", "connections-max-idle"),
    ("controller.", "peer-listen and join"),
    ("inter.broker.", "peer-listen"),
    ("listener", "listen"),
    ("log.dir", "data-dir"),
    ("log.retention.hours", "topic-default = [\"retention.ms=…\"]"),
    ("log.retention.minutes", "topic-default = [\"retention.ms=…\"]"),
    ("log.roll.hours", "topic-default = [\"segment.ms=…\"]"),
    ("num.io.threads", "cpus"),
    ("num.network.threads", "cpus"),
    ("num.partitions", "default-partitions"),
    ("offsets.retention.minutes", "offsets-retention"),
    ("remote.log.", "tier"),
    ("sasl.", "listen, with the scheme sasl_ssl"),
    ("ssl.client.auth", "listen, with the scheme mtls, and tls-client-ca"),
    ("ssl.keystore", "tls-cert and tls-key"),
    ("ssl.key.", "tls-key"),
    ("ssl.truststore", "tls-client-ca"),
    ("super.users", "admin"),
    ("transaction.max.timeout.ms", "transaction-max-timeout"),
];

/// The starts of those that need nothing in their place.
const UNNEEDED: &[&str] = &[
    "broker.",
    "default.replication.",
    "delete.topic.",
    "group.",
    "log.",
    "node.id",
    "num.",
    "offsets.",
    "process.roles",
    "replica.",
    "share.",
    "socket.",
    "ssl.",
    "transaction.",
    "zookeeper.",
];

/// `None` unless the name is Kafka's. It may be spelled as a variable or a flag is.
pub fn pointer(name: &str) -> Option<String> {
    let name = name.to_lowercase().replace(['_', '-'], ".");
    let of_topic = TOPIC_DEFAULTS
        .iter()
        .find(|it| it.0 == name || it.1 == name)
        .map(|it| format!("topic-default = [\"{}=…\"]", it.1));
    match of_topic
        .or_else(|| POINTERS.iter().find(|it| name.starts_with(it.0)).map(|it| it.1.into()))
    {
        Some(own) => Some(format!("{name} is Kafka's name; here it is {own}")),
        None if ["log.level", "log.format"]
            .iter()
            .any(|it| strsim::damerau_levenshtein(it, &name) <= 2) =>
        {
            None
        }
        None => UNNEEDED.iter().any(|it| name.starts_with(it)).then(|| {
            format!("{name} is a setting of Kafka's that keelmq does not have; leave it out")
        }),
    }
}
