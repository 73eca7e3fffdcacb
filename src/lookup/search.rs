//! Looks for one hash in one file, and offers what it finds to the [`Candidates`].

use super::candidates::Candidates;
use super::catalog::IndexFile;
use super::storage::{Storage, damage};
use crate::base::ids::KeyFileState;
use crate::format::keys::chained::{self, ITEMS_PER_BLOCK, Link, SLOTS_PER_BLOCK};
use crate::format::keys::sorted::{self, FENCES_PER_BLOCK};
use crate::format::keys::{Coverage, Hit, Item, Shape};
use crate::storage::Failure;

pub struct Search<'a, S> {
    pub storage: &'a mut S,
    pub file: &'a IndexFile,
    pub hash: u64,
    /// Items outside it have expired.
    pub needed: &'a Coverage,
    pub best: &'a mut Candidates,
}

impl<S: Storage> Search<'_, S> {
    /// `head` is the slot's, for a file whose slots are not written yet.
    pub async fn run(mut self, head: Option<Link>) -> Result<(), Failure> {
        match self.file.header.shape {
            Shape::Chained(shape) => self.follow_chain(shape, head).await,
            Shape::Sorted(shape) => self.scan_sorted(shape).await,
        }
    }

    async fn follow_chain(
        &mut self,
        shape: chained::Shape,
        head: Option<Link>,
    ) -> Result<(), Failure> {
        let mut link = match head {
            Some(link) => link,
            None => {
                let slot = shape.slot_of(self.hash);
                let block = shape.slots_at + (slot / SLOTS_PER_BLOCK) as u64;
                let body = self.storage.body(self.file, block).await?;
                chained::decode_slot(&body, slot).ok_or(damage(self.file, block))?
            }
        };
        let mut end = self.file.header.items as usize;
        while let Some(first) =
            link.toward(self.hash).map(|it| it / ITEMS_PER_BLOCK * ITEMS_PER_BLOCK)
        {
            let block = shape.items_at + (first / ITEMS_PER_BLOCK) as u64;
            let body = self.storage.body(self.file, block).await?;
            let (newest_ms, items) =
                chained::decode_items(&body).ok_or(damage(self.file, block))?;
            if Hit::after(newest_ms) <= self.best.floor() {
                break;
            }
            let items: Vec<_> = items.collect();
            while let Some(number) = link.toward(self.hash).filter(|&it| it >= first) {
                // Links only lead back, so a chain ends whatever the file holds.
                let found = items.get(number - first).filter(|_| number < end);
                let &(item, next) = found.ok_or(damage(self.file, block))?;
                self.offer(item);
                (link, end) = (next, number);
            }
        }
        Ok(())
    }

    async fn scan_sorted(&mut self, shape: sorted::Shape) -> Result<(), Failure> {
        let probe = shape.probe(self.hash);
        let filter = self.storage.body(self.file, probe.block).await?;
        if !probe.passes(&filter).ok_or(damage(self.file, probe.block))? {
            return Ok(());
        }
        let start = Item { hash: self.hash, hit: self.best.ceiling };
        for block in self.first_block_after(shape, start).await?..shape.item_blocks {
            let body = self.storage.body(self.file, shape.items_at + block).await?;
            for item in sorted::unpack(&body).skip_while(|&item| item <= start) {
                if item.hash != self.hash || item.hit <= self.best.floor() {
                    return Ok(());
                }
                self.offer(item);
            }
        }
        Ok(())
    }

    /// Hashes are spread evenly, so the first guess is nearly always right, or else its neighbour.
    async fn first_block_after(
        &mut self,
        shape: sorted::Shape,
        item: Item,
    ) -> Result<u64, Failure> {
        let (mut blocks, mut guess) = (0..shape.directory_blocks(), Some(shape.guess(item.hash)));
        let (mut found, mut is_first) = (shape.item_blocks, true);
        while !blocks.is_empty() {
            let block = guess.take().unwrap_or(blocks.start.midpoint(blocks.end));
            let body = self.storage.body(self.file, shape.directory_at + block).await?;
            let (before, all) = sorted::count_fences(&body, item);
            if before == all {
                (blocks.start, guess) = (block + 1, Some(block + 1));
            } else {
                found = block * FENCES_PER_BLOCK + before as u64;
                (blocks.end, guess) =
                    (if before == 0 { block } else { blocks.start }, block.checked_sub(1));
            }
            guess = guess.filter(|_| std::mem::take(&mut is_first));
        }
        Ok(found)
    }

    fn offer(&mut self, Item { hash, hit }: Item) {
        // A restore takes from a file the offsets that are given out again.
        let is_covered = || {
            self.file.file_state != KeyFileState::Uploaded
                || self.file.header.covers.contains(hit.partition, hit.offset)
        };
        if hash == self.hash && self.needed.contains(hit.partition, hit.offset) && is_covered() {
            self.best.offer(hit);
        }
    }
}
