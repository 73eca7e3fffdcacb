//! What load to offer. One table, [`SETTINGS`], is behind both the keys of a workload file and the
//! flags that override them, so the two cannot drift apart.
//!
//! `messages` must be a multiple of `batch`, and consumers need values of at least 16 bytes. With
//! `keys` and `cleanup.policy=compact`, a run waits for compaction, and each partition may have
//! only one producer. With `preload` and `rate`, the consumers get only the CPU time that the
//! producers leave. A `neighbour` does not go with `preload` or `messages`.

mod file;
mod neighbour;
mod settings;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::neighbour::Neighbour;
pub use self::settings::{SETTINGS, TLS, TOPIC_CONFIG};
use crate::base::units::format_bytes;
use crate::client::Acks;
use crate::format::batch::Codec;

/// The most payload in one request, and the most that a consumer asks of one partition.
const BATCH_LIMIT_BYTES: u64 = 64 << 20;
/// What the generator needs of a batch's first value, for the stamp that a consumer checks.
pub const STAMP_BYTES: usize = 16;
const COUNT_LIMIT: u32 = 1_000_000;
/// The least payload in a request of a preload that producers then run beside.
const BACKLOG_BATCH_BYTES: u32 = 128 << 10;

/// A load, and the size of the broker to start for it. [`SETTINGS`] describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    pub description: String,
    pub connections: u32,
    pub depth: u32,
    pub topics: u32,
    pub partitions: u32,
    pub replication_factor: Option<i16>,
    pub size_bytes: u32,
    pub batch: u32,
    pub keys: u64,
    #[serde(default)]
    pub compressible: bool,
    #[serde(with = "codec_name")]
    pub compression: Codec,
    pub idempotent: bool,
    #[serde(default)]
    pub tls: bool,
    pub acks: Acks,
    pub rate_per_s: Option<u64>,
    pub consumers: u32,
    /// Further sets of as many `consumers`, each of which reads everything too. Only the capacity
    /// test has any.
    #[serde(skip)]
    pub extra_consumer_sets: u32,
    pub fetch_size_bytes: u32,
    pub read_partitions: Option<u64>,
    pub preload_bytes: Option<u64>,
    pub messages: Option<u64>,
    #[serde(default)]
    pub restart: bool,
    pub lookups: Option<u64>,
    pub workers: Option<u64>,
    pub delay_ms: Option<u64>,
    pub neighbour: Option<Neighbour>,
    #[serde(rename = "warmup_s", with = "seconds")]
    pub warmup: Duration,
    #[serde(rename = "duration_s", with = "seconds")]
    pub duration: Duration,
    pub broker_memory_bytes: Option<u64>,
    pub broker_shards: Option<u64>,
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
            replication_factor: None,
            size_bytes: 1024,
            batch: 1,
            keys: 0,
            compressible: false,
            compression: Codec::None,
            idempotent: false,
            tls: false,
            acks: Acks::All,
            rate_per_s: None,
            consumers: 0,
            extra_consumer_sets: 0,
            fetch_size_bytes: 1 << 20,
            read_partitions: None,
            preload_bytes: None,
            messages: None,
            restart: false,
            lookups: None,
            workers: None,
            delay_ms: None,
            neighbour: None,
            warmup: Duration::from_secs(2),
            duration: Duration::from_secs(10),
            broker_memory_bytes: None,
            broker_shards: None,
            topic_config: BTreeMap::new(),
        }
    }
}

impl Workload {
    /// Bytes of payload in one request.
    pub fn batch_bytes(&self) -> u64 {
        u64::from(self.batch) * u64::from(self.size_bytes)
    }

    /// Bytes of payload that are known to be written, however fast the broker is.
    pub fn planned_bytes(&self) -> u64 {
        let counted = self.messages.map(|count| count.saturating_mul(self.size_bytes.into()));
        counted.or(self.preload_bytes).unwrap_or(0)
    }

    /// Whether the broker has to compact the messages before they are read.
    pub fn awaits_compaction(&self) -> bool {
        let policy = self.topic_config.get("cleanup.policy");
        let compacts = policy.is_some_and(|policy| policy.contains("compact"));
        compacts && self.keys > 0 && self.messages.is_some()
    }

