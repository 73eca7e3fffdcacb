//! The embedded store on a real disk, with real threads and processes.

#[path = "common/filter.rs"]
pub mod filter;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::io::{BufRead, BufReader, ErrorKind};
use std::iter::FusedIterator;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use filter::{Without, without};
use keelmq::store::{
    Builder, Codec, CodecError, Durability, EntryId, Error, Kind, List, ListIter, MAX_KEY_BYTES,
    MAX_VALUE_BYTES, Map, MapIter, Raw, Store, Transaction,
};
use tempfile::TempDir;

fn open() -> (TempDir, Store) {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let store = Store::open(&directory).unwrap();
    (directory, store)
}

fn values(list: &List<u64>) -> Vec<u64> {
    list.iter().unwrap().map(|entry| entry.unwrap().1).collect()
}

#[test]
fn buffered_writes_survive_a_close_or_a_drop_and_any_number_of_shards() {
    let (directory, store) = open();
    let list = store.list::<u64>("list").unwrap().with_durability(Durability::Buffered);
    list.extend(0..100_000).unwrap();
    store.clone().close().unwrap();
    assert!(matches!((list.len(), store.begin()), (Err(Error::Closed), Err(Error::Closed))));

    let cpus = nix::sched::sched_getaffinity(nix::unistd::Pid::this()).unwrap();
    let cpus = (0..1024).filter(|&cpu| cpus.is_set(cpu) == Ok(true)).take(2);
    let list = Store::builder().cpus(cpus).open(&directory).unwrap().list::<u64>("list").unwrap();
    list.with_durability(Durability::Buffered).push_back(&100_000).unwrap();
    drop(list);

    let list = Store::open(&directory).unwrap().list("list").unwrap();
    assert_eq!(values(&list), Vec::from_iter(0..=100_000));
}

#[test]
fn containers_are_listed_under_any_name_and_keep_their_kind() {
    let (directory, store) = open();
    let longest = "é".repeat(127);
    store.map::<(), ()>("../a b\0#list:").unwrap().insert(&(), &()).unwrap();
    store.list::<()>(&longest).unwrap().push_back(&()).unwrap();
    for name in ["", &"x".repeat(256)] {
        assert!(matches!(store.list::<()>(name), Err(Error::InvalidName)));
    }
    store.close().unwrap();

    let store = Store::open(&directory).unwrap();
    let names = [("../a b\0#list:".to_string(), Kind::Map), (longest.clone(), Kind::List)];
    assert_eq!(store.containers().unwrap(), names);
    assert!(matches!(
        store.list::<()>(&names[0].0),
        Err(Error::WrongKind { actual: Kind::Map, .. })
    ));
    assert!(matches!(
        store.map::<(), ()>(&longest),
        Err(Error::WrongKind { actual: Kind::List, .. })
    ));
    assert_eq!(store.map::<(), ()>(&names[0].0).unwrap().get(&()).unwrap(), Some(()));
    assert_eq!(store.list::<()>(&longest).unwrap().pop_front().unwrap(), Some(()));
}

#[test]
fn a_value_that_does_not_decode_stays_until_it_is_removed() {
    let (_directory, store) = open();
    let (raw, list) = (store.list_with("list", Raw).unwrap(), store.list::<u64>("list").unwrap());
    let bad = raw.push_back(&vec![1, 2, 3]).unwrap();
    list.push_back(&7).unwrap();
    for _ in 0..2 {
        assert!(matches!(list.pop_front(), Err(Error::Decode { entry, .. }) if entry == Some(bad)));
    }
    assert_eq!(Vec::from_iter(list.iter().unwrap().map(|it| it.is_ok())), [false, true]);
    assert_eq!(raw.get(bad).unwrap(), Some(vec![1, 2, 3]));
    assert!(list.remove(bad).unwrap());
    assert_eq!(list.pop_front().unwrap(), Some(7));

    store.map::<u8, String>("map").unwrap().insert(&0, &"text".into()).unwrap();
    let map = store.map::<u8, bool>("map").unwrap();
    assert!(matches!(map.get(&0), Err(Error::Decode { entry: None, .. })));
    assert!(map.contains_key(&0).unwrap());
}

