//! Appends the state of a log's queues, and holds replies back until that is committed.
//!
//! Within a leader epoch the log takes these appends in order, and after one has failed it takes none. So whatever
//! survives a crash is a prefix of them.

use std::collections::VecDeque;
use std::mem::take;
use std::ops::Range;
use std::time::Duration;

use super::host::{Host, Key, Purpose};
use crate::base::ids::Ticket;
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::base::units::KIB;
use crate::format::batch::{BatchBuilder, Codec};
use crate::format::queue::{
    CHUNK_ENTRIES, Change, Delayed, Entry, Record, Snapshot, encode_chunk, hidden_partitions,
};
use crate::mail::queue::QueueReply;
use crate::replica::{Append, Durability, Isolation, Request};

const BATCH_BYTES: usize = 128 * KIB;
const CHANGES_PER_RECORD: usize = 4096;
/// New snapshots follow this many bytes of changes, or twice their own size. That bounds what a load reads.
const MIN_CHANGE_BYTES: usize = if cfg!(test) { KIB } else { 256 * KIB };
/// With this much on its way to the log, the queues look at no further messages.
const MAX_UNSTORED_BYTES: usize = 512 * KIB;
/// The backup reads a state some time after it has noted it. So one that is superseded stays for so many intervals.
const KEPT_INTERVALS: u32 = 5;

/// An append or a barrier, and the replies that wait for it and for all before it.
struct Operation {
    bytes: usize,
    is_done: bool,
    replies: Vec<(Ticket, QueueReply)>,
}

/// What a set of snapshots has made superfluous.
struct Superseded {
    /// It counts once this many operations are done.
    operations: u64,
    trim_at: Moment,
    /// For the state partition and the delay partition.
    starts: [Offset; 2],
}

pub struct Store {
    /// The state partition and the delay partition, and the offsets that their next records get.
    partitions: [u32; 2],
    ends: [Offset; 2],
    builder: BatchBuilder,
    /// Where the last whole set of snapshots begins, its size, and that of the changes since.
    first: Offset,
    snapshot_bytes: usize,
    change_bytes: usize,
    superseded: VecDeque<Superseded>,
    done: u64,
    in_flight: VecDeque<Operation>,
    /// They wait for the next flush.
    held: Vec<(Ticket, QueueReply)>,
}

impl Store {
    /// A load has read `bytes` from `first` on.
    pub fn new(anchor: u32, first: Offset, bytes: usize, host: &Host) -> Self {
        let partitions = hidden_partitions(anchor);
        Self {
            partitions,
            ends: partitions.map(|it| host.bounds(it, Isolation::Uncommitted).end),
            builder: BatchBuilder::new(Codec::None),
            first,
            snapshot_bytes: 0,
            change_bytes: bytes,
            superseded: VecDeque::new(),
            done: 0,
            in_flight: VecDeque::new(),
            held: Vec::new(),
        }
    }

    pub fn delay_partition(&self) -> u32 {
        self.partitions[1]
    }

    pub fn is_backlogged(&self) -> bool {
        self.in_flight.iter().map(|it| it.bytes).sum::<usize>() > MAX_UNSTORED_BYTES
    }

    /// A number for all that has been put and flushed so far, or is by the next flush.
    pub fn mark(&self) -> u64 {
        self.done + self.in_flight.len() as u64 + u64::from(self.builder.record_count() > 0)
    }

    pub fn has_committed(&self, mark: u64) -> bool {
        self.done >= mark
    }

    pub fn put_snapshot(&mut self, key: Key, snapshot: Snapshot, host: &mut Host) {
        self.put(key, Entry::Snapshot(snapshot), host);
    }

    pub fn put_changes(&mut self, key: Key, changes: &[Change], host: &mut Host) {
        changes
            .chunks(CHANGES_PER_RECORD)
            .for_each(|it| self.put(key, Entry::Changes(it.into()), host));
    }

    /// Where the next run begins.
    pub fn next_chunk(&self) -> Offset {
        self.ends[1]
    }

    pub fn put_run(&mut self, entries: &[Delayed], host: &mut Host) {
        if self.builder.record_count() > 0 {
            self.append_state(host);
        }
        let mut builder = BatchBuilder::new(Codec::None);
        for chunk in entries.chunks(CHUNK_ENTRIES) {
            builder.push(0, None, Some(&encode_chunk(chunk)), &[]);
            self.append(1, &mut builder, host);
        }
    }

    /// The reply leaves once all that has been put is committed, and the replicas have confirmed their leader.
    pub fn hold(&mut self, ticket: Ticket, reply: QueueReply) {
        self.held.push((ticket, reply));
    }

