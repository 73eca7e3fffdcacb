//! One machine of a simulated cluster, whatever runs on it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::base::ids::NodeId;
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::cluster::{Dial, Settings};
use crate::format::cluster::{Duty, HostPort};
use crate::io::Blocking;
use crate::io::sim::{Crash, World};
use crate::meta::{Catalog, Topic};
use crate::shard;
use crate::simulation::broker::{Broker, layout, new_world, tiny_limits};
use crate::storage::recovery::RecoveryError;

pub struct Node {
    pub world: World,
    pub broker: Option<Broker>,
    /// How often its process has ended. No socket outlives that.
    pub life: u64,
    /// Its directory has yet to join.
    pub is_empty: bool,
    pub address: HostPort,
    pub rack: Option<String>,
    pub rebuild_after: Option<Duration>,
    pub(super) dials: Receiver<Dial>,
}

impl Node {
    /// The port of its address is its `index` plus one.
    pub(super) fn new(index: usize, seed: u64) -> Self {
        Self {
            world: new_world(seed),
            broker: None,
            life: 0,
            is_empty: index > 0,
            address: ("simulated".into(), index as u16 + 1),
            rack: None,
            rebuild_after: None,
            dials: mpsc::channel().1,
        }
    }

    pub fn now(&self) -> Moment {
        self.world.state().now
    }

    pub fn catalog(&self) -> Option<&Catalog> {
        self.broker.as_ref().map(|it| it.catalog())
    }

    pub fn id(&self) -> Option<NodeId> {
        self.catalog().map(Catalog::own_node)
    }

    pub fn start(&mut self, shards: usize, limits: Limits) -> Result<&mut Broker, RecoveryError> {
        let (sender, receiver) = mpsc::channel();
        self.dials = receiver;
        let settings = Settings {
            address: self.address.clone(),
            seeds: Vec::new(),
            rack: self.rack.clone(),
            rebuild_after: self.rebuild_after,
            trusts_stored_access: false,
            listeners: vec![self.address.clone()],
            amendments: Vec::new(),
        };
        let broker =
            Broker::start_with(&self.world, shards, limits.with_peers(), Some((settings, sender)))?;
        Ok(self.broker.insert(broker))
    }

    /// Gives a node that does not run an empty disk.
    pub fn wipe(&mut self) {
        let disk = std::mem::take(&mut new_world(0).state().disk);
        (self.world.state().disk, self.is_empty) = (disk, true);
    }

    pub fn found(&self) {
        let random = StdRng::seed_from_u64(self.world.state().random.random());
        let mut driver = self.world.solo_driver();
        assert!(
            shard::found_cluster(&Blocking::new(&mut driver), &layout(), tiny_limits(), random)
                .unwrap()
                .is_empty()
        );
        self.world.crash(Crash::PowerCut);
    }

    /// If the disk fails, the directory may be a member's all the same.
    pub(super) fn store_welcome(&mut self, welcome: &[u8]) {
        let world = &self.world;
        (world.state().disk_is_busy, world.state().faults.stalled_driver) = (false, None);
        let is_stored =
            shard::store_welcome(&Blocking::new(&mut world.solo_driver()), &layout(), welcome)
                .is_ok();
        world.crash(Crash::PowerCut);
        self.is_empty = !is_stored
            && shard::is_empty(&Blocking::new(&mut world.solo_driver()), &layout()).unwrap_or(true);
        world.crash(Crash::Kill);
    }

    pub(super) fn crash(&mut self, crash: Crash) {
        self.broker = None;
        self.world.crash(crash);
        self.life += 1;
        self.dials = mpsc::channel().1;
    }

    pub(super) fn finds_whole(&self, size: usize) -> bool {
        let Some(catalog) = self.catalog() else { return false };
        let cluster = catalog.cluster.as_ref().unwrap();
        let is_in_sync = |topic: &Arc<Topic>| {
            topic.stored.assignments.iter().enumerate().all(|(group, assignment)| {
                let (leader, replicas) =
                    (catalog.leader_of_group(topic, group), &assignment.replicas);
                let factor = topic
                    .stored
                    .replication_factor
                    .map_or(cluster.staying().count().min(3), usize::from);
                let wanted = if assignment.is_pinned { replicas.len() } else { factor };
                leader.node.is_some()
                    && assignment.is_settled
                    && replicas.iter().all(|it| cluster.is_up(it.node))
                    && [replicas.len(), leader.in_sync.count_ones() as usize] == [wanted; 2]
            })
        };
        cluster.brokers().filter(|it| cluster.is_up(it.0)).count() == size
            && cluster.members().all(|it| matches!(it.duty, Duty::Active | Duty::Draining))
            && catalog.stored_topics().all(is_in_sync)
    }
}
