//! The broker's settings that can change while it runs, by Kafka's names. Most are the default of a topic's setting.
//!
//! A value comes from the first [`Level`] that has one, or else is built in.

use std::collections::BTreeMap;

use super::edit::{Edit, Kind};
use super::given::{Given, LONG, quote};
use super::{SETTINGS, Settings, no_effect};
use crate::base::ids::NodeId;
use crate::format::metadata::{DynamicSettings, GivenSettings};

pub const TRANSACTION_TIMEOUT_LIMIT: &str = "transaction.max.timeout.ms";
pub const OFFSETS_RETENTION: &str = "offsets.retention.minutes";

/// Each with the topic's setting whose default it is.
pub const TOPIC_DEFAULTS: &[(&str, &str)] = &[
    ("compression.gzip.level", "compression.gzip.level"),
    ("compression.lz4.level", "compression.lz4.level"),
    ("compression.type", "compression.type"),
    ("compression.zstd.level", "compression.zstd.level"),
    ("log.cleaner.delete.retention.ms", "delete.retention.ms"),
    ("log.cleaner.max.compaction.lag.ms", "max.compaction.lag.ms"),
    ("log.cleaner.min.cleanable.ratio", "min.cleanable.dirty.ratio"),
    ("log.cleaner.min.compaction.lag.ms", "min.compaction.lag.ms"),
    ("log.cleanup.policy", "cleanup.policy"),
    ("log.flush.interval.messages", "flush.messages"),
    ("log.flush.interval.ms", "flush.ms"),
    ("log.index.headers", "index.headers"),
    ("log.index.interval.bytes", "index.interval.bytes"),
    ("log.index.keys", "index.keys"),
    ("log.index.size.max.bytes", "segment.index.bytes"),
    ("log.local.retention.bytes", "local.retention.bytes"),
    ("log.local.retention.ms", "local.retention.ms"),
    ("log.message.timestamp.after.max.ms", "message.timestamp.after.max.ms"),
    ("log.message.timestamp.before.max.ms", "message.timestamp.before.max.ms"),
    ("log.message.timestamp.type", "message.timestamp.type"),
    ("log.preallocate", "preallocate"),
    ("log.retention.bytes", "retention.bytes"),
    ("log.retention.ms", "retention.ms"),
    ("log.roll.jitter.ms", "segment.jitter.ms"),
    ("log.roll.ms", "segment.ms"),
    ("log.segment.bytes", "segment.bytes"),
    ("log.segment.delete.delay.ms", "file.delete.delay.ms"),
    ("message.max.bytes", "max.message.bytes"),
    ("min.insync.replicas", "min.insync.replicas"),
    ("unclean.leader.election.enable", "unclean.leader.election.enable"),
];

/// Each with its default.
const OWN: [(&str, &str); 2] =
    [(OFFSETS_RETENTION, "10080"), (TRANSACTION_TIMEOUT_LIMIT, "900000")];

/// They tune what keelmq does not have. Each is a number.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A client has set it for this broker, or for all.
    Node,
    Cluster,
    /// By the flags, variables or file of `keelmq serve`; in a cluster, of all members.
    Configured,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerSettings {
    node: NodeId,
    configured: GivenSettings,
    dynamic: DynamicSettings,
}

impl Default for BrokerSettings {
    fn default() -> Self {
        Self {
            node: NodeId::FIRST,
            configured: BTreeMap::new(),
            dynamic: DynamicSettings::default(),
        }
    }
}

impl BrokerSettings {
    /// The error names a setting and what it may be.
    pub fn new(
        node: NodeId,
        mut configured: GivenSettings,
        mut dynamic: DynamicSettings,
    ) -> Result<Self, String> {
        let levels =
            [&mut configured, &mut dynamic.cluster].into_iter().chain(dynamic.nodes.values_mut());
        levels.flatten().try_for_each(|(name, value)| Self::check(name, value))?;
        dynamic.nodes.retain(|_, it| !it.is_empty());
        Ok(Self { node, configured, dynamic })
    }

    /// Rewrites the value in its plain form.
    pub fn check(name: &str, value: &mut String) -> Result<(), String> {
        let given = Given { name, value };
        match topic_setting(name) {
            Some(of_topic) => {
                let checked = Settings::default().set(Given { name: of_topic, value: given.value });
                checked.map_err(|it| it.replacen(of_topic, name, 1))
            }
            None if OWN.iter().any(|it| it.0 == name) => {
                given.number(1..=i32::MAX as u64).map(drop)
            }
            None if WITHOUT_EFFECT.contains(&name) => given.number(0..=LONG).map(drop),
            None if name.starts_with("log.retention.") => Err(format!(
                "{} cannot be set; give log.retention.ms or log.retention.bytes",
                quote(name)
            )),
            None => Err(format!(
                "{} is not a setting that can change while the broker runs; see keelmq config list --all, and keelmq serve --help",
                quote(name)
            )),
        }
    }

    /// Each one's name, its kind, and the value that is built in.
    pub fn all() -> impl Iterator<Item = (&'static str, Kind, Option<&'static str>)> {
        let of_topics = TOPIC_DEFAULTS.iter().filter_map(|&(name, of_topic)| {
            SETTINGS
                .iter()
                .find(|it| it.0 == of_topic)
                .map(|&(_, kind, default)| (name, kind, default))
        });
        let own = OWN.map(|(name, default)| (name, Kind::Int, Some(default)));
        of_topics.chain(own).chain(WITHOUT_EFFECT.map(|name| (name, Kind::Long, None)))
    }

