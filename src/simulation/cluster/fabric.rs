//! The network between simulated nodes, and what the peer port's thread does on each.
//!
//! A link is a byte stream, as with TCP: a cut holds its bytes up, and ends it after a while. Beyond what TCP can
//! do, a packet may arrive again much later, even on another link.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::Node;
use crate::base::time::Moment;
use crate::base::units::KIB;
use crate::cluster::{Arrival, Connection, Dial};
use crate::format::peer::{self, Admission, Decoded, Hello, LogPacket, Packet};
use crate::io::Socket;
use crate::io::sim::{Crash, Network};

/// The socket buffer at either end.
const WINDOW_BYTES: usize = 24 * KIB;
/// A sender gives a link up when its bytes have gone unacknowledged for this long.
const GIVE_UP: Duration = Duration::from_secs(3);
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const JOIN_TIMEOUT: Duration = Duration::from_secs(7);
/// So many packets between two nodes are kept for repeating.
const KEPT_PACKETS: usize = 32;

/// A socket of one process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    node: usize,
    life: u64,
    socket: Socket,
}

/// One direction of a link.
struct Flow {
    to: End,
    /// It carries packets, and not the answer to a greeting.
    has_packets: bool,
    /// The start of a packet.
    partial: Vec<u8>,
    /// Since when it has had something to carry, and when that may arrive.
    waiting: (Moment, Moment),
}

pub struct Fabric {
    /// Nothing gets from the first node to the second.
    pub cuts: BTreeSet<(usize, usize)>,
    /// One in so many transfers is put off, for up to a second.
    pub delay_odds: Option<u32>,
    /// One in so many packets is followed by an old one.
    pub repeat_odds: Option<u32>,
    pub repeated: u64,
    /// Packets and their bytes, so far.
    pub carried: (u64, u64),
    /// While this is set, the calls between nodes are recorded. Afterwards they all arrive once more.
    pub records_calls: bool,
    recorded: BTreeMap<(usize, usize), Vec<u8>>,
    flows: BTreeMap<End, Flow>,
    /// The flows that have bytes or their end to carry.
    busy: BTreeSet<End>,
    /// Machines without power answer nothing, not even that a port is closed.
    dark: BTreeSet<usize>,
    /// Dials that time out, each with its node's life.
    unanswered: Vec<(Moment, usize, u64, Dial)>,
    /// For each node that asks to join, the seed's end of the connection and when it gives up.
    joins: BTreeMap<usize, (Option<End>, Moment)>,
    kept: BTreeMap<(usize, usize), Vec<Vec<u8>>>,
    random: SmallRng,
}

impl End {
    fn open(index: usize, nodes: &[Node]) -> (Self, Connection) {
        let socket = nodes[index].world.state().network.open_link(WINDOW_BYTES);
        (Self { node: index, life: nodes[index].life, socket }, Connection { socket, tunnel: None })
    }

    /// `None` if its process has ended.
    fn with<T>(self, nodes: &[Node], act: impl FnOnce(&mut Network, Socket) -> T) -> Option<T> {
        let node = &nodes[self.node];
        (node.life == self.life).then(|| act(&mut node.world.state().network, self.socket))
    }
}

impl Fabric {
    pub(super) fn new(random: SmallRng) -> Self {
        let (cuts, flows, busy, dark, unanswered, joins, kept) = Default::default();
        Self {
            cuts,
            delay_odds: None,
            repeat_odds: None,
            repeated: 0,
            carried: (0, 0),
            records_calls: false,
            recorded: BTreeMap::new(),
            flows,
            busy,
            dark,
            unanswered,
            joins,
            kept,
            random,
        }
    }

    /// Cuts both ways between a node and all of `others`.
    pub fn separate(&mut self, node: usize, others: impl IntoIterator<Item = usize>) {
        self.cuts.extend(others.into_iter().flat_map(|other| [(node, other), (other, node)]));
    }

