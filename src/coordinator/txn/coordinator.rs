//! The transactional ids that share one log of records: what each waits for, and what they yield.
//!
//! An id's effects leave only when its own last change is durable, so no id waits for another's.
//!
//! Forgetting an id is fatal to its producer. So when memory is short, only ids that have been idle for
//! long are [evicted](super::eviction), and new ids are refused if that is not enough.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::{replace, take};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use super::entry::{Entry, bytes_of};
use super::eviction::{Eviction, Owner, Room};
use super::hold::Hold;
use super::rules::{Decision, Ending, Ids};
use super::{Ask, Effect, Reply, Request, TxnError};
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, Ticket};
use crate::base::time::{Moment, Now, earliest};
use crate::format::transaction::{Participant, Producer, State, Stored, Verdict};

/// So many open transactions are listed, and so many participants of each.
pub const LISTED: usize = 16;

pub struct Coordinator<W> {
    entries: BTreeMap<String, Entry<W>>,
    changed: BTreeSet<String>,
    /// For each call of [`Self::records`] whose records are on their way, the changes in them.
    storing: VecDeque<Vec<(String, u64)>>,
    changes: u64,
    timers: BTreeSet<(Moment, String)>,
    ids: Ids,
    is_in_cluster: bool,
    room: Room,
    hold: Option<Hold>,
    pub effects: Vec<Effect<W>>,
}

impl<W> Coordinator<W> {
    /// `number` is below 128, and no other coordinator's. It takes requests once it has been given
    /// its records, and [`Self::start`] has been called.
    pub fn new(epoch: Epoch, number: u32, budget: Budget) -> Self {
        Self {
            entries: BTreeMap::new(),
            changed: BTreeSet::new(),
            storing: VecDeque::new(),
            changes: 0,
            timers: BTreeSet::new(),

            ids: Ids {
                first: first_id(epoch) | i64::from(number) << 32,
                first_unfenced: 0,
                taken: Arc::default(),
            },
            is_in_cluster: false,
            room: Room::new(budget),
            hold: None,
            effects: Vec::new(),
        }
    }

    pub fn load(&mut self, id: String, stored: Option<Stored>) {
        match stored {
            Some(stored) => _ = self.entries.insert(id, Entry::new(stored, self.room.budget())),
            None => _ = self.entries.remove(&id),
        }
    }

    /// Call it before [`Self::start`]. It takes its producer ids from the node's `block`, and numbers its transactions.
    pub fn join_cluster(&mut self, block: Epoch, taken: Arc<AtomicI64>) {
        (self.ids, self.is_in_cluster) =
            (Ids { first: first_id(block), first_unfenced: 0, taken }, true);
        // Those of the founder, from when it was a single node.
        self.entries.values_mut().for_each(|it| it.stored.number = it.stored.number.max(1));
    }

    pub fn start(&mut self, now: Now) {
        for id in Vec::from_iter(self.entries.keys().cloned()) {
            self.entry(&id).mark(&id);
            self.advance(&id, now);
        }
    }

    /// After a recovery, its records or its participants' may lack their ends. So the producers with ids below
    /// `first_unfenced` are timed out, and come back with ids from the node's new `block`.
    pub fn fence(&mut self, first_unfenced: i64, block: Epoch, now: Now) {
        if replace(&mut self.ids.first_unfenced, first_unfenced) == first_unfenced {
            return;
        }
        self.ids.first = first_id(block);
        let is_fenced = |it: &Stored| it.state == State::Open && it.writer.id < first_unfenced;
        for id in Vec::from_iter(
            self.entries.iter().filter(|it| is_fenced(&it.1.stored)).map(|it| it.0.clone()),
        ) {
            self.entry(&id).ending.get_or_insert(Ending::TimedOut);
            self.advance(&id, now);
        }
    }

