//! The members of a share group, which reads the first topic. They accept, release, reject, dawdle and vanish.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use keelmq_history::{Answer, Delivery, Event, Queue, Seen};
use uuid::Uuid;

use super::connection::Connection;
use super::context::{Partition, TrialContext};
use super::records::{consume, identify};
use super::routing::{self, Destination};
use crate::base::time::Moment;
use crate::simulation::client::{create_request, fetch_request};
use crate::simulation::share::{self, ACCEPT, GAP, REJECT, RELEASE, Session};

pub const GROUP: &str = "workers";
pub const DEAD_LETTERS: &str = "dlq.workers";

pub async fn prepare(connection: &mut Connection) {
    let context = Rc::clone(&connection.context);
    let has_dead_letters = !context.one_in(3);
    let queue = Queue {
        group: GROUP.into(),
        topic: context.topics.borrow()[0].topic.clone(),
        is_read_committed: context.one_in(2),
        lock_ms: context.pick(&[1000, 4000]),
        delivery_limit: if has_dead_letters { context.pick(&[1, 3, 5]) } else { 1000 },
        has_dead_letters,
    };
    let enable = ("errors.deadletterqueue.group.enable", "true".into());
    let request = create_request(DEAD_LETTERS, 1, [enable, ("retention.ms", "-1".into())]);
    let created = connection.call_until_final(&request, |it| it.topics[0].error_code).await;
    assert!(matches!(created, Ok(_) | Err(Code::TopicAlreadyExists)));
    let settings = [
        ("share.auto.offset.reset", "earliest"),
        (
            "share.isolation.level",
            if queue.is_read_committed { "read_committed" } else { "read_uncommitted" },
        ),
        ("share.record.lock.duration.ms", &queue.lock_ms.to_string()),
        ("share.delivery.count.limit", &queue.delivery_limit.to_string()),
        ("share.partition.max.record.locks", context.pick(&["4", "2000"])),
        ("share.retry.backoff.ms", context.pick(&["0", "0", "50"])),
        ("share.retry.backoff.max.ms", "400"),
        ("errors.deadletterqueue.topic.name", if has_dead_letters { DEAD_LETTERS } else { "" }),
    ];
    let request = share::configure_request(GROUP, &settings);
    connection.call_until_final(&request, |it| it.responses[0].error_code).await.unwrap();
    context.note(Event::Queue(queue));
}

pub async fn run(mut connection: Connection) {
    let context = Rc::clone(&connection.context);
    let topic = Rc::clone(&context.topics.borrow()[0]);
    let id = join(&mut connection).await;
    while context.goes_on().await {
        let partition =
            Partition { index: context.within(0..topic.partitions), topic: Rc::clone(&topic) };
        let mut worker = Worker::new(&partition, id, &context);
        while !context.one_in(12) && context.goes_on().await {
            let index = if context.one_in(4) {
                context.within(0..topic.partitions)
            } else {
                partition.index
            };
            if worker.exchange(index, &mut connection).await.is_none() {
                context.back_off().await;
                break;
            }
        }
        connection.hang_up();
    }
}

/// Accepts all that is left, and reads the dead letters.
pub async fn drain(connection: &mut Connection) {
    let context = Rc::clone(&connection.context);
    let topic = Rc::clone(&context.topics.borrow()[0]);
    let id = join(connection).await;
    context.pass_delays(context.worlds());
    for partition in Partition::all_of(&topic) {
        let request = share::lag_request(GROUP, partition.name(), partition.index);
        while connection.call(&request).await.and_then(|it| share::lag(&it)) != Some(0) {
            let mut worker = Worker::new(&partition, id, &context);
            while worker.exchange(partition.index, connection).await == Some(true) {}
            connection.hang_up();
            context.back_off().await;
        }
    }
    let (mut dead_letters, mut next) = (Vec::new(), 0);
    loop {
        let request = fetch_request(DEAD_LETTERS, 0, next);
        let response = connection
            .call_until_final(&request, |it| it.responses[0].partitions[0].error_code)
            .await;
        let (found, after) =
            consume(response.unwrap().responses.remove(0).partitions.remove(0), next);
        if std::mem::replace(&mut next, after) == after {
            return context.note(Event::Drained { group: GROUP.into(), dead_letters });
        }
        dead_letters.extend(found);
    }
}

