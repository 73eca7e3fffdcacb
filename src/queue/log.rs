//! The queues of one log, from their load until this node ceases to lead it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use super::host::{Host, Key, Purpose};
use super::load::Load;
use super::partition::SharePartition;
use super::queue::Queue;
use super::store::Store;
use crate::base::ids::{LeaderEpoch, Ticket};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::format::queue::{QueueId, Snapshot};
use crate::mail::Outcome;
use crate::mail::queue::{QueueError, QueueReport, QueueRequest};
use crate::meta::{OffsetReset, Topic};
use crate::partition::LogError;
use crate::replica::{Answer, Holds, Isolation, Request, Seek};

/// How often superseded state is let go.
const UPKEEP: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 10 });

struct Entry {
    queue: Box<Queue>,
    timer: Moment,
}

pub struct QueueLog {
    epoch: LeaderEpoch,
    /// The log's number in its topic.
    number: usize,
    store: Store,
    queues: BTreeMap<Key, Entry>,
    /// The requests for queues whose first offset is being sought.
    beginning: BTreeMap<Key, Vec<(Ticket, QueueRequest)>>,
    timers: BTreeSet<(Moment, Key)>,
    changed: BTreeSet<Key>,
    has_new_holds: bool,
    upkeep_at: Moment,
    /// The sum of the partitions' starts at the last upkeep. `None` once a queue has gone.
    starts: Option<i128>,
}

impl QueueLog {
    pub fn new(epoch: LeaderEpoch, number: usize, load: Load, host: &mut Host) -> Self {
        let mut log = Self {
            epoch,
            number,
            store: Store::new(host.topic.stored.anchors()[number], load.first, load.bytes, host),
            queues: BTreeMap::new(),
            beginning: BTreeMap::new(),
            timers: BTreeSet::new(),
            changed: BTreeSet::new(),
            has_new_holds: true,
            upkeep_at: host.now() + UPKEEP,
            starts: None,
        };
        let topic = host.topic.clone();
        let (groups, stored) = (groups_by_id(&topic), load.queues.len());
        for (key, state) in load.queues {
            let is_here = topic
                .stored
                .groups
                .get(key.partition as usize)
                .is_some_and(|&it| usize::from(it) == number);
            if let Some(group) =
                groups.get(&key.id).filter(|it| is_here && is_current(&topic, it, key))
            {
                log.insert(key, Queue::new(key, group, state, 0, host));
            }
        }
        log.starts = (log.queues.len() == stored).then(|| log.sum_of_starts(host));
        log.follow_topic(host);
        log
    }

    /// Drops the queues that the topic no longer has, and begins those whose first offset does not wait for a worker.
    pub fn follow_topic(&mut self, host: &mut Host) {
        let topic = host.topic.clone();
        for (key, entry) in
            self.queues.extract_if(.., |&key, it| !is_current(&topic, it.queue.group(), key))
        {
            self.timers.remove(&(entry.timer, key));
            entry.queue.abandon().for_each(|it| host.answer(it, Err(QueueError::Unknown)));
            (self.starts, self.has_new_holds) = (None, true);
        }
        let partitions = Vec::from_iter(topic.partitions_of(self.number));
        for (group, subscription) in topic.subscriptions() {
            for &partition in &partitions {
                let reset = subscription.resets.get(&partition).map(|it| it.1);
                let first =
                    reset.or((partition >= subscription.older_partitions).then_some(Offset(0)));
                let key = Key { partition, id: subscription.id_in(partition) };
                if let Some(first) = first.filter(|_| !self.queues.contains_key(&key)) {
                    self.begin(key, group, first, host);
                }
            }
        }
    }

