//! What a leader keeps for each follower.

use std::ops::Range;

use crate::base::ids::ReplicaId;
use crate::format::consensus::Anchor;

/// A follower is in sync until it has lacked an entry for so many ticks.
const LAG_TICKS: usize = 100;
/// It is in sync again once it gets an entry within so many.
const PROMPT_TICKS: usize = 4;
/// Old segments are kept for a follower that is out of sync, for so many ticks.
const BEHIND_TICKS: usize = 1200;
/// The pause after a load or a copy that has failed.
const RETRY_TICKS: usize = 10;

pub struct Follower {
    pub id: ReplicaId,
    /// The entries that Raft has sent it, and that have yet to go to its link. Even an empty range is a message.
    pub unsent: Option<Range<u64>>,
    /// Where the reading of entries for it has got to.
    pub cursor: Option<Anchor>,
    /// The size of the frame there, if the last load did not have all of it.
    pub frame_bytes: usize,
    pub is_loading: bool,
    pub copy: CopyState,
    pub pause_ticks: usize,
    /// The generation of its node in which it has last answered.
    pub heard: Option<u32>,
    /// While it is in sync: for how many ticks it has been prompt as well.
    pub in_sync: Option<usize>,
    /// The leader's last entry at some time, and for how many ticks the follower has lacked that.
    mark: (u64, usize),
    /// For how many ticks it has been out of sync, since its last copy.
    behind_ticks: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopyState {
    None,
    Requested,
    /// The copy has the entries up to this one.
    Running(u64),
}

impl Follower {
    pub fn new(id: ReplicaId, last: u64) -> Self {
        Self {
            id,
            unsent: None,
            cursor: None,
            frame_bytes: 0,
            is_loading: false,
            copy: CopyState::None,
            pause_ticks: 0,
            heard: None,
            in_sync: None,
            mark: (last, 0),
            behind_ticks: 0,
        }
    }

    /// Takes an append of Raft's. One that does not go on from the last starts afresh.
    pub fn queue(&mut self, entries: Range<u64>) {
        match &mut self.unsent {
            Some(unsent) if unsent.end == entries.start => unsent.end = entries.end,
            unsent => *unsent = Some(entries),
        }
    }

    /// After a copy.
    pub fn restart(&mut self) {
        (self.copy, self.unsent, self.behind_ticks) = (CopyState::None, None, 0);
    }

    pub fn pause(&mut self) {
        self.pause_ticks = RETRY_TICKS;
    }

    /// `is_there` if it can be reached, and has answered since its node came up.
    #[inline]
    pub fn review(&mut self, is_there: bool, matched: u64, committed: u64, last: u64) {
        let (mark, lag_ticks) = self.mark;
        if matched >= mark {
            self.mark = (last, 0);
        }
        let is_prompt = matched >= committed.max(mark.min(last))
            || (matched >= mark && lag_ticks <= PROMPT_TICKS);
        self.in_sync = match self.in_sync {
            _ if !is_there || self.mark.1 >= LAG_TICKS => None,
            None if is_prompt => Some(0),
            unchanged => unchanged,
        };
    }

    pub fn tick(&mut self, matched: u64) {
        self.mark.1 += usize::from(matched < self.mark.0);
        self.behind_ticks = if self.in_sync.is_some() { 0 } else { self.behind_ticks + 1 };
        self.in_sync =
            self.in_sync.map(|ticks| if self.mark.1 > PROMPT_TICKS { 0 } else { ticks + 1 });
        self.pause_ticks = self.pause_ticks.saturating_sub(1);
    }

    /// The entry that it will need next, if it is worth keeping for it.
    pub fn needs(&self, matched: u64) -> Option<u64> {
        match self.copy {
            CopyState::Running(copied) => Some(copied + 1),
            _ => (self.heard.is_some() && self.behind_ticks < BEHIND_TICKS).then_some(matched + 1),
        }
    }
}
