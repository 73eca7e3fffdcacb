//! What the transaction coordinator stores in its compacted log. The key is the transactional id,
//! and the value a [`Stored`] in postcard's encoding. A key without a value removes the id.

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
}

impl Stored {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data")
    }
}

pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<(String, Option<Stored>), FormatError> {
    let value = value.map(postcard::from_bytes).transpose().ok();
    str::from_utf8(key).ok().map(String::from).zip(value).ok_or(FormatError::Contents)
}
