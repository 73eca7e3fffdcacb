//! What the logs tell the key index: each batch's terms, at the moment that consumers may read it.

use std::collections::VecDeque;
use std::ops::Range;

use crate::base::budget::{Budget, Permit};
use crate::base::ids::{LeaderEpoch, LogId};
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::{BatchHeader, Rule, Term, TermSources, Terms};
use crate::format::keys::Coverage;

pub enum IndexEvent {
    Batch(LogId, Indexable),
    /// Its [`LogSummary`] has changed otherwise.
    Changed(LogId),
}

pub struct Indexable {
    pub partition: u32,
    /// No other record in this range has a term. It starts where the last that had any ended.
    pub covers: Range<Offset>,
    pub base_offset: Offset,
    pub bytes: usize,
    pub rule: Rule,
    pub generation: u32,
    /// `None` if they have to be read from the log.
    pub terms: Option<Vec<Term>>,
}

/// What the key index has to know of a log.
pub struct LogSummary {
    pub topic: String,
    pub rule: Rule,
    /// The offsets that are served and may have terms.
    pub needed: Coverage,
    /// Compaction has removed records among these, and did so last before `generation` began.
    pub compacted: Coverage,
    pub generation: u32,
    /// It has had a pack, so it may have had objects.
    pub has_packed: bool,
    pub is_tiered: bool,
    pub is_replicated: bool,
    /// The epoch in which this replica may change the bucket. `None` for a follower.
    pub leads_in: Option<LeaderEpoch>,
    /// The offsets that are in the bucket, and those that are nowhere else.
    pub uploaded: Coverage,
    pub remote: Coverage,
    /// It may hold more than it shows.
    pub has_failed: bool,
}

struct PendingTerms {
    end: LogPosition,
    slot: usize,
    offsets: Range<Offset>,
    bytes: usize,
    terms: Terms,
    _permit: Option<Permit>,
}

/// A log's batches that may have terms, and that consumers cannot read yet.
#[derive(Default)]
pub struct Feed(VecDeque<PendingTerms>);

impl Feed {
    /// Notes a batch that has been stored up to `end`. Beyond `budget` its terms are forgotten.
    pub fn push(
        &mut self,
        slot: usize,
        header: &BatchHeader,
        end: LogPosition,
        mut terms: Terms,
        budget: &Budget,
    ) {
        if terms.traits == TermSources::default() {
            return;
        }
        #[cfg(test)]
        if crate::base::planted::Bug::SkippedKeys.is_planted() {
            terms.list.iter_mut().for_each(|list| list.truncate(3));
        }
        if header.has_append_time() {
            terms.list.iter_mut().flatten().for_each(|term| term.unix_ms = header.max_timestamp);
        }
        let mut permit = Some(budget.permit());
        permit.take_if(|permit| !permit.try_grow(terms.memory_bytes()));
        terms.list.take_if(|_| permit.is_none());
        let offsets = header.offsets();
        self.0.push_back(PendingTerms {
            end,
            slot,
            offsets,
            bytes: header.total_bytes(),
            terms,
            _permit: permit,
        });
    }

    /// The next batch that ends at or before `visible`: its slot, its offsets, its size and its terms.
    pub fn pop(&mut self, visible: LogPosition) -> Option<(usize, Range<Offset>, usize, Terms)> {
        let PendingTerms { slot, offsets, bytes, terms, .. } =
            self.0.pop_front_if(|it| it.end <= visible)?;
        Some((slot, offsets, bytes, terms))
    }

    /// Forgets the batches from `start` on, which are void.
    pub fn cut(&mut self, start: LogPosition) {
        self.0.truncate(self.0.partition_point(|it| it.end <= start));
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.capacity() * size_of::<PendingTerms>()
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}
