//! What the logs tell the key index: each batch's terms, at the moment that consumers may read it.

use std::collections::VecDeque;
use std::ops::Range;

use super::state::Log;
use crate::base::budget::{Budget, Permit};
use crate::base::ids::LogId;
use crate::base::position::{LogPosition, Offset};
use crate::format::batch::{BatchHeader, Rule, Term, Terms, Traits};
use crate::format::keys::Coverage;
use crate::format::pack::Pack;

pub enum News {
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
    /// The offsets that are in the bucket, and those that are nowhere else.
    pub uploaded: Coverage,
    pub remote: Coverage,
    /// It may hold more than it shows.
    pub has_failed: bool,
}

struct Unshown {
    end: LogPosition,
    slot: usize,
    offsets: Range<Offset>,
    bytes: usize,
    terms: Terms,
    permit: Option<Permit>,
}

/// A log's batches that may have terms, and that consumers cannot read yet.
#[derive(Default)]
pub struct Feed(VecDeque<Unshown>);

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
        if terms.traits == Traits::default() {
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
        let base = Offset(header.base_offset);
        let offsets = base..base + (i64::from(header.last_offset_delta) + 1);
        self.0.push_back(Unshown {
            end,
            slot,
            offsets,
            bytes: header.total_bytes(),
            terms,
            permit,
        });
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.capacity() * size_of::<Unshown>()
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}

impl Log {
    /// Tells of the batches that have become visible.
    pub fn show(&mut self, news: &mut Vec<News>) {
        let visible = if self.is_async() { self.tail.end() } else { self.commit.durable() };
        while let Some(unshown) = self.feed.0.pop_front_if(|batch| batch.end <= visible) {
            let Unshown {
                slot, offsets, bytes, terms: Terms { rule, traits, list }, permit, ..
            } = unshown;
            drop(permit);
            let partition = &mut self.partitions[slot];
            let start = partition.shown_marks.end(&rule);
            partition.shown_marks.raise(traits, offsets.end);
            if partition.shown_marks.end(&rule) > start {
                let batch = Indexable {
                    partition: self.partitions[slot].number,
                    covers: start..offsets.end,
                    base_offset: offsets.start,
                    bytes,
                    rule,
                    generation: self.generation(),
                    terms: list,
                };
                news.push(News::Batch(self.id(), batch));
            }
        }
        if self.has_failed {
            self.feed = Feed::default();
        }
    }

    /// Tells that its summary has changed, unless it has never had a term.
    pub fn announce(&self, news: &mut Vec<News>) {
        let any = Rule { keys: true, headers: None };
        if self.partitions.iter().any(|partition| partition.marks.end(&any) > Offset(0)) {
            news.push(News::Changed(self.id()));
        }
    }

    fn generation(&self) -> u32 {
        self.spec.lifecycle.compaction.map_or(0, |_| self.manifest.next_pack)
    }

    pub fn summary(&self) -> LogSummary {
        let (mut needed, mut compacted) = (Coverage::default(), Coverage::default());
        let (mut uploaded, mut remote) = (Coverage::default(), Coverage::default());
        for (slot, partition) in self.partitions.iter().enumerate() {
            let kept = self.manifest.partition(slot);
            needed
                .insert(partition.number, kept.start..partition.shown_marks.end(&self.spec.index));
            let end = |last: Option<&Pack>| last.map_or(kept.start, |pack| pack.totals.next_offset);
            uploaded.insert(partition.number, kept.start..end(kept.remote_packs().next_back()));
            remote.insert(
                partition.number,
                kept.start..end(kept.packs.iter().rfind(|it| it.remote.is_some())),
            );
            if self.spec.lifecycle.compaction.is_some() {
                compacted.insert(partition.number, kept.start..kept.base.next_offset);
            }
        }
        LogSummary {
            topic: self.spec.topic.clone(),
            rule: self.spec.index.clone(),
            needed,
            compacted,
            uploaded,
            remote,
            has_packed: self.manifest.next_pack > 0,
            is_tiered: self.spec.lifecycle.tiering.is_some(),
            generation: self.generation(),
            has_failed: self.has_failed,
        }
    }
}
