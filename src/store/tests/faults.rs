//! Calls that overlap, wait, fail or are given up.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};

use super::{close, crash, idle, open, start};
use crate::io::sim::{Crash, World};
use crate::store::blocking::block_on;
use crate::store::handle::Handle;
use crate::store::{Durability, Error, Kind, List};

fn syncs(world: &World) -> usize {
    world.state().disk.history.iter().filter(|(verb, _)| *verb == "sync").count()
}

#[test]
fn writers_at_the_same_time_share_one_sync_whatever_their_containers() {
    let (world, store) = start();
    let lists = ["a", "b", "c", "d"].map(|name| store.list::<u8>(name).unwrap());
    idle(Duration::from_secs(5));
    let before = syncs(&world);
    let pushed = block_on(join_all(lists.iter().cycle().take(64).map(|it| it.push_back_async(&0))));
    assert!(pushed.iter().all(Result::is_ok));
    assert_eq!(syncs(&world) - before, 1);
}

#[test]
fn a_synced_write_does_not_wait_for_a_later_one() {
    let (world, store) = start();
    let list = store.list::<u8>("list").unwrap();
    idle(Duration::from_secs(5));
    world.state().disk_is_busy = true;
    let (mut first, mut second) = (pin!(list.push_back_async(&1)), pin!(list.push_back_async(&2)));
    for push in [&mut first, &mut second] {
        assert!(push.now_or_never().is_none());
        idle(Duration::from_millis(1));
    }
    world.state().disk_is_busy = false;
    let before = syncs(&world);
    block_on(first).unwrap();
    assert!(syncs(&world) - before == 1 && second.as_mut().now_or_never().is_none());
    block_on(second).unwrap();
}

#[test]
fn a_buffered_write_needs_no_disk_and_is_synced_unasked() {
    let (world, store) = start();
    let list = store.list::<u8>("list").unwrap().with_durability(Durability::Buffered);
    world.state().disk_is_busy = true;
    list.push_back(&1).unwrap();
    world.state().disk_is_busy = false;
    idle(Duration::from_millis(10));
    crash(&world, Crash::PowerCut);
    assert_eq!(open(&world, 1).unwrap().list::<u8>("list").unwrap().front().unwrap(), Some(1));
}

#[test]
fn a_pop_waits_for_a_push_an_abort_its_time_or_the_close() {
    let (world, store) = start();
    let (list, minute) = (store.list::<u8>("list").unwrap(), Duration::from_secs(60));
    let began = world.state().now;
    assert_eq!(list.pop_front_timeout(minute).unwrap(), None);
    assert_eq!((world.state().now - began).as_secs(), 60);

    let txn = store.begin().unwrap();
    let enlisted = list.enlist(&txn);
    let (popped, _) =
        block_on(join(enlisted.pop_front_timeout_async(minute), list.push_back_async(&7)));
    assert_eq!(popped.unwrap(), Some(7));
    let (popped, ()) = block_on(join(list.pop_front_timeout_async(minute), async { txn.abort() }));
    assert_eq!(popped.unwrap(), Some(7));
    assert_eq!((world.state().now - began).as_secs(), 60);

    let mut pop = pin!(list.pop_front_timeout_async(Duration::MAX));
    assert!(pop.as_mut().now_or_never().is_none());
    idle(minute);
    assert!(close(store) && matches!(block_on(pop), Err(Error::Closed)));
}

#[test]
fn a_pop_that_is_given_up_before_it_has_its_entry_takes_nothing() {
    let (_world, store) = start();
    let list = store.list::<u8>("list").unwrap();
    for has_claimed in [false, true] {
        let mut pop = Box::pin(list.pop_front_timeout_async(Duration::MAX));
        assert!(pop.as_mut().now_or_never().is_none());
        let pop = has_claimed.then_some(pop);
        list.push_back(&1).unwrap();
        drop(pop);
        assert_eq!(list.pop_front().unwrap(), Some(1));
    }
}

#[test]
fn a_removal_does_not_wait_for_ever_on_a_pop_that_nobody_polls() {
    let (_world, store) = start();
    let list = store.list::<u8>("list").unwrap();
    let (id, mut pop) = (list.push_back(&1).unwrap(), pin!(list.pop_front_async()));
    assert!(pop.as_mut().now_or_never().is_none());
    assert!(matches!(list.remove(id), Err(Error::Conflict)));
    assert_eq!(block_on(pop).unwrap(), Some(1));
}

