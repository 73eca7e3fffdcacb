//! The id of one of the store's transactions.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// No two in a process are the same, whatever their stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TxnId(u64);

impl TxnId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}
