//! A shard's replicas, and the queues in which they wait for the engine. Work is in proportion to the
//! replicas that are busy: nothing here visits them all on every turn.
//!
//! [`Replicas::change`] is the only way to change a replica by its id, and queues it as ready. So no part
//! of the engine can forget to.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::event::LogEvent;
use crate::base::ids::{FileId, LogFile, LogId};
use crate::base::tally::LogTraffic;
use crate::partition::LogError;
use crate::replica::{Replica, Replication};

/// A replica is in each queue at most once.
#[derive(Clone, Copy)]
pub enum Queue {
    /// It has changed, and the engine has yet to ask what it needs.
    Ready,
    /// It has appends that wait.
    Waiting,
    /// It has bytes for the journal's next round.
    Journal,
    /// It waits for its turn at background I/O.
    Background,
    /// Its tail holds pages.
    Resident,
    /// The next checkpoint has to look at it.
    Unsettled,
    /// Its Raft group is ticked.
    Awake,
    /// A node of its group has come or gone, and it has yet to hear of that.
    Waking,
    /// It is async, and its flush timer runs. Only the membership is used.
    Timed,
}

type Queues = [VecDeque<LogId>; Queue::Timed as usize];

struct Entry {
    replica: Replica,
    /// A bit for each queue that it is in.
    queued: u16,
}

#[derive(Default)]
pub struct Replicas {
    entries: FxHashMap<LogId, Box<Entry>>,
    queues: Queues,
    events: Vec<(LogId, LogEvent)>,
}

/// One replica's places in the queues.
pub struct QueuePlaces<'a> {
    log: LogId,
    queued: &'a mut u16,
    queues: &'a mut Queues,
}

impl QueuePlaces<'_> {
    /// Marks the replica as a member, and returns whether it was not.
    #[inline]
    pub fn enter(&mut self, queue: Queue) -> bool {
        let bit = 1 << queue as u8;
        std::mem::replace(self.queued, *self.queued | bit) & bit == 0
    }

    pub fn leave(&mut self, queue: Queue) {
        *self.queued &= !(1 << queue as u8);
    }

    #[inline]
    pub fn push(&mut self, queue: Queue) {
        if self.enter(queue) {
            self.queues[queue as usize].push_back(self.log);
        }
    }

    pub fn push_front(&mut self, queue: Queue) {
        if self.enter(queue) {
            self.queues[queue as usize].push_front(self.log);
        }
    }
}

impl Replicas {
    pub fn insert(&mut self, replica: Replica) {
        self.entries.insert(replica.id(), Box::new(Entry { replica, queued: 0 }));
    }

    /// Its id stays in the queues, which pass over it.
    pub fn remove(&mut self, log: LogId) -> Option<Replica> {
        self.entries.remove(&log).map(|entry| entry.replica)
    }

    /// Takes a log that has been removed out of the queues, because it is about to be inserted again.
    pub fn purge(&mut self, log: LogId) {
        self.queues.iter_mut().for_each(|queue| queue.retain(|&it| it != log));
    }

    /// Queues the replicas that `picks`, without changing them. Those that it calls urgent go first.
    pub fn queue_all(&mut self, queue: Queue, picks: impl Fn(&Replica) -> Option<bool>) {
        for (&log, entry) in &mut self.entries {
            let mut places =
                QueuePlaces { log, queued: &mut entry.queued, queues: &mut self.queues };
            match picks(&entry.replica) {
                Some(true) => places.push_front(queue),
                Some(false) => places.push(queue),
                None => {}
            }
        }
    }

    #[inline]
    pub fn get(&self, log: LogId) -> Option<&Replica> {
        self.entries.get(&log).map(|entry| &entry.replica)
    }

    /// Counting is no change that the engine has to look at.
    pub fn traffic(&mut self, log: LogId) -> Option<&mut LogTraffic> {
        self.entries.get_mut(&log).map(|entry| entry.replica.traffic_mut())
    }

