//! What the backup's objects hold, and so what a round has to upload, and which objects are worth merging.
//!
//! It does no I/O. It takes about 24 bytes for each extent, and merges keep a partition's extents few.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;
use std::ops::RangeInclusive;

use slab::Slab;

use crate::base::ids::LogId;
use crate::base::position::Offset;
use crate::base::units::{KIB, MIB};
use crate::format::backup::{Bounds, Extent, Key, Object, ObjectId};
use crate::mail::backup::{LogState, Part, PartitionState};

/// So many objects of a similar size are merged, and never more than twice as many.
const FAN_IN: usize = if cfg!(test) { 3 } else { 8 };
const MAX_MERGED_BYTES: u64 = 8 << 30;
/// Less that is no longer needed is not worth a request.
const MIN_GARBAGE_BYTES: u64 = if cfg!(test) { 16 * KIB } else { MIB } as u64;
/// A tiered log that lacks more waits for its segments' uploads, which this would only hold up.
const MAX_BACKLOG_BYTES: u64 = 8 << 30;

/// An object's place among the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u64);

/// One partition's extents.
struct Chain {
    key: Key,
    /// Those of the last.
    bounds: Bounds,
    /// Of the batches that are needed.
    bytes: u64,
}

/// An extent that is needed, if only for its bounds.
struct Held {
    chain: u32,
    is_full: bool,
    end: Offset,
    bytes: u64,
}

struct Stored {
    object: Object,
    extents: Vec<Held>,
    has_deleted_log: bool,
}

impl Stored {
    fn live_bytes(&self) -> u64 {
        self.extents.iter().map(|it| it.bytes).sum()
    }

    fn wants_rewrite(&self) -> bool {
        let garbage_bytes = self.object.index_at - self.live_bytes();
        self.has_deleted_log || garbage_bytes >= self.live_bytes().max(MIN_GARBAGE_BYTES)
    }
}

/// Objects that follow each other, and are to become one.
pub struct Merge {
    /// Each with the keys of the extents that are needed, in order.
    pub objects: Vec<(Object, Vec<Key>)>,
    pub floors: BTreeMap<Key, Offset>,
}

/// What a log's leader is to upload, each with about its bytes.
pub type Parts = Vec<(Part, u64)>;

#[derive(Default)]
pub struct Catalog {
    objects: BTreeMap<Rank, Stored>,
    chains: Slab<Chain>,
    by_key: BTreeMap<Key, u32>,
    last_rank: Rank,
    /// These are being read, and stay.
    merging: Option<RangeInclusive<Rank>>,
    /// Those that it has let go since this was last emptied.
    pub dropped: Vec<ObjectId>,
}

impl Catalog {
    /// A place after all objects so far.
    pub fn next_rank(&mut self) -> Rank {
        self.last_rank.0 += 1;
        self.last_rank
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.objects.values().map(|it| it.object)
    }

    /// Call [`Self::review`] after the last.
    pub fn insert(
        &mut self,
        rank: Rank,
        object: Object,
        extents: impl IntoIterator<Item = Extent>,
    ) {
        let is_last = self.objects.last_key_value().is_none_or(|(last, _)| *last < rank);
        let hold = |Extent { key, bounds, is_full, bytes, .. }| {
            let chain = *self
                .by_key
                .entry(key)
                .or_insert_with(|| self.chains.insert(Chain { key, bounds, bytes: 0 }) as u32);
            if is_last {
                self.chains[chain as usize].bounds = bounds;
            }
            Held { chain, is_full, end: bounds.end, bytes }
        };
        let extents = extents.into_iter().map(hold).collect();
        self.objects.insert(rank, Stored { object, extents, has_deleted_log: false });
    }

