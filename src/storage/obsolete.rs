//! Which of a log's files its manifest has no use for.

use rustc_hash::FxHashSet;

use super::spec::LogSpec;
use crate::base::ids::LogFile;
use crate::format::index::BLOCKS_PER_CHUNK;
use crate::format::manifest::Manifest;
use crate::format::pack::Pack;
use crate::partition::Index;

/// A test for files that are of no use. `index` gives a partition's by its slot.
pub fn obsolete<'a>(
    spec: &'a LogSpec,
    manifest: &'a Manifest,
    index: impl Fn(usize) -> &'a Index,
) -> impl Fn(LogFile) -> bool {
    let packs: FxHashSet<_> =
        manifest.local_packs().chain(manifest.listed_remote_packs()).map(Pack::file).collect();
    move |file| match file {
        LogFile::Segment(number) => number < manifest.first_segment,
        LogFile::Pack(_) | LogFile::Footer(_) => !packs.contains(&file),
        LogFile::Index { partition, column, chunk } => spec.slot(partition).is_some_and(|slot| {
            let first_block = index(slot).first_block(column, manifest.partition(slot));
            u64::from(chunk) < first_block / BLOCKS_PER_CHUNK
        }),
        LogFile::ChainFooter(number) => manifest.objects.owner(number).is_none(),
        LogFile::Scratch(_) => true,
        LogFile::Object { .. } | LogFile::KeysObject(_) | LogFile::FooterGroup(_) => false,
        LogFile::Keys(..)
        | LogFile::Manifest
        | LogFile::LiveSet
        | LogFile::LiveSetCopy
        | LogFile::Checkpoint { .. } => false,
    }
}
