//! Runs the coordinators of one kind whose logs are on this shard.
//!
//! Each partition of the kind's internal topic has a coordinator. The runtime loads it by reading the
//! partition through, and appends the records that it yields there, through the same group commit as any
//! batch. If the log fails, the coordinator resigns, and is unavailable until the next start.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use super::state_machine::{StateMachine, Unavailable};
use crate::base::budget::{Budget, Usage};
use crate::base::ids::{Epoch, Requester, ShardId, Ticket};
use crate::base::position::Offset;
use crate::base::time::{Moment, earliest};
use crate::base::typed::{Expected, Typed};
use crate::base::units::KIB;
use crate::format::batch::{self, BatchBuilder, Codec, RecordReader};
use crate::mail::{Outcome, Payload, Task, Turn};
use crate::meta::{Internal, Room, Route};
use crate::partition::LogError;
use crate::replica::{Append, Appended, Isolation, Records, Request};

/// A load replays about this much in a turn.
const READ_BYTES: usize = 32 * KIB;
const BATCH_BYTES: usize = 1024 * KIB;
/// With this much on its way to the log, a coordinator leaves further requests to wait.
const UNSTORED_BYTES: usize = 256 * KIB;
/// A request that comes during the load waits this long for it, before the client is told to retry.
const LOAD_TIMEOUT: Duration = Duration::from_secs(2);

/// A [`Runtime`], whatever its kind of coordinator.
pub trait AnyRuntime {
    fn topic(&self) -> Internal;
    fn submit(&mut self, ticket: Ticket, partition: u32, request: Payload, turn: &mut Turn);
    fn on_outcome(&mut self, ticket: Ticket, outcome: Outcome, turn: &mut Turn);
    fn begin_turn(&mut self, turn: &mut Turn);
    fn poll(&mut self, turn: &mut Turn);
    fn deadline(&self) -> Option<Moment>;
    fn stop(&mut self, turn: &mut Turn);
    fn budget(&self) -> (&'static str, Usage);
}

pub struct Runtime<M: StateMachine> {
    shard: ShardId,
    epoch: Epoch,
    budget: Budget,
    state: Budget,
    by_partition: BTreeMap<u32, Instance<M>>,
    has_started: bool,
}

impl<M: StateMachine> Runtime<M> {
    /// The coordinators share `budget`, which counts in `state`.
    pub fn boxed(
        shard: ShardId,
        epoch: Epoch,
        budget: Budget,
        state: &Budget,
    ) -> Box<dyn AnyRuntime> {
        let (state, by_partition) = (state.clone(), BTreeMap::new());
        Box::new(Self { shard, epoch, budget, state, by_partition, has_started: false })
    }

    /// Begins to load the coordinators, once their topic exists.
    fn start(&mut self, turn: &mut Turn) {
        if self.has_started || turn.catalog.coordinators(M::TOPIC).next().is_none() {
            return;
        }
        self.has_started = true;
        for route in turn.catalog.coordinators(M::TOPIC).filter(|route| route.shard == self.shard) {
            let state_machine = M::new(self.epoch, route, self.budget.clone());
            self.by_partition.insert(route.partition, Instance::load(route, state_machine, turn));
        }
    }
}

impl<M: StateMachine> AnyRuntime for Runtime<M> {
    fn topic(&self) -> Internal {
        M::TOPIC
    }

    fn submit(&mut self, ticket: Ticket, partition: u32, request: Payload, turn: &mut Turn) {
        self.start(turn);
        match (self.by_partition.get_mut(&partition), request.downcast()) {
            (Some(instance), Ok(request)) => instance.submit(ticket, *request, turn),
            _ => turn.answer(ticket, M::refusal(Unavailable::Resigned)),
        }
    }

    fn on_outcome(&mut self, ticket: Ticket, outcome: Outcome, turn: &mut Turn) {
        let instance = self.by_partition.get_mut(&ticket.part);
        let instance = instance.expect("a coordinator that has sent a task is never removed");
        match ticket.requester {
            Requester::CoordinatorLog(_) => instance.on_log_outcome(outcome, turn),
            _ => instance.state_machine.on_outcome(ticket.round, outcome, turn),
        }
        let is_too_large = self.budget.is_spent() && Room::is_exceeded(&self.state);
        if instance.state == State::Loading && is_too_large {
            tracing::error!(
                "some {} are out of use, because they do not fit the memory; nothing is lost, so start with the --memory that they were made with",
                name::<M>()
            );
            instance.resign(true, turn);
            instance.state_machine = M::new(self.epoch, instance.route, self.budget.clone());
        }
    }

