//! A cluster in the simulator: a machine for each node, a network between them, and one clock.

mod admin;
mod fabric;
mod groups;
mod harness;
mod healing;
mod metadata;
mod moves;
mod node;
mod racks;
mod recovery;
mod scale;
mod tests;
mod tier;
pub mod traps;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::base::ids::NodeId;
use crate::base::time::{Moment, earliest};
use crate::io::sim::Bucket;
use crate::io::sim::Crash;

pub use self::fabric::Fabric;
pub use self::harness::Harness;
pub use self::node::Node;

pub const RACKS: [&str; 3] = ["a", "b", "c"];

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub fabric: Fabric,
    pub bucket: Rc<RefCell<Bucket>>,
}

impl Cluster {
    /// The first node's directory is the founder, and the others are empty. None runs yet.
    pub fn new(seed: u64, size: usize) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let nodes = Vec::from_iter((0..size).map(|index| Node::new(index, random.random())));
        nodes[0].found();
        let cluster = Self { nodes, fabric: Fabric::new(random), bucket: Rc::default() };
        cluster.set_clocks(cluster.nodes[0].now());
        cluster
    }

    /// Each node has `--tier` from its next start on.
    pub fn share_bucket(&self) {
        for node in &self.nodes {
            let mut state = node.world.state();
            (state.bucket.is_given, state.shared_bucket) = (true, Some(Rc::clone(&self.bucket)));
        }
    }

    /// The first three nodes have a rack each, and any others share those.
    pub fn spread_over_racks(&mut self) {
        for (node, rack) in self.nodes.iter_mut().zip(RACKS.into_iter().cycle()) {
            node.rack = Some(rack.into());
        }
    }

    pub fn now(&self) -> Moment {
        self.nodes.iter().map(Node::now).max().unwrap()
    }

    /// Has each node do one thing. If none has anything to do, time passes until one has, or until the `alarm`.
    pub fn advance(&mut self, alarm: Option<Moment>) {
        let mut has_worked = false;
        for broker in self.nodes.iter_mut().filter_map(|it| it.broker.as_mut()) {
            has_worked |= broker.work();
        }
        let now = self.now();
        has_worked |= self.fabric.poll(&self.nodes, now);
        if has_worked {
            return self.set_clocks(now);
        }
        let brokers = self.nodes.iter().filter_map(|it| it.broker.as_ref());
        let deadlines = brokers.flat_map(|it| [it.deadline(), it.world.next_delayed()]);
        let next = earliest(deadlines.chain([alarm, self.fabric.deadline(now)]));
        self.set_clocks(next.into_iter().fold(now + Duration::from_secs(1), Moment::min).max(now));
    }

    pub fn crash(&mut self, index: usize, crash: Crash) {
        self.nodes[index].crash(crash);
        self.fabric.on_crash(index, crash, self.now());
    }

    /// Moves a node with an empty directory on towards joining. Returns true once it may be started.
    pub fn join(&mut self, index: usize) -> bool {
        if self.nodes[index].is_empty
            && let Some(welcome) = self.fabric.ask_to_join(index, &self.nodes, self.now())
        {
            self.nodes[index].store_welcome(&welcome);
        }
        !self.nodes[index].is_empty
    }

    /// Whether every node runs, knows all the others as brokers, and finds every replica in sync.
    pub fn is_whole(&self) -> bool {
        self.nodes.iter().all(|node| node.finds_whole(self.nodes.len()))
    }

    /// The machine on which a node of the cluster runs.
    pub fn index_of(&self, id: NodeId) -> Option<usize> {
        self.nodes.iter().position(|it| it.id() == Some(id))
    }

    pub fn set_clocks(&self, now: Moment) {
        self.nodes.iter().for_each(|node| node.world.state().now = now);
    }
}
