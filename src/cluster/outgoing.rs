//! The links on which a shard sends: two to each other node, made anew whenever either ends.
//!
//! There are two so that no vote waits behind records. The receiver routes packets by log, so nodes
//! may differ in their shards. Peers and followers have memory of their own, because waiting behind
//! clients could make two nodes wait for each other.

use std::io;

use super::link::Links;
use super::transport::{Connection, Dial};
use crate::base::ids::NodeId;
use crate::format::cluster::HostPort;
use crate::format::peer::{Admission, Channel, Greeting, PeerError};
use crate::io::Io;

/// The pause before another attempt doubles from one tick to so many.
const MAX_PAUSE_TICKS: usize = 10;
/// For the answer to a greeting.
const ANSWER_TICKS: usize = 30;
/// The end of a process that was killed is noticed well within this. So one that is still heard is really there.
const DUPLICATE_TICKS: usize = 50;
/// A client forgets a broker that is no longer listed, and sends the requests that it had in flight there again.
/// So a node that is down stays listed for so long, which is about Kafka's `broker.session.timeout.ms`.
const GONE_TICKS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Down,
    Dialing,
    /// With the link's key, and the ticks that it has waited for the answer.
    Greeted(usize, usize),
    Open(usize),
}

/// The links to one node. The bulk link is made once the control link is open.
pub struct Outgoing {
    node: NodeId,
    pub address: HostPort,
    /// The address of the last attempt, if that was another.
    guess: Option<HostPort>,
    states: [State; 2],
    pause_ticks: usize,
    failures: u32,
    /// For how long the node has been down.
    down_ticks: usize,
    duplicate_ticks: Option<usize>,
    /// Why the last attempt has failed.
    problem: String,
}

/// What has become of a node's links.
#[derive(PartialEq, Eq)]
pub enum Change {
    Opened,
    Closed,
    Expelled(String),
}

pub const CHANNELS: [Channel; 2] = [Channel::Control, Channel::Bulk];

impl Outgoing {
    pub fn new(node: NodeId, address: HostPort) -> Self {
        Self {
            node,
            address,
            guess: None,
            states: [State::Down; 2],
            pause_ticks: 0,
            failures: 0,
            down_ticks: 0,
            duplicate_ticks: None,
            problem: String::new(),
        }
    }

    /// The keys of both links, if they are open.
    #[inline]
    pub fn open(&self) -> Option<[usize; 2]> {
        if let [State::Open(control), State::Open(bulk)] = self.states {
            Some([control, bulk])
        } else {
            None
        }
    }

    pub fn has(&self, key: usize) -> bool {
        self.keys().any(|it| it == key)
    }

    pub fn problem(&self) -> &str {
        &self.problem
    }

    /// Call it at each tick.
    pub fn note_state(&mut self, is_up: bool) {
        self.down_ticks = if is_up { 0 } else { self.down_ticks + 1 };
    }

    pub fn down_ticks(&self) -> usize {
        self.down_ticks
    }

    pub fn is_gone(&self) -> bool {
        self.down_ticks >= GONE_TICKS
    }

    /// The node has been heard from, so it is worth trying at once.
    pub fn hurry(&mut self) {
        (self.pause_ticks, self.failures) = (0, 0);
    }

    /// The connection that is due, if any. `own` is this shard's greeting to any node. Every other attempt tries one of the
    /// `spare` addresses.
    pub fn next_dial(&mut self, own: &Greeting, spare: &[HostPort]) -> Option<Dial> {
        let channel = match self.states {
            [State::Down, State::Down] if self.pause_ticks == 0 => Channel::Control,
            [State::Open(_), State::Down] => Channel::Bulk,
            _ => return None,
        };
        self.states[channel as usize] = State::Dialing;
        let turn = (channel == Channel::Control && self.failures % 2 == 1)
            .then_some(self.failures as usize / 2);
        self.guess = turn.and_then(|it| spare.iter().cycle().nth(it % spare.len().max(1))).cloned();
        Some(Dial {
            address: self.guess.as_ref().unwrap_or(&self.address).clone(),
            greeting: Greeting { to: self.node, channel, ..own.clone() },
        })
    }

