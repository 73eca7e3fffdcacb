//! The space of dead entries comes back, and only once nobody can need them.

use std::time::Duration;

use super::{SEGMENT_BYTES, close, crash, idle, open, start};
use crate::io::sim::{Crash, World};
use crate::store::{Durability, Error, List, Raw, Result, Store};

const SETTLE: Duration = Duration::from_secs(30);

fn stored_bytes(world: &World) -> usize {
    let disk = &world.state().disk;
    let files = disk.files().into_iter();
    let logs =
        files.filter(|path| path.extension().is_some_and(|it| it == "segment" || it == "pack"));
    logs.map(|path| disk.used_bytes(&path)).sum()
}

fn value(number: usize) -> Vec<u8> {
    format!("{number:1000}").into_bytes()
}

fn filled(store: &Store, entries: usize) -> List<Vec<u8>> {
    let list = store.list_with("list", Raw).unwrap().with_durability(Durability::Buffered);
    list.extend((0..entries).map(value)).unwrap();
    list
}

fn values(list: &List<Vec<u8>>) -> Vec<Vec<u8>> {
    list.iter().unwrap().map(|entry| entry.unwrap().1).collect()
}

#[test]
fn a_drained_queue_gives_its_space_back_without_copying() {
    let (world, store) = start();
    let list = filled(&store, 500);
    idle(SETTLE);
    assert!(stored_bytes(&world) > 500_000);
    (0..500).for_each(|number| assert_eq!(list.pop_front().unwrap(), Some(value(number))));
    idle(SETTLE);
    assert!(stored_bytes(&world) <= 3 * SEGMENT_BYTES, "{}", stored_bytes(&world));
    assert!(
        world
            .state()
            .disk
            .history
            .iter()
            .all(|(_, path)| path.extension().is_none_or(|it| it != "pack"))
    );
}

#[test]
fn an_old_entry_pins_no_space_behind_it() {
    let (world, store) = start();
    let list = filled(&store, 500);
    let ids = list.iter().unwrap().map(|entry| entry.unwrap().0).collect::<Vec<_>>();
    // The second round's garbage lies in what the first has packed.
    for (kept_one_in, limit_bytes) in [(4, 450_000), (100, 8 * SEGMENT_BYTES)] {
        let removed = ids.iter().enumerate().filter(|(number, _)| number % kept_one_in != 0);
        removed.for_each(|(_, &id)| _ = list.remove(id).unwrap());
        idle(SETTLE);
        assert!(stored_bytes(&world) <= limit_bytes, "{}", stored_bytes(&world));
        assert_eq!(values(&list), Vec::from_iter((0..500).step_by(kept_one_in).map(value)));
    }
}

#[test]
fn overwritten_and_removed_values_go_and_stay_gone() {
    let (world, store) = start();
    let map = store.map::<usize, Vec<u8>>("map").unwrap();
    map.extend((0..50).map(|key| (key, value(key)))).unwrap();
    (5..50).for_each(|key| assert!(map.remove(&key).unwrap()));
    (0..500).for_each(|number| assert!(!map.insert(&4, &value(number)).unwrap()));
    idle(SETTLE);
    assert!(stored_bytes(&world) <= 8 * SEGMENT_BYTES, "{}", stored_bytes(&world));

    crash(&world, Crash::PowerCut);
    let map = open(&world, 1).unwrap().map::<usize, Vec<u8>>("map").unwrap();
    let found = Vec::from_iter((0..50).filter_map(|key| map.get(&key).unwrap()));
    assert_eq!(found, [0, 1, 2, 3, 499].map(value));
}

#[test]
fn an_iterator_and_an_open_transaction_keep_what_they_need() {
    let (world, store) = start();
    let (list, txn) = (filled(&store, 600), store.begin().unwrap());
    let entries = list.iter().unwrap();
    list.enlist(&txn).push_back(&value(1)).unwrap();
    list.extend((0..2000).map(value)).unwrap();
    while list.pop_front().unwrap().is_some() {}
    idle(SETTLE);
    assert!(stored_bytes(&world) < 1_500_000, "{}", stored_bytes(&world));

    assert!(entries.map(|entry| entry.unwrap().1).eq((0..600).map(value)));
    txn.commit().unwrap();
    idle(SETTLE);
    assert!(stored_bytes(&world) <= 8 * SEGMENT_BYTES, "{}", stored_bytes(&world));
    assert_eq!(values(&list), [value(1)]);
}

#[test]
fn a_dropped_container_takes_its_files_and_its_transactions_with_it() {
    let (world, store) = start();
    let (list, other) = (filled(&store, 100), store.list::<u8>("other").unwrap());
    let txn = store.begin().unwrap();
    list.enlist(&txn).push_back(&value(0)).unwrap();
    other.enlist(&txn).push_back(&0).unwrap();
    assert!(store.drop_container("list").unwrap() && !store.drop_container("list").unwrap());
    assert!(matches!((list.len(), txn.commit()), (Err(Error::Dropped), Err(Error::Dropped))));
    assert_eq!(other.len().unwrap(), 0);
    assert!(close(store) && stored_bytes(&world) <= SEGMENT_BYTES);

    let store = open(&world, 1).unwrap();
    assert_eq!(store.map::<u8, u8>("list").and_then(|it| it.len()).unwrap(), 0);
}

#[test]
fn a_full_disk_refuses_pushes_and_pops_make_room() {
    let (world, store) = start();
    let list = filled(&store, 0).with_durability(Durability::Synced);
    world.state().disk.capacity_bytes = Some(3 << 19);
    idle(SETTLE);
    let pushes = (0..).map(|number| list.push_back(&value(number)).map(drop));
    let (pushed, refusal): (usize, Result<()>) =
        pushes.enumerate().find(|(_, it)| it.is_err()).unwrap();
    assert!(matches!(refusal, Err(Error::DiskFull)) && pushed > 100, "{pushed} {refusal:?}");
    (0..pushed).for_each(|number| assert_eq!(list.pop_front().unwrap(), Some(value(number))));
    idle(SETTLE);
    list.push_back(&value(0)).unwrap();
}