    /// Returns whether anything has arrived.
    pub(super) fn poll(&mut self, nodes: &[Node], now: Moment) -> bool {
        let mut has_arrived = false;
        for (index, node) in nodes.iter().enumerate().filter(|(_, it)| it.broker.is_some()) {
            self.dark.remove(&index);
            while let Ok(dial) = node.dials.try_recv() {
                self.connect(index, dial, nodes, now);
                has_arrived = true;
            }
            let changed = node.world.state().network.take_changed();
            changed.into_iter().for_each(|it| {
                self.note_busy(End { node: index, life: node.life, socket: it }, now)
            });
        }
        for (_, index, life, dial) in self.unanswered.extract_if(.., |it| it.0 <= now) {
            if nodes[index].life == life {
                answer(&nodes[index], &dial, Err(ErrorKind::TimedOut.into()));
                has_arrived = true;
            }
        }
        for from in self.busy.clone() {
            has_arrived |= self.carry(from, nodes, now);
        }
        has_arrived
    }

    pub(super) fn deadline(&self, now: Moment) -> Option<Moment> {
        let flows = self
            .busy
            .iter()
            .map(|it| self.flows[it].waiting)
            .flat_map(|(since, due)| [due, since + GIVE_UP]);
        let others =
            self.unanswered.iter().map(|it| it.0).chain(self.joins.values().map(|it| it.1));
        flows.chain(others).filter(|&it| it > now).min()
    }

    pub(super) fn on_crash(&mut self, index: usize, crash: Crash, now: Moment) {
        self.dark.extend((crash == Crash::PowerCut).then_some(index));
        Vec::from_iter(self.flows.keys().copied().filter(|it| it.node == index))
            .into_iter()
            .for_each(|it| self.note_busy(it, now));
    }

    /// Ends the links of the machines that have no power, as TCP would in time. Thousands of them slow each step down.
    pub(super) fn drop_dark_links(&mut self, nodes: &[Node]) {
        let is_dark = |from: &End, flow: &mut Flow| {
            self.dark.contains(&from.node) || self.dark.contains(&flow.to.node)
        };
        for (from, _) in self.flows.extract_if(.., is_dark) {
            from.with(nodes, |it, socket| it.close(socket));
            self.busy.remove(&from);
        }
    }

    /// Asks one node after another. Returns the joiner's first metadata once it is let in.
    pub(super) fn ask_to_join(
        &mut self,
        index: usize,
        nodes: &[Node],
        now: Moment,
    ) -> Option<Vec<u8>> {
        self.dark.remove(&index);
        let pause = (None, now + Duration::from_millis(200));
        let (asked, until) = self.joins.get(&index).copied().unwrap_or_default();
        let answer = asked
            .and_then(|it| {
                it.with(nodes, |network, socket| {
                    let bytes = network.received(socket);
                    let Decoded { head, payload } = peer::decode::<Admission>(bytes).unwrap()?;
                    Some((head, bytes.get(payload)?.to_vec()))
                })
            })
            .flatten();
        match answer {
            Some((Admission::Joined, welcome)) => {
                return self.joins.remove(&index).map(|_| welcome);
            }
            Some(_) => _ = self.joins.insert(index, pause),
            None if now < until => {}
            None => {
                let seed = self.random.random_range(0..nodes.len());
                self.joins.insert(index, pause);
                let broker = nodes[seed].broker.as_ref().filter(|_| self.reaches(index, seed))?;
                let (end, connection) = End::open(seed, nodes);
                broker.deliver(
                    0,
                    Arrival::Accepted(Hello::Join(nodes[index].address.clone()), connection),
                );
                self.joins.insert(index, (Some(end), now + JOIN_TIMEOUT));
            }
        }
        None
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        !self.cuts.contains(&(from, to)) && !self.dark.contains(&from) && !self.dark.contains(&to)
    }

