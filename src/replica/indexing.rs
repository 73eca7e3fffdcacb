//! Tells the key index of the batches that consumers can read, and of what has become of older ones.

use super::feed::{Feed, IndexEvent, Indexable, LogSummary};
use super::{Replica, Slot};
use crate::base::position::Offset;
use crate::format::batch::{Rule, Terms};
use crate::format::keys::Coverage;
use crate::format::section::Section;

impl Replica {
    /// Tells of the batches that have become visible.
    pub fn feed_index(&mut self, index_events: &mut Vec<IndexEvent>) {
        let visible = if self.spec.is_async() { self.log.end() } else { self.commit.position() };
        while let Some((slot, offsets, bytes, Terms { rule, traits, list })) =
            self.feed.pop(visible)
        {
            let Slot { partition, fed_marks, .. } = &mut self.slots[slot];
            let start = fed_marks.end(&rule);
            fed_marks.raise(traits, offsets.end);
            if fed_marks.end(&rule) > start {
                let batch = Indexable {
                    partition: partition.number(),
                    covers: start..offsets.end,
                    base_offset: offsets.start,
                    bytes,
                    rule,
                    generation: self.generation(),
                    terms: list,
                };
                index_events.push(IndexEvent::Batch(self.id(), batch));
            }
        }
        if self.has_failed() {
            self.feed = Feed::default();
        }
    }

    /// Tells that its summary has changed, unless it has never had a term.
    pub fn announce(&self, index_events: &mut Vec<IndexEvent>) {
        let any = Rule { keys: true, headers: None };
        if self.partitions().any(|partition| partition.marks().end(&any) > Offset(0)) {
            index_events.push(IndexEvent::Changed(self.id()));
        }
    }

    fn generation(&self) -> u32 {
        self.spec.lifecycle.compaction.map_or(0, |_| self.log.manifest().next_pack)
    }

    pub fn summary(&self) -> LogSummary {
        let (mut needed, mut compacted) = (Coverage::default(), Coverage::default());
        let (mut uploaded, mut remote) = (Coverage::default(), Coverage::default());
        for (slot, Slot { partition, fed_marks, .. }) in self.slots.iter().enumerate() {
            if self.spec.is_hidden(slot) {
                continue;
            }
            let kept = self.log.manifest().partition(slot);
            needed.insert(partition.number(), self.start(slot)..fed_marks.end(&self.spec.index));
            let end = |last: Option<&Section>| last.map_or(kept.start, Section::end);
            uploaded
                .insert(partition.number(), kept.start..end(kept.remote_sections().next_back()));
            remote.insert(
                partition.number(),
                kept.start..end(kept.packs.iter().rfind(|it| it.is_remote())),
            );
            if self.spec.lifecycle.compaction.is_some() {
                compacted.insert(partition.number(), kept.start..kept.base.next_offset);
            }
        }
        LogSummary {
            topic: self.spec.topic.clone(),
            rule: self.spec.index.clone(),
            needed,
            compacted,
            uploaded,
            remote,
            has_packed: self.log.manifest().next_pack > 0,
            is_tiered: self.spec.lifecycle.tiering.is_some(),
            is_replicated: self.spec.replica.is_some(),
            leads_in: self.leads_in(),
            generation: self.generation(),
            has_failed: self.has_failed(),
        }
    }
}
