//! A partition's state: its offsets, its idempotent producers and its open transactions. It does no I/O.
//!
//! [`Partition::prepare`] decides what becomes of a producer's batch, and changes nothing.
//! [`Partition::apply`] adds an entry of the log, and decides nothing. Appending and recovery call the same
//! `apply`, so the state is a function of the entries, and a checkpoint only saves the time to replay them.

mod array;
mod error;
mod index;
mod producers;
mod proposed;
mod state;
mod transactions;

pub use self::array::{Array, Place};
pub use self::error::LogError;
pub use self::index::{COLUMNS, Index};
pub use self::producers::{EXPIRY_MS, Placeholder};
pub use self::proposed::Proposed;
pub use self::state::{Partition, Prepared, Stamp};
pub use crate::format::consensus::LogEntry;
