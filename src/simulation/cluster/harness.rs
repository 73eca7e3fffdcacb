//! A cluster that a test drives step by step.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::protocol::Request;

use super::Cluster;
use crate::meta::Catalog;
use crate::shard::simulation::{seed, tiny_limits};
use crate::simulation::client::{
    Client, create_request, fetch_request, fetched, produce_request, produced,
};

use crate::kafka::wire::nodes;
use crate::meta::Operation;

/// No wait of a test takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Harness(pub Cluster);

impl Harness {
    /// All of its nodes have joined.
    pub fn new(size: usize) -> Self {
        Self(Cluster::new(seed(), size)).started()
    }

    pub fn started(mut self) -> Self {
        (0..self.nodes.len()).for_each(|node| self.start(node));
        self.run_until(Cluster::is_whole);
        self
    }

    /// Three nodes with the topic "t", and the machine that leads its only partition.
    pub fn with_topic(settings: &[(&'static str, &str)]) -> (Self, usize) {
        let mut harness = Self::new(3);
        harness.create("t", 1, settings);
        let leader = harness.leader("t");
        (harness, leader)
    }

    /// The nodes have different numbers of shards.
    pub fn start(&mut self, node: usize) {
        while !self.join(node) {
            self.advance(None);
        }
        self.nodes[node].start(1 + node % 2, tiny_limits()).unwrap();
    }

    /// Returns how long that has taken.
    pub fn run_until(&mut self, mut is_done: impl FnMut(&Cluster) -> bool) -> Duration {
        let began = self.now();
        while !is_done(self) {
            self.advance(None);
            assert!(self.now() - began < PATIENCE, "the cluster gets nowhere");
        }
        self.now() - began
    }

    pub fn pass(&mut self, time: Duration) {
        let until = self.now() + time;
        self.run_until(|it| it.now() >= until);
    }

    /// The other machines of three.
    pub fn others(node: usize) -> [usize; 2] {
        [(node + 1) % 3, (node + 2) % 3]
    }

    /// SIGSTOP, or SIGCONT.
    pub fn set_paused(&mut self, node: usize, is_paused: bool) {
        let until = self.now() + PATIENCE * u32::from(is_paused);
        self.nodes[node].broker.as_mut().unwrap().asleep_until.fill(until);
    }

    pub fn connect(&self, node: usize) -> Client {
        Client::connect(&self.nodes[node].world)
    }

    pub fn reply<R: Request>(&mut self, client: &Client) -> R::Response {
        self.run_until(|_| client.has_reply());
        client.take_reply::<R>().unwrap()
    }

    pub fn call<R: Request>(&mut self, node: usize, request: &R) -> R::Response {
        let client = self.connect(node);
        client.send(request);
        let response = self.reply::<R>(&client);
        client.close();
        response
    }

    pub fn call_as<R: Request>(&mut self, node: usize, request: &R, version: i16) -> R::Response {
        let client = self.connect(node);
        client.send_as(request, version);
        self.run_until(|_| client.has_reply());
        let response = client.take_reply_as::<R>(version).unwrap();
        client.close();
        response
    }

    pub fn create(&mut self, topic: &str, partitions: i32, settings: &[(&'static str, &str)]) {
        let request =
            create_request(topic, partitions, settings.iter().map(|&(name, it)| (name, it.into())));
        assert_eq!(self.call(0, &request).topics[0].error_code, 0);
        self.run_until(|it| {
            it.nodes.iter().all(|node| node.catalog().unwrap().named(topic).is_some())
                && it.is_whole()
        });
    }

    /// Waits until some node leads the topic's first partition, by its own account.
    pub fn leader(&mut self, topic: &str) -> usize {
        let leads = |catalog: &Catalog| {
            catalog.leader(catalog.named(topic).unwrap(), 0).node == Some(catalog.own_node())
        };
        let find =
            |cluster: &Cluster| cluster.nodes.iter().position(|it| it.catalog().is_some_and(leads));
        self.run_until(|it| find(it).is_some());
        find(self).unwrap()
    }

    pub fn operate(&mut self, operation: Option<Operation>, is_dry_run: bool) -> nodes::Response {
        let client = self.connect(self.nodes.iter().position(|it| it.broker.is_some()).unwrap());
        client.send_operation(&nodes::Request { operation, is_dry_run });
        self.run_until(|_| client.has_reply());
        client.take_operation_reply()
    }

    /// Waits until no replica moves, and none is about to.
    pub fn come_to_rest(&mut self) {
        let version =
            |it: &Self| Vec::from_iter(it.nodes.iter().map(|it| it.catalog().map(|it| it.version)));
        for _ in 0..20 {
            let before = version(self);
            self.pass(Duration::from_secs(4));
            if version(self) == before && self.operate(None, false).unwrap().0.moving == 0 {
                return;
            }
        }
        let catalog = self.nodes.iter().find_map(|it| it.catalog()).unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::DEBUG)
            .with_test_writer()
            .finish();
        let brokers = self.nodes.iter().flat_map(|it| &it.broker);
        tracing::subscriber::with_default(subscriber, || {
            brokers.for_each(|it| it.trace_replicas())
        });
        let unsettled = Vec::from_iter(catalog.assignments().filter(|it| !it.0.is_settled));
        panic!("the replicas do not come to rest: {unsettled:?}");
    }

    /// The partitions of the first topic.
    pub fn describe(&mut self, node: usize) -> Vec<MetadataResponsePartition> {
        self.call(node, &MetadataRequest::default().with_topics(None)).topics.remove(0).partitions
    }

    pub fn produce(&mut self, node: usize, value: &[u8]) -> Result<i64, i16> {
        produced(&self.call(node, &produce_request("t", 0, -1, &[value.into()], None)))
    }

    pub fn read(&mut self, node: usize, topic: &str, partition: i32) -> Vec<(i64, Vec<u8>)> {
        let (mut records, mut next) = (Vec::new(), 0);
        loop {
            let part = fetched(&self.call(node, &fetch_request(topic, partition, next)), next);
            assert_eq!(part.error, 0);
            records.extend(part.records);
            next = part.next;
            if next == part.end {
                return records;
            }
        }
    }
}

impl Deref for Harness {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for Harness {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}
