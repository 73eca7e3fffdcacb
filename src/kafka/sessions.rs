//! Fetch sessions (KIP-227), which make a fetch cost only as much as its partitions that have new records.
//!
//! A partition of a session is *active* or *idle*. A fetch probes only the active partitions. A
//! partition that has
//! nothing new becomes idle under a persistent watch, and is active again when the watch fires or the client
//! names the partition. The watch fires as soon as a record is acknowledged, so that a fetch can
//! wait for its sync.
//! A session lives on the shard of its connection, within a budget; a fetch that does not fit gets no session.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use rustc_hash::FxHashMap;
use slab::Slab;
use uuid::Uuid;

use super::wire::{ELEMENT_BYTES, Topic, TopicRef, fetch};
use crate::base::time::Moment;
use crate::mail::Task;
use crate::meta::Route;
use crate::net::{CallKey, Context, WatchId};
use crate::replica::{Backlog, Request};

/// A session that has been unused this long gives way to a new one. No fetch waits longer.
const IDLE: Duration = Duration::from_secs(150);
/// A session itself counts as this many partitions.
const SESSION_WEIGHT: usize = 4;
const MAX_NAME_BYTES: usize = 249;

/// A session as one request has found it. It goes stale if another request overtakes that one.
#[derive(Clone, Copy)]
pub struct Lease {
    pub id: i32,
    epoch: i32,
    pub is_incremental: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Text(Arc<str>),
    Id(Uuid),
}

impl From<TopicRef<'_>> for Name {
    fn from(topic: TopicRef) -> Self {
        match topic {
            TopicRef::Name(name) => Self::Text(name.into()),
            TopicRef::Id(id) => Self::Id(id),
        }
    }
}

struct Part {
    topic: Name,
    asked: fetch::Partition,
    /// The start and the end that the client was last told.
    reported: Option<(i64, i64)>,
    /// The session's epoch when it last gave records. Those that have waited longest go first.
    served: i32,
    is_active: bool,
    watched: Option<Route>,
}

#[derive(Default)]
pub struct Session {
    id: i32,
    /// No other user can continue or close the session.
    user: Arc<str>,
    epoch: i32,
    used: Moment,
    uses_ids: bool,
    parts: Slab<Part>,
    /// The client chooses these keys, so they get the default hasher.
    slots: HashMap<(Name, i32), usize>,
    /// The slots of the active partitions. It may also have idle or empty slots, and some slots twice.
    active: Vec<usize>,
    /// A partition has woken since the active partitions were last listed.
    pub has_woken: bool,
    pub waiter: Option<CallKey>,
}

impl Session {
    /// The partitions to probe, each with its slot.
    pub fn active(&mut self) -> impl Iterator<Item = (usize, TopicRef<'_>, fetch::Partition)> {
        self.has_woken = false;
        self.active.retain(|&slot| self.parts.get(slot).is_some_and(|part| part.is_active));
        self.active.sort_unstable_by_key(|&slot| (self.parts[slot].served, slot));
        self.active.dedup();
        self.active.iter().map(|&slot| match &self.parts[slot] {
            Part { topic: Name::Text(name), asked, .. } => (slot, TopicRef::Name(name), *asked),
            Part { topic: Name::Id(id), asked, .. } => (slot, TopicRef::Id(*id), *asked),
        })
    }

    /// Makes a partition idle if the client knows all there is, and returns whether it did.
    pub fn make_idle(
        &mut self,
        slot: usize,
        route: Route,
        backlog: Backlog,
        context: &mut Context,
    ) -> bool {
        let watch = WatchId { owner: self.id as u32, part: slot as u32 };
        let part = &mut self.parts[slot];
        let is_idle = backlog.bytes == 0
            && !backlog.has_acknowledged_unsynced
            && part.reported == Some((backlog.start.0, backlog.end.0));
        if is_idle {
            (part.is_active, part.watched) = (false, Some(route));
            context.watches.push((watch, Task::Log(route, Request::Watch(backlog.end))));
        }
        is_idle
    }

    /// Notes what a reply says of a partition. With an error it has no span.
    pub fn note_reply(&mut self, slot: usize, span: Option<(i64, i64)>, has_records: bool) {
        let part = &mut self.parts[slot];
        part.reported = span;
        if has_records {
            part.served = self.epoch;
        }
    }

    fn update(&mut self, fetch: &fetch::Request, context: &mut Context) {
        for named in fetch.topics.clone() {
            let topic = Name::from(named.topic);
            for asked in named.partitions {
                let slot = *self.slots.entry((topic.clone(), asked.index)).or_insert_with(|| {
                    let topic = topic.clone();
                    self.parts.insert(Part {
                        topic,
                        asked,
                        reported: None,
                        served: 0,
                        is_active: false,
                        watched: None,
                    })
                });
                self.parts[slot].asked = asked;
                self.wake(slot);
            }
        }
        for named in fetch.forgotten.clone().into_iter().flatten() {
            let topic = Name::from(named.topic);
            for index in named.partitions {
                let slot = self.slots.remove(&(topic.clone(), index));
                slot.into_iter().for_each(|slot| self.forget(slot, context));
            }
        }
    }

