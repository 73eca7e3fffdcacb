//! One log's index: its files, its gaps, and the queries that wait for the gaps to be backfilled.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::bucket_files::BucketFiles;
use super::catalog::{Catalog, IndexFile, is_fresh};
use super::request::{Answer, IndexQuery, IndexSnapshot};
use super::transfer::Transfer;
use super::unsealed::{MIN_SEALED_BYTES, MIN_SEALED_OFFSETS, UnsealedFile};
use super::work::{Listing, Work};
use crate::base::budget::Permit;
use crate::base::ids::{FileId, KeyFileState, LogFile, Serial, Ticket};
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::format::keys::{Coverage, Header};
use crate::format::layout::Layout;
use crate::replica::{Indexable, LogSummary};

pub struct Waiter {
    pub ticket: Ticket,
    query: IndexQuery,
    until: Moment,
}

/// A job has failed, and is not tried again for a while.
pub struct FailedJob {
    pub work: Work,
    pub cause: String,
    /// What a backfill has to pass over meanwhile.
    pub unreadable: Coverage,
    pub until: Moment,
}

#[derive(Default)]
pub struct Index {
    pub catalog: Catalog,
    /// The catalog has the files of earlier starts.
    pub is_loaded: bool,
    pub in_bucket: BucketFiles,
    /// What its fresh files covered at the last review.
    covered: Coverage,
    /// All but the last are closed, and they are written in turn.
    pub unsealed_files: VecDeque<UnsealedFile>,
    /// How much of the log was in unsealed files that were dropped.
    dropped_bytes: usize,
    /// Every gap is to be backfilled. Otherwise small ones wait for a query.
    pub is_backfilling: bool,
    pub failed_jobs: Vec<FailedJob>,
    /// Files that are to be removed once no query holds their pin.
    pub retired: Vec<(LogFile, Weak<()>)>,
    pub waiters: Vec<Waiter>,
    /// A bit for each [`Work`] that it is queued for.
    pub queued: u8,
}

impl Index {
    pub fn open_file(&self) -> Option<&UnsealedFile> {
        self.unsealed_files.back().filter(|unsealed| !unsealed.is_closed)
    }

    /// `provide` gives a new unsealed file its name and its memory.
    pub fn add(
        &mut self,
        batch: Indexable,
        limits: &Limits,
        now: Moment,
        provide: impl FnOnce() -> (Serial, Permit),
    ) -> &UnsealedFile {
        if !self.open_file().is_some_and(|unsealed| unsealed.takes(&batch, limits)) {
            self.close_open_file();
            let (serial, permit) = provide();
            self.unsealed_files.reserve_exact(1);
            self.unsealed_files.push_back(UnsealedFile::new(serial, &batch, permit, now));
        }
        let unsealed = self.unsealed_files.back_mut().expect("one is open");
        unsealed.add(batch, now);
        unsealed
    }

    /// Has the open file sealed, or drops it if it is too small for that.
    pub fn close_open_file(&mut self) {
        match self
            .unsealed_files
            .pop_back_if(|unsealed| !unsealed.is_closed && !unsealed.is_worth_sealing())
        {
            Some(unsealed) => self.dropped_bytes += unsealed.log_bytes,
            None => self
                .unsealed_files
                .back_mut()
                .into_iter()
                .for_each(|unsealed| unsealed.is_closed = true),
        }
        self.unsealed_files.shrink_to_fit();
    }

    pub fn has_dropped_much(&self) -> bool {
        !self.is_backfilling && self.dropped_bytes >= 4 * MIN_SEALED_BYTES
    }

    pub fn retire(&mut self, files: Vec<Arc<IndexFile>>) {
        self.retired.extend(files.iter().map(|file| (file.id().file, Arc::downgrade(&file.pin))));
    }

