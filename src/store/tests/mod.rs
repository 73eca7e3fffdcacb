//! The store in the simulator. A blocking call turns the machine until it has its answer.

mod faults;
mod model;
mod space;
mod visibility;
mod workload;

use std::time::Duration;

use super::service::{NoWire, Tuning, embed};
use super::simulated::MACHINE;
use super::{Error, Result, Store};
use crate::base::limits::Limits;
use crate::base::units::KIB;
use crate::io::sim::{Crash, World};
use crate::shard::simulation::{Machine, new_world, tiny_limits};

const SEGMENT_BYTES: usize = 8 * KIB;

fn open(world: &World, shards: usize) -> Result<Store> {
    open_with_segments(world, shards, SEGMENT_BYTES)
}

pub fn open_with_segments(world: &World, shards: usize, segment_bytes: usize) -> Result<Store> {
    let limits = Limits { disk_reserve_bytes: 1024 * KIB as u64, ..tiny_limits() };
    let (segment_bytes, unsaved_bytes) = (segment_bytes as u64, 2 * KIB as u64);
    let tuning = Tuning { segment_bytes, unsaved_bytes, transaction_bytes: 64 * KIB };
    let started = Machine::start(
        world,
        shards,
        limits,
        None,
        |_, _| NoWire,
        |waker, board| embed(waker, board, tuning),
    );
    let (machine, link) = match started {
        Err(_) if world.has_stopped() => return Err(Error::Closed),
        started => started.map_err(Error::storage)?,
    };
    MACHINE.set(Some(machine));
    Store::start(link, None)
}

fn start() -> (World, Store) {
    let world = new_world(1);
    let store = open(&world, 1).unwrap();
    (world, store)
}

pub fn idle(duration: Duration) {
    MACHINE.set(MACHINE.take().and_then(|mut machine| machine.idle(duration).then_some(machine)));
}

/// Returns false if the machine stops first.
pub fn close(store: Store) -> bool {
    store.close().unwrap();
    MACHINE.take().is_some_and(|mut machine| machine.run_until(Machine::has_ended))
}

fn crash(world: &World, crash: Crash) {
    MACHINE.take();
    world.crash(crash);
}

fn stop_after(world: &World, steps: u64) {
    let mut state = world.state();
    state.stop_at = Some(state.disk_steps + steps);
}
