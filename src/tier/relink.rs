//! Makes an inventory's chains anew for a restore, from the footers that the bucket still has.
//!
//! A chain is broken where a node is lost, so that no search needs it, and all other packs are served.

use std::collections::BTreeSet;
use std::mem::take;
use std::ops::Range;

use super::footers;
use crate::base::ids::LogFile;
use crate::base::position::Offset;
use crate::format::bucket::log_key;
use crate::format::chain::{Chain, Link, Node};
use crate::format::checkpoint::Totals;
use crate::format::layout::parse_object;
use crate::format::manifest::Manifest;
use crate::format::section::{self, Section};
use crate::job::Files;
use crate::storage::{Failure, LogSpec};

/// What an inventory names and the bucket lacks.
#[derive(Default)]
pub struct Gaps {
    pub objects: Vec<LogFile>,
    /// Each with its partition.
    pub offsets: Vec<(u32, Range<Offset>)>,
}

/// What has been found of one of the inventory's sections.
struct Found {
    sections: Vec<Section>,
    /// The end of the pack before the first that may not stay.
    cut_at: Option<Offset>,
}

/// Fetches the footers. A partition ends before its first pack of which `may_stay` is false. That takes the
/// partition's slot, the pack's end, and whether the pack has a part of a transaction.
pub async fn relink(
    files: &Files,
    spec: &LogSpec,
    manifest: &mut Manifest,
    may_stay: impl Fn(usize, Offset, bool) -> bool,
) -> Result<Gaps, Failure> {
    let mut gaps = Gaps::default();
    let begin = |slot, section: &Section| match section {
        Section::Pack(_) if may_stay(slot, section.end(), false) => {
            Found { sections: vec![*section], cut_at: None }
        }
        Section::Pack(_) => Found { sections: Vec::new(), cut_at: Some(Offset(0)) },
        Section::Chain(_) => Found { sections: Vec::new(), cut_at: None },
    };
    let partitions = manifest.partitions.iter().enumerate();
    let mut found = Vec::from_iter(
        partitions.map(|(slot, it)| Vec::from_iter(it.packs.iter().map(|it| begin(slot, it)))),
    );
    for (number, owner) in manifest.objects.clone().iter() {
        let mut is_needed = false;
        let visit = |node: Node| {
            let (link, Some(slot)) = (node.link(), spec.slot(node.partition)) else { return };
            let partition = manifest.partition(slot);
            let has_it = |it: &Section| it.chain().is_some_and(|it| it.has(link));
            let Some(found) =
                partition.packs.iter().position(has_it).map(|at| &mut found[slot][at])
            else {
                return;
            };
            if found.cut_at.is_none()
                && !may_stay(slot, link.end.next_offset, node.has_transactions)
            {
                found.cut_at = Some(node.before().next_offset);
            } else if found.cut_at.is_none()
                && link.end.next_offset
                    > found.sections.last().map_or(partition.start, Section::end)
            {
                section::append(
                    &mut found.sections,
                    [Section::Chain(Chain::new(node.before(), link))],
                );
                is_needed = true;
            }
        };
        match footers::fetch(files, manifest, number).await? {
            None => footers::each_node(files, number, visit).await?,
            Some(lost) => {
                gaps.objects.push(lost);
                manifest.spared_objects.insert(number, owner);
            }
        }
        if !is_needed {
            manifest.objects.remove(number);
        }
    }
    for ((partition, found), &number) in
        manifest.partitions.iter_mut().zip(found).zip(&spec.partitions)
    {
        let mut end = partition.start;
        for (section, Found { sections, cut_at }) in
            take(&mut partition.packs).into_iter().zip(found)
        {
            end = end.max(section.bounds().start.next_offset);
            let spans = sections.iter().map(|it| it.bounds().start.next_offset..it.end());
            let last = cut_at.unwrap_or(section.end());
            for span in spans.chain(Some(last..last)) {
                gaps.offsets.extend((end < span.start).then_some((number, end..span.start)));
                end = end.max(span.end);
            }
            partition.packs.extend(sections.into_iter().filter(|it| it.end() > partition.start));
            if cut_at.is_some() {
                break;
            }
        }
    }
    // An object that had expired may have been deleted.
    gaps.objects.retain(|_| !gaps.offsets.is_empty());
    Ok(gaps)
}

/// For a log whose inventory is lost: names all its objects, and gives each partition a chain that takes in any pack.
pub async fn assume_all_objects(files: &Files, manifest: &mut Manifest) -> Result<(), Failure> {
    let entries = files.bucket.list(&log_key(files.log)).await?;
    // Of two with one number, the later owner's counts.
    for (number, owner) in
        BTreeSet::from_iter(entries.iter().filter_map(|it| parse_object(&it.name)))
    {
        manifest.objects.insert(number, owner);
        manifest.next_pack = number + 1;
    }
    let link =
        |number, batches| Link { number, node_at: 0, end: Totals { batches, ..Totals::NONE } };
    let any = Section::Chain(Chain {
        before: Totals::NONE,
        first: link(0, 0),
        last: link(u32::MAX, u64::MAX),
    });
    manifest.partitions.iter_mut().for_each(|it| it.packs = vec![any]);
    Ok(())
}
