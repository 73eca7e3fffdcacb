//! A ShareFetch or a ShareAcknowledge in progress. It goes in rounds:
//!
//! 1. *Visit* each partition's queue with the worker's answers. That ends once they are committed.
//! 2. Share the request's limits out among the queues that have messages, and *acquire* those.
//! 3. If that gives nothing, *watch* the queues until one has some or the time is up, and visit again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;

use crate::auth::{Kind, Operation};
use crate::base::ids::TopicPartition;
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::format::queue::QueueId;
use crate::io::Message;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::leaders::Hints;
use crate::kafka::pending::fetch::MIN_SHARE_BYTES;
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::TopicRef;
use crate::kafka::wire::share::{self, PartitionResult, Response};
use crate::mail::queue::{Acquire, Answer, Delivery, QueueError, Visit, Visited, Worker};
use crate::mail::{Outcomes, Task, TaskHandle};
use crate::meta::Route;
use crate::net::{Context, Step};
use crate::quota::Rate;
use crate::replica::Reader;

/// While it waits for what no watch tells of, it looks again after this.
const POLL: Duration = Duration::from_millis(20);

pub type Answers = Vec<(Range<Offset>, Answer)>;

/// How much a request fetches.
#[derive(Clone, Copy, Default)]
pub struct Wants {
    pub max_messages: u64,
    pub is_strict: bool,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub deadline: Moment,
    /// Where among the partitions it starts.
    pub turn: usize,
}

/// A partition of the request or of its session.
pub struct Part {
    partition: TopicPartition,
    /// The reply lists it even without news.
    is_named: bool,
    is_fetched: bool,
    /// What has become of its answers, if it has any.
    answered: Option<Result<(), Refusal>>,
    answers: Answers,
    /// They have yet to come back from its queue.
    has_answers: bool,
    /// `None` until the group's subscription has reached the partition's leader.
    queue: Result<Option<(Route, QueueId)>, Refusal>,
    visit: Option<TaskHandle<Result<Visited, QueueError>>>,
    visited: Option<Visited>,
    acquire: Option<TaskHandle<Result<Delivery, QueueError>>>,
    delivery: Delivery,
}

impl Part {
    pub fn new(
        partition: TopicPartition,
        is_fetched: bool,
        named: Option<Result<Answers, Refusal>>,
    ) -> Self {
        let is_named = named.is_some();
        let (answered, answers) = match named.unwrap_or(Ok(Vec::new())) {
            Ok(answers) => (None, answers),
            Err(refusal) => (Some(Err(refusal)), Vec::new()),
        };
        let (visit, visited, acquire, delivery) = Default::default();
        Self {
            partition,
            is_named,
            is_fetched,
            answered,
            has_answers: !answers.is_empty(),
            answers,
            queue: Ok(None),
            visit,
            visited,
            acquire,
            delivery,
        }
    }

