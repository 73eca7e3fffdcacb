//! Decides what goes wrong, and when. Faults overlap, and last through restarts.
//!
//! It counts in events of the machine, so a fault is most likely where most is going on.

use std::io::ErrorKind;
use std::time::Duration;

use super::context::TrialContext;
use super::fault::Fault;
use crate::base::time::Moment;
use crate::io::sim::{Health, Syncfs, World};
use crate::simulation::broker::Broker;

/// Jumps stay so far within the day for which an idempotent producer is remembered.
const MAX_SKEW_MS: i64 = 6 * 3_600_000;

#[derive(Default)]
pub struct Nemesis {
    pub ticks: u64,
    next_tick: u64,
    next_fault: Option<Fault>,
    /// Each ends at a tick or a moment, whichever is first.
    lasting: Vec<(Fault, u64, Moment)>,
    pub begun: Vec<Fault>,
}

impl Nemesis {
    /// Returns a fault that has just begun. One that ends the broker is left to the caller.
    pub fn tick(&mut self, context: &TrialContext, broker: &mut Broker) -> Option<Fault> {
        self.ticks += 1;
        let now = context.now();
        let ended =
            self.lasting.extract_if(.., |&mut (_, tick, at)| tick <= self.ticks || at <= now);
        ended.for_each(|(fault, ..)| end(fault, &context.world));
        if self.ticks < self.next_tick {
            return None;
        }
        let fault =
            self.next_fault.take().unwrap_or_else(|| context.pick(&context.scenario.faults));
        let length = Duration::from_millis(1 << context.within(3..16));
        // A fault often brings the machine down with it, before anything has recovered.
        self.next_fault = context.one_in(5).then(|| context.pick(&[Fault::PowerCut, Fault::Kill]));
        let mean_ticks =
            if self.next_fault.is_some() { 100 } else { context.scenario.ticks_between_faults };
        self.next_tick = self.ticks + context.within(0..2 * mean_ticks);
        self.inflict(fault, length, context, broker);
        Some(fault)
    }

    pub fn inflict(
        &mut self,
        fault: Fault,
        length: Duration,
        context: &TrialContext,
        broker: &mut Broker,
    ) {
        tracing::debug!("{fault:?} for up to {length:?}");
        let until = context.now() + length;
        begin(fault, until, context, broker);
        self.lasting.push((fault, self.ticks + context.within(10..1500), until));
        self.begun.push(fault);
    }

    pub fn end_all_faults(&mut self, context: &TrialContext) {
        self.lasting.drain(..).for_each(|(fault, ..)| end(fault, &context.world));
    }
}

pub fn begin(fault: Fault, until: Moment, context: &TrialContext, broker: &mut Broker) {
    context.note_peak_clock();
    let machine = broker.world.clone();
    let mut world = machine.state();
    match fault {
        Fault::PowerCut | Fault::Kill | Fault::Stop => {}
        Fault::Disk(io_fault) => {
            world.faults.io_fault = Some((io_fault, context.pick(&[1, 5, 40])))
        }
        Fault::FullDisk => {
            let used_bytes = world.disk.used_bytes("/".as_ref());
            world.disk.capacity_bytes = Some(used_bytes + context.within(0..100_000) - 20_000);
            world.disk.copies_on_write = context.one_in(2);
        }
        Fault::UnreliableSyncfs => {
            world.disk.syncfs = context.pick(&[Syncfs::SyncsNothing, Syncfs::ReportsOthersErrors]);
        }
        Fault::StalledDisk => world.disk_is_busy = true,
        Fault::StalledFiles => {
            // The first driver was that of start-up.
            world.faults.stalled_driver = Some(context.within(1..=broker.asleep_until.len()));
        }
        Fault::Delays => world.faults.delay_odds = Some(context.pick(&[4, 30])),
        Fault::StalledThread => {
            let thread = context.within(0..broker.asleep_until.len());
            broker.asleep_until[thread] = until;
        }
        Fault::StalledProcess => broker.asleep_until.fill(until),
        Fault::DroppedConnections => world.network.break_some(&mut context.random()),
        Fault::BucketOutage => {
            let outages = [
                Health::Failing(ErrorKind::TimedOut),
                Health::Flaky(3),
                Health::Flaky(12),
                Health::Silent,
            ];
            world.bucket.health = context.pick(&outages);
        }
        Fault::ClockJump => {
            let jump_ms = context.pick(&[-1, 1]) << context.within(8..23);
            world.clock_skew_ms = (world.clock_skew_ms + jump_ms).clamp(-MAX_SKEW_MS, MAX_SKEW_MS);
            drop(world);
            context.note_clock();
        }
        Fault::Lull => context.lull_until.set(until),
    }
}

pub fn end(fault: Fault, world: &World) {
    let mut world = world.state();
    match fault {
        Fault::Disk(_) => world.faults.io_fault = None,
        Fault::FullDisk => world.disk.capacity_bytes = None,
        Fault::UnreliableSyncfs => world.disk.syncfs = Syncfs::Works,
        Fault::StalledDisk => world.disk_is_busy = false,
        Fault::StalledFiles => world.faults.stalled_driver = None,
        Fault::Delays => world.faults.delay_odds = None,
        Fault::BucketOutage => world.bucket.health = Health::Good,
        _ => {}
    }
}
