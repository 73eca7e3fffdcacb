//! No call shows a synced write that a crash could still take.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join;

use super::{crash, idle, open, start};
use crate::io::sim::{Crash, World};
use crate::store::{Durability, List, Map, Store};

fn containers(store: &Store) -> (List<u8>, Map<u8, u8>) {
    (store.list("list").unwrap(), store.map("map").unwrap())
}

/// The list has the entry 1, and the map the key 1.
fn prepared() -> (World, Store) {
    let (world, store) = start();
    let (list, map) = containers(&store);
    list.push_back(&1).unwrap();
    map.insert(&1, &1).unwrap();
    idle(Duration::from_secs(5));
    (world, store)
}

/// Takes a write as far as it goes while the disk completes nothing.
fn stall(world: &World, write: impl Future) {
    world.state().disk_is_busy = true;
    let mut write = pin!(write);
    for _ in 0..4 {
        assert!(write.as_mut().now_or_never().is_none());
        idle(Duration::from_millis(1));
    }
}

fn syncs(world: &World) -> usize {
    world.state().disk.history.iter().filter(|(verb, _)| *verb == "sync").count()
}

#[test]
fn what_a_call_has_shown_survives_a_power_cut() {
    type Write = fn(&World, &Store);
    type Read = fn(&Store) -> bool;
    let push: Write = |world, store| stall(world, containers(store).0.push_back_async(&2));
    let pop: Write = |world, store| stall(world, containers(store).0.pop_front_async());
    let insert: Write = |world, store| stall(world, containers(store).1.insert_async(&2, &2));
    let remove: Write = |world, store| stall(world, containers(store).1.remove_async(&1));
    let commit: Write = |world, store| {
        let txn = store.begin().unwrap();
        containers(store).0.enlist(&txn).push_back(&2).unwrap();
        idle(Duration::from_secs(1));
        stall(world, txn.commit_async());
    };
    let second: Read = |store| containers(store).0.nth(1).unwrap() == Some(2);
    let popped_second: Read = |store| {
        let txn = store.begin().unwrap();
        let list = containers(store).0.enlist(&txn);
        list.pop_front().unwrap().and(list.pop_front().unwrap()) == Some(2)
    };
    let cases: [(Write, Read); _] = [
        (push, second),
        (push, popped_second),
        (push, |store| containers(store).0.len().unwrap() == 2),
        (push, |store| containers(store).0.iter().unwrap().count() == 2),
        (pop, |store| containers(store).0.front().unwrap().is_none()),
        (insert, |store| containers(store).1.get(&2).unwrap() == Some(2)),
        (insert, |store| {
            !containers(store).1.with_durability(Durability::Buffered).insert(&2, &3).unwrap()
        }),
        (remove, |store| !containers(store).1.contains_key(&1).unwrap()),
        (commit, second),
        (commit, popped_second),
    ];
    for (case, (write, shows_it)) in cases.into_iter().enumerate() {
        let (world, store) = prepared();
        write(&world, &store);
        let before = syncs(&world);
        world.state().disk_is_busy = false;
        assert!(shows_it(&store), "case {case} does not show the write");
        assert!(syncs(&world) > before, "case {case} has returned before the sync");
        crash(&world, Crash::PowerCut);
        assert!(shows_it(&open(&world, 1).unwrap()), "case {case} has lost the write");
    }
}

#[test]
fn a_read_waits_neither_for_a_write_that_it_cannot_show_nor_for_a_buffered_one() {
    let (world, store) = prepared();
    let (list, map) = containers(&store);
    world.state().disk_is_busy = true;
    map.with_durability(Durability::Buffered).insert(&3, &3).unwrap();
    stall(&world, join(list.push_back_async(&2), map.insert_async(&2, &2)));
    assert_eq!(list.front().unwrap(), Some(1));
    assert_eq!([1, 3, 4].map(|key| map.get(&key).unwrap()), [Some(1), Some(3), None]);
}
