//! The messages of a partition that wait for their time, in memory that hardly grows with their number.
//!
//! The newest are in a sorted set. When memory is short, the set is written out as a run, of which a few words stay. A run's
//! next chunk is read when its time is near. Runs are never merged: reading a chunk costs no more than reading one of its messages.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::position::Offset;
use crate::format::queue::{CHUNK_ENTRIES, Delayed, Run};

/// A chunk is read so long before its next message is due, and dropped if that is further off.
const LOOKAHEAD_MS: i64 = 2000;

#[derive(Default)]
pub struct Delays {
    recent: BTreeSet<Delayed>,
    runs: BTreeMap<Offset, Run>,
    /// Each run by its earliest time.
    schedule: BTreeSet<(i64, Offset)>,
    /// What is left of some runs' current chunks, with the next message last.
    chunks: BTreeMap<Offset, Vec<Delayed>>,
}

/// The record that a run needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkRequest {
    run: Offset,
    pub chunk: Offset,
}

fn current_chunk(run: &Run) -> Offset {
    run.first_chunk + i64::from(run.taken) / CHUNK_ENTRIES as i64
}

impl Delays {
    pub fn restore(recent: Vec<Delayed>, runs: Vec<Run>) -> Self {
        let mut delays = Self { recent: recent.into_iter().collect(), ..Self::default() };
        runs.into_iter().for_each(|run| delays.add_run(run));
        delays
    }

    /// In the order in which a spill stores them.
    pub fn recent(&self) -> impl ExactSizeIterator<Item = Delayed> {
        self.recent.iter().copied()
    }

    pub fn runs(&self) -> impl Iterator<Item = Run> {
        self.runs.values().copied()
    }

    pub fn messages(&self) -> u64 {
        self.recent.len() as u64
            + self.runs().map(|it| u64::from(it.entries - it.taken)).sum::<u64>()
    }

    /// No delayed message lies before this.
    pub fn lowest_offset(&self) -> Option<Offset> {
        self.recent().map(|it| it.offset).chain(self.runs().map(|it| it.lowest_offset)).min()
    }

    /// No chunk before this is read again.
    pub fn lowest_chunk(&self) -> Option<Offset> {
        self.runs.values().next().map(current_chunk)
    }

    pub fn insert(&mut self, delayed: Delayed) {
        self.recent.insert(delayed);
    }

    pub fn spill(&mut self, first_chunk: Offset) {
        let recent = std::mem::take(&mut self.recent);
        if let Some((first, lowest_offset)) =
            recent.first().zip(recent.iter().map(|it| it.offset).min())
        {
            let (entries, earliest_unix_ms) = (recent.len() as u32, first.due_unix_ms);
            self.add_run(Run { first_chunk, entries, taken: 0, earliest_unix_ms, lowest_offset });
        }
    }

    fn add_run(&mut self, run: Run) {
        self.schedule.insert((run.earliest_unix_ms, run.first_chunk));
        self.runs.insert(run.first_chunk, run);
    }

    fn take_run(&mut self, id: Offset) -> Option<Run> {
        let run = self.runs.remove(&id)?;
        self.schedule.remove(&(run.earliest_unix_ms, id));
        Some(run)
    }

    /// The runs that have a message at or before this time, as far as is known without their chunks.
    fn runs_by(&self, unix_ms: i64) -> impl Iterator<Item = Offset> {
        self.schedule.iter().take_while(move |it| it.0 <= unix_ms).map(|it| it.1)
    }

    /// The earliest message that is due and in memory, and its run.
    pub fn first_due(&self, unix_ms: i64) -> Option<(Delayed, Option<Offset>)> {
        let of_run =
            self.runs_by(unix_ms).find_map(|id| Some((*self.chunks.get(&id)?.last()?, Some(id))));
        let of_recent = self.recent.first().map(|&it| (it, None));
        of_run.into_iter().chain(of_recent).min().filter(|it| it.0.due_unix_ms <= unix_ms)
    }

    /// Nothing is due before this.
    pub fn earliest_unix_ms(&self) -> Option<i64> {
        let of_runs = self.schedule.first().map(|it| it.0);
        of_runs.into_iter().chain(self.recent.first().map(|it| it.due_unix_ms)).min()
    }

    /// Takes out what [`Self::first_due`] has named. It needs no chunk, so a start replays it without reading one.
    pub fn remove(&mut self, delayed: Delayed, run: Option<Offset>) {
        let Some(id) = run else {
            self.recent.remove(&delayed);
            return;
        };
        let Some(mut run) = self.take_run(id) else { return };
        (run.taken, run.earliest_unix_ms) = (run.taken + 1, delayed.due_unix_ms);
        let mut rest = self.chunks.remove(&id).unwrap_or_default();
        rest.pop();
        if run.taken < run.entries {
            self.resume(run, rest, delayed.due_unix_ms);
        }
    }

    fn resume(&mut self, mut run: Run, rest: Vec<Delayed>, unix_ms: i64) {
        if let Some(next) = rest.last() {
            run.earliest_unix_ms = next.due_unix_ms;
            if next.due_unix_ms <= unix_ms + LOOKAHEAD_MS {
                self.chunks.insert(run.first_chunk, rest);
            }
        }
        self.add_run(run);
    }

    /// The most urgent first.
    pub fn wanted_chunks(&self, unix_ms: i64) -> impl Iterator<Item = ChunkRequest> {
        (self.runs_by(unix_ms + LOOKAHEAD_MS).filter(|id| !self.chunks.contains_key(id)))
            .map(|run| ChunkRequest { run, chunk: current_chunk(&self.runs[&run]) })
    }

    /// A chunk that is no longer wanted is ignored.
    pub fn on_chunk(&mut self, request: ChunkRequest, mut entries: Vec<Delayed>, unix_ms: i64) {
        if self.runs.get(&request.run).map(current_chunk) != Some(request.chunk) {
            return;
        }
        let run = self.take_run(request.run).expect("the run was just looked up");
        entries.reverse();
        entries.truncate(entries.len().saturating_sub(run.taken as usize % CHUNK_ENTRIES));
        self.resume(run, entries, unix_ms);
    }
}
