//! The groups that share one log of records: their timers, their memory, and what they yield.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::time::Duration;

use super::ended::EndedTransactions;
use super::state::Group;
use super::timing::Timings;
use super::{Ask, GroupError, Reply, Request, Step, TimingChange, Topics, scan};
use crate::base::budget::{Budget, Permit};
use crate::base::ids::{Epoch, Ticket};
use crate::base::time::{Moment, Now, Throttle, earliest};
use crate::format::group::{Item, Key, Timing, Value};
use crate::format::transaction::{Ended, Verdict};
use crate::quota::{Claim, Limit};

/// Kafka's `offsets.retention.check.interval.ms`.
const SWEEP: Duration = Duration::from_secs(600);
const GROUP_BYTES: usize = 1536;
const GROUPS_SWEPT_AT_ONCE: usize = 32;

#[derive(Default)]
pub struct Effects {
    /// In order. A group's own record follows its members', which it vouches for, and an offset
    /// comes before the removal of its staged form.
    pub records: Vec<(Key, Option<Value>)>,
    pub replies: Vec<(Ticket, Result<Reply, GroupError>)>,
}

struct Entry {
    group: Group,
    timer: Option<Moment>,
    member_bytes: usize,
    permit: Permit,
    owner: Option<Claim>,
}

pub struct Coordinator {
    groups: BTreeMap<String, Entry>,
    /// While it is loaded: the records that are not offsets.
    loaded: BTreeMap<String, BTreeMap<Item, Value>>,
    timings: Timings,
    ended: EndedTransactions,
    timers: BTreeSet<(Moment, String)>,
    sweep_at: Moment,
    /// The group at which the sweep in progress goes on.
    sweep_from: Option<String>,
    /// How many topics had been deleted when the last sweep began.
    swept_deletions: u64,
    warnings: Throttle,
    budget: Budget,
    epoch: Epoch,
    steps: u64,
    pub effects: Effects,
}

impl Coordinator {
    /// It takes requests once it has been given its records, and [`Self::start`] has been called.
    pub fn new(epoch: Epoch, budget: Budget) -> Self {
        Self {
            groups: BTreeMap::new(),
            loaded: BTreeMap::new(),
            timings: Timings::default(),
            ended: EndedTransactions::new(&budget),
            timers: BTreeSet::new(),
            sweep_at: Moment::default(),
            sweep_from: None,
            swept_deletions: 0,
            warnings: Throttle::default(),
            budget,
            epoch,
            steps: 0,
            effects: Effects::default(),
        }
    }

    pub fn load(&mut self, Key { group, item }: Key, value: Option<Value>) {
        if item == Item::Timing {
            let timing = if let Some(Value::Timing(it)) = value { it } else { Timing::default() };
            return self.timings.set(&group, timing, &self.budget);
        } else if let Item::Ended(producer_id) = item {
            let ended = if let Some(Value::Ended(it)) = value { Some(it) } else { None };
            return drop(self.ended.set(&group, producer_id, ended));
        }
        self.ensure(&group);
        let entry = self.groups.get_mut(&group).expect("the group has just been inserted");
        let others = self.loaded.entry(group.clone()).or_default();
        match (item, value) {
            (Item::Offset(partition), Some(Value::Offset(it))) => {
                entry.group.offsets.set(partition, Some(it))
            }
            (Item::Offset(partition), _) => entry.group.offsets.set(partition, None),
            (Item::Staged(partition, producer_id), Some(Value::Offset(it))) => {
                entry.group.offsets.set_staged(partition, producer_id, Some(it))
            }
            (Item::Staged(partition, producer_id), _) => {
                entry.group.offsets.set_staged(partition, producer_id, None)
            }
            (item, Some(value)) => _ = others.insert(item, value),
            (item, None) => _ = others.remove(&item),
        }
        // Members are charged for in full once they are restored.
        entry.permit.resize(GROUP_BYTES + 2 * group.len() + entry.group.offsets.memory_bytes());
        if others.is_empty() && entry.group.offsets.is_empty() {
            self.groups.remove(&group);
            self.loaded.remove(&group);
        }
    }

    pub fn start(&mut self, topics: &dyn Topics, now: Now) {
        for (name, mut records) in take(&mut self.loaded) {
            if let Some(Value::Owner(user)) = records.remove(&Item::Owner) {
                self.entry(&name).owner = Some(topics.account(&user).claim_anyway(Limit::Groups));
            }
            self.step(&name, true, topics, now, |group, step| {
                group.restore(records.into_iter(), step)
            });
        }
        self.sweep_at = now.moment;
    }