    /// Only one load reads on in each turn of the shard.
    fn begin_turn(&mut self, turn: &mut Turn) {
        let mut instances = self.by_partition.values_mut();
        if let Some(instance) = instances.find(|instance| instance.unread.is_some()) {
            instance.read_on(turn);
        }
    }

    fn poll(&mut self, turn: &mut Turn) {
        self.start(turn);
        self.by_partition.values_mut().for_each(|instance| instance.poll(turn));
    }

    fn deadline(&self) -> Option<Moment> {
        earliest(self.by_partition.values().map(Instance::deadline))
    }

    fn stop(&mut self, turn: &mut Turn) {
        self.has_started = true;
        self.by_partition.values_mut().for_each(|instance| instance.resign(false, turn));
    }

    fn budget(&self) -> (&'static str, Usage) {
        (name::<M>(), self.budget.usage())
    }
}

/// The kind's name in metrics and messages: that of its topic, without the leading `#`.
fn name<M: StateMachine>() -> &'static str {
    &M::TOPIC.topic_name()[1..]
}

#[derive(PartialEq, Eq)]
enum State {
    Loading,
    Running,
    Resigned,
}

/// A request to the coordinator's own log. A load has one at a time, and no append is sent before it ends.
enum InFlight {
    End(Expected<Result<Offset, LogError>>),
    /// With the offsets that are left to read.
    Read(Expected<Result<Records, LogError>>, Range<Offset>),
    Append {
        appended: Expected<Result<Appended, LogError>>,
        is_last_of_poll: bool,
        bytes: usize,
    },
}

/// The coordinator of one partition.
struct Instance<M: StateMachine> {
    route: Route,
    state: State,
    state_machine: M,
    /// The requests that wait for the load, each until its deadline, or for the log.
    waiting: VecDeque<(Moment, Ticket, M::Request)>,
    /// Oldest first, which is the order in which the log acknowledges appends.
    in_flight: VecDeque<InFlight>,
    unstored_bytes: usize,
    /// The offsets that the load has left, while it waits for its next turn.
    unread: Option<Range<Offset>>,
}

impl<M: StateMachine> Instance<M> {
    fn load(route: Route, state_machine: M, turn: &mut Turn) -> Self {
        let (waiting, in_flight, unstored_bytes) = Default::default();
        let mut instance = Self {
            route,
            state: State::Loading,
            state_machine,
            waiting,
            in_flight,
            unstored_bytes,
            unread: None,
        };
        let end = instance.ask(Request::end(Isolation::Uncommitted), turn);
        instance.in_flight.push_back(InFlight::End(end));
        instance
    }

    fn submit(&mut self, ticket: Ticket, request: M::Request, turn: &mut Turn) {
        let is_next = self.waiting.is_empty() && self.unstored_bytes < UNSTORED_BYTES;
        match self.state {
            State::Running if is_next || M::is_urgent(&request) => {
                self.state_machine.handle(ticket, request, turn)
            }
            State::Loading | State::Running => {
                self.waiting.push_back((turn.now.moment + LOAD_TIMEOUT, ticket, request))
            }
            State::Resigned => turn.answer(ticket, M::refusal(Unavailable::Resigned)),
        }
    }

    fn on_log_outcome(&mut self, outcome: Outcome, turn: &mut Turn) {
        let Err(error) = self.advance(outcome, turn) else { return };
        if self.state != State::Resigned && error.downcast_ref() != Some(&LogError::Stopping) {
            tracing::error!("some {} are out of use until the next start: {error}", name::<M>());
        }
        self.resign(true, turn);
    }

