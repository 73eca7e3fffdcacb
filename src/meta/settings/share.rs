//! A share group's settings. They have Kafka's names where Kafka has one.

use std::collections::BTreeMap;
use std::time::Duration;

use super::edit::{Edit, Kind};
use super::given::{Given, quote};
use crate::format::metadata::is_topic_name;
use crate::replica::Isolation;

pub const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";
pub const DEAD_LETTER_PREFIX: &str = "dlq.";
const HOUR_MS: u64 = 3_600_000;

/// Each setting's name, kind and default.
pub const SHARE_SETTINGS: &[(&str, Kind, &str)] = &[
    ("consumer.assignment.interval.ms", Kind::Int, "1000"),
    ("errors.deadletterqueue.copy.record.enable", Kind::Flag, "true"),
    (DEAD_LETTER_TOPIC, Kind::Word, ""),
    ("share.assignment.interval.ms", Kind::Int, "1000"),
    ("share.auto.offset.reset", Kind::Word, "latest"),
    ("share.delivery.count.limit", Kind::Int, "5"),
    ("share.heartbeat.interval.ms", Kind::Int, "2000"),
    ("share.isolation.level", Kind::Word, "read_uncommitted"),
    ("share.partition.max.record.locks", Kind::Int, "2000"),
    ("share.record.lock.duration.ms", Kind::Int, "30000"),
    ("share.renew.acknowledge.enable", Kind::Flag, "true"),
    ("share.retry.backoff.max.ms", Kind::Int, "3600000"),
    ("share.retry.backoff.ms", Kind::Int, "0"),
    ("share.session.timeout.ms", Kind::Int, "45000"),
];

/// A share group's members all have every partition, and a consumer group is assigned at once.
pub const WITHOUT_EFFECT: [&str; 2] =
    ["consumer.assignment.interval.ms", "share.assignment.interval.ms"];

/// Where a group begins in a partition that is older than its subscription.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    #[default]
    Latest,
    /// At the first message that is no older than this.
    ByDuration(Duration),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShareSettings {
    pub offset_reset: OffsetReset,
    pub delivery_limit: u16,
    pub heartbeat_ms: u32,
    pub session: Duration,
    reads_committed: bool,
    pub max_in_flight: u64,
    pub lock: Duration,
    pub allows_renewal: bool,
    pub backoff_ms: u32,
    /// A longer first back-off is not cut to it.
    pub max_backoff_ms: u32,
    pub dead_letter_topic: Option<String>,
    /// A dead letter has its message's key, value and headers.
    pub copies_records: bool,
}

impl ShareSettings {
    /// Whether a group's setting of this name is a share group's, if it is one at all.
    pub fn owns(name: &str) -> bool {
        name.starts_with("share.") || name.starts_with("errors.") || WITHOUT_EFFECT.contains(&name)
    }

    /// Like [`Settings::parse`](super::Settings::parse).
    pub fn parse(given: &mut BTreeMap<String, String>) -> Result<Self, String> {
        let mut settings = Self::default();
        for &(name, _, default) in SHARE_SETTINGS {
            settings.set(Given { name, value: &mut default.into() })?;
        }
        for (name, value) in given {
            settings.set(Given { name, value })?;
        }
        settings.max_backoff_ms = settings.max_backoff_ms.max(settings.backoff_ms);
        match Duration::from_millis(settings.heartbeat_ms.into()) < settings.session {
            true => Ok(settings),
            false => {
                Err("share.heartbeat.interval.ms must be less than share.session.timeout.ms".into())
            }
        }
    }

    /// Applies `edits` to the settings that were `given`. What comes of it has yet to be parsed.
    pub fn edit(
        given: &mut BTreeMap<String, String>,
        edits: &[(String, Edit)],
    ) -> Result<(), String> {
        for (name, edit) in edits {
            match edit {
                Edit::Set(value) => given.insert(name.clone(), value.clone()),
                Edit::Delete => given.remove(name),
                Edit::Append(_) | Edit::Subtract(_) => {
                    return Err(format!("{} is not a list", quote(name)));
                }
            };
        }
        Ok(())
    }

    pub fn isolation(&self) -> Isolation {
        if self.reads_committed { Isolation::Committed } else { Isolation::Uncommitted }
    }