    /// Forgets the logs that are no longer backed up.
    pub fn retain(&mut self, keeps: impl Fn(LogId) -> bool) {
        let gone = BTreeSet::from_iter(
            self.by_key.extract_if(.., |key, _| !keeps(key.log)).map(|it| it.1),
        );
        for stored in self.objects.values_mut().filter(|_| !gone.is_empty()) {
            stored.has_deleted_log |=
                stored.extents.extract_if(.., |it| gone.contains(&it.chain)).count() > 0;
        }
        gone.into_iter().for_each(|it| _ = self.chains.remove(it as usize));
    }

    /// Lets go of the extents and the objects that are no longer needed.
    pub fn review(&mut self) {
        #[derive(Clone, Copy, PartialEq)]
        enum Later {
            Nothing,
            Extents,
            FullExtent,
        }
        let mut later = vec![Later::Nothing; self.chains.capacity()];
        self.chains.iter_mut().for_each(|(_, chain)| chain.bytes = 0);
        for stored in self.objects.values_mut().rev() {
            stored.extents.retain_mut(|held| {
                let (chain, seen) =
                    (&mut self.chains[held.chain as usize], &mut later[held.chain as usize]);
                if *seen == Later::FullExtent {
                    return false;
                }
                held.bytes = if held.end > chain.bounds.floor() { held.bytes } else { 0 };
                chain.bytes += held.bytes;
                let before =
                    replace(seen, if held.is_full { Later::FullExtent } else { Later::Extents });
                before == Later::Nothing
                    || held.bytes > 0
                    || (held.is_full && held.end > chain.bounds.floor())
            });
            stored.extents.shrink_to_fit();
        }
        let is_read = |rank: &Rank| self.merging.as_ref().is_some_and(|it| it.contains(rank));
        let unneeded =
            self.objects.extract_if(.., |rank, it| it.extents.is_empty() && !is_read(rank));
        self.dropped.extend(unneeded.map(|(_, it)| it.object.id));
    }

