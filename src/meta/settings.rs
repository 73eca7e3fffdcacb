//! A topic's settings. They have Kafka's names where Kafka has one, and each has an effect.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::base::limits::MAX_REQUEST_BYTES;
use crate::base::units::MIB;
use crate::log::{Compaction, Lifecycle};

const NAMES: &str = "cleanup.policy, delete.retention.ms, flush.mode, flush.ms, max.message.bytes, \
    message.timestamp.type, min.cleanable.dirty.ratio, partition.groups, retention.bytes, \
    retention.ms, segment.bytes and segment.ms";
const DAY_MS: i64 = 24 * 60 * 60 * 1000;
const MAX_QUOTED_BYTES: usize = 64;
const MIN_SEGMENT_BYTES: u64 = if cfg!(test) { 1 } else { MIB as u64 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub max_batch_bytes: usize,
    pub stamps_append_time: bool,
    pub segment_bytes: u64,
    pub is_async: bool,
    pub flush_within: Duration,
    pub groups: Option<u16>,
    /// The two parts of `cleanup.policy`.
    pub deletes: bool,
    pub compacts: bool,
    segment_ms: i64,
    retention_ms: Option<i64>,
    retention_bytes: Option<u64>,
    compaction: Compaction,
}

impl Settings {
    /// The defaults, changed by `given`, whose values are rewritten in their plain form: what is
    /// stored is short however it was padded. The error names the setting and what it may be.
    pub fn parse(given: &mut BTreeMap<String, String>) -> Result<Self, String> {
        let mut settings = Self {
            // Kafka's default: a mebibyte, and the batch's offset and length.
            max_batch_bytes: MIB + 12,
            stamps_append_time: false,
            segment_bytes: 1 << 30,
            is_async: false,
            flush_within: Duration::from_millis(10),
            groups: None,
            deletes: true,
            compacts: false,
            segment_ms: 7 * DAY_MS,
            retention_ms: Some(7 * DAY_MS),
            retention_bytes: None,
            compaction: Compaction { dirty_ratio: 0.5, tombstone_ms: DAY_MS },
        };
        for (name, value) in given {
            settings.set(Given { name, value })?;
        }
        Ok(settings)
    }

    pub fn lifecycle(&self) -> Lifecycle {
        Lifecycle {
            segment_ms: self.segment_ms,
            retention_ms: self.retention_ms.filter(|_| self.deletes),
            retention_bytes: self.retention_bytes.filter(|_| self.deletes),
            compaction: self.compacts.then_some(self.compaction),
        }
    }

    fn set(&mut self, given: Given) -> Result<(), String> {
        const LONG: u64 = i64::MAX as u64;
        match given.name {
            "cleanup.policy" => {
                [self.compacts, self.deletes] = given.some_of(["compact", "delete"])?
            }
            "delete.retention.ms" => self.compaction.tombstone_ms = given.number(0..=LONG)? as i64,
            "min.cleanable.dirty.ratio" => self.compaction.dirty_ratio = given.ratio()?,
            "retention.bytes" => self.retention_bytes = given.limit()?.map(|bytes| bytes as u64),
            "retention.ms" => self.retention_ms = given.limit()?,
            "segment.ms" => self.segment_ms = given.number(1..=LONG)? as i64,
            "flush.mode" => self.is_async = given.picks_second_of(["sync", "async"])?,
            "flush.ms" => self.flush_within = Duration::from_millis(given.number(0..=LONG)?),
            "max.message.bytes" => {
                self.max_batch_bytes =
                    MAX_REQUEST_BYTES.min(given.number(0..=i32::MAX as u64)? as usize)
            }
            "message.timestamp.type" => {
                self.stamps_append_time = given.picks_second_of(["CreateTime", "LogAppendTime"])?
            }
            "partition.groups" => self.groups = Some(given.number(1..=1024)? as u16),
            "segment.bytes" => {
                self.segment_bytes = given.number(MIN_SEGMENT_BYTES..=i32::MAX as u64)?
            }
            name => {
                return Err(format!(
                    "{} is not a topic setting here; there are {NAMES}",
                    quote(name)
                ));
            }
        }
        Ok(())
    }
}

/// One setting as it was given. Reading its value rewrites that in its plain form.
struct Given<'a> {
    name: &'a str,
    value: &'a mut String,
}

impl Given<'_> {
    fn number(self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let number = self.value.trim().parse().ok().filter(|number| range.contains(number));
        let number = number.ok_or_else(|| {
            self.refuse(&format!("a number from {} to {}", range.start(), range.end()))
        })?;
        *self.value = number.to_string();
        Ok(number)
    }

    /// `None` is no limit.
    fn limit(self) -> Result<Option<i64>, String> {
        let number = self.value.trim().parse::<i64>().ok().filter(|&number| number >= -1);
        let number = number.ok_or_else(|| self.refuse("a number from 0, or -1 for no limit"))?;
        *self.value = number.to_string();
        Ok(Some(number).filter(|&number| number >= 0))
    }

    fn ratio(self) -> Result<f64, String> {
        let ratio = self.value.trim().parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it));
        let ratio = ratio.ok_or_else(|| self.refuse("a number from 0 to 1"))?;
        *self.value = format!("{:?}", ratio.abs());
        Ok(ratio)
    }

    /// Which of `words` a list with commas has. It must have one at least.
    fn some_of(self, words: [&str; 2]) -> Result<[bool; 2], String> {
        let mut chosen = [false; 2];
        for part in self.value.split(',') {
            let word = words.iter().position(|word| word.eq_ignore_ascii_case(part.trim()));
            let expected = || format!("{} or {}", words.join(", "), words.join(","));
            chosen[word.ok_or_else(|| self.refuse(&expected()))?] = true;
        }
        let named = words.into_iter().zip(chosen).filter_map(|(word, is_in)| is_in.then_some(word));
        *self.value = named.collect::<Vec<_>>().join(",");
        Ok(chosen)
    }

    fn picks_second_of(self, words: [&str; 2]) -> Result<bool, String> {
        let chosen = words.iter().position(|word| word.eq_ignore_ascii_case(self.value.trim()));
        let chosen = chosen.ok_or_else(|| self.refuse(&words.join(" or ")))?;
        *self.value = words[chosen].into();
        Ok(chosen == 1)
    }

    fn refuse(&self, expected: &str) -> String {
        format!("{} must be {expected}, not {}", self.name, quote(self.value))
    }
}

/// Only the start of a long text, since escaping can make it several times longer.
fn quote(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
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
            ["delete", "Compact", " delete , compact"].map(lifecycle).map(applies),
            [(true, false), (false, true), (true, true)]
        );
        assert_eq!(parse("retention.ms", "-1").unwrap().lifecycle().retention_ms, None);
        for (name, value) in [
            ("cleanup.policy", ""),
            ("retention.bytes", "-2"),
            ("segment.ms", "0"),
            ("min.cleanable.dirty.ratio", "NaN"),
        ] {
            assert!(parse(name, value).unwrap_err().starts_with(name));
        }
    }

    #[test]
    fn a_refusal_names_the_setting_and_its_choices() {
        assert_eq!(
            parse("flush.mode", "fast").unwrap_err(),
            r#"flush.mode must be sync or async, not "fast""#
        );
        assert!(parse("retention", "1").unwrap_err().contains(NAMES));
    }

    #[test]
    fn a_refusal_is_short_however_long_the_setting() {
        let long = "\u{1}é".repeat(10_000);
        for refusal in [parse("flush.ms", &long), parse("flush.mode", &long), parse(&long, "1")] {
            assert!(refusal.unwrap_err().len() < 500);
        }
    }
}