#[test]
fn a_codec_that_panics_loses_nothing() {
    struct Panics;
    impl Codec<u64> for Panics {
        fn encode(&self, _: &u64, _: &mut Vec<u8>) -> Result<(), CodecError> {
            Err("no".into())
        }
        fn decode(&self, _: &[u8]) -> Result<u64, CodecError> {
            panic!("no")
        }
    }
    let (_directory, store) = open();
    let (list, panics) =
        (store.list::<u64>("list").unwrap(), store.list_with("list", Panics).unwrap());
    list.push_back(&1).unwrap();
    assert!(matches!(panics.push_back(&2), Err(Error::Encode(_))));
    assert!(thread::spawn(move || panics.pop_front()).join().is_err());
    assert_eq!([list.pop_front().unwrap(), list.pop_front().unwrap()], [Some(1), None]);
}

#[test]
fn the_largest_key_and_value_fit_and_one_byte_more_is_refused() {
    let (directory, store) = open();
    let (list, map) =
        (store.list_with("list", Raw).unwrap(), store.map_with("map", Raw, Raw).unwrap());
    let [key, long_key, value, long_value] =
        [MAX_KEY_BYTES, MAX_KEY_BYTES + 1, MAX_VALUE_BYTES, MAX_VALUE_BYTES + 1]
            .map(|it| vec![7; it]);
    map.insert(&key, &value).unwrap();
    for refused in [
        list.extend([&value, &key, &long_value, &key]),
        map.insert(&long_key, &value).map(drop),
        map.insert(&key, &long_value).map(drop),
    ] {
        assert!(
            matches!(refused, Err(Error::TooLarge { bytes, limit_bytes, .. }) if bytes == limit_bytes + 1)
        );
    }
    store.close().unwrap();

    let store = Store::builder().memory(24 << 20).open(&directory).unwrap();
    let list = store.list_with("list", Raw).unwrap();
    assert!(list.iter().unwrap().map(|it| it.unwrap().1).eq([value.clone(), key.clone()]));
    assert!(store.map_with("map", Raw, Raw).unwrap().get(&key).unwrap() == Some(value));
}

#[test]
fn settings_that_cannot_be_met_are_refused_by_name() {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for (builder, cause) in [
        (Store::builder().memory(1 << 20), "at least 24"),
        (Store::builder().memory(usize::MAX), "at most"),
        (Store::builder().cpus([]), "choose CPUs"),
        (Store::builder().cpus([100_000]), "choose CPUs"),
    ] {
        assert!(
            matches!(builder.open(&directory), Err(Error::Setup(it)) if it.to_string().contains(cause)),
            "{cause}"
        );
    }
}

#[test]
fn a_directory_that_cannot_be_made_gives_the_operating_systems_reason() {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let opened = Store::open(file.path().join("store"));
    assert!(matches!(opened, Err(Error::Storage(it)) if it.kind() == ErrorKind::NotADirectory));
}

/// These follow from private fields, and losing one would break callers.
#[test]
fn the_public_types_and_futures_keep_their_traits() {
    fn is_shared<T: Debug + Send + Sync + Unpin + 'static>() {}
    fn is_fused<T: FusedIterator>() {}
    fn is_an_error<T: std::error::Error>() {}
    fn is_sent(_: impl Future + Send) {}
    type Local = std::rc::Rc<u8>;
    is_shared::<(Store, Builder, Transaction, Error, EntryId, Kind, Durability)>();
    is_shared::<(List<Local>, Map<Local, Local>, ListIter<Local>, MapIter<Local, Local>)>();
    is_fused::<ListIter<u8>>();
    is_fused::<MapIter<u8, u8>>();
    is_an_error::<Error>();
    let _ = |store: Store, list: List<u8>, map: Map<u8, u8>| {
        is_sent(store.sync_async());
        is_sent(list.pop_front_timeout_async(Duration::ZERO));
        is_sent(map.insert_async(&0, &0));
    };
}

