//! Reads a snapshot's partitions as a consumer would, through a small cache of its own, so that a
//! job evicts nothing of a shard's.

use std::collections::BTreeMap;
use std::mem::take;

use super::files::Files;
use super::snapshot::Snapshot;
use crate::base::limits::PAGE_BYTES;
use crate::base::position::Offset;
use crate::base::units::{KIB, MIB};
use crate::cache::{Cache, Loader, PageId};
use crate::format::checkpoint::Totals;
use crate::format::manifest::{Manifest, Partition};
use crate::format::pack::Provenance;
use crate::format::section::{self, Section};
use crate::io::ReadAt;
use crate::partition::LogError;
use crate::storage::{AbortLookup, Cursor, Failure, FrameParts, Interrupt, PassedNodes, View};

/// It holds the pages of any one binary search, and those read ahead.
const CACHE_BYTES: usize = MIB;
const AHEAD_BYTES: usize = 256 * KIB;

pub struct Reader<'a> {
    files: &'a Files,
    pub snapshot: &'a Snapshot,
    /// Of the partition that is being read.
    pub slot: usize,
    cache: Cache,
    loader: Loader,
    largest_frame_bytes: usize,
    /// With the slot that they are of.
    aborts: (usize, AbortLookup),
    passed: PassedNodes,
}

impl<'a> Reader<'a> {
    pub fn new(files: &'a Files, snapshot: &'a Snapshot) -> Self {
        let (cache, loader) = (Cache::new(CACHE_BYTES, 1), Loader::for_disk(CACHE_BYTES / 2));
        Self {
            files,
            snapshot,
            slot: 0,
            cache,
            loader,
            largest_frame_bytes: 0,
            aborts: Default::default(),
            passed: PassedNodes::default(),
        }
    }

    /// Calls `look` until it has all the pages that it needs.
    pub async fn look<T>(
        &mut self,
        mut look: impl FnMut(&mut View) -> Result<T, Interrupt>,
    ) -> Result<T, Failure> {
        self.look_ahead(|view, _| look(view)).await
    }

    /// The first batch that is served.
    pub async fn first(&mut self) -> Result<Cursor, Failure> {
        self.look(|view| view.find(view.kept.start)).await
    }

    /// The first batch in `segment` or a later one.
    pub async fn first_from_segment(&mut self, segment: u32) -> Result<Cursor, Failure> {
        self.look(|view| {
            view.search(view.start_of(view.last_section()), |it| it.position.segment() < segment)
        })
        .await
    }

    /// The bytes of the batches that were stored before `segment`.
    pub async fn bytes_before_segment(&mut self, segment: u32) -> Result<u64, Failure> {
        let cursor = self.first_from_segment(segment).await?;
        self.look(|view| Ok(view.before(cursor)?.0)).await
    }

    /// The offset after the batch that comes before `cursor`.
    pub async fn offset_before(&mut self, cursor: Cursor) -> Result<Offset, Failure> {
        let packs = &self.snapshot.manifest.partition(self.slot).packs;
        let earlier_end = packs[..cursor.section].last().map_or(Offset(0), Section::end);
        let mut offsets = earlier_end.0..self.snapshot.partitions[self.slot].1.next_offset.0;
        self.look(|view| {
            if cursor == view.start_of(cursor.section) {
                return Ok(earlier_end);
            } else if cursor.section < view.last_section() {
                return Ok(view.entry(cursor.at(cursor.batch - 1))?.next_offset);
            }
            while !offsets.is_empty() {
                let middle = offsets.start.midpoint(offsets.end);
                if view.find(Offset(middle))? < cursor {
                    offsets.start = middle + 1;
                } else {
                    offsets.end = middle;
                }
            }
            Ok(Offset(offsets.start))
        })
        .await
    }

    /// The segments before this one are settled, and have no batch whose transaction is undecided.
    pub async fn stable_segment(&mut self) -> Result<u32, Failure> {
        let mut segment = self.snapshot.settled_segment;
        for slot in self.snapshot.slots() {
            let Some(unstable) = self.snapshot.unstable[slot] else { continue };
            self.slot = slot;
            let first = self.look(|view| {
                let cursor = view.find(unstable)?;
                view.onward(cursor).map(|it| view.entry(it)).transpose()
            });
            segment = first.await?.map_or(segment, |it| segment.min(it.position.segment()));
        }
        Ok(segment)
    }

