//! A topic's settings. They have Kafka's names where Kafka has one, and each has an effect.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::base::limits::MAX_REQUEST_BYTES;
use crate::base::units::MIB;

const NAMES: &str = "flush.mode, flush.ms, max.message.bytes, message.timestamp.type, partition.groups and segment.bytes";
const MIN_SEGMENT_BYTES: u64 = if cfg!(test) { 1 } else { MIB as u64 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub max_batch_bytes: usize,
    pub stamps_append_time: bool,
    pub segment_bytes: u64,
    pub is_async: bool,
    pub flush_within: Duration,
    pub groups: Option<u16>,
}

impl Settings {
    /// The defaults, changed by `given`. The error names the setting and what it may be.
    pub fn parse(given: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut settings = Self {
            // Kafka's default: a mebibyte, and the batch's offset and length.
            max_batch_bytes: MIB + 12,
            stamps_append_time: false,
            segment_bytes: 1 << 30,
            is_async: false,
            flush_within: Duration::from_millis(10),
            groups: None,
        };
        for (name, value) in given {
            let wrong = |expected: String| format!("{name} must be {expected}, not {value:?}");
            let number = |range: RangeInclusive<u64>| {
                let number = value.trim().parse().ok().filter(|number| range.contains(number));
                number.ok_or_else(|| {
                    wrong(format!("a number from {} to {}", range.start(), range.end()))
                })
            };
            let is_second = |words: [&str; 2]| {
                let chosen = words.iter().position(|word| word.eq_ignore_ascii_case(value.trim()));
                chosen.map(|nth| nth == 1).ok_or_else(|| wrong(words.join(" or ")))
            };
            match name.as_str() {
                "flush.mode" => settings.is_async = is_second(["sync", "async"])?,
                "flush.ms" => {
                    settings.flush_within = Duration::from_millis(number(0..=i64::MAX as u64)?)
                }
                "max.message.bytes" => {
                    settings.max_batch_bytes =
                        MAX_REQUEST_BYTES.min(number(0..=i32::MAX as u64)? as usize)
                }
                "message.timestamp.type" => {
                    settings.stamps_append_time = is_second(["CreateTime", "LogAppendTime"])?
                }
                "partition.groups" => settings.groups = Some(number(1..=1024)? as u16),
                "segment.bytes" => {
                    settings.segment_bytes = number(MIN_SEGMENT_BYTES..=i32::MAX as u64)?
                }
                _ => {
                    return Err(format!("{name:?} is not a topic setting here; there are {NAMES}"));
                }
            }
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &str, value: &str) -> Result<Settings, String> {
        Settings::parse(&[(name.into(), value.into())].into())
    }

    #[test]
    fn a_value_may_have_spaces_and_any_letter_case() {
        assert!(parse("flush.mode", " Async\r").unwrap().is_async);
        assert_eq!(parse("flush.ms", "25 ").unwrap().flush_within, Duration::from_millis(25));
    }

    #[test]
    fn a_refusal_names_the_setting_and_its_choices() {
        assert_eq!(
            parse("flush.mode", "fast").unwrap_err(),
            r#"flush.mode must be sync or async, not "fast""#
        );
        assert!(parse("retention", "1").unwrap_err().contains(NAMES));
    }
}