    pub fn handle(
        &mut self,
        ticket: Ticket,
        Request { group: name, ask, user, transaction }: Request,
        topics: &dyn Topics,
        now: Now,
    ) {
        let exists = self.groups.contains_key(&name);
        let may_create = matches!(
            ask,
            Ask::Join(_)
                | Ask::ConsumerHeartbeat(_)
                | Ask::ShareHeartbeat(_)
                | Ask::RequireIdleShare { creates: true }
                | Ask::Commit(..)
                | Ask::Stage(..)
        );
        let claim = user.filter(|_| may_create && !exists).map(|user| user.claim(Limit::Groups));
        let settled = if let Ask::Settle(id, _) = ask {
            Some(id).filter(|&id| transaction > 0 && !self.ended.includes(&name, id, transaction))
        } else {
            None
        };
        let reply = match ask {
            Ask::Settle(..) if transaction > 0 && settled.is_none() => Ok(Some(Reply::Done)),
            // The client asks again, and is then told by the transaction's coordinator.
            Ask::Stage(_, id, _) if self.ended.includes(&name, id, transaction) => {
                Err(GroupError::Loading)
            }
            _ if let Some(Err(limit)) = &claim => {
                // Most replies have only a code.
                if self.warnings.lets_through(now.moment) {
                    tracing::warn!("group {name:?} is refused: {limit}");
                }
                Err(GroupError::TooManyGroups)
            }
            Ask::List => {
                let listed =
                    self.groups.iter().map(|(name, it)| (name.clone(), it.group.summary()));
                Ok(Some(Reply::Listed(listed.collect())))
            }
            Ask::ListTimed => Ok(Some(Reply::Timed(self.timings.groups()))),
            Ask::Scan(range) => {
                let groups = self.groups.range(name.clone()..).map(|(name, it)| (name, &it.group));
                Ok(Some(Reply::ScanPage(scan::read(groups, &name, range))))
            }
            Ask::AlterTiming(change) => {
                self.alter_timing(&name, change, topics, now).map(|it| Some(Reply::Timing(it)))
            }
            Ask::Fetch(..) if !exists => Ok(Some(Reply::Offsets(Vec::new(), BTreeSet::new()))),
            Ask::Describe
            | Ask::Delete
            | Ask::DeleteOffsets(_)
            | Ask::RequireIdleShare { creates: false }
                if !exists =>
            {
                Err(GroupError::UnknownGroup)
            }
            Ask::Commit(who, _) | Ask::Stage(who, ..) if !exists && who.generation >= 0 => {
                Err(GroupError::UnknownGroup)
            }
            ask => {
                let is_deletion = matches!(ask, Ask::Delete);
                // The frequent requests only postpone timers, and a timer that fires early does no harm.
                let is_routine = matches!(
                    ask,
                    Ask::Commit(..)
                        | Ask::Stage(..)
                        | Ask::Settle(..)
                        | Ask::Fetch(..)
                        | Ask::Heartbeat(_)
                        | Ask::ConsumerHeartbeat(_)
                        | Ask::ShareHeartbeat(_)
                );
                let reply = self.step(&name, !is_routine, topics, now, |group, step| {
                    let new_bytes = if exists { 0 } else { GROUP_BYTES + name.len() };
                    step.room_bytes = step.room_bytes.saturating_sub(new_bytes);
                    group.handle(ticket, ask, step)
                });
                if (is_deletion && reply.is_ok()) || (!exists && self.is_unused(&name)) {
                    self.remove(&name, exists);
                } else if let Some(Ok(claim)) = claim {
                    self.set_owner(&name, claim);
                }
                reply
            }
        };
        let ended = Ended { number: transaction, unix_ms: now.unix_ms };
        self.effects.records.extend(settled.map(|id| self.ended.set(&name, id, Some(ended))));
        self.effects.replies.extend(reply.transpose().map(|reply| (ticket, reply)));
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([
            self.timers.first().map(|(due, _)| *due),
            (!self.groups.is_empty() || !self.ended.is_empty()).then_some(self.sweep_at),
        ])
    }

    pub fn poll(&mut self, topics: &dyn Topics, now: Now) {
        while let Some((_, name)) =
            self.timers.first().filter(|(due, _)| *due <= now.moment).cloned()
        {
            self.step(&name, true, topics, now, Group::advance);
        }
        // The offsets of a deleted topic hold memory that new ones may need.
        if self.sweep_from.is_none()
            && (self.sweep_at <= now.moment || self.swept_deletions != topics.deletions())
        {
            (self.sweep_from, self.swept_deletions) = (Some(String::new()), topics.deletions());
            self.effects.records.extend(self.ended.expire(now.unix_ms));
        }
        if let Some(first) = self.sweep_from.take() {
            self.sweep(first, topics, now);
        }
    }