    /// What the bucket lacks of a log, or why that has to wait.
    pub fn plan(&self, log: LogId, state: &LogState) -> Result<Parts, &'static str> {
        if state.is_tiered
            && state.partitions.iter().map(|it| it.bytes).sum::<u64>() > MAX_BACKLOG_BYTES
        {
            return Err("the uploads of its segments lag");
        }
        let mut parts = Parts::new();
        for partition in &state.partitions {
            let key = Key { log, partition: partition.number };
            let (chain, mut bounds) = (self.chain(key), partition.bounds);
            if !state.is_published && bounds.uploaded.is_some_and(|it| it > Offset(0)) {
                bounds.uploaded =
                    chain.ok_or("its inventory in the bucket is out of date")?.bounds.uploaded;
            }
            if chain.map_or(bounds.end == Offset(0), |it| it.bounds == bounds) {
                continue;
            }
            // Compaction may have removed a tombstone whose key's value the bucket has.
            let follows = |it: &&Chain| {
                it.bounds.floor() <= bounds.floor()
                    && (partition.compacted..=bounds.end).contains(&it.bounds.end)
            };
            let before = chain.filter(follows);
            let from = before.map_or(bounds.floor(), |it| it.bounds.end.max(bounds.floor()));
            let part = Part {
                key,
                from,
                bounds,
                stable: partition.stable,
                is_full: before.is_none(),
                generation: state.generation,
            };
            parts.push((part, partition.bytes.saturating_sub(before.map_or(0, |it| it.bytes))));
        }
        Ok(parts)
    }

    /// Full extents for the partitions of which the bucket has far more than compaction has left.
    pub fn plan_refresh(&self, log: LogId, state: &LogState) -> Parts {
        let partitions = state.partitions.iter().filter(|_| state.generation.is_some());
        let refresh = |partition: &PartitionState| {
            let (key, bounds) = (Key { log, partition: partition.number }, partition.bounds);
            self.chain(key).filter(|it| {
                it.bounds == bounds && it.bytes > 2 * partition.bytes + MIN_GARBAGE_BYTES
            })?;
            let part = Part {
                key,
                from: bounds.floor(),
                bounds,
                stable: partition.stable,
                is_full: true,
                generation: state.generation,
            };
            Some((part, partition.bytes))
        };
        partitions.filter_map(refresh).collect()
    }

    /// The objects stay until [`Self::end_merge`].
    pub fn begin_merge(&mut self) -> Option<Merge> {
        let ranks = self.choose_merge()?;
        let (mut objects, mut floors) = (Vec::new(), BTreeMap::new());
        for stored in self.objects.range(ranks.clone()).map(|it| it.1) {
            let chains = stored.extents.iter().map(|it| &self.chains[it.chain as usize]);
            floors.extend(chains.clone().map(|it| (it.key, it.bounds.floor())));
            objects.push((stored.object, chains.map(|it| it.key).collect()));
        }
        self.merging = Some(ranks);
        Some(Merge { objects, floors })
    }

    /// Without an outcome the merge has failed.
    pub fn end_merge(&mut self, outcome: Option<(Object, Vec<Extent>)>) {
        if let (Some(ranks), Some((object, extents))) = (self.merging.take(), outcome) {
            self.dropped.extend(
                self.objects.extract_if(ranks.clone(), |_, _| true).map(|(_, it)| it.object.id),
            );
            self.insert_late(*ranks.end(), object, extents);
        }
    }

    /// For an object that has been written while rounds went on.
    pub fn insert_late(&mut self, rank: Rank, object: Object, extents: Vec<Extent>) {
        let hold = |it: &Extent| {
            Some(Held {
                chain: *self.by_key.get(&it.key)?,
                is_full: it.is_full,
                end: it.bounds.end,
                bytes: it.bytes,
            })
        };
        let held = Vec::from_iter(extents.iter().filter_map(hold));
        self.objects.insert(
            rank,
            Stored { object, has_deleted_log: held.len() < extents.len(), extents: held },
        );
        self.review();
    }

    /// Forgets all, so that the next round uploads all again.
    pub fn clear(&mut self) {
        self.retain(|_| false);
        self.review();
    }

    pub fn memory_bytes(&self) -> usize {
        let extents: usize = self.objects.values().map(|it| it.extents.capacity()).sum();
        extents * size_of::<Held>()
            + self.chains.capacity() * (size_of::<Chain>() + 2 * size_of::<(Key, u32)>())
    }

    fn chain(&self, key: Key) -> Option<&Chain> {
        self.by_key.get(&key).map(|&it| &self.chains[it as usize])
    }

    /// A byte is merged again only into an object that is several times larger, so about once for each such factor.
    fn choose_merge(&self) -> Option<RangeInclusive<Rank>> {
        let sizes = Vec::from_iter(
            self.objects
                .iter()
                .map(|(rank, it)| (*rank, it.live_bytes() + u64::from(it.object.index_bytes))),
        );
        let is_even = |window: &&[(Rank, u64)]| {
            let (sum, largest) =
                window.iter().fold((0, 0), |(sum, largest), it| (sum + it.1, it.1.max(largest)));
            sum <= MAX_MERGED_BYTES && largest * FAN_IN as u64 <= 2 * sum
        };
        let even =
            (FAN_IN..=2 * FAN_IN).rev().find_map(|count| sizes.windows(count).rfind(is_even));
        // Sizes that differ too much must not let the objects become many.
        let smallest = || {
            let sum = |window: &&[(Rank, u64)]| window.iter().map(|it| it.1).sum::<u64>();
            sizes
                .windows(FAN_IN)
                .min_by_key(sum)
                .filter(|it| sizes.len() > 6 * FAN_IN && sum(it) <= MAX_MERGED_BYTES)
        };
        let wasteful =
            || self.objects.iter().find(|it| it.1.wants_rewrite()).map(|(&rank, _)| rank..=rank);
        even.or_else(smallest).map(|it| it[0].0..=it[it.len() - 1].0).or_else(wasteful)
    }
}