    fn wake(&mut self, slot: usize) {
        if self
            .parts
            .get_mut(slot)
            .is_some_and(|part| !std::mem::replace(&mut part.is_active, true))
        {
            self.active.push(slot);
            self.has_woken = true;
        }
    }

    fn forget(&mut self, slot: usize, context: &mut Context) {
        let watch = WatchId { owner: self.id as u32, part: slot as u32 };
        let watched = self.parts.remove(slot).watched;
        context.watches.extend(watched.map(|route| (watch, Task::Log(route, Request::Unwatch))));
    }

    /// The session's size, in partitions. It goes by capacity, because the lists do not shrink.
    fn weight(&self) -> usize {
        SESSION_WEIGHT + self.parts.capacity()
    }
}

pub struct Sessions {
    by_id: FxHashMap<i32, Session>,
    last_id: i32,
    weight: usize,
    max_weight: usize,
    sweep_at: Moment,
}

impl Sessions {
    /// `seed` keeps its ids apart from those of other shards and of earlier starts.
    pub fn new(max_partitions: usize, seed: u32) -> Self {
        let last_id = (seed.wrapping_mul(0x9e37_79b9) >> 1) as i32;
        Self {
            by_id: FxHashMap::default(),
            last_id,
            weight: 0,
            max_weight: max_partitions,
            sweep_at: Moment::default(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        // As much again is for the watches, which are on the partitions' shards.
        2 * self.weight * ELEMENT_BYTES
    }

    /// Opens, continues or closes the session that a request names.
    pub fn admit(
        &mut self,
        fetch: &fetch::Request,
        context: &mut Context,
    ) -> Result<Option<Lease>, Code> {
        let is_incremental = !matches!(fetch.session_epoch, -1 | 0);
        let user = &context.client.principal.user;
        let named = self.by_id.get(&fetch.session_id).filter(|session| session.user == *user);
        let mut session = if is_incremental {
            let session = named.ok_or(Code::FetchSessionIdNotFound)?;
            if session.epoch % i32::MAX + 1 != fetch.session_epoch {
                return Err(Code::InvalidFetchSessionEpoch);
            } else if fetch.uses_ids != session.uses_ids {
                return Err(Code::FetchSessionTopicIdError);
            }
            self.take(fetch.session_id).expect("the session has just been looked up")
        } else {
            if named.is_some() {
                close(
                    self.take(fetch.session_id).expect("the session has just been looked up"),
                    context,
                );
            }
            if fetch.session_epoch != 0 || fetch.partition_count == 0 {
                return Ok(None);
            }
            let user = Arc::clone(user);
            Session { id: self.new_id(), user, uses_ids: fetch.uses_ids, ..Session::default() }
        };
        let is_plain =
            |it: Topic<_>| !matches!(it.topic, TopicRef::Name(name) if name.len() > MAX_NAME_BYTES);
        let may_fit =
            is_incremental || self.make_room(SESSION_WEIGHT + fetch.partition_count, context);
        if may_fit && fetch.topics.clone().all(is_plain) {
            if !is_incremental {
                session.parts.reserve_exact(fetch.partition_count);
            }
            session.update(fetch, context);
            if self.make_room(session.weight(), context) {
                (session.epoch, session.used, session.waiter) =
                    (fetch.session_epoch, context.now.moment, None);
                let lease = Lease { id: session.id, epoch: session.epoch, is_incremental };
                self.weight += session.weight();
                self.by_id.insert(session.id, session);
                return Ok(Some(lease));
            }
        }
        close(session, context);
        if is_incremental { Err(Code::FetchSessionIdNotFound) } else { Ok(None) }
    }

    pub fn get(&mut self, lease: Option<Lease>) -> Option<&mut Session> {
        self.by_id
            .get_mut(&lease?.id)
            .filter(|session| Some(session.epoch) == lease.map(|it| it.epoch))
    }

    /// Wakes the partition whose persistent watch has fired, and returns the call that waits for it.
    pub fn on_watch(&mut self, WatchId { owner, part }: WatchId) -> Option<CallKey> {
        let session = self.by_id.get_mut(&(owner as i32))?;
        session.wake(part as usize);
        session.waiter.take()
    }

    fn take(&mut self, id: i32) -> Option<Session> {
        self.by_id.remove(&id).inspect(|session| self.weight -= session.weight())
    }

    fn new_id(&mut self) -> i32 {
        loop {
            self.last_id = self.last_id % i32::MAX + 1;
            if !self.by_id.contains_key(&self.last_id) {
                return self.last_id;
            }
        }
    }

    /// Closes the idle sessions now and then, and returns whether `weight` more fits.
    fn make_room(&mut self, weight: usize, context: &mut Context) -> bool {
        let now = context.now.moment;
        if self.sweep_at <= now {
            self.sweep_at = now + IDLE / 16;
            for (_, session) in self.by_id.extract_if(|_, session| now - session.used >= IDLE) {
                self.weight -= session.weight();
                close(session, context);
            }
        }
        self.weight + weight <= self.max_weight
    }
}

fn close(mut session: Session, context: &mut Context) {
    for slot in session.parts.iter().map(|(slot, _)| slot).collect::<Vec<_>>() {
        session.forget(slot, context);
    }
}
