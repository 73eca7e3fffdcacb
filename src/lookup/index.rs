//! One log's index: its files, its gaps, and who waits for those to be mended.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Weak};

use super::catalog::{Catalog, IndexFile, is_fresh};
use super::draft::{Draft, WORTHY_BYTES, WORTHY_OFFSETS};
use super::request::{Answer, Look, Sight};
use super::transfer::Transfer;
use super::work::Work;
use crate::base::budget::Permit;
use crate::base::ids::{FileId, LogFile, Serial, Shelf, Ticket};
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::format::keys::{Coverage, Header};
use crate::format::layout::Layout;
use crate::replica::{Indexable, LogSummary};

pub struct Waiter {
    pub ticket: Ticket,
    look: Look,
    until: Moment,
}

/// A job has failed, and is not tried again for a while.
pub struct Trouble {
    pub work: Work,
    pub cause: String,
    /// What mending has to pass over meanwhile.
    pub unreadable: Coverage,
    pub until: Moment,
}

#[derive(Default)]
pub struct Index {
    pub catalog: Catalog,
    /// The catalog has the files of earlier starts.
    pub is_loaded: bool,
    /// The files that the bucket has, once it has been asked.
    pub sent: Option<BTreeSet<Serial>>,
    /// What its fresh files covered at the last review.
    covered: Coverage,
    /// All but the last are closed, and they are written in turn.
    pub drafts: VecDeque<Draft>,
    /// How much of the log was in drafts that were forgotten.
    forgotten_bytes: usize,
    /// Every gap is to be mended. Otherwise small ones wait for a query.
    pub is_mending: bool,
    pub troubles: Vec<Trouble>,
    /// Files that are to be removed once no query holds their pin.
    pub retired: Vec<(LogFile, Weak<()>)>,
    pub waiters: Vec<Waiter>,
    /// A bit for each [`Work`] that it is queued for.
    pub queued: u8,
}

impl Index {
    pub fn open_draft(&self) -> Option<&Draft> {
        self.drafts.back().filter(|draft| !draft.is_closed)
    }

    /// `provide` gives a new draft its name and its memory.
    pub fn add(
        &mut self,
        batch: Indexable,
        limits: &Limits,
        now: Moment,
        provide: impl FnOnce() -> (Serial, Permit),
    ) -> &Draft {
        if !self.open_draft().is_some_and(|draft| draft.takes(&batch, limits)) {
            self.close_draft();
            let (serial, permit) = provide();
            self.drafts.reserve_exact(1);
            self.drafts.push_back(Draft::new(serial, &batch, permit, now));
        }
        let draft = self.drafts.back_mut().expect("one is open");
        draft.add(batch, now);
        draft
    }

    /// Has the open draft sealed, or forgets it if it is too small for that.
    pub fn close_draft(&mut self) {
        match self.drafts.pop_back_if(|draft| !draft.is_closed && !draft.is_worth_sealing()) {
            Some(draft) => self.forgotten_bytes += draft.log_bytes,
            None => self.drafts.back_mut().into_iter().for_each(|draft| draft.is_closed = true),
        }
        self.drafts.shrink_to_fit();
    }

    pub fn has_forgotten_much(&self) -> bool {
        !self.is_mending && self.forgotten_bytes >= 4 * WORTHY_BYTES
    }

    pub fn retire(&mut self, files: Vec<Arc<IndexFile>>) {
        self.retired.extend(files.iter().map(|file| (file.id().file, Arc::downgrade(&file.pin))));
    }

    pub fn condemn(&mut self, file: FileId, summary: &LogSummary, layout: &Layout) {
        let files = self.catalog.remove(|it| it.id() == file);
        // One that is being written may be gone by the time that is done.
        let draft = self
            .drafts
            .iter()
            .position(|draft| draft.file() == file.file)
            .and_then(|it| self.drafts.remove(it));
        if draft.is_some() || !files.is_empty() {
            let (path, topic) = (layout.file(file), &summary.topic);
            tracing::warn!(
                "{path:?} of topic {topic} is damaged or missing, and is made again from the log"
            );
        }
        self.retired.extend(draft.map(|draft| (draft.file(), Arc::downgrade(&draft.pin))));
        self.retire(files);
        self.is_mending = true;
    }

    /// Whether any query can be answered at once.
    pub fn is_whole(&self, summary: &LogSummary) -> bool {
        self.gaps(summary).is_empty()
    }

    /// What is to be mended now.
    pub fn mendable(&self, summary: &LogSummary) -> Coverage {
        let gaps = self.gaps(summary);
        self.troubles.iter().fold(gaps, |gaps, trouble| gaps.without(&trouble.unreadable))
    }