#[test]
fn a_container_that_fails_under_a_commit_leaves_the_others_their_commits() {
    let (world, store) = start();
    let lists = ["a", "b", "c", "d"].map(|name| store.list::<String>(name).unwrap());
    let push_to = |lists: &[List<String>]| {
        let txn = store.begin().unwrap();
        lists.iter().for_each(|list| _ = list.enlist(&txn).push_back(&"x".into()).unwrap());
        txn
    };
    let txn = push_to(&lists[..2]);
    world.state().disk.failing =
        Some(Box::new(|_, path| path.extension().is_some_and(|it| it == "segment")));
    lists[0].enlist(&txn).push_back(&"x".repeat(20_000)).unwrap();
    idle(Duration::from_millis(20));
    world.state().disk.failing = None;
    assert!(matches!(txn.commit(), Err(Error::Storage(_))));
    (0..300).for_each(|_| push_to(&lists[2..]).commit().unwrap());

    crash(&world, Crash::PowerCut);
    let store = open(&world, 1).unwrap();
    let len = |name| store.list::<String>(name).unwrap().len().unwrap();
    assert_eq!(["a", "b", "c", "d"].map(len), [0, 0, 300, 300]);
}

#[test]
fn overlapping_writes_of_one_key_leave_one_value() {
    let (_world, store) = start();
    let (map, values) = (store.map::<u8, u8>("map").unwrap(), Vec::from_iter(0..50));
    let inserted = block_on(join_all(values.iter().map(|value| map.insert_async(&0, value))));
    assert_eq!(inserted.into_iter().filter(|it| *it.as_ref().unwrap()).count(), 1);
    assert_eq!((map.len().unwrap(), map.get(&0).unwrap()), (1, Some(49)));
}

#[test]
fn a_read_that_is_overtaken_in_its_transaction_gives_no_stale_value_to_write_back() {
    let (world, store) = start();
    let (map, writer) = (store.map::<u8, String>("map").unwrap(), store.begin().unwrap());
    map.insert(&0, &"old".into()).unwrap();
    map.enlist(&writer).insert(&0, &"new".into()).unwrap();
    // Leave the old value only on the disk, and the new one in the cache.
    map.extend((1..=255).map(|key| (key, "x".repeat(7000)))).unwrap();
    idle(Duration::from_secs(1));
    map.enlist(&writer).insert(&0, &"new".into()).unwrap();

    let id = block_on(store.0.link.ask(async |core| core.open("map", Kind::Map).await)).unwrap();
    let reader = store.begin().unwrap();
    let handle = Handle::new(store.clone(), id).enlist(&reader);
    world.state().disk_is_busy = true;
    let mut slow = pin!(handle.access(async |access| access.get(vec![0]).await));
    idle(Duration::from_millis(1));
    assert!(slow.as_mut().now_or_never().is_none());
    let mut commit = pin!(writer.commit_async());
    assert!(commit.as_mut().now_or_never().is_none());
    idle(Duration::from_millis(1));
    // It has found the new value, and waits only for the commit's sync.
    let mut fast = pin!(handle.access(async |access| access.get(vec![0]).await));
    idle(Duration::from_millis(1));
    assert!(fast.as_mut().now_or_never().is_none());
    world.state().disk_is_busy = false;
    assert_eq!(block_on(fast).unwrap().unwrap(), b"\x03new");
    block_on(commit).unwrap();
    assert_eq!(block_on(slow).unwrap().unwrap(), b"\x03new");
}

#[test]
fn a_transaction_past_its_memory_is_refused_and_can_still_commit() {
    let (_world, store) = start();
    let (map, txn) = (store.map::<usize, ()>("map").unwrap(), store.begin().unwrap());
    let refused = (0..).find_map(|key| Some((key, map.enlist(&txn).insert(&key, &()).err()?)));
    let Some((taken @ 100.., Error::TransactionTooLarge)) = refused else { panic!("{refused:?}") };
    txn.commit().unwrap();
    assert_eq!(map.len().unwrap(), taken);
    let txn = store.begin().unwrap();
    assert!(!map.enlist(&txn).insert(&0, &()).unwrap());
}

#[test]
fn a_commit_works_after_the_coordinator_has_forgotten_the_store() {
    let (world, store) = start();
    let lists = ["a", "b"].map(|name| store.list::<u8>(name).unwrap());
    for round in 1..=2 {
        let txn = store.begin().unwrap();
        lists.iter().for_each(|list| _ = list.enlist(&txn).push_back(&0).unwrap());
        txn.commit().unwrap();
        assert!(lists.iter().all(|list| list.len().unwrap() == round));
        for days in [0, 8] {
            let later = world.state().now + Duration::from_secs(days * 24 * 3600);
            world.state().now = later;
            idle(Duration::from_secs(5));
        }
    }
}

#[test]
fn a_failed_sync_is_reported_and_stops_the_container_until_the_next_start() {
    let (world, store) = start();
    let list = store.list::<u8>("list").unwrap();
    list.push_back(&1).unwrap();
    world.state().disk.failing = Some(Box::new(|verb, _| verb == "sync"));
    assert!(matches!(list.push_back(&2), Err(Error::Storage(_))));
    world.state().disk.failing = None;
    assert!(matches!(list.len(), Err(Error::Storage(_))));
    crash(&world, Crash::PowerCut);
    assert_eq!(open(&world, 1).unwrap().list::<u8>("list").unwrap().front().unwrap(), Some(1));
}
