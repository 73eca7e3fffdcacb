//! The brokers behind one address: who leads what, and a connection to each that is needed.

use crate::health::Problem;
use crate::kafka::wire::{backup, health};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{DescribeClusterRequest, FindCoordinatorRequest, MetadataRequest};
use kafka_protocol::protocol::Request;

use super::backoff::Backoff;
use super::connection::CLOSED;
use super::directory::{BOOTSTRAP, Directory};
use super::tls::TlsError;
use super::topic::{NodeId, topic_name};
use super::{ClientError, Connection, Security, Topic};

/// Kinds of key for FindCoordinator.
const GROUP: i8 = 0;
pub(super) const TRANSACTION: i8 = 1;

pub struct Cluster {
    security: Security,
    timeout: Duration,
    directory: Directory,
    connections: BTreeMap<NodeId, Connection>,
    /// The known coordinators, by key type and key.
    coordinators: BTreeMap<(i8, String), NodeId>,
    interrupt: Option<Arc<AtomicBool>>,
    /// Whether fetches and offsets include what open and aborted transactions have written.
    pub reads_uncommitted: bool,
}

impl Cluster {
    /// Connects to one broker, at `HOST:PORT`. `timeout` bounds each wait, and each run of retries.
    pub fn connect(
        address: &str,
        security: &Security,
        timeout: Duration,
    ) -> Result<Self, ClientError> {
        let connection = Connection::connect(address, security, timeout)?;
        Ok(Self {
            security: security.clone(),
            timeout,
            connections: BTreeMap::from([(BOOTSTRAP, connection)]),
            directory: Directory::new(address),
            coordinators: BTreeMap::new(),
            interrupt: None,
            reads_uncommitted: false,
        })
    }

    /// Cuts retries and waits for a group short once `interrupt` is set.
    pub fn stop_on(&mut self, interrupt: Arc<AtomicBool>) {
        self.interrupt = Some(interrupt);
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// `None` if the broker gives none.
    pub fn id(&mut self) -> Result<Option<String>, ClientError> {
        let reply = self.ask_any(&MetadataRequest::default().with_topics(Some(Vec::new())))?;
        Ok(reply.cluster_id.map(|id| id.to_string()))
    }

    /// Every topic, in order of name.
    pub fn topics(&mut self) -> Result<Vec<Topic>, ClientError> {
        let mut topics = self.metadata(None, false)?;
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        topics.into_iter().map(Topic::new).collect()
    }

    /// Looks a topic up. A missing topic is an error, without retries.
    pub fn topic(&mut self, name: &str) -> Result<Topic, ClientError> {
        self.look_up(name, false)
    }

    /// Looks a topic up, and lets the broker create it if the broker is set to.
    pub fn topic_or_create(&mut self, name: &str) -> Result<Topic, ClientError> {
        // Kafka says "unknown" both while it creates a topic and when it never will.
        let mut backoff = Backoff::new(self.timeout.min(Duration::from_secs(5)));
        loop {
            match self.look_up(name, true) {
                Err(error) => backoff.pause_or_fail(error)?,
                found => return found,
            }
        }
    }

    /// The `HOST:PORT` that a broker advertises.
    pub fn address(&self, node: NodeId) -> Option<&str> {
        self.directory.address(node)
    }

    /// The brokers that the cluster lists now, in order of number.
    pub fn listed_brokers(&mut self) -> Result<Vec<NodeId>, ClientError> {
        self.metadata(Some(Vec::new()), false)?;
        Ok(self.directory.listed.clone())
    }

    /// `None` unless the broker is a keelmq.
    pub fn backup(&mut self) -> Result<Option<backup::Report>, Box<dyn std::error::Error>> {
        Ok(self.on(BOOTSTRAP, Connection::backup)?.map(|(_, report)| report).transpose()?)
    }

    /// What each broker says is wrong, and which cannot be asked. `None` unless they are keelmq's.
    pub fn problems(&mut self) -> Result<Option<BTreeSet<Problem>>, ClientError> {
        let mut all = BTreeSet::new();
        for node in self.brokers()? {
            match self.on(node, Connection::health) {
                Ok(Some((code, problems))) => {
                    ClientError::check(code, None, || "the broker's health".into())?;
                    all.extend(problems)
                }
                Ok(None) => return Ok(None),
                Err(error) if node == BOOTSTRAP || error.is_rejection() => return Err(error),
                Err(_) => _ = all.insert(Problem::node_down(node)),
            }
        }
        Ok(Some(all))
    }

    pub(super) fn is_keelmq(&mut self) -> Result<bool, ClientError> {
        self.on(BOOTSTRAP, |it| Ok(it.serves(health::KEY)))
    }

    /// How many brokers are up. Those that are listed may have yet to connect to the others.
    pub fn running_brokers(&mut self) -> Result<usize, ClientError> {
        Ok(self.ask_any(&DescribeClusterRequest::default())?.brokers.len())
    }

    /// Runs `attempt` until it succeeds, fails for good or runs out of time. Between attempts,
    /// `topic` is brought up to date.
    pub(super) fn retry<T>(
        &mut self,
        topic: &mut Topic,
        mut attempt: impl FnMut(&mut Self, &Topic) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let (started, mut backoff) = (Instant::now(), None);
        loop {
            match attempt(self, topic) {
                Err(error) => {
                    backoff.get_or_insert_with(|| self.backoff(started)).pause_or_fail(error)?
                }
                done => return done,
            }
            self.refresh(topic)?;
        }
    }

    /// Runs `attempt` until it succeeds, fails for good or runs out of time.
    pub(super) fn with_retries<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let (started, mut backoff) = (Instant::now(), None);
        loop {
            match attempt(self) {
                Err(error) => {
                    backoff.get_or_insert_with(|| self.backoff(started)).pause_or_fail(error)?
                }
                done => return done,
            }
        }
    }