#[test]
fn a_handle_serves_only_an_open_transaction_of_its_own_store() {
    let ((_one, store), (_other, other)) = (open(), open());
    let (list, txn, foreign) =
        (store.list::<u64>("list").unwrap(), store.begin().unwrap(), other.begin().unwrap());
    let enlisted = list.enlist(&txn);
    txn.commit().unwrap();
    for handle in [enlisted, list.enlist(&foreign)] {
        assert!(matches!(handle.push_back(&1), Err(Error::TransactionNotOpen)));
    }
    assert!(list.is_empty().unwrap());
}

#[test]
fn a_live_set_that_is_damaged_or_missing_with_its_copy_is_named_and_nothing_is_lost() {
    let (directory, store) = open();
    store.list::<u64>("list").unwrap().push_back(&1).unwrap();
    store.close().unwrap();
    let log = fs::read_dir(directory.path().join("logs")).unwrap().next().unwrap().unwrap();
    let (live_set, store) = (log.path().join("roster"), Store::open(&directory).unwrap());
    let (whole, copy) = (fs::read(&live_set).unwrap(), live_set.with_extension("copy"));
    let damages: [fn(&Path); 3] = [
        |it| fs::write(it, [7; 4096]).unwrap(),
        |it| fs::write(it, []).unwrap(),
        |it| fs::remove_file(it).unwrap(),
    ];
    for damage in damages {
        damage(&live_set);
        damage(&copy);
        assert!(
            matches!(store.list::<u64>("list"), Err(Error::Storage(it)) if it.to_string().contains("roster"))
        );
    }
    fs::write(&copy, &whole).unwrap();
    assert_eq!(values(&store.list("list").unwrap()), [1]);
    assert_eq!(fs::read(&live_set).unwrap(), whole, "it is made again from its copy");
}

#[test]
fn poppers_never_share_an_entry_and_keep_each_pushers_order() {
    let (_directory, store) = open();
    let list = &store.list::<Option<(u8, u32)>>("list").unwrap();
    let pop = || list.pop_front_timeout(Duration::MAX).unwrap().unwrap();
    let popped = thread::scope(|scope| {
        let poppers = [(); 8].map(|()| scope.spawn(|| Vec::from_iter(std::iter::from_fn(pop))));
        let push =
            |pusher| (0..200).for_each(|it| _ = list.push_back(&Some((pusher, it))).unwrap());
        thread::scope(|scope| (0..4).for_each(|it| _ = scope.spawn(move || push(it))));
        list.extend([None; 8]).unwrap();
        poppers.map(|it| it.join().unwrap())
    });
    for (own, pusher) in popped.iter().flat_map(|own| (0..4).map(move |pusher| (own, pusher))) {
        assert!(own.iter().filter(|it| it.0 == pusher).is_sorted());
    }
    assert_eq!((popped.concat().len(), BTreeSet::from_iter(popped.concat()).len()), (800, 800));
}

#[test]
fn a_key_that_is_always_there_is_always_found_and_no_update_is_lost() {
    let (_directory, store) = open();
    let map = store.map::<u8, u64>("map").unwrap();
    map.insert(&0, &0).unwrap();
    let increment = || {
        let txn = store.begin()?;
        let map = map.enlist(&txn);
        map.insert(&0, &(map.get(&0)?.unwrap() + 1))?;
        txn.commit()
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            let done =
                std::iter::repeat_with(increment).filter(|it| !matches!(it, Err(Error::Conflict)));
            scope.spawn(|| done.take(100).for_each(Result::unwrap));
        }
        let mut last = 0;
        while last < 400 {
            let now = map.get(&0).unwrap().unwrap();
            assert!(std::mem::replace(&mut last, now) <= now);
        }
    });
    assert_eq!((map.get(&0).unwrap(), map.len().unwrap()), (Some(400), 1));
}