    fn fail(&mut self, error: QueueError) {
        self.queue = if error == QueueError::Unknown { Ok(None) } else { Err(error.into()) };
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Round {
    Visit,
    Acquire,
    Watch,
}

pub struct PendingShare {
    version: i16,
    is_fetch: bool,
    group: String,
    worker: Result<Worker, Refusal>,
    wants: Wants,
    /// In the order of their topics.
    parts: Vec<Part>,
    round: Round,
    closed: Option<Arc<()>>,
}

impl PendingShare {
    pub fn refused(version: i16, is_fetch: bool, refusal: Refusal) -> Self {
        let (group, wants, parts) = Default::default();
        Self {
            version,
            is_fetch,
            group,
            worker: Err(refusal),
            wants,
            parts,
            round: Round::Visit,
            closed: None,
        }
    }

    /// It keeps the life of a session that it has `closed` until the queues have taken its answers.
    pub fn start(
        (version, is_fetch): (i16, bool),
        (group, worker): (String, Worker),
        wants: Wants,
        parts: Vec<Part>,
        closed: Option<Arc<()>>,
        context: &mut Context,
    ) -> Self {
        context.kept_bytes += size_of_val(&parts[..]);
        let mut pending = Self {
            version,
            is_fetch,
            group,
            worker: Ok(worker),
            wants,
            parts,
            round: Round::Visit,
            closed,
        };
        pending.visit(context);
        pending
    }

    pub fn resume(
        &mut self,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Step {
        let goes_on = match self.round {
            // A message that went to a worker which has gone would use up one of its deliveries.
            Round::Watch if context.is_ending => false,
            Round::Watch => {
                self.visit(context);
                true
            }
            Round::Visit => {
                self.note_visits(outcomes);
                self.acquire(context) || self.watch(context)
            }
            Round::Acquire => !self.note_deliveries(outcomes) && self.watch(context),
        };
        if goes_on {
            return Step::Scattered;
        }
        let (bytes_before, now) = (reply.len(), context.now.moment);
        self.encode(context, reply);
        if self.is_fetch {
            context.client.read_pace.note_reply(reply.len() - bytes_before, now);
            context.client.quotas.charge(
                Rate::FetchedBytes,
                (reply.len() - bytes_before) as f64,
                now,
            );
        }
        Step::Replied
    }

    /// The rights are checked each time, since they may have been revoked during a wait.
    fn visit(&mut self, context: &mut Context) {
        let is_last = self.closed.is_some();
        self.round = Round::Visit;
        let Ok(worker) = &self.worker else { return };
        let allowed = authorize::require(context, Operation::Read, Kind::Group, &self.group);
        for parts in self.parts.chunk_by_mut(|a, b| a.partition.topic == b.partition.topic) {
            let topic = allowed.clone().and_then(|()| {
                find_topic(context, TopicRef::Id(parts[0].partition.topic.0), Operation::Read)
            });
            let subscription = topic.as_ref().ok().and_then(|it| it.subscription(&self.group));
            for part in parts {
                let route = find_partition(&topic, part.partition.index, -1);
                part.queue = route.map(|it| Some((it, subscription?.id_in(it.partition))));
                let answers = std::mem::take(&mut part.answers);
                match &part.queue {
                    _ if answers.is_empty() && !part.is_fetched && !is_last => {}
                    &Ok(Some((route, queue))) => {
                        let visit = Visit { queue, worker: worker.clone(), answers, is_last };
                        part.visit = Some(context.tasks.push(Task::visit(route, visit)));
                    }
                    _ if answers.is_empty() => {}
                    Ok(None) => part.answered = Some(Err(QueueError::Unknown.into())),
                    Err(refusal) => part.answered = Some(Err(refusal.clone())),
                }
            }
        }
    }

    fn note_visits(&mut self, outcomes: &mut Outcomes) {
        for part in &mut self.parts {
            let Some(visited) = part.visit.take().map(|it| outcomes.take(it)) else { continue };
            if part.answered.is_none() && std::mem::take(&mut part.has_answers) {
                part.answered =
                    Some(visited.as_ref().map_err(|&it| it.into()).and_then(|it| Ok(it.answered?)));
            }
            match visited {
                Ok(visited) => part.visited = Some(visited),
                Err(error) => part.fail(error),
            }
        }
    }

    /// Each part that has messages, and what it has.
    fn offers(&mut self) -> impl Iterator<Item = (&mut Part, u64, u64)> {
        let first = self.wants.turn % self.parts.len().max(1);
        let (later, earlier) = self.parts.split_at_mut(first);
        earlier.iter_mut().chain(later).filter_map(|part| {
            let &Visited { messages, bytes, .. } = part.visited.as_ref()?;
            (part.is_fetched && messages > 0 && matches!(part.queue, Ok(Some(_))))
                .then_some((part, messages, bytes))
        })
    }

    /// Returns whether it has started a round.
    fn acquire(&mut self, context: &mut Context) -> bool {
        let (Ok(worker), wants) = (self.worker.clone(), self.wants) else { return false };
        let (mut messages, mut bytes, mut count) = (0, 0_u64, 0);
        for (_, offered, offered_bytes) in
            self.offers().take((wants.max_bytes / MIN_SHARE_BYTES).max(1))
        {
            (messages, bytes, count) =
                (messages + offered, bytes.saturating_add(offered_bytes), count + 1);
            if messages >= wants.max_messages {
                break;
            }
        }
        if messages < wants.max_messages && bytes < wants.min_bytes as u64 && self.may_wait(context)
        {
            return false;
        }
        let reader = if context.client.read_pace.is_slow() == Some(true) {
            Reader::Slow
        } else {
            Reader::Backlog
        };
        let mut room = wants.max_messages;
        for (part, offered, _) in self.offers().take(count) {
            let (Ok(Some((route, queue))), Some(visited)) = (&part.queue, &mut part.visited) else {
                continue;
            };
            let max_messages = offered.min(room);
            room -= max_messages;
            let acquire = Acquire {
                queue: *queue,
                worker: worker.clone(),
                max_messages,
                is_strict: wants.is_strict,
                max_bytes: wants.max_bytes / count,
                reader,
                is_confirmed: visited.is_confirmed,
            };
            part.acquire = Some(context.tasks.push(Task::acquire(*route, acquire)));
        }
        self.round = if count > 0 { Round::Acquire } else { self.round };
        count > 0
    }

    /// Returns whether there are any.
    fn note_deliveries(&mut self, outcomes: &mut Outcomes) -> bool {
        for part in &mut self.parts {
            match part.acquire.take().map(|it| outcomes.take(it)) {
                Some(Ok(delivery)) => part.delivery = delivery,
                Some(Err(error)) => part.fail(error),
                None => {}
            }
        }
        self.parts.iter().any(|it| !it.delivery.acquired.is_empty())
    }

    fn may_wait(&self, context: &Context) -> bool {
        let is_elsewhere =
            |it: &Part| it.queue.as_ref().is_err_and(|it| it.is(Code::NotLeaderOrFollower));
        context.now.moment < self.wants.deadline
            && !context.is_ending
            && self.parts.iter().any(|it| it.is_fetched && it.queue.is_ok())
            && !self.parts.iter().any(is_elsewhere)
    }

    /// Returns whether it has started a round.
    fn watch(&mut self, context: &mut Context) -> bool {
        if !self.may_wait(context) {
            return false;
        }
        // A watch would fire at once for messages that are too few.
        let has_too_few = self.round == Round::Visit && self.offers().next().is_some();
        let mut polls = has_too_few;
        for part in self.parts.iter().filter(|it| it.is_fetched && !has_too_few) {
            match part.queue {
                Ok(Some((route, queue))) => _ = context.tasks.push(Task::watch_queue(route, queue)),
                Ok(None) => polls = true,
                Err(_) => {}
            }
        }
        let deadline = self.wants.deadline;
        (self.round, context.wake_by) = (
            Round::Watch,
            Some(if polls { deadline.min(context.now.moment + POLL) } else { deadline }),
        );
        true
    }

    fn encode(&mut self, context: &Context, reply: &mut Message) {
        let has_news =
            |it: &Part| !it.delivery.acquired.is_empty() || (it.is_fetched && it.queue.is_err());
        self.parts.retain(|it| it.is_named || has_news(it));
        let is_same_topic = |a: &Part, b: &Part| a.partition.topic == b.partition.topic;
        let (topics, lock) = (
            self.parts.chunk_by(is_same_topic).count(),
            context.catalog.share_groups.get(&self.group).settings.lock,
        );
        let mut response = Response::begin(
            &mut reply.bytes,
            self.is_fetch,
            self.version,
            error_of(&self.worker),
            lock.as_millis() as i32,
            topics,
        );
        let (mut positions, mut hints) = (Vec::new(), Hints::default());
        for parts in self.parts.chunk_by(is_same_topic) {
            let topic = parts[0].partition.topic.0;
            response.begin_topic(topic, parts.len());
            for Part { partition, answered, queue, delivery, is_fetched, .. } in parts {
                let fetch_error = if *is_fetched { error_of(queue) } else { (0, None) };
                let acknowledge_error = answered.as_ref().map_or((0, None), error_of);
                let mut hint =
                    |code| hints.for_error(code, TopicRef::Id(topic), partition.index, context);
                positions.push(response.partition(PartitionResult {
                    index: partition.index,
                    fetch_error,
                    acknowledge_error,
                    leader: hint(fetch_error.0).or_else(|| hint(acknowledge_error.0)),
                    records_bytes: delivery.bytes,
                    acquired: &delivery.acquired,
                }));
            }
            response.end_topic();
        }
        response.finish(hints.endpoints());
        for (position, Part { mut delivery, .. }) in positions.into_iter().zip(self.parts.drain(..))
        {
            if let Some(permit) = delivery.permits.pop() {
                reply.splice(position, delivery.slices, permit);
                delivery.permits.into_iter().for_each(|it| reply.hold(it));
            }
        }
    }
}

fn error_of<T>(result: &Result<T, Refusal>) -> share::Error<'_> {
    result.as_ref().map_or_else(|it| (it.code(), Some(&*it.message)), |_| (0, None))
}