    /// Like [`Self::with_retries`], with the group's coordinator, which is sought anew after a failure.
    pub(super) fn coordinated<T>(
        &mut self,
        group: &str,
        attempt: impl FnMut(&mut Self, NodeId) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        self.coordinated_by(GROUP, group, attempt)
    }

    pub(super) fn coordinated_by<T>(
        &mut self,
        kind: i8,
        key: &str,
        mut attempt: impl FnMut(&mut Self, NodeId) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        self.with_retries(|cluster| {
            let node = cluster.coordinator_of(kind, key)?;
            match attempt(cluster, node) {
                // A deleted topic does not come back, though its error code counts as transient.
                Err(error) if error.is_transient() && !error.is_unknown_topic() => {
                    cluster.coordinators.remove(&(kind, key.into()));
                    cluster.directory.pass_turn();
                    Err(error)
                }
                outcome => Ok(outcome),
            }
        })?
    }

    /// Learns the leaders anew, if any broker answers. Fails only if the topic is gone, or the
    /// client can no longer authenticate.
    pub fn refresh(&mut self, topic: &mut Topic) -> Result<(), ClientError> {
        let mut found = self.look_up(&topic.name, false);
        // A broker may not have heard of a new topic yet, so the topic is gone only if all say so.
        let others = if self.directory.has_several() { self.directory.listed.len() } else { 0 };
        for _ in 0..others {
            if found.as_ref().is_err_and(ClientError::is_unknown_topic) {
                self.directory.pass_turn();
                found = self.look_up(&topic.name, false);
            }
        }
        // A broker that is cut off from the others would name the old leaders for ever.
        if !found.as_ref().is_ok_and(|fresh| fresh.leaders != topic.leaders) {
            self.directory.pass_turn();
        }
        match found {
            Ok(fresh) if fresh.id == topic.id => *topic = fresh,
            Ok(_) => return Err(ClientError::Replaced { topic: topic.name.to_string() }),
            Err(error) if error.is_unknown_topic() || error.is_rejection() => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    pub(super) fn call<R: Request>(
        &mut self,
        node: NodeId,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        self.on(node, |connection| connection.call(request))
    }

    /// Uses the connection to `node`, opening it if need be and dropping it if `action` fails.
    pub(super) fn on<T>(
        &mut self,
        node: NodeId,
        action: impl FnOnce(&mut Connection) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let outcome = self.connection(node).and_then(action);
        self.directory.note(node, outcome.is_ok());
        outcome.inspect_err(|_| self.hang_up(node))
    }

    fn connection(&mut self, node: NodeId) -> Result<&mut Connection, ClientError> {
        if self.connections.get(&node).is_some_and(Connection::has_been_closed) {
            self.connections.remove(&node);
        }
        Ok(match self.connections.entry(node) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let unlisted = || ClientError::Incomplete { subject: format!("broker {node}") };
                let address = self.directory.address(node).ok_or_else(unlisted)?;
                let connection = Connection::connect(address, &self.security, self.timeout);
                entry.insert(connection.map_err(|error| match error {
                    ClientError::Unreachable { address, source } if node != BOOTSTRAP => {
                        ClientError::AdvertisedUnreachable { address, source }
                    }
                    // The cluster has spoken TLS before, so this is a broker that is going down.
                    ClientError::Tls { address, source: TlsError::NotTls } => {
                        let source = io::Error::other("it was closed during the TLS handshake");
                        ClientError::Disconnected { address, source }
                    }
                    // So is this one, since the cluster has spoken Kafka's protocol before.
                    ClientError::NotKafka { address, symptom: CLOSED, .. } => {
                        ClientError::Disconnected { address, source: io::Error::other(CLOSED) }
                    }
                    other => other,
                })?)
            }
        })
    }

