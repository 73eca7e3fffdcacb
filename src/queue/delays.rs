//! The messages of a partition that wait for their time, in memory that hardly grows with their number.
//!
//! The newest are in a sorted set. When memory is short, the set is written out as a run, of which a few words stay. A run's
//! next chunk is read when its time is near. Runs are never merged: reading a chunk costs no more than reading one of its messages.
//!
//! Messages come due in the order of their times, unless the workers are behind. Then one run is taken at a time. Its messages lie
//! together in the log, so each batch that is read yields many of them, and the workers catch up.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::position::Offset;
use crate::format::queue::{CHUNK_ENTRIES, Delayed, Run};

pub const CHUNK_BYTES: usize = CHUNK_ENTRIES * size_of::<Delayed>();
/// A chunk is read so long before its next message is due, and dropped if that is further off.
const LOOKAHEAD_MS: i64 = 2000;
/// The workers are behind once a message is so late.
const LATE_MS: i64 = 1000;

#[derive(Default)]
pub struct Delays {
    recent: BTreeSet<Delayed>,
    runs: BTreeMap<Offset, Run>,
    /// Each run by its earliest time.
    schedule: BTreeSet<(i64, Offset)>,
    /// What is left of some runs' current chunks, with the next message last.
    chunks: BTreeMap<Offset, Vec<Delayed>>,
    /// The run of the last message that has come due.
    last_run: Option<Offset>,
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

    pub fn memory_bytes(&self) -> usize {
        2 * (self.recent.len() * size_of::<Delayed>() + self.runs.len() * 2 * size_of::<Run>())
    }

    /// Beside [`Self::memory_bytes`].
    pub fn chunk_bytes(&self) -> usize {
        self.chunks.len() * CHUNK_BYTES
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

    /// The run to keep to, if the workers are behind.
    fn draining(&self, unix_ms: i64) -> Option<Offset> {
        let is_late = self.earliest_unix_ms()? < unix_ms - LATE_MS;
        self.last_run.filter(|id| {
            is_late && self.runs.get(id).is_some_and(|it| it.earliest_unix_ms <= unix_ms)
        })
    }

    /// The next message that is due and in memory, and its run.
    pub fn first_due(&self, unix_ms: i64) -> Option<(Delayed, Option<Offset>)> {
        #[cfg(test)]
        let unix_ms = unix_ms
            + LOOKAHEAD_MS * i64::from(crate::base::planted::Bug::EarlyDelivery.is_planted());
        let head = |id| Some((*self.chunks.get(&id)?.last()?, Some(id)));
        let first = match self.draining(unix_ms) {
            Some(id) => head(id),
            None => {
                let of_recent = self.recent.first().map(|&it| (it, None));
                self.runs_by(unix_ms).find_map(head).into_iter().chain(of_recent).min()
            }
        };
        first.filter(|it| it.0.due_unix_ms <= unix_ms)
    }

    /// Nothing is due before this.
    pub fn earliest_unix_ms(&self) -> Option<i64> {
        let of_runs = self.schedule.first().map(|it| it.0);
        of_runs.into_iter().chain(self.recent.first().map(|it| it.due_unix_ms)).min()
    }

    /// Takes out what [`Self::first_due`] has named. It needs no chunk, so a start replays it without reading one.
    pub fn remove(&mut self, delayed: Delayed, run: Option<Offset>) {
        self.last_run = run;
        let Some(id) = run else {
            self.recent.remove(&delayed);
            return;
        };
        let Some(mut run) = self.take_run(id) else { return };
        (run.taken, run.earliest_unix_ms) = (run.taken + 1, delayed.due_unix_ms);
        let mut rest = self.chunks.remove(&id).unwrap_or_default();
        rest.pop();
        if run.taken < run.entries {
            self.resume(run, rest);
        }
    }

    fn resume(&mut self, mut run: Run, rest: Vec<Delayed>) {
        if let Some(next) = rest.last() {
            run.earliest_unix_ms = next.due_unix_ms;
            self.chunks.insert(run.first_chunk, rest);
        }
        self.add_run(run);
    }

    /// The chunk that is needed soonest, if there is room for it among `max_chunks`. One that is due makes room.
    pub fn wanted_chunk(&mut self, max_chunks: usize, unix_ms: i64) -> Option<ChunkRequest> {
        let soon = self.draining(unix_ms).into_iter().chain(self.runs_by(unix_ms + LOOKAHEAD_MS));
        let run = self.runs[&soon.into_iter().find(|id| !self.chunks.contains_key(id))?];
        if self.chunks.len() >= max_chunks && self.draining(unix_ms) != Some(run.first_chunk) {
            let (latest_unix_ms, id) =
                self.chunks.keys().map(|id| (self.runs[id].earliest_unix_ms, *id)).max()?;
            if !(run.earliest_unix_ms..latest_unix_ms).contains(&unix_ms) {
                return None;
            }
            self.chunks.remove(&id);
        }
        Some(ChunkRequest { run: run.first_chunk, chunk: current_chunk(&run) })
    }

    /// Drops the chunks that are not needed soon.
    pub fn drop_idle_chunks(&mut self, unix_ms: i64) {
        self.chunks.retain(|id, _| self.runs[id].earliest_unix_ms <= unix_ms + LOOKAHEAD_MS);
    }

    pub fn needs(&self, request: ChunkRequest) -> bool {
        self.runs.get(&request.run).map(current_chunk) == Some(request.chunk)
    }

    /// Returns false, and changes nothing, unless the chunk is needed and has the size that its run expects.
    pub fn on_chunk(&mut self, request: ChunkRequest, mut entries: Vec<Delayed>) -> bool {
        let Some(&run) = self.runs.get(&request.run).filter(|_| self.needs(request)) else {
            return false;
        };
        let taken = run.taken as usize % CHUNK_ENTRIES;
        if entries.len() != CHUNK_ENTRIES.min((run.entries - run.taken) as usize + taken) {
            return false;
        }
        self.take_run(request.run);
        entries.reverse();
        entries.truncate(entries.len() - taken);
        self.resume(run, entries);
        true
    }
}