    /// Takes the segments before `segment` out of `manifest`. Their copies take their place.
    pub async fn rebase(&mut self, manifest: &mut Manifest, segment: u32) -> Result<(), Failure> {
        if segment <= manifest.first_segment {
            return Ok(());
        }
        let uploads = manifest.next_upload().min(segment) - manifest.first_segment;
        manifest.uploads.drain(..uploads as usize);
        manifest.first_segment = segment;
        for slot in self.snapshot.slots() {
            self.slot = slot;
            let cursor = self.first_from_segment(segment).await?;
            self.move_base(manifest.partition_mut(slot), cursor).await?;
            let Partition { base, packs, copies, .. } = manifest.partition_mut(slot);
            section::append(packs, self.take_until(copies, base.next_offset).await?);
        }
        Ok(())
    }

    /// Has the segments serve the partition only from `cursor` on.
    pub async fn move_base(
        &mut self,
        partition: &mut Partition,
        cursor: Cursor,
    ) -> Result<(), Failure> {
        let (bytes, max_timestamp) = self.look(|view| view.before(cursor)).await?;
        let next_offset = self.offset_before(cursor).await?;
        partition.base_aborts = self.look(|view| view.aborts_before(next_offset)).await?;
        let next_offset = next_offset.max(partition.base.next_offset);
        partition.base = Totals { next_offset, batches: cursor.batch, bytes, max_timestamp };
        Ok(())
    }

    /// Replaces `batch` with the first one from `next` on and before `end`, and moves `next` past it.
    pub async fn read(
        &mut self,
        next: &mut Cursor,
        end: Cursor,
        batch: &mut Vec<u8>,
    ) -> Result<Option<Provenance>, Failure> {
        let find = |view: &mut View| {
            view.onward(*next).filter(|&it| it < end).map(|it| view.extent(it)).transpose()
        };
        let Some(extent) = self.look(find).await? else { return Ok(None) };
        if extent.frame_bytes() > self.largest_frame_bytes {
            self.largest_frame_bytes = extent.frame_bytes().next_multiple_of(PAGE_BYTES);
            self.cache.set_ceiling(CACHE_BYTES + self.largest_frame_bytes);
        }
        let mut parts = FrameParts::default();
        self.look_ahead(|view, loader| {
            view.gather(extent, &mut parts).inspect_err(|_| {
                view.prefetch(extent.cursor, extent.cursor.batch, AHEAD_BYTES, loader);
            })
        })
        .await?;
        let mut aborts =
            Some(take(&mut self.aborts)).filter(|it| it.0 == self.slot).unwrap_or_default().1;
        let aborted = self.look(|view| aborts.of(view, extent, &parts)).await?;
        self.aborts = (self.slot, aborts);
        batch.clear();
        batch.reserve_exact(extent.batch_bytes);
        parts.drain_batch().for_each(|part| batch.extend_from_slice(&part));
        *next = extent.cursor.next();
        let (arrival, aborted) = (extent.entry.time.arrival(), aborted.map(|(_, first)| first));
        Ok(Some(Provenance { arrival, aborted }))
    }

    async fn look_ahead<T>(
        &mut self,
        mut look: impl FnMut(&mut View, &mut Loader) -> Result<T, Interrupt>,
    ) -> Result<T, Failure> {
        let Snapshot { spec, manifest, partitions, .. } = self.snapshot;
        let (index, visible) = &partitions[self.slot];
        loop {
            let view =
                &mut View::new(spec.id, manifest, self.slot, index, *visible, &mut self.cache);
            view.passed = take(&mut self.passed);
            let outcome = look(view, &mut self.loader);
            self.passed = take(&mut view.passed);
            match outcome {
                Ok(found) => return Ok(found),
                Err(Interrupt::Missing(want)) if self.loader.demand(want, 0) => {}
                Err(Interrupt::Damaged { file, at }) => return Err(Failure::Damaged { file, at }),
                Err(Interrupt::Refused(error)) => return Err(error.into()),
                Err(Interrupt::Missing(_) | Interrupt::NoMemory) => {
                    return Err(LogError::Storage.into());
                }
            }
            // Boxed, so that the futures of the many calls that do not wait stay small.
            Box::pin(self.load()).await?;
        }
    }

    async fn load(&mut self) -> Result<(), Failure> {
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        self.loader.dispatch(usize::MAX, &mut self.cache, |file, read| {
            by_file.entry(file).or_default().push(read)
        });
        for (file, reads) in by_file {
            let reads = match self.files.read_all(file.file, reads).await {
                Err(Failure::Disk(error)) if error.is_not_found() => {
                    return Err(Failure::Damaged { file, at: 0 });
                }
                reads => reads?,
            };
            for ReadAt { at, into, .. } in reads {
                let (first, mut loaded) = (PageId::holding(file, at), Ok(()));
                self.loader.complete(first, into, &mut self.cache, |_, it| loaded = loaded.and(it));
                loaded.map_err(|page| Failure::Damaged { file, at: page.at() })?;
            }
        }
        Ok(())
    }
}
