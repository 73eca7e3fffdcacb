//! What can be asked of the key index, and what it answers.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::candidates::Candidates;
use super::catalog::{Catalog, IndexFile};
use crate::base::budget::Permit;
use crate::base::ids::{LogFile, LogId, TopicId};
use crate::base::message_id::MessageId;
use crate::base::position::Offset;
use crate::format::batch::Copied;
use crate::format::keys::chained::Link;
use crate::format::keys::{Coverage, Hit};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    Key(Vec<u8>),
    Header {
        name: Vec<u8>,
        value: Vec<u8>,
    },
    /// It needs no index.
    Id(MessageId),
    /// Every message of these partitions, from the end backwards. It needs no index, and takes no [`Query::after`].
    Newest(Vec<Stretch>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub log: LogId,
    pub partition: u32,
    pub before: Offset,
}

/// Why consumers of committed messages do not see a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Uncommitted {
    Aborted,
    /// Its transaction is open, or an earlier one in its partition is.
    Pending,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub target: Target,
    pub unix_ms: RangeInclusive<i64>,
    /// Only what comes after this, newest first. It is an earlier page's [`Page::next`].
    pub after: Option<Hit>,
    /// At least one.
    pub max: usize,
    /// It also finds the records of aborted and undecided transactions.
    pub is_uncommitted: bool,
}

#[derive(Debug)]
pub struct Page {
    pub topic: TopicId,
    /// Newest first, each with its partition.
    pub messages: Vec<(u32, Copied)>,
    /// By partition and offset.
    pub uncommitted: BTreeMap<(u32, i64), Uncommitted>,
    /// Set when more may match. A page also ends early, even empty, when it is large or has taken long.
    pub next: Option<Hit>,
    /// What could not be read. Without any, no match between the page's ends is left out.
    pub errors: Vec<String>,
    /// For the messages. Other queries may be waiting for it.
    pub permit: Permit,
}

/// The part of a query's answer that another node has found.
#[derive(Serialize, Deserialize)]
pub struct PagePart {
    pub messages: Vec<(u32, Copied)>,
    pub uncommitted: BTreeMap<(u32, i64), Uncommitted>,
    pub next: Option<Hit>,
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum FindError {
    #[error("the topic does not exist")]
    UnknownTopic,
    #[error("the topic's keys are not indexed; set index.keys=true")]
    KeysNotIndexed,
    #[error("the header is not indexed; add it to the topic's index.headers")]
    HeaderNotIndexed,
    #[error("the ID is that of a message in topic {0}")]
    IdOfOtherTopic(String),
    #[error("the ID names partition {0}, which the topic does not have")]
    IdOfNoPartition(i32),
    #[error("it has no partition {0}")]
    NoPartition(u32),
    #[error("other look-ups hold all the memory for their messages; try again")]
    Busy,
    #[error("the broker is stopping")]
    Stopping,
}

/// What a query asks of a log's index.
#[derive(Debug)]
pub enum Request {
    Query(IndexQuery),
    /// The file is damaged.
    Discard(LogFile),
    /// The unsealed file has a chain so long that it had better be compacted.
    Seal,
}

#[derive(Debug)]
pub struct IndexQuery {
    pub log: LogId,
    /// The header's name, or empty for a key.
    pub name: Vec<u8>,
    pub hash: u64,
    pub best: Candidates,
    /// How long it waits for gaps to be backfilled.
    pub timeout: Duration,
}

/// The index at one moment.
#[derive(Debug)]
pub struct IndexSnapshot {
    /// With the matches that were in memory.
    pub best: Candidates,
    /// The unsealed files that may have more, each with the chain to follow.
    pub chains: Vec<(Arc<IndexFile>, Link)>,
    pub catalog: Catalog,
    pub needed: Coverage,
    /// Why there may be matches that none of these has.
    pub errors: Vec<String>,
}

pub enum Answer {
    IndexSnapshot(Option<Box<IndexSnapshot>>),
    Found(Box<Result<Page, FindError>>),
}
