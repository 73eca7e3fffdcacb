//! A topic's settings. They have Kafka's names where Kafka has one.

pub mod broker;
pub mod described;
mod edit;
mod given;
mod no_effect;
pub mod share;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use self::broker::BrokerSettings;
pub use self::edit::{Edit, Kind};
use self::given::{Given, LONG, quote};
pub use self::no_effect::NO_EFFECT;
use crate::base::limits::MAX_REQUEST_BYTES;
use crate::base::units::MIB;
use crate::format::batch::Rule;
use crate::storage::{Compaction, Lifecycle, Tiering};

const UNLIMITED: &str = "9223372036854775807";
pub const TAKES_DEAD_LETTERS: &str = "errors.deadletterqueue.group.enable";
pub const REMOTE: &str = "remote.storage.enable";
/// A local limit shrinks a topic's segments down to these, since only sealed ones can leave the disk.
const MIN_TIERED_BYTES: u64 = if cfg!(test) { 1 } else { 16 * MIB as u64 };
const MIN_TIERED_MS: i64 = 10_000;

/// Each setting's name, kind and default.
pub const SETTINGS: &[(&str, Kind, Option<&str>)] = &[
    ("cleanup.policy", Kind::List, Some("delete")),
    ("compression.gzip.level", Kind::Int, None),
    ("compression.lz4.level", Kind::Int, None),
    ("compression.type", Kind::Word, Some("producer")),
    ("compression.zstd.level", Kind::Int, None),
    ("delete.retention.ms", Kind::Long, Some("86400000")),
    (TAKES_DEAD_LETTERS, Kind::Flag, Some("false")),
    ("file.delete.delay.ms", Kind::Long, None),
    ("flush.messages", Kind::Long, None),
    ("flush.mode", Kind::Word, Some("sync")),
    ("flush.ms", Kind::Long, Some("10")),
    ("follower.replication.throttled.replicas", Kind::List, None),
    ("index.headers", Kind::List, Some("")),
    ("index.interval.bytes", Kind::Int, None),
    ("index.keys", Kind::Flag, Some("true")),
    ("internal.segment.bytes", Kind::Int, None),
    ("leader.replication.throttled.replicas", Kind::List, None),
    ("local.retention.bytes", Kind::Long, Some("-2")),
    ("local.retention.ms", Kind::Long, Some("-2")),
    ("max.compaction.lag.ms", Kind::Long, Some(UNLIMITED)),
    // A mebibyte, and the batch's offset and length.
    ("max.message.bytes", Kind::Int, Some("1048588")),
    ("message.downconversion.enable", Kind::Flag, None),
    ("message.format.version", Kind::Word, None),
    ("message.timestamp.after.max.ms", Kind::Long, Some(UNLIMITED)),
    ("message.timestamp.before.max.ms", Kind::Long, Some(UNLIMITED)),
    ("message.timestamp.difference.max.ms", Kind::Long, None),
    ("message.timestamp.type", Kind::Word, Some("CreateTime")),
    ("min.cleanable.dirty.ratio", Kind::Ratio, Some("0.5")),
    ("min.compaction.lag.ms", Kind::Long, Some("0")),
    ("min.insync.replicas", Kind::Int, Some("1")),
    ("partition.groups", Kind::Int, None),
    ("preallocate", Kind::Flag, None),
    ("remote.copy.lag.bytes", Kind::Long, None),
    ("remote.copy.lag.ms", Kind::Long, None),
    ("remote.log.copy.disable", Kind::Flag, Some("false")),
    ("remote.log.delete.on.disable", Kind::Flag, None),
    // Its default is the topic's own; see `Settings::is_remote_by_default`.
    (REMOTE, Kind::Flag, None),
    ("retention.bytes", Kind::Long, Some("-1")),
    ("retention.ms", Kind::Long, Some("604800000")),
    ("segment.bytes", Kind::Int, Some("1073741824")),
    ("segment.index.bytes", Kind::Int, None),
    ("segment.jitter.ms", Kind::Long, None),
    ("segment.ms", Kind::Long, Some("604800000")),
    ("unclean.leader.election.enable", Kind::Flag, None),
];