/// Returns the topic's id.
async fn join(connection: &mut Connection) -> Uuid {
    let context = Rc::clone(&connection.context);
    let request = share::join_request(GROUP, context.number(), &context.topics.borrow()[0].topic);
    loop {
        let response = connection.call_until_final(&request, |it| it.error_code).await.unwrap();
        match share::assigned_topic(&response) {
            Some(id) => return id,
            None => context.back_off().await,
        }
    }
}

/// One session, with the node that is believed to lead its first partition.
struct Worker {
    first: Partition,
    machine: usize,
    session: Session,
    /// By partition and offset. `None` is a gap.
    held: BTreeMap<i32, BTreeMap<i64, Option<u64>>>,
    /// Of the broker. Another would not know the session.
    life: Option<u64>,
}

impl Worker {
    fn new(first: &Partition, topic: Uuid, context: &TrialContext) -> Self {
        let machine =
            routing::choose(&Destination::Leader(first.name().into(), first.index), context);
        let (session, life) =
            (Session::new(GROUP, context.number(), topic), context.machine(machine).map(|it| it.1));
        Self { first: first.clone(), machine, session, held: BTreeMap::new(), life }
    }

    /// Answers for what it holds of a partition, and fetches from all in the session. Returns whether anything came,
    /// or `None` if the session is of no more use.
    async fn exchange(&mut self, index: i32, connection: &mut Connection) -> Option<bool> {
        let context = Rc::clone(&connection.context);
        context.machine(self.machine).filter(|it| Some(it.1) == self.life)?;
        let (id, worker, is_calm) = (context.number(), self.session.member, context.is_calm.get());
        let choices = [(Answer::Release, RELEASE), (Answer::Reject, REJECT)];
        let (mut answers, mut types) = (Vec::new(), Vec::new());
        for (offset, record) in self.held.remove(&index).unwrap_or_default() {
            let (answer, code) = if !is_calm && context.one_in(5) {
                context.pick(&choices)
            } else {
                (Answer::Accept, ACCEPT)
            };
            answers.extend(record.map(|it| (it, answer)));
            types.push((offset, record.map_or(GAP, |_| code)));
        }
        if !answers.is_empty() {
            context.note(Event::Answer { id, worker, answers });
        }
        let max_messages = if is_calm { 500 } else { context.pick(&[0, 1, 5, 500, 500]) };
        let request = (self.session.fetch(index, &types, max_messages))
            .with_share_acquire_mode(context.within(0..=1))
            .with_min_bytes(1)
            .with_max_wait_ms(context.pick(&[0, 500]));
        let steady_ms = || (context.now() - Moment::default()).as_millis() as u64;
        let (since, asked_ms) = (context.moment(), steady_ms());
        let response = connection.call_at(self.machine, &request, self.first.name()).await?;
        self.check(response.error_code, connection)?;
        let (mut has_any, mut is_useful) = (false, true);
        for data in share::partitions(response) {
            let partition = data.partition_index;
            if partition == index && !types.is_empty() {
                context.note(Event::Answered { id, is_taken: data.acknowledge_error_code == 0 });
                if data.acknowledge_error_code != Code::InvalidRecordState.code() {
                    self.check(data.acknowledge_error_code, connection);
                }
            }
            is_useful &=
                self.check(data.error_code, connection).is_some() || partition != self.first.index;
            let acquired = share::acquired(&data, identify);
            has_any |= !acquired.is_empty();
            self.held
                .entry(partition)
                .or_default()
                .extend(acquired.iter().map(|it| (it.0, it.2.map(|Seen(_, id, _)| id))));
            let records = Vec::from_iter(acquired.into_iter().filter_map(|it| Some((it.2?, it.1))));
            if !records.is_empty() {
                let (group, steady_ms, unix_ms) =
                    (GROUP.into(), [asked_ms, steady_ms()], context.note_peak_clock());
                context.note(Event::Deliver(Delivery {
                    since,
                    group,
                    worker,
                    partition,
                    records,
                    steady_ms,
                    unix_ms,
                }));
            }
        }
        if !is_calm && has_any && context.one_in(30) {
            context.wait(Duration::from_millis(1500), || context.is_calm.get()).await;
        }
        is_useful.then_some(has_any)
    }

    /// `None` after any error.
    fn check(&self, code: i16, connection: &Connection) -> Option<()> {
        // The node has yet to hear of the topic.
        let is_passing =
            |code| code == Code::UnknownTopicId && connection.context.cluster.is_some();
        connection
            .outcome(code)?
            .map_err(|code| {
                if !is_passing(code) {
                    connection.note_unexpected("ShareFetch", &self.first, code);
                }
            })
            .ok()
    }
}
