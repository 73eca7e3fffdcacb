//! Decides what goes wrong, and when. Faults overlap, and last through restarts.
//!
//! It counts in events of the machine, so a fault is most likely where most is going on.

use std::io::ErrorKind;
use std::time::Duration;

use super::fault::Fault;
use super::scene::Scene;
use crate::base::time::Moment;
use crate::io::sim::{Health, Syncfs};
use crate::simulation::broker::Broker;

/// Jumps stay so far within the day for which an idempotent producer is remembered.
const MAX_SKEW_MS: i64 = 6 * 3_600_000;

#[derive(Default)]
pub struct Nemesis {
    pub ticks: u64,
    next_tick: u64,
    sequel: Option<Fault>,
    /// Each ends at a tick or a moment, whichever is first.
    lasting: Vec<(Fault, u64, Moment)>,
    pub begun: Vec<Fault>,
}

impl Nemesis {
    /// Returns a fault that has just begun. One that ends the broker is left to the caller.
    pub fn tick(&mut self, scene: &Scene, broker: &mut Broker) -> Option<Fault> {
        self.ticks += 1;
        let now = scene.now();
        let ended =
            self.lasting.extract_if(.., |&mut (_, tick, at)| tick <= self.ticks || at <= now);
        ended.for_each(|(fault, ..)| end(fault, scene));
        if self.ticks < self.next_tick {
            return None;
        }
        let fault = self.sequel.take().unwrap_or_else(|| scene.pick(&scene.scenario.faults));
        let length = Duration::from_millis(1 << scene.within(3..16));
        // A fault often brings the machine down with it, before anything has recovered.
        self.sequel = scene.one_in(5).then(|| scene.pick(&[Fault::PowerCut, Fault::Kill]));
        let mean_ticks =
            if self.sequel.is_some() { 100 } else { scene.scenario.ticks_between_faults };
        self.next_tick = self.ticks + scene.within(0..2 * mean_ticks);
        tracing::debug!("{fault:?} for up to {length:?}");
        begin(fault, now + length, scene, broker);
        self.lasting.push((fault, self.ticks + scene.within(10..1500), now + length));
        self.begun.push(fault);
        Some(fault)
    }

    pub fn relent(&mut self, scene: &Scene) {
        self.lasting.drain(..).for_each(|(fault, ..)| end(fault, scene));
    }
}

fn begin(fault: Fault, until: Moment, scene: &Scene, broker: &mut Broker) {
    scene.peak_unix_ms.set(scene.peak_unix_ms.get().max(scene.world.unix_ms()));
    let mut world = scene.world.state();
    match fault {
        Fault::PowerCut | Fault::Kill | Fault::Stop => {}
        Fault::Disk(trouble) => world.weather.trouble = Some((trouble, scene.pick(&[1, 5, 40]))),
        Fault::FullDisk => {
            let used_bytes = world.disk.used_bytes("/".as_ref());
            world.disk.capacity_bytes = Some(used_bytes + scene.within(0..100_000) - 20_000);
            world.disk.copies_on_write = scene.one_in(2);
        }
        Fault::UnreliableSyncfs => {
            world.disk.syncfs = scene.pick(&[Syncfs::SyncsNothing, Syncfs::ReportsOthersErrors]);
        }
        Fault::StalledDisk => world.disk_is_busy = true,
        Fault::StalledFiles => {
            // The first driver was that of start-up.
            world.weather.stalled_driver = Some(scene.within(1..=broker.asleep_until.len()));
        }
        Fault::Delays => world.weather.delay_odds = Some(scene.pick(&[4, 30])),
        Fault::StalledThread => {
            let thread = scene.within(0..broker.asleep_until.len());
            broker.asleep_until[thread] = until;
        }
        Fault::StalledProcess => broker.asleep_until.fill(until),
        Fault::DroppedConnections => world.network.break_some(&mut scene.random()),
        Fault::BucketOutage => {
            let outages = [
                Health::Failing(ErrorKind::TimedOut),
                Health::Flaky(3),
                Health::Flaky(12),
                Health::Silent,
            ];
            world.bucket.health = scene.pick(&outages);
        }
        Fault::ClockJump => {
            let jump_ms = scene.pick(&[-1, 1]) << scene.within(8..23);
            world.clock_skew_ms = (world.clock_skew_ms + jump_ms).clamp(-MAX_SKEW_MS, MAX_SKEW_MS);
            drop(world);
            scene.note_clock();
        }
        Fault::Lull => scene.lull_until.set(until),
    }
}

fn end(fault: Fault, scene: &Scene) {
    let mut world = scene.world.state();
    match fault {
        Fault::Disk(_) => world.weather.trouble = None,
        Fault::FullDisk => world.disk.capacity_bytes = None,
        Fault::UnreliableSyncfs => world.disk.syncfs = Syncfs::Works,
        Fault::StalledDisk => world.disk_is_busy = false,
        Fault::StalledFiles => world.weather.stalled_driver = None,
        Fault::Delays => world.weather.delay_odds = None,
        Fault::BucketOutage => world.bucket.health = Health::Good,
        _ => {}
    }
}