    /// Drops the files that are of no use, and returns the work that is needed.
    pub fn review(&mut self, summary: &LogSummary, limits: &Limits, now: Moment) -> Vec<Work> {
        self.troubles.retain(|trouble| trouble.until > now);
        let mut wanted = Vec::new();
        if !self.is_loaded {
            wanted.push(Work::Load);
        } else if summary.has_failed {
            // Its summary may be short of the truth, so nothing is dropped by it.
            self.covered = self.covered_by(|header| is_fresh(header, summary));
        } else {
            let useless;
            (useless, self.covered) = self.catalog.prune(summary);
            self.retire(useless);
            let gaps = self.mendable(summary);
            self.is_mending |= self.has_forgotten_much()
                || !self.waiters.is_empty()
                || gaps.offsets() >= WORTHY_OFFSETS;
            if gaps.is_empty() {
                (self.is_mending, self.forgotten_bytes) = (false, 0);
            }
            let is_writing = !self.has_trouble(Work::Write);
            wanted.extend((self.is_mending && is_writing).then_some(Work::Mend));
            wanted.extend(
                (!self.catalog.to_sort(summary, limits.keys_per_file).is_empty())
                    .then_some(Work::Sort),
            );
            wanted.extend((!self.catalog.to_merge(summary).is_empty()).then_some(Work::Merge));
            wanted.extend(self.next_transfer(summary).map(|_| Work::Transfer));
        }
        wanted.extend((!self.retired.is_empty()).then_some(Work::Remove));
        wanted.retain(|&work| work == Work::Mend || !self.has_trouble(work));
        wanted
    }

    /// Nothing is deleted before what has replaced it has been sent.
    pub fn next_transfer(&self, summary: &LogSummary) -> Option<Transfer> {
        let Some(sent) = &self.sent else { return summary.has_packed.then_some(Transfer::List) };
        let files = self.catalog.files();
        let mut compacted =
            files.iter().filter(|file| summary.is_tiered && file.shelf == Shelf::Compacted);
        let is_due = |file: &&Arc<IndexFile>| {
            !sent.contains(&file.serial) && !file.header.covers.within(&summary.uploaded).is_empty()
        };
        let local = summary.needed.without(&summary.remote);
        let is_retired = |file| self.retired.iter().any(|(it, _)| *it == file);
        let may_leave = |file: &&Arc<IndexFile>| {
            sent.contains(&file.serial)
                && file.header.covers.within(&local).is_empty()
                && !is_retired(LogFile::Keys(Shelf::Uploaded, file.serial))
        };
        let unused = || {
            let used: BTreeSet<_> = files.iter().map(|file| file.serial).collect();
            let unused = sent.difference(&used).copied();
            let unused = unused.filter(|&it| !is_retired(LogFile::Keys(Shelf::Uploaded, it)));
            Some(Vec::from_iter(unused)).filter(|it| !it.is_empty())
        };
        (compacted.clone().find(is_due).cloned().map(Transfer::Send))
            .or_else(|| compacted.find(may_leave).cloned().map(Transfer::Sketch))
            .or_else(|| unused().map(Transfer::Delete))
    }

    pub fn has_trouble(&self, work: Work) -> bool {
        self.troubles.iter().any(|trouble| trouble.work == work)
    }

    pub fn wait(&mut self, ticket: Ticket, look: Look, now: Moment) {
        self.waiters.push(Waiter { ticket, until: now + look.patience, look });
    }

    /// Answers those whose gaps are mended, or will not be in time.
    pub fn release_waiters(&mut self, summary: &LogSummary, now: Moment) -> Vec<(Ticket, Answer)> {
        let is_stuck = self.has_trouble(Work::Load)
            || self.has_trouble(Work::Write)
            || (self.is_loaded && !self.is_mending);
        let (over, waiting): (Vec<_>, _) =
            std::mem::take(&mut self.waiters).into_iter().partition(|it| {
                is_stuck || it.until <= now || self.gaps_for(&it.look.name, summary).is_empty()
            });
        self.waiters = waiting;
        over.into_iter().map(|waiter| (waiter.ticket, self.show(waiter.look, summary))).collect()
    }

    pub fn show(
        &self,
        Look { log, name, hash, mut best, .. }: Look,
        summary: &LogSummary,
    ) -> Answer {
        let search = |draft: &Draft| draft.search(log, hash, &summary.needed, &mut best);
        let chains = self.drafts.iter().rev().filter_map(search).collect();
        let gaps = if self.is_whole(summary) {
            Coverage::default()
        } else {
            self.gaps_for(&name, summary)
        };
        let cause = self
            .troubles
            .iter()
            .find(|it| matches!(it.work, Work::Load | Work::Write | Work::Mend));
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
        Answer::Sight(Some(Box::new(Sight { best, chains, catalog, needed, errors })))
    }

    fn gaps(&self, summary: &LogSummary) -> Coverage {
        let fresh =
            self.drafts.iter().map(|draft| &draft.header).filter(|it| is_fresh(it, summary));
        fresh.fold(summary.needed.without(&self.covered), |gaps, header| {
            gaps.without(&header.covers)
        })
    }

    /// The gaps for one name, to which a file that is not fresh may still be as good as any.
    fn gaps_for(&self, name: &[u8], summary: &LogSummary) -> Coverage {
        let has_name = |header: &Header| {
            if name.is_empty() { header.rule.keys } else { header.rule.has_header(name) }
        };
        let drafts = self.drafts.iter().map(|draft| &draft.header).filter(|it| has_name(it));
        drafts.fold(summary.needed.without(&self.covered_by(has_name)), |gaps, header| {
            gaps.without(&header.covers)
        })
    }

    fn covered_by(&self, picks: impl Fn(&Header) -> bool) -> Coverage {
        let headers = self.catalog.files().iter().map(|file| &file.header).filter(|it| picks(it));
        headers.flat_map(|header| header.covers.ranges().iter().cloned()).collect()
    }
}