    /// The name of the one that is the default of a topic's setting.
    pub fn name_for(topic_setting: &str) -> Option<&'static str> {
        TOPIC_DEFAULTS.iter().find(|it| it.1 == topic_setting).map(|it| it.0)
    }

    pub fn has_effect(name: &str) -> bool {
        !WITHOUT_EFFECT.contains(&name) && !topic_setting(name).is_some_and(no_effect::has)
    }

    pub fn configured(&self) -> &GivenSettings {
        &self.configured
    }

    pub fn dynamic(&self) -> &DynamicSettings {
        &self.dynamic
    }

    /// Every value that it has been given. The first counts.
    pub fn given(&self, name: &str) -> impl Iterator<Item = (Level, &str)> {
        let levels = [
            (Level::Node, self.dynamic.nodes.get(&self.node)),
            (Level::Cluster, Some(&self.dynamic.cluster)),
            (Level::Configured, Some(&self.configured)),
        ];
        levels.map(|(level, given)| Some((level, given?.get(name)?.as_str()))).into_iter().flatten()
    }

    pub fn max_transaction_timeout_ms(&self) -> i64 {
        self.number(TRANSACTION_TIMEOUT_LIMIT)
    }

    pub fn offsets_retention_ms(&self) -> i64 {
        self.number(OFFSETS_RETENTION) * 60_000
    }

    fn number(&self, name: &str) -> i64 {
        let default = || OWN.iter().find(|it| it.0 == name).map(|it| it.1);
        let value = self.given(name).next().map(|it| it.1).or_else(default);
        value.and_then(|it| it.parse().ok()).expect("it has been checked")
    }

    /// Checks a topic's settings together with the defaults that it would take.
    pub(in crate::meta) fn check_with(&self, given: &GivenSettings) -> Result<(), String> {
        let defaults = TOPIC_DEFAULTS.iter().filter_map(|&(name, of_topic)| {
            Some((of_topic.into(), self.given(name).next()?.1.into()))
        });
        Settings::parse(&mut defaults.chain(given.clone()).collect()).map(drop)
    }

    /// Gives a topic's `settings` the defaults for those that it has not been `given`.
    pub(in crate::meta) fn fill(&self, settings: &mut Settings, given: &GivenSettings) {
        for &(name, of_topic) in TOPIC_DEFAULTS {
            if let Some((_, value)) =
                self.given(name).next().filter(|_| !given.contains_key(of_topic))
            {
                settings
                    .set(Given { name: of_topic, value: &mut value.into() })
                    .expect("it has been checked");
            }
        }
    }

    /// With the settings of one broker changed, or else those of all. If it `replaces` them, the others are deleted.
    pub(in crate::meta) fn edited(
        &self,
        node: Option<NodeId>,
        edits: Vec<(String, Edit)>,
        replaces: bool,
    ) -> Result<Self, String> {
        let mut dynamic = self.dynamic.clone();
        let given = match node {
            Some(node) => dynamic.nodes.entry(node).or_default(),
            None => &mut dynamic.cluster,
        };
        given.retain(|_, _| !replaces);
        for (name, edit) in edits {
            let known = Self::all().find(|it| it.0 == name);
            let before = given.remove(&name).or_else(|| Some(known?.2?.into())).unwrap_or_default();
            let after = edit.apply(&name, known.map_or(Kind::Word, |it| it.1), &before)?;
            given.extend(after.map(|it| (name, it)));
        }
        Self::new(self.node, self.configured.clone(), dynamic)
    }

    /// After a start with these flags. One that is left out stays if the built-in value would delete more.
    pub fn with_configured(&self, mut flags: GivenSettings) -> Result<Self, String> {
        for (name, value) in self.configured.iter().filter(|(name, it)| keeps_more(name, it)) {
            flags.entry(name.clone()).or_insert_with(|| value.clone());
        }
        Self::new(self.node, flags, self.dynamic.clone())
    }

    /// A phrase for each setting whose value is another `after`.
    pub fn changes(&self, after: &Self) -> impl Iterator<Item = String> {
        Self::all().filter_map(move |(name, _, default)| {
            let [old, new] = [self, after]
                .map(|it| it.given(name).next().map(|it| it.1).or(default).unwrap_or("nothing"));
            (old != new).then(|| format!("{name} has changed from {old} to {new}"))
        })
    }

    pub(in crate::meta) fn with_dynamic(&self, dynamic: DynamicSettings) -> Result<Self, String> {
        Self::new(self.node, self.configured.clone(), dynamic)
    }
}

fn topic_setting(name: &str) -> Option<&'static str> {
    TOPIC_DEFAULTS.iter().find(|it| it.0 == name).map(|it| it.1)
}

/// Whether a value keeps messages or offsets that the built-in one would delete.
fn keeps_more(name: &str, value: &str) -> bool {
    let number = |text: &str| text.parse::<i64>().ok();
    match name {
        "log.cleanup.policy" => value == "compact",
        "log.retention.ms"
        | "log.cleaner.delete.retention.ms"
        | "log.cleaner.min.compaction.lag.ms"
        | OFFSETS_RETENTION => {
            let built_in = BrokerSettings::all().find(|it| it.0 == name).and_then(|it| it.2);
            number(value) == Some(-1) || number(value) > built_in.and_then(number)
        }
        _ => false,
    }
}