#[test]
fn writes_are_awaited_in_spawned_tasks_and_blocking_calls_work_there_too() {
    fn is_a_handle<T: Clone + Send + Sync>() {}
    is_a_handle::<(Store, List<std::rc::Rc<u8>>, Map<u8, u8>)>();
    async fn task(list: List<u64>, map: Map<u64, u64>, txn: Transaction) -> Result<u64, Error> {
        list.extend_async(0..3).await?;
        let id = list.push_back_async(&3).await?;
        list.remove_async(id).await?;
        let popped = list.enlist(&txn).pop_front_async().await?.unwrap();
        map.enlist(&txn).extend_async([(popped, 1), (7, 7)]).await?;
        txn.commit_async().await?;
        map.remove_async(&7).await?;
        (0..300).map(|_| map.get(&0).map(Option::unwrap)).sum()
    }
    let (_directory, store) = open();
    let (list, map) = (store.list("list").unwrap(), store.map("map").unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let spawned = runtime.spawn(task(list.clone(), map.clone(), store.begin().unwrap()));
    assert_eq!(runtime.block_on(spawned).unwrap().unwrap(), 300);
    assert_eq!((values(&list), map.len().unwrap()), (vec![1, 2], 1));
}

#[test]
fn a_store_works_without_io_uring_and_o_direct_and_moves_between_such_systems() {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let systems: [&[Without]; 4] =
        [&[Without::IoUring], &[Without::IoUring, Without::DirectIo], &[Without::DirectIo], &[]];
    for (round, taken) in (0..).zip(systems) {
        without(taken, || {
            let store = Store::open(&directory).unwrap();
            let list = store.list::<u64>("list").unwrap();
            list.extend(round * 1000..(round + 1) * 1000).unwrap();
            assert!(values(&list).into_iter().eq(0..(round + 1) * 1000));
            store.close().unwrap();
        });
    }
}

/// Moves numbers from a list to a map, and prints each once that is committed.
fn move_until_killed(directory: PathBuf) -> ! {
    let store = Store::open(directory).unwrap();
    let (list, map) = (store.list::<u64>("list").unwrap(), store.map::<u64, ()>("map").unwrap());
    loop {
        let txn = store.begin().unwrap();
        let number = list.enlist(&txn).pop_front().unwrap().unwrap();
        assert!(map.enlist(&txn).insert(&number, &()).unwrap());
        txn.commit().unwrap();
        println!("moved {number}");
    }
}

#[test]
fn a_second_process_is_refused_and_a_killed_one_loses_no_commit() {
    const NAME: &str = "a_second_process_is_refused_and_a_killed_one_loses_no_commit";
    if let Some(directory) = env::var_os(NAME) {
        move_until_killed(directory.into());
    }
    let (directory, store) = open();
    store.list::<u64>("list").unwrap().extend(0..1_000_000).unwrap();
    store.close().unwrap();
    for round in 0..5 {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([NAME, "--nocapture"]).env(NAME, directory.path()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut moved =
            lines.filter_map(|it| it.unwrap().split_once("moved ")?.1.parse::<usize>().ok());
        let first = moved.nth(20).unwrap();
        let second = (round == 0).then(|| Store::open(&directory));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(second.is_none_or(|it| matches!(it, Err(Error::Locked(_)))));

        let (last, store) = (moved.last().unwrap_or(first), Store::open(&directory).unwrap());
        let (list, map) =
            (store.list::<u64>("list").unwrap(), store.map::<u64, ()>("map").unwrap());
        let count = map.len().unwrap();
        assert!((last + 1..=last + 2).contains(&count), "{count} after {last}");
        assert_eq!(
            (list.front().unwrap(), list.len().unwrap()),
            (Some(count as u64), 1_000_000 - count)
        );
        assert!((0..count as u64).all(|it| map.contains_key(&it).unwrap()));
    }
}
