//! Shards and a maintenance worker that a test turns, each only when the real one would have woken.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::task::{Wake, Waker};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::mailbox::ShardControl;
use super::{Plan, ServiceFactory, Shard, boot};
use crate::auth::{Policy, Principal};
use crate::base::budget::Usage;
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::base::units::{KIB, MIB};
use crate::base::work::DECOMPRESSED_BYTES;
use crate::cluster::{Arrival, Dial, Settings, Transport};
use crate::format::access::Change;
use crate::format::layout::Layout;
use crate::io::sim::{LISTENER, Sim, World};
use crate::io::{Blocking, Io, PathOp, allocations};
use crate::job::{JobQueue, MaintenanceWorker};
use crate::mail::Client;
use crate::meta::Catalog;
use crate::net::{Ports, Protocol};
use crate::storage::recovery::{Finding, RecoveryError};

/// No test takes this long, so a machine that gets here is stuck.
const MAX_IDLE: Duration = Duration::from_secs(600);

pub const TIER_URL: &str = "s3://simulated/";

/// So small that a few hundred kilobytes lap the journal, evict pages and close files.
pub fn tiny_limits() -> Limits {
    Limits {
        pool_bytes: 512 * KIB,
        tail_bytes: 96 * KIB,
        reply_bytes: 192 * KIB,
        load_bytes: 128 * KIB,
        remote_bytes: 128 * KIB,
        request_bytes: 128 * KIB,
        log_bytes: 8 * KIB,
        sort_bytes: 4 * KIB,
        key_bytes: 64 * KIB,
        keys_per_file: 400,
        ahead_bytes: 128 * KIB,
        open_files: 5,
        journal_bytes: 64 * KIB,
        round_bytes: 16 * KIB,
        direct_bytes: 8 * KIB,
        single_syncs: 2,
        metadata_trim_records: 8,
        ..Limits::new(16 * MIB, 1024)
    }
}

pub fn layout() -> Layout {
    Layout::new("/data")
}

pub fn new_world(seed: u64) -> World {
    let world = World::new(seed);
    let mut driver = world.solo_driver();
    let io = Blocking::new(&mut driver);
    io.path(layout().root(), PathOp::MakeDirectory).unwrap();
    io.path("/".as_ref(), PathOp::SyncDirectory).unwrap();
    world
}

/// Calls `attempt` with 0, 1, 2, … until it says that the crash came too late to interrupt
/// anything. Returns how many steps that took.
pub fn at_every_step(attempt: impl Fn(u64) -> Result<bool, String>) -> Result<u64, String> {
    let mut step = 0;
    loop {
        let result = catch_unwind(AssertUnwindSafe(|| attempt(step))).unwrap_or_else(|panic| {
            eprintln!("at step {step}");
            resume_unwind(panic)
        });
        if result.map_err(|fault| format!("at step {step}: {fault}"))? {
            return Ok(step);
        }
        step += 1;
    }
}

