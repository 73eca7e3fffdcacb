//! All that a shard reads for other nodes and is sent by them, beyond the entries in memory.

use std::collections::VecDeque;

use slab::Slab;

use super::donor::Donor;
use super::install::Install;
use crate::base::ids::{LogFile, LogId, NodeId, ReplicaId, Requester, ShardId, Ticket};
use crate::base::position::LogPosition;
use crate::base::time::{Moment, Now, earliest};
use crate::base::typed::Unpack;
use crate::engine::Engine;
use crate::format::peer::{CopyPacket, CopyStep, NodeState, Packet};
use crate::io::{Completion, Io};
use crate::partition::LogError;
use crate::replica::{Answer, Replica, Request};
use crate::storage::LogSpec;

/// So many copies go out from a shard at a time, and twice as many may come in.
const MAX_DONORS: usize = 4;

/// The round of a ticket, by what its part is the key of.
const LOAD: u32 = 0;
const DONOR: u32 = 1;

pub struct Transfers {
    shard: ShardId,
    /// Reads for followers that lag.
    loads: Slab<(LogId, ReplicaId, LogPosition)>,
    wanted: VecDeque<(LogId, ReplicaId)>,
    donors: Slab<Donor>,
    installs: Slab<Install>,
    last_attempt: u64,
}

impl Transfers {
    /// `first_attempt` is random.
    pub fn new(shard: ShardId, first_attempt: u64) -> Self {
        let (loads, wanted, donors, installs) = Default::default();
        Self { shard, loads, wanted, donors, installs, last_attempt: first_attempt }
    }

    pub fn load(
        &mut self,
        log: LogId,
        follower: ReplicaId,
        position: LogPosition,
        bytes: usize,
        engine: &mut Engine,
        now: Now,
    ) {
        let key = self.loads.insert((log, follower, position));
        let request =
            Request::bytes(LogFile::Segment(position.segment()), position.in_file(), bytes);
        engine.submit(ticket(self.shard, LOAD, key), log, 0, request.split().0, now);
    }

    /// The metadata's log goes first, since a node can do nothing without it.
    pub fn copy(&mut self, log: LogId, follower: ReplicaId, is_urgent: bool) {
        if is_urgent {
            self.wanted.push_front((log, follower))
        } else {
            self.wanted.push_back((log, follower))
        }
    }

    pub fn on_answer(
        &mut self,
        ticket: Ticket,
        answer: Result<Answer, LogError>,
        engine: &mut Engine,
        now: Now,
    ) {
        let read = answer.and_then(|it| Unpack::unpack(it).ok_or(LogError::Storage));
        if ticket.round == DONOR {
            return self.donors[ticket.part as usize].on_read(read, engine, now.moment);
        }
        let (log, follower, position) = self.loads.remove(ticket.part as usize);
        engine.step_group(log, now, |it, local, context| {
            it.on_loaded(follower, position, read, local, context)
        });
        engine.peers().end_load(follower.node);
    }

    pub fn receive(
        &mut self,
        from: NodeId,
        log: LogId,
        CopyPacket { attempt, number, step }: CopyPacket,
        payload: &[u8],
        engine: &mut Engine,
        now: Now,
    ) {
        let has_room = self.installs.len() < 2 * MAX_DONORS && engine.has_room_for(log, now.moment);
        let install = self.installs.iter_mut().map(|(_, it)| it).find(|it| it.spec.id == log);
        match (step, install) {
            (step @ (CopyStep::Done | CopyStep::Failed), _) => {
                let copies = self.donors.len() as u32;
                let own = self.donors.iter_mut().filter(|(_, it)| {
                    (it.log, it.attempt, it.follower.node) == (log, attempt, from)
                });
                own.for_each(|(_, donor)| {
                    donor.on_answer(number, step == CopyStep::Done, copies, now.moment)
                });
            }
            (CopyStep::Begin(replica), None) if has_room && accepts(log, replica, engine) => {
                let spec = engine.replica(log).expect("it accepts the copy").spec().clone();
                self.installs.insert(Install::begin(from, attempt, spec, engine.layout()));
            }
            (step, Some(install)) if (install.sender, install.attempt) == (from, attempt) => {
                install.receive(number, step, payload, engine, now)
            }
            (step, install) => {
                // The sender of the copy that is in the way has given up, or is no longer the leader.
                if let (CopyStep::Begin(_), Some(install)) =
                    (step, install.filter(|it| it.is_receiving()))
                {
                    install.call_off();
                }
                engine.peers().send(
                    from,
                    &Packet::Copy(log, CopyPacket { attempt, number, step: CopyStep::Failed }),
                );
            }
        }
    }

    pub fn handle(&mut self, key: usize, completion: Completion) {
        self.installs[key].handle(completion);
    }

    pub fn alter_log(&mut self, spec: &LogSpec) {
        self.installs
            .iter_mut()
            .filter(|(_, it)| it.spec.id == spec.id)
            .for_each(|(_, it)| it.spec = spec.clone());
    }

    /// Returns true once no copy of a deleted log is on its way here; call it again until then.
    pub fn drop_log(&mut self, log: LogId) -> bool {
        self.installs
            .iter_mut()
            .find(|(_, it)| it.spec.id == log)
            .map(|(_, it)| it.call_off())
            .is_none()
    }

    pub fn tick(&mut self, engine: &mut Engine, io: &mut dyn Io) {
        self.donors
            .iter_mut()
            .for_each(|(_, it)| it.tick(engine.peers().state(it.follower.node).is_some()));
        self.installs.iter_mut().for_each(|(key, it)| it.tick(key, io));
    }

    /// Returns whether the engine may have more to do.
    pub fn poll(
        &mut self,
        engine: &mut Engine,
        release: &mut dyn FnMut(&mut Engine, LogId) -> bool,
        io: &mut dyn Io,
        now: Now,
    ) -> bool {
        let mut has_acted = false;
        while let Some((log, follower)) =
            self.wanted.pop_front_if(|_| self.donors.len() < MAX_DONORS)
        {
            self.last_attempt = self.last_attempt.wrapping_add(1);
            Donor::begin(log, follower, self.last_attempt, engine, now.moment)
                .into_iter()
                .for_each(|it| _ = self.donors.insert(it));
            has_acted = true;
        }
        self.donors.retain(|key, donor| {
            let was_reading = donor.is_reading();
            donor.poll(ticket(self.shard, DONOR, key), engine, now);
            let outcome = donor.outcome.filter(|_| !donor.is_reading());
            if let Some(is_done) = outcome {
                engine.step_group(donor.log, now, |it, _, _| {
                    it.end_copy(donor.follower, donor.copied(), is_done)
                });
            }
            has_acted |= outcome.is_some() || donor.is_reading() != was_reading;
            outcome.is_none()
        });
        self.installs.retain(|key, install| {
            has_acted |= install.poll(key, engine, release, io);
            !install.is_over()
        });
        has_acted
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest(self.donors.iter().map(|(_, it)| it.deadline()))
    }
}

fn accepts(log: LogId, replica: ReplicaId, engine: &mut Engine) -> bool {
    let is_taking_part = |it: &Replica| it.replication().is_some_and(|it| it.accepts_copy(replica));
    engine.replica(log).is_some_and(is_taking_part)
        && engine.peers().own_state() != NodeState::Leaving
}

fn ticket(shard: ShardId, round: u32, key: usize) -> Ticket {
    Ticket { shard, requester: Requester::Replication, round, part: key as u32 }
}
