//! Random calls, each checked against the [`Model`], through reopenings and crashes.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::model::{CONTAINERS, Contents, LISTS, Model, Write};
use super::{close, crash, idle, open, stop_after};
use crate::io::sim::{Crash, World};
use crate::shard::simulation::{at_every_step, new_world, seed};
use crate::store::{Durability, EntryId, Error, List, Map, Result, Store, Transaction};

const KEYS: u8 = 24;

/// A number, with padding that follows from it.
type Value = (u32, String);

fn value(number: u32) -> Value {
    (number, "x".repeat(number as usize * 7919 % 700))
}

fn number(found: Value) -> u32 {
    assert_eq!(found, value(found.0));
    found.0
}

/// Passes on only what a machine that has stopped gives.
#[track_caller]
fn expect<T: Debug + PartialEq>(outcome: Result<T>, expected: Option<T>) -> Result<()> {
    match outcome {
        Err(Error::Conflict) => assert_eq!(None, expected, "there is no conflict"),
        outcome => assert_eq!(Some(outcome?), expected),
    }
    Ok(())
}

struct Run {
    world: World,
    random: SmallRng,
    model: Model,
    last_value: u32,
    /// Of every entry that has been seen, in each list.
    ids: [BTreeMap<u32, EntryId>; LISTS],
}

/// An open store.
struct Session {
    store: Store,
    lists: Vec<List<Value>>,
    maps: Vec<Map<u8, Value>>,
    txns: [Option<Transaction>; 3],
}

impl Run {
    fn new(seed: u64) -> Self {
        let (world, random) = (new_world(seed), SmallRng::seed_from_u64(seed));
        Self { world, random, model: Model::new(), last_value: 0, ids: Default::default() }
    }

    fn open(&mut self) -> Result<Session> {
        let store = open(&self.world, self.random.random_range(1..=3))?;
        let lists = (0..LISTS).map(|it| store.list(&it.to_string())).collect::<Result<Vec<_>>>()?;
        let maps =
            (LISTS..CONTAINERS).map(|it| store.map(&it.to_string())).collect::<Result<Vec<_>>>()?;
        let mut found: [Contents; CONTAINERS] = Default::default();
        for (container, list) in lists.iter().enumerate() {
            found[container].list = self.read_list(container, list)?.into();
        }
        for (container, map) in (LISTS..).zip(&maps) {
            found[container].map = read_map(map)?;
            for key in 0..KEYS {
                expect(
                    map.get(&key).map(|it| it.map(number)),
                    Some(found[container].map.get(&key).copied()),
                )?;
            }
        }
        self.model.recover(found).map_err(Error::storage)?;
        Ok(Session { store, lists, maps, txns: Default::default() })
    }

    /// Opens the store, makes so many calls, and closes it. Returns false if the machine stops first.
    fn work(&mut self, calls: usize) -> Result<bool, String> {
        let worked = self.open().and_then(|mut session| {
            (0..calls).try_for_each(|_| self.step(&mut session))?;
            Ok(close(session.store.clone()))
        });
        match worked {
            Ok(true) => (0..CONTAINERS).for_each(|it| self.model.on_synced(it)),
            Ok(false) | Err(Error::Closed) if self.world.has_stopped() => return Ok(false),
            other => return Err(format!("{other:?}")),
        }
        Ok(true)
    }

    fn step(&mut self, session: &mut Session) -> Result<()> {
        let slot = self.random.random_range(0..2 * session.txns.len());
        let container = self.random.random_range(0..CONTAINERS);
        let is_synced = self.random.random_ratio(1, 3);
        let durability = if is_synced { Durability::Synced } else { Durability::Buffered };
        if self.random.random_ratio(1, 30) {
            idle(Duration::from_millis(self.random.random_range(0..2500)));
        }
        if let Some(txn) = session.txns.get_mut(slot) {
            if txn.is_none() {
                self.model.begin(slot);
                *txn = Some(session.store.begin()?);
            } else if self.random.random_ratio(1, 6) {
                return self.end(slot, txn.take().unwrap());
            }
        }
        let txn = session.txns.get(slot).and_then(Option::as_ref);
        let has_written = if let Some(list) = session.lists.get(container) {
            let list = txn.map_or(list.clone(), |txn| list.enlist(txn)).with_durability(durability);
            self.call_list(container, txn.and(Some(slot)), &list)?
        } else {
            let map = &session.maps[container - LISTS];
            let map = txn.map_or(map.clone(), |txn| map.enlist(txn)).with_durability(durability);
            self.call_map(container, txn.and(Some(slot)), &map)?
        };
        if has_written && is_synced && txn.is_none() {
            self.model.on_synced(container);
        }
        Ok(())
    }