    pub fn handle(&mut self, ticket: Ticket, Request { id, ask }: Request<W>, now: Now) {
        let reply = match (self.entries.get_mut(&id), ask) {
            (_, Ask::Hold(number)) => return self.begin_hold(number, ticket, now),
            (_, Ask::Release(number)) => match &self.hold {
                Some(hold) if hold.number == number => {
                    let has_lasted = hold.waiter.is_none();
                    self.end_hold(now);
                    has_lasted.then_some(Reply::Released).ok_or(TxnError::Busy)
                }
                _ => Err(TxnError::Busy),
            },
            (_, Ask::List) => {
                let brief = |it: &Stored| Stored { participants: BTreeSet::new(), ..*it };
                Ok(Reply::Listed(
                    self.entries.iter().map(|(id, it)| (id.clone(), brief(&it.stored))).collect(),
                ))
            }
            (_, Ask::ListOpen) => Ok(Reply::Listed(self.oldest_open())),
            (_, Ask::Abort(producer)) => {
                let is_meant = |it: &Entry<W>| {
                    it.stored.state == State::Open
                        && it.stored.writer == producer
                        && it.ending.is_none()
                };
                if let Some((id, entry)) = self.entries.iter_mut().find(|it| is_meant(it.1)) {
                    let id = id.clone();
                    tracing::info!(
                        "transaction {id:?} of producer {} is aborted at a client's request",
                        producer.id
                    );
                    entry.ending = Some(Ending::TimedOut);
                    entry.waiting.push_front((ticket, Ask::Abort(producer)));
                    return self.advance(&id, now);
                }
                Err(TxnError::NotOpen)
            }
            (Some(entry), Ask::Describe) => Ok(Reply::Described(entry.stored.clone())),
            (None, Ask::Describe) => Err(TxnError::UnknownId),
            (_, Ask::Init { timeout_ms, .. }) if timeout_ms < 1 => Err(TxnError::InvalidTimeout),
            (Some(entry), ask) => {
                entry.waiting.push_back((ticket, ask));
                return self.advance(&id, now);
            }
            (None, Ask::Init { timeout_ms, .. }) => match self.admit_id(&id, now) {
                Ok(()) => return self.create(id, ticket, timeout_ms as u32, now),
                Err(error) => Err(error),
            },
            (None, _) => Err(TxnError::UnknownProducer),
        };
        self.effects.push(Effect::Reply(ticket, reply));
    }

    /// A write has been answered, or a marker is synced or `has_failed`.
    pub fn on_done(&mut self, id: &str, has_failed: bool, now: Now) {
        let entry = self.entry(id);
        entry.in_flight -= 1;
        entry.is_stuck |= has_failed;
        self.advance(id, now);
    }

    /// What is to be stored next. Unless that is nothing, [`Self::on_stored`] has to follow.
    pub fn records(&mut self) -> Vec<(String, Option<&Stored>)> {
        let changed = take(&mut self.changed);
        if !changed.is_empty() {
            self.storing.push_back(changed.iter().map(|id| (id.clone(), self.changes)).collect());
        }
        let record = |id: String| {
            let stored = self.entries.get(&id).map(|entry| &entry.stored);
            (id, stored)
        };
        changed.into_iter().map(record).collect()
    }

