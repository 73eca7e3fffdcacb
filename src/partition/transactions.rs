//! The transactions that are open in a partition, and so how far it is *stable*.
//!
//! Whether a write may be part of one is for their coordinator to say. Here a transaction begins
//! with its first batch and ends with its marker, and takes the same memory however large it is.

use crate::base::position::Offset;
use crate::format::batch::BatchHeader;
use crate::format::checkpoint::{Totals, Transaction};
use crate::format::index::Abort;
use crate::format::transaction::Verdict;

/// In the order in which they began, each with the offset of its marker once it has one. It holds
/// back readers until they can see that.
#[derive(Default)]
pub struct Transactions(Vec<(Transaction, Option<Offset>)>);

impl Transactions {
    pub fn restore(saved: Vec<Transaction>) -> Self {
        Self(saved.into_iter().map(|transaction| (transaction, None)).collect())
    }

    pub fn open(&self) -> impl Iterator<Item = Transaction> {
        self.0.iter().filter(|(_, marker)| marker.is_none()).map(|&(transaction, _)| transaction)
    }

    /// Where a producer's open transaction begins.
    pub fn first_of(&self, producer_id: i64) -> Option<Offset> {
        self.open().find(|it| it.producer_id == producer_id).map(|it| it.before.next_offset)
    }

    /// Notes a transactional batch that follows `before`. A marker comes with its `verdict`.
    pub fn apply(
        &mut self,
        header: &BatchHeader,
        verdict: Option<Verdict>,
        before: Totals,
    ) -> Option<Abort> {
        let (producer_id, offset) = (header.producer_id, before.next_offset);
        let own = self
            .0
            .iter_mut()
            .find(|(it, marker)| it.producer_id == producer_id && marker.is_none());
        let Some((Transaction { before: began, .. }, marker)) = own else {
            self.0.extend(verdict.is_none().then_some((Transaction { producer_id, before }, None)));
            return None;
        };
        let (first, verdict) = (began.next_offset, verdict?);
        *marker = Some(offset);
        let stable = self.open().next().map_or(offset + 1, |it| it.before.next_offset);
        (verdict == Verdict::Abort).then_some(Abort { producer_id, first, marker: offset, stable })
    }

    /// Forgets those whose markers are before `end`, which every reader has to be able to see.
    pub fn settle(&mut self, end: Offset) {
        if !self.0.is_empty() {
            self.0.retain(|(_, marker)| marker.is_none_or(|it| it >= end));
        }
    }

    /// The part of `visible` that comes before every transaction whose end is not part of it.
    pub fn stable(&self, visible: Totals) -> Totals {
        let undecided =
            self.0.iter().find(|(_, marker)| marker.is_none_or(|it| it >= visible.next_offset));
        undecided
            .map(|(it, _)| it.before)
            .filter(|it| it.batches < visible.batches)
            .unwrap_or(visible)
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.capacity() * size_of::<(Transaction, Option<Offset>)>()
    }
}
