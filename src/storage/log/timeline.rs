//! Times a log's batches through the stages of their commit. It changes nothing else.
//!
//! A durable write ends two stages at once. All of its time counts as the sync's.

use std::collections::VecDeque;

use super::progress::Progress;
use crate::base::position::LogPosition;
use crate::base::stages::{Stage, Stages};
use crate::base::tally::Times;
use crate::base::time::Moment;
use crate::trace::AppendPath;

const STAGES: [Stage; 3] = [Stage::Queue, Stage::Write, Stage::Sync];

/// Batches that arrived in one turn, and so move together.
struct TimedAppends {
    end: LogPosition,
    batches: u64,
    arrived: Moment,
    admitted: Moment,
    /// When they left each stage that they have passed.
    left: [Moment; STAGES.len()],
}

#[derive(Default)]
pub struct Timeline {
    cohorts: VecDeque<TimedAppends>,
    /// How many of the cohorts have left each stage.
    passed: [u32; STAGES.len()],
}

impl Timeline {
    pub fn arrive(&mut self, end: LogPosition, arrived: Moment, admitted: Moment) {
        let is_queued = self.cohorts.len() > self.passed[0] as usize;
        match self.cohorts.back_mut() {
            Some(last) if is_queued && (last.arrived, last.admitted) == (arrived, admitted) => {
                (last.end, last.batches) = (end, last.batches + 1)
            }
            _ => self.cohorts.push_back(TimedAppends {
                end,
                batches: 1,
                arrived,
                admitted,
                left: Default::default(),
            }),
        }
    }

    pub fn shrink(&mut self) {
        self.cohorts.shrink_to_fit();
    }

    /// `whole` gets the time of all three stages together. Batches from `awaited` on have yet to be acknowledged.
    pub fn observe(
        &mut self,
        progress: &Progress,
        awaited: Option<LogPosition>,
        stages: &mut Stages,
        whole: &mut Times,
        now: Moment,
    ) {
        let reached =
            [progress.started.max(progress.written()), progress.written(), progress.synced()];
        for (number, (stage, passed)) in STAGES.into_iter().zip(&mut self.passed).enumerate() {
            for cohort in self
                .cohorts
                .range_mut(*passed as usize..)
                .take_while(|it| it.end <= reached[number])
            {
                let entered = number.checked_sub(1).map_or(cohort.arrived, |it| cohort.left[it]);
                let is_durable_write = stage == Stage::Write && cohort.end <= progress.synced();
                let left = if is_durable_write { entered } else { now };
                stages.record(stage, left - entered, cohort.batches);
                if stage == Stage::Sync {
                    whole.record(now - cohort.arrived, cohort.batches);
                }
                cohort.left[number] = left;
                *passed += 1;
            }
        }
        let is_answered = |it: &mut TimedAppends| awaited.is_none_or(|awaited| it.end < awaited);
        while self.passed[2] > 0 && self.cohorts.pop_front_if(is_answered).is_some() {
            self.passed = self.passed.map(|passed| passed - 1);
        }
    }

    /// The path of the batch with this end, if it is acknowledged `now`, and the end of the last batch that shares it.
    pub fn path(
        &self,
        end: LogPosition,
        progress: &Progress,
        now: Moment,
    ) -> Option<(AppendPath, LogPosition)> {
        let number = self.cohorts.partition_point(|it| it.end < end);
        let cohort = self.cohorts.get(number)?;
        let left = |stage: usize| {
            if number < self.passed[stage] as usize { cohort.left[stage] } else { now }
        };
        let is_durable_write = number >= self.passed[1] as usize && cohort.end <= progress.synced();
        let written = left(if is_durable_write { 0 } else { 1 });
        Some((
            AppendPath::new(cohort.arrived, [cohort.admitted, left(0), written, left(2), now]),
            cohort.end,
        ))
    }
}
