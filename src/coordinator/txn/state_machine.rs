//! A coordinator of transactions, as a [`StateMachine`]. It hands writes and markers to their participants,
//! on whichever shards, and passes the answer to a write back to its client.

use std::mem::take;
use std::sync::Arc;

use slab::Slab;

use super::markers::{self, Marked};
use super::request::Ask;
use super::{Coordinator, Effect, Reply, Request, TxnError, TypedAsk};
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, Ticket};
use crate::base::time::Moment;
use crate::base::typed::Typed;
use crate::coordinator::state_machine::{Record, StateMachine, Unavailable};
use crate::format::envelope::FormatError;
use crate::format::transaction;
use crate::format::transaction::Stored;
use crate::mail::{Outcome, Task, Turn, TypedTask};
use crate::meta::{Internal, Route};
use crate::partition::LogError;

const KEY_BITS: u32 = 24;

enum InFlight {
    /// The participant's outcome goes to the client with this ticket.
    Write(Ticket),
    Marker(Marked),
}

pub struct Transactions {
    route: Route,
    coordinator: Coordinator<Task>,
    /// Each task at a participant, with its transactional id.
    in_flight: Slab<(String, InFlight)>,
    is_closed: bool,
    /// The high bits of its tasks' keys, in which they differ from those of the coordinator before it.
    key_base: u32,
}

impl StateMachine for Transactions {
    const TOPIC: Internal = Internal::Transactions;

    type Request = Request<Task>;

    fn new(epoch: Epoch, route: Route, budget: Budget) -> Self {
        let coordinator = Coordinator::new(epoch, route.partition, budget);
        Self {
            route,
            coordinator,
            in_flight: Slab::new(),
            is_closed: false,
            key_base: epoch.0 << KEY_BITS,
        }
    }

    fn refusal(reason: Unavailable) -> Outcome {
        outcome(Err(match reason {
            Unavailable::Loading => TxnError::Loading,
            Unavailable::Resigned => TxnError::Unavailable,
        }))
    }

    fn is_urgent(request: &Self::Request) -> bool {
        matches!(request.ask, Ask::Release(_))
    }

    fn may_be_stale(answer: &Outcome) -> bool {
        let Outcome::Coordinator(reply) = answer else { return false };
        match reply.downcast_ref::<Result<Reply, TxnError>>() {
            Some(Ok(reply)) => {
                matches!(reply, Reply::Described(_) | Reply::Listed(_) | Reply::Released)
            }
            Some(Err(TxnError::Unavailable | TxnError::Loading | TxnError::Busy)) | None => false,
            Some(Err(_)) => true,
        }
    }

    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError> {
        transaction::decode(key, value).map(|(id, stored)| self.coordinator.load(id, stored))
    }

    fn start(&mut self, turn: &mut Turn) {
        if let Some(cluster) = &turn.catalog.cluster {
            let registration = cluster
                .own()
                .registration
                .as_ref()
                .expect("a node leads only once it has registered");
            self.coordinator.join_cluster(registration.id_block, Arc::clone(&cluster.producer_ids));
        }
        self.coordinator.start(turn.now);
        self.follow_recovery(turn);
    }

    fn handle(&mut self, ticket: Ticket, request: Self::Request, turn: &mut Turn) {
        self.follow_recovery(turn);
        self.coordinator.handle(ticket, request, turn.now);
    }

    fn poll(&mut self, turn: &mut Turn) -> Vec<Record> {
        self.follow_recovery(turn);
        self.coordinator.poll(turn.now);
        self.carry_out(turn);
        let records = self.coordinator.records().into_iter();
        records.map(|(id, stored)| (id.into_bytes(), stored.map(Stored::encode))).collect()
    }

    fn on_stored(&mut self, turn: &mut Turn) {
        self.coordinator.on_stored(turn.now);
    }

    fn on_outcome(&mut self, key: u32, outcome: Outcome, turn: &mut Turn) {
        let Some((id, in_flight)) = self.in_flight.try_remove((key ^ self.key_base) as usize)
        else {
            return;
        };
        let has_failed = match in_flight {
            InFlight::Write(client) => {
                turn.answer(client, outcome);
                false
            }
            InFlight::Marker(_)
                if matches!(outcome, Outcome::Log(Err(LogError::UnknownPartition))) =>
            {
                false
            }
            InFlight::Marker(marked) => !marked.succeeds(outcome),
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
    #[inline]
    fn follow_recovery(&mut self, turn: &Turn) {
        if let Some(cluster) = &turn.catalog.cluster
            && let Some(registration) = &cluster.own().registration
        {
            self.coordinator.fence(cluster.first_unfenced_id(), registration.id_block, turn.now);
        }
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
                    Effect::Reply(ticket, reply) => turn.answer(ticket, outcome(reply)),
                    Effect::Write(id, client, task) => {
                        self.send(id, InFlight::Write(client), task, turn)
                    }
                    Effect::Mark(id, to, producer, verdict, number) => {
                        let marking = match turn.catalog.cluster {
                            Some(_) => markers::mark_leader(
                                self.route.shard,
                                to,
                                producer,
                                verdict,
                                number,
                                turn,
                            ),
                            None => markers::mark(to, producer, verdict, number, turn),
                        };
                        match marking {
                            Some((task, marked)) => {
                                self.send(id, InFlight::Marker(marked), task, turn)
                            }
                            None => self.finish(&id, false, turn),
                        }
                    }
                }
            }
        }
    }

    fn send(&mut self, id: String, in_flight: InFlight, task: Task, turn: &mut Turn) {
        Self::call(
            self.route,
            self.key_base | self.in_flight.insert((id, in_flight)) as u32,
            task,
            turn,
        );
    }
}

/// Like [`task`], except that a write stays on its participant's shard.
pub fn task_in_cluster<T>(route: Route, id: String, ask: TypedAsk<T>) -> TypedTask<T> {
    let Ask::Write { write, .. } = ask.request() else { return task(route, id, ask) };
    Typed::new(Task::Granted(write.owner(), Box::new(Request { id, ask: ask.split().0 })))
}

/// The task that takes `ask` to the coordinator of the transactional id `id`, which is at `route`.
pub fn task<T>(route: Route, id: String, ask: TypedAsk<T>) -> TypedTask<T> {
    Typed::new(Transactions::task(route, Request { id, ask: ask.split().0 }))
}

pub(super) fn outcome(reply: Result<Reply, TxnError>) -> Outcome {
    Outcome::Coordinator(Box::new(reply))
}
