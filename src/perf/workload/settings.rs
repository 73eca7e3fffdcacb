//! The settings of a workload by name, and how the text of each is read.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{BATCH_LIMIT_BYTES, COUNT_LIMIT, Workload};
use crate::base::units::{format_bytes, parse_bytes, parse_duration};

/// The one setting that may be given many times.
pub const TOPIC_CONFIG: &str = "topic-config";
/// The one setting whose flag is that of the client commands.
pub const TLS: &str = "tls";

const TIME_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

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
        name: "replication-factor",
        value_name: "N",
        help: "Replicas of each partition; 0 is the broker's default, or up to 3 of --nodes",
        apply: |w, text| {
            count(text, 0..=i16::MAX).map(|n| w.replication_factor = (n > 0).then_some(n))
        },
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
        name: "compressible",
        value_name: "BOOL",
        help: "Whether values are text like JSON, and not random bytes: true or false",
        apply: |w, text| boolean(text).map(|flag| w.compressible = flag),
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
        name: TLS,
        value_name: "BOOL",
        help: "Whether all connections use TLS: true or false",
        apply: |w, text| boolean(text).map(|flag| w.tls = flag),
    },
    Setting {
        name: "acks",
        value_name: "ACKS",
        help: "What a producer waits for: 0, 1 or all",
        apply: |w, text| text.parse().map(|acks| w.acks = acks).map_err(str::to_owned),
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
        name: "read-partitions",
        value_name: "N",
        help: "Consumers read only this many of the partitions; 0 is all",
        apply: |w, text| {
            count(text, 0..=COUNT_LIMIT.into()).map(|n| w.read_partitions = nonzero(n))
        },
    },
    Setting {
        name: "preload",
        value_name: "SIZE",
        help: "Write this much first, for consumers to read in a loop: alone, or beside producers with a rate",
        apply: |w, text| parse_bytes(text).map(|bytes| w.preload_bytes = nonzero(bytes)),
    },
    Setting {
        name: "messages",
        value_name: "N",
        help: "Write exactly this many, then read them once, however long it takes; 0 runs by time",
        apply: |w, text| count(text, 0..=1 << 40).map(|n| w.messages = nonzero(n)),
    },
    Setting {
        name: "restart",
        value_name: "BOOL",
        help: "Whether to kill -9 and restart the broker before those messages are read",
        apply: |w, text| boolean(text).map(|flag| w.restart = flag),
    },
    Setting {
        name: "lookups",
        value_name: "N",
        help: "Look up this many of their keys, and of absent ones, before and after the index settles",
        apply: |w, text| count(text, 0..=COUNT_LIMIT.into()).map(|n| w.lookups = nonzero(n)),
    },
    Setting {
        name: "workers",
        value_name: "N",
        help: "Members of a share group that then accept all of the messages",
        apply: |w, text| count(text, 0..=1000).map(|n| w.workers = nonzero(n)),
    },
    Setting {
        name: "delay",
        value_name: "DURATION",
        help: "Keep each message from the workers for a random time between this and twice this",
        apply: |w, text| {
            time(text, Duration::ZERO).map(|time| w.delay_ms = nonzero(time.as_millis() as u64))
        },
    },
    Setting {
        name: "neighbour",
        value_name: "KIND",
        help: "A client that runs beside the producers: none, bulk, gzip, metadata, new-topics or idle-topics",
        apply: |w, text| {
            let kind = (!text.eq_ignore_ascii_case("none")).then(|| text.parse());
            kind.transpose().map(|kind| w.neighbour = kind)
        },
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
        help: "How long to measure; with messages, how long compaction may take",
        apply: |w, text| time(text, Duration::from_millis(1)).map(|time| w.duration = time),
    },
    Setting {
        name: "broker-memory",
        value_name: "SIZE",
        help: "The memory limit of the keelmq that is started; 0 leaves it to that keelmq",
        apply: |w, text| parse_bytes(text).map(|bytes| w.broker_memory_bytes = nonzero(bytes)),
    },
    Setting {
        name: "broker-shards",
        value_name: "N",
        help: "Its shards, which take its CPUs in turn; 0 is one on each",
        apply: |w, text| count(text, 0..=1024).map(|n| w.broker_shards = nonzero(n)),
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

fn nonzero(number: u64) -> Option<u64> {
    (number > 0).then_some(number)
}
