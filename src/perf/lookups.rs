//! Times look-ups by key: right after the messages are written, and once the index has settled.
//!
//! They go one at a time, as `keelmq find` sends them by default, and each answer is checked. The
//! broker is otherwise idle, so the rise of its count of disk reads is that look-up's.
//!
//! A round has hits, hits among the last 10,000 messages, and misses. *Scan / hit* in the report
//! divides the time to read the whole topic by a settled hit's median.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use super::generator::{Micros, Payload, Phase};
use super::report::{Latency, LookupCost, LookupRound, Lookups, ReadCounts, Tiers};
use super::{Error, Progress, Run, check_interrupt, index_files};
use crate::base::ids::KeyFileState;
use crate::base::stages::Stages;
use crate::client::{Connection, Finder, Search, Topic};
use crate::lookup::MAX_IDLE;
use crate::replica::Placement;

/// The default of `keelmq find`. A hit cannot stop at its match, and has to rule out every file.
const MAX: u64 = 100;
/// The newest messages, whose keys are in unsealed files at first.
const RECENT_MESSAGES: u64 = 10_000;
/// The index has settled when nothing is unsealed and it has written nothing for this long.
const QUIET: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(100);

/// From the disk, from the bucket for keys, and from the bucket for messages.
type Reads = [u64; 3];

pub(super) struct Prober<'a> {
    pub run: &'a Run<'a>,
    pub finder: Finder,
    /// For the broker's counters.
    pub connection: Connection,
    pub data_dir: &'a Path,
    pub topic: &'a Topic,
    pub payload: &'a Payload,
    pub messages: u64,
    pub has_tier: bool,
}