/// Kafka 3 takes any size from 14 bytes. A smaller one than this is rounded up.
const MIN_SEGMENT_BYTES: u64 = if cfg!(test) { 1 } else { MIB as u64 };
/// Kafka's default for `flush.ms` is "never". A log's timer cannot be moved once it is set, so a later
/// change to the setting would never take effect.
const LONGEST_FLUSH: Duration = Duration::from_secs(60);
/// The settings that are fixed when a topic is created.
pub const FIXED: [&str; 2] = ["flush.mode", "partition.groups"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub max_batch_bytes: usize,
    pub stamps_append_time: bool,
    segment_bytes: u64,
    pub is_async: bool,
    pub flush_within: Duration,
    pub groups: Option<u16>,
    pub min_in_sync: usize,
    pub index: Rule,
    pub takes_dead_letters: bool,
    /// The two parts of `cleanup.policy`.
    pub deletes: bool,
    pub compacts: bool,
    segment_ms: i64,
    retention_ms: Option<i64>,
    retention_bytes: Option<u64>,
    compaction: Compaction,
    max_lag_ms: i64,
    /// How far a record's time may be from the broker's. `None` is any distance.
    max_before_ms: Option<i64>,
    max_after_ms: Option<i64>,
    max_difference_ms: Option<i64>,
    /// The broker has a bucket.
    pub has_tier: bool,
    /// The broker is a member of a cluster.
    pub is_replicated: bool,
    is_remote: Option<bool>,
    pauses_uploads: bool,
    /// As given: -2 is the same as the whole retention, and -1 is no limit.
    local_ms: i64,
    local_bytes: i64,
}

impl Settings {
    /// Whether the setting of this name changes anything, on this topic and this broker.
    pub fn has_effect(&self, name: &str) -> bool {
        match name {
            "flush.ms" => self.is_async && !self.is_replicated,
            "flush.mode" => !self.is_replicated,
            "min.insync.replicas" => self.is_replicated,
            REMOTE | "remote.log.copy.disable" => self.has_tier,
            "local.retention.bytes" | "local.retention.ms" => self.is_tiered(),
            _ => !no_effect::has(name),
        }
    }

    /// The defaults, changed by `given`, whose values are rewritten in their plain form: what is
    /// stored is short however it was padded. The error names the setting and what it may be.
    pub fn parse(given: &mut BTreeMap<String, String>) -> Result<Self, String> {
        static DEFAULTS: LazyLock<Settings> = LazyLock::new(|| {
            let mut settings = Settings::default();
            for (name, default) in SETTINGS.iter().filter_map(|&(name, _, it)| Some((name, it?))) {
                settings.set(Given { name, value: &mut default.into() }).expect("it is valid");
            }
            settings
        });
        let mut settings = DEFAULTS.clone();
        for (name, value) in &mut *given {
            settings.set(Given { name, value })?;
        }
        if settings.compaction.min_lag_ms > settings.max_lag_ms {
            return Err("min.compaction.lag.ms must not exceed max.compaction.lag.ms".into());
        }
        if settings.is_remote == Some(true) {
            settings.check_remote(given)?;
        }
        // Kafka 3's one bound stands in for either of the two that have replaced it.
        settings.max_before_ms = settings.max_before_ms.or(settings.max_difference_ms);
        settings.max_after_ms = settings.max_after_ms.or(settings.max_difference_ms);
        Ok(settings)
    }

    /// Refuses only what Kafka would too, so that every topic of Kafka's can be copied. Kafka makes these
    /// checks only where a tier is asked for, and its defaults for the whole retention may not be ours.
    fn check_remote(&self, given: &BTreeMap<String, String>) -> Result<(), String> {
        if self.compacts {
            return Err(format!(
                "a compacted topic stays on the local disk; leave out {REMOTE}=true"
            ));
        }
        for (name, local, whole) in [
            ("retention.ms", self.local_ms, self.retention_ms),
            ("retention.bytes", self.local_bytes, self.retention_bytes.map(|it| it as i64)),
        ] {
            if given.contains_key(name) && whole.is_some_and(|whole| local == -1 || local > whole) {
                return Err(format!("local.{name} must not exceed {name}"));
            }
        }
        Ok(())
    }

    /// The value of `remote.storage.enable` for a topic that is not given one.
    pub fn is_remote_by_default(&self) -> bool {
        self.has_tier && !self.compacts
    }

    /// Whether its segments are uploaded.
    fn is_tiered(&self) -> bool {
        self.is_remote_by_default() && self.is_remote != Some(false) && !self.pauses_uploads
    }

    fn tiering(&self) -> Option<Tiering> {
        let local_ms = Some(self.local_ms).filter(|&ms| ms >= 0);
        self.is_tiered()
            .then_some(Tiering { local_ms, local_bytes: self.local_bytes.try_into().ok() })
    }

    /// The size of a segment in a log of so many partitions.
    pub fn segment_bytes(&self, partitions: usize) -> u64 {
        let local_bytes = self.tiering().and_then(|it| it.local_bytes).unwrap_or(u64::MAX);
        self.segment_bytes
            .min((local_bytes.saturating_mul(partitions as u64) / 4).max(MIN_TIERED_BYTES))
    }

    /// Refuses a change to what is fixed when a topic is created.
    pub fn may_follow(self, before: &Self) -> Result<Self, String> {
        let fixed = |it: &Self| (it.is_async, it.groups);
        let refusal = "flush.mode and partition.groups cannot change once the topic exists";
        if fixed(&self) == fixed(before) { Ok(self) } else { Err(refusal.into()) }
    }

