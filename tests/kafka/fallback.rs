//! A broker where io_uring is blocked, or where the file system refuses `O_DIRECT`.

use std::fs;

use crate::WIDE;
use crate::common::batch::{Batch, Record};
use crate::common::filter::{Without, has_io_uring, without};
use crate::common::{Broker, Options, Stop, run_to_exit, temp_dir};
use crate::crash::kill_under_load;

const AUTO: &[&str] = &["--io", "auto"];

fn options(flags: &'static [&'static str]) -> Options {
    Options { flags, ..Options::default() }
}

/// Writes to every shard, reads it from disk after a restart, and returns the last log.
fn carry_records(options: Options) -> String {
    let mut broker = Broker::spawn(options);
    let topic = broker.topic(WIDE);
    let batches = [Batch::of(3), Batch::new([Record::new(vec![7; 300_000])])];
    let (partitions, mut client) = ([0, 10, 20], broker.connect());
    for (partition, batch) in partitions.iter().flat_map(|&p| batches.iter().map(move |b| (p, b))) {
        client.append(&topic, partition, batch);
    }
    broker.restart(Stop::Terminate);
    let expected: Vec<_> = (0..).zip(batches.iter().flat_map(|it| it.records.clone())).collect();
    for partition in partitions {
        assert!(broker.connect().read_all(&topic, partition) == expected);
    }
    broker.stop(Stop::Terminate);
    let mut names = fs::read_dir(broker.data_dir()).unwrap().map(|it| it.unwrap().file_name());
    assert!(!names.any(|name| name.to_string_lossy().contains("probe")));
    broker.log()
}

fn warnings(log: &str) -> Vec<&str> {
    log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR")).collect()
}

/// On a kernel that is too old, that is rightly named instead.
fn assert_blames_the_filter(line: &str) {
    let names_filter = line.contains("a seccomp filter") && line.contains("allow io_uring_setup");
    assert!(names_filter || (line.contains("is too old") && !has_io_uring()), "{line}");
}

#[test]
fn where_io_uring_is_allowed_it_is_used_without_a_word() {
    if has_io_uring() {
        let log = carry_records(options(AUTO));
        assert!(log.contains("io_uring, direct I/O") && warnings(&log).is_empty(), "{log}");
    }
}

#[test]
fn where_io_uring_is_blocked_one_line_says_why_and_epoll_serves() {
    let log = without(&[Without::IoUring], || carry_records(options(AUTO)));
    let [warning] = warnings(&log)[..] else { panic!("{log}") };
    assert_blames_the_filter(warning);
    assert!(log.contains("epoll, direct I/O"), "{log}");
}

#[test]
fn a_broker_that_must_have_io_uring_fails_with_the_same_diagnosis() {
    let directory = temp_dir();
    let mut command = options(&["--io", "uring"]).command(directory.path(), "127.0.0.1:0");
    let (status, stderr) = without(&[Without::IoUring], || run_to_exit(&mut command));
    assert_eq!((status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
    assert_blames_the_filter(&stderr);
}

#[test]
fn where_o_direct_is_refused_one_line_says_so_and_epoll_by_choice_needs_none() {
    let log = without(&[Without::DirectIo], || carry_records(options(&["--io", "epoll"])));
    let [warning] = warnings(&log)[..] else { panic!("{log}") };
    assert!(warning.contains("refuses O_DIRECT") && log.contains("epoll, buffered I/O"), "{log}");
}

#[test]
fn kill_9_on_epoll_loses_nothing_acknowledged() {
    without(&[Without::IoUring], || kill_under_load(AUTO, &[1, 3]));
}

#[test]
fn kill_9_with_buffered_io_loses_nothing_acknowledged() {
    without(&[Without::DirectIo], || kill_under_load(AUTO, &[2]));
}