    /// For a preload with a rate: the load on the preloaded topics, and that of the producers.
    pub(super) fn backlog_and_live(&self) -> (Self, Self) {
        let batch = self.batch.max(BACKLOG_BATCH_BYTES / self.size_bytes);
        (Self { rate_per_s: None, batch, ..self.clone() }, Self { consumers: 0, ..self.clone() })
    }

    /// Checks what no single setting can show.
    pub fn check(&self) -> Result<(), String> {
        let (preloads, paced) = (self.preload_bytes.is_some(), self.rate_per_s.is_some());
        let partitions = u64::from(self.topics) * u64::from(self.partitions);
        let problem = if self.batch_bytes() > BATCH_LIMIT_BYTES {
            format!("batch times size is over {}", format_bytes(BATCH_LIMIT_BYTES))
        } else if partitions > COUNT_LIMIT.into() {
            format!("topics times partitions is over {COUNT_LIMIT}")
        } else if (self.consumers > 0 || preloads) && (self.size_bytes as usize) < STAMP_BYTES {
            format!("consumers need a size of at least {STAMP_BYTES} bytes to check messages")
        } else if self.idempotent && self.acks != Acks::All {
            "idempotent producers need acks = all".to_owned()
        } else if preloads && !paced && self.consumers == 0 {
            "preload without a rate measures consumers, so it needs at least one".to_owned()
        } else if self.read_partitions > Some(partitions) {
            "read-partitions is over topics times partitions".to_owned()
        } else if self.messages.is_some() && (preloads || paced) {
            "messages goes with neither preload nor rate".to_owned()
        } else if self.messages.is_some_and(|count| count % u64::from(self.batch) != 0) {
            format!("messages must be a multiple of batch, which is {}", self.batch)
        } else if self.restart && (self.messages.is_none() || self.acks == Acks::None) {
            "restart needs messages, and acks of 1 or all".to_owned()
        } else if self.awaits_compaction() && u64::from(self.connections) > partitions {
            "checking compaction needs at most one connection for each partition".to_owned()
        } else if self.lookups.is_some() && self.messages.is_none_or(|count| count > self.keys) {
            "lookups needs messages, and at least as many keys".to_owned()
        } else if self.lookups.is_some() && (self.topics > 1 || self.acks == Acks::None) {
            "lookups needs one topic, and acks of 1 or all".to_owned()
        } else if self.workers.is_some()
            && (self.messages.is_none() || self.topics > 1 || self.acks == Acks::None)
        {
            "workers needs messages, one topic, and acks of 1 or all".to_owned()
        } else if self.workers.is_some() && (self.consumers > 0 || self.awaits_compaction()) {
            "workers goes with neither consumers nor compaction".to_owned()
        } else if self.delay_ms.is_some() && self.workers.is_none() {
            "delay needs workers".to_owned()
        } else if self.neighbour.is_some() && (preloads || self.messages.is_some()) {
            "a neighbour goes with neither preload nor messages".to_owned()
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

mod codec_name {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::format::batch::Codec;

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
            (&[("preload", "1MiB"), ("rate", "5"), ("size", "0")], "at least 16 bytes"),
            (&[("read-partitions", "17")], "over topics times partitions"),
            (&[("messages", "1200"), ("rate", "5")], "neither preload nor rate"),
            (&[("messages", "1201")], "multiple of batch"),
            (&[("neighbour", "Gzip"), ("messages", "1200")], "neither preload nor messages"),
            (&[("restart", "true")], "needs messages"),
            (&[("lookups", "1"), ("messages", "1200"), ("keys", "1199")], "as many keys"),
            (
                &[("lookups", "1"), ("messages", "1200"), ("keys", "1200"), ("topics", "2")],
                "one topic",
            ),
            (&[("restart", "true"), ("messages", "1200"), ("acks", "0")], "acks of 1 or all"),
            (
                &[
                    ("messages", "1200"),
                    ("keys", "5"),
                    ("partitions", "15"),
                    (TOPIC_CONFIG, "cleanup.policy=compact"),
                ],
                "one connection for each",
            ),
        ] {
            assert!(with(settings).check().unwrap_err().contains(cause), "{cause}");
        }
    }
}