    /// The times that a producer may give its records.
    pub fn allowed_times_ms(&self, now_ms: i64) -> RangeInclusive<i64> {
        let applies = |bound: Option<i64>| bound.filter(|_| !self.stamps_append_time);
        applies(self.max_before_ms).map_or(i64::MIN, |ms| now_ms.saturating_sub(ms))
            ..=applies(self.max_after_ms).map_or(i64::MAX, |ms| now_ms.saturating_add(ms))
    }

    pub fn lifecycle(&self) -> Lifecycle {
        // The longest lag is kept by sealing segments in time, and compacting each that is sealed.
        let is_hurried = self.compacts && self.max_lag_ms < i64::MAX;
        let dirty_ratio = if is_hurried { 0.0 } else { self.compaction.dirty_ratio };
        let local_ms = self.tiering().and_then(|it| it.local_ms).map(|ms| ms.max(MIN_TIERED_MS));
        let limit_ms = if is_hurried { self.max_lag_ms } else { local_ms.unwrap_or(i64::MAX) };
        Lifecycle {
            segment_ms: self.segment_ms.min(limit_ms),
            tiering: self.tiering(),
            is_backed_up: self.has_tier && self.is_remote != Some(false) && !self.pauses_uploads,
            retention_ms: self.retention_ms.filter(|_| self.deletes),
            retention_bytes: self.retention_bytes.filter(|_| self.deletes),
            compaction: self.compacts.then_some(Compaction { dirty_ratio, ..self.compaction }),
        }
    }

    fn set(&mut self, given: Given) -> Result<(), String> {
        match given.name {
            "max.compaction.lag.ms" => self.max_lag_ms = given.number(1..=LONG)? as i64,
            "min.compaction.lag.ms" => self.compaction.min_lag_ms = given.number(0..=LONG)? as i64,
            "cleanup.policy" => {
                [self.compacts, self.deletes] = given.some_of(["compact", "delete"])?
            }
            "delete.retention.ms" => self.compaction.tombstone_ms = given.number(0..=LONG)? as i64,
            "min.cleanable.dirty.ratio" => self.compaction.dirty_ratio = given.ratio()?,
            "retention.bytes" => {
                self.retention_bytes = given.limit(i64::MIN)?.map(|bytes| bytes as u64)
            }
            "retention.ms" => self.retention_ms = given.limit(-1)?,
            REMOTE => self.is_remote = Some(given.flag()?),
            "remote.log.copy.disable" => self.pauses_uploads = given.flag()?,
            "local.retention.bytes" => self.local_bytes = given.local_limit()?,
            "local.retention.ms" => self.local_ms = given.local_limit()?,
            "segment.ms" => self.segment_ms = given.number(1..=LONG)? as i64,
            "flush.mode" => self.is_async = given.one_of(&["sync", "async"])? == 1,
            "flush.ms" => {
                self.flush_within =
                    LONGEST_FLUSH.min(Duration::from_millis(given.number(0..=LONG)?))
            }
            "index.headers" => {
                let names = given.header_names()?;
                self.index.headers = (!names.is_empty()).then(|| names.into())
            }
            TAKES_DEAD_LETTERS => self.takes_dead_letters = given.flag()?,
            "index.keys" => self.index.keys = given.flag()?,
            "max.message.bytes" => {
                self.max_batch_bytes =
                    MAX_REQUEST_BYTES.min(given.number(0..=i32::MAX as u64)? as usize)
            }
            "message.timestamp.after.max.ms" => self.max_after_ms = given.bound()?,
            "message.timestamp.before.max.ms" => self.max_before_ms = given.bound()?,
            "message.timestamp.difference.max.ms" => self.max_difference_ms = given.bound()?,
            "message.timestamp.type" => {
                self.stamps_append_time = given.one_of(&["CreateTime", "LogAppendTime"])? == 1
            }
            "min.insync.replicas" => self.min_in_sync = given.signed(1..=i32::MAX.into())? as usize,
            "partition.groups" => self.groups = Some(given.number(1..=1024)? as u16),
            "segment.bytes" => {
                self.segment_bytes = given.number(14..=i32::MAX as u64)?.max(MIN_SEGMENT_BYTES)
            }
            name => return no_effect::check(given).unwrap_or_else(|| Err(unknown(name))),
        }
        Ok(())
    }
}

