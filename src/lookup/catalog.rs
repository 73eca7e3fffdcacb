//! A log's finished index files, and the choice of which to drop, compact and merge.
//!
//! The list never changes; each change makes a new one. So a query holds a consistent catalog for as
//! long as it runs, and sees a merge either not at all or whole.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::base::ids::{FileId, KeyFileState, LogFile, LogId, Serial};
use crate::format::keys::{Coverage, Header, Identity};
use crate::replica::LogSummary;

/// How many files of about one size are merged into one.
const FAN_IN: usize = 8;
/// Smaller files count as this size, and files of the other size are merged no further.
const MIN_ITEMS: u64 = if cfg!(test) { 1 } else { 4096 };
const FINAL_ITEMS: u64 = 4 << 20;

#[derive(Debug)]
pub struct IndexFile {
    pub log: LogId,
    pub file_state: KeyFileState,
    pub serial: Serial,
    pub header: Header,
    /// The file is not removed while anyone holds this.
    pub pin: Arc<()>,
}

impl IndexFile {
    pub fn id(&self) -> FileId {
        self.log.file(LogFile::Keys(self.file_state, self.serial))
    }

    /// Where a block is read from.
    pub fn source(&self, block: u64) -> LogFile {
        let is_remote =
            self.file_state == KeyFileState::Uploaded && block >= self.header.items_at();
        if is_remote { LogFile::KeysObject(self.serial) } else { self.id().file }
    }

    /// The end of the blocks that have the same source as `block`.
    pub fn source_blocks(&self, block: u64) -> u64 {
        let is_stub = self.source(block) == LogFile::Keys(KeyFileState::Uploaded, self.serial);
        if is_stub {
            self.header.items_at().min(self.header.file_blocks())
        } else {
            self.header.file_blocks()
        }
    }

    pub fn identity(&self) -> Identity {
        Identity { log: self.log, serial: self.serial }
    }
}

/// Whether a file is all that the log needs for what it covers. Otherwise it serves until it has
/// been made again: it lacks a header that is indexed now, or has records that compaction removed.
pub fn is_fresh(header: &Header, summary: &LogSummary) -> bool {
    header.rule.includes(&summary.rule)
        && (header.generation >= summary.generation
            || header.covers.within(&summary.compacted).is_empty())
}

/// In the order of their newest items.
#[derive(Clone, Debug, Default)]
pub struct Catalog(Arc<[Arc<IndexFile>]>);

impl Catalog {
    pub fn files(&self) -> &[Arc<IndexFile>] {
        &self.0
    }

    pub fn add(&mut self, new: impl IntoIterator<Item = IndexFile>) {
        let mut files: Vec<_> =
            self.0.iter().cloned().chain(new.into_iter().map(Arc::new)).collect();
        files.sort_by_key(|file| file.header.newest);
        self.0 = files.into();
    }

    /// Returns the files that it has taken out.
    pub fn remove(&mut self, picks: impl Fn(&IndexFile) -> bool) -> Vec<Arc<IndexFile>> {
        let (picked, kept): (Vec<_>, Vec<_>) = self.0.iter().cloned().partition(|file| picks(file));
        self.0 = kept.into();
        picked
    }

    /// Takes out the files that have expired, and those that better ones have made redundant. It
    /// returns them, and what the fresh ones among the rest cover.
    pub fn prune(&mut self, summary: &LogSummary) -> (Vec<Arc<IndexFile>>, Coverage) {
        let mut best_first: Vec<_> =
            self.0.iter().map(|file| (is_fresh(&file.header, summary), file)).collect();
        best_first.sort_by_cached_key(|&(is_fresh, file)| {
            let Header { rule, generation, covers, .. } = &file.header;
            let age = (rule.includes(&summary.rule), if is_fresh { 0 } else { *generation });
            Reverse((
                is_fresh,
                age,
                covers.within(&summary.needed).offsets(),
                file.file_state,
                file.serial,
            ))
        });
        let (mut covered, mut fresh, mut useless) =
            (Coverage::default(), Coverage::default(), Vec::new());
        for (is_fresh, file) in best_first {
            if file.header.covers.within(&summary.needed).without(&covered).is_empty() {
                useless.push(file.id());
                continue;
            }
            covered.add(&file.header.covers);
            if is_fresh {
                fresh.add(&file.header.covers);
            }
        }
        useless.sort_unstable();
        (self.remove(|file| useless.binary_search(&file.id()).is_ok()), fresh)
    }

    /// The oldest sealed files, as many as can be sorted at once.
    pub fn to_sort(&self, summary: &LogSummary, limit_items: usize) -> Vec<Arc<IndexFile>> {
        let (mut items, mut chosen) = (0, Vec::new());
        for file in self.fresh(summary).filter(|file| file.file_state == KeyFileState::Writing) {
            items += file.header.items;
            if !chosen.is_empty() && (items > limit_items as u64 || chosen.len() == 64) {
                break;
            }
            chosen.push(Arc::clone(file));
        }
        chosen
    }

    /// Neighbours in time, so that files keep to ranges of time. Each run is of the largest files
    /// that are left and the smaller ones among them, so there are fewer than eight to a size.
    pub fn to_merge(&self, summary: &LogSummary) -> Vec<Arc<IndexFile>> {
        let size = |file: &IndexFile| (file.header.items / MIN_ITEMS).max(1).ilog(FAN_IN as u64);
        let may_merge = |file: &&Arc<IndexFile>| {
            // The leader may have deleted what a follower has a stub of.
            let is_readable =
                file.file_state != KeyFileState::Uploaded || summary.leads_in.is_some();
            file.file_state != KeyFileState::Writing
                && file.header.items < FINAL_ITEMS
                && is_readable
        };
        let files: Vec<_> = self.fresh(summary).filter(may_merge).collect();
        let mut rest = &files[..];
        while let Some(last) = (0..rest.len()).max_by_key(|&at| size(rest[at])) {
            if last + 1 >= FAN_IN {
                return rest[..FAN_IN].iter().copied().cloned().collect();
            }
            rest = &rest[last + 1..];
        }
        Vec::new()
    }

    fn fresh(&self, summary: &LogSummary) -> impl Iterator<Item = &Arc<IndexFile>> {
        self.0.iter().filter(move |file| is_fresh(&file.header, summary))
    }
}
