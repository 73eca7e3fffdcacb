//! All queues of a shard. It loads those of each log that the shard has come to lead, and drops them when that ends.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use super::host::{Call, Host, Shared};
use super::load::Load;
use super::log::QueueLog;
use crate::auth::Policy;
use crate::base::budget::{Budget, Usage};
use crate::base::ids::{LeaderEpoch, LogId, Route, ShardId, Ticket};
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::engine::Engine;
use crate::format::queue::hidden_partitions;
use crate::mail::queue::{QueueError, QueueReport, QueueRequest};
use crate::mail::{Outcome, Turn};
use crate::meta::{Catalog, Topic, Update};
use crate::partition::LogError;

/// Without requests, a change of leader is noticed within this. A load that has failed is repeated after it.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
enum State {
    /// This node does not lead the log, or has failed to load it.
    #[default]
    Idle,
    /// With the requests that wait.
    Loading(LeaderEpoch, Box<Load>, Vec<(Ticket, u32, QueueRequest)>),
    Running(LeaderEpoch, Box<QueueLog>),
}

/// A log with hidden partitions that is on this shard, or would be if this node had it.
struct Hosted {
    topic: Arc<Topic>,
    /// The log's number in its topic.
    number: usize,
    state: State,
    /// Counts the shard's loads, so that the outcomes for an earlier one are known for what they are.
    life: u64,
    /// Why the last load has ended, and until when no other begins.
    failure: Option<(LogError, Moment)>,
    has_new_topic: bool,
    timer: Moment,
}

pub struct Queues {
    shared: Shared,
    logs: BTreeMap<LogId, Hosted>,
    timers: BTreeSet<(Moment, LogId)>,
    changed: BTreeSet<LogId>,
    lives: u64,
    is_stopped: bool,
}

impl Queues {
    pub fn new(shard: ShardId, policy: Policy, limits: &Limits, catalog: &Catalog) -> Self {
        let [state, chunks, idle] = [limits.queue_bytes; 3].map(Budget::new);
        let mut queues = Self {
            shared: Shared {
                shard,
                policy,
                calls: Slab::new(),
                scanner: None,
                state,
                chunks,
                idle,
            },
            logs: BTreeMap::new(),
            timers: BTreeSet::new(),
            changed: BTreeSet::new(),
            lives: 0,
            is_stopped: false,
        };
        catalog.topics().for_each(|it| queues.follow(it));
        queues
    }

    pub fn on_update(&mut self, update: &Update, turn: &mut Turn) {
        match update.sides() {
            (_, Some(topic)) => self.follow(topic),
            (Some(deleted), None) => {
                for log in &deleted.stored.logs {
                    let Some(hosted) = self.logs.remove(log) else { continue };
                    self.timers.remove(&(hosted.timer, *log));
                    hosted.state.abandon(LogError::UnknownPartition, turn);
                }
            }
            (None, None) => {}
        }
    }

    fn follow(&mut self, topic: &Arc<Topic>) {
        let logs = topic.addresses().enumerate().take(topic.stored.anchors().len());
        for (number, address) in logs.filter(|it| it.1.shard == self.shared.shard) {
            let hosted = self.logs.entry(address.log).or_insert_with(|| Hosted {
                topic: Arc::clone(topic),
                number,
                state: State::Idle,
                life: 0,
                failure: None,
                has_new_topic: false,
                timer: Moment::default(),
            });
            (hosted.topic, hosted.has_new_topic) = (Arc::clone(topic), true);
            self.changed.insert(address.log);
        }
    }

    pub fn submit(
        &mut self,
        ticket: Ticket,
        route: Route,
        request: QueueRequest,
        engine: &mut Engine,
        turn: &mut Turn,
    ) {
        let is_withdrawal = request.queue().is_none();
        let error = match self.enter(route.log, engine, turn) {
            Some((Hosted { state: State::Running(_, log), .. }, mut host)) => {
                return log.submit(ticket, route.partition, request, &mut host);
            }
            Some((Hosted { state: State::Loading(_, _, waiting), .. }, _)) => {
                waiting.retain(|it| it.0 != ticket);
                return waiting.extend((!is_withdrawal).then_some((
                    ticket,
                    route.partition,
                    request,
                )));
            }
            Some((hosted, _)) => hosted.failure.map_or(LogError::NotLeader, |it| it.0).into(),
            None => QueueError::Unknown,
        };
        if !is_withdrawal {
            turn.answer(ticket, Outcome::Queue(Err(error)));
        }
    }

    pub fn on_outcome(
        &mut self,
        part: usize,
        outcome: Outcome,
        engine: &mut Engine,
        turn: &mut Turn,
    ) {
        let Call { log, life, purpose } = self.shared.calls.remove(part);
        let Some((hosted, mut host)) = self.enter(log, engine, turn).filter(|it| it.0.life == life)
        else {
            return;
        };
        let result = match &mut hosted.state {
            State::Idle => Ok(()),
            State::Running(_, log) => log.on_outcome(purpose, outcome, &mut host),
            State::Loading(_, load, _) => load.advance(outcome, &mut host).map(|is_complete| {
                if is_complete {
                    hosted.run(&mut host)
                }
            }),
        };
        if let Err(error) = result {
            // Whoever asks meanwhile is sent to look for the leader again.
            let error = if error == LogError::Deposed { LogError::NotLeader } else { error };
            let pause =
                if error == LogError::NotLeader { CHECK_INTERVAL / 20 } else { CHECK_INTERVAL };
            hosted.failure = Some((error, host.now() + pause));
            take(&mut hosted.state).abandon(error, host.turn);
        }
    }

