//! A coordinator of transactions, as a [`StateMachine`]. It hands writes and markers to their participants,
//! on whichever shards, and passes the answer to a write back to its client.

use std::mem::take;

use slab::Slab;

use super::coordinators::{Record, StateMachine};
use super::{Outcome, Task, Turn};
use crate::base::budget::Budget;
use crate::base::ids::{Asker, Epoch, Ticket};
use crate::base::time::Moment;
use crate::format::batch::marker;
use crate::format::envelope::FormatError;
use crate::format::transaction::{self, Participant, Producer, Stored, Verdict};
use crate::group;
use crate::meta::{Internal, Route};
use crate::partition::LogError;
use crate::replica::{self, Append};
use crate::txn::{Coordinator, Effect, Request, TxnError};

pub struct Transactions {
    route: Route,
    coordinator: Coordinator<Task>,
    /// The transactional id of each task that is on its way, and for a write its client.
    flights: Slab<(String, Option<Ticket>)>,
    is_closed: bool,
}

impl StateMachine for Transactions {
    const TOPIC: Internal = Internal::Transactions;
    const ASKER: Asker = Asker::Transactions;
    type Request = Box<Request<Task>>;

    fn new(epoch: Epoch, route: Route, budget: Budget) -> Self {
        let coordinator = Coordinator::new(epoch, route.partition, budget);
        Self { route, coordinator, flights: Slab::new(), is_closed: false }
    }

    fn refusal(is_loading: bool) -> Outcome {
        Outcome::Txn(Box::new(Err(if is_loading {
            TxnError::Loading
        } else {
            TxnError::Unavailable
        })))
    }

    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError> {
        transaction::decode(key, value).map(|(id, stored)| self.coordinator.load(id, stored))
    }

    fn start(&mut self, turn: &mut Turn) {
        self.coordinator.start(turn.now);
    }

    fn handle(&mut self, ticket: Ticket, request: Self::Request, turn: &mut Turn) {
        self.coordinator.handle(ticket, *request, turn.now);
    }

    fn poll(&mut self, turn: &mut Turn) -> Vec<Record> {
        self.coordinator.poll(turn.now);
        self.carry_out(turn);
        let records = self.coordinator.records().into_iter();
        records.map(|(id, stored)| (id.into_bytes(), stored.map(Stored::encode))).collect()
    }

    fn on_stored(&mut self, turn: &mut Turn) {
        self.coordinator.on_stored(turn.now);
    }

    fn deadline(&self) -> Option<Moment> {
        self.coordinator.deadline()
    }

    fn close(&mut self, _: bool, turn: &mut Turn) {
        self.is_closed = true;
        self.coordinator.dismiss();
        self.carry_out(turn);
    }
}

impl Transactions {
    /// Takes the outcome of a task whose ticket has [`Asker::Participant`].
    pub fn on_outcome(&mut self, ticket: Ticket, outcome: Outcome, turn: &mut Turn) {
        let (id, client) = self.flights.remove(ticket.round as usize);
        let has_failed = match &outcome {
            Outcome::Log(answer) => {
                answer.as_ref().is_err_and(|it| *it != LogError::UnknownPartition)
            }
            Outcome::Group(reply) => reply.is_err(),
            _ => unreachable!("a participant is a log or a group"),
        };
        self.finish(&id, has_failed && client.is_none(), turn);
        client
            .into_iter()
            .zip([outcome])
            .for_each(|(client, outcome)| turn.answer(client, outcome));
    }

    fn finish(&mut self, id: &str, has_failed: bool, turn: &Turn) {
        if !self.is_closed {
            self.coordinator.on_done(id, has_failed, turn.now);
        }
    }

    fn carry_out(&mut self, turn: &mut Turn) {
        while !self.coordinator.effects.is_empty() {
            for effect in take(&mut self.coordinator.effects) {
                match effect {
                    Effect::Reply(ticket, reply) => {
                        turn.answer(ticket, Outcome::Txn(Box::new(reply)))
                    }
                    Effect::Write(id, client, task) => self.send(id, Some(client), task, turn),
                    Effect::Mark(id, participant, producer, verdict) => {
                        match mark(participant, producer, verdict, turn) {
                            Some(task) => self.send(id, None, task, turn),
                            None => self.finish(&id, false, turn),
                        }
                    }
                }
            }
        }
    }

    fn send(&mut self, id: String, client: Option<Ticket>, task: Task, turn: &mut Turn) {
        let (Route { shard, partition: part, .. }, round) =
            (self.route, self.flights.insert((id, client)) as u32);
        turn.ask(Ticket { shard, asker: Asker::Participant, round, part }, task);
    }
}

/// `None` if the participant does not exist.
fn mark(
    participant: Participant,
    producer: Producer,
    verdict: Verdict,
    turn: &Turn,
) -> Option<Task> {
    Some(match participant {
        Participant::Partition(partition) => {
            let route = turn.catalog.with_id(partition.topic)?.route(partition.index)?;
            Task::Log(
                route,
                replica::Request::Append(Append::own(&marker(producer, verdict, turn.now.unix_ms))),
            )
        }
        Participant::Group(group) => {
            let route = turn.catalog.coordinator_of(Internal::Groups, &group)?;
            Task::Group(
                route,
                Box::new(group::Request { group, ask: group::Ask::Settle(producer.id, verdict) }),
            )
        }
    })
}
