//! A shard's calls to other nodes, and theirs to it. What they ask is for the shard to say.

use std::collections::BTreeMap;

use crate::base::ids::{NodeId, ShardId, Ticket};
use crate::format::peer::{CallId, Packet};
use crate::io::Slice;
use crate::mail::{Outcome, Turn};
use crate::replica::Peers;

/// A call is given up after so many ticks, and at once when its node goes down.
const TIMEOUT_TICKS: usize = 100;

/// Who waits for a reply.
#[derive(Clone, Copy)]
pub enum Caller {
    Peer(NodeId, CallId),
    Own(Ticket),
}

pub struct Calls {
    shard: ShardId,
    last_number: u64,
    /// Each with its node, and the ticks that it has waited.
    pending: BTreeMap<u64, (Ticket, NodeId, usize)>,
    /// For the shard to serve.
    pub received: Vec<(Caller, Slice)>,
}

impl Calls {
    /// `first_number` is random, so that no reply to an earlier process is taken for one's own.
    pub fn new(shard: ShardId, first_number: u64) -> Self {
        Self { shard, last_number: first_number, pending: BTreeMap::new(), received: Vec::new() }
    }

    pub fn send(
        &mut self,
        ticket: Ticket,
        node: NodeId,
        task: Slice,
        peers: &mut Peers,
        turn: &mut Turn,
    ) {
        if node == turn.catalog.own_node() {
            return self.received.push((Caller::Own(ticket), task));
        } else if peers.state(node).is_none() {
            return turn.answer(ticket, Outcome::Remote(None));
        }
        self.last_number = self.last_number.wrapping_add(1);
        self.pending.insert(self.last_number, (ticket, node, 0));
        peers.send_with(
            node,
            &Packet::Call(CallId { shard: self.shard.0, number: self.last_number }),
            task,
        );
    }

    pub fn on_reply(&mut self, from: NodeId, number: u64, reply: Option<Slice>, turn: &mut Turn) {
        if let Some((_, (ticket, ..))) =
            self.pending.extract_if(number..=number, |_, it| it.1 == from).next()
        {
            turn.answer(ticket, Outcome::Remote(reply.map(|it| Slice::copy_of(&it))));
        }
    }

    pub fn tick(&mut self) {
        self.pending.values_mut().for_each(|it| it.2 += 1);
    }

    pub fn give_up_lost(&mut self, peers: &Peers, turn: &mut Turn) {
        let lost = self.pending.extract_if(.., |_, &mut (_, node, ticks)| {
            ticks >= TIMEOUT_TICKS || peers.state(node).is_none()
        });
        lost.for_each(|(_, (ticket, ..))| turn.answer(ticket, Outcome::Remote(None)));
    }
}

impl Caller {
    /// Without a reply, the call has failed.
    pub fn answer(self, reply: Option<Slice>, peers: &mut Peers, turn: &mut Turn) {
        match (self, reply) {
            (Self::Own(ticket), reply) => turn.answer(ticket, Outcome::Remote(reply)),
            (Self::Peer(node, id), Some(reply)) => peers.send_with(node, &Packet::Reply(id), reply),
            (Self::Peer(node, id), None) => peers.send(node, &Packet::Reply(id)),
        }
    }
}