    pub fn poll(&mut self, engine: &mut Engine, turn: &mut Turn) {
        let now = turn.now.moment;
        if self.changed.is_empty() && self.deadline().is_none_or(|it| it > now) {
            return;
        }
        self.shared.scanner.take_if(|it| it.1 + CHECK_INTERVAL <= now);
        self.changed.extend(self.timers.iter().take_while(|it| it.0 <= now).map(|it| it.1));
        for log in take(&mut self.changed) {
            let Some((hosted, mut host)) = self.enter(log, engine, turn) else { continue };
            let next = match &mut hosted.state {
                State::Running(_, log) => log.poll(&mut host),
                _ => now + CHECK_INTERVAL,
            };
            let before = replace(&mut hosted.timer, next);
            if before != next {
                self.timers.remove(&(before, log));
                self.timers.insert((next, log));
            }
        }
        self.changed.clear();
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            (!self.changed.is_empty()).then(Moment::default),
            self.timers.first().map(|it| it.0),
            self.shared.scanner.as_ref().map(|it| it.1 + CHECK_INTERVAL),
        ])
    }

    /// Those of one log and group, or all. `None` if that log's queues are not loaded.
    pub fn reports(
        &mut self,
        only: Option<(LogId, &str)>,
        engine: &mut Engine,
        turn: &mut Turn,
    ) -> Option<Vec<QueueReport>> {
        let logs = only.map_or_else(|| self.logs.keys().copied().collect(), |it| vec![it.0]);
        let mut all = Vec::new();
        for log in logs {
            match self.enter(log, engine, turn) {
                Some((Hosted { state: State::Running(_, log), .. }, host)) => {
                    all.extend(log.reports(only.map(|it| it.1), &host))
                }
                _ if only.is_some() => return None,
                _ => {}
            }
        }
        Some(all)
    }

    /// Refuses all further requests. Answers that are on their way to the log may or may not be stored.
    pub fn stop(&mut self, turn: &mut Turn) {
        self.is_stopped = true;
        self.logs.values_mut().for_each(|it| take(&mut it.state).abandon(LogError::Stopping, turn));
    }

    pub fn memory_bytes(&self) -> usize {
        let Shared { state, chunks, idle, scanner, calls, .. } = &self.shared;
        state.used_bytes()
            + chunks.used_bytes()
            + idle.used_bytes()
            + scanner.as_ref().map_or(0, |it| it.0.memory_bytes())
            + calls.capacity() * size_of::<Call>()
            + self.logs.len() * size_of::<Hosted>()
    }

    pub fn budgets(&self) -> [(&'static str, Usage); 2] {
        [("queues", self.shared.state.usage()), ("delay_chunks", self.shared.chunks.usage())]
    }

    /// Brings a log's state in line with its leadership and its topic, and has it polled.
    fn enter<'a, 't>(
        &'a mut self,
        log: LogId,
        engine: &'a mut Engine,
        turn: &'a mut Turn<'t>,
    ) -> Option<(&'a mut Hosted, Host<'a, 't>)> {
        let hosted = self.logs.get_mut(&log)?;
        self.changed.insert(log);
        let [state_partition, _] = hidden_partitions(hosted.topic.stored.anchors()[hosted.number]);
        let replica =
            engine.replica(log).filter(|it| !self.is_stopped && it.slot(state_partition).is_ok());
        let led_in = replica.and_then(|it| it.leads_in());
        if matches!(hosted.state, State::Loading(epoch, ..) | State::Running(epoch, _) if Some(epoch) != led_in)
        {
            take(&mut hosted.state).abandon(LogError::NotLeader, turn);
        }
        hosted.failure.take_if(|it| it.1 <= turn.now.moment || led_in.is_none());
        let begins =
            led_in.filter(|_| matches!(hosted.state, State::Idle) && hosted.failure.is_none());
        if begins.is_some() {
            self.lives += 1;
            hosted.life = self.lives;
        }
        let (topic, life) = (Arc::clone(&hosted.topic), hosted.life);
        let mut host = Host { engine, turn, shared: &mut self.shared, topic, log, life };
        if let Some(epoch) = begins {
            hosted.state =
                State::Loading(epoch, Load::begin(state_partition, &mut host).into(), Vec::new());
        } else if let (true, State::Running(_, log)) =
            (take(&mut hosted.has_new_topic), &mut hosted.state)
        {
            log.follow_topic(&mut host);
        }
        Some((hosted, host))
    }
}

impl Hosted {
    fn run(&mut self, host: &mut Host) {
        let State::Loading(epoch, load, waiting) = take(&mut self.state) else { return };
        let mut log = QueueLog::new(epoch, self.number, *load, host);
        waiting
            .into_iter()
            .for_each(|(ticket, partition, request)| log.submit(ticket, partition, request, host));
        self.state = State::Running(epoch, log.into());
    }
}

impl State {
    fn abandon(self, error: LogError, turn: &mut Turn) {
        let tickets = match self {
            Self::Idle => Vec::new(),
            Self::Loading(_, _, waiting) => waiting.into_iter().map(|it| it.0).collect(),
            Self::Running(_, log) => log.abandon().collect(),
        };
        tickets.into_iter().for_each(|it| turn.answer(it, Outcome::Queue(Err(error.into()))));
    }
}