    fn connect(&mut self, from: usize, dial: Dial, nodes: &[Node], now: Moment) {
        // The founder has no address until it has registered one.
        let to = usize::from(dial.address.1).saturating_sub(1);
        if !self.reaches(from, to) {
            return self.unanswered.push((now + DIAL_TIMEOUT, from, nodes[from].life, dial));
        }
        let Some(broker) = &nodes[to].broker else {
            return answer(&nodes[from], &dial, Err(ErrorKind::ConnectionRefused.into()));
        };
        let [(near, dialed), (far, accepted)] = [from, to].map(|it| End::open(it, nodes));
        for (from, to) in [(near, far), (far, near)] {
            self.flows.insert(
                from,
                Flow { to, has_packets: from == near, partial: Vec::new(), waiting: (now, now) },
            );
        }
        answer(&nodes[from], &dial, Ok(dialed));
        broker.deliver(
            dial.greeting.shard,
            Arrival::Accepted(Hello::Member(dial.greeting), accepted),
        );
    }

    fn note_busy(&mut self, from: End, now: Moment) {
        if let Some(flow) = self.flows.get_mut(&from)
            && self.busy.insert(from)
        {
            let is_late = self.delay_odds.is_some_and(|odds| self.random.random_ratio(1, odds));
            let micros = if is_late { 1 << self.random.random_range(7..21) } else { 0 };
            flow.waiting = (now, now + Duration::from_micros(micros));
        }
    }

    /// Returns whether anything has changed for a node.
    fn carry(&mut self, from: End, nodes: &[Node], now: Moment) -> bool {
        let Flow { to, waiting: (since, due), .. } = self.flows[&from];
        let is_full = to.with(nodes, |it, socket| {
            !it.has_ended(socket) && it.unread_bytes(socket) >= WINDOW_BYTES
        }) == Some(true);
        if !self.reaches(from.node, to.node) || is_full || now < due {
            let give_up = |it: &mut Network, socket| {
                let was_open = !it.has_ended(socket);
                it.close(socket);
                it.received(socket).clear();
                was_open
            };
            return since + GIVE_UP <= now && from.with(nodes, give_up) == Some(true);
        }
        let (bytes, has_ended) = from
            .with(nodes, |it, socket| (std::mem::take(it.received(socket)), it.has_ended(socket)))
            .unwrap_or((Vec::new(), true));
        let bytes =
            if self.flows[&from].has_packets { self.whole_packets(from, &bytes) } else { bytes };
        to.with(nodes, |it, socket| {
            if !it.has_ended(socket) {
                it.send(socket, &bytes);
            }
            if has_ended {
                it.close(socket);
            }
        });
        self.busy.remove(&from);
        if has_ended {
            self.flows.remove(&from);
            self.note_busy(to, now);
        }
        true
    }

    fn whole_packets(&mut self, from: End, bytes: &[u8]) -> Vec<u8> {
        let Flow { to, partial, .. } = self.flows.get_mut(&from).unwrap();
        let (kept, mut whole) = (self.kept.entry((from.node, to.node)).or_default(), Vec::new());
        partial.extend_from_slice(bytes);
        while let Some(Decoded { head, payload }) =
            peer::decode::<Packet>(partial).unwrap().filter(|it| it.payload.end <= partial.len())
        {
            let packet = Vec::from_iter(partial.drain(..payload.end));
            self.carried = (self.carried.0 + 1, self.carried.1 + packet.len() as u64);
            whole.extend_from_slice(&packet);
            let recorded = self.recorded.entry((from.node, to.node)).or_default();
            match head {
                Packet::Call(_) if self.records_calls => recorded.extend_from_slice(&packet),
                _ if self.records_calls => {}
                _ => whole.append(recorded),
            }
            if self.repeat_odds.is_some_and(|odds| self.random.random_ratio(1, odds)) {
                whole.extend_from_slice(kept.choose(&mut self.random).unwrap_or(&packet));
                self.repeated += 1;
            }
            // These say how things are now, and rely on the order within their link.
            match self.random.random_range(0..KEPT_PACKETS) {
                _ if matches!(head, Packet::Ping(_) | Packet::Log(_, LogPacket::Leads { .. })) => {}
                place if place < kept.len() => kept[place] = packet,
                _ => kept.push(packet),
            }
        }
        whole
    }
}

fn answer(node: &Node, Dial { greeting, .. }: &Dial, dialed: std::io::Result<Connection>) {
    node.broker
        .as_ref()
        .unwrap()
        .deliver(greeting.shard, Arrival::Dialed(greeting.to, greeting.channel, dialed));
}