impl Prober<'_> {
    /// Makes `count` look-ups of each kind in each round.
    pub fn measure(mut self, count: u64) -> Result<Lookups, Error> {
        let written_at = Instant::now();
        let fresh = self.round(count, written_at)?;
        let (settle_s, index_bytes) = self.await_settling(written_at)?;
        let files = [KeyFileState::Compacted, KeyFileState::Uploaded]
            .map(|it| index_files::files(self.data_dir, it))
            .concat();
        let per_key = |bytes: u64| bytes as f64 / self.messages as f64;
        Ok(Lookups {
            settle_s,
            written_bytes_per_key: per_key(index_bytes),
            stored_bytes_per_key: per_key(files.iter().map(|(_, bytes)| bytes).sum()),
            tiers: Some(self.tiers()?).filter(|it| it.remote_bytes > 0),
            fresh,
            settled: self.round(count, written_at)?,
        })
    }

    /// The kinds take turns, so that all meet the same broker. As many again come first, to warm it.
    fn round(&mut self, count: u64, written_at: Instant) -> Result<LookupRound, Error> {
        let recent = self.messages.saturating_sub(RECENT_MESSAGES)..self.messages;
        let kinds = [Some(0..self.messages), Some(recent), None];
        let mut samples: [(Micros, Vec<Reads>); 3] = Default::default();
        let mut reads = self.reads()?;
        for turn in 0..2 * count {
            check_interrupt(self.run.interrupt)?;
            for (kind, (latency, all_reads)) in kinds.iter().zip(&mut samples) {
                let time = self.look_up(kind.clone())?;
                let before = std::mem::replace(&mut reads, self.reads()?);
                if turn >= count {
                    latency.record_one(time);
                    all_reads.push(std::array::from_fn(|it| reads[it].saturating_sub(before[it])));
                }
            }
            (self.run.progress)(Progress::idle(Phase::Lookup, written_at.elapsed()));
        }
        let [hit, recent_hit, miss] = samples.map(|(latency, reads)| cost(&latency, reads));
        let [uncompacted_files, local_files, uploaded_files] =
            [KeyFileState::Writing, KeyFileState::Compacted, KeyFileState::Uploaded]
                .map(|it| index_files::files(self.data_dir, it).len() as u64);
        Ok(LookupRound {
            hit,
            recent_hit,
            miss,
            uncompacted_files,
            compacted_files: local_files + uploaded_files,
            uploaded_files,
        })
    }

    /// Asks for the key of any one of `messages`, or without them for one that was never written.
    fn look_up(&self, messages: Option<Range<u64>>) -> Result<Duration, Error> {
        let message = messages.map(rand::random_range);
        let key = message.map_or_else(|| self.payload.unused_key(), |it| self.payload.key_of(it));
        let search = Search {
            topic: &self.topic.name,
            target: ("key", &key),
            since_ms: None,
            until_ms: None,
            is_uncommitted: false,
        };
        let asked_at = Instant::now();
        let page = self.finder.page(&search, MAX, None)?;
        let time = asked_at.elapsed();

        let records: Vec<_> = page.messages.iter().map(|found| found.record()).collect();
        let has_value = |message| {
            records.iter().filter_map(|it| it.value).any(|it| self.payload.is_value_of(message, it))
        };
        let problem = if !page.complete {
            format!("is incomplete: {}", page.errors.join("; "))
        } else if records.iter().any(|record| message.is_none() || record.key != Some(&key)) {
            "has a message that was not written with it".into()
        } else if !message.is_none_or(has_value) {
            "lacks its message".into()
        } else {
            return Ok(time);
        };
        Err(Error::WrongAnswer { key: String::from_utf8_lossy(&key).into(), problem })
    }

    /// Returns how many seconds after the write it settled, and the bytes that it has written.
    fn await_settling(&mut self, written_at: Instant) -> Result<(f64, u64), Error> {
        let (mut index_bytes, mut busy_at, mut places) = (0, Instant::now(), None);
        // Until then the last keys may be in memory alone, where they cannot be seen from here.
        // One upload of a large segment shows no progress from outside.
        let quiet = if self.has_tier { 5 * QUIET } else { QUIET };
        while busy_at.elapsed() < quiet || written_at.elapsed() < MAX_IDLE + 2 * QUIET {
            let before = std::mem::replace(&mut index_bytes, self.stages()?.index_bytes);
            let now = (self.tiers()?, index_files::files(self.data_dir, KeyFileState::Uploaded));
            let has_moved = places.replace(now) != places;
            if before != index_bytes
                || has_moved
                || !index_files::files(self.data_dir, KeyFileState::Writing).is_empty()
            {
                busy_at = Instant::now();
            }
            let waited = self.run.settings.workload.duration;
            if busy_at - written_at > waited {
                return Err(Error::IndexBusy(waited));
            }
            check_interrupt(self.run.interrupt)?;
            (self.run.progress)(Progress::idle(Phase::Compaction, written_at.elapsed()));
            std::thread::sleep(POLL);
        }
        Ok(((busy_at - written_at).as_secs_f64(), index_bytes))
    }

    fn tiers(&mut self) -> Result<Tiers, Error> {
        let placements = self.connection.placements(self.topic.id)?.unwrap_or_default();
        let sum = |bytes: fn(&Placement) -> u64| placements.iter().map(|(_, it)| bytes(it)).sum();
        Ok(Tiers { local_bytes: sum(|it| it.local_bytes), remote_bytes: sum(|it| it.remote_bytes) })
    }

    fn reads(&mut self) -> Result<Reads, Error> {
        self.stages().map(|it| [it.disk_reads, it.remote_index_reads, it.remote_reads])
    }

    fn stages(&mut self) -> Result<Stages, Error> {
        self.connection.stages()?.ok_or(Error::BadReply("it does not count its disk reads"))
    }
}

fn cost(latency: &Micros, samples: Vec<Reads>) -> LookupCost {
    let [disk, remote_index_reads, remote_message_reads] = [0, 1, 2].map(|kind| {
        let mut reads = Vec::from_iter(samples.iter().map(|it| it[kind]));
        reads.sort_unstable();
        let at = |percent: usize| reads[(reads.len() * percent).div_ceil(100) - 1];
        ReadCounts {
            p50: at(50),
            p99: at(99),
            mean: reads.iter().sum::<u64>() as f64 / reads.len() as f64,
        }
    });
    LookupCost {
        latency: Latency::of(&latency.0).expect("a round has look-ups"),
        disk_reads_p50: disk.p50,
        disk_reads_p99: disk.p99,
        disk_reads_mean: disk.mean,
        remote_index_reads,
        remote_message_reads,
    }
}
