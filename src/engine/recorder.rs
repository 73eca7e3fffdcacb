//! The engine's part of the flight recorder.

use super::Engine;
use crate::base::ids::{LogId, NodeId};
use crate::base::time::Moment;
use crate::trace::{Episodes, Event, Ring, What, micros};

pub struct Recorder {
    commits: Ring,
    elections: Ring<32>,
    checkpoints: Episodes,
    /// Appends wait for pages.
    congestion: Episodes,
    pacing: Episodes,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            commits: Ring::default(),
            elections: Ring::default(),
            checkpoints: Episodes::new(What::Checkpoint),
            pacing: Episodes::new(What::Paced),
            congestion: Episodes::new(What::Memory("tails".into())),
        }
    }

    #[inline]
    pub fn note_commit(&mut self, began: Moment, written: Moment, now: Moment) {
        self.commits.note(began, now, || What::Commit { write_us: micros(written - began) });
    }
}

impl Engine {
    /// Call it after a poll.
    #[inline]
    pub(super) fn record_episodes(&mut self, now: Moment) {
        let lacks_pages = self.is_congested && !self.memory.admits_appends(&self.cache);
        self.recorder.congestion.follow(lacks_pages, now);
        self.recorder.pacing.follow(!self.commit_interval().is_zero(), now);
        self.recorder.checkpoints.follow(self.checkpointer.is_running(), now);
    }

    pub fn note_election(&mut self, log: LogId, leader: NodeId, since: Moment, now: Moment) {
        let topic = self.replicas.get(log).map_or("", |it| &it.spec().topic);
        let is_alike =
            |it: &What| matches!(it, What::Election { topic: other, .. } if **other == *topic);
        self.recorder
            .elections
            .offer(since, now, 1, is_alike, || What::Election { leader, topic: topic.into() });
    }

    pub fn copy_events(&self, since_us: i64, now: Moment, out: &mut Vec<Event>) {
        let Recorder { commits, elections, checkpoints, congestion, pacing } = &self.recorder;
        commits.copy_to(since_us, out);
        elections.copy_to(since_us, out);
        checkpoints.copy_to(since_us, now, out);
        congestion.copy_to(since_us, now, out);
        pacing.copy_to(since_us, now, out);
    }

    pub fn event_bytes(&self) -> usize {
        let Recorder { commits, elections, checkpoints, congestion, pacing } = &self.recorder;
        commits.memory_bytes()
            + elections.memory_bytes()
            + checkpoints.memory_bytes()
            + congestion.memory_bytes()
            + pacing.memory_bytes()
    }
}
