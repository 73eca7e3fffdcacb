//! The metadata file: a snapshot, then records of changes, each padded to whole blocks.
//!
//! The snapshot arrives by a rename, so it is never torn. Each record is synced before the next is
//! written, so only the last can be.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::access;
use super::envelope::{Envelope, FormatError, Seed};
use super::v1;
use super::validation::Validate;
use crate::base::ids::{Epoch, LogId, TopicId};
use crate::base::limits::BLOCK_BYTES;

const SNAPSHOT: Envelope = Envelope(*b"KMQM");
const CHANGES: Envelope = Envelope(*b"KMQD");

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub cluster: Uuid,
    pub epoch: Epoch,
    /// Counts the snapshots.
    pub sequence: u64,
    /// How many journals may hold records.
    pub journals: u16,
    pub topics: Vec<Topic>,
    /// Logs of deleted topics whose directories may still exist.
    pub doomed: Vec<LogId>,
    /// Those that may still have objects in a bucket.
    pub doomed_objects: Vec<LogId>,
    /// The users and the ACLs, as the changes that make them.
    pub access: Vec<access::Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: String,
    /// Only those that were given.
    pub settings: BTreeMap<String, String>,
    /// A log for each partition group.
    pub logs: Vec<LogId>,
    /// The group of each partition.
    pub groups: Vec<u16>,
    /// Kafka's. Only a restore raises it, to the number of that restore.
    pub leader_epoch: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Create(Topic),
    Delete(TopicId),
    /// As it is now. Its logs and partitions only grow.
    Alter(Topic),
    Access(access::Change),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    pub at: u64,
    pub cause: FormatError,
}

impl From<FormatError> for Damage {
    fn from(cause: FormatError) -> Self {
        Self { at: 0, cause }
    }
}

impl Snapshot {
    pub fn encode(&self) -> Vec<u8> {
        SNAPSHOT.encode(Seed::NONE, self)
    }
}

fn seed(cluster: Uuid, epoch: Epoch, at: u64) -> Seed {
    Seed::of(&[cluster.as_bytes(), &epoch.0.to_le_bytes(), &at.to_le_bytes()])
}

pub fn encode_changes(cluster: Uuid, epoch: Epoch, at: u64, changes: &[Change]) -> Vec<u8> {
    CHANGES.encode(seed(cluster, epoch, at), &changes)
}

/// Reads a whole metadata file, leaving out a torn last record.
pub fn decode(file: &[u8]) -> Result<(Snapshot, Vec<Change>), Damage> {
    let snapshot = SNAPSHOT.decode_or_upgrade::<Snapshot, v1::Snapshot>(Seed::NONE, file)?;
    let record = |at: usize| {
        let seed = seed(snapshot.cluster, snapshot.epoch, at as u64);
        let changes = CHANGES.decode_or_upgrade::<Vec<Change>, v1::Changes>(seed, &file[at..])?;
        Ok((changes, CHANGES.claimed_bytes(&file[at..])?))
    };
    let mut at = SNAPSHOT.claimed_bytes(file)?.next_multiple_of(BLOCK_BYTES);
    let mut all = Vec::new();
    while at < file.len() {
        match record(at) {
            Ok((changes, bytes)) => {
                all.extend(changes);
                at += bytes.next_multiple_of(BLOCK_BYTES);
            }
            // Its checksum is right, so it was not torn.
            Err(cause @ FormatError::Contents) => return Err(Damage { at: at as u64, cause }),
            Err(cause) if (at..file.len()).step_by(BLOCK_BYTES).any(|at| record(at).is_ok()) => {
                return Err(Damage { at: at as u64, cause });
            }
            Err(_) => break,
        }
    }
    (snapshot, all).checked().map_err(|cause| Damage { at: 0, cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_record_is_torn_if_it_is_the_last_and_damage_otherwise() {
        let snapshot = Snapshot::default();
        let change = |n| Change::Delete(TopicId(Uuid::from_u128(n)));
        let mut file = snapshot.encode();
        for n in 1..=2 {
            file.resize(n * BLOCK_BYTES, 0);
            let at = file.len() as u64;
            file.extend(encode_changes(snapshot.cluster, snapshot.epoch, at, &[change(n as u128)]));
        }
        let flipped_at = |at: usize| {
            let mut file = file.clone();
            file[at + 20] ^= 1;
            decode(&file).map(|(_, changes)| changes)
        };
        assert_eq!(decode(&file), Ok((snapshot, vec![change(1), change(2)])));
        assert_eq!(flipped_at(2 * BLOCK_BYTES), Ok(vec![change(1)]));
        assert_eq!(flipped_at(BLOCK_BYTES), Err(Damage { at: 4096, cause: FormatError::Checksum }));
        assert_eq!(flipped_at(0), Err(Damage { at: 0, cause: FormatError::Checksum }));
    }
}
