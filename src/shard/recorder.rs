//! A shard's side of the flight recorder: it watches the loop, and copies the events of all its parts.

use super::Shard;
use super::stalls::StallWatch;
use crate::base::time::Moment;
use crate::net::Protocol;
use crate::trace::{Episodes, Owner, Part, Profile, Trace, What};

pub struct Recorder {
    /// `None` in an embedded store, and in the simulator.
    pub stalls: Option<StallWatch>,
    pub parts: Profile<Part>,
    maintenance: Episodes,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            stalls: None,
            parts: Profile::default(),
            maintenance: Episodes::new(What::Maintenance),
        }
    }
}

impl<P: Protocol> Shard<P> {
    #[inline]
    pub(super) fn record_turn(&mut self, began: Moment, now: Moment) {
        let Self {
            recorder: Recorder { stalls: Some(stalls), parts, maintenance },
            processor,
            engine,
            ..
        } = self
        else {
            return;
        };
        maintenance.follow(self.maintenance.has_jobs(), now);
        let commits = [&engine.tally.journal, &engine.tally.direct].map(|it| it.sizes.sum_bytes());
        let progress = commits[0]
            .wrapping_add(commits[1])
            .wrapping_add(processor.recorder().next_sample().micros() as u64);
        stalls.on_turn(began, now, progress, |owners| {
            parts.drain().for_each(|(part, time)| owners.charge(Owner::Part(part), time));
            processor
                .profile()
                .drain()
                .for_each(|(client, time)| owners.charge(Owner::Client(client), time));
        });
    }

    /// The events that have ended at `since_us` or later.
    pub(super) fn trace(&mut self, since_us: i64, now: Moment) -> Trace {
        let mut events = Vec::new();
        self.processor.recorder().copy_events(since_us, &mut events);
        self.engine.copy_events(since_us, now, &mut events);
        self.recorder.maintenance.copy_to(since_us, now, &mut events);
        self.recorder.stalls.iter_mut().for_each(|it| it.copy_events(since_us, &mut events));
        events.iter_mut().for_each(|it| it.shard = self.id.0);
        let (node, usual_us) = (self.catalog.own_node().0, self.processor.recorder().usual_us());
        Trace { node, now_us: now.micros(), usual_us, events }
    }

    pub(super) fn event_bytes(&self) -> usize {
        self.processor.recorder().memory_bytes()
            + self.engine.event_bytes()
            + self.recorder.maintenance.memory_bytes()
            + self.recorder.stalls.as_ref().map_or(0, StallWatch::memory_bytes)
    }
}
