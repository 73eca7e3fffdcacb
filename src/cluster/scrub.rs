//! Reads all of a shard's records now and then, so that damage is found while the other replicas are sound.
//!
//! It reads through the cache, where cold reads yield to commits. Indexes are left out: they can be made again.

use std::ops::Range;

use crate::base::ids::{FileId, LogId, Requester, ShardId, Ticket};
use crate::base::position::LogPosition;
use crate::base::time::Now;
use crate::base::units::KIB;
use crate::engine::Engine;
use crate::format::segment::{Content, Frames, NoFrame, SEGMENT_HEADER_BYTES};
use crate::partition::LogError;
use crate::replica::{Answer, Replica, Request};

/// It reads this much in a tick of 100 ms, which is a terabyte in five days.
const STEP_BYTES: usize = 256 * KIB;
/// Ten minutes from the start to the first pass, and a week from the end of one to the next.
const FIRST_PAUSE_TICKS: usize = 6_000;
const PAUSE_TICKS: usize = 7 * 864_000;

/// The frames of a segment or a pack.
struct Stretch {
    file: FileId,
    frames: Range<LogPosition>,
    next: LogPosition,
    /// Of the frame there, if a step has not had all of it.
    needed_bytes: usize,
    /// Where an earlier reading has failed. The log may have been replaced under that one.
    suspect: Option<LogPosition>,
}

pub struct Scrub {
    ticket: Ticket,
    /// So that a node which restarts often does not always begin with the same logs.
    seed: u64,
    pause_ticks: usize,
    logs: Vec<LogId>,
    stretches: Vec<Stretch>,
    /// How many bytes the read in flight has asked for.
    reading: Option<usize>,
}

impl Scrub {
    pub fn new(shard: ShardId, seed: u64) -> Self {
        let ticket = Ticket { shard, requester: Requester::Scrub, round: 0, part: 0 };
        Self {
            ticket,
            seed,
            pause_ticks: FIRST_PAUSE_TICKS,
            logs: Vec::new(),
            stretches: Vec::new(),
            reading: None,
        }
    }

    pub fn tick(&mut self, engine: &mut Engine, now: Now) {
        if self.reading.is_some() {
            return;
        }
        if let Some(Stretch { file, frames, next, needed_bytes, .. }) = self.stretches.last() {
            let bytes =
                STEP_BYTES.max(*needed_bytes).min(frames.end.since(*next).max(*needed_bytes));
            self.reading = Some(bytes);
            engine.submit(
                self.ticket,
                file.log,
                0,
                Request::bytes(file.file, next.in_file(), bytes).split().0,
                now,
            );
        } else if let Some(log) = self.logs.pop() {
            self.stretches = engine.replica(log).map(stretches).unwrap_or_default();
        } else if self.pause_ticks > 0 {
            self.pause_ticks -= 1;
        } else {
            (self.logs, self.pause_ticks) = (engine.logs(), PAUSE_TICKS);
            self.logs.sort_unstable_by_key(|it| it.0.as_u64_pair().1 ^ self.seed);
        }
    }

    pub fn on_answer(&mut self, answer: Result<Answer, LogError>, engine: &mut Engine) {
        let (Some(asked_bytes), Some(mut stretch)) = (self.reading.take(), self.stretches.pop())
        else {
            return;
        };
        let verified = match answer {
            Ok(Answer::Bytes(bytes, _)) => stretch.verify(&bytes, bytes.len() < asked_bytes),
            _ => Err(NoFrame::Damaged),
        };
        if verified.is_err() {
            let mut present = engine.replica(stretch.file.log).map(stretches).into_iter().flatten();
            let Some(again) = present.find(|it| it.file == stretch.file) else { return };
            if stretch.suspect == Some(stretch.next) {
                self.stretches.clear();
                return engine.report_damage(stretch.file, stretch.next.in_file());
            }
            stretch = Stretch { suspect: Some(stretch.next), ..again };
        }
        self.stretches.extend((stretch.next < stretch.frames.end).then_some(stretch));
    }
}

impl Stretch {
    /// `is_last` if the file ends with these bytes.
    fn verify(&mut self, bytes: &[u8], is_last: bool) -> Result<(), NoFrame> {
        let (start, mut frames) = (self.next, Frames::new(self.file.log, self.next, bytes));
        self.needed_bytes = 0;
        while self.next < self.frames.end {
            self.next = match frames.next() {
                Ok((frame, _)) if frame.content == Content::Seal => self.frames.end,
                Ok(_) => frames.position,
                Err(NoFrame::Incomplete(bytes)) if !is_last || self.next > start => {
                    self.needed_bytes = bytes;
                    break;
                }
                Err(error) => return Err(error),
            };
        }
        Ok(())
    }
}

fn stretches(replica: &Replica) -> Vec<Stretch> {
    let (log, manifest, synced) = (replica.id(), replica.log().manifest(), replica.log().synced());
    let packs = manifest.local_packs();
    let packs = packs.map(|it| (log.file(it.file()), it.position_after(0, 0)..it.end()));
    let segments = (manifest.first_segment..=synced.segment()).map(|number| {
        let start = LogPosition::start_of(number);
        (log.segment(number), start + SEGMENT_HEADER_BYTES..synced.min(start + u32::MAX as usize))
    });
    let is_in_use = replica.replication().is_some_and(|it| !it.is_silent());
    (packs.chain(segments).filter(|(_, frames)| is_in_use && !frames.is_empty()))
        .map(|(file, frames)| Stretch {
            file,
            next: frames.start,
            frames,
            needed_bytes: 0,
            suspect: None,
        })
        .collect()
}