    pub fn discard_damaged(&mut self, file: FileId, summary: &LogSummary, layout: &Layout) {
        let files = self.catalog.remove(|it| it.id() == file);
        // An unsealed file may be removed here while a write to it is still running.
        let unsealed = self
            .unsealed_files
            .iter()
            .position(|unsealed| unsealed.file() == file.file)
            .and_then(|it| self.unsealed_files.remove(it));
        if unsealed.is_some() || !files.is_empty() {
            let (path, topic) = (layout.file(file), &summary.topic);
            tracing::warn!(
                "{path:?} of topic {topic} is damaged or missing, and is made again from the log"
            );
        }
        self.retired
            .extend(unsealed.map(|unsealed| (unsealed.file(), Arc::downgrade(&unsealed.pin))));
        self.retire(files);
        self.is_backfilling = true;
    }

    /// Whether any query can be answered at once.
    pub fn is_whole(&self, summary: &LogSummary) -> bool {
        self.gaps(summary).is_empty()
    }

    /// What is to be backfilled now.
    pub fn gaps_to_backfill(&self, summary: &LogSummary) -> Coverage {
        let gaps = self.gaps(summary).without(&self.in_bucket.expected(summary));
        self.failed_jobs.iter().fold(gaps, |gaps, failed_job| gaps.without(&failed_job.unreadable))
    }

    /// Drops the files that are of no use, and returns the work that is needed.
    pub fn review(&mut self, summary: &LogSummary, limits: &Limits, now: Moment) -> Vec<Work> {
        self.failed_jobs.retain(|failed_job| failed_job.until > now);
        self.in_bucket.follow_leader(summary);
        let mut wanted = Vec::new();
        if !self.is_loaded {
            wanted.push(Work::Load);
        } else if summary.has_failed {
            // Its summary may be short of the truth, so nothing is dropped by it.
            self.covered = self.covered_by(|header| is_fresh(header, summary));
        } else {
            if summary.leads_in.is_none() {
                // A follower keeps only the keys of the records that it has itself.
                let local = summary.needed.without(&summary.remote);
                let left = self.catalog.remove(|it| {
                    it.file_state != KeyFileState::Uploaded
                        && it.header.covers.within(&local).is_empty()
                });
                self.retire(left);
            }
            let useless;
            (useless, self.covered) = self.catalog.prune(summary);
            self.retire(useless);
            let gaps = self.gaps_to_backfill(summary);
            self.is_backfilling |= self.has_dropped_much()
                || !self.waiters.is_empty()
                || gaps.offsets() >= MIN_SEALED_OFFSETS;
            if gaps.is_empty() {
                (self.is_backfilling, self.dropped_bytes) = (false, 0);
            }
            let is_writing = !self.has_failed_job(Work::Write);
            wanted.extend((self.is_backfilling && is_writing).then_some(Work::Backfill));
            wanted.extend(
                (!self.catalog.to_sort(summary, limits.keys_per_file).is_empty())
                    .then_some(Work::Sort),
            );
            wanted.extend((!self.catalog.to_merge(summary).is_empty()).then_some(Work::Merge));
            wanted.extend(self.next_transfer(summary).map(|_| Work::Transfer));
        }
        wanted.extend((!self.retired.is_empty()).then_some(Work::Remove));
        wanted.retain(|&work| work == Work::Backfill || !self.has_failed_job(work));
        wanted
    }

    pub fn next_transfer(&self, summary: &LogSummary) -> Option<Transfer> {
        let stub = |serial| LogFile::Keys(KeyFileState::Uploaded, serial);
        let is_retired = |serial| self.retired.iter().any(|(it, _)| *it == stub(serial));
        self.in_bucket.next_transfer(self.catalog.files(), &self.covered, is_retired, summary)
    }

    /// Another leader may have deleted files that this replica has stubs of.
    pub fn on_listed(&mut self, listing: Listing) {
        let is_stale = |it: &IndexFile| {
            listing.others.is_some()
                && it.file_state == KeyFileState::Uploaded
                && !listing.serials.contains(&it.serial)
        };
        let stale = self.catalog.remove(is_stale);
        self.retire(stale);
        self.in_bucket.on_listed(listing);
    }