    fn end(&mut self, slot: usize, txn: Transaction) -> Result<()> {
        if self.random.random_ratio(1, 4) {
            self.model.abort(slot);
        } else {
            self.model.commit(slot);
            txn.commit()?;
            self.model.on_committed();
        }
        Ok(())
    }

    /// Returns whether it has written, like the next.
    fn call_list(
        &mut self,
        container: usize,
        txn: Option<usize>,
        list: &List<Value>,
    ) -> Result<bool> {
        let seen = self.model.view(container, txn).list;
        let known = Vec::from_iter(self.ids[container].iter().rev().take(30));
        let known =
            known.get(self.random.random_range(0..=known.len())).map(|&(&it, &id)| (it, id));
        let is_free = |it: u32| !self.model.conflicts(container, txn, Write::Remove(it));
        match (self.random.random_range(0..16), known) {
            (0..4, _) => {
                let pushed = self.new_value();
                self.model.write(container, txn, Write::Push(pushed));
                self.note_id(container, pushed, list.push_back(&value(pushed))?);
                return Ok(true);
            }
            (4, _) => {
                let pushed =
                    Vec::from_iter((0..self.random.random_range(0..9)).map(|_| self.new_value()));
                pushed.iter().for_each(|&it| self.model.write(container, txn, Write::Push(it)));
                list.extend(pushed.into_iter().map(value))?;
                return Ok(true);
            }
            // The second list keeps its front, so that only compaction makes room in it.
            (5..10, _) if container == 0 || self.random.random_ratio(1, 20) => {
                let first = seen.iter().copied().find(|&it| is_free(it));
                first.inspect(|&it| self.model.write(container, txn, Write::Remove(it)));
                expect(list.pop_front().map(|it| it.map(number)), Some(first))?;
                return Ok(first.is_some());
            }
            (5..12, Some((removed, id))) => {
                let expected = is_free(removed).then_some(seen.contains(&removed));
                let expected = expected.or((!seen.contains(&removed)).then_some(false));
                if expected == Some(true) {
                    self.model.write(container, txn, Write::Remove(removed));
                }
                expect(list.remove(id), expected)?;
                return Ok(expected.is_some());
            }
            (12, Some((wanted, id))) => {
                expect(list.get(id), Some(seen.contains(&wanted).then(|| value(wanted))))?
            }
            (13, _) => {
                let position = self.random.random_range(0..=seen.len());
                expect(list.nth(position), Some(seen.get(position).copied().map(value)))?;
                expect(list.front(), Some(seen.front().copied().map(value)))?;
            }
            _ => {
                expect(list.len(), Some(seen.len()))?;
                expect(self.read_list(container, list), Some(seen.into()))?;
            }
        }
        Ok(false)
    }

