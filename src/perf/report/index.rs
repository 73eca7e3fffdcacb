//! The part of a report that is about the key index.

use serde::{Deserialize, Serialize};

use super::Latency;

/// What the index cost producers with keys, within the measured time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Indexing {
    pub written_bytes_per_key: f64,
    /// Of an open loop, over the slices in which the index was being compacted, and over the rest.
    pub ack_latency_compacting: Option<Latency>,
    pub ack_latency_otherwise: Option<Latency>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookups {
    /// Right after the last acknowledgement.
    pub fresh: LookupRound,
    /// Once every file of the index is compacted.
    pub settled: LookupRound,
    /// From the last acknowledgement until then.
    pub settle_s: f64,
    /// All that the index had written by then, and what was left of that on the disk.
    pub written_bytes_per_key: f64,
    pub stored_bytes_per_key: f64,
    /// Where the messages were by then, if any had been uploaded.
    pub tiers: Option<Tiers>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiers {
    pub local_bytes: u64,
    pub remote_bytes: u64,
}

/// For one look-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadCounts {
    pub p50: u64,
    pub p99: u64,
    pub mean: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LookupRound {
    /// The key of any message.
    pub hit: LookupCost,
    /// The key of one of the newest messages.
    pub recent_hit: LookupCost,
    pub miss: LookupCost,
    /// When the round ended.
    pub uncompacted_files: u64,
    pub compacted_files: u64,
    /// The compacted files whose items are only in the bucket.
    #[serde(default)]
    pub uploaded_files: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LookupCost {
    pub latency: Latency,
    pub disk_reads_p50: u64,
    pub disk_reads_p99: u64,
    pub disk_reads_mean: f64,
    /// Requests to the bucket.
    #[serde(default)]
    pub remote_index_reads: ReadCounts,
    #[serde(default)]
    pub remote_message_reads: ReadCounts,
}
