//! Stores what Raft has decided, and applies what it has committed.
//!
//! Nothing that has been applied is ever undone. When a new leader overrules pending entries, the
//! follower appends a *cut* and leaves their frames in place, since no block is written twice.
//! Votes are frames too, and so share the commit. A follower verifies a frame's checksums, epoch
//! and offsets, and confirms it once it is synced.

use std::ops::{Range, RangeInclusive};

use super::state::{Context, Local, ReplicaEvent, Replication};
use crate::base::ids::{LeaderEpoch, LogId};
use crate::base::position::LogPosition;
use crate::format::batch::{BatchHeader, HEADER_BYTES};
use crate::format::consensus::{Control, Pending, RaftEntry};
use crate::format::peer::{PeerError, Run};
use crate::format::segment::{Content, Frames};
use crate::partition::{LogEntry, Partition};
use crate::replica::Answer;

/// A restart keeps about so many entries pending, beyond those that really were.
const ENTRIES_PER_COMMIT_RECORD: u64 = 512;

/// An entry of a leader's append, with its records.
pub struct Received<'a> {
    pub entry: RaftEntry,
    pub body: &'a [u8],
}

/// Verifies the frames of an append. Their epochs lie within `epochs`, and never fall.
pub fn parse<'a>(
    log: LogId,
    runs: &[Run],
    mut payload: &'a [u8],
    mut epochs: RangeInclusive<LeaderEpoch>,
) -> Option<Vec<Received<'a>>> {
    let mut received = Vec::new();
    for run in runs {
        let mut frames = Frames::new(log, run.position, payload.split_off(..run.bytes as usize)?);
        while !frames.is_empty() {
            let (frame, bytes) = frames.next().ok()?;
            let (entry, body) = match frame.content {
                Content::Batch { partition, traits } => {
                    let (header, body) = (BatchHeader::parse(bytes).ok()?, &bytes[HEADER_BYTES..]);
                    let entry = LogEntry::new(header, body, traits, run.clock?);
                    (header.last_offset_delta >= 0)
                        .then_some((RaftEntry::Batch { partition, entry }, body))?
                }
                Content::Control => (Control::decode(bytes)?.into_entry()?, &[][..]),
                Content::Clock(_) | Content::Padding | Content::Seal => return None,
            };
            epochs = Some(entry.epoch()).filter(|it| epochs.contains(it))?..=*epochs.end();
            received.push(Received { entry, body });
        }
    }
    payload.is_empty().then_some(received)
}

impl Replication {
    /// Call it after anything that Raft has been told. `received` are the entries of an append, from number `first`.
    pub(super) fn store(
        &mut self,
        first: u64,
        received: &[Received],
        local: &mut Local,
        context: &mut Context,
    ) -> Result<(), PeerError> {
        if self.group.vote() != self.entries().vote() {
            self.store_state(local, context);
            self.vote_end = local.log.end();
            local.log.request_sync();
        }
        let unstored = self.group.unstored();
        if unstored.is_empty() {
            return Ok(());
        }
        if unstored.start <= self.entries().last() {
            self.cut(unstored.start, local, context);
        }
        if self.group.is_leader() {
            self.store_control(RaftEntry::Noop(self.group.epoch()), local, context);
        } else {
            for Received { entry, body } in &received[(unstored.start - first) as usize..] {
                self.store_received(entry, body, local, context)?;
            }
        }
        self.group.on_stored();
        Ok(())
    }

    /// Adds a batch that this leader has prepared. Raft hears of it with the others of this turn.
    #[inline]
    pub fn store_own(
        &mut self,
        slot: usize,
        entry: &LogEntry,
        frame: Range<LogPosition>,
        partition: &Partition,
    ) {
        partition.propose(&mut self.proposed[slot], entry);
        self.entries_end = frame.end;
        let entry = RaftEntry::Batch { partition: partition.number(), entry: *entry };
        self.group.entries_mut().push(Pending { frame, entry });
    }

    pub(super) fn store_control(
        &mut self,
        entry: RaftEntry,
        local: &mut Local,
        context: &mut Context,
    ) {
        let frame =
            local.log.append_control(&entry.control().expect("it is no batch"), context.cache);
        self.push(Pending { frame, entry }, local);
    }

    fn store_received(
        &mut self,
        entry: &RaftEntry,
        body: &[u8],
        local: &mut Local,
        context: &mut Context,
    ) -> Result<(), PeerError> {
        let RaftEntry::Batch { partition, entry: batch } = entry else {
            self.store_control(entry.clone(), local, context);
            return Ok(());
        };
        let follows = |&slot: &usize| batch.header.may_follow(self.proposed[slot].end().0);
        let slot = local.spec.slot(*partition).filter(follows).ok_or(PeerError::Entries)?;
        let frame =
            local.log.append(*partition, batch, body, context.now, context.cache)..local.log.end();
        self.proposed[slot].follow(&batch.header);
        local.feed_unread(slot, batch, frame.end);
        self.push(Pending { frame, entry: entry.clone() }, local);
        Ok(())
    }