    fn call_map(
        &mut self,
        container: usize,
        txn: Option<usize>,
        map: &Map<u8, Value>,
    ) -> Result<bool> {
        let (seen, key) = (self.model.view(container, txn).map, self.random.random_range(0..KEYS));
        let choice = self.random.random_range(0..16);
        let keys = key..if choice == 0 { (key + 6).min(KEYS) } else { key + 1 };
        let writes = Vec::from_iter(keys.map(|key| (key, (choice < 7).then(|| self.new_value()))));
        let is_free = !writes
            .iter()
            .any(|&(key, it)| self.model.conflicts(container, txn, Write::Set(key, it)));
        if choice < 10 && is_free {
            writes
                .iter()
                .for_each(|&(key, it)| self.model.write(container, txn, Write::Set(key, it)));
        }
        match choice {
            0 => {
                let pairs = writes.iter().map(|&(key, it)| (key, value(it.unwrap())));
                expect(map.extend(pairs), is_free.then_some(()))?
            }
            1..7 => {
                let inserted = map.insert(&key, &value(self.last_value));
                expect(inserted, is_free.then_some(!seen.contains_key(&key)))?
            }
            7..10 => expect(map.remove(&key), is_free.then_some(seen.contains_key(&key)))?,
            10..14 => expect(map.get(&key), Some(self.model.get(container, txn, key).map(value)))?,
            14 => {
                expect(map.contains_key(&key), Some(self.model.get(container, txn, key).is_some()))?
            }
            _ => {
                expect(map.len(), Some(seen.len()))?;
                expect(read_map(map), Some(seen))?;
            }
        }
        Ok(choice < 10 && is_free)
    }

    fn new_value(&mut self) -> u32 {
        self.last_value += 1;
        self.last_value
    }

    fn read_list(&mut self, container: usize, list: &List<Value>) -> Result<Vec<u32>> {
        let entries = list.iter()?.map(|entry| entry.map(|(id, it)| (id, number(it))));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        entries.iter().for_each(|&(id, it)| self.note_id(container, it, id));
        Ok(entries.into_iter().map(|(_, it)| it).collect())
    }

    fn note_id(&mut self, container: usize, value: u32, id: EntryId) {
        let ids = &mut self.ids[container];
        assert_eq!(*ids.entry(value).or_insert(id), id, "an id is stable");
        let before = ids.range(..value).next_back();
        assert!(before.is_none_or(|(_, &it)| it < id), "no id is used again");
    }
}

fn read_map(map: &Map<u8, Value>) -> Result<HashMap<u8, u32>> {
    let pairs = map.iter()?.collect::<Result<Vec<_>>>()?;
    let read = HashMap::from_iter(pairs.iter().map(|(key, it)| (*key, number(it.clone()))));
    assert_eq!(read.len(), pairs.len(), "each key comes once");
    Ok(read)
}

/// Several lives, most of which end in a crash. Returns the world.
fn live(mut run: Run) -> Result<World, String> {
    for _ in 0..8 {
        stop_after(&run.world, run.random.random_range(0..2500));
        run.work(300)?;
        crash(
            &run.world,
            if run.random.random_ratio(1, 4) { Crash::Kill } else { Crash::PowerCut },
        );
    }
    run.work(0).map(|_| run.world)
}

#[test]
fn lists_and_maps_follow_the_model_through_transactions_reopening_and_power_cuts() {
    let mut seen = BTreeMap::from([("pack", 0), ("segment", 0), ("keys", 0)]);
    for seed in (8 * seed()..).take(8) {
        println!("seed {seed}");
        let world = live(Run::new(seed)).unwrap();
        for (_, path) in world.state().disk.history.iter().filter(|(verb, _)| *verb == "remove") {
            let extension = path.extension().and_then(|it| it.to_str()).unwrap_or_default();
            seen.get_mut(extension).into_iter().for_each(|count| *count += 1);
        }
    }
    assert!(
        seen.values().all(|&count| count > 20),
        "space was not reclaimed in every way: {seen:?}"
    );
}

#[test]
fn the_model_holds_after_a_power_cut_at_every_step() {
    let seed = seed();
    let steps = at_every_step(|step| {
        let mut run = Run::new(seed);
        stop_after(&run.world, step);
        let was_over = run.work(120)?;
        crash(&run.world, Crash::PowerCut);
        run.work(0).map(|_| was_over)
    });
    assert!(steps.unwrap() > 300);
}

#[test]
fn the_model_catches_a_sync_that_is_left_out() {
    for skipped in ["journal", "roster"] {
        let is_caught = |seed| {
            let run = Run::new(seed);
            run.world.state().disk.skipped_syncs = Some(Box::new(move |_, path| {
                path.file_name().unwrap().to_string_lossy().contains(skipped)
            }));
            live(run).is_err()
        };
        assert!((0..8).any(is_caught), "{skipped}");
    }
}
