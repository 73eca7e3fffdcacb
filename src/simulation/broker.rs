//! A broker in the simulator.

use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use rand::RngExt;
use uuid::Uuid;

use crate::base::limits::Limits;
use crate::http::AdminChannel;
use crate::io::Blocking;
use crate::io::sim::World;
use crate::kafka::{Creation, Identity, Kafka};
use crate::lookup::{FindError, Page, Query};
use crate::server::restore::Restored;
use crate::shard::Plan;
use crate::shard::simulation::Machine;
use crate::storage::recovery::RecoveryError;

pub use crate::shard::simulation::{TIER_URL, layout, new_world, tiny_limits};

/// A new machine with an empty disk, and a copy of the other's bucket.
pub fn beside(other: &World) -> World {
    let mut other = other.state();
    let world = new_world(other.random.random());
    let mut state = world.state();
    (state.bucket, state.now, state.clock_skew_ms) =
        (other.bucket.clone(), other.now, other.clock_skew_ms);
    drop(state);
    world
}

/// Like [`beside`], with a snapshot of the other's disk.
pub fn copy_of(other: &World) -> World {
    let world = beside(other);
    world.state().disk = other.state().disk.snapshot();
    world
}

/// What `--restore` does before the start.
pub fn restore(world: &World) -> Result<(), RecoveryError> {
    restore_as(world, false).map(drop)
}

pub fn restore_as(world: &World, is_drill: bool) -> Result<Restored, RecoveryError> {
    let start = Uuid::from_u128(world.state().random.random());
    let mut driver = world.solo_driver();
    crate::server::restore::restore(
        &Blocking::new(&mut driver),
        &layout(),
        TIER_URL,
        tiny_limits(),
        start,
        is_drill,
    )
}

pub struct Broker {
    machine: Machine<Kafka>,
    pub admin: AdminChannel,
}

impl Broker {
    pub fn start(world: &World, shards: usize, limits: Limits) -> Result<Self, RecoveryError> {
        Self::start_with(world, shards, limits, None)
    }

    pub fn start_with(
        world: &World,
        shards: usize,
        limits: Limits,
        peers: Option<(crate::cluster::Settings, std::sync::mpsc::Sender<crate::cluster::Dial>)>,
    ) -> Result<Self, RecoveryError> {
        let kafka = |cluster, plan: &Plan| {
            let creation = Creation { default_partitions: 1, is_automatic: true };
            let identity = Identity {
                cluster,
                addresses: vec![("simulated".into(), 1)],
                is_guarded: false,
                data_dir: "/data".into(),
                creation,
                facts: Vec::new(),
            };
            Kafka::new(identity, limits, plan.epoch, plan.id, shards)
        };
        let (machine, admin) = Machine::start(world, shards, limits, peers, kafka, |waker, _| {
            AdminChannel::new(waker, shards)
        })?;
        Ok(Self { machine, admin })
    }

    /// `None` if the machine stops first.
    pub fn find(&mut self, topic: &str, query: Query) -> Option<Result<Page, FindError>> {
        let (admin, mut answer) = (self.admin.clone(), Poll::Pending);
        let mut visit = pin!(admin.find(topic.into(), query));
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
}

impl Deref for Broker {
    type Target = Machine<Kafka>;

    fn deref(&self) -> &Self::Target {
        &self.machine
    }
}

impl DerefMut for Broker {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.machine
    }
}
