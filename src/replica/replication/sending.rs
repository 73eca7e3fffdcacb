//! Gets a leader's entries to a follower's link, as that has room.
//!
//! To Raft this is only a network that takes its time: a leader's entries never change, so its appends may be
//! sent later, joined or in parts. Pending entries go out from the tail's own pages. For older ones the log is
//! read back through the cache, where cold reads yield to commits. So a slow follower pins nothing.

use std::mem::replace;
use std::ops::Range;

use super::follower::Follower;
use super::state::{Context, Local, ReplicaEvent, Replication};
use crate::base::budget::Permit;
use crate::base::ids::{LeaderEpoch, LogId, ReplicaId};
use crate::base::position::LogPosition;
use crate::base::units::KIB;
use crate::format::consensus::{Anchor, Control};
use crate::format::peer::{LogPacket, Packet, RaftBody, RaftMessage, Run};
use crate::format::segment::{Content, Frames, NoFrame, SEGMENT_HEADER_BYTES};
use crate::format::time::Arrival;
use crate::io::Slice;
use crate::partition::LogError;
use crate::storage::Entries;

/// An append has more only if one entry is larger.
const APPEND_BYTES: usize = 256 * KIB;
/// So many fit in a packet's head.
const MAX_RUNS: usize = 1024;

/// The frames of one append.
#[derive(Default)]
struct Gathered {
    runs: Vec<Run>,
    entries: u64,
    bytes: usize,
}

impl Gathered {
    fn is_full(&self, limit_bytes: usize) -> bool {
        self.bytes >= limit_bytes || self.runs.len() >= MAX_RUNS
    }

    #[inline]
    fn push(&mut self, frame: Range<LogPosition>, clock: Option<Arrival>) {
        let bytes = frame.end.since(frame.start);
        match self.runs.last_mut() {
            Some(run) if run.position + run.bytes as usize == frame.start && run.clock == clock => {
                run.bytes += bytes as u32
            }
            _ => self.runs.push(Run { position: frame.start, bytes: bytes as u32, clock }),
        }
        (self.entries, self.bytes) = (self.entries + 1, self.bytes + bytes);
    }
}

/// One follower's appends.
struct Sender<'a> {
    own: ReplicaId,
    epoch: LeaderEpoch,
    committed: u64,
    entries: &'a Entries,
    follower: &'a mut Follower,
}

