//! The other nodes, as a shard's replicas see them: whether each is up, and what is gathered for its links.
//!
//! A packet for a link that is down is dropped, and Raft makes up for it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, swap, take};

use crate::base::budget::Permit;
use crate::base::ids::{LogId, NodeId};
use crate::base::limits::PAGE_BYTES;
use crate::base::units::{KIB, MIB};
use crate::format::peer::{self, Channel, NodeState, Packet};
use crate::io::{Message, Slice};

pub struct Peers {
    own: NodeState,
    nodes: BTreeMap<NodeId, Peer>,
    /// The shard's share of the memory for all bulk links.
    limit_bytes: usize,
    /// Logs that have waited for a bulk link, which now has room.
    unblocked: Vec<LogId>,
}

#[derive(Default)]
struct Peer {
    /// `None` while it is down.
    state: Option<NodeState>,
    /// Counts the times that it has come up.
    generation: u32,
    /// For each channel, unless its link is down.
    gathered: [Option<Message>; 2],
    /// What the gathered bulk packets hold or pin.
    bulk_bytes: usize,
    blocked: BTreeSet<LogId>,
    /// Entries are being read for it, and such entries are gathered. Either keeps the next read waiting, so a node
    /// that does not read its link holds little memory.
    is_loading: bool,
    has_loaded: bool,
    awaiting_load: BTreeSet<LogId>,
}

/// A shorter run of frames is copied: that costs less than a part of a vectored write, and pins no page.
const MAX_COPIED_BYTES: usize = 2 * KIB;

impl Peer {
    fn on_emptied(&mut self, unblocked: &mut Vec<LogId>) {
        (self.bulk_bytes, self.has_loaded) = (0, false);
        unblocked.extend(take(&mut self.blocked));
        self.offer_load(unblocked);
    }

    /// Only to a few, since thousands may wait. All of them ask again at each tick.
    fn offer_load(&mut self, unblocked: &mut Vec<LogId>) {
        if !self.is_loading && !self.has_loaded {
            unblocked.extend(std::iter::from_fn(|| self.awaiting_load.pop_first()).take(4));
        }
    }
}

