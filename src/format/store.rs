//! What the embedded store keeps: the records in a container's log, and its [`LiveSet`].
//!
//! A record with a value is an *entry*, named by its offset. A map's has a key too. A record may have
//! one header, without a name, whose value is a [`Note`] in postcard's encoding. Sets of offsets are
//! in Roaring's portable 64-bit format.
//!
//! A record without a note makes its entry live, if it has one. The other notes mean:
//!
//! - `Ends` does that too, and ends the entry that it names.
//! - `Staged` does nothing by itself.
//! - `Commits` makes a set of staged entries live, and ends another set. In a transactional batch
//!   it counts only if that batch is committed.
//!
//! A map's record with a key and no value says that no earlier entry of that key is live. A map's
//! timestamps are not times: each is where the log ended when the record was made, which orders the
//! records of a key.
//!
//! The live set, in the file `roster`, cannot be made again from the log, which may have lost the
//! records that ended an entry. The store's transactional ids are `#store-N`.

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::batch::{BatchBuilder, Header, Record};
use super::envelope::{Envelope, FormatError, Seed};
use crate::base::ids::LogId;

const LIVE_SET: Envelope = Envelope(*b"KMQV");
/// About the most that a record and a batch of its own take beside the key and the value.
const OVERHEAD_BYTES: usize = 80;

/// The kind of a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Entries in the order in which they were pushed.
    List,
    /// Values by key.
    Map,
}

impl Kind {
    pub(crate) const ALL: [Self; 2] = [Self::List, Self::Map];

    /// No client can give a topic a name that starts so.
    fn prefix(self) -> &'static str {
        match self {
            Self::List => "#list:",
            Self::Map => "#map:",
        }
    }

    /// The name of the topic that holds a container.
    pub(crate) fn topic(self, name: &str) -> String {
        format!("{}{name}", self.prefix())
    }

    pub(crate) fn split(topic: &str) -> Option<(Self, &str)> {
        Self::ALL.into_iter().find_map(|kind| Some((kind, topic.strip_prefix(kind.prefix())?)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub offset: u64,
    pub weight: u64,
}

/// About the room that an entry takes in the log, in bytes.
pub fn weigh(key: Option<&[u8]>, value: &[u8]) -> u64 {
    (OVERHEAD_BYTES + key.map_or(0, <[u8]>::len) + value.len()) as u64
}

/// A transaction's effect on one container. No entry is in both sets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub born: RoaringTreemap,
    pub ended: RoaringTreemap,
    /// Of those that are born, less those that are ended.
    pub weight: i64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// The entry counts only once a [`Change`] says so.
    Staged,
    /// An earlier entry is popped, removed or replaced.
    Ends(Entry),
    Commits(Change),
}

impl Note {
    pub fn of(record: &Record) -> Result<Option<Self>, FormatError> {
        let bytes = record.headers.first().map(|header| header.value.unwrap_or_default());
        bytes.map(postcard::from_bytes).transpose().map_err(|_| FormatError::Contents)
    }
}

/// Adds a record to a batch. Of two records with one key, the later needs the greater `clock`.
pub fn push(
    batch: &mut BatchBuilder,
    clock: u64,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    note: Option<&Note>,
) {
    let note = note.map(|note| postcard::to_stdvec(note).expect("plain data"));
    let header = note.as_deref().map(|note| Header { name: b"", value: Some(note) });
    batch.push(clock as i64, key, value, header.as_slice());
}

/// What the records of a container's log add up to. Only those from `end` on are read at a start,
/// and only the live ones before it have to be kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LiveSet {
    pub end: u64,
    pub live: RoaringTreemap,
    pub weight: u64,
    /// What a repair has given up. It is not live, whatever the records from `end` on say.
    pub lost: RoaringTreemap,
}

impl LiveSet {
    pub fn encode(&self, log: LogId) -> Vec<u8> {
        LIVE_SET.encode(Seed::of(&[log.0.as_bytes()]), self)
    }

    pub fn decode(log: LogId, bytes: &[u8]) -> Result<Self, FormatError> {
        LIVE_SET.decode(Seed::of(&[log.0.as_bytes()]), bytes)
    }

    /// `offsets` have `weight` together.
    pub fn add(&mut self, offsets: std::ops::Range<u64>, weight: u64) {
        add_range(&mut self.live, offsets);
        self.weight = self.weight.saturating_add(weight);
    }

    pub fn remove(&mut self, entry: Entry) {
        self.live.remove(entry.offset);
        self.weight = self.weight.saturating_sub(entry.weight);
    }

    pub fn commit(&mut self, change: &Change) {
        self.live |= &change.born;
        self.live -= &change.ended;
        self.weight = self.weight.saturating_add_signed(change.weight);
    }

    pub fn replay(&mut self, record: &Record) -> Result<(), FormatError> {
        match Note::of(record)? {
            Some(Note::Staged) => return Ok(()),
            Some(Note::Ends(entry)) => self.remove(entry),
            Some(Note::Commits(change)) => self.commit(&change),
            None => {}
        }
        if let Some(value) = record.value {
            self.add(record.offset as u64..record.offset as u64 + 1, weigh(record.key, value));
        }
        Ok(())
    }
}

/// A single offset is added much faster by itself than as a range.
pub fn add_range(set: &mut RoaringTreemap, offsets: std::ops::Range<u64>) {
    match offsets.end - offsets.start {
        1 => _ = set.insert(offsets.start),
        _ => _ = set.insert_range(offsets),
    }
}