/// `KEELMQ_SEED` tries other orders of events than the one that always runs.
pub fn seed() -> u64 {
    let seed = std::env::var("KEELMQ_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("KEELMQ_SEED={seed}");
    seed
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// What a turn has really done, as opposed to the estimates by which it limits itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct TurnLoad {
    pub allocations: u64,
    pub decompressed_bytes: usize,
}

pub struct Machine<P: Protocol> {
    pub world: World,
    pub findings: Vec<Finding>,
    /// For each shard, how many turns it has taken.
    pub turns: Vec<u64>,
    /// Made during those turns.
    pub allocations: u64,
    /// The most of each that one turn has done.
    pub heaviest_turn: TurnLoad,
    /// For each shard and then the maintenance worker, until when it gets no CPU.
    pub asleep_until: Vec<Moment>,
    shards: Vec<(Shard<P>, Sim, Arc<Flag>)>,
    /// For each shard, as of its last turn.
    deadlines: Vec<Option<Moment>>,
    maintenance: (MaintenanceWorker, Sim, Arc<Flag>),
    control: Arc<ShardControl>,
    /// For each shard of a cluster's member.
    arrivals: Vec<Sender<Arrival>>,
}

impl<P: Protocol> Machine<P> {
    /// It has a tier if the world has a bucket for it. `protocol` is given the cluster's id, and `embed`
    /// the first shard's waker. A member of a cluster has `peers`, with the channel that takes its dials.
    pub fn start<T>(
        world: &World,
        shards: usize,
        limits: Limits,
        peers: Option<(Settings, Sender<Dial>)>,
        protocol: impl Fn(Uuid, &Plan) -> P,
        embed: impl FnOnce(Waker, Arc<ShardControl>) -> (T, ServiceFactory),
    ) -> Result<(Self, T), RecoveryError> {
        let url = world.state().bucket.is_given.then_some(TIER_URL);
        let random = StdRng::seed_from_u64(world.state().random.random());
        let mut booted = boot(
            &Blocking::new(&mut world.solo_driver()),
            &layout(),
            super::ServeOptions { tier_url: url, has_peers: peers.is_some(), ..Default::default() },
            shards,
            limits,
            random,
        )?;
        let (turns, asleep_until) = (vec![0; shards], vec![Moment::default(); shards + 1]);
        let deadlines = vec![None; shards];
        let flags: Vec<_> = (0..shards).map(|_| Arc::new(Flag(true.into()))).collect();
        let (control, mailboxes) =
            ShardControl::connect(flags.iter().cloned().map(Waker::from).collect());
        let (client_end, factory) = embed(Arc::clone(&flags[0]).into(), Arc::clone(&control));
        booted.plans[0].service = Some(factory);
        let (ports, _) = Ports::new(vec![(0, LISTENER)], Policy::Open, None, Waker::noop().clone());
        booted.plans[0].ports = Some(ports);
        let mut arrivals = Vec::new();
        for (plan, (settings, dials)) in booted.plans.iter_mut().zip(peers.iter().cycle().cloned())
        {
            let (sender, receiver) = mpsc::channel();
            arrivals.push(sender);
            let dial = Box::new(move |dial| _ = dials.send(dial));
            plan.peers = Some((settings, Transport { dial, arrivals: receiver }));
        }
        let notifier = Arc::new(Flag(false.into()));
        let (job_queue, jobs) = JobQueue::new(Arc::clone(&notifier).into());
        let maintenance = (
            MaintenanceWorker::new(jobs, booted.plans[0].layout.clone(), limits),
            world.driver(),
            notifier,
        );
        let shards = (booted.plans.into_iter().zip(mailboxes).zip(flags))
            .map(|((plan, mailbox), flag)| {
                let (io, protocol) = (world.driver(), protocol(booted.cluster, &plan));
                let job_sender = job_queue.job_sender(Arc::clone(&flag).into());
                (Shard::new(plan, mailbox, job_sender, protocol, io.now().moment), io, flag)
            })
            .collect();
        Ok((
            Self {
                world: world.clone(),
                findings: booted.findings,
                turns,
                allocations: 0,
                heaviest_turn: TurnLoad::default(),
                asleep_until,
                deadlines,
                shards,
                maintenance,
                control,
                arrivals,
            },
            client_end,
        ))
    }

    /// Runs until `is_done`, and returns true; or returns false when the machine stops.
    #[must_use]
    pub fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> bool {
        let began = self.world.state().now;
        while !is_done(self) {
            if self.world.has_stopped() {
                return false;
            }
            self.advance(None);
            assert!(self.world.state().now - began < MAX_IDLE, "the machine is stuck");
        }
        true
    }

    /// Turns the threads that have work, and completes one operation. If there is nothing to do, time
    /// passes until there is, until the `alarm`, or for a second.
    pub fn advance(&mut self, alarm: Option<Moment>) {
        if !self.work() {
            let limit = self.world.state().now + Duration::from_secs(1);
            self.world
                .idle_until(self.deadline().into_iter().chain(alarm).fold(limit, Moment::min));
        }
    }

    /// Like [`Self::advance`], but returns false instead of letting time pass.
    pub fn work(&mut self) -> bool {
        let now = self.world.state().now;
        self.turn_shards(now) | self.turn_maintenance(now) | self.world.step()
    }

    /// When a thread next wakes by itself.
    pub fn deadline(&self) -> Option<Moment> {
        let now = self.world.state().now;
        let threads = self
            .deadlines
            .iter()
            .copied()
            .chain([self.maintenance.0.deadline()])
            .zip(&self.asleep_until);
        earliest(threads.map(|(due, &until)| if until > now { Some(until) } else { due }))
    }

    /// Does what the peer port's thread does with a connection.
    pub fn deliver(&self, shard: u16, arrival: Arrival) {
        let shard = usize::from(shard) % self.shards.len();
        self.arrivals[shard].send(arrival).unwrap();
        self.shards[shard].2.0.store(true, Relaxed);
    }

    /// Logs the state of each replica, for a cluster that is stuck.
    pub fn trace_replicas(&self) {
        for (shard, ..) in &self.shards {
            let _span = tracing::debug_span!("stuck", node = shard.catalog.own_node().0).entered();
            shard.engine.trace_replicas();
            tracing::debug!(
                "{:?}; closed: engine {}, look-ups {}",
                shard.phase,
                shard.engine.is_closed(),
                shard.lookup.is_closed()
            );
        }
    }

    /// The first shard's.
    pub fn catalog(&self) -> &Catalog {
        &self.shards[0].0.catalog
    }

    /// Why the cluster has told it to stop for good.
    pub fn expulsion(&self) -> Option<&str> {
        self.shards.iter().find_map(|(shard, ..)| shard.member.as_ref()?.expulsion())
    }

    fn turn_shards(&mut self, now: Moment) -> bool {
        let mut turned = false;
        let shards = self
            .shards
            .iter_mut()
            .zip(self.turns.iter_mut().zip(&mut self.deadlines))
            .zip(&self.asleep_until);
        for (((shard, io, flag), (turns, deadline)), _) in
            shards.filter(|&(_, &until)| until <= now)
        {
            let mut completions = Vec::new();
            io.wait(None, &mut completions);
            let is_due = deadline.is_some_and(|it| it <= now);
            if flag.0.swap(false, Relaxed) || !completions.is_empty() || is_due {
                DECOMPRESSED_BYTES.set(0);
                let before = allocations::count();
                let now = io.now();
                shard.turn(io, &mut completions, now);
                let (allocations, heaviest) =
                    (allocations::count() - before, &mut self.heaviest_turn);
                self.allocations += allocations;
                heaviest.allocations = heaviest.allocations.max(allocations);
                heaviest.decompressed_bytes =
                    heaviest.decompressed_bytes.max(DECOMPRESSED_BYTES.get());
                (*turns, *deadline) = (*turns + 1, shard.deadline());
                turned = true;
            }
        }
        turned
    }

    fn turn_maintenance(&mut self, now: Moment) -> bool {
        if self.asleep_until[self.shards.len()] > now {
            return false;
        }
        let ((maintenance, io, flag), mut completions) = (&mut self.maintenance, Vec::new());
        io.wait(None, &mut completions);
        let is_due = maintenance.deadline().is_some_and(|deadline| deadline <= now);
        let is_woken = flag.0.swap(false, Relaxed) || is_due || !completions.is_empty();
        if is_woken {
            maintenance.turn(io, &mut completions);
        }
        is_woken
    }

    /// Changes every shard's users behind its back, so that none looks at its connections.
    pub fn change_users(&mut self, change: &Change) {
        for (Shard { catalog, .. }, ..) in &mut self.shards {
            catalog.access.apply(&catalog.access.restore_change(change.clone()));
        }
    }

    /// Stands in for the handshake acceptor, which is not simulated: all connections are now this user's.
    pub fn log_in(&mut self, user: &str) {
        for (Shard { catalog, processor, .. }, ..) in &mut self.shards {
            let id = catalog.access.account(user).id;
            let principal = Principal { id, ..Policy::Open.principal(Some(user), None) };
            let now = self.world.state().now;
            for client in processor.clients() {
                *client = Client::admit(principal.clone(), 0, &catalog.registry, now).unwrap();
            }
        }
    }

    /// Like [`Self::log_in`], for the newest connection alone. The user is an administrator.
    pub fn log_in_newest(&mut self, user: &str) {
        let (now, registry) =
            (self.world.state().now, Arc::clone(&self.shards[0].0.catalog.registry));
        let clients = self.shards.iter_mut().flat_map(|(shard, ..)| shard.processor.clients());
        let principal = Policy::Open.principal(Some(user), None);
        *clients.max_by_key(|it| it.number).unwrap() =
            Client::admit(principal, 0, &registry, now).unwrap();
    }

    /// Returns false if the machine stops meanwhile.
    pub fn idle(&mut self, duration: Duration) -> bool {
        let until = self.world.state().now + duration;
        self.run_until(|machine| machine.world.state().now >= until)
    }

    /// What SIGTERM does. Returns false if the machine stops first.
    pub fn stop(&mut self) -> bool {
        self.request_stop();
        self.run_until(Self::has_ended)
    }

    pub fn request_stop(&self) {
        self.control.request_stop();
    }

    /// Whether it would exit 0, once it has ended.
    pub fn is_healthy(&self) -> bool {
        self.shards.iter().all(|(shard, ..)| shard.engine.is_healthy())
    }

    pub fn budgets(&self) -> impl Iterator<Item = (&'static str, Usage)> {
        self.shards.iter().flat_map(|(shard, ..)| shard.budgets())
    }

    pub fn trace(&mut self) -> crate::trace::Trace {
        let (mut trace, now) = (crate::trace::Trace::default(), self.world.state().now);
        self.shards.iter_mut().for_each(|(shard, ..)| trace.add(shard.trace(0, now)));
        trace
    }

    pub fn backup_status(&self) -> Option<crate::mail::backup::Status> {
        let now = self.world.state().now;
        self.shards[0].0.backup.as_ref()?.status(now)
    }

    pub fn commit_interval(&self) -> Duration {
        self.shards[0].0.engine.commit_interval()
    }

    pub fn has_ended(&self) -> bool {
        self.shards[0].0.has_ended()
    }
}