    /// Goes on from the outcome of the oldest request in flight.
    fn advance(&mut self, outcome: Outcome, turn: &mut Turn) -> Result<(), Box<dyn Error>> {
        let left = match self.in_flight.pop_front() {
            Some(InFlight::Append { appended, is_last_of_poll, bytes }) => {
                self.unstored_bytes -= bytes;
                // A refusal can overtake earlier appends, so no later acknowledgement confirms a poll.
                appended.unpack(outcome).inspect_err(|_| self.in_flight.clear())?;
                if is_last_of_poll {
                    self.state_machine.on_stored(turn);
                }
                return Ok(());
            }
            Some(InFlight::End(end)) if self.state == State::Loading => {
                Offset(0)..end.unpack(outcome)?
            }
            Some(InFlight::Read(records, left)) if self.state == State::Loading => {
                let next = replay(&mut self.state_machine, &records.unpack(outcome)?)?;
                next.unwrap_or(left.start)..left.end
            }
            // The coordinator has resigned since it asked.
            _ => return Ok(()),
        };
        if left.start < left.end {
            self.unread = Some(left);
        } else {
            self.state = State::Running;
            self.state_machine.start(turn);
        }
        Ok(())
    }

    fn read_on(&mut self, turn: &mut Turn) {
        let Some(left) = self.unread.take() else { return };
        let records = self.ask(Request::read(left.start, READ_BYTES, Isolation::Uncommitted), turn);
        self.in_flight.push_back(InFlight::Read(records, left));
    }

    fn poll(&mut self, turn: &mut Turn) {
        if self.state == State::Running {
            self.store(turn);
            while let Some((_, ticket, request)) =
                self.waiting.pop_front_if(|_| self.unstored_bytes < UNSTORED_BYTES)
            {
                self.state_machine.handle(ticket, request, turn);
                self.store(turn);
            }
            return;
        }
        while let Some((_, ticket, _)) =
            self.waiting.pop_front_if(|(due, ..)| *due <= turn.now.moment)
        {
            turn.answer(ticket, M::refusal(Unavailable::Loading));
        }
    }

    fn deadline(&self) -> Option<Moment> {
        match self.state {
            State::Running => self.state_machine.deadline(),
            _ if self.unread.is_some() => Some(Moment::default()),
            _ => self.waiting.front().map(|(due, ..)| *due),
        }
    }

    fn ask<T>(&self, request: Typed<Request, T>, turn: &mut Turn) -> Expected<Result<T, LogError>> {
        let Route { shard, partition: part, .. } = self.route;
        let (task, expected) = Task::log(self.route, request).split();
        turn.ask(
            Ticket { shard, requester: Requester::CoordinatorLog(M::TOPIC as u8), round: 0, part },
            task,
        );
        expected
    }

    /// Appends what the state machine has yielded, as one batch unless that is huge.
    fn store(&mut self, turn: &mut Turn) {
        let mut records = self.state_machine.poll(turn).into_iter().peekable();
        while records.peek().is_some() {
            let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
            while let Some((key, value)) = records.next_if(|_| builder.size_bytes() < BATCH_BYTES) {
                builder.push(turn.now.unix_ms, Some(&key), value.as_deref(), &[]);
            }
            builder.finish(None, &mut batch).expect("a coordinator's record fits in a batch");
            let appended = self.ask(Request::append(Append::own(&batch)), turn);
            self.in_flight.push_back(InFlight::Append {
                appended,
                is_last_of_poll: records.peek().is_none(),
                bytes: batch.len(),
            });
            self.unstored_bytes += batch.len();
        }
    }

    fn resign(&mut self, has_failed: bool, turn: &mut Turn) {
        (self.state, self.unread) = (State::Resigned, None);
        self.state_machine.resign(has_failed, turn);
        for (_, ticket, _) in self.waiting.drain(..) {
            turn.answer(ticket, M::refusal(Unavailable::Resigned));
        }
    }
}

/// Gives the records to the state machine. Returns the offset after them, if there are any.
fn replay(
    state_machine: &mut impl StateMachine,
    records: &Records,
) -> Result<Option<Offset>, Box<dyn Error>> {
    let bytes = records.slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat();
    let (mut reader, mut next) = (RecordReader::new(), None);
    for batch in batch::batches(&bytes) {
        let batch = batch?;
        for record in reader.read(batch)? {
            let record = record?;
            state_machine.load(record.key.unwrap_or_default(), record.value)?;
        }
        next = Some(Offset(batch.next_offset()));
    }
    Ok(next)
}
