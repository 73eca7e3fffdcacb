//! The contract of [`ObjectOp`], on each kind of bucket.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread;

use super::perform;
use crate::base::cpus;
use crate::io::bucket::{self, Address};
use crate::io::sim::World;
use crate::io::*;

fn object(io: &mut dyn Io, key: &str, op: ObjectOp) -> io::Result<Output> {
    perform(io, Op::Object(key.into(), op, None)).result
}

fn get(io: &mut dyn Io, key: &str) -> Result<(Vec<u8>, Version), ErrorKind> {
    match object(io, key, ObjectOp::Get).map_err(|error| error.kind())? {
        Output::Object(bytes, version) => Ok((bytes, version)),
        other => panic!("{other:?}"),
    }
}

fn put(io: &mut dyn Io, key: &str, bytes: &[u8], condition: Condition) -> Result<(), ErrorKind> {
    let put = ObjectOp::Put { from: Slice::copy_of(bytes), condition };
    object(io, key, put).map(drop).map_err(|error| error.kind())
}

fn a_put_takes_effect_only_if_its_condition_holds(io: &mut dyn Io) {
    put(io, "a", b"one", Condition::Absent).unwrap();
    assert_eq!(put(io, "a", b"two", Condition::Absent), Err(CONDITION_FAILED));
    let (bytes, first) = get(io, "a").unwrap();
    assert_eq!(bytes, b"one");

    put(io, "a", b"two", Condition::Unchanged(first.clone())).unwrap();
    assert_eq!(put(io, "a", b"six", Condition::Unchanged(first)), Err(CONDITION_FAILED));
    assert_eq!(get(io, "a").unwrap().0, b"two");
    put(io, "a", b"ten", Condition::Always).unwrap();
    let (bytes, last) = get(io, "a").unwrap();
    assert_eq!(bytes, b"ten");

    object(io, "a", ObjectOp::Delete).unwrap();
    assert_eq!(put(io, "a", b"six", Condition::Unchanged(last)), Err(CONDITION_FAILED));
    assert_eq!(get(io, "a"), Err(ErrorKind::NotFound));
    let listing = object(io, "", ObjectOp::List { page: None });
    assert!(matches!(listing, Ok(Output::Listing(listing)) if listing.entries.is_empty()));
}

/// It shares nothing with another but the directory, as if it were another process's.
fn directory_driver(root: &Path) -> Box<dyn Io> {
    let (mut blocking_pool, _) = blocking_pool::channel();
    bucket::start(&Address::Directory(root.join("tier")), false, &mut blocking_pool).unwrap();
    let backend = Backend::choose(DriverChoice::Epoll, root, 1).unwrap();
    backend.driver(2, &cpus::allowed(), &Notifier::new().unwrap(), &blocking_pool, None).unwrap()
}

#[test]
fn the_simulators_bucket_keeps_the_contract() {
    a_put_takes_effect_only_if_its_condition_holds(&mut World::new(1).solo_driver());
}

#[test]
fn a_directory_keeps_the_contract() {
    let scratch = tempfile::tempdir().unwrap();
    a_put_takes_effect_only_if_its_condition_holds(&mut *directory_driver(scratch.path()));
}

#[test]
fn writers_that_share_a_directory_lose_no_conditional_put() {
    let scratch = tempfile::tempdir().unwrap();
    let io = &mut *directory_driver(scratch.path());
    put(io, "count", &[0], Condition::Absent).unwrap();
    let add_one = |io: &mut dyn Io| loop {
        let (count, version) = get(io, "count").unwrap();
        match put(io, "count", &[count[0] + 1], Condition::Unchanged(version)) {
            Err(CONDITION_FAILED) => {}
            outcome => return outcome.unwrap(),
        }
    };
    let root = scratch.path();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let mut io = directory_driver(root);
                (0..20).for_each(|_| add_one(&mut *io));
            });
        }
    });
    assert_eq!(get(io, "count").unwrap().0, [60]);
}
