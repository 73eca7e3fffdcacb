//! One open list or map: which of its entries are live, and who has a hold on which.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::{self, Rc};
use std::sync::{self, Arc};

use roaring::RoaringTreemap;
use tokio::sync::{Notify, RwLock, RwLockReadGuard};

use super::TxnId;
use super::client::ShardClient;
use super::schedule::Schedule;
use super::unsynced::Unsynced;
use crate::base::budget::Permit;
use crate::base::ids::Route;
use crate::format::store::{Change, Entry, Kind, LiveSet, add_range};
use crate::meta::Topic;
use crate::partition::LogError;
use crate::replica::{Append, Appended, Request};
use crate::store::{Error, Result};

pub struct Container {
    pub topic: Arc<Topic>,
    pub route: Route,
    /// Shared by the writes that are between the log and the live set.
    pub gate: RwLock<()>,
    /// Some entry of a list has become free, or has gone.
    pub changed: Notify,
    pub state: RefCell<State>,
}

pub struct State {
    pub kind: Kind,
    pub live_set: LiveSet,
    /// A list's live entries that no pop, removal or transaction has taken.
    pub free: RoaringTreemap,
    pub txn_changes: BTreeMap<TxnId, TxnChanges>,
    pub unsynced: Unsynced,
    views: Vec<sync::Weak<View>>,
    trackers: Vec<rc::Weak<EndedEntries>>,
    pub schedule: Schedule,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy)]
pub enum Fault {
    Dropped,
    /// The live set may differ from what the disk has.
    InDoubt,
}

/// An open transaction's part in a container.
pub struct TxnChanges {
    pub change: Change,
    /// Like [`State::free`], of those that it has pushed.
    pub free: RoaringTreemap,
    pub keys: BTreeMap<Vec<u8>, KeyAccess>,
    pub key_bytes: usize,
    pub staged_weight: u64,
    pub permit: Permit,
}

impl TxnChanges {
    pub fn new(permit: Permit) -> Self {
        Self {
            change: Change::default(),
            free: RoaringTreemap::new(),
            keys: BTreeMap::new(),
            key_bytes: 0,
            staged_weight: 0,
            permit,
        }
    }
}

/// What a transaction has done with a key, and the entry that it has seen or made there.
#[derive(Clone, Copy)]
pub enum KeyAccess {
    Read(Option<Entry>),
    /// This locks the key.
    Written(Option<Entry>),
}

/// The entries that an iterator goes through.
pub struct View {
    pub entries: RoaringTreemap,
    pub weight: u64,
    pub _permit: Permit,
}

/// The entries that have been ended since a look-up began.
pub type EndedEntries = RefCell<RoaringTreemap>;

impl Container {
    pub fn new(
        topic: Arc<Topic>,
        route: Route,
        kind: Kind,
        live_set: LiveSet,
        schedule: Schedule,
    ) -> Self {
        let free = if kind == Kind::List { live_set.live.clone() } else { RoaringTreemap::new() };
        let state = RefCell::new(State {
            kind,
            live_set,
            free,
            txn_changes: BTreeMap::new(),
            unsynced: Unsynced::default(),
            views: Vec::new(),
            trackers: Vec::new(),
            schedule,
            fault: None,
        });
        Self { topic, route, gate: RwLock::new(()), changed: Notify::new(), state }
    }

    pub fn check(&self) -> Result<()> {
        match self.state.borrow().fault {
            None => Ok(()),
            Some(Fault::Dropped) => Err(Error::Dropped),
            Some(Fault::InDoubt) => Err(Error::storage(
                "a write to the container has failed; it is out of use until the store is opened again",
            )),
        }
    }

    pub fn fail(&self, fault: Fault) {
        self.state.borrow_mut().fault.get_or_insert(fault);
        self.changed.notify_waiters();
    }

    /// To be held from before a write's append until the live set has it.
    pub async fn admit(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let admitted = self.gate.read().await;
        self.check().map(|()| admitted)
    }

    /// Orders the append at once. It gives the batch's offsets.
    pub fn append(
        &self,
        client: &ShardClient,
        append: Append,
    ) -> impl Future<Output = Result<Range<u64>>> + use<'_> {
        let count = append.header.record_count as u64;
        self.state.borrow_mut().schedule.unsaved_bytes += append.header.total_bytes() as u64;
        let answer = client.ask_log(self.route, Request::append(append));
        async move { self.advance(answer.await, count) }
    }

    /// Orders the sync at once. It gives the end of what is synced.
    pub fn sync(&self, client: &ShardClient) -> impl Future<Output = Result<u64>> + use<'_> {
        let answer = client.ask_log(self.route, Request::sync());
        async move {
            let end = self.advance(answer.await, 0)?.end;
            self.state.borrow_mut().unsynced.on_synced(end);
            Ok(end)
        }
    }

    /// Takes the log's answer to a write of `count` records.
    pub fn advance(&self, answer: Result<Appended, LogError>, count: u64) -> Result<Range<u64>> {
        if let Err(LogError::Storage) = answer {
            self.fail(Fault::InDoubt);
        }
        let appended = answer.map_err(Error::of_log)?;
        let (first, live_set) =
            (appended.base_offset.0 as u64, &mut self.state.borrow_mut().live_set);
        live_set.end = live_set.end.max(first + count);
        Ok(first..first + count)
    }

    /// Changes the state, and wakes those who wait for an entry.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.changed.notify_waiters();
        change(&mut self.state.borrow_mut())
    }
}

