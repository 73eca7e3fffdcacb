//! A coordinator of transactions, as a [`StateMachine`]. It hands writes and markers to their participants,
//! on whichever shards, and passes the answer to a write back to its client.

use std::mem::take;

use slab::Slab;

use super::{Coordinator, Effect, Reply, Request, TxnError, TypedAsk};
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, Ticket};
use crate::base::time::Moment;
use crate::base::typed::{Expected, Typed};
use crate::coordinator::group::{self, GroupError};
use crate::coordinator::state_machine::{Record, StateMachine, Unavailable};
use crate::format::batch::marker;
use crate::format::envelope::FormatError;
use crate::format::transaction::{self, Participant, Producer, Stored, Verdict};
use crate::mail::{Outcome, Task, Turn, TypedTask};
use crate::meta::{Internal, Route};
use crate::partition::LogError;
use crate::replica::{self, Append};

enum InFlight {
    /// The participant's outcome goes to the client with this ticket.
    Write(Ticket),
    PartitionMarker(Expected<Result<(), LogError>>),
    GroupMarker(Expected<Result<(), GroupError>>),
}

pub struct Transactions {
    route: Route,
    coordinator: Coordinator<Task>,
    /// Each task at a participant, with its transactional id.
    in_flight: Slab<(String, InFlight)>,
    is_closed: bool,
}

impl StateMachine for Transactions {
    const TOPIC: Internal = Internal::Transactions;

    type Request = Request<Task>;

    fn new(epoch: Epoch, route: Route, budget: Budget) -> Self {
        let coordinator = Coordinator::new(epoch, route.partition, budget);
        Self { route, coordinator, in_flight: Slab::new(), is_closed: false }
    }

    fn refusal(reason: Unavailable) -> Outcome {
        outcome(Err(match reason {
            Unavailable::Loading => TxnError::Loading,
            Unavailable::Resigned => TxnError::Unavailable,
        }))
    }

    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError> {
        transaction::decode(key, value).map(|(id, stored)| self.coordinator.load(id, stored))
    }

    fn start(&mut self, turn: &mut Turn) {
        self.coordinator.start(turn.now);
    }

    fn handle(&mut self, ticket: Ticket, request: Self::Request, turn: &mut Turn) {
        self.coordinator.handle(ticket, request, turn.now);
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

    fn on_outcome(&mut self, key: u32, outcome: Outcome, turn: &mut Turn) {
        let (id, in_flight) = self.in_flight.remove(key as usize);
        let has_failed = match in_flight {
            InFlight::Write(client) => {
                turn.answer(client, outcome);
                false
            }
            InFlight::PartitionMarker(marked) => {
                marked.unpack(outcome).is_err_and(|error| error != LogError::UnknownPartition)
            }
            InFlight::GroupMarker(marked) => marked.unpack(outcome).is_err(),
        };
        self.finish(&id, has_failed, turn);
    }

    fn deadline(&self) -> Option<Moment> {
        self.coordinator.deadline()
    }

    fn resign(&mut self, _: bool, turn: &mut Turn) {
        self.is_closed = true;
        self.coordinator.fail_waiters();
        self.carry_out(turn);
    }
}

impl Transactions {
    fn finish(&mut self, id: &str, has_failed: bool, turn: &Turn) {
        if !self.is_closed {
            self.coordinator.on_done(id, has_failed, turn.now);
        }
    }

    fn carry_out(&mut self, turn: &mut Turn) {
        while !self.coordinator.effects.is_empty() {
            for effect in take(&mut self.coordinator.effects) {
                match effect {
                    Effect::Reply(ticket, reply) => turn.answer(ticket, outcome(reply)),
                    Effect::Write(id, client, task) => {
                        self.send(id, InFlight::Write(client), task, turn)
                    }
                    Effect::Mark(id, participant, producer, verdict) => {
                        match mark(participant, producer, verdict, turn) {
                            Some((task, in_flight)) => self.send(id, in_flight, task, turn),
                            None => self.finish(&id, false, turn),
                        }
                    }
                }
            }
        }
    }

    fn send(&mut self, id: String, in_flight: InFlight, task: Task, turn: &mut Turn) {
        Self::call(self.route, self.in_flight.insert((id, in_flight)) as u32, task, turn);
    }
}

/// The task that gives a participant its marker, or `None` if the participant does not exist.
fn mark(
    participant: Participant,
    producer: Producer,
    verdict: Verdict,
    turn: &Turn,
) -> Option<(Task, InFlight)> {
    Some(match participant {
        Participant::Partition(partition) => {
            let route = turn.catalog.with_id(partition.topic)?.route(partition.index)?;
            let append = Append::own(&marker(producer, verdict, turn.now.unix_ms));
            let (task, marked) = Task::log(route, replica::Request::append_marker(append)).split();
            (task, InFlight::PartitionMarker(marked))
        }
        Participant::Group(name) => {
            let route = turn.catalog.coordinator_of(Internal::Groups, &name)?;
            let (task, marked) =
                group::task(route, name, group::Ask::settle(producer.id, verdict)).split();
            (task, InFlight::GroupMarker(marked))
        }
    })
}

/// The task that takes `ask` to the coordinator of the transactional id `id`, which is at `route`.
pub fn task<T>(route: Route, id: String, ask: TypedAsk<T>) -> TypedTask<T> {
    Typed::new(Transactions::task(route, Request { id, ask: ask.split().0 }))
}

fn outcome(reply: Result<Reply, TxnError>) -> Outcome {
    Outcome::Coordinator(Box::new(reply))
}