impl Sender<'_> {
    /// Returns false if the next entry is no longer in the log.
    fn poll(&mut self, local: &Local, context: &mut Context) -> bool {
        let (log, node) = (local.log.id(), self.follower.id.node);
        while let Some(unsent) = self
            .follower
            .unsent
            .clone()
            .filter(|_| !self.follower.is_loading && self.follower.pause_ticks == 0)
        {
            if unsent.start < self.entries.first() {
                self.follower.unsent = None;
                return false;
            } else if !context.peers.has_room(node, log) {
                break;
            } else if !self.send_from_memory(unsent.clone(), local, context) {
                if !context.peers.begin_load(node, log) {
                    break;
                }
                self.load(unsent.start, log, context);
            }
        }
        true
    }

    fn send_from_memory(
        &mut self,
        unsent: Range<u64>,
        local: &Local,
        context: &mut Context,
    ) -> bool {
        let (mut gathered, limit_bytes) =
            (Gathered::default(), APPEND_BYTES.min(context.peers.window_bytes()));
        for index in unsent {
            let Some(pending) = self.entries.get(index) else { return false };
            gathered.push(pending.frame.clone(), pending.entry.arrival());
            if gathered.is_full(limit_bytes) {
                break;
            }
        }
        let mut payload = Vec::new();
        for run in &gathered.runs {
            let (mut at, end) = (run.position, run.position + run.bytes as usize);
            while at < end {
                let Some(slice) = local.log.read_fresh(at, end, context.cache) else {
                    return false;
                };
                at = at + slice.len();
                payload.push(slice);
            }
        }
        let index = self.follower.unsent.as_ref().map_or(0, |it| it.start) + gathered.entries;
        if let Some(&Run { position, bytes, clock }) = gathered.runs.last() {
            self.follower.cursor =
                Some(Anchor { index, position: position + bytes as usize, clock });
        }
        self.send(gathered, &payload, None, local.log.id(), context);
        true
    }

    fn load(&mut self, index: u64, log: LogId, context: &mut Context) {
        let anchor = self.entries.anchor_for(index).expect("the entry is not before the first");
        let is_closer = |it: &Anchor| it.index <= index && it.position >= anchor.position;
        let mut cursor = self.follower.cursor.filter(is_closer).unwrap_or(anchor);
        while let Some(end) = self.entries.end_of_cut(cursor.position) {
            cursor.position = end;
        }
        cursor.position = cursor
            .position
            .max(LogPosition::start_of(cursor.position.segment()) + SEGMENT_HEADER_BYTES);
        (self.follower.cursor, self.follower.is_loading) = (Some(cursor), true);
        let bytes = context.peers.window_bytes().max(self.follower.frame_bytes);
        context.events.push((
            log,
            ReplicaEvent::Load { follower: self.follower.id, position: cursor.position, bytes },
        ));
    }

    /// Counts through the frames at the cursor, and sends those that are due. Returns false if they are damaged.
    fn send_loaded(
        &mut self,
        bytes: &Slice,
        permit: Permit,
        log: LogId,
        context: &mut Context,
    ) -> bool {
        let (Some(unsent), Some(mut cursor)) = (self.follower.unsent.clone(), self.follower.cursor)
        else {
            return true;
        };
        let (start, mut gathered) = (cursor.position, Gathered::default());
        let mut frames = Frames::new(log, start, bytes);
        // Raft may have gone back meanwhile.
        let end = if cursor.index <= unsent.start { unsent.end } else { 0 };
        while cursor.index < end
            && !gathered.is_full(usize::MAX)
            && self.entries.end_of_cut(cursor.position).is_none()
        {
            let (frame, payload) = match frames.next() {
                Ok(found) => found,
                Err(NoFrame::Incomplete(needed))
                    if cursor.position > start || needed > self.follower.frame_bytes =>
                {
                    self.follower.frame_bytes = needed;
                    break;
                }
                Err(_) => return false,
            };
            let at = replace(&mut cursor.position, frames.position);
            self.follower.frame_bytes = 0;
            let clock = match frame.content {
                Content::Batch { .. } => cursor.clock,
                Content::Control => match Control::decode(payload).map(Control::into_entry) {
                    Some(Some(_)) => None,
                    Some(None) => continue,
                    None => return false,
                },
                Content::Clock(arrival) => {
                    cursor.clock = Some(arrival);
                    continue;
                }
                Content::Seal => {
                    cursor.position = at.next_segment();
                    break;
                }
                Content::Padding => continue,
            };
            if cursor.index >= unsent.start {
                gathered.push(at..cursor.position, clock);
            }
            cursor.index += 1;
        }
        self.follower.cursor = Some(cursor);
        if gathered.entries > 0 && unsent.start >= self.entries.first() {
            let part = |run: &Run| {
                bytes.slice(
                    run.position.since(start)..run.position.since(start) + run.bytes as usize,
                )
            };
            let payload = Vec::from_iter(gathered.runs.iter().map(part));
            self.send(gathered, &payload, Some(permit), log, context);
        }
        true
    }

    fn send(
        &mut self,
        gathered: Gathered,
        payload: &[Slice],
        permit: Option<Permit>,
        log: LogId,
        context: &mut Context,
    ) {
        let unsent = self.follower.unsent.take().expect("there was something to send");
        let epoch = self
            .entries
            .epoch_of(unsent.start - 1)
            .expect("it is known from the entry before the first");
        let body =
            RaftBody::Append { previous: (unsent.start - 1, epoch), committed: self.committed };
        let message = RaftMessage { from: self.own, to: self.follower.id, epoch: self.epoch, body };
        let packet = Packet::Log(log, LogPacket::Raft(message, gathered.runs));
        context.peers.send_bulk(self.follower.id.node, &packet, payload, permit);
        self.follower.unsent =
            Some(unsent.start + gathered.entries..unsent.end).filter(|it| !it.is_empty());
    }
}

impl Replication {
    pub(super) fn send_entries(&mut self, local: &Local, context: &mut Context) {
        let Some(leader) =
            self.leader.as_deref_mut().filter(|_| self.vote_end <= local.log.synced())
        else {
            return;
        };
        for follower in leader.followers.iter_mut().filter(|it| it.unsent.is_some()) {
            let (id, entries) = (follower.id, self.group.entries());
            let mut sender = Sender {
                own: self.spec.id,
                epoch: leader.epoch,
                committed: leader.visible,
                entries,
                follower,
            };
            if !sender.poll(local, context) {
                self.group.on_unreachable(id);
            }
        }
    }

    /// Takes the result of a [`ReplicaEvent::Load`].
    pub fn on_loaded(
        &mut self,
        id: ReplicaId,
        position: LogPosition,
        loaded: Result<(Slice, Permit), LogError>,
        local: &Local,
        context: &mut Context,
    ) {
        let Some(leader) = self.leader.as_deref_mut() else { return };
        let (epoch, committed, entries) = (leader.epoch, leader.visible, self.group.entries());
        let is_awaited = |it: &&mut Follower| {
            it.is_loading && it.cursor.is_some_and(|it| it.position == position)
        };
        let Some(follower) = leader.follower(id).filter(is_awaited) else { return };
        follower.is_loading = false;
        let mut sender = Sender { own: self.spec.id, epoch, committed, entries, follower };
        if loaded.is_ok_and(|(bytes, permit)| {
            sender.send_loaded(&bytes, permit, local.log.id(), context)
        }) {
            return;
        }
        follower.cursor = None;
        follower.pause();
        if position.segment() >= local.log.manifest().first_segment
            && !replace(&mut leader.has_unreadable, true)
        {
            tracing::error!(
                "node {} cannot be sent what lies at {position:?} of log {} of topic {}, since it is damaged or cannot be read; another replica will lead if one can",
                id.node,
                local.log.id(),
                local.spec.topic
            );
        }
    }
}