impl State {
    pub fn txn_changes_of(&mut self, txn: TxnId) -> &mut TxnChanges {
        self.txn_changes.get_mut(&txn).expect(
            "a transaction's first access adds its entry, which stays until the transaction ends",
        )
    }

    /// The changes of every transaction but `txn`.
    pub fn other_transactions(&self, txn: Option<TxnId>) -> impl Iterator<Item = &TxnChanges> {
        self.txn_changes
            .iter()
            .filter(move |(id, _)| Some(**id) != txn)
            .map(|(_, txn_changes_of)| txn_changes_of)
    }

    /// Notes entries that are in the log.
    pub fn add(&mut self, txn: Option<TxnId>, offsets: Range<u64>, weight: u64) {
        let is_list = self.kind == Kind::List;
        let free = if let Some(txn) = txn {
            let txn_changes_of = self.txn_changes_of(txn);
            add_range(&mut txn_changes_of.change.born, offsets.clone());
            txn_changes_of.change.weight += weight as i64;
            txn_changes_of.staged_weight += weight;
            &mut txn_changes_of.free
        } else {
            self.live_set.add(offsets.clone(), weight);
            &mut self.free
        };
        if is_list {
            add_range(free, offsets);
        }
    }

    /// In a list, the entry has been taken.
    pub fn end(&mut self, txn: Option<TxnId>, entry: Entry) {
        if let Some(txn) = txn {
            let change = &mut self.txn_changes_of(txn).change;
            if !change.born.remove(entry.offset) {
                change.ended.insert(entry.offset);
            }
            change.weight -= entry.weight as i64;
        } else {
            self.live_set.remove(entry);
            self.schedule.unsaved_bytes += entry.weight;
            self.update_trackers(|ended| _ = ended.insert(entry.offset));
        }
    }

    /// Notes that the write which the live set is getting now is about to be synced.
    pub fn expect_sync(&mut self, first_born: Option<u64>, removes: bool) {
        self.unsynced.add(self.live_set.end, first_born, removes);
    }

    pub fn commit(&mut self, txn: TxnId) {
        let Some(TxnChanges { change, free, staged_weight, .. }) = self.txn_changes.remove(&txn)
        else {
            return;
        };
        self.live_set.commit(&change);
        self.free |= free;
        self.schedule.unsaved_bytes += staged_weight.saturating_add_signed(-change.weight);
        self.update_trackers(|ended| *ended |= &change.ended);
    }

    pub fn abort(&mut self, txn: TxnId) {
        let Some(txn_changes_of) = self.txn_changes.remove(&txn) else { return };
        self.schedule.unsaved_bytes += txn_changes_of.staged_weight;
        if self.kind == Kind::List {
            self.free |= txn_changes_of.change.ended;
        }
    }

    pub fn track_ended(&mut self) -> Rc<EndedEntries> {
        let ended = Rc::default();
        hold(&mut self.trackers, Rc::downgrade(&ended), |it| it.strong_count() > 0);
        ended
    }

    pub fn keep_view(&mut self, view: View) -> Arc<View> {
        let view = Arc::new(view);
        hold(&mut self.views, Arc::downgrade(&view), |it| it.strong_count() > 0);
        view
    }

    /// The entries that anyone may still read, and the most that they weigh.
    pub fn needed(&self) -> (RoaringTreemap, u64) {
        let (mut entries, mut weight) = (self.live_set.live.clone(), self.live_set.weight);
        for view in self.views.iter().filter_map(sync::Weak::upgrade) {
            entries |= &view.entries;
            weight += view.weight;
        }
        for txn_changes_of in self.txn_changes.values() {
            entries |= &txn_changes_of.change.born;
            weight += txn_changes_of.staged_weight;
        }
        self.trackers.iter().filter_map(rc::Weak::upgrade).for_each(|it| entries |= &*it.borrow());
        (entries, weight)
    }

    fn update_trackers(&mut self, tell: impl Fn(&mut RoaringTreemap)) {
        self.trackers
            .retain(|it| it.upgrade().map(|ended| tell(&mut ended.borrow_mut())).is_some());
    }
}

/// Adds to a list of weak references, and clears out the dead ones instead of growing it.
fn hold<W>(all: &mut Vec<W>, new: W, is_alive: impl Fn(&W) -> bool) {
    if all.len() == all.capacity() {
        all.retain(is_alive);
    }
    all.push(new);
}
