//! Runs the coordinators whose logs are on this shard.
//!
//! Each partition of an internal topic has one. It is loaded by reading the partition through, and
//! what it yields is appended there, through the same group commit as any batch. If the log fails, the
//! coordinator is out of use until the next start.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use super::{Outcome, Task, Turn};
use crate::base::budget::Budget;
use crate::base::ids::{Asker, Epoch, ShardId, Ticket};
use crate::base::position::Offset;
use crate::base::time::{Moment, earliest};
use crate::base::units::KIB;
use crate::format::batch::{self, BatchBuilder, Codec, RecordReader};
use crate::format::envelope::FormatError;
use crate::meta::{Internal, Route};
use crate::partition::LogError;
use crate::replica::{self, Answer, Append, Isolation, Question, Records, Seek};

const READ_BYTES: usize = 256 * KIB;
const BATCH_BYTES: usize = 1024 * KIB;
/// A request that comes during the load waits this long for it, before the client is told to retry.
const PATIENCE: Duration = Duration::from_secs(2);

pub type Record = (Vec<u8>, Option<Vec<u8>>);

/// A kind of coordinator.
pub trait StateMachine {
    const TOPIC: Internal;
    /// In the tickets of its log's tasks.
    const ASKER: Asker;
    type Request;

    fn new(epoch: Epoch, route: Route, budget: Budget) -> Self;
    fn refusal(is_loading: bool) -> Outcome;
    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError>;
    fn start(&mut self, turn: &mut Turn);
    fn handle(&mut self, ticket: Ticket, request: Self::Request, turn: &mut Turn);
    /// Returns what is to be stored.
    fn poll(&mut self, turn: &mut Turn) -> Vec<Record>;
    /// The records of one more poll that had any are durable.
    fn on_stored(&mut self, turn: &mut Turn);
    fn deadline(&self) -> Option<Moment>;
    /// Refuses whoever waits. Records that are on their way may still be stored, unless it `has_failed`.
    fn close(&mut self, has_failed: bool, turn: &mut Turn);
}

enum State {
    /// The offsets that are left to read, once they are known.
    Loading(Option<Range<Offset>>),
    Running,
    Closed,
}

struct Instance<M: StateMachine> {
    route: Route,
    state: State,
    state_machine: M,
    early: VecDeque<(Moment, Ticket, M::Request)>,
    /// For each append in flight, whether it is the last of its poll.
    appends: VecDeque<bool>,
}

pub struct Coordinators<M: StateMachine> {
    shard: ShardId,
    epoch: Epoch,
    budget: Budget,
    /// By partition.
    coordinators: BTreeMap<u32, Instance<M>>,
    has_started: bool,
}

