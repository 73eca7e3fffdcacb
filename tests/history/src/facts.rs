//! What a history says outright: what was sent, how each transaction ended, and when the broker crashed.

use std::collections::{BTreeMap, HashMap};

use crate::{Acks, Bookmark, Event, Kind, Loss, Moment, Queue, Record, Seen, Topic, Verdict};

pub const NEVER: Moment = Moment::MAX;

/// A topic's name and a partition of it.
pub type Partition<'a> = (&'a str, i32);

pub struct Facts<'a> {
    pub history: &'a [Event],
    pub topics: BTreeMap<&'a str, &'a Topic>,
    pub sent: HashMap<u64, Sent<'a>>,
    pub queues: BTreeMap<&'a str, &'a Queue>,
    deletions: HashMap<&'a str, Moment>,
    transactions: HashMap<u64, Transaction>,
    crashes: Vec<(Moment, Loss)>,
    /// For each offset of a group, the transactions that have staged it; `None` is a plain commit.
    marks: HashMap<(&'a Bookmark, i64), Vec<Option<u64>>>,
    /// When all that the broker held is known to have been durable.
    rests: Vec<Moment>,
}

#[derive(Clone, Copy)]
pub struct Sent<'a> {
    pub at: Moment,
    pub record: &'a Record,
}

#[derive(Clone, Copy)]
pub struct Transaction {
    pub asked_to_commit: Moment,
    pub said_committed: Moment,
    /// When a reader first saw some of it count.
    pub seen_committed: Moment,
}

impl Transaction {
    const ABORTED: Self =
        Self { asked_to_commit: NEVER, said_committed: NEVER, seen_committed: NEVER };

    pub fn is_committed(&self) -> bool {
        self.asked_to_commit != NEVER && self.said_committed.min(self.seen_committed) != NEVER
    }
}

impl<'a> Facts<'a> {
    pub fn gather(history: &'a [Event], verdict: &mut Verdict) -> Self {
        let mut facts = Self {
            history,
            topics: BTreeMap::new(),
            sent: HashMap::new(),
            queues: BTreeMap::new(),
            deletions: HashMap::new(),
            transactions: HashMap::new(),
            crashes: Vec::new(),
            marks: HashMap::new(),
            rests: Vec::new(),
        };
        for (at, event) in history.iter().enumerate() {
            if !facts.admits(at, event) {
                verdict.report(Kind::Malformed, at, format!("{event:?} cannot come here"));
            } else {
                facts.take(at, event);
                verdict.count(name(event), 1);
            }
        }
        facts
    }

    fn admits(&self, at: Moment, event: &Event) -> bool {
        let has = |topic: &str, partition| {
            self.topics.get(topic).is_some_and(|it| (0..it.partitions).contains(&partition))
        };
        match event {
            Event::Topic(topic) => !self.topics.contains_key(&*topic.topic),
            Event::Send(it) => has(&it.topic, it.partition) && !self.sent.contains_key(&it.id),
            Event::Ack { id, .. } => self.sent.contains_key(id),
            Event::Committed { transaction } => self.transactions.contains_key(transaction),
            Event::Poll(it) | Event::Scan(it) => has(&it.topic, it.partition) && it.since <= at,
            Event::Lookup { since, topic, .. } => has(topic, 0) && *since <= at,
            Event::Start { since, topic, partition, .. }
            | Event::End { since, topic, partition, .. } => has(topic, *partition) && *since <= at,
            Event::Restored { since, scans, queues } => {
                *since <= at
                    && scans.iter().all(|it| has(&it.topic, it.partition))
                    && queues.iter().all(|it| self.queues.contains_key(&*it.group))
            }
            Event::Queue(it) => has(&it.topic, 0) && !self.queues.contains_key(&*it.group),
            Event::Deliver(it) => {
                let queue = self.queues.get(&*it.group);
                it.since <= at && queue.is_some_and(|queue| has(&queue.topic, it.partition))
            }
            Event::Drained { group, .. } => self.queues.contains_key(&**group),
            Event::Recall { since, .. } => *since <= at,
            _ => true,
        }
    }

