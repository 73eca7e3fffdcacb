//! A coordinator on a clock that the test turns, with a store that can rebuild it.

mod classic;
mod consumer;
mod offsets;

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use super::*;
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, Requester, ShardId, TopicPartition};
use crate::base::typed::{Typed, Unpack};
use crate::format::group::{self, Committed};

type Answer = Result<Reply, GroupError>;

/// Names and numbers of partitions. A topic's id is its place.
struct Catalog(Vec<(&'static str, usize)>);

impl Topics for Catalog {
    fn version(&self) -> u64 {
        self.0.iter().map(|(_, count)| *count as u64).sum()
    }

    fn offsets_retention_ms(&self) -> i64 {
        7 * 86_400_000
    }

    fn share_timing(&self, _: &str) -> (u32, std::time::Duration) {
        (2000, std::time::Duration::from_secs(45))
    }

    fn deletions(&self) -> u64 {
        0
    }

    fn account(&self, user: &str) -> Arc<Account> {
        crate::quota::Registry::new(1).account(user)
    }

    fn find(&self, name: &str) -> Option<(TopicId, usize)> {
        let at = self.0.iter().position(|it| it.0 == name)?;
        Some((partition(at, 0).topic, self.0[at].1))
    }

    fn name_of(&self, id: TopicId) -> Option<&str> {
        self.0.get(id.0.as_u128() as usize).map(|it| it.0)
    }

    fn names(&self) -> Vec<&str> {
        self.0.iter().map(|it| it.0).collect()
    }
}

fn partition(topic: usize, index: i32) -> TopicPartition {
    TopicPartition { topic: TopicId(Uuid::from_u128(topic as u128)), index }
}

fn who(member_id: &str, generation: i32) -> Identity {
    Identity { member_id: member_id.into(), instance_id: None, generation }
}

struct Harness {
    coordinator: Coordinator,
    budget: Budget,
    topics: Catalog,
    now: Now,
    calls: u32,
    replies: BTreeMap<Ticket, Answer>,
    stored: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Harness {
    fn new() -> Self {
        let budget = Budget::new(1 << 20);
        Self {
            coordinator: Coordinator::new(Epoch(0), budget.clone()),
            budget,
            topics: Catalog(vec![("a", 4), ("b", 2)]),
            now: Now::default(),
            calls: 0,
            replies: BTreeMap::new(),
            stored: BTreeMap::new(),
        }
    }

    fn restart(&mut self) {
        self.coordinator = Coordinator::new(Epoch(self.calls), self.budget.clone());
        for (key, value) in &self.stored {
            let (key, value) = group::decode(key, Some(value)).unwrap();
            self.coordinator.load(key, value);
        }
        self.coordinator.start(&self.topics, self.now);
    }

    fn send(&mut self, ask: Ask) -> Ticket {
        self.calls += 1;
        let ticket =
            Ticket { shard: ShardId(0), requester: Requester::Call(self.calls), round: 0, part: 0 };
        self.coordinator.handle(
            ticket,
            Request { group: "g".into(), ask, user: None, transaction: 0 },
            &self.topics,
            self.now,
        );
        self.wait_ms(0);
        ticket
    }

    fn call(&mut self, ask: Ask) -> Answer {
        let ticket = self.send(ask);
        self.replies.remove(&ticket).expect("it is answered at once")
    }

    fn call_typed<T: Unpack<Reply>>(&mut self, ask: Typed<Ask, T>) -> Result<T, GroupError> {
        let (ask, expected) = ask.split();
        self.call(ask).map(|reply| expected.unpack(reply))
    }

    fn wait_ms(&mut self, ms: u64) {
        let until = self.now.moment + Duration::from_millis(ms);
        loop {
            self.coordinator.poll(&self.topics, self.now);
            let coordinator::Effects { records, replies } =
                std::mem::take(&mut self.coordinator.effects);
            for (key, value) in records {
                match value {
                    Some(value) => self.stored.insert(group::encode(&key), group::encode(&value)),
                    None => self.stored.remove(&group::encode(&key)),
                };
            }
            replies
                .into_iter()
                .for_each(|(it, reply)| assert!(self.replies.insert(it, reply).is_none()));
            if self.now.moment == until {
                return;
            }
            let next = self.coordinator.deadline().map_or(until, |due| due.min(until));
            assert!(next > self.now.moment, "a timer that has rung is set again for the past");
            self.now = Now {
                moment: next,
                unix_ms: self.now.unix_ms + (next - self.now.moment).as_millis() as i64,
            };
        }
    }

    fn state(&mut self) -> &'static str {
        match self.call(Ask::Describe) {
            Ok(Reply::Described(summary, _)) => summary.state,
            _ => "Dead",
        }
    }

    fn commit(&mut self, who: Identity, partition: TopicPartition) -> Answer {
        let (metadata, unix_ms) = ("".into(), self.now.unix_ms);
        let committed =
            Committed { offset: 1, leader_epoch: -1, metadata, unix_ms, expires_unix_ms: None };
        self.call(Ask::Commit(who, vec![(partition, committed)]))
    }
}
