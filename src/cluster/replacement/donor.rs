//! The leader's end of a copy.

use std::mem::replace;
use std::time::Duration;

use super::files::{self, CopiedFile, CopiedFiles};
use crate::base::budget::Permit;
use crate::base::ids::{LogId, ReplicaId, Ticket};
use crate::base::time::{Moment, Now};
use crate::base::units::KIB;
use crate::engine::Engine;
use crate::format::checksum::crc32c;
use crate::format::layout::file_name;
use crate::format::peer::{CopyPacket, CopyStep, Packet};
use crate::format::segment::NoFrame;
use crate::io::Slice;
use crate::partition::LogError;
use crate::replica::{Original, Replica, Request};

/// One write of the receiver's. Its commits wait for no more than this.
const STEP_BYTES: usize = 256 * KIB;
/// All of a shard's copies together work for one part in so many of the time.
const TIME_SHARES: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// For the receiver's answer.
const ANSWER_TICKS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Until this moment.
    Pausing(Moment),
    /// So many bytes.
    Reading(usize),
    /// Since this moment.
    Sent(Moment),
}

pub struct Donor {
    pub log: LogId,
    pub follower: ReplicaId,
    pub attempt: u64,
    original: Original,
    files: CopiedFiles,
    stage: Stage,
    /// What the last read would have had to bring.
    needed_bytes: usize,
    /// How many steps have been sent.
    steps: u32,
    has_finished: bool,
    waited_ticks: usize,
    /// Whether it has succeeded, once it is over.
    pub outcome: Option<bool>,
}

impl Donor {
    pub fn begin(
        log: LogId,
        follower: ReplicaId,
        attempt: u64,
        engine: &mut Engine,
        now: Moment,
    ) -> Option<Self> {
        let original = engine.begin_copy(log, follower)?;
        let files = files::list(log, &original);
        let mut donor = Self {
            log,
            follower,
            attempt,
            original,
            files,
            stage: Stage::Sent(now),
            needed_bytes: 0,
            steps: 0,
            has_finished: false,
            waited_ticks: 0,
            outcome: None,
        };
        donor.send(CopyStep::Begin(follower), &[], None, engine, now);
        Some(donor)
    }

    /// The last entry that the copy has.
    pub fn copied(&self) -> u64 {
        self.original.checkpoint.consensus.as_ref().map_or(0, |it| it.applied)
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.stage, Stage::Reading(_))
    }

    pub fn deadline(&self) -> Option<Moment> {
        if let Stage::Pausing(until) = self.stage { Some(until) } else { None }
    }

    pub fn poll(&mut self, ticket: Ticket, engine: &mut Engine, now: Now) {
        let is_wanted = |it: &&Replica| {
            it.replication().is_some_and(|it| it.is_copying(self.follower, self.copied()))
        };
        let Some(replica) = engine.replica(self.log).filter(is_wanted) else {
            return self.end(false);
        };
        if self.outcome.is_some() || self.deadline().is_none_or(|until| now.moment < until) {
            return;
        }
        if !replica.has_written_indexes(&self.original.checkpoint) {
            self.stage = Stage::Pausing(now.moment + Duration::from_millis(10));
        } else if let Some(CopiedFile { id, unsent, .. }) = self.files.peek() {
            let bytes = STEP_BYTES
                .min(engine.peers().window_bytes())
                .max(self.needed_bytes)
                .min((unsent.end - unsent.start) as usize);
            self.stage = Stage::Reading(bytes);
            engine.submit(
                ticket,
                self.log,
                0,
                Request::bytes(id.file, unsent.start, bytes).split().0,
                now,
            );
        } else {
            let Original { checkpoint, manifest } = &self.original;
            let payload = [checkpoint.encode(self.log), manifest.encode(self.log)]
                .map(|it| Slice::copy_of(&it));
            self.has_finished = true;
            self.send(
                CopyStep::Finish { checkpoint_bytes: payload[0].len() as u32 },
                &payload,
                None,
                engine,
                now.moment,
            );
        }
    }

    pub fn on_read(
        &mut self,
        read: Result<(Slice, Permit), LogError>,
        engine: &mut Engine,
        now: Moment,
    ) {
        let (Stage::Reading(asked_bytes), Some(file)) =
            (replace(&mut self.stage, Stage::Pausing(now)), self.files.peek_mut())
        else {
            return;
        };
        let (at, id) = (file.unsent.start, file.id);
        let Ok((bytes, permit)) = read else { return self.end(false) };
        match file.verify(&bytes) {
            Ok(count) => {
                self.files.next_if(|it| it.unsent.is_empty());
                self.needed_bytes = 0;
                let step =
                    CopyStep::Write { file: file_name(id.file), at, crc: crc32c(&bytes[..count]) };
                self.send(step, &[bytes.slice(0..count)], Some(permit), engine, now);
            }
            Err(NoFrame::Incomplete(needed))
                if bytes.len() == asked_bytes && needed > self.needed_bytes.max(asked_bytes) =>
            {
                self.needed_bytes = needed
            }
            Err(_) => {
                let path = engine.layout().file(id);
                tracing::error!(
                    "{path:?} is damaged after byte {at}, so it is not copied to node {}; another replica will lead if one can",
                    self.follower.node
                );
                engine.step_group(self.log, Now { moment: now, ..Now::default() }, |it, _, _| {
                    it.note_unreadable()
                });
                self.end(false);
            }
        }
    }

    /// `copies` is how many go out from the shard, this one included.
    pub fn on_answer(&mut self, number: u32, is_done: bool, copies: u32, now: Moment) {
        let (Stage::Sent(sent), true) = (self.stage, number.wrapping_add(1) == self.steps) else {
            return;
        };
        let pause = (now - sent) * (TIME_SHARES * copies - 1);
        self.stage = Stage::Pausing(now + pause.min(LONGEST_PAUSE));
        if self.has_finished || !is_done {
            self.end(is_done);
        }
    }

    /// An answer that is lost with its link never comes.
    pub fn tick(&mut self, is_up: bool) {
        self.waited_ticks += usize::from(matches!(self.stage, Stage::Sent(_)));
        if !is_up || self.waited_ticks >= ANSWER_TICKS {
            self.end(false);
        }
    }

    fn end(&mut self, is_done: bool) {
        self.outcome.get_or_insert(is_done);
    }

    fn send(
        &mut self,
        step: CopyStep,
        payload: &[Slice],
        permit: Option<Permit>,
        engine: &mut Engine,
        now: Moment,
    ) {
        (self.stage, self.waited_ticks) = (Stage::Sent(now), 0);
        let packet =
            Packet::Copy(self.log, CopyPacket { attempt: self.attempt, number: self.steps, step });
        self.steps += 1;
        engine.peers().send_bulk(self.follower.node, &packet, payload, permit);
    }
}
