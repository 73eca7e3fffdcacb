//! Cuts the chains of a manifest that a job is making, and finds the objects that this leaves without use.

use std::mem::take;

use roaring::RoaringBitmap;

use super::reader::Reader;
use crate::base::position::Offset;
use crate::format::chain::{Chain, Node};
use crate::format::manifest::Manifest;
use crate::format::section::Section;
use crate::storage::Failure;

impl Reader<'_> {
    /// Takes the packs that end by `offset` out of `sections`.
    pub async fn take_until(
        &mut self,
        sections: &mut Vec<Section>,
        offset: Offset,
    ) -> Result<Vec<Section>, Failure> {
        let mut taken = Vec::new();
        for section in take(sections) {
            let (earlier, later) = match section {
                _ if section.end() <= offset => (Some(section), None),
                Section::Chain(chain) if chain.first.end.next_offset <= offset => {
                    let node = self
                        .look(|view| view.search_chain(&chain, |it| it.next_offset <= offset))
                        .await?;
                    let node = node.expect("the chain's last pack ends after the offset");
                    let last = node.links().next().filter(|&it| chain.has(it));
                    let later = Chain { before: node.before(), first: node.link(), ..chain };
                    (
                        last.map(|last| Section::Chain(Chain { last, ..chain })),
                        Some(Section::Chain(later)),
                    )
                }
                _ => (None, Some(section)),
            };
            taken.extend(earlier);
            sections.extend(later);
        }
        sections.shrink_to_fit();
        Ok(taken)
    }

    /// Has a chain end with its first pack that reaches `offset`.
    pub async fn truncate(&mut self, chain: &mut Chain, offset: Offset) -> Result<(), Failure> {
        let node = self.look(|view| view.search_chain(chain, |it| it.next_offset < offset)).await?;
        chain.last = node.map_or(chain.last, |it| it.link());
        Ok(())
    }

    /// Takes the objects that none of its chains needs out of a manifest that was made from the snapshot's.
    /// It looks only at those that a chain has passed.
    pub async fn release_objects(&mut self, manifest: &mut Manifest) -> Result<(), Failure> {
        let numbers = |row: &[Section]| {
            let mut all = RoaringBitmap::new();
            row.iter().filter_map(Section::chain).for_each(|it| _ = all.insert_range(it.numbers()));
            all
        };
        let mut passed = RoaringBitmap::new();
        for (slot, before) in self.snapshot.manifest.partitions.iter().enumerate() {
            let rows = before.rows().into_iter().zip(manifest.partition(slot).rows());
            rows.filter(|(old, new)| old != new)
                .for_each(|(old, new)| passed |= numbers(old) - numbers(new));
        }
        for number in passed {
            if manifest.objects.owner(number).is_some() && !self.is_needed(number, manifest).await?
            {
                manifest.objects.remove(number);
            }
        }
        Ok(())
    }

    async fn is_needed(&mut self, number: u32, manifest: &Manifest) -> Result<bool, Failure> {
        let mut node: Option<Node> = None;
        while let Some(next) = self.look(|view| view.node_before(number, node.as_ref())).await? {
            let rows =
                self.snapshot.spec.slot(next.partition).map(|it| manifest.partition(it).rows());
            if rows
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(Section::chain)
                .any(|it| it.has(next.link()))
            {
                return Ok(true);
            }
            node = Some(next);
        }
        Ok(false)
    }
}