impl Peers {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            own: NodeState::Starting,
            nodes: BTreeMap::new(),
            limit_bytes,
            unblocked: Vec::new(),
        }
    }

    pub fn own_state(&self) -> NodeState {
        self.own
    }

    pub fn set_own_state(&mut self, state: NodeState) {
        self.own = state;
    }

    #[inline]
    pub fn state(&self, node: NodeId) -> Option<NodeState> {
        self.nodes.get(&node)?.state
    }

    pub fn generation(&self, node: NodeId) -> u32 {
        self.nodes.get(&node).map_or(0, |peer| peer.generation)
    }

    /// Returns whether that is a change.
    pub fn set_state(&mut self, node: NodeId, state: Option<NodeState>) -> bool {
        let peer = self.nodes.entry(node).or_default();
        peer.generation += u32::from(peer.state.is_none());
        replace(&mut peer.state, state) != state
    }

    /// Drops what was gathered for the link before.
    pub fn set_connected(&mut self, node: NodeId, channel: Channel, is_connected: bool) {
        let peer = self.nodes.entry(node).or_default();
        peer.gathered[channel as usize] = is_connected.then(Message::default);
        if channel == Channel::Bulk {
            peer.on_emptied(&mut self.unblocked);
        }
    }

    /// The most that is gathered for one bulk link. As much again is being sent, and each node receives as much.
    pub fn window_bytes(&self) -> usize {
        (self.limit_bytes / 4 / self.nodes.len().max(1)).clamp(PAGE_BYTES, MIB)
    }

    #[inline]
    pub fn send(&mut self, node: NodeId, packet: &Packet) {
        if let Some(message) = self.message(node, Channel::Control) {
            peer::encode(packet, 0, &mut message.bytes);
        }
    }

    /// A small payload does not wait behind records.
    pub fn send_with(&mut self, node: NodeId, packet: &Packet, payload: Slice) {
        if payload.len() > MAX_COPIED_BYTES {
            self.send_bulk(node, packet, &[payload], None);
        } else if let Some(message) = self.message(node, Channel::Control) {
            peer::encode(packet, payload.len(), &mut message.bytes);
            message.bytes.extend_from_slice(&payload);
        }
    }

    pub fn broadcast(&mut self, packet: &Packet) {
        let messages = self
            .nodes
            .values_mut()
            .filter_map(|it| it.gathered[Channel::Control as usize].as_mut());
        messages.for_each(|message| peer::encode(packet, 0, &mut message.bytes));
    }

    /// Whether the node's bulk link takes more. If not, the log is [unblocked](Self::take_unblocked) when it does.
    #[inline]
    pub fn has_room(&mut self, node: NodeId, log: LogId) -> bool {
        let window_bytes = self.window_bytes();
        let peer = self.nodes.entry(node).or_default();
        let has_room =
            peer.gathered[Channel::Bulk as usize].is_some() && peer.bulk_bytes < window_bytes;
        if !has_room {
            peer.blocked.insert(log);
        }
        has_room
    }

    /// Whether a log may have entries read for the node now. If so, [`Self::end_load`] has to follow.
    pub fn begin_load(&mut self, node: NodeId, log: LogId) -> bool {
        let peer = self.nodes.entry(node).or_default();
        if peer.is_loading || peer.has_loaded {
            peer.awaiting_load.insert(log);
            return false;
        }
        peer.is_loading = true;
        true
    }

    pub fn end_load(&mut self, node: NodeId) {
        let peer = self.nodes.entry(node).or_default();
        peer.is_loading = false;
        peer.offer_load(&mut self.unblocked);
    }

    /// `permit` is for the memory of the payload, if that is not a log's own pages.
    pub fn send_bulk(
        &mut self,
        node: NodeId,
        packet: &Packet,
        payload: &[Slice],
        permit: Option<Permit>,
    ) {
        let Some(Peer { gathered: [_, Some(message)], bulk_bytes, has_loaded, .. }) =
            self.nodes.get_mut(&node)
        else {
            return;
        };
        let bytes_before = message.bytes.len();
        peer::encode(packet, payload.iter().map(|it| it.len()).sum(), &mut message.bytes);
        for slice in payload {
            if slice.len() <= MAX_COPIED_BYTES {
                message.bytes.extend_from_slice(slice);
            } else {
                *bulk_bytes += slice.len().max(PAGE_BYTES);
                message.push(slice.clone());
            }
        }
        *bulk_bytes += message.bytes.len() - bytes_before;
        *has_loaded |= permit.is_some();
        permit.into_iter().for_each(|it| message.hold(it));
    }

    pub fn gathered_bytes(&self, node: NodeId, channel: Channel) -> usize {
        self.nodes
            .get(&node)
            .and_then(|it| it.gathered[channel as usize].as_ref())
            .map_or(0, Message::len)
    }

    /// Exchanges what is gathered for a link with an empty message.
    pub fn swap_gathered(&mut self, node: NodeId, channel: Channel, empty: &mut Message) {
        let Some(peer) = self.nodes.get_mut(&node) else { return };
        peer.gathered[channel as usize].iter_mut().for_each(|gathered| swap(gathered, empty));
        if channel == Channel::Bulk {
            peer.on_emptied(&mut self.unblocked);
        }
    }

    pub fn has_unblocked(&self) -> bool {
        !self.unblocked.is_empty()
    }

    pub fn take_unblocked(&mut self) -> Vec<LogId> {
        take(&mut self.unblocked)
    }

    fn message(&mut self, node: NodeId, channel: Channel) -> Option<&mut Message> {
        self.nodes.get_mut(&node)?.gathered[channel as usize].as_mut()
    }
}
