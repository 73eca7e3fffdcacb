//! Opens, serves and closes a shard's links, and keeps the replicas' view of the peers up to date.

use std::time::Duration;

use super::{BUFFER_RETRY, Member, view};
use crate::base::ids::{NodeId, ShardId};
use crate::base::time::Moment;
use crate::base::units::MIB;
use crate::cluster::incoming;
use crate::cluster::metadata::{Asker, Request};
use crate::cluster::outgoing::{CHANNELS, Change, Outgoing};
use crate::cluster::transport::{Arrival, Connection};
use crate::engine::Engine;
use crate::format::cluster::HostPort;
use crate::format::peer::{Admission, Channel, Greeting, Hello, NodeState, Packet};
use crate::io::{Completion, Io};
use crate::mail::{ClusterMail, Mail, Turn};
use crate::meta::{Catalog, NodeCommand};

/// So many empty directories may wait for their answer at a time.
const MAX_JOINERS: usize = 16;
/// A node that has left so much of its control link unread is cut off, and starts afresh.
const MAX_CONTROL_BYTES: usize = 8 * MIB;

impl Member {
    pub fn handle(
        &mut self,
        key: usize,
        completion: Completion,
        engine: &mut Engine,
        io: &mut dyn Io,
        turn: &mut Turn,
    ) {
        self.links.get(key).handle(completion, io);
        if self.incoming.sender(key).is_some() {
            return self.read_packets(key, engine, turn);
        }
        let Some((&node, outgoing)) = self.outgoing.iter_mut().find(|(_, it)| it.has(key)) else {
            return;
        };
        if let Some(change) = outgoing.on_completion(key, &mut self.links, io) {
            self.on_change(node, change, engine, turn.catalog);
        }
    }

    /// Call it at the end of each turn: it sends what has been gathered, and reads on.
    pub fn flush(&mut self, engine: &mut Engine, io: &mut dyn Io, turn: &mut Turn) {
        let peers = engine.peers();
        for (&node, outgoing) in &mut self.outgoing {
            outgoing
                .next_dial(&self.greeting, &self.spare_seeds)
                .into_iter()
                .for_each(&self.transport.dial);
            for (channel, key) in CHANNELS.into_iter().zip(outgoing.open().into_iter().flatten()) {
                if peers.gathered_bytes(node, channel) > 0 {
                    self.links
                        .get(key)
                        .send(io, |message| peers.swap_gathered(node, channel, message));
                }
            }
        }
        let (limit_bytes, mut unread) = (peers.window_bytes(), Vec::new());
        self.receive_at = None;
        for key in self.incoming.keys() {
            let link = self.links.get(key);
            if !link.receive(io, limit_bytes) {
                self.receive_at.get_or_insert(turn.now.moment + BUFFER_RETRY);
            } else if link.has_received() || link.has_ended() {
                unread.push(key);
            }
        }
        for key in unread {
            self.receive_at = Some(Moment::default());
            self.read_packets(key, engine, turn);
        }
        self.links.poll(io);
    }

    pub(super) fn take_arrivals(&mut self, engine: &mut Engine, io: &mut dyn Io, turn: &mut Turn) {
        while let Ok(arrival) = self.transport.arrivals.try_recv() {
            match arrival {
                Arrival::Dialed(node, channel, dialed) => match self.outgoing.get_mut(&node) {
                    Some(outgoing) => outgoing.on_dialed(channel, dialed, &mut self.links, io),
                    None => dialed.into_iter().for_each(|it| self.discard(it)),
                },
                Arrival::Accepted(Hello::Member(greeting), connection) => {
                    self.admit(&greeting, connection, io, turn)
                }
                Arrival::Accepted(Hello::Join(address), connection) => {
                    let key = self.links.open(connection);
                    if engine.peers().own_state() == NodeState::Running
                        && self.joiners < MAX_JOINERS
                    {
                        self.joiners += 1;
                        self.metadata()
                            .submit(Request::Node(Asker::Joiner(key), NodeCommand::Join(address)));
                    } else {
                        let refusal = Admission::Refused(
                            "it is starting, stopping or busy with other nodes".into(),
                        );
                        self.links.answer_and_close(key, refusal.encode(&[]), io);
                    }
                }
            }
        }
    }