/// Applies `edits` to the settings that were `given`. What comes of it has yet to be parsed.
pub fn edit(
    given: &mut BTreeMap<String, String>,
    edits: Vec<(String, Edit)>,
    defaults: &BrokerSettings,
) -> Result<(), String> {
    for (name, edit) in edits {
        let known = SETTINGS.iter().find(|it| it.0 == name);
        let of_broker = BrokerSettings::name_for(&name).and_then(|it| defaults.given(it).next());
        let default = of_broker.map(|it| it.1).or_else(|| known?.2).unwrap_or_default();
        let before = given.remove(&name).unwrap_or_else(|| default.into());
        // MirrorMaker deletes every setting that its source leaves at the default, known here or not.
        match known {
            Some(&(_, kind, _)) => {
                given.extend(edit.apply(&name, kind, &before)?.map(|it| (name, it)))
            }
            None if matches!(edit, Edit::Delete) => {}
            None => return Err(unknown(&name)),
        }
    }
    Ok(())
}

/// Puts back the fixed settings that a change has left out. A tool that copies a topic's settings from
/// Kafka leaves out whatever Kafka does not have.
pub fn keep_fixed(given: &mut BTreeMap<String, String>, before: &BTreeMap<String, String>) {
    let is_default =
        |name: &str, value: &str| SETTINGS.iter().any(|it| (it.0, it.2) == (name, Some(value)));
    for (name, value) in FIXED.iter().filter_map(|&name| before.get_key_value(name)) {
        if !is_default(name, value) {
            given.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
}

fn unknown(name: &str) -> String {
    let names = SETTINGS.iter().map(|it| it.0).filter(|name| !no_effect::has(name));
    let names = Vec::from_iter(names).join(", ");
    format!(
        "{} is not a topic setting of Kafka's or keelmq's; those with an effect are {names}",
        quote(name)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, value: &str) -> Result<Settings, String> {
        Settings::parse(&mut [(name.into(), value.into())].into())
    }

    #[test]
    fn a_value_may_have_spaces_and_any_letter_case() {
        assert!(parse("flush.mode", " Async\r").unwrap().is_async);
        assert_eq!(parse("flush.ms", "25 ").unwrap().flush_within, Duration::from_millis(25));
    }

    #[test]
    fn the_cleanup_policy_decides_which_settings_apply() {
        let lifecycle = |policy| parse("cleanup.policy", policy).unwrap().lifecycle();
        let applies = |it: Lifecycle| (it.retention_ms.is_some(), it.compaction.is_some());
        assert_eq!(
            ["delete", "Compact", " delete , compact", " "].map(lifecycle).map(applies),
            [(true, false), (false, true), (true, true), (false, false)]
        );
        assert_eq!(parse("retention.ms", "-1").unwrap().lifecycle().retention_ms, None);
        for (name, value) in [
            ("cleanup.policy", "none"),
            ("retention.ms", "-2"),
            ("min.insync.replicas", "0"),
            ("leader.replication.throttled.replicas", "*,0:1"),
            ("segment.ms", "0"),
            ("min.cleanable.dirty.ratio", "NaN"),
        ] {
            assert!(parse(name, value).unwrap_err().starts_with(name));
        }
    }

    #[test]
    fn the_bounds_on_a_time_are_inclusive_and_do_not_overflow() {
        let allowed = |name, value| parse(name, value).unwrap().allowed_times_ms(100);
        let (before, after) = ("message.timestamp.before.max.ms", "message.timestamp.after.max.ms");
        assert_eq!(allowed(before, "30"), 70..=i64::MAX);
        assert_eq!(allowed(after, "0"), i64::MIN..=100);
        assert_eq!(allowed(before, UNLIMITED), i64::MIN..=i64::MAX);
        assert_eq!(allowed(after, "9223372036854775806"), i64::MIN..=i64::MAX);
        assert_eq!(allowed("message.timestamp.difference.max.ms", "30"), 70..=130);
        assert!(parse(after, "-1").is_err());
    }

    #[test]
    fn uploads_stop_when_copying_is_disabled_and_no_flush_waits_for_ever() {
        let is_uploaded = |value| {
            let settings = parse("remote.log.copy.disable", value).unwrap();
            Settings { has_tier: true, ..settings }.lifecycle().tiering.is_some()
        };
        assert_eq!(["false", "true"].map(is_uploaded), [true, false]);
        assert_eq!(parse("flush.ms", UNLIMITED).unwrap().flush_within, LONGEST_FLUSH);
    }

    #[test]
    fn a_refusal_names_the_setting_and_its_choices() {
        assert_eq!(
            parse("flush.mode", "fast").unwrap_err(),
            r#"flush.mode must be sync or async, not "fast""#
        );
        assert!(parse("retention", "1").unwrap_err().contains("retention.bytes, retention.ms"));
    }

    #[test]
    fn a_refusal_is_short_however_long_the_setting() {
        let long = "\u{1}é".repeat(10_000);
        for refusal in [parse("flush.ms", &long), parse("flush.mode", &long), parse(&long, "1")] {
            assert!(refusal.unwrap_err().len() < 1000);
        }
    }
}
