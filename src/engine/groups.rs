//! What the Raft groups of a shard share: the peers, the packets that wait for memory, and the clock.

use std::collections::VecDeque;

use super::memory::Memory;
use super::replicas::{Queue, QueuePlaces};
use crate::base::ids::{LogId, NodeId};
use crate::base::limits::Limits;
use crate::base::time::{Moment, Now};
use crate::cache::Cache;
use crate::format::peer::{LogPacket, PeerError};
use crate::io::Slice;
use crate::replica::{Answers, Context, Peers, Replica, ReplicaEvent, Replication};

/// A turn ticks or steps so many groups, and leaves the rest for the next.
const STEPS_PER_TURN: usize = 256;

/// A packet for one of this shard's logs.
pub struct Inbound {
    pub from: NodeId,
    pub log: LogId,
    pub packet: LogPacket,
    /// It pins its link's buffer, so a link whose packets wait is soon not read any more.
    pub payload: Option<Slice>,
}

pub struct Groups {
    pub peers: Peers,
    /// Those that may add to a log, in the order in which they came.
    pub inbound: VecDeque<Inbound>,
    pub events: Vec<(LogId, ReplicaEvent)>,
    /// The nodes that have sent what makes no sense.
    pub faults: Vec<(NodeId, PeerError)>,
    /// When the awake groups are next ticked, and how many the present tick has yet to reach.
    pub tick_at: Moment,
    pub unticked: usize,
    /// When the next few groups are woken.
    pub wake_at: Moment,
    steps_left: usize,
    applied: Vec<(usize, usize)>,
    /// A replica for which appends wait may take them now.
    has_changed: bool,
}

impl Groups {
    pub fn new(limits: &Limits) -> Self {
        Self {
            peers: Peers::new(limits.peer_bytes),
            inbound: VecDeque::new(),
            events: Vec::new(),
            faults: Vec::new(),
            tick_at: Moment::default(),
            unticked: 0,
            wake_at: Moment::default(),
            steps_left: STEPS_PER_TURN,
            applied: Vec::new(),
            has_changed: false,
        }
    }

    pub fn begin_turn(&mut self) {
        self.steps_left = STEPS_PER_TURN;
    }

    /// Returns false if the turn has had its share.
    pub fn take_step(&mut self) -> bool {
        self.steps_left.checked_sub(1).map(|left| self.steps_left = left).is_some()
    }

    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn context<'a>(
        &'a mut self,
        memory: &Memory,
        cache: &'a mut Cache,
        answers: &'a mut Answers,
        now: Now,
    ) -> Context<'a> {
        let (has_memory, Self { peers, events, applied, .. }) =
            (memory.admits_followers(cache), self);
        Context { peers, cache, answers, events, applied, has_memory, now }
    }

    /// For a replica that has changed.
    pub fn poll_replica(
        &mut self,
        replica: &mut Replica,
        places: &mut QueuePlaces,
        memory: &mut Memory,
        cache: &mut Cache,
        answers: &mut Answers,
        now: Now,
    ) {
        let delays = |it: &Replica| {
            it.has_waiting() && it.replication().is_some_and(|it| it.delays_append(false))
        };
        let has_delayed = delays(replica);
        replica.replicate_with(&mut self.context(memory, cache, answers, now), Replication::poll);
        self.has_changed |= has_delayed && !delays(replica);
        for (slot, producers_before) in self.applied.drain(..) {
            memory.note_append(replica, slot, producers_before);
        }
        if replica.replication().is_some_and(Replication::is_awake) {
            places.push(Queue::Awake);
        }
    }
}
