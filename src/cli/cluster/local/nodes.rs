//! Starts the nodes of a local cluster, watches them, and stops them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::node::Node;
use crate::client::{ClientError, Connection, Security};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// A node accepts connections before it answers them, and Ctrl-C has to be noticed meanwhile.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping this kills the nodes.
pub struct Nodes(pub Vec<Node>);

impl Nodes {
    /// Returns once each node knows all the others, or `interrupt` is set.
    pub fn start(&mut self, interrupt: &AtomicBool) -> Result<(), String> {
        let join = self.peer_addresses();
        for place in 0..self.0.len() {
            // New nodes join one at a time, so that their ids follow their directories' names.
            // Members start together, since they need each other for a quorum.
            if !self.0[place].data_dir.exists() {
                await_registration(&mut self.0[..place], interrupt)?;
            }
            if interrupt.load(Ordering::Relaxed) {
                return Ok(());
            }
            self.0[place].start(&join)?;
        }
        await_registration(&mut self.0, interrupt)
    }

    /// Starts those that are down, and says so.
    pub fn start_again(&mut self) -> Vec<String> {
        let join = self.peer_addresses();
        let start = |node: &mut Node| match (node.start(&join), node.pid()) {
            (Ok(()), Some(pid)) => {
                Some(format!("Started {} again, as process {pid}.", node.name()))
            }
            (outcome, _) => outcome.err(),
        };
        self.0.iter_mut().filter(|node| node.pid().is_none()).filter_map(start).collect()
    }

    /// Tells of those that have ended since the last call.
    pub fn take_exits(&mut self) -> Vec<String> {
        let tell = |node: &mut Node| {
            let status = node.take_exit()?;
            Some(match status.code() {
                None | Some(0) => format!("Lost {} ({status}).", node.name()),
                Some(_) => format!("Lost {} ({status}): {}", node.name(), node.last_words()),
            })
        };
        self.0.iter_mut().filter_map(tell).collect()
    }

    pub fn stop(mut self) -> Result<(), String> {
        self.0.iter().for_each(Node::ask_to_stop);
        let (deadline, mut outcome) = (Instant::now() + STOP_TIMEOUT, Ok(()));
        for node in &mut self.0 {
            while node.pid().is_some() {
                if Instant::now() > deadline {
                    let (name, words) = (node.name(), node.last_words());
                    return Err(format!("killed {name}, which did not stop: {words}"));
                }
                match node.take_exit().map(|status| status.code()) {
                    None => sleep(POLL_INTERVAL),
                    // The signal ends one that has only just been started.
                    Some(None | Some(0)) => {}
                    Some(_) => outcome = Err(failure(node)),
                }
            }
        }
        outcome
    }

    fn peer_addresses(&self) -> String {
        Vec::from_iter(self.0.iter().map(|node| node.peer.address())).join(",")
    }
}

fn await_registration(nodes: &mut [Node], interrupt: &AtomicBool) -> Result<(), String> {
    let (deadline, mut place) = (Instant::now() + START_TIMEOUT, 0);
    while place < nodes.len() && !interrupt.load(Ordering::Relaxed) {
        if let Some(node) = nodes.iter_mut().find_map(|it| it.take_exit().map(|_| it)) {
            return Err(failure(node));
        }
        if let Some(ids) = metadata(&nodes[place]).ok().and_then(|it| ids_of(nodes, &it)) {
            nodes[place].id = Some(ids[place]);
            place += 1;
        } else if Instant::now() < deadline {
            sleep(POLL_INTERVAL);
        } else {
            let words = nodes.iter().map(|it| format!("{}: {}", it.name(), it.last_words()));
            let words = Vec::from_iter(words).join("; ");
            return Err(format!("the cluster has not formed in {START_TIMEOUT:?}; {words}"));
        }
    }
    Ok(())
}

fn metadata(node: &Node) -> Result<MetadataResponse, ClientError> {
    Connection::connect(&node.kafka.address(), &Security::NONE, REQUEST_TIMEOUT)?
        .call(&MetadataRequest::default().with_topics(Some(Vec::new())))
}

/// `None` unless the reply lists every one of `nodes`, and a controller.
fn ids_of(nodes: &[Node], reply: &MetadataResponse) -> Option<Vec<i32>> {
    let id_of = |node: &Node| {
        let broker = reply.brokers.iter().find(|it| it.port == i32::from(node.kafka.number));
        broker.filter(|_| reply.controller_id.0 >= 0).map(|it| it.node_id.0)
    };
    nodes.iter().map(id_of).collect()
}

fn failure(node: &Node) -> String {
    format!("{} has failed: {}", node.name(), node.last_words())
}
