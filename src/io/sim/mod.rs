//! The simulator: a disk, a network, a bucket and a clock that one seed controls.
//!
//! Nothing happens by itself. A test calls [`World::step`] to complete one operation, chosen at
//! random among those that can complete, and [`World::crash`] to end the process or cut the power.

mod bucket;
mod device;
mod disk;
mod faults;
mod network;

use std::cell::{RefCell, RefMut};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub use self::bucket::{Bucket, Health};
pub use self::device::Device;
pub use self::disk::{Disk, Syncfs};
pub use self::faults::{Faults, IoFault};
pub use self::network::{LISTENER, Network};
use super::{Completion, FileOp, Io, Op, Socket, Token, has_ended};
use crate::base::time::{Moment, Now};

const STEP: Duration = Duration::from_micros(20);
/// With a [`Device`], nearly all time is that device's.
const TIMED_STEP: Duration = Duration::from_micros(1);
pub const START_UNIX_MS: i64 = 1_700_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// `kill -9`: the device keeps what it was given, synced or not.
    Kill,
    /// Unsynced writes are kept, dropped or torn, each by itself.
    PowerCut,
}

#[derive(Clone)]
pub struct World(Rc<RefCell<State>>);

pub struct State {
    pub disk: Disk,
    /// Without one, any operation may complete at once.
    pub device: Option<Device>,
    pub network: Network,
    pub bucket: Bucket,
    /// A cluster's bucket. Of the machine's own, only whether it is given and its health then count.
    pub shared_bucket: Option<Rc<RefCell<Bucket>>>,
    pub faults: Faults,
    pub random: SmallRng,
    pub now: Moment,
    /// How far the wall clock has been set.
    pub clock_skew_ms: i64,
    /// No disk operation completes while this is set.
    pub disk_is_busy: bool,
    /// Operations on the disk and the bucket that have completed.
    pub disk_steps: u64,
    /// The machine stops when `disk_steps` gets here; all then fails until [`World::crash`].
    pub stop_at: Option<u64>,
    in_flight: Vec<Pending>,
    /// For each driver.
    completed: Vec<Vec<Completion>>,
}

struct Pending {
    driver: usize,
    token: Token,
    op: Op,
    /// A sync covers only the changes made before it was submitted.
    changes_before: u64,
    not_before: Moment,
}

