//! Errors that pass leave nothing behind: no failed log, no wrong answer, and no record at risk.

use std::time::Duration;

use kafka_protocol::messages::{DeleteTopicsRequest, ProduceRequest};

use super::broker::{Broker, layout, new_world, tiny_limits};
use super::client::{Client, STORAGE_ERROR, produce_request, produced, seek_request, start};
use crate::base::limits::Limits;
use crate::io::sim::{Crash, IoFault, Syncfs, World};
use crate::storage::recovery::Finding;

fn records(world: &World) -> usize {
    let mut broker = Broker::start(world, 1, tiny_limits()).unwrap();
    assert_eq!(broker.findings, []);
    Client::connect(world).read_all(&mut broker, "0", 0).unwrap().records.len()
}

fn start_without_checkpoints(world: &World) -> Broker {
    let fails = |verb: &str, path: &std::path::Path| {
        verb == "read" && path.extension().is_some_and(|it| it == "checkpoint")
    };
    world.state().disk.failing = Some(Box::new(fails));
    let broker = Broker::start(world, 1, tiny_limits()).unwrap();
    world.state().disk.failing = None;
    broker
}

#[test]
fn a_commit_waits_for_a_descriptor_and_its_new_file_still_gets_a_durable_name() {
    for seed in 0..40 {
        let world = new_world(seed);
        let (mut broker, client) =
            (Broker::start(&world, 1, tiny_limits()).unwrap(), Client::connect(&world));
        assert_eq!(client.create(&mut broker, "0", 1, &[]), Some(0));
        world.state().faults.io_fault = Some((IoFault::NoDescriptors, 2));
        client.send(&produce_request("0", 0, -1, &[vec![1; 20_000]], None));
        assert_eq!(produced(&client.reply::<ProduceRequest>(&mut broker).unwrap()), Ok(0));
        world.state().faults.io_fault = None;
        world.crash(Crash::PowerCut);
        assert_eq!(records(&world), 1, "seed {seed}");
    }
}

#[test]
fn a_log_that_cannot_be_read_does_not_say_where_it_starts() {
    let (world, mut broker, _) = start(tiny_limits(), 1);
    assert!(broker.idle(Duration::from_secs(1)) && broker.stop());
    world.crash(Crash::Kill);
    world.state().disk.failing =
        Some(Box::new(|verb, path| verb == "read" && path.starts_with(layout().logs())));
    let mut broker = Broker::start(&world, 1, tiny_limits()).unwrap();
    let response = Client::connect(&world).call(&mut broker, &seek_request("0", 0, -2)).unwrap();
    assert_eq!(response.topics[0].partitions[0].error_code, STORAGE_ERROR);
}

#[test]
fn a_log_that_misses_a_recovery_keeps_its_journaled_records_through_a_cut_in_the_next() {
    for step in 0..400 {
        let world = new_world(step);
        let (mut broker, client) =
            (Broker::start(&world, 1, tiny_limits()).unwrap(), Client::connect(&world));
        assert_eq!(client.create(&mut broker, "0", 1, &[]), Some(0));
        assert_eq!(client.produce(&mut broker, "0", &[1; 3500]), Ok(0));
        world.crash(Crash::Kill);
        assert!(matches!(
            start_without_checkpoints(&world).findings[..],
            [Finding::Unreadable { .. }]
        ));
        world.crash(Crash::Kill);

        let stop_at = world.state().disk_steps + step / 5;
        world.state().stop_at = Some(stop_at);
        drop(Broker::start(&world, 1, tiny_limits()));
        world.crash(Crash::PowerCut);
        assert_eq!(records(&world), 1, "step {step}");
    }
}

#[test]
fn an_async_log_gives_no_offset_twice_if_its_newer_checkpoint_cannot_be_read() {
    for unreadable in ["0.checkpoint", "1.checkpoint"] {
        let (world, mut broker, client) = start(tiny_limits(), 0);
        assert_eq!(client.create(&mut broker, "0", 1, &[("flush.mode", "async")]), Some(0));
        assert!(broker.stop());
        let produce = || {
            world.crash(Crash::Kill);
            let mut broker = Broker::start(&world, 1, tiny_limits()).unwrap();
            Client::connect(&world).produce(&mut broker, "0", b"only in memory").unwrap()
        };
        let first = produce();
        world.state().disk.failing =
            Some(Box::new(move |verb, path| verb == "read" && path.ends_with(unreadable)));
        assert!(produce() > first, "{unreadable}");
    }
}

#[test]
fn another_programs_write_error_fails_no_log() {
    let (world, mut broker, client) = start(Limits { single_syncs: 1, ..tiny_limits() }, 4);
    world.state().disk.syncfs = Syncfs::ReportsOthersErrors;
    for offset in 0..3 {
        for topic in 0..4 {
            assert_eq!(client.produce(&mut broker, &topic.to_string(), &[1; 5000]), Ok(offset));
        }
        assert!(broker.idle(Duration::from_secs(2)));
    }
    assert!(broker.stop() && broker.is_healthy());
}

#[test]
fn the_journal_is_recycled_again_once_every_failed_log_is_deleted() {
    let (world, mut broker, client) = start(tiny_limits(), 3);
    let uses_journal = |broker: &mut Broker| {
        (0..100).for_each(|_| _ = client.produce(broker, "0", &[1; 1000]).unwrap());
        world.state().disk.history.clear();
        (0..10).for_each(|_| _ = client.produce(broker, "0", &[1; 1000]).unwrap());
        world.state().disk.history.iter().any(|(_, path)| path.ends_with("0.journal"))
    };
    world.state().disk.failing = Some(Box::new(|verb, path| {
        verb == "write" && path.extension().is_some_and(|it| it == "segment")
    }));
    for topic in ["1", "2"] {
        assert_eq!(client.produce(&mut broker, topic, b"only in the journal"), Ok(0));
        assert_eq!(client.produce(&mut broker, topic, &[1; 20_000]), Err(STORAGE_ERROR));
    }
    world.state().disk.failing = None;
    for topic in ["2", "1"] {
        assert!(!uses_journal(&mut broker) && !broker.is_healthy());
        client.send_delete(topic);
        let reply = client.reply::<DeleteTopicsRequest>(&mut broker).unwrap();
        assert_eq!(reply.responses[0].error_code, 0);
    }
    assert!(uses_journal(&mut broker) && broker.is_healthy());
    world.crash(Crash::PowerCut);
    assert_eq!(records(&world), 330);
}
