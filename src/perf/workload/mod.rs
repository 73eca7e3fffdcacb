//! What load to offer. One table, [`SETTINGS`], is behind both the keys of a workload file and the
//! flags that override them, so the two cannot drift apart.

mod file;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::generator::STAMP_BYTES;
use crate::base::units::{format_bytes, parse_bytes, parse_duration};
use crate::format::batch::Codec;

/// The one setting that may be given many times.
pub const TOPIC_CONFIG: &str = "topic-config";

/// The most payload in one request, and the most that a consumer asks of one partition.
const BATCH_LIMIT_BYTES: u64 = 64 << 20;
const COUNT_LIMIT: u32 = 1_000_000;
const TIME_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// A load, independent of the broker that it is aimed at. [`SETTINGS`] describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    pub description: String,
    pub connections: u32,
    pub depth: u32,
    pub topics: u32,
    pub partitions: u32,
    pub size_bytes: u32,
    pub batch: u32,
    pub keys: u64,
    #[serde(with = "codec_name")]
    pub compression: Codec,
    pub idempotent: bool,
    pub acks: Acks,
    pub rate_per_s: Option<u64>,
    pub consumers: u32,
    pub fetch_size_bytes: u32,
    pub preload_bytes: Option<u64>,
    #[serde(rename = "warmup_s", with = "seconds")]
    pub warmup: Duration,
    #[serde(rename = "duration_s", with = "seconds")]
    pub duration: Duration,
    pub topic_config: BTreeMap<String, String>,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            name: String::new(),
            description: String::new(),
            connections: 1,
            depth: 1,
            topics: 1,
            partitions: 1,
            size_bytes: 1024,
            batch: 1,
            keys: 0,
            compression: Codec::None,
            idempotent: false,
            acks: Acks::All,
            rate_per_s: None,
            consumers: 0,
            fetch_size_bytes: 1 << 20,
            preload_bytes: None,
            warmup: Duration::from_secs(2),
            duration: Duration::from_secs(10),
            topic_config: BTreeMap::new(),
        }
    }
}

/// What a producer waits for. The discriminant is the value on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Acks {
    #[serde(rename = "0")]
    None = 0,
    #[serde(rename = "1")]
    Leader = 1,
    #[serde(rename = "all")]
    All = -1,
}

impl Acks {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "0",
            Self::Leader => "1",
            Self::All => "all",
        }
    }
}

/// A key of a workload file, and the flag of the same name.
pub struct Setting {
    pub name: &'static str,
    pub value_name: &'static str,
    pub help: &'static str,
    pub apply: fn(&mut Workload, &str) -> Result<(), String>,
}

pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "connections",
        value_name: "N",
        help: "Producer connections",
        apply: |w, text| count(text, 1..=COUNT_LIMIT).map(|n| w.connections = n),
    },
    Setting {
        name: "depth",
        value_name: "N",
        help: "Requests in flight on each connection",
        apply: |w, text| count(text, 1..=65_536).map(|n| w.depth = n),
    },
    Setting {
        name: "topics",
        value_name: "N",
        help: "Topics to create",
        apply: |w, text| count(text, 1..=COUNT_LIMIT).map(|n| w.topics = n),
    },
    Setting {
        name: "partitions",
        value_name: "N",
        help: "Partitions in each topic",
        apply: |w, text| count(text, 1..=COUNT_LIMIT).map(|n| w.partitions = n),
    },
    Setting {
        name: "size",
        value_name: "SIZE",
        help: "Bytes in each message's value",
        apply: |w, text| size(text, 0).map(|bytes| w.size_bytes = bytes),
    },
    Setting {
        name: "batch",
        value_name: "N",
        help: "Messages in each request",
        apply: |w, text| count(text, 1..=COUNT_LIMIT).map(|n| w.batch = n),
    },
    Setting {
        name: "keys",
        value_name: "N",
        help: "Distinct 16-byte keys to cycle through; 0 sends no keys",
        apply: |w, text| count(text, 0..=1 << 60).map(|n| w.keys = n),
    },
    Setting {
        name: "compression",
        value_name: "CODEC",
        help: "none, gzip, snappy, lz4 or zstd",
        apply: |w, text| text.parse().map(|codec| w.compression = codec).map_err(str::to_owned),
    },
    Setting {
        name: "idempotent",
        value_name: "BOOL",
        help: "Whether producers number their batches: true or false",
        apply: |w, text| boolean(text).map(|flag| w.idempotent = flag),
    },
    Setting {
        name: "acks",
        value_name: "ACKS",
        help: "What a producer waits for: 0, 1 or all",
        apply: |w, text| acks(text).map(|acks| w.acks = acks),
    },
    Setting {
        name: "rate",
        value_name: "N",
        help: "Messages a second in all, on a fixed schedule (open loop); 0 is a closed loop",
        apply: |w, text| count(text, 0..=1_000_000_000).map(|n| w.rate_per_s = nonzero(n)),
    },
    Setting {
        name: "consumers",
        value_name: "N",
        help: "Consumer connections, which share the partitions and check every message",
        apply: |w, text| count(text, 0..=COUNT_LIMIT).map(|n| w.consumers = n),
    },
    Setting {
        name: "fetch-size",
        value_name: "SIZE",
        help: "The most that a consumer asks of one partition at a time",
        apply: |w, text| size(text, 1).map(|bytes| w.fetch_size_bytes = bytes),
    },
    Setting {
        name: "preload",
        value_name: "SIZE",
        help: "Write this much first, then measure the consumers alone as they read it in a loop",
        apply: |w, text| parse_bytes(text).map(|bytes| w.preload_bytes = nonzero(bytes)),
    },
    Setting {
        name: "warmup",
        value_name: "DURATION",
        help: "How long the load runs before the measurement",
        apply: |w, text| time(text, Duration::ZERO).map(|time| w.warmup = time),
    },
    Setting {
        name: "duration",
        value_name: "DURATION",
        help: "How long to measure",
        apply: |w, text| time(text, Duration::from_millis(1)).map(|time| w.duration = time),
    },
    Setting {
        name: TOPIC_CONFIG,
        value_name: "NAME=VALUE",
        help: "A topic setting; may be repeated. NAME= drops one that the workload has",
        apply: |w, text| {
            let pair = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
            pair.map(|(name, value)| w.set_topic_config(name, value))
                .ok_or_else(|| "expected NAME=VALUE".to_owned())
        },
    },
];