    pub fn submit(
        &mut self,
        ticket: Ticket,
        partition: u32,
        request: QueueRequest,
        host: &mut Host,
    ) {
        let Some(key) = request.queue().map(|id| Key { partition, id }) else {
            let all = Key { partition, id: QueueId(0) }..=Key { partition, id: QueueId(u32::MAX) };
            for (_, entry) in self.queues.range_mut(all) {
                entry.queue.handle(ticket, QueueRequest::Unwatch, &mut self.store, host);
            }
            return;
        };
        if let Some(entry) = self.queues.get_mut(&key) {
            entry.queue.handle(ticket, request, &mut self.store, host);
            self.changed.insert(key);
        } else if let Some(waiting) = self.beginning.get_mut(&key) {
            waiting.push((ticket, request));
        } else if let Some(group) = group_of(&host.topic.clone(), key) {
            let settings = &host.turn.catalog.share_groups.get(group).settings;
            let seek = match settings.offset_reset {
                OffsetReset::Earliest => Seek::Earliest,
                OffsetReset::Latest => Seek::Latest,
                OffsetReset::ByDuration(age) => Seek::Time {
                    unix_ms: host
                        .unix_ms()
                        .saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))
                        .max(0),
                },
            };
            let purpose = Purpose::Begin(key, host.bounds(partition, settings.isolation()).end);
            host.ask(purpose, partition, Request::seek(seek, settings.isolation()));
            self.beginning.insert(key, vec![(ticket, request)]);
        } else {
            host.answer(ticket, Err(QueueError::Unknown));
        }
    }

    /// After an error its state may be ahead of the log, and it has to be abandoned.
    pub fn on_outcome(
        &mut self,
        purpose: Purpose,
        outcome: Outcome,
        host: &mut Host,
    ) -> Result<(), LogError> {
        match (purpose, outcome) {
            (Purpose::Store(number), Outcome::Log(answer)) => {
                answer.map(|_| self.store.on_done(number, host))?
            }
            (Purpose::Begin(key, end), Outcome::Log(answer)) => {
                let (topic, waiting) =
                    (host.topic.clone(), self.beginning.remove(&key).unwrap_or_default());
                if let (Ok(Answer::Found(found)), Some(group)) = (&answer, group_of(&topic, key)) {
                    self.begin(key, group, found.map_or(end, |it| it.0), host);
                }
                for (ticket, request) in waiting {
                    match answer {
                        Ok(_) => self.submit(ticket, key.partition, request, host),
                        Err(error) => host.answer(ticket, Err(error.into())),
                    }
                }
            }
            (Purpose::Queue(key, step), outcome) => {
                if let Some(entry) = self.queues.get_mut(&key) {
                    entry.queue.on_outcome(step, outcome, &mut self.store, host);
                    self.changed.insert(key);
                }
            }
            _ => unreachable!("these tasks go to the log, and a load has none left"),
        }
        Ok(())
    }

    /// Returns when it next has to be polled.
    pub fn poll(&mut self, host: &mut Host) -> Moment {
        let now = host.now();
        self.changed.extend(self.timers.iter().take_while(|it| it.0 <= now).map(|it| it.1));
        for key in take(&mut self.changed) {
            let Some(Entry { queue, timer }) = self.queues.get_mut(&key) else { continue };
            let (hold, next) = (queue.hold(), queue.poll(&mut self.store, host));
            self.has_new_holds |= queue.hold() != hold;
            if next != *timer {
                self.timers.remove(&(std::mem::replace(timer, next), key));
                self.timers.insert((next, key));
            }
        }
        self.store.flush(host);
        if take(&mut self.has_new_holds) {
            self.publish_holds(host);
        }
        let mut wants_snapshots = self.store.wants_snapshots();
        if self.upkeep_at <= now {
            self.upkeep_at = now + UPKEEP;
            self.store.trim(host);
            // Old snapshots would keep a segment whose messages have all gone.
            let starts = self.sum_of_starts(host);
            wants_snapshots |= self.starts.replace(starts) != Some(starts);
        }
        if wants_snapshots {
            let states = self.queues.iter().map(|(&key, it)| (key, it.queue.state()));
            let lowest_chunk = states.clone().filter_map(|it| it.1.delays().lowest_chunk()).min();
            self.store.put_all(states.map(|(key, it)| (key, it.snapshot())), lowest_chunk, host);
        }
        self.timers.first().map_or(self.upkeep_at, |it| it.0.min(self.upkeep_at))
    }

    pub fn reports(&self, group: Option<&str>, host: &Host) -> Vec<QueueReport> {
        let queues =
            self.queues.values().filter(|it| group.is_none_or(|group| it.queue.group() == group));
        queues.map(|it| it.queue.report(host)).collect()
    }

    /// The tickets of all requests that wait.
    pub fn abandon(self) -> impl Iterator<Item = Ticket> {
        let beginning = self.beginning.into_values().flatten().map(|it| it.0);
        self.store
            .abandon()
            .chain(beginning)
            .chain(self.queues.into_values().flat_map(|it| it.queue.abandon()))
    }

    fn begin(&mut self, key: Key, group: &str, position: Offset, host: &mut Host) {
        let snapshot = Snapshot { position, ..Snapshot::default() };
        self.store.put_snapshot(key, snapshot.clone(), host);
        self.insert(
            key,
            Queue::new(key, group, SharePartition::restore(snapshot), self.store.mark(), host),
        );
    }

    fn insert(&mut self, key: Key, queue: Queue) {
        self.queues.insert(key, Entry { queue: queue.into(), timer: Moment::default() });
        self.changed.insert(key);
    }

    fn publish_holds(&self, host: &mut Host) {
        let mut firsts = BTreeMap::new();
        for (partition, hold) in
            self.queues.iter().filter_map(|(key, it)| Some((key.partition, it.queue.hold()?)))
        {
            firsts
                .entry(partition)
                .and_modify(|it: &mut Offset| *it = hold.min(*it))
                .or_insert(hold);
        }
        host.engine.set_holds(host.log, Holds::new(self.epoch, firsts));
    }

    fn sum_of_starts(&self, host: &Host) -> i128 {
        let start = |partition| i128::from(host.bounds(partition, Isolation::Uncommitted).start.0);
        host.topic.partitions_of(self.number).map(start).sum()
    }
}

fn is_current(topic: &Topic, group: &str, key: Key) -> bool {
    topic.subscription(group).is_some_and(|it| it.id_in(key.partition) == key.id)
}

/// The group of a queue that the topic has.
fn group_of(topic: &Topic, key: Key) -> Option<&str> {
    let found = topic.subscriptions().find(|it| it.1.id_in(key.partition) == key.id);
    found.filter(|_| (key.partition as usize) < topic.partition_count()).map(|it| it.0.as_str())
}

fn groups_by_id(topic: &Topic) -> BTreeMap<QueueId, &str> {
    let ids = topic.subscriptions().flat_map(|(group, subscription)| {
        subscription
            .resets
            .values()
            .map(|it| it.0)
            .chain([subscription.id])
            .map(move |id| (id, group.as_str()))
    });
    ids.collect()
}