    pub fn flush(&mut self, host: &mut Host) {
        if self.builder.record_count() > 0 {
            self.append_state(host);
        } else if !self.held.is_empty() && host.turn.catalog.cluster.is_some() {
            host.ask(Purpose::Store(self.mark()), self.partitions[0], Request::barrier());
            self.in_flight.push_back(Operation { bytes: 0, is_done: false, replies: Vec::new() });
        }
        let last = self.in_flight.back_mut();
        #[cfg(test)]
        let last = last.filter(|_| !crate::base::planted::Bug::EarlyAcceptance.is_planted());
        match last {
            Some(last) => last.replies.append(&mut self.held),
            None => self.held.drain(..).for_each(|(ticket, reply)| host.answer(ticket, Ok(reply))),
        }
    }

    pub fn on_done(&mut self, number: u64, host: &mut Host) {
        self.in_flight[(number - self.done) as usize].is_done = true;
        while let Some(operation) = self.in_flight.pop_front_if(|it| it.is_done) {
            self.done += 1;
            operation
                .replies
                .into_iter()
                .for_each(|(ticket, reply)| host.answer(ticket, Ok(reply)));
        }
    }

    pub fn wants_snapshots(&self) -> bool {
        self.change_bytes >= MIN_CHANGE_BYTES.max(2 * self.snapshot_bytes)
    }

    /// Takes those of all queues, which have no unstored changes. No queue needs a chunk before `lowest_chunk`.
    pub fn put_all(
        &mut self,
        snapshots: impl Iterator<Item = (Key, Snapshot)>,
        lowest_chunk: Option<Offset>,
        host: &mut Host,
    ) {
        self.flush(host);
        let (first, mut snapshots) = (self.ends[0], snapshots.peekable());
        self.change_bytes = 0;
        while let Some((key, snapshot)) = snapshots.next() {
            if snapshots.peek().is_none() {
                // Only the last batch may say that the set is whole, and a batch has its greatest timestamp.
                self.first = first;
            }
            self.put_snapshot(key, snapshot, host);
        }
        self.flush(host);
        (self.first, self.snapshot_bytes) = (first, take(&mut self.change_bytes));
        let is_backed_up = host.topic.settings.lifecycle().is_backed_up;
        let kept = if is_backed_up {
            host.engine.limits().backup_interval * KEPT_INTERVALS
        } else {
            Duration::ZERO
        };
        let starts = [first, lowest_chunk.unwrap_or(self.ends[1])];
        let (operations, trim_at) = (self.mark(), host.now() + kept);
        // A busy log would otherwise gather thousands.
        if self.superseded.len() > 1
            && self.superseded.iter().nth_back(1).is_some_and(|it| trim_at <= it.trim_at + kept / 8)
        {
            self.superseded.pop_back();
        }
        self.superseded.push_back(Superseded { operations, trim_at, starts });
    }

    /// Lets go of what is superfluous.
    pub fn trim(&mut self, host: &mut Host) {
        let is_due = |it: &mut Superseded| it.operations <= self.done && it.trim_at <= host.now();
        let Some(last) = std::iter::from_fn(|| self.superseded.pop_front_if(is_due)).last() else {
            return;
        };
        for (partition, wanted) in self.partitions.into_iter().zip(last.starts) {
            let Range { start, .. } = host.bounds(partition, Isolation::Uncommitted);
            if start < wanted {
                host.tell(partition, Request::trim(Some(wanted)));
            }
        }
    }

    /// The tickets of all replies that wait. What they are about may or may not be stored.
    pub fn abandon(self) -> impl Iterator<Item = Ticket> {
        self.in_flight.into_iter().flat_map(|it| it.replies).chain(self.held).map(|it| it.0)
    }

    fn put(&mut self, Key { partition, id }: Key, entry: Entry, host: &mut Host) {
        if self.builder.size_bytes() >= BATCH_BYTES {
            self.append_state(host);
        }
        self.builder.push(
            self.first.0,
            None,
            Some(&Record { partition, queue: id, entry }.encode()),
            &[],
        );
    }

    fn append_state(&mut self, host: &mut Host) {
        let mut builder = take(&mut self.builder);
        self.change_bytes += builder.size_bytes();
        self.append(0, &mut builder, host);
    }

    fn append(&mut self, which: usize, builder: &mut BatchBuilder, host: &mut Host) {
        self.ends[which] = self.ends[which] + builder.record_count().into();
        let mut batch = Vec::new();
        builder.finish(None, &mut batch).expect("a queue's record fits in a batch");
        // A replica answers either at the commit, and refuses this one only if it no longer leads.
        let durability = host
            .turn
            .catalog
            .cluster
            .as_ref()
            .map_or(Durability::AlwaysSynced, |_| Durability::Written);
        let (number, append) =
            (self.done + self.in_flight.len() as u64, Append { durability, ..Append::own(&batch) });
        host.ask(Purpose::Store(number), self.partitions[which], Request::append(append));
        self.in_flight.push_back(Operation {
            bytes: batch.len(),
            is_done: false,
            replies: Vec::new(),
        });
    }
}
