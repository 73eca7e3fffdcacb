//! The store's rules. They live on the first shard, as `async` routines that send [`Task`]s like any
//! other front end.
//!
//! A container is a topic of one partition that acknowledges at once; a synced write then asks for a
//! sync. Its [`LiveSet`](crate::format::store::LiveSet) says which offsets are live, and so answers for
//! length, position and visibility without a read. A map finds a key's records through the key index,
//! and takes the one that is live.
//!
//! What always holds:
//!
//! - A write is in the log before it is in the live set, and is in one record. So a crash, which leaves
//!   a prefix of the log, leaves a live set that there has been.
//! - A synced write is in the live set before its sync ends, and a call that could show it [waits](unsynced).
//! - A transaction's entries are *staged*: in the log, but not live. Its commit is one record in each
//!   container, and if there are several, the coordinator makes those count together.
//! - A live set is saved only when no write is between the log and it, and all before its end is synced.
//!   Only then does [`maintenance`] let go of what it does not name.
//!
//! [`Task`]: crate::mail::Task

mod access;
mod client;
mod container;
mod coordination;
mod link;
mod lists;
mod maintenance;
mod maps;
mod records;
mod registry;
mod runner;
mod schedule;
mod transactions;
mod txn_id;
mod unsynced;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Mutex;

pub use self::access::{ContainerAccess, Scope};
use self::client::ShardClient;
use self::container::Container;
pub use self::container::View;
pub use self::link::Link;
use self::maps::Latches;
pub use self::maps::Writes;
pub use self::records::{WeighedBatch, each_record};
pub use self::runner::{NoWire, embed};
use self::transactions::Transactions;
pub use self::txn_id::TxnId;
pub use self::unsynced::Shown;
use crate::base::budget::Budget;
use crate::base::ids::TopicId;
use crate::base::limits::Limits;
use crate::base::units::MIB;

/// Who has started a routine. Closing the store waits only for the callers' routines.
#[derive(PartialEq, Eq)]
pub enum Origin {
    Caller,
    Background,
}

pub type Routine = crate::io::Routine<Origin>;

/// The simulator shrinks these.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// Of a new container. Space is given back a segment at a time.
    pub segment_bytes: u64,
    /// A live set is saved once about this much has been written or freed.
    pub unsaved_bytes: u64,
    /// For all open transactions.
    pub transaction_bytes: usize,
}

impl Tuning {
    pub fn new(limits: &Limits) -> Self {
        Self {
            segment_bytes: 32 * MIB as u64,
            unsaved_bytes: 4 * MIB as u64,
            // A store has no groups.
            transaction_bytes: limits.group_bytes,
        }
    }
}

/// What the routines share.
pub struct Core {
    client: ShardClient,
    link: Link,
    tuning: Tuning,
    /// Those that have been opened.
    containers: RefCell<BTreeMap<TopicId, Rc<Container>>>,
    /// Held to create, load or drop a container, and to save a live set.
    registry: Mutex<()>,
    transactions: Transactions,
    latches: Latches,
    /// Counts the sets of offsets, so that the page cache makes way for them.
    sets: Budget,
    /// Routines that are yet to start, and that a close does not wait for.
    background: RefCell<Vec<Routine>>,
    is_closing: Cell<bool>,
}

impl Core {
    fn new(client: ShardClient, link: Link, tuning: Tuning) -> Self {
        Self {
            client,
            link,
            tuning,
            containers: RefCell::default(),
            registry: Mutex::default(),
            transactions: Transactions::new(tuning.transaction_bytes),
            latches: Latches::default(),
            sets: Budget::new(usize::MAX),
            background: RefCell::default(),
            is_closing: Cell::new(false),
        }
    }

    pub fn close(&self) {
        self.is_closing.set(true);
        self.containers.borrow().values().for_each(|it| it.changed.notify_waiters());
    }
}
