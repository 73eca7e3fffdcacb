//! What the transaction coordinator stores in its compacted log. The key is the transactional id,
//! and the value a [`Stored`] in postcard's encoding. A key without a value removes the id.
//!
//! A value of format 1 ends before the transaction's number.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::envelope::FormatError;
use crate::base::ids::TopicPartition;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Abort,
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// Something that a transaction may write to, and that has to be told how it ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Participant {
    Partition(TopicPartition),
    /// Its offsets.
    Group(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Empty,
    Open,
    /// Some participants may not have been told yet.
    Decided(Verdict),
    Complete(Verdict),
}

/// The one that had the id before its epoch was last raised, and may still ask for the new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predecessor {
    pub producer: Producer,
    pub has_timed_out: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// The only one that may use the id.
    pub producer: Producer,
    pub predecessor: Option<Predecessor>,
    pub timeout_ms: u32,
    pub state: State,
    /// Of the open or the decided transaction.
    pub writer: Producer,
    pub participants: BTreeSet<Participant>,
    pub began_unix_ms: i64,
    pub changed_unix_ms: i64,
    /// Counts the transactions of a cluster. That of the open or the decided one is in its grants and its markers.
    pub number: u32,
}

/// The last transaction of a producer that has ended at some participant in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ended {
    pub number: u32,
    pub unix_ms: i64,
}

impl Ended {
    /// No grant or marker is on its way for this long: a call between two nodes ends within seconds.
    pub fn has_expired(&self, unix_ms: i64) -> bool {
        unix_ms.saturating_sub(self.unix_ms) > 60 * 60 * 1000
    }
}

impl Stored {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data")
    }
}

pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<(String, Option<Stored>), FormatError> {
    // A record of format 1 ends before the number, which is then 0.
    let value = value.map(|it| postcard::from_bytes(&[it, &[0]].concat())).transpose().ok();
    str::from_utf8(key).ok().map(String::from).zip(value).ok_or(FormatError::Contents)
}
