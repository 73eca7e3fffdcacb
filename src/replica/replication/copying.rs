//! A replica's part in a whole replacement, at either end.

use super::follower::{CopyState, Follower};
use super::state::{Context, Local, ReplicaEvent, Replication, Silence};
use crate::base::ids::{LogId, ReplicaId};
use crate::base::position::LogPosition;
use crate::format::checkpoint::Checkpoint;
use crate::format::consensus::{Consensus, Vote};
use crate::format::manifest::Manifest;
use crate::format::peer::{RaftBody, RaftMessage};

/// A log as it was when a copy of it began. Its files stay as they are until the copy has ended.
pub struct Original {
    /// It is the follower's: it has that one's id, and only committed entries.
    pub checkpoint: Checkpoint,
    pub manifest: Manifest,
}

/// What a replica makes of a copy that has arrived whole.
pub enum Readiness {
    /// It has fallen silent, so this vote is its last. The copy has to keep it.
    Replace(Vote),
    /// It has the copy's last entry already, and may have confirmed later ones.
    HasIt,
    Refuse,
}

impl Replication {
    /// Even a leader that is not ready gives one, since it may need that follower to commit its first entry.
    pub(super) fn request_copy(&mut self, id: ReplicaId, log: LogId, context: &mut Context) {
        let is_due = |it: &&mut Follower| it.copy == CopyState::None && it.pause_ticks == 0;

        if let Some(follower) = self.leader.as_mut().and_then(|it| it.follower(id)).filter(is_due) {
            follower.copy = CopyState::Requested;
            context.events.push((log, ReplicaEvent::Copy(id)));
        }
    }

    /// The follower's Raft state for a copy that ends at `end`, unless it no longer needs one from here.
    pub fn begin_copy(&mut self, id: ReplicaId, end: LogPosition) -> Option<Consensus> {
        let follower =
            self.leader.as_mut()?.follower(id).filter(|it| it.copy == CopyState::Requested)?;
        follower.copy = CopyState::Running(self.group.entries().applied());
        Some(self.entries().for_copy(id, end))
    }

    pub fn is_being_copied(&self) -> bool {
        self.leader
            .iter()
            .flat_map(|it| &it.followers)
            .any(|it| matches!(it.copy, CopyState::Running(_)))
    }

    /// Whether the copy that has the entries up to `copied` may go on.
    pub fn is_copying(&self, id: ReplicaId, copied: u64) -> bool {
        self.leader
            .iter()
            .flat_map(|it| &it.followers)
            .any(|it| it.id == id && it.copy == CopyState::Running(copied))
    }

    /// If it `is_done`, the follower has synced the entries up to `copied`.
    pub fn end_copy(&mut self, id: ReplicaId, copied: u64, is_done: bool) {
        let Some(leader) = &mut self.leader else { return };
        let epoch = leader.epoch;
        let Some(follower) = leader.follower(id).filter(|it| it.copy == CopyState::Running(copied))
        else {
            return;
        };
        follower.restart();
        if !is_done {
            return follower.pause();
        }
        let body = RaftBody::Appended { index: copied, committed: 0, refused: None };
        self.group
            .step(RaftMessage { from: id, to: self.spec.id, epoch, body }, std::iter::empty());
    }

    /// A leader that cannot give a follower what it needs makes way for one that may.
    pub fn note_unreadable(&mut self) {
        self.leader.iter_mut().for_each(|it| it.has_unreadable = true);
    }

    /// Whether its log has so many replicas that the others are a majority.
    pub fn can_be_replaced(&self) -> bool {
        self.spec.assignment.wanted().len() >= 3 && !self.spec.is_metadata
    }

    /// Some of its records are damaged. It has forgotten nothing, so it votes until the metadata replaces it.
    pub fn note_damage(&mut self) {
        (self.has_damage, self.has_unreported_damage) = (true, true);
        self.note_unreadable();
        self.rouse();
    }

    pub fn accepts_copy(&self, id: ReplicaId) -> bool {
        id == self.spec.id
            && matches!(self.silence, None | Some(Silence::Vacant))
            && self.leader.is_none()
    }

    /// The copy's entries are committed. So if this replica lacks the last of them, nothing that it has beyond
    /// the others can ever be.
    pub fn prepare_replacement(
        &mut self,
        copy: &Consensus,
        local: &mut Local,
        context: &mut Context,
    ) -> Readiness {
        if copy.replica.is_none_or(|id| !self.accepts_copy(id)) {
            return Readiness::Refuse;
        }
        let is_active = self.silence.is_none();
        if is_active
            && (copy.applied <= self.group.committed()
                || self.entries().epoch_of(copy.applied) == Some(copy.vote.epoch))
        {
            return if copy.applied <= self.group.synced() {
                Readiness::HasIt
            } else {
                Readiness::Refuse
            };
        }
        let own = Some(self.group.vote()).filter(|it| is_active && it.epoch >= copy.vote.epoch);
        self.fall_silent(Silence::Replaced, local, context);
        Readiness::Replace(own.unwrap_or(copy.vote))
    }
}