    /// A partition's replica, and its slot there.
    pub fn partition(&self, log: LogId, partition: u32) -> Result<(&Replica, usize), LogError> {
        let replica = self.get(log).ok_or(LogError::UnknownPartition)?;
        Ok((replica, replica.slot(partition)?))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Replica> {
        self.entries.values().map(|entry| &entry.replica)
    }

    #[inline]
    pub fn change(&mut self, log: LogId) -> Option<&mut Replica> {
        self.change_queued(log).map(|(replica, _)| replica)
    }

    /// Like [`Self::change`], for a part of the engine that keeps a queue of its own.
    #[inline]
    pub fn change_queued(&mut self, log: LogId) -> Option<(&mut Replica, QueuePlaces<'_>)> {
        let (replica, mut places) = self.entry(log)?;
        places.push(Queue::Ready);
        Some((replica, places))
    }

    /// Like [`Self::change`], with the slot of one of the replica's partitions.
    #[inline]
    pub fn change_partition(
        &mut self,
        log: LogId,
        partition: u32,
    ) -> Result<(&mut Replica, usize), LogError> {
        let replica = self.change(log).ok_or(LogError::UnknownPartition)?;
        replica.slot(partition).map(|slot| (replica, slot))
    }

    pub fn change_all(&mut self, mut change: impl FnMut(&mut Replica, &mut QueuePlaces)) {
        for (&log, entry) in &mut self.entries {
            let mut places =
                QueuePlaces { log, queued: &mut entry.queued, queues: &mut self.queues };
            places.push(Queue::Ready);
            change(&mut entry.replica, &mut places);
        }
    }

    pub fn len(&self, queue: Queue) -> usize {
        self.queues[queue as usize].len()
    }

    /// Takes the first replica out of a queue.
    pub fn pop(&mut self, queue: Queue) -> Option<&Replica> {
        self.pop_to_submit(queue).map(|(replica, _)| &*replica)
    }

    /// Like [`Self::pop`], to start the I/O that the replica has asked for. That does not queue it as
    /// ready, since the completion will.
    pub fn pop_to_submit(&mut self, queue: Queue) -> Option<(&mut Replica, QueuePlaces<'_>)> {
        let waiting = &mut self.queues[queue as usize];
        let log = std::iter::from_fn(|| waiting.pop_front())
            .find(|log| self.entries.contains_key(log))?;
        let (replica, mut places) = self.entry(log)?;
        places.leave(queue);
        Some((replica, places))
    }

    /// Empties a queue. Its replicas count as members until they [`QueuePlaces::leave`].
    pub fn take(&mut self, queue: Queue) -> VecDeque<LogId> {
        std::mem::take(&mut self.queues[queue as usize])
    }

    pub fn notify(&mut self, log: LogId, event: LogEvent) {
        self.events.push((log, event));
    }

    pub fn take_events(&mut self) -> Vec<(LogId, LogEvent)> {
        std::mem::take(&mut self.events)
    }

    /// Has a damaged file made again, where that is possible. Returns what the damage means to the operator.
    pub fn note_damage(&mut self, file: FileId) -> &'static str {
        match file.file {
            LogFile::Index { .. } => {
                self.change(file.log).into_iter().for_each(Replica::note_damaged_index);
                "restart to rebuild it"
            }
            LogFile::Footer(number) | LogFile::ChainFooter(number) => {
                self.notify(file.log, LogEvent::DamagedFooter(number));
                "it is fetched from the bucket again, and in use after a restart"
            }
            LogFile::Segment(_) | LogFile::Pack(_)
                if self
                    .get(file.log)
                    .and_then(Replica::replication)
                    .is_some_and(Replication::can_be_replaced) =>
            {
                self.change(file.log).and_then(|it| it.replicate(|it, _| it.note_damage()));
                "another replica serves the records, and this one is replaced"
            }
            _ => "the records there are not served; `keelmq check` lists them",
        }
    }

    #[inline]
    fn entry(&mut self, log: LogId) -> Option<(&mut Replica, QueuePlaces<'_>)> {
        let Entry { replica, queued } = &mut **self.entries.get_mut(&log)?;
        Some((replica, QueuePlaces { log, queued, queues: &mut self.queues }))
    }
}
