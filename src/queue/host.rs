//! What one log's queues may use of their shard, during one step.

use std::ops::Range;
use std::sync::Arc;

use slab::Slab;

use super::batches::Scanner;
use super::delays::ChunkRequest;
use crate::auth::Policy;
use crate::base::budget::Budget;
use crate::base::ids::{LogId, Requester, ShardId, Ticket};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::base::typed::Typed;
use crate::engine::Engine;
use crate::format::queue::QueueId;
use crate::mail::queue::{QueueError, QueueReply};
use crate::mail::{Outcome, Task, Turn};
use crate::meta::Topic;
use crate::replica::{Isolation, Replica, Request};

/// A queue among those of its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub partition: u32,
    pub id: QueueId,
}

/// Why a task has been sent.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Load,
    /// With its number among the store's operations.
    Store(u64),
    /// The search for a new queue's first offset. Without a result, that is this one.
    Begin(Key, Offset),
    Queue(Key, Step),
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Read(Offset, Isolation),
    /// A read has given nothing. Is there anything?
    Probe(Offset, Isolation),
    Watch,
    /// For delays among unread messages.
    Search,
    Chunk(ChunkRequest),
    ReadFailed,
    CopyFailed,
}

/// A task on its way.
pub struct Call {
    pub log: LogId,
    /// The load of that log which has sent it.
    pub life: u64,
    pub purpose: Purpose,
}

/// What all of a shard's queues share.
pub struct Shared {
    pub shard: ShardId,
    pub policy: Policy,
    pub calls: Slab<Call>,
    /// With when it was last used.
    pub scanner: Option<(Box<Scanner>, Moment)>,
    /// For the messages in flight and the delayed ones in memory. Beyond it, those are written out early.
    pub state: Budget,
    pub chunks: Budget,
    /// What the queues take when they are idle. The metadata has made room for that.
    pub idle: Budget,
}

pub struct Host<'a, 't> {
    pub engine: &'a mut Engine,
    pub turn: &'a mut Turn<'t>,
    pub shared: &'a mut Shared,
    pub topic: Arc<Topic>,
    pub log: LogId,
    pub life: u64,
}

impl Host<'_, '_> {
    pub fn now(&self) -> Moment {
        self.turn.now.moment
    }

    pub fn unix_ms(&self) -> i64 {
        self.turn.now.unix_ms
    }

    /// It reaches the log at once, so within the leader epoch that the queues are of.
    pub fn ask<T>(&mut self, purpose: Purpose, partition: u32, request: Typed<Request, T>) {
        let ticket = self.ticket(purpose);
        self.engine.submit(ticket, self.log, partition, request.split().0, self.turn.now);
    }

    pub fn send<T>(&mut self, purpose: Purpose, task: Typed<Task, T>) {
        let ticket = self.ticket(purpose);
        self.turn.ask(ticket, task.split().0);
    }

    /// For a request whose answer is of no use.
    pub fn tell<T>(&mut self, partition: u32, request: Typed<Request, T>) {
        let ticket =
            Ticket { shard: self.shared.shard, requester: Requester::Nobody, round: 0, part: 0 };
        self.engine.submit(ticket, self.log, partition, request.split().0, self.turn.now);
    }

    pub fn answer(&mut self, ticket: Ticket, reply: Result<QueueReply, QueueError>) {
        self.turn.answer(ticket, Outcome::Queue(reply.map(Box::new)));
    }

    pub fn scanner(&mut self) -> &mut Scanner {
        let (scanner, used) = self.shared.scanner.get_or_insert_default();
        *used = self.turn.now.moment;
        scanner
    }

    /// The offsets that a consumer may read.
    pub fn bounds(&self, partition: u32, isolation: Isolation) -> Range<Offset> {
        let (replica, slot) = self.partition(partition);
        let backlog = replica.empty_backlog(slot);
        backlog.start..if isolation == Isolation::Committed { backlog.stable } else { backlog.end }
    }

    /// No record from this offset on has a header.
    pub fn headers_end(&self, partition: u32) -> Offset {
        let (replica, slot) = self.partition(partition);
        replica.partition(slot).marks().headers
    }

    /// Where retention would have the partition start, when a hold last kept it back.
    pub fn wanted_start(&self, partition: u32) -> Option<Offset> {
        self.partition(partition).0.wanted_start(partition)
    }

    /// How many of these offsets are no gap.
    pub fn count(&self, partition: u32, offsets: Range<Offset>) -> u64 {
        let (replica, slot) = self.partition(partition);
        replica.partition(slot).index().count(offsets, replica.log().manifest().partition(slot))
    }

    fn partition(&self, partition: u32) -> (&Replica, usize) {
        let found =
            self.engine.replica(self.log).and_then(|it| Some((it, it.slot(partition).ok()?)));
        found.expect("queues run only while their log is open and has their partitions")
    }

    fn ticket(&mut self, purpose: Purpose) -> Ticket {
        let part =
            self.shared.calls.insert(Call { log: self.log, life: self.life, purpose }) as u32;
        Ticket { shard: self.shared.shard, requester: Requester::Queues, round: 0, part }
    }
}