    /// Expires the offsets of a few groups, from `first` on.
    fn sweep(&mut self, first: String, topics: &dyn Topics, now: Now) {
        let mut names = self.groups.range(first..).map(|(name, _)| name.clone());
        let swept = Vec::from_iter(names.by_ref().take(GROUPS_SWEPT_AT_ONCE));
        self.sweep_from = names.next();
        let is_done = self.sweep_from.is_none() && self.swept_deletions == topics.deletions();
        self.sweep_at = if is_done { now.moment + SWEEP } else { now.moment };
        for name in swept {
            self.step(&name, false, topics, now, Group::expire_offsets);
            if self.is_unused(&name) {
                self.remove(&name, true);
            }
        }
    }

    /// Drops the offsets that producers with ids below `first_id` have staged.
    pub fn abort_transactions(&mut self, first_id: i64, topics: &dyn Topics, now: Now) {
        let staged = self.groups.iter().flat_map(|(name, it)| {
            it.group
                .offsets
                .staging_producers()
                .filter(|&id| id < first_id)
                .map(|id| (name.clone(), id))
        });
        for (name, id) in BTreeSet::from_iter(staged) {
            self.step(&name, false, topics, now, |group, step| {
                group.offsets.settle(id, Verdict::Abort, step)
            });
        }
    }

    /// Refuses all requests that wait for other members.
    pub fn fail_waiters(&mut self, topics: &dyn Topics, now: Now) {
        for name in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.step(&name, false, topics, now, Group::fail_waiters);
        }
    }

    fn alter_timing(
        &mut self,
        name: &str,
        change: TimingChange,
        topics: &dyn Topics,
        now: Now,
    ) -> Result<Timing, GroupError> {
        let timing = self.timings.check(name, change, &self.budget)?;
        if timing != self.timings.get(name) && !change.only_validates {
            self.timings.set(name, timing, &self.budget);
            let value = (timing != Timing::default()).then_some(Value::Timing(timing));
            self.effects.records.push((Key { group: name.into(), item: Item::Timing }, value));
            if self.groups.contains_key(name) {
                self.step(name, true, topics, now, Group::alter_timing);
            }
        }
        Ok(timing)
    }

    /// Lets `work` change a group, and then brings its records, timer and memory up to date.
    fn step<T>(
        &mut self,
        name: &str,
        may_move_timer: bool,
        topics: &dyn Topics,
        now: Now,
        work: impl FnOnce(&mut Group, &mut Step) -> T,
    ) -> T {
        self.ensure(name);
        self.steps += 1;
        let entry = self.groups.get_mut(name).expect("the group has just been inserted");
        let mut step = Step {
            name,
            now,
            topics,
            timing: self.timings.get(name),
            room_bytes: self.budget.free_bytes(),
            unique: (self.epoch.0, self.steps),
            changed: BTreeSet::new(),
            replies: &mut self.effects.replies,
        };
        let result = work(&mut entry.group, &mut step);
        if may_move_timer
            || step.changed.first().is_some_and(|it| matches!(it, Item::Group | Item::Member(_)))
        {
            entry.member_bytes = entry.group.member_bytes();
            if let Some(before) = replace(&mut entry.timer, entry.group.deadline()) {
                self.timers.remove(&(before, name.into()));
            }
            self.timers.extend(entry.timer.map(|due| (due, name.into())));
        }
        entry.permit.resize(
            GROUP_BYTES + 2 * name.len() + entry.member_bytes + entry.group.offsets.memory_bytes(),
        );
        for item in step.changed.into_iter().rev() {
            let value = entry.group.value(&item);
            self.effects.records.push((Key { group: name.into(), item }, value));
        }
        result
    }

    fn ensure(&mut self, name: &str) {
        if !self.groups.contains_key(name) {
            let entry = Entry {
                group: Group::default(),
                timer: None,
                member_bytes: 0,
                permit: self.budget.permit(),
                owner: None,
            };
            self.groups.insert(name.into(), entry);
        }
    }

    fn is_unused(&self, name: &str) -> bool {
        self.groups[name].group.is_unused()
    }

    fn entry(&mut self, name: &str) -> &mut Entry {
        self.groups.get_mut(name).expect("the group exists")
    }

    fn set_owner(&mut self, name: &str, claim: Claim) {
        let owner = Value::Owner(claim.account().user().to_string());
        self.effects.records.push((Key { group: name.into(), item: Item::Owner }, Some(owner)));
        self.entry(name).owner = Some(claim);
    }

    fn remove(&mut self, name: &str, is_stored: bool) {
        let Some(Entry { timer, owner, .. }) = self.groups.remove(name) else { return };
        if let Some(due) = timer {
            self.timers.remove(&(due, name.into()));
        }
        let items = [is_stored.then_some(Item::Group), owner.map(|_| Item::Owner)];
        let removals =
            items.into_iter().flatten().map(|item| (Key { group: name.into(), item }, None));
        self.effects.records.extend(removals);
    }
}
