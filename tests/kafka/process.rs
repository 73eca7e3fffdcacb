//! `keelmq serve` as a process: starting, refusing to start, and stopping.

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use crate::WIDE;
use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::{Broker, Options, Stop, run_to_exit, temp_dir};

#[track_caller]
fn assert_refuses_to_start(data_dir: &Path, listen: &str, culprit: &str) {
    let (status, stderr) = run_to_exit(&mut Options::default().command(data_dir, listen));
    assert_eq!((status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
    assert!(stderr.contains(culprit), "{stderr:?} does not name {culprit}");
}

#[test]
fn start_up_logs_what_it_chose() {
    let mut broker = Broker::spawn(Options::default());
    broker.stop(Stop::Terminate);
    // The directory's path may contain any of the words by chance.
    let log = broker.log().replace(broker.data_dir().to_str().unwrap(), "").to_lowercase();
    assert!(log.contains("uring") || log.contains("epoll"), "no driver in {log}");
    for choice in ["cpu", "direct", "memory"] {
        assert!(log.contains(choice), "no {choice} in {log}");
    }
}

#[test]
fn a_second_broker_on_a_directory_is_refused_and_the_first_goes_on() {
    let broker = Broker::spawn(Options::default());
    let topic = broker.topic(1);
    let mut client = broker.connect();
    client.append(&topic, 0, &Batch::of(1));
    assert_refuses_to_start(broker.data_dir(), "127.0.0.1:0", broker.data_dir().to_str().unwrap());
    client.append(&topic, 0, &Batch::of(1));
    assert_eq!(client.read_all(&topic, 0).len(), 2);
}

#[test]
fn a_port_in_use_is_reported_in_one_line() {
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupant.local_addr().unwrap().to_string();
    assert_refuses_to_start(temp_dir().path(), &address, &address);
}

#[test]
fn an_unwritable_directory_is_reported_in_one_line() {
    // Permissions do not stop root, but nobody can make a directory below a file.
    let parent = temp_dir();
    let file = parent.path().join("file");
    fs::write(&file, "").unwrap();
    assert_refuses_to_start(&file.join("data"), "127.0.0.1:0", file.to_str().unwrap());
}

#[test]
fn sigterm_flushes_every_topic_and_leaves_no_gap() {
    let mut broker = Broker::spawn(Options::default());
    let lazy = [("flush.mode", "async"), ("flush.ms", "10000")];
    let topics = [broker.topic(WIDE), broker.create_topic("lazy", WIDE, &lazy)];
    let batch = Batch::of(3);
    let mut client = broker.connect();
    for topic in &topics {
        let request = produce_request(topic, (0..WIDE).map(|p| (p, batch.encode())));
        client.call(PRODUCE, &request.with_acks(1));
    }

    broker.restart(Stop::Terminate);
    let mut client = broker.connect();
    let expected: Vec<_> = (0..).zip(batch.records.clone()).collect();
    for (topic, partition) in topics.iter().flat_map(|topic| (0..WIDE).map(move |p| (topic, p))) {
        assert_eq!(client.read_all(topic, partition), expected);
        assert_eq!(client.append(topic, partition, &batch), 3);
    }
}

#[test]
fn sigterm_does_not_wait_for_idle_stalled_or_polling_clients() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.topic(1);
    let [mut idle, mut stalled, mut polling] = [(); 3].map(|()| broker.connect());
    stalled.write(&[0, 0, 1, 0, 0]).unwrap();
    polling.send(FETCH, &long_poll(fetch_request(&topic, [(0, 0)])));
    assert!(polling.is_quiet());
    broker.stop(Stop::Terminate);
    assert!(idle.closes());
}
