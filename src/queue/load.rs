//! Reads a log's queues from its state partition: the last snapshots, and the changes since.

use std::collections::BTreeMap;
use std::ops::Range;

use super::host::{Host, Key, Purpose};
use super::partition::SharePartition;
use crate::base::position::Offset;
use crate::base::units::KIB;
use crate::format::batch::{self, RecordReader};
use crate::format::queue::{Entry, Record, Snapshot};
use crate::mail::{Outcome, Task};
use crate::meta::{Command, Internal, MetaError};
use crate::partition::LogError;
use crate::replica::{Answer, Isolation, Records, Request, Seek};

const READ_BYTES: usize = 64 * KIB;
const ALL: Isolation = Isolation::Uncommitted;

enum Stage {
    /// The records may be of queues that this node has yet to hear of, and would take for deleted.
    Metadata,
    /// For the offset from which to read.
    Seek,
    Read(Range<Offset>),
    /// A read has given nothing.
    Probe(Range<Offset>),
}

pub struct Load {
    stage: Stage,
    partition: u32,
    pub queues: BTreeMap<Key, SharePartition>,
    /// Where the last whole set of snapshots is, and how much has been stored from there on.
    pub first: Offset,
    pub bytes: usize,
}

impl Load {
    pub fn begin(partition: u32, host: &mut Host) -> Self {
        let mut load = Self {
            stage: Stage::Metadata,
            partition,
            queues: BTreeMap::new(),
            first: Offset(0),
            bytes: 0,
        };
        match host.turn.catalog.cluster {
            // The topic exists, so this only waits until the node has all changes that are committed.
            Some(_) => {
                host.send(Purpose::Load, Task::meta(Command::CreateInternal(Internal::Groups)))
            }
            None => load.seek(host),
        }
        load
    }

    /// Returns whether it is complete. After an error, another load has to begin.
    pub fn advance(&mut self, outcome: Outcome, host: &mut Host) -> Result<bool, LogError> {
        let answer = match outcome {
            Outcome::Log(answer) => answer?,
            Outcome::Meta(Err(MetaError::NoQuorum)) => return Err(LogError::NotLeader),
            _ => {
                self.seek(host);
                return Ok(false);
            }
        };
        let left = match (&self.stage, answer) {
            (Stage::Seek, Answer::Found(found)) => {
                let Range { start, end } = host.bounds(self.partition, ALL);
                self.first = found.map_or(start, |(_, first)| Offset(first).max(start).min(end));
                self.first..end
            }
            (Stage::Read(left), Answer::Records(records)) if records.bytes == 0 => {
                host.ask(Purpose::Load, self.partition, Request::probe(left.start, ALL));
                self.stage = Stage::Probe(left.clone());
                return Ok(false);
            }
            (Stage::Read(left), Answer::Records(records)) => {
                let end = left.end;
                self.replay(&records, host)..end
            }
            // A crash or a restore leaves offsets that no record has.
            (Stage::Probe(_), Answer::Backlog(backlog)) if backlog.first_batch_bytes == 0 => {
                return Ok(true);
            }
            (Stage::Probe(left), _) => left.clone(),
            _ => unreachable!("a load has one request at a time"),
        };
        if left.is_empty() {
            return Ok(true);
        }
        let read = Request::fetch(left.start, READ_BYTES, ALL, crate::replica::Reader::Tail);
        host.ask(Purpose::Load, self.partition, read);
        self.stage = Stage::Read(left);
        Ok(false)
    }

    fn seek(&mut self, host: &mut Host) {
        self.stage = Stage::Seek;
        host.ask(Purpose::Load, self.partition, Request::seek(Seek::MaxTime, ALL));
    }

    /// Returns the offset after the records. Leaving a change out may repeat messages, and loses none.
    fn replay(&mut self, records: &Records, host: &Host) -> Offset {
        let bytes = Vec::from_iter(records.slices.iter().map(|it| &**it)).concat();
        let (mut reader, mut next) = (RecordReader::new(), Offset(0));
        self.bytes += bytes.len();
        for batch in batch::batches(&bytes).flatten() {
            next = Offset(batch.next_offset());
            for record in reader.read(batch).into_iter().flatten().flatten() {
                match Record::decode(record.value.unwrap_or_default()) {
                    Ok(record) => self.apply(record),
                    Err(cause) => tracing::error!(
                        "record {} of the share groups' state in topic {} is skipped, so messages may come again: {cause}",
                        record.offset,
                        host.topic.stored.name
                    ),
                }
            }
        }
        next
    }

    fn apply(&mut self, Record { partition, queue: id, entry }: Record) {
        let key = Key { partition, id };
        match entry {
            Entry::Snapshot(snapshot) => {
                _ = self.queues.insert(key, SharePartition::restore(snapshot))
            }
            Entry::Changes(changes) => {
                let queue = self
                    .queues
                    .entry(key)
                    .or_insert_with(|| SharePartition::restore(Snapshot::default()));
                changes.iter().for_each(|it| queue.apply(it));
            }
        }
    }
}