    pub fn has_failed_job(&self, work: Work) -> bool {
        self.failed_jobs.iter().any(|failed_job| failed_job.work == work)
    }

    pub fn wait(&mut self, ticket: Ticket, query: IndexQuery, now: Moment) {
        self.waiters.push(Waiter { ticket, until: now + query.timeout, query });
    }

    /// Answers the queries whose gaps are backfilled, or will not be in time.
    pub fn release_waiters(&mut self, summary: &LogSummary, now: Moment) -> Vec<(Ticket, Answer)> {
        let awaits_stubs = || {
            summary.leads_in.is_some()
                && !self.gaps(summary).within(&self.in_bucket.expected(summary)).is_empty()
        };
        let is_stuck = self.has_failed_job(Work::Load)
            || self.has_failed_job(Work::Write)
            || (self.is_loaded
                && !self.is_backfilling
                && (self.waiters.is_empty() || !awaits_stubs()));
        let (over, waiting): (Vec<_>, _) =
            std::mem::take(&mut self.waiters).into_iter().partition(|it| {
                is_stuck || it.until <= now || self.gaps_for(&it.query.name, summary).is_empty()
            });
        self.waiters = waiting;
        over.into_iter()
            .map(|waiter| (waiter.ticket, self.view_for(waiter.query, summary)))
            .collect()
    }

    pub fn view_for(
        &self,
        IndexQuery { log, name, hash, mut best, .. }: IndexQuery,
        summary: &LogSummary,
    ) -> Answer {
        let search =
            |unsealed: &UnsealedFile| unsealed.search(log, hash, &summary.needed, &mut best);
        let chains = self.unsealed_files.iter().rev().filter_map(search).collect();
        let gaps = if self.is_whole(summary) {
            Coverage::default()
        } else {
            self.gaps_for(&name, summary)
        };
        let cause = self
            .failed_jobs
            .iter()
            .find(|it| matches!(it.work, Work::Load | Work::Write | Work::Backfill));
        let cause = cause.map_or("the index is being made from the log; try again", |it| &it.cause);
        let mut errors = Vec::from_iter(gaps.ranges().first().map(|(partition, offsets)| {
            let (count, first) = (gaps.offsets(), offsets.start.0);
            format!(
                "{count} offsets, from {first} in partition {partition}, were not searched: {cause}"
            )
        }));
        if summary.has_failed {
            errors.push(
                "the storage of some partitions has failed; the broker's log names the file".into(),
            );
        }
        let (catalog, needed) = (self.catalog.clone(), summary.needed.clone());
        Answer::IndexSnapshot(Some(Box::new(IndexSnapshot {
            best,
            chains,
            catalog,
            needed,
            errors,
        })))
    }

    fn gaps(&self, summary: &LogSummary) -> Coverage {
        let fresh = self
            .unsealed_files
            .iter()
            .map(|unsealed| &unsealed.header)
            .filter(|it| is_fresh(it, summary));
        fresh.fold(summary.needed.without(&self.covered), |gaps, header| {
            gaps.without(&header.covers)
        })
    }

    /// The gaps for one name, to which a file that is not fresh may still be as good as any.
    fn gaps_for(&self, name: &[u8], summary: &LogSummary) -> Coverage {
        let has_name = |header: &Header| {
            if name.is_empty() { header.rule.keys } else { header.rule.has_header(name) }
        };
        let unsealed_files =
            self.unsealed_files.iter().map(|unsealed| &unsealed.header).filter(|it| has_name(it));
        unsealed_files.fold(summary.needed.without(&self.covered_by(has_name)), |gaps, header| {
            gaps.without(&header.covers)
        })
    }

    fn covered_by(&self, picks: impl Fn(&Header) -> bool) -> Coverage {
        let headers = self.catalog.files().iter().map(|file| &file.header).filter(|it| picks(it));
        headers.flat_map(|header| header.covers.ranges().iter().cloned()).collect()
    }
}