    fn set(&mut self, given: Given) -> Result<(), String> {
        let longest = i32::MAX as u64;
        match given.name {
            "errors.deadletterqueue.copy.record.enable" => self.copies_records = given.flag()?,
            DEAD_LETTER_TOPIC => self.dead_letter_topic = dead_letter_topic(given)?,
            name if WITHOUT_EFFECT.contains(&name) => _ = given.number(0..=longest)?,
            "share.auto.offset.reset" => self.offset_reset = offset_reset(given)?,
            "share.delivery.count.limit" => self.delivery_limit = given.number(1..=1000)? as u16,
            "share.heartbeat.interval.ms" => {
                self.heartbeat_ms = given.number(250..=HOUR_MS / 2)? as u32
            }
            "share.isolation.level" => {
                self.reads_committed = given.one_of(&["read_uncommitted", "read_committed"])? == 1
            }
            "share.partition.max.record.locks" => self.max_in_flight = given.number(1..=10_000)?,
            "share.record.lock.duration.ms" => {
                self.lock = Duration::from_millis(given.number(1000..=HOUR_MS)?)
            }
            "share.renew.acknowledge.enable" => self.allows_renewal = given.flag()?,
            "share.retry.backoff.max.ms" => self.max_backoff_ms = given.number(0..=longest)? as u32,
            "share.retry.backoff.ms" => self.backoff_ms = given.number(0..=longest)? as u32,
            "share.session.timeout.ms" => {
                self.session = Duration::from_millis(given.number(6000..=HOUR_MS / 2)?)
            }
            name => {
                let names = Vec::from_iter(SHARE_SETTINGS.iter().map(|it| it.0)).join(", ");
                return Err(format!(
                    "{} is not a setting of a share group; there are {names}",
                    quote(name)
                ));
            }
        }
        Ok(())
    }
}

fn dead_letter_topic(given: Given) -> Result<Option<String>, String> {
    let name = given.value.trim().to_string();
    if !name.is_empty() && (!name.starts_with(DEAD_LETTER_PREFIX) || !is_topic_name(&name)) {
        return Err(given
            .refuse(&format!("empty, or a topic's name that begins with {DEAD_LETTER_PREFIX:?}")));
    }
    given.value.clone_from(&name);
    Ok(Some(name).filter(|it| !it.is_empty()))
}

fn offset_reset(given: Given) -> Result<OffsetReset, String> {
    let text = given.value.trim().to_ascii_lowercase();
    let duration =
        text.strip_prefix("by_duration:").filter(|it| it.len() <= 64).map(str::to_ascii_uppercase);
    let (reset, plain) = match (text.as_str(), duration) {
        ("earliest", _) => (OffsetReset::Earliest, text),
        ("latest", _) => (OffsetReset::Latest, text),
        (_, Some(duration)) if let Some(parsed) = iso_duration(&duration) => {
            (OffsetReset::ByDuration(parsed), format!("by_duration:{duration}"))
        }
        _ => {
            return Err(
                given.refuse("earliest, latest, or by_duration: with a duration such as PT1H30M")
            );
        }
    };
    *given.value = plain;
    Ok(reset)
}

/// As in Java, a day has 24 hours, and there are no months or years.
fn iso_duration(text: &str) -> Option<Duration> {
    let span = jiff::fmt::temporal::SpanParser::new().parse_span(text).ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, value: &str) -> Result<ShareSettings, String> {
        ShareSettings::parse(&mut [(name.into(), value.into())].into())
    }

    #[test]
    fn an_offset_reset_is_read_as_java_reads_it() {
        let reset = |value| parse("share.auto.offset.reset", value).map(|it| it.offset_reset);
        assert_eq!(reset(" Earliest\r"), Ok(OffsetReset::Earliest));
        let duration = Duration::from_millis(90_001_500);
        assert_eq!(reset("by_duration:p1dT1H1.5S"), Ok(OffsetReset::ByDuration(duration)));
        for bad in [
            "none",
            "by_duration",
            "by_duration:",
            "by_duration:-PT1H",
            "by_duration:P1M",
            "by_duration:1h",
        ] {
            assert!(
                reset(bad).unwrap_err().starts_with("share.auto.offset.reset must be"),
                "{bad}"
            );
        }
    }

    #[test]
    fn a_refusal_names_the_setting() {
        for (name, value) in [
            (DEAD_LETTER_TOPIC, "orders"),
            (DEAD_LETTER_TOPIC, "dlq.a b"),
            ("share.delivery.count.limit", "0"),
            ("share.record.lock.duration.ms", "999"),
            ("share.heartbeat.interval.ms", "45000"),
            ("share.isolation.level", "serializable"),
            ("share.retries", "1"),
        ] {
            assert!(parse(name, value).unwrap_err().contains(name), "{name}={value}");
        }
    }
}