impl World {
    pub fn new(seed: u64) -> Self {
        Self(Rc::new(RefCell::new(State {
            disk: Disk::default(),
            device: None,
            network: Network::default(),
            bucket: Bucket::default(),
            shared_bucket: None,
            random: SmallRng::seed_from_u64(seed),
            faults: Faults::default(),
            now: Moment::default(),
            clock_skew_ms: 0,
            disk_is_busy: false,
            disk_steps: 0,
            stop_at: None,
            in_flight: Vec::new(),
            completed: Vec::new(),
        })))
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    /// A driver whose `wait` never blocks, for a shard that the test turns.
    pub fn driver(&self) -> Sim {
        let mut state = self.state();
        state.completed.push(Vec::new());
        Sim { world: self.clone(), driver: state.completed.len() - 1, steps_itself: false }
    }

    /// A driver whose `wait` moves the world on, for code that runs alone.
    pub fn solo_driver(&self) -> Sim {
        Sim { steps_itself: true, ..self.driver() }
    }

    pub fn unix_ms(&self) -> i64 {
        let state = self.state();
        START_UNIX_MS + state.clock_skew_ms + (state.now - Moment::default()).as_millis() as i64
    }

    pub fn has_stopped(&self) -> bool {
        self.state().has_stopped()
    }

    /// Lets time pass while nothing can complete: until `deadline`, or until something can.
    pub fn idle_until(&self, deadline: Moment) {
        let until = self.next_delayed().map_or(deadline, |it| it.min(deadline));
        let state = &mut *self.state();
        state.now = until.max(state.now);
    }

    /// When the next operation that has been put off may complete.
    pub fn next_delayed(&self) -> Option<Moment> {
        let state = self.state();
        state.in_flight.iter().map(|it| it.not_before).filter(|&it| it > state.now).min()
    }

    /// Completes one operation, or puts it off. Returns false if none can complete.
    pub fn step(&self) -> bool {
        let state = &mut *self.state();
        let ready = |pending: &Pending| match &pending.op {
            _ if pending.not_before > state.now => false,
            Op::Socket(socket, op) => state.network.is_ready(*socket, op),
            Op::File(..) | Op::Path(..) => {
                !state.disk_is_busy && state.faults.stalled_driver != Some(pending.driver)
            }
            Op::Object(.., lease) => state.bucket.health != Health::Silent || has_ended(lease),
        };
        let choices = state.in_flight.iter().filter(|pending| ready(pending)).count();
        if choices == 0 {
            return false;
        }
        let choice = state.random.random_range(0..choices);
        let chosen = (0..state.in_flight.len()).filter(|&i| ready(&state.in_flight[i])).nth(choice);
        let chosen = chosen.unwrap();
        if let Some(delay) = state.faults.delay(&mut state.random) {
            state.in_flight[chosen].not_before = state.now + delay;
            return true;
        }
        let Pending { driver, token, mut op, changes_before, .. } = state.in_flight.remove(chosen);
        let injected_error = state.faults.inject(&op, &mut state.disk, &mut state.random);
        let result = match &mut op {
            _ if state.has_stopped() => Err(io::Error::other("the machine has stopped")),
            _ if let Some(error) = injected_error => Err(error),
            Op::Socket(socket, op) => state.network.perform(*socket, op, &mut state.random),
            Op::File(file, op) => state.disk.perform_on_file(*file, op, changes_before),
            Op::Path(path, op) => state.disk.perform_on_path(path, op, changes_before),
            Op::Object(.., lease) if has_ended(lease) => Err(io::ErrorKind::Interrupted.into()),
            Op::Object(key, op, _) if let Some(shared) = &state.shared_bucket => {
                shared.borrow_mut().health = state.bucket.health;
                shared.borrow_mut().perform(key, op, &mut state.random)
            }
            Op::Object(key, op, _) => state.bucket.perform(key, op, &mut state.random),
        };
        state.disk_steps += u64::from(!matches!(op, Op::Socket(..) | Op::File(_, FileOp::Close)));
        state.now = state.now + if state.device.is_some() { TIMED_STEP } else { STEP };
        state.completed[driver].push(Completion { token, op, result });
        true
    }

    /// Ends the process. Its drivers must not be used again.
    pub fn crash(&self, crash: Crash) {
        let state = &mut *self.state();
        for pending in std::mem::take(&mut state.in_flight) {
            if let Op::File(file, FileOp::Write { at, from } | FileOp::DurableWrite { at, from }) =
                pending.op
            {
                state.disk.interrupt_write(file, at, &from, &mut state.random);
            }
        }
        state.disk.close_all();
        if crash == Crash::PowerCut {
            state.disk.cut_power(&mut state.random);
        }
        state.network = Network::default();
        state.completed.clear();
        state.stop_at = None;
    }
}

impl State {
    fn has_stopped(&self) -> bool {
        self.stop_at.is_some_and(|step| self.disk_steps >= step)
    }
}

pub struct Sim {
    world: World,
    driver: usize,
    steps_itself: bool,
}

impl Io for Sim {
    fn submit(&mut self, token: Token, op: Op) {
        let state = &mut *self.world.state();
        let changes_before = state.disk.changes();
        let not_before = match (&op, &mut state.device) {
            (Op::File(_, op), Some(device)) => device.serve(op, state.now, &mut state.random),
            _ => state.now,
        };
        state.in_flight.push(Pending {
            driver: self.driver,
            token,
            op,
            changes_before,
            not_before,
        });
    }

    fn wait(&mut self, deadline: Option<Moment>, completions: &mut Vec<Completion>) {
        if self.steps_itself && !self.world.step() {
            let second_later = self.world.state().now + Duration::from_secs(1);
            self.world.idle_until(deadline.unwrap_or(second_later));
        }
        completions.append(&mut self.world.state().completed[self.driver]);
    }

    fn sleep(&mut self, deadline: Moment, completions: &mut Vec<Completion>) {
        self.wait(Some(deadline), completions);
    }

    fn coarse_moment(&self) -> Moment {
        self.world.state().now
    }

    fn now(&self) -> Now {
        let moment = self.world.state().now;
        Now { moment, unix_ms: self.world.unix_ms() }
    }

    fn unacknowledged_bytes(&self, socket: Socket) -> usize {
        self.world.state().network.received(socket).len()
    }

    fn peer(&self, _: Socket) -> Option<IpAddr> {
        Some(Ipv4Addr::LOCALHOST.into())
    }

    /// Tests turn every shard after every step, so nobody needs waking.
    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}
