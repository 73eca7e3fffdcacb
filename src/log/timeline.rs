//! Times a log's batches through the stages of their commit. It only looks on.

use std::collections::VecDeque;

use super::commit::Commit;
use crate::base::position::LogPosition;
use crate::base::stages::{Stage, Stages};
use crate::base::tally::Times;
use crate::base::time::Moment;

/// Batches that arrived in one turn, and so move together.
struct Group {
    end: LogPosition,
    batches: u64,
    arrived: Moment,
    /// When they entered their current stage.
    since: Moment,
}

#[derive(Default)]
pub struct Timeline {
    groups: VecDeque<Group>,
    /// How many of the groups have left the queue stage, and how many the write stage.
    passed: [usize; 2],
}

impl Timeline {
    pub fn arrive(&mut self, end: LogPosition, arrived: Moment) {
        let is_queued = self.groups.len() > self.passed[0];
        match self.groups.back_mut() {
            Some(last) if is_queued && last.since == arrived => {
                (last.end, last.batches) = (end, last.batches + 1)
            }
            _ => self.groups.push_back(Group { end, batches: 1, arrived, since: arrived }),
        }
    }

    pub fn shrink(&mut self) {
        self.groups.shrink_to_fit();
    }

    /// `whole` gets the time of all three stages together.
    pub fn observe(
        &mut self,
        commit: &Commit,
        stages: &mut Stages,
        whole: &mut Times,
        now: Moment,
    ) {
        let reached = [
            (Stage::Queue, commit.started.max(commit.written())),
            (Stage::Write, commit.written()),
        ];
        for ((stage, reached), passed) in reached.into_iter().zip(&mut self.passed) {
            for group in self.groups.range_mut(*passed..).take_while(|group| group.end <= reached) {
                stages.record(stage, now - std::mem::replace(&mut group.since, now), group.batches);
                *passed += 1;
            }
        }
        while let Some(group) = self.groups.pop_front_if(|group| group.end <= commit.durable()) {
            stages.record(Stage::Sync, now - group.since, group.batches);
            whole.record(now - group.arrived, group.batches);
            self.passed = self.passed.map(|passed| passed - 1);
        }
    }
}
