//! A broker whose shards the test turns, each only when the real one would have woken.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::client::Client;
use crate::base::limits::Limits;
use crate::base::time::earliest;
use crate::base::units::{KIB, MIB};
use crate::format::layout::Layout;
use crate::io::sim::{LISTENER, Sim, World};
use crate::io::{Blocking, Io, PathOp, allocations};
use crate::kafka::{Identity, Kafka};
use crate::log::recovery::{Finding, RecoveryError};
use crate::log::{Hotline, Janitor};
use crate::lookup::{FindError, Page, Query};
use crate::server::boot::boot;
use crate::shard::mail::Switchboard;
use crate::shard::{Door, Shard};

/// No test takes this long, so a broker that gets here is stuck.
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

/// A broker of one shard with topics named "0", "1" and so on, and a client of it.
pub fn start(limits: Limits, topics: usize) -> (World, Broker, Client) {
    let world = new_world(1);
    let (mut broker, client) = (Broker::start(&world, 1, limits).unwrap(), Client::connect(&world));
    for topic in 0..topics {
        assert_eq!(client.create(&mut broker, &topic.to_string(), 1, &[]), Some(0));
    }
    world.state().disk.history.clear();
    (world, broker, client)
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub struct Broker {
    pub world: World,
    pub findings: Vec<Finding>,
    /// For each shard, how many turns it has taken.
    pub turns: Vec<u64>,
    /// Made during those turns.
    pub allocations: u64,
    shards: Vec<(Shard<Kafka>, Sim, Arc<Flag>)>,
    janitor: (Janitor, Sim, Arc<Flag>),
    switchboard: Arc<Switchboard>,
    door: Door,
}

impl Broker {
    /// It has a tier if the world has a bucket for it.
    pub fn start(world: &World, shards: usize, limits: Limits) -> Result<Self, RecoveryError> {
        let url = world.state().bucket.is_given.then_some(TIER_URL);
        let random = StdRng::seed_from_u64(world.state().random.random());
        let mut booted =
            boot(&Blocking::new(&mut world.solo_driver()), &layout(), url, shards, limits, random)?;
        let turns = vec![0; shards];
        let flags: Vec<_> = (0..shards).map(|_| Arc::new(Flag(true.into()))).collect();
        let (switchboard, mailboxes) =
            Switchboard::connect(flags.iter().cloned().map(Waker::from).collect());
        let identity = Identity {
            cluster: booted.cluster,
            host: "simulated".into(),
            port: 1,
            data_dir: "/data".into(),
            creation: crate::kafka::Creation { default_partitions: 1, is_automatic: true },
        };
        let (door, hall) = Door::new(Arc::clone(&flags[0]).into());
        booted.plans[0].hall = Some(hall);
        let bell = Arc::new(Flag(false.into()));
        let (hotline, orders) = Hotline::new(Arc::clone(&bell).into());
        let janitor =
            (Janitor::new(orders, booted.plans[0].layout.clone(), limits), world.driver(), bell);
        let shards = (booted.plans.into_iter().zip(mailboxes).zip(flags))
            .map(|((plan, mailbox), flag)| {
                let (io, protocol) = (
                    world.driver(),
                    Kafka::new(identity.clone(), limits, plan.epoch, plan.id, shards),
                );
                let desk = hotline.desk(Arc::clone(&flag).into());
                (Shard::new(plan, mailbox, desk, LISTENER, protocol, io.now().moment), io, flag)
            })
            .collect();
        Ok(Self {
            world: world.clone(),
            findings: booted.findings,
            turns,
            allocations: 0,
            shards,
            janitor,
            switchboard,
            door,
        })
    }

    /// Runs until `is_done`, and returns true; or returns false when the machine stops.
    #[must_use]
    pub fn run_until(&mut self, mut is_done: impl FnMut(&Self) -> bool) -> bool {
        let began = self.world.state().now;
        while !is_done(self) {
            if self.world.has_stopped() {
                return false;
            }
            let turned = self.turn_shards() | self.turn_janitor();
            if !self.world.step() && !turned {
                let mut state = self.world.state();
                let next = earliest(
                    self.shards
                        .iter()
                        .map(|(shard, ..)| shard.deadline())
                        .chain([self.janitor.0.deadline()]),
                );
                let second_later = state.now + Duration::from_secs(1);
                state.now = next.unwrap_or(second_later).clamp(state.now, second_later);
            }
            assert!(self.world.state().now - began < MAX_IDLE, "the broker is stuck");
        }
        true
    }

    fn turn_shards(&mut self) -> bool {
        let mut turned = false;
        for ((shard, io, flag), turns) in self.shards.iter_mut().zip(&mut self.turns) {
            let mut completions = Vec::new();
            io.wait(None, &mut completions);
            let is_due = shard.deadline().is_some_and(|deadline| deadline <= io.now().moment);
            if flag.0.swap(false, Relaxed) || is_due || !completions.is_empty() {
                let before = allocations::count();
                shard.turn(io, &mut completions);
                self.allocations += allocations::count() - before;
                *turns += 1;
                turned = true;
            }
        }
        turned
    }

    fn turn_janitor(&mut self) -> bool {
        let ((janitor, io, flag), mut completions) = (&mut self.janitor, Vec::new());
        io.wait(None, &mut completions);
        let is_due = janitor.deadline().is_some_and(|deadline| deadline <= io.now().moment);
        let is_woken = flag.0.swap(false, Relaxed) || is_due || !completions.is_empty();
        if is_woken {
            janitor.turn(io, &mut completions);
        }
        is_woken
    }

    /// `None` if the machine stops first.
    pub fn find(&mut self, topic: &str, query: Query) -> Option<Result<Page, FindError>> {
        let (door, mut answer) = (self.door.clone(), Poll::Pending);
        let mut visit = pin!(door.find(topic.into(), query));
        _ = self.run_until(|_| {
            answer = visit.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            answer.is_ready()
        });
        if let Poll::Ready(answer) = answer {
            (!self.world.has_stopped()).then_some(answer)
        } else {
            None
        }
    }

    /// Returns false if the machine stops meanwhile.
    pub fn idle(&mut self, duration: Duration) -> bool {
        let until = self.world.state().now + duration;
        self.run_until(|broker| broker.world.state().now >= until)
    }

    /// What SIGTERM does. Returns false if the machine stops first.
    pub fn stop(&mut self) -> bool {
        self.switchboard.request_stop();
        self.run_until(|broker| broker.shards[0].0.has_ended())
    }
}
