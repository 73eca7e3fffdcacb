//! keelmq's own request for its [`Stages`]. Version 0 has an empty body, and this response:
//!
//! ```text
//! [ counter i64 ]                          disk reads, bytes written to the key index,
//!                                          and remote reads of messages and of keys
//! [ [ microseconds i64 | count i64 ] ]     one array for each stage, since the broker started
//! ```
//!
//! For a client that may not describe the cluster, both arrays are empty.

use std::time::Duration;

use super::{Malformed, Reader, Writer};
use crate::base::stages::{STAGES, Stages};

/// "KQ", far from Kafka's keys and from those of other brokers.
pub const KEY: i16 = 0x4b51;
pub const DENIED: [u8; 8] = [0; 8];

pub fn encode(stages: &Stages, out: &mut Vec<u8>) {
    let mut writer = Writer::new(out, false);
    let counters = stages.counters();
    writer.count(counters.len());
    counters.into_iter().for_each(|counter| writer.i64(counter as i64));
    writer.count(STAGES.len());
    for histogram in STAGES.map(|stage| stages.of(stage)) {
        writer.count(histogram.iter_recorded().count());
        for bucket in histogram.iter_recorded() {
            writer.i64(bucket.value_iterated_to() as i64);
            writer.i64(bucket.count_at_value() as i64);
        }
    }
}

/// Counters and stages that a later broker adds at the end are left out.
pub fn decode(body: &[u8]) -> Result<Option<Stages>, Malformed> {
    if body == DENIED {
        return Ok(None);
    }
    let (mut reader, mut stages) = (Reader::new(body, false), Stages::default());
    let mut counters = stages.counters_mut().into_iter();
    for _ in 0..reader.count()? {
        let value = reader.i64()? as u64;
        counters.next().into_iter().for_each(|counter| *counter = value);
    }
    drop(counters);
    for stage in STAGES.into_iter().take(reader.count()?) {
        for _ in 0..reader.count()? {
            stages.record(stage, Duration::from_micros(reader.i64()? as u64), reader.i64()? as u64);
        }
    }
    Ok(Some(stages))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn histograms_arrive_as_they_were() {
        let (mut stages, mut body) = (Stages::default(), Vec::new());
        for us in [0, 1, 255, 12_345, 1 << 40] {
            stages.record(STAGES[us as usize % 4], Duration::from_micros(us), us + 1);
        }
        (stages.disk_reads, stages.index_bytes) = (3, 4);
        encode(&stages, &mut body);
        assert_eq!(decode(&body), Ok(Some(stages)));
        assert!(decode(&body[..body.len() - 1]).is_err());
    }
}