impl<M: StateMachine> Coordinators<M> {
    pub fn new(shard: ShardId, epoch: Epoch, limit_bytes: usize) -> Self {
        Self {
            shard,
            epoch,
            budget: Budget::new(limit_bytes),
            coordinators: BTreeMap::new(),
            has_started: false,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.budget.used_bytes()
    }

    pub fn state_machine(&mut self, partition: u32) -> &mut M {
        &mut self.coordinators.get_mut(&partition).expect("it has asked").state_machine
    }

    pub fn submit(&mut self, ticket: Ticket, partition: u32, request: M::Request, turn: &mut Turn) {
        self.start(turn);
        match self.coordinators.get_mut(&partition) {
            Some(Instance { state: State::Running, state_machine, .. }) => {
                state_machine.handle(ticket, request, turn)
            }
            Some(Instance { state: State::Loading(_), early, .. }) => {
                early.push_back((turn.now.moment + PATIENCE, ticket, request))
            }
            Some(Instance { state: State::Closed, .. }) | None => {
                turn.answer(ticket, M::refusal(false))
            }
        }
    }

    /// Takes the answer to a task whose ticket has [`StateMachine::ASKER`].
    pub fn on_answer(&mut self, ticket: Ticket, answer: Result<Answer, LogError>, turn: &mut Turn) {
        let instance = self.coordinators.get_mut(&ticket.part).expect("it has asked");
        let progress = match (answer, &instance.state) {
            (Ok(Answer::Appended(_)), _) => {
                return instance
                    .appends
                    .pop_front()
                    .into_iter()
                    .filter(|&it| it)
                    .for_each(|_| instance.state_machine.on_stored(turn));
            }
            (_, State::Closed) | (Err(LogError::Stopping), _) => Err(None),
            (Ok(Answer::Found(Some((end, _)))), _) => Ok(Offset(0)..end),
            (Ok(Answer::Records(records)), State::Loading(Some(left))) => {
                load(&mut instance.state_machine, &records)
                    .map(|next| next.unwrap_or(left.start)..left.end)
                    .map_err(Some)
            }
            (Ok(_), _) => unreachable!("it asks for nothing else"),
            (Err(error), _) => Err(Some(error.into())),
        };
        match progress {
            Ok(left) if left.start < left.end => {
                let read = Question::Read {
                    offset: left.start,
                    limit_bytes: READ_BYTES,
                    isolation: Isolation::Uncommitted,
                };
                instance.ask(replica::Request::Query(read), turn);
                instance.state = State::Loading(Some(left));
            }
            Ok(_) => {
                instance.state = State::Running;
                instance.state_machine.start(turn);
                take(&mut instance.early)
                    .into_iter()
                    .for_each(|(_, ticket, it)| instance.state_machine.handle(ticket, it, turn));
            }
            Err(error) => {
                if let Some(error) = error {
                    let name = &Internal::NAMES[M::TOPIC as usize][1..];
                    tracing::error!("some {name} are out of use until the next start: {error}");
                }
                instance.close(true, turn);
            }
        }
    }

    pub fn poll(&mut self, turn: &mut Turn) {
        self.start(turn);
        for instance in self.coordinators.values_mut() {
            while let Some((_, ticket, _)) =
                instance.early.pop_front_if(|(due, ..)| *due <= turn.now.moment)
            {
                turn.answer(ticket, M::refusal(true));
            }
            if let State::Running = instance.state {
                instance.store(turn);
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest(self.coordinators.values().map(|instance| match instance.state {
            State::Running => instance.state_machine.deadline(),
            _ => instance.early.front().map(|(due, ..)| *due),
        }))
    }

    pub fn stop(&mut self, turn: &mut Turn) {
        self.has_started = true;
        self.coordinators.values_mut().for_each(|instance| instance.close(false, turn));
    }

    /// Begins to load, once the topic exists.
    fn start(&mut self, turn: &mut Turn) {
        if self.has_started || turn.catalog.coordinators(M::TOPIC).next().is_none() {
            return;
        }
        self.has_started = true;
        for route in turn.catalog.coordinators(M::TOPIC).filter(|route| route.shard == self.shard) {
            let (state_machine, (early, appends)) =
                (M::new(self.epoch, route, self.budget.clone()), Default::default());
            let instance =
                Instance { route, state: State::Loading(None), state_machine, early, appends };
            instance.ask(
                replica::Request::Query(Question::Seek(Seek::Latest, Isolation::Uncommitted)),
                turn,
            );
            self.coordinators.insert(route.partition, instance);
        }
    }
}

impl<M: StateMachine> Instance<M> {
    fn ask(&self, request: replica::Request, turn: &mut Turn) {
        let ticket = Ticket {
            shard: self.route.shard,
            asker: M::ASKER,
            round: 0,
            part: self.route.partition,
        };
        turn.ask(ticket, Task::Log(self.route, request));
    }

    /// Appends what the coordinator has yielded, as one batch unless that is huge.
    fn store(&mut self, turn: &mut Turn) {
        let mut records = self.state_machine.poll(turn).into_iter().peekable();
        while records.peek().is_some() {
            let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
            while let Some((key, value)) = records.next_if(|_| builder.size_bytes() < BATCH_BYTES) {
                builder.push(turn.now.unix_ms, Some(&key), value.as_deref(), &[]);
            }
            builder.finish(None, &mut batch).expect("a record is bounded");
            self.ask(replica::Request::Append(Append::own(&batch)), turn);
            self.appends.push_back(records.peek().is_none());
        }
    }

    fn close(&mut self, has_failed: bool, turn: &mut Turn) {
        self.state = State::Closed;
        self.state_machine.close(has_failed, turn);
        self.early.drain(..).for_each(|(_, ticket, _)| turn.answer(ticket, M::refusal(false)));
    }
}

/// Returns the offset after the records, if there are any.
fn load(
    state_machine: &mut impl StateMachine,
    records: &Records,
) -> Result<Option<Offset>, Box<dyn std::error::Error>> {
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