    /// Closes the connection to `node`, for the sake of a reply that will not be read.
    pub(super) fn hang_up(&mut self, node: NodeId) {
        self.connections.remove(&node);
    }

    /// Every broker to ask. A lone broker is the one that already answers, whatever address it
    /// advertises.
    pub(super) fn brokers(&mut self) -> Result<Vec<NodeId>, ClientError> {
        let listed = self.listed_brokers()?;
        Ok(if self.directory.has_several() { listed } else { vec![BOOTSTRAP] })
    }

    /// Runs `attempt` with the broker that takes requests to create, alter and delete topics. Such a
    /// request cannot be repeated safely, so it goes again only if that broker has declined the role.
    pub(super) fn administer<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self, NodeId) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        self.with_retries(|cluster| {
            match cluster.controller().and_then(|node| attempt(cluster, node)) {
                Err(error) if error.refusal() == Some(ResponseError::NotController) => Err(error),
                outcome => Ok(outcome),
            }
        })?
    }

    /// The id of a broker that answers: the controller, if that does.
    pub fn controller_id(&mut self) -> Result<NodeId, ClientError> {
        let node = self.controller()?;
        Ok(if node == BOOTSTRAP { self.directory.controller } else { node })
    }

    /// While the controller is down or unknown, the broker that has just answered stands in for it.
    pub(super) fn controller(&mut self) -> Result<NodeId, ClientError> {
        self.metadata(Some(Vec::new()), false)?;
        if !self.directory.has_several() {
            return Ok(BOOTSTRAP);
        }
        let controller = self.directory.controller;
        let is_up = self.on(controller, |_| Ok(())).is_ok();
        Ok(if is_up { controller } else { self.directory.informants()[0] })
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How long a broker may work on a request: short enough that its verdict arrives in time.
    pub(super) fn broker_timeout_ms(&self) -> i32 {
        (self.timeout.as_millis() * 3 / 4).try_into().unwrap_or(i32::MAX)
    }

    /// For the retries after the failure of a first attempt, which began at `started`. A silent
    /// broker takes the whole time-out to fail, so where another can take over, they get their own.
    fn backoff(&self, started: Instant) -> Backoff {
        let used = if self.directory.has_several() { Duration::ZERO } else { started.elapsed() };
        Backoff::new(self.timeout.saturating_sub(used)).stopping_on(self.interrupt.clone())
    }

    pub(super) fn coordinator(&mut self, group: &str) -> Result<NodeId, ClientError> {
        self.coordinator_of(GROUP, group)
    }

    fn coordinator_of(&mut self, kind: i8, key: &str) -> Result<NodeId, ClientError> {
        if let Some(&node) = self.coordinators.get(&(kind, key.into())) {
            return Ok(node);
        }
        let request =
            FindCoordinatorRequest::default().with_key_type(kind).with_key(key.to_owned().into());
        let found = self.ask_any(&request)?;
        let subject = || format!("{} {key}", if kind == GROUP { "group" } else { "transaction" });
        ClientError::check(found.error_code, found.error_message.as_ref(), subject)?;
        self.directory.learn_address(found.node_id.0, &found.host, found.port);
        self.coordinators.insert((kind, key.into()), found.node_id.0);
        Ok(found.node_id.0)
    }

    fn look_up(&mut self, name: &str, create: bool) -> Result<Topic, ClientError> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let found = self.metadata(Some(vec![wanted]), create)?.pop();
        Topic::new(found.ok_or(ClientError::Incomplete { subject: format!("topic {name}") })?)
    }

    fn metadata(
        &mut self,
        topics: Option<Vec<MetadataRequestTopic>>,
        create: bool,
    ) -> Result<Vec<MetadataResponseTopic>, ClientError> {
        let request =
            MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(create);
        let reply = self.ask_any(&request)?;
        self.directory.learn(&reply);
        Ok(reply.topics)
    }

    /// Asks the first broker that answers, at first starting with the one that the user named.
    pub(super) fn ask_any<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        let informants = self.directory.informants();
        self.call(informants[0], request).or_else(|error| {
            if error.is_rejection() {
                return Err(error);
            }
            informants[1..].iter().find_map(|&node| self.call(node, request).ok()).ok_or(error)
        })
    }
}
