//! What an index knows of its files in the bucket, and which transfer that calls for.
//!
//! In a cluster only a log's leader changes them. Each replica has indexed its own records, so a new leader finds
//! *others*: files that it does not have. It makes stubs of those that it needs for records which it lacks, and sends
//! no file of its own for as long as the others do as well.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::catalog::{IndexFile, is_fresh};
use super::transfer::Transfer;
use super::work::Listing;
use crate::base::ids::{KeyFileState, LeaderEpoch, Serial};
use crate::format::keys::{Coverage, Header};
use crate::replica::LogSummary;

#[derive(Default)]
pub struct BucketFiles {
    /// `None` until the bucket has been asked.
    sent: Option<BTreeSet<Serial>>,
    others: BTreeMap<Serial, Header>,
    /// The epoch in which all this holds.
    leads_in: Option<LeaderEpoch>,
}

impl BucketFiles {
    pub fn forget(&mut self) {
        (self.sent, self.others) = Default::default();
    }

    pub fn follow_leader(&mut self, summary: &LogSummary) {
        if std::mem::replace(&mut self.leads_in, summary.leads_in) != summary.leads_in {
            self.forget();
        }
    }

    pub fn on_listed(&mut self, Listing { serials, others }: Listing) {
        (self.sent, self.others) = (Some(serials), others.unwrap_or_default());
    }

    pub fn on_sent(&mut self, serial: Serial) {
        self.sent.iter_mut().for_each(|sent| _ = sent.insert(serial));
    }

    /// A stub of the file has been made, or cannot be.
    pub fn on_taken(&mut self, serial: Serial) {
        self.others.remove(&serial);
    }

    pub fn on_deleted(&mut self, serials: &[Serial]) {
        for serial in serials {
            self.sent.iter_mut().for_each(|sent| _ = sent.remove(serial));
            self.others.remove(serial);
        }
    }

    /// The offsets whose records are not to be downloaded for their keys, since other leaders' files may have those.
    pub fn expected(&self, summary: &LogSummary) -> Coverage {
        match summary.is_replicated {
            true if summary.leads_in.is_none() || self.sent.is_none() => summary.remote.clone(),
            _ => self.covered_by_others(summary).within(&summary.remote),
        }
    }

    /// `files` are the index's, and its fresh ones have `covered`. Nothing is deleted before what has replaced it has
    /// been sent, nor while a stub of it `is_retired` and may still be read.
    pub fn next_transfer(
        &self,
        files: &[Arc<IndexFile>],
        covered: &Coverage,
        is_retired: impl Fn(Serial) -> bool,
        summary: &LogSummary,
    ) -> Option<Transfer> {
        let leader_epoch = summary.leads_in?;
        let used = || BTreeSet::from_iter(files.iter().map(|file| file.serial));
        let Some(sent) = &self.sent else {
            return summary.has_packed.then(|| Transfer::List(summary.is_replicated.then(used)));
        };
        let (local, by_others) =
            (summary.needed.without(&summary.remote), self.covered_by_others(summary));
        let adds_to = |header: &Header, covered| {
            !header.covers.within(&summary.needed).without(covered).is_empty()
        };
        let is_remote = |header: &Header| header.covers.within(&local).is_empty();
        let is_lacking = |&(&serial, header): &(&Serial, &Header)| {
            is_fresh(header, summary)
                && !is_retired(serial)
                && !header.covers.within(&summary.remote).without(covered).is_empty()
        };
        let mut compacted = files
            .iter()
            .filter(|file| summary.is_tiered && file.file_state == KeyFileState::Compacted);
        let is_due = |file: &&Arc<IndexFile>| {
            !sent.contains(&file.serial)
                && !file.header.covers.within(&summary.uploaded).is_empty()
                && (adds_to(&file.header, &by_others) || is_remote(&file.header))
        };
        let may_leave = |file: &&Arc<IndexFile>| {
            sent.contains(&file.serial) && is_remote(&file.header) && !is_retired(file.serial)
        };
        let unused = || {
            let own = files.iter().filter(|file| sent.contains(&file.serial));
            let by_own =
                Coverage::from_iter(own.flat_map(|it| it.header.covers.ranges().iter().cloned()));
            let is_needed =
                |it: &Header| !it.covers.within(&summary.needed).without(&by_own).is_empty();
            let is_kept =
                |it: &Serial| is_retired(*it) || self.others.get(it).is_some_and(is_needed);
            Some(Vec::from_iter(sent.difference(&used()).copied().filter(|it| !is_kept(it))))
                .filter(|it| !it.is_empty())
        };
        (self
            .others
            .iter()
            .find(is_lacking)
            .map(|(&serial, it)| Transfer::Adopt(serial, it.clone())))
        .or_else(|| compacted.clone().find(is_due).cloned().map(Transfer::Send))
        .or_else(|| compacted.find(may_leave).cloned().map(Transfer::MakeStub))
        .or_else(|| unused().map(|it| Transfer::Delete(it, leader_epoch)))
    }

    fn covered_by_others(&self, summary: &LogSummary) -> Coverage {
        let fresh = self.others.values().filter(|header| is_fresh(header, summary));
        fresh.flat_map(|header| header.covers.ranges().iter().cloned()).collect()
    }
}
