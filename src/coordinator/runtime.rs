//! Runs the coordinators of one kind whose logs are on this shard.
//!
//! Each partition of the kind's internal topic has a coordinator. The runtime loads it by reading the
//! partition through, and appends the records that it yields there, through the same group commit as any
//! batch. If the log fails, the coordinator resigns, and is unavailable until the next start.
//!
//! In a cluster a coordinator runs where its log's leader is, and for one leader epoch. Its tickets carry that epoch,
//! so the answers to a former one are known for what they are.

use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use super::state_machine::{StateMachine, Unavailable};
use crate::base::budget::{Budget, Usage};
use crate::base::ids::{Epoch, LeaderEpoch, Requester, ShardId, Ticket};
use crate::base::position::Offset;
use crate::base::time::{Moment, earliest};
use crate::base::typed::{Expected, Typed};
use crate::base::units::KIB;
use crate::format::batch::{self, BatchBuilder, Codec, RecordReader};
use crate::mail::{Mail, Outcome, Payload, Task, Turn};
use crate::meta::{Command, Internal, MetaError, Room, Route, Summary};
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
    /// That of the catalog's coordinators, when it last looked.
    version: Option<u64>,
    is_stopped: bool,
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
        Box::new(Self {
            shard,
            epoch,
            budget,
            state,
            by_partition,
            version: None,
            is_stopped: false,
        })
    }

    /// Begins to load the coordinators that have come here, and drops those that have gone.
    fn start(&mut self, turn: &mut Turn) {
        let version = turn.catalog.coordinators_version(M::TOPIC);
        if self.is_stopped
            || !turn.catalog.has_coordinators(M::TOPIC)
            || self.version.replace(version) == Some(version)
        {
            return;
        }
        let is_member = turn.catalog.cluster.is_some();
        let (catalog, shard) = (turn.catalog, self.shard);
        let here =
            || catalog.coordinators_with_epochs(M::TOPIC).filter(|(route, _)| route.shard == shard);
        let is_here = |it: &Instance<M>| {
            here().any(|(route, epoch)| (route.partition, epoch) == (it.route.partition, it.epoch))
        };
        for (_, mut deposed) in self.by_partition.extract_if(.., |_, it| !is_here(it)) {
            deposed.resign(true, turn);
        }
        for (route, epoch) in here() {
            self.by_partition.entry(route.partition).or_insert_with(|| {
                // Members' ids differ by this, from those of every other leader and of the founder's starts.
                let ids = if is_member { Epoch(epoch.0 | 1 << 31) } else { self.epoch };
                Instance::load(route, epoch, M::new(ids, route, self.budget.clone()), turn)
            });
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
            (Some(instance), Ok(request)) => {
                let first = turn.outbox.len();
                instance.submit(ticket, *request, turn);
                instance.confirm_answers(first, turn);
            }
            _ => turn.answer(ticket, M::refusal(Unavailable::Resigned)),
        }
    }

    fn on_outcome(&mut self, ticket: Ticket, outcome: Outcome, turn: &mut Turn) {
        let Some(instance) = self.by_partition.get_mut(&ticket.part) else { return };
        let first = turn.outbox.len();
        match ticket.requester {
            Requester::CoordinatorLog(_) if ticket.round >> 1 != instance.epoch.0 => return,
            Requester::CoordinatorLog(_) if ticket.round & 1 == 1 => {
                return instance.on_confirmation(matches!(outcome, Outcome::Log(Ok(_))), turn);
            }
            Requester::CoordinatorLog(_) => instance.on_log_outcome(outcome, turn),
            _ => instance.state_machine.on_outcome(ticket.round, outcome, turn),
        }
        instance.confirm_answers(first, turn);
        let is_too_large = self.budget.is_spent() && Room::is_exceeded(&self.state);
        if instance.state == State::Loading && is_too_large {
            tracing::error!(
                "some {} are out of use, because they do not fit the memory; nothing is lost, so start with the --memory that they were made with",
                name::<M>()
            );
            instance.hand_over(turn);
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
        for instance in self.by_partition.values_mut() {
            let first = turn.outbox.len();
            instance.poll(turn);
            instance.confirm_answers(first, turn);
        }
    }

    fn deadline(&self) -> Option<Moment> {
        earliest(self.by_partition.values().map(Instance::deadline))
    }

    fn stop(&mut self, turn: &mut Turn) {
        self.is_stopped = true;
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
    /// The stored records may name topics that this node has yet to hear of, and would take for deleted.
    Metadata(Expected<Result<Summary, MetaError>>),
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
    epoch: LeaderEpoch,
    state: State,
    state_machine: M,
    /// The requests that wait for the load, each until its deadline, or for the log.
    waiting: VecDeque<(Moment, Ticket, M::Request)>,
    /// Oldest first, which is the order in which the log acknowledges appends.
    in_flight: VecDeque<InFlight>,
    unstored_bytes: usize,
    /// The offsets that the load has left, while it waits for its next turn.
    unread: Option<Range<Offset>>,
    /// Answers, each until the log's replicas have confirmed that this is still the leader.
    unconfirmed: VecDeque<Mail>,
}

impl<M: StateMachine> Instance<M> {
    fn load(route: Route, epoch: LeaderEpoch, state_machine: M, turn: &mut Turn) -> Self {
        let (waiting, in_flight, unstored_bytes) = Default::default();
        let mut instance = Self {
            route,
            epoch,
            state: State::Loading,
            state_machine,
            waiting,
            in_flight,
            unstored_bytes,
            unread: None,
            unconfirmed: VecDeque::new(),
        };
        instance.begin_load(turn.catalog.cluster.is_none(), turn);
        instance
    }

    fn begin_load(&mut self, has_current_metadata: bool, turn: &mut Turn) {
        let first = if has_current_metadata {
            InFlight::End(self.ask(Request::end(Isolation::Uncommitted), turn))
        } else {
            // The topic exists, so this only waits until the node has all changes that are committed.
            let (task, is_current) = Task::meta(Command::CreateInternal(M::TOPIC)).split();
            turn.ask(self.ticket(), task);
            InFlight::Metadata(is_current)
        };
        self.in_flight.push_back(first);
    }

    /// Takes back the answers from place `first` of the outbox on that a deposed coordinator could have got wrong.
    #[inline]
    fn confirm_answers(&mut self, first: usize, turn: &mut Turn) {
        #[cfg(test)]
        if crate::base::planted::Bug::StaleCoordinator.is_planted() {
            return;
        }
        if turn.catalog.cluster.is_none() || self.state != State::Running {
            return;
        }
        let count = self.unconfirmed.len();
        let may_be_stale = |(_, mail): &mut (ShardId, Mail)| matches!(mail, Mail::Outcome(_, it) if M::may_be_stale(it));
        self.unconfirmed
            .extend(turn.outbox.extract_if(first.., may_be_stale).map(|(_, mail)| mail));
        for _ in count..self.unconfirmed.len() {
            let end = Task::log(self.route, Request::end(Isolation::Uncommitted));
            turn.ask(Ticket { round: self.ticket().round | 1, ..self.ticket() }, end.split().0);
        }
    }

    fn on_confirmation(&mut self, is_leader: bool, turn: &mut Turn) {
        if let Some(Mail::Outcome(ticket, answer)) = self.unconfirmed.pop_front() {
            turn.answer(ticket, if is_leader { answer } else { M::refusal(Unavailable::Resigned) });
        }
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
        let is_expected = matches!(
            error.downcast_ref(),
            Some(LogError::Stopping | LogError::NotLeader | LogError::Deposed)
        );
        if self.state != State::Resigned && !is_expected {
            tracing::error!("some {} are out of use until the next start: {error}", name::<M>());
            self.hand_over(turn);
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
            Some(InFlight::Metadata(result)) if self.state == State::Loading => {
                self.begin_load(!matches!(result.unpack(outcome), Err(MetaError::NoQuorum)), turn);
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
        let (task, expected) = Task::log(self.route, request).split();
        turn.ask(self.ticket(), task);
        expected
    }

    /// The lowest bit of its round is set for a confirmation.
    fn ticket(&self) -> Ticket {
        let Route { shard, partition: part, .. } = self.route;
        Ticket {
            shard,
            requester: Requester::CoordinatorLog(M::TOPIC as u8),
            round: self.epoch.0 << 1,
            part,
        }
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

    /// Another node may do better. The answer is for no epoch, and so is dropped.
    fn hand_over(&self, turn: &mut Turn) {
        if turn.catalog.cluster.is_some() {
            turn.ask(
                Ticket { round: 0, ..self.ticket() },
                Task::Log(self.route, Request::HandOver),
            );
        }
    }

    fn resign(&mut self, has_failed: bool, turn: &mut Turn) {
        (self.state, self.unread) = (State::Resigned, None);
        self.state_machine.resign(has_failed, turn);
        (0..self.unconfirmed.len()).for_each(|_| self.on_confirmation(false, turn));
        for ticket in self.waiting.drain(..).map(|it| it.1) {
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