    #[inline]
    fn push(&mut self, pending: Pending, local: &mut Local) {
        self.entries_end = pending.frame.end;
        self.group.entries_mut().push(pending);
        local.log.request_sync();
    }

    fn store_state(&mut self, local: &mut Local, context: &mut Context) {
        let (vote, committed) = (self.group.vote(), self.entries().applied());
        self.group.entries_mut().set_vote(vote);
        self.stored_commit = committed;
        #[cfg(test)]
        let vote = match crate::base::planted::Bug::ForgottenVote.is_planted() {
            true => crate::format::consensus::Vote { candidate: None, ..vote },
            false => vote,
        };
        local.log.append_control(&Control::State { vote, committed }, context.cache);
    }

    fn cut(&mut self, index: u64, local: &mut Local, context: &mut Context) {
        let start = self.entries().get(index).expect("Raft cuts no committed entry").frame.start;
        let frame = local.log.append_control(&Control::Cut(index), context.cache);
        self.group.entries_mut().cut(index, frame.start);
        local.feed.cut(start);
        self.recount_proposed(local);
    }

    /// Tells Raft how far the log is synced.
    #[inline]
    pub(super) fn note_synced(&mut self, local: &Local) {
        let (entries, synced) = (self.group.entries(), local.log.synced());
        let count = entries.pending().partition_point(|it| it.frame.end <= synced);
        self.group.on_synced(entries.applied() + count as u64);
    }

    /// Applies the committed entries up to `limit`, which acknowledges them and shows them to consumers.
    pub(super) fn apply(
        &mut self,
        limit: u64,
        local: &mut Local,
        context: &mut Context,
    ) -> Result<(), PeerError> {
        while let Some(Pending { frame, entry }) =
            self.group.apply_next(limit).map_err(|_| PeerError::Entries)?
        {
            let (follower, now) =
                (self.leader.as_ref().and_then(|it| it.awaited_last), context.now.moment);
            let paths =
                |end| local.log.path(end, now).map(|(path, last)| (path.after(follower), last));
            local.commit.advance_to(frame.end, paths, context.answers);
            match entry {
                RaftEntry::Batch { partition, entry } => {
                    let number = local.spec.slot(partition).ok_or(PeerError::Entries)?;
                    let slot = &mut local.slots[number];
                    if context.applied.last().is_none_or(|it| it.0 != number) {
                        context.applied.push((number, slot.partition.producer_count()));
                    }
                    slot.partition.apply_proposed(&mut self.proposed[number], &entry, frame.start);
                    slot.commit(slot.partition.totals());
                    slot.wake_watchers(context.answers);
                }
                RaftEntry::Noop(epoch) => {
                    let is_own = self.leader.as_ref().is_some_and(|it| it.epoch == epoch);
                    context.events.extend(is_own.then_some((local.log.id(), ReplicaEvent::Serves)));
                }
                RaftEntry::Uploaded(..) => {
                    context.events.push((local.log.id(), ReplicaEvent::Altered))
                }
                RaftEntry::Trim(_, trim) => {
                    let (entries, leader) = (self.group.entries(), self.leader.as_mut());
                    let waiting =
                        leader.and_then(|it| it.trims.pop_front_if(|it| it.0 == entries.applied()));
                    context.answers.extend(
                        waiting
                            .map(|it| (it.1, Ok(Answer::Start(entries.start_of(trim.partition))))),
                    );
                    context.events.push((
                        local.log.id(),
                        if trim.is_asked { ReplicaEvent::Altered } else { ReplicaEvent::Released },
                    ));
                }
                RaftEntry::Members(..) => {
                    let (own, entries) = (self.spec.id, self.group.entries());
                    if let Some(leader) = &mut self.leader {
                        leader.follow_members(own, entries);
                        leader.members_entry = entries.applied();
                    }
                    // A restart that went back to the former members could wait for one that is gone for good.
                    self.store_state(local, context);
                    local.log.request_sync();
                    // It was elected while the change that removes it was on its way.
                    if self.leader.is_some() && self.members().all().all(|it| it != own) {
                        self.group.step_down();
                        self.follow_role(local, context);
                    }
                }
            }
        }
        // It goes to the disk with the next entry.
        if self.entries().applied() >= self.stored_commit + ENTRIES_PER_COMMIT_RECORD
            && context.has_memory
        {
            self.store_state(local, context);
        }
        Ok(())
    }
}