    pub(super) fn tick_links(&mut self, engine: &mut Engine, catalog: &Catalog) {
        self.incoming.tick(&mut self.links);
        let is_known = |seed: &HostPort| {
            *seed == self.greeting.address || self.outgoing.values().any(|it| it.address == *seed)
        };
        self.spare_seeds = self
            .seeds
            .iter()
            .filter(|it| !view(catalog).has_quorum() && !is_known(it))
            .cloned()
            .collect();
        let mut cut_off = Vec::new();
        for (&node, outgoing) in &mut self.outgoing {
            outgoing.tick(&mut self.links);
            let was_gone = outgoing.is_gone();
            outgoing.note_state(engine.peers().state(node).is_some());
            self.has_news |= outgoing.is_gone() != was_gone;
            if engine.peers().gathered_bytes(node, Channel::Control) > MAX_CONTROL_BYTES {
                cut_off.extend(
                    outgoing
                        .fail("it does not read what it is sent".into(), &mut self.links)
                        .map(|it| (node, it)),
                );
            }
        }
        cut_off
            .into_iter()
            .for_each(|(node, change)| self.on_change(node, change, engine, catalog));
        ping(engine);
    }

    /// Tells every shard what this one's links have heard.
    pub(super) fn spread_news(&mut self, turn: &mut Turn) {
        for news in self.incoming.news.drain(..) {
            let ClusterMail::Heard { node, start, shard, shards, state } = news else { continue };
            let mail = |to| {
                (
                    ShardId(to),
                    Mail::Cluster(ClusterMail::Heard { node, start, shard, shards, state }.into()),
                )
            };
            turn.outbox.extend((0..self.greeting.shards).map(mail));
        }
    }

    /// A node is up when it is heard, and this shard can send to it.
    pub(super) fn review_peer(&mut self, node: NodeId, engine: &mut Engine) {
        let is_connected = self.outgoing.get(&node).is_some_and(|it| it.open().is_some());
        if engine.peers().set_state(node, self.liveness.state(node).filter(|_| is_connected)) {
            engine.wake_groups(Some(node));
            self.has_news = true;
        }
    }

    /// A node's own word counts for more than the metadata's, which may be from before it moved.
    pub(super) fn learn_address(&mut self, node: NodeId, address: &HostPort) {
        let outgoing =
            self.outgoing.entry(node).or_insert_with(|| Outgoing::new(node, address.clone()));
        outgoing.address.clone_from(address);
        outgoing.hurry();
    }

    pub(super) fn forget_node(&mut self, node: NodeId, engine: &mut Engine, catalog: &Catalog) {
        self.incoming.close_all(|it| it == node, &mut self.links);
        if let Some(change) =
            self.outgoing.remove(&node).and_then(|mut it| it.fail(String::new(), &mut self.links))
        {
            self.on_change(node, change, engine, catalog);
        }
    }

    fn admit(&mut self, greeting: &Greeting, connection: Connection, io: &mut dyn Io, turn: &Turn) {
        let (key, admission) = (
            self.links.open(connection),
            incoming::judge(greeting, &self.greeting, view(turn.catalog), &self.liveness),
        );
        let reason = match &admission {
            Admission::Refused(reason) | Admission::Expelled(reason) => reason,
            // A node that is restarted at once may be quicker than the end of its old links.
            Admission::Duplicate if !self.stays_duplicate(greeting, turn.now.moment) => {
                return self.links.answer_and_close(key, admission.encode(&[]), io);
            }
            Admission::Duplicate => {
                "another process is still heard as that node; is its directory a copy?"
            }
            Admission::Welcome | Admission::Joined => {
                self.links.get(key).send(io, |message| message.bytes = admission.encode(&[]));
                self.learn_address(greeting.from, &greeting.address);
                return self.incoming.admit(key, greeting, &mut self.links);
            }
        };
        let Greeting { from, address: (host, port), .. } = greeting;
        self.warn(
            turn.now.moment,
            format_args!(
                "the peer at {host}:{port}, which says that it is node {from}, is refused: {reason}"
            ),
        );
        self.links.answer_and_close(key, admission.encode(&[]), io);
    }

    fn stays_duplicate(&mut self, greeting: &Greeting, now: Moment) -> bool {
        self.duplicate.take_if(|it| Some(&it.0) != greeting.starts.last());
        self.duplicate = self.duplicate.or(greeting.starts.last().map(|&it| (it, now)));
        self.duplicate.is_some_and(|(_, since)| now - since >= Duration::from_secs(1))
    }

    fn on_change(&mut self, node: NodeId, change: Change, engine: &mut Engine, catalog: &Catalog) {
        CHANNELS.into_iter().for_each(|channel| {
            engine.peers().set_connected(node, channel, change == Change::Opened)
        });
        match change {
            Change::Opened => {
                ping(engine);
                engine.announce_leaders(node);
                self.ask_for_leaders(catalog.stored_topics(), Some(node), engine, catalog);
            }
            Change::Closed => {}
            Change::Expelled(reason) => self.expulsion = Some(reason),
        }
        self.review_peer(node, engine);
    }

    fn discard(&mut self, connection: Connection) {
        let key = self.links.open(connection);
        self.links.close(key);
    }
}

pub(super) fn ping(engine: &mut Engine) {
    let state = engine.peers().own_state();
    engine.peers().broadcast(&Packet::Ping(state));
}