    pub fn on_dialed(
        &mut self,
        channel: Channel,
        dialed: io::Result<Connection>,
        links: &mut Links,
        io: &mut dyn Io,
    ) {
        self.states[channel as usize] = State::Down;
        match dialed {
            Ok(connection) if channel == Channel::Bulk && self.states[0] == State::Down => {
                let key = links.open(connection);
                links.close(key);
            }
            Ok(connection) => {
                let key = links.open(connection);
                self.states[channel as usize] = State::Greeted(key, 0);
                links.get(key).receive(io, 0);
            }
            Err(error) => _ = self.fail(error.to_string(), links),
        }
    }

    /// For a link of its own on which an operation has ended.
    pub fn on_completion(
        &mut self,
        key: usize,
        links: &mut Links,
        io: &mut dyn Io,
    ) -> Option<Change> {
        let link = links.get(key);
        let state =
            self.states.iter_mut().find(|it| matches!(it, State::Greeted(own, _) if *own == key));
        let problem = match (link.next::<Admission>(), state) {
            (Ok(Some((Admission::Welcome, _))), Some(state)) => {
                *state = State::Open(key);
                self.guess.take().into_iter().for_each(|it| self.address = it);
                link.receive(io, 0);
                (self.failures, self.duplicate_ticks) = (0, None);
                return self.open().map(|_| {
                    self.problem.clear();
                    Change::Opened
                });
            }
            (Ok(Some((Admission::Expelled(reason), _))), Some(_)) => {
                self.fail(reason.clone(), links);
                return Some(Change::Expelled(reason));
            }
            (Ok(Some((Admission::Refused(reason), _))), Some(_)) => format!("it refuses this node: {reason}"),
            (Ok(Some((Admission::Duplicate, _))), Some(_)) => {
                let problem = "it still hears another process as this node";
                if *self.duplicate_ticks.get_or_insert(0) >= DUPLICATE_TICKS {
                    self.fail(problem.into(), links);
                    return Some(Change::Expelled("this directory is a copy of that of a node which is running. To add a node, start it with an empty --data-dir".into()));
                }
                return self.fail(problem.into(), links);
            }
            (Ok(Some(_)), _) => PeerError::Contents.to_string(),
            (Err(_), Some(_)) => "it does not answer as a keelmq's --peer-listen does; do both nodes use TLS for peers, or neither?".into(),
            (Err(error), None) => error.to_string(),
            (Ok(None), _) if link.has_ended() => "the connection has ended".into(),
            (Ok(None), _) => {
                link.receive(io, 0);
                return None;
            }
        };
        self.duplicate_ticks = None;
        self.fail(problem, links)
    }

    pub fn tick(&mut self, links: &mut Links) {
        self.pause_ticks = self.pause_ticks.saturating_sub(1);
        self.duplicate_ticks.iter_mut().for_each(|ticks| *ticks += 1);
        for state in &mut self.states {
            if let State::Greeted(_, ticks) = state {
                *ticks += 1;
            }
        }
        if self.states.iter().any(|it| matches!(it, State::Greeted(_, ANSWER_TICKS..))) {
            self.fail("it does not answer".into(), links);
        }
    }

    /// Closes both links. A connection that is being made is closed when it arrives.
    pub fn fail(&mut self, problem: String, links: &mut Links) -> Option<Change> {
        let was_open = self.open().is_some();
        self.keys().for_each(|key| links.close(key));
        self.states = self.states.map(|it| if it == State::Dialing { it } else { State::Down });
        self.pause_ticks = (1 << self.failures.min(8)).min(MAX_PAUSE_TICKS);
        self.failures += 1;
        if self.guess.is_none() {
            self.problem = problem;
        }
        was_open.then_some(Change::Closed)
    }

    fn keys(&self) -> impl Iterator<Item = usize> + use<> {
        self.states.into_iter().filter_map(|it| {
            if let State::Greeted(key, _) | State::Open(key) = it { Some(key) } else { None }
        })
    }
}