    pub fn on_stored(&mut self, now: Now) {
        for (id, change) in self.storing.pop_front().unwrap_or_default() {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.durable = change;
                self.advance(&id, now);
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([self.timers.first().map(|(due, _)| *due), self.hold.as_ref().map(|it| it.until)])
    }

    pub fn poll(&mut self, now: Now) {
        if self.hold.as_ref().is_some_and(|it| it.until <= now.moment) {
            self.end_hold(now);
        }
        while let Some((_, id)) = self.timers.first().filter(|(due, _)| *due <= now.moment).cloned()
        {
            self.timers.pop_first();
            let entry = self.entry(&id);
            entry.timer = None;
            match entry.stored.state {
                _ if take(&mut entry.is_stuck) => entry.mark(&id),
                _ if entry.is_outdated => {
                    // An idle id keeps no queues.
                    (entry.held, entry.waiting) = Default::default();
                    self.change(&id, now);
                }
                _ if entry.stored.due_unix_ms() > now.unix_ms => {}
                State::Open => {
                    let Stored { timeout_ms, writer, .. } = entry.stored;
                    tracing::warn!(
                        "transaction {id:?} of producer {} is aborted, since it has not ended within its time-out of {timeout_ms} ms",
                        writer.id
                    );
                    entry.ending = Some(Ending::TimedOut)
                }
                _ => {
                    self.remove(&id);
                    continue;
                }
            }
            self.advance(&id, now);
        }
        let eviction = self.room.sweep(now.moment);
        self.evict(eviction, now);
    }

    /// Refuses all waiting requests. Nothing but [`Self::effects`] is of use afterwards.
    pub fn fail_waiters(&mut self) {
        let waiter = self.hold.take().and_then(|it| it.waiter);
        self.effects.extend(waiter.map(|it| Effect::Reply(it, Err(TxnError::Unavailable))));
        for entry in take(&mut self.entries).into_values() {
            let held = entry.held.into_iter().filter_map(|(_, effect)| match effect {
                Effect::Reply(ticket, _) | Effect::Write(_, ticket, _) => Some(ticket),
                Effect::Mark(..) => None,
            });
            let tickets = held.chain(entry.waiting.into_iter().map(|(ticket, _)| ticket));
            self.effects
                .extend(tickets.map(|ticket| Effect::Reply(ticket, Err(TxnError::Unavailable))));
        }
    }

    fn oldest_open(&self) -> Vec<(String, Stored)> {
        let all = self.entries.iter().map(|(id, it)| (id, &it.stored));
        let mut open = Vec::from_iter(all.filter(|it| {
            matches!(it.1.state, State::Open | State::Decided(_)) && !it.1.participants.is_empty()
        }));
        open.sort_by_key(|it| it.1.began_unix_ms);
        let brief = |it: &Stored| Stored {
            participants: it.participants.iter().take(LISTED).cloned().collect(),
            ..*it
        };
        open.into_iter().take(LISTED).map(|(id, it)| (id.clone(), brief(it))).collect()
    }

    fn begin_hold(&mut self, number: u64, ticket: Ticket, now: Now) {
        self.end_hold(now);
        let committing = || {
            self.entries.iter().filter(|it| it.1.stored.state == State::Decided(Verdict::Commit))
        };
        if committing().any(|it| it.1.is_stuck) {
            return self.effects.push(Effect::Reply(ticket, Err(TxnError::Busy)));
        }
        #[cfg(test)]
        let committing =
            || committing().filter(|_| !crate::base::planted::Bug::UnheldCommits.is_planted());
        let draining = committing().map(|it| it.0.clone()).collect();
        let hold = self.hold.insert(Hold::new(number, ticket, draining, now.moment));
        self.effects.extend(hold.take_ready_waiter().map(|it| Effect::Reply(it, Ok(Reply::Done))));
    }

    fn end_hold(&mut self, now: Now) {
        let Some(Hold { waiter, deferred, .. }) = self.hold.take() else { return };
        self.effects.extend(waiter.map(|it| Effect::Reply(it, Err(TxnError::Busy))));
        deferred.iter().for_each(|id| self.advance(id, now));
    }

    fn create(&mut self, id: String, ticket: Ticket, timeout_ms: u32, now: Now) {
        let stored = Stored::new(timeout_ms, &mut self.ids);
        let reply = Effect::Reply(ticket, Ok(Reply::Producer(stored.producer)));
        self.entries.insert(id.clone(), Entry::new(stored, self.room.budget()));
        self.change(&id, now);
        self.entry(&id).hold(reply);
        self.advance(&id, now);
    }

    /// Takes an id as far as it goes without waiting.
    fn advance(&mut self, id: &str, now: Now) {
        loop {
            let entry = self.entries.get_mut(id).expect("an id is not removed while it is in use");
            let is_settled = entry.in_flight == 0 && entry.durable >= entry.changes;
            match (entry.stored.state, entry.ending) {
                (_, Some(Ending::Asked { verdict: Verdict::Commit, .. }))
                    if let Some(hold) = &mut self.hold =>
                {
                    hold.deferred.insert(id.into());
                    break;
                }
                (_, Some(ending)) if entry.in_flight == 0 => {
                    entry.ending = None;
                    entry.stored.decide(ending, &mut self.ids);
                    self.change(id, now);
                    self.entry(id).mark(id);
                }
                (State::Decided(_), _) if entry.is_stuck => {
                    let refusals = entry
                        .waiting
                        .drain(..)
                        .map(|(it, _)| Effect::Reply(it, Err(TxnError::Busy)));
                    break self.effects.extend(refusals);
                }
                (State::Decided(verdict), _) if is_settled => {
                    (entry.stored.state, entry.is_outdated) = (State::Complete(verdict), true);
                    entry.stored.participants.clear();
                    if let Some(hold) = &mut self.hold {
                        hold.draining.remove(id);
                        self.effects.extend(
                            hold.take_ready_waiter().map(|it| Effect::Reply(it, Ok(Reply::Done))),
                        );
                    }
                }
                (_, Some(_)) | (State::Decided(_), _) => break,
                _ => match entry.waiting.pop_front() {
                    Some((ticket, ask)) => self.serve(id, ticket, ask, now),
                    None => break,
                },
            }
        }
        let entry = self.entries.get_mut(id).expect("an id is not removed while it is in use");
        while let Some((_, effect)) =
            entry.held.pop_front_if(|(change, _)| *change <= entry.durable)
        {
            self.effects.push(effect);
        }
        self.room.participant_bytes -= entry.participant_bytes;
        entry.update_permit(id);
        self.room.participant_bytes += entry.participant_bytes;
        let due = entry.due(now);
        if let Some(before) = replace(&mut entry.timer, due) {
            self.timers.remove(&(before, id.into()));
        }
        self.timers.extend(due.map(|due| (due, id.into())));
    }

    /// For an id whose transaction is not ending.
    fn serve(&mut self, id: &str, ticket: Ticket, ask: Ask<W>, now: Now) {
        let stored =
            &mut self.entries.get_mut(id).expect("an id is not removed while it is in use").stored;
        let decision = match &ask {
            Ask::Init { timeout_ms, own } => stored.init(*timeout_ms as u32, *own, &mut self.ids),
            // The record of its last transaction may be lost, and this would pass for a retry of the one before.
            Ask::End { producer, verdict: Verdict::Commit, .. }
                if producer.id < self.ids.first_unfenced =>
            {
                Err(TxnError::Fenced)
            }
            Ask::End { producer, verdict, renews } => stored.end(*producer, *verdict, *renews),
            Ask::Enlist(producer, all) => self.enlist(id, *producer, all, true, now),
            Ask::Write { producer, to, enlists, .. } | Ask::Grant { producer, to, enlists } => {
                self.enlist(id, *producer, std::slice::from_ref(to), *enlists, now)
            }
            Ask::Abort(_) => Ok(Decision::Granted),
            Ask::Describe | Ask::List | Ask::ListOpen | Ask::Hold(_) | Ask::Release(_) => {
                unreachable!("a request that changes no id is answered at once, and never queued")
            }
        };
        if let (Ask::Init { .. }, Ok(Decision::Granted)) = (&ask, &decision) {
            self.change(id, now);
        }
        let entry = self.entry(id);
        let effect = match (decision, ask) {
            (Ok(Decision::After(ending)), ask) => {
                entry.ending = Some(ending);
                return entry.waiting.push_front((ticket, ask));
            }
            (Ok(Decision::Granted), Ask::Write { write, .. }) => {
                entry.in_flight += 1;
                Effect::Write(id.into(), ticket, write)
            }
            (Ok(Decision::Granted), Ask::Grant { .. }) => {
                Effect::Reply(ticket, Ok(Reply::Granted(entry.stored.number)))
            }
            (Ok(Decision::Granted), Ask::Enlist(..) | Ask::Abort(_)) => {
                Effect::Reply(ticket, Ok(Reply::Done))
            }
            (Ok(Decision::Granted), _) => {
                Effect::Reply(ticket, Ok(Reply::Producer(entry.stored.producer)))
            }
            (Err(error), _) => Effect::Reply(ticket, Err(error)),
        };
        entry.hold(effect);
    }

    fn enlist(
        &mut self,
        id: &str,
        producer: Producer,
        all: &[Participant],
        may_add: bool,
        now: Now,
    ) -> Result<Decision, TxnError> {
        let first_unfenced = self.ids.first_unfenced;
        let stored = &self.entry(id).stored;
        stored.check(producer)?;
        if producer.id < first_unfenced {
            return Ok(Decision::After(Ending::TimedOut));
        }
        let new = Vec::from_iter(all.iter().filter(|it| !stored.participants.contains(it)));
        if new.is_empty() {
            return Ok(Decision::Granted);
        } else if !may_add {
            return Err(TxnError::NotEnlisted);
        }
        self.room.admit_participants(new.iter().copied().map(bytes_of).sum())?;
        let is_in_cluster = self.is_in_cluster;
        let stored = &mut self.entry(id).stored;
        stored.number += u32::from(is_in_cluster && stored.state != State::Open);
        new.into_iter().for_each(|it| self.entry(id).stored.enlist(it.clone(), now.unix_ms));
        self.change(id, now);
        Ok(Decision::Granted)
    }

    fn admit_id(&mut self, id: &str, now: Now) -> Result<(), TxnError> {
        let eviction = self.room.make_for(id, now.moment);
        self.evict(eviction, now);
        self.room.admit_id(id, now.moment)
    }

    /// The longest idle go first.
    fn evict(&mut self, eviction: Option<Eviction>, now: Now) {
        let Some(Eviction { last, free_bytes }) = eviction else { return };
        let mut candidates = Vec::from_iter(self.entries.iter().filter_map(|(id, entry)| {
            let (owner, changed_ms) = (Owner::of(id), entry.stored.changed_unix_ms);
            let is_old = now.unix_ms.saturating_sub(changed_ms) > owner.protected_ms();
            (owner <= last && is_old && entry.is_idle()).then(|| (owner, changed_ms, id.clone()))
        }));
        candidates.sort_unstable();
        for (.., id) in candidates {
            if self.room.budget().free_bytes() >= free_bytes {
                break;
            }
            self.remove(&id);
        }
    }

    fn change(&mut self, id: &str, now: Now) {
        self.changes += 1;
        let entry = self.entries.get_mut(id).expect("an id is not removed while it is in use");
        (entry.changes, entry.is_outdated) = (self.changes, false);
        entry.stored.changed_unix_ms = now.unix_ms;
        self.changed.insert(id.into());
    }

    fn remove(&mut self, id: &str) {
        if let Some(due) = self.entries.remove(id).and_then(|entry| entry.timer) {
            self.timers.remove(&(due, id.into()));
        }
        self.changed.insert(id.into());
    }

    fn entry(&mut self, id: &str) -> &mut Entry<W> {
        self.entries.get_mut(id).expect("an id is not removed while anything waits for it")
    }
}

/// The lower half of a block's ids is for producers that are only idempotent.
fn first_id(block: Epoch) -> i64 {
    i64::from(block.0) << 40 | 1 << 39
}
