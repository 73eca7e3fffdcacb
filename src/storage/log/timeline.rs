//! Times a log's batches through the stages of their commit. It changes nothing else.

use std::collections::VecDeque;

use super::progress::Progress;
use crate::base::position::LogPosition;
use crate::base::stages::{Stage, Stages};
use crate::base::tally::Times;
use crate::base::time::Moment;

/// Batches that arrived in one turn, and so move together.
struct TimedAppends {
    end: LogPosition,
    batches: u64,
    arrived: Moment,
    /// When they entered their current stage.
    since: Moment,
}

#[derive(Default)]
pub struct Timeline {
    cohorts: VecDeque<TimedAppends>,
    /// How many of the cohorts have left the queue stage, and how many the write stage.
    passed: [usize; 2],
}

impl Timeline {
    pub fn arrive(&mut self, end: LogPosition, arrived: Moment) {
        let is_queued = self.cohorts.len() > self.passed[0];
        match self.cohorts.back_mut() {
            Some(last) if is_queued && last.since == arrived => {
                (last.end, last.batches) = (end, last.batches + 1)
            }
            _ => self.cohorts.push_back(TimedAppends { end, batches: 1, arrived, since: arrived }),
        }
    }

    pub fn shrink(&mut self) {
        self.cohorts.shrink_to_fit();
    }

    /// `whole` gets the time of all three stages together.
    pub fn observe(
        &mut self,
        progress: &Progress,
        stages: &mut Stages,
        whole: &mut Times,
        now: Moment,
    ) {
        let reached = [
            (Stage::Queue, progress.started.max(progress.written())),
            (Stage::Write, progress.written()),
        ];
        for ((stage, reached), passed) in reached.into_iter().zip(&mut self.passed) {
            for cohort in
                self.cohorts.range_mut(*passed..).take_while(|cohort| cohort.end <= reached)
            {
                stages.record(
                    stage,
                    now - std::mem::replace(&mut cohort.since, now),
                    cohort.batches,
                );
                *passed += 1;
            }
        }
        while let Some(cohort) = self.cohorts.pop_front_if(|cohort| cohort.end <= progress.synced())
        {
            stages.record(Stage::Sync, now - cohort.since, cohort.batches);
            whole.record(now - cohort.arrived, cohort.batches);
            self.passed = self.passed.map(|passed| passed - 1);
        }
    }
}