impl Workload {
    /// Bytes of payload in one request.
    pub fn batch_bytes(&self) -> u64 {
        u64::from(self.batch) * u64::from(self.size_bytes)
    }

    /// Checks what no single setting can show.
    pub fn check(&self) -> Result<(), String> {
        let preloads = self.preload_bytes.is_some();
        let problem = if self.batch_bytes() > BATCH_LIMIT_BYTES {
            format!("batch times size is over {}", format_bytes(BATCH_LIMIT_BYTES))
        } else if u64::from(self.topics) * u64::from(self.partitions) > COUNT_LIMIT.into() {
            format!("topics times partitions is over {COUNT_LIMIT}")
        } else if self.consumers > 0 && (self.size_bytes as usize) < STAMP_BYTES {
            format!("consumers need a size of at least {STAMP_BYTES} bytes to check messages")
        } else if self.idempotent && self.acks != Acks::All {
            "idempotent producers need acks = all".to_owned()
        } else if preloads && self.consumers == 0 {
            "preload measures consumers, so it needs at least one".to_owned()
        } else if preloads && self.rate_per_s.is_some() {
            "rate paces producers, which preload does not measure".to_owned()
        } else {
            return Ok(());
        };
        Err(problem)
    }

    fn set_topic_config(&mut self, name: &str, value: &str) {
        let name = name.trim().to_ascii_lowercase();
        match value.trim() {
            "" => self.topic_config.remove(&name),
            value => self.topic_config.insert(name, value.to_owned()),
        };
    }
}

fn count<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let number = text.replace('_', "").parse().ok().filter(|number| range.contains(number));
    number
        .ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
}

fn size(text: &str, least_bytes: u64) -> Result<u32, String> {
    match parse_bytes(text)? {
        bytes if (least_bytes..=BATCH_LIMIT_BYTES).contains(&bytes) => Ok(bytes as u32),
        _ => Err(format!("expected {least_bytes} B to {}", format_bytes(BATCH_LIMIT_BYTES))),
    }
}

fn time(text: &str, least: Duration) -> Result<Duration, String> {
    match parse_duration(text)? {
        time if (least..=TIME_LIMIT).contains(&time) => Ok(time),
        _ => Err(format!("expected {} ms to a year", least.as_millis())),
    }
}

fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

fn acks(text: &str) -> Result<Acks, String> {
    match text.to_ascii_lowercase().as_str() {
        "0" => Ok(Acks::None),
        "1" => Ok(Acks::Leader),
        "all" | "-1" => Ok(Acks::All),
        _ => Err("expected 0, 1 or all".to_owned()),
    }
}

fn nonzero(number: u64) -> Option<u64> {
    (number > 0).then_some(number)
}

mod codec_name {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::Codec;

    pub fn serialize<S: Serializer>(codec: &Codec, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(codec.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Codec, D::Error> {
        String::deserialize(input)?.parse().map_err(de::Error::custom)
    }
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(time: &Duration, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_f64(time.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(input)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(settings: &[(&str, &str)]) -> Workload {
        let mut workload = Workload::load("async-batches").unwrap();
        for (name, text) in settings {
            let setting = SETTINGS.iter().find(|setting| setting.name == *name).unwrap();
            (setting.apply)(&mut workload, text).unwrap();
        }
        workload
    }

    #[test]
    fn a_topic_setting_can_be_added_and_dropped() {
        let workload = with(&[(TOPIC_CONFIG, "flush.mode="), (TOPIC_CONFIG, "flush.messages=1")]);
        assert_eq!(workload.topic_config, [("flush.messages".into(), "1".into())].into());
    }

    #[test]
    fn settings_that_contradict_each_other_are_refused() {
        for (settings, cause) in [
            (&[("size", "1MiB")][..], "batch times size"),
            (&[("size", "8"), ("consumers", "1")], "at least 16 bytes"),
            (&[("idempotent", "true"), ("acks", "1")], "acks = all"),
            (&[("preload", "1MiB")], "at least one"),
        ] {
            assert!(with(settings).check().unwrap_err().contains(cause), "{cause}");
        }
    }
}