    fn take(&mut self, at: Moment, event: &'a Event) {
        match event {
            Event::Topic(topic) => _ = self.topics.insert(&topic.topic, topic),
            Event::Delete { topic } => _ = self.deletions.entry(topic).or_insert(at),
            Event::Send(record) => _ = self.sent.insert(record.id, Sent { at, record }),
            Event::Commit { transaction } => {
                let asked = Transaction { asked_to_commit: at, ..Transaction::ABORTED };
                self.transactions.entry(*transaction).or_insert(asked);
            }
            Event::Committed { transaction } => {
                self.transactions.entry(*transaction).and_modify(|it| it.said_committed = at);
            }
            Event::Poll(poll) | Event::Scan(poll) if poll.is_read_committed => {
                poll.records.iter().for_each(|seen| self.saw_record(at, seen));
            }
            Event::Queue(queue) => _ = self.queues.insert(&queue.group, queue),
            Event::Deliver(it) if self.queues[&*it.group].is_read_committed => {
                it.records.iter().for_each(|(seen, _)| self.saw_record(at, seen));
            }
            Event::Lookup { found, .. } => {
                found.iter().for_each(|(_, seen)| self.saw_record(at, seen));
            }
            Event::Mark { place, offset, transaction, .. } => {
                self.marks.entry((place, *offset)).or_default().push(*transaction);
            }
            Event::Recall { place, offset, .. } => {
                if let Some(&[only]) = self.marks.get(&(place, *offset)).map(Vec::as_slice) {
                    self.saw_committed(at, only);
                }
            }
            Event::Crash { loses: Loss::Nothing } | Event::Up => self.rests.push(at),
            Event::Crash { loses } => self.crashes.push((at, *loses)),
            _ => {}
        }
    }

    fn saw_record(&mut self, at: Moment, &Seen(_, id, _): &Seen) {
        self.saw_committed(at, self.sent.get(&id).and_then(|sent| sent.record.transaction));
    }

    fn saw_committed(&mut self, at: Moment, number: Option<u64>) {
        if let Some(transaction) = number.and_then(|number| self.transactions.get_mut(&number)) {
            transaction.seen_committed = transaction.seen_committed.min(at);
        }
    }

    pub fn events(&self) -> impl Iterator<Item = (Moment, &'a Event)> + use<'a> {
        self.history.iter().enumerate()
    }

    pub fn transaction(&self, number: u64) -> Transaction {
        self.transactions.get(&number).copied().unwrap_or(Transaction::ABORTED)
    }

    /// Whether the record is known to count.
    pub fn counts(&self, record: &Record) -> bool {
        record.transaction.is_none_or(|number| self.transaction(number).is_committed())
    }

    /// Whether the record can have counted by then.
    pub fn may_count(&self, record: &Record, at: Moment) -> bool {
        record.transaction.is_none_or(|number| self.transaction(number).asked_to_commit < at)
    }

    pub fn is_deleted(&self, topic: &str, at: Moment) -> bool {
        self.deletions.get(topic).is_some_and(|&deleted| deleted < at)
    }

    /// The worst crash that an acknowledgement of this record covers.
    pub fn cover_of_ack(&self, record: &Record) -> Loss {
        match (record.transaction, self.topics[&*record.topic].is_async, record.acks) {
            (Some(_), _, _) | (None, false, Acks::All) => Loss::Unsynced,
            (None, false, Acks::One) => Loss::Memory,
            (None, true, _) => Loss::Nothing,
        }
    }

    /// The worst crash that a record survives once it has been read.
    pub fn cover_of_read(&self, record: &Record) -> Loss {
        if self.topics[&*record.topic].is_async { Loss::Nothing } else { Loss::Unsynced }
    }

    /// The first crash that may take what the broker vouched for between two moments.
    pub fn first_threat(&self, asked: Moment, answered: Moment, cover: Loss) -> Moment {
        let safe = self.next_rest(answered);
        let later = &self.crashes[self.crashes.partition_point(|&(at, _)| at < asked)..];
        let mut threats = later.iter().take_while(|&&(at, _)| at < safe);
        threats.find(|&&(_, loses)| loses > cover).map_or(NEVER, |&(at, _)| at)
    }

    pub fn next_crash(&self, after: Moment) -> Moment {
        self.first_threat(after, after, Loss::Nothing)
    }

    pub fn next_rest(&self, after: Moment) -> Moment {
        self.rests.get(self.rests.partition_point(|&at| at < after)).copied().unwrap_or(NEVER)
    }
}

fn name(event: &Event) -> &'static str {
    match event {
        Event::Send(_) => "records sent",
        Event::Ack { .. } => "records acknowledged",
        Event::Committed { .. } => "transactions committed",
        Event::Poll(_) => "polls",
        Event::Scan(_) => "scans",
        Event::Restored { .. } => "restores",
        Event::Drained { .. } => "queues worked off",
        Event::Lookup { .. } => "look-ups",
        Event::Marked { .. } => "offsets committed or staged",
        Event::Recall { .. } => "offsets fetched",
        Event::Crash { loses: Loss::Nothing } => "clean stops",
        Event::Crash { loses: Loss::Memory } => "kills",
        Event::Crash { loses: Loss::Unsynced } => "power cuts",
        _ => "other events",
    }
}
