//! What the broker spends: syncs, reads, descriptors and memory.

use std::time::Duration;

use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::broker::{Broker, layout, new_world, tiny_limits};
use super::client::{Client, fetch_request, fetched, produce_request, produced, start};
use crate::base::limits::Limits;
use crate::base::units::{KIB, MIB};
use crate::io::sim::{Crash, World};

fn count(world: &World, verb: &str) -> usize {
    world.state().disk.history.iter().filter(|(done, _)| *done == verb).count()
}

/// One request with a record for each of the first `topics` topics.
fn to_all(topics: usize, bytes: usize) -> ProduceRequest {
    let one = |topic: usize| {
        produce_request(&topic.to_string(), 0, -1, &[vec![7; bytes]], None).topic_data
    };
    ProduceRequest::default().with_acks(-1).with_topic_data((0..topics).flat_map(one).collect())
}

#[test]
fn a_hundred_topics_share_one_sync_and_their_checkpoint_a_few() {
    let (world, mut broker, client) = start(Limits::new(256 * MIB, 4096), 100);
    // The first checkpoints make each log's files.
    for _ in 0..3 {
        world.state().disk.history.clear();
        client.call(&mut broker, &to_all(100, 5000)).unwrap();
        assert_eq!((count(&world, "write"), count(&world, "sync")), (1, 1));
        broker.idle(Duration::from_secs(2));
    }
    assert!(
        count(&world, "write") > 200 && count(&world, "sync") < 10,
        "{}",
        count(&world, "sync")
    );
}

#[test]
fn bulk_data_is_written_once_and_consumers_at_the_tail_read_no_disk() {
    let (world, mut broker, client) = start(tiny_limits(), 1);
    for offset in 0..50 {
        assert_eq!(client.produce(&mut broker, "0", &[offset as u8; 20_000]), Ok(offset));
        let behind = 0.max(offset - 5);
        assert_eq!(
            client.fetch(&mut broker, "0", 0, behind).unwrap().records[0].1[0],
            behind as u8
        );
    }
    assert_eq!(count(&world, "read"), 0);
    let history = &world.state().disk.history;
    let journal_writes =
        history.iter().filter(|(verb, path)| *verb == "write" && path.ends_with("0.journal"));
    assert!(journal_writes.count() < 10, "only checkpoints write to the journal");
}

#[test]
fn a_reader_of_old_data_finds_its_next_pages_loaded() {
    let (world, mut broker, client) = start(tiny_limits(), 1);
    (0..300).for_each(|_| _ = client.produce(&mut broker, "0", &[1; 10_000]).unwrap());
    assert!(broker.stop());
    world.crash(Crash::Kill);
    let (mut broker, client) =
        (Broker::start(&world, 1, tiny_limits()).unwrap(), Client::connect(&world));
    let mut offset = 0;
    for _ in 0..4 {
        offset = client.fetch(&mut broker, "0", 0, offset).unwrap().next;
        broker.idle(Duration::from_millis(10));
    }
    world.state().disk.failing = Some(Box::new(|verb, _| verb == "read"));
    assert!(!client.fetch(&mut broker, "0", 0, offset).unwrap().records.is_empty());
    assert!(client.fetch(&mut broker, "0", 0, 200).unwrap().records.is_empty(), "it was on disk");
}

#[test]
fn many_topics_make_progress_on_few_pages_and_files_and_hold_none_when_idle() {
    let (world, mut broker, client) = start(tiny_limits(), 60);
    for round in 0..10 {
        let response = client.call(&mut broker, &to_all(60, 1500)).unwrap();
        assert!(
            response
                .responses
                .iter()
                .all(|topic| topic.partition_responses[0].base_offset == round)
        );
        // Beside the logs' files there is the journal, and some are about to be closed.
        assert!(world.state().disk.open_files() <= 2 * tiny_limits().open_files);
    }
    assert_eq!(client.read_all(&mut broker, "59", 0).unwrap().records.len(), 10);
    broker.idle(Duration::from_secs(70));
    assert_eq!(world.state().disk.open_files(), 1);
    let steps = world.state().disk_steps;
    broker.idle(Duration::from_secs(300));
    assert_eq!(world.state().disk_steps, steps, "an idle broker leaves the disk alone");
}

#[test]
fn reserved_space_is_given_back_when_a_log_is_idle() {
    let (world, mut broker, client) = start(Limits::new(64 * MIB, 1024), 1);
    (0..4).for_each(|_| _ = client.produce(&mut broker, "0", &[1; 500 * KIB]).unwrap());
    let segment_bytes = || {
        let (disk, mut size) = (&mut world.state().disk, 0);
        let path =
            disk.files().into_iter().find(|path| path.ends_with("0000000000.segment")).unwrap();
        disk.edit(&path, |bytes| size = bytes.len());
        size
    };
    assert!(segment_bytes() > 2400 * KIB);
    broker.idle(Duration::from_secs(70));
    assert!(segment_bytes() < 2100 * KIB);
}

#[test]
fn a_consumer_sees_a_record_only_once_it_is_synced() {
    let (world, mut broker, producer) = start(tiny_limits(), 1);
    let consumer = Client::connect(&world);
    for offset in 0..20 {
        consumer.send(&fetch_request("0", 0, offset).with_min_bytes(1).with_max_wait_ms(100_000));
        producer.send(&produce_request("0", 0, 1, &[vec![1]], None));
        world.state().disk.history.clear();
        let reply = fetched(&consumer.reply::<FetchRequest>(&mut broker).unwrap(), offset);
        assert_eq!(reply.records.len(), 1);
        assert!(count(&world, "sync") > 0);
    }
}

#[test]
fn an_offset_that_is_acknowledged_but_not_yet_visible_is_in_range() {
    let (world, mut broker, producer) = start(tiny_limits(), 1);
    let consumer = Client::connect(&world);
    for offset in 0..200 {
        producer.call(&mut broker, &produce_request("0", 0, 1, &[vec![1]], None)).unwrap();
        let poll = fetch_request("0", 0, offset + 1).with_min_bytes(1).with_max_wait_ms(1);
        let reply = fetched(&consumer.call(&mut broker, &poll).unwrap(), offset + 1);
        assert_eq!((reply.error, reply.end), (0, offset + 1));
    }
}

#[test]
fn an_async_topic_holds_back_its_acks_while_the_disk_is_behind() {
    let (world, mut broker, client) = start(tiny_limits(), 0);
    let settings = [("flush.mode", "async"), ("flush.ms", "400")];
    assert_eq!(client.create(&mut broker, "t", 1, &settings), Some(0));
    world.state().disk_is_busy = true;
    assert_eq!(client.produce(&mut broker, "t", b"x"), Ok(0));
    broker.idle(Duration::from_millis(400));
    client.send(&produce_request("t", 0, -1, &[vec![1]], None));
    broker.idle(Duration::from_millis(10));
    assert!(!client.has_reply());
    world.state().disk_is_busy = false;
    assert_eq!(produced(&client.reply::<ProduceRequest>(&mut broker).unwrap()), Ok(1));
}

#[test]
fn an_async_topic_is_synced_within_its_flush_time() {
    let (world, mut broker, client) = start(tiny_limits(), 0);
    assert_eq!(
        client.create(&mut broker, "t", 1, &[("flush.mode", "async"), ("flush.ms", "400")]),
        Some(0)
    );
    world.state().disk.history.clear();
    let deadline = world.state().now + Duration::from_millis(400);
    assert_eq!(client.produce(&mut broker, "t", b"x"), Ok(0));
    assert_eq!(count(&world, "write"), 0);
    assert!(broker.run_until(|_| count(&world, "sync") > 0) && world.state().now < deadline);
    world.crash(Crash::PowerCut);
    let (mut broker, client) =
        (Broker::start(&world, 1, tiny_limits()).unwrap(), Client::connect(&world));
    assert_eq!(client.read_all(&mut broker, "t", 0).unwrap().records, [(0, b"x".to_vec())]);
}

#[test]
fn a_produce_allocates_nothing_on_the_shards_once_they_are_warm() {
    // No checkpoint runs, no tail is parked and no file is begun, since those do allocate.
    let limits = Limits {
        journal_bytes: 64 * MIB,
        log_bytes: MIB,
        request_bytes: MIB,
        pool_bytes: 768 * KIB,
        tail_bytes: 512 * KIB,
        ..tiny_limits()
    };
    for (bytes, warm_up) in [(100, 6300), (10 * KIB, 2500)] {
        let world = new_world(1);
        let (mut broker, client) =
            (Broker::start(&world, 2, limits).unwrap(), Client::connect(&world));
        (0..2).for_each(|topic| {
            assert_eq!(client.create(&mut broker, &topic.to_string(), 1, &[]), Some(0))
        });
        let mut allocations_in = |requests| {
            broker.allocations = 0;
            (0..requests).for_each(|_| _ = client.call(&mut broker, &to_all(2, bytes)).unwrap());
            broker.allocations
        };
        assert!(allocations_in(warm_up) > 0);
        assert_eq!(allocations_in(1000), 0, "at {bytes} bytes");
    }
}

#[test]
fn a_restart_reads_no_more_for_a_larger_backlog() {
    let [small, large] = [300, 3000].map(|batches| {
        let (world, mut broker, client) = start(tiny_limits(), 1);
        (0..batches).for_each(|_| _ = client.produce(&mut broker, "0", &[1; 2000]).unwrap());
        world.crash(Crash::Kill);
        world.state().disk.bytes_read = 0;
        Broker::start(&world, 1, tiny_limits()).unwrap();
        world.state().disk.bytes_read
    });
    assert!(large <= small + 4 * tiny_limits().journal_bytes, "{small} and {large} bytes");
}

#[test]
fn an_idle_topic_takes_a_few_blocks_of_disk() {
    let (world, mut broker, client) = start(tiny_limits(), 20);
    client.call(&mut broker, &to_all(20, 1000)).unwrap();
    broker.idle(Duration::from_secs(70));
    assert!(world.state().disk.used_bytes(&layout().logs()) <= 20 * 12 * KIB);
}

#[test]
fn partitions_take_turns_in_a_reply_that_is_too_small_for_them_all() {
    let (_, mut broker, client) = start(tiny_limits(), 10);
    (0..4).for_each(|_| _ = client.call(&mut broker, &to_all(10, 10 * KIB)).unwrap());
    let topics = (0..10).flat_map(|topic| fetch_request(&topic.to_string(), 0, 0).topics);
    let (request, mut served) = (FetchRequest::default().with_topics(topics.collect()), [0; 10]);
    for _ in 0..30 {
        for (topic, served) in
            client.call(&mut broker, &request).unwrap().responses.iter().zip(&mut served)
        {
            *served += usize::from(!topic.partitions[0].records.as_ref().unwrap().is_empty());
        }
    }
    assert!(served.iter().all(|count| (2..=4).contains(count)), "{served:?}");
}

#[test]
fn a_session_costs_no_more_for_its_idle_partitions_and_needs_room() {
    let allocations = [10, 1000, 2000].map(|partitions| {
        let limits = Limits { call_bytes: 1500 * 256, ..Limits::new(64 * MIB, 1024) };
        let (world, mut broker, producer) = start(limits, 0);
        assert_eq!(producer.create(&mut broker, "t", partitions, &[]), Some(0));
        let mut sessions = [(); 2].map(|()| {
            let (client, mut request) =
                (Client::connect(&world), fetch_request("t", 0, 0).with_session_epoch(0));
            let each = (0..partitions / 2)
                .flat_map(|it| fetch_request("t", it, 0).topics.remove(0).partitions);
            request.topics[0].partitions = each.collect();
            (client.call(&mut broker, &request).unwrap().session_id, client)
        });
        assert_eq!(sessions.each_ref().map(|(id, _)| *id != 0), [true, partitions < 2000]);
        let (id, client) = &mut sessions[0];
        // A request that arrives in pieces takes one more.
        let mut least = u64::MAX;
        for offset in 0..20 {
            let request = fetch_request("t", 0, offset)
                .with_session_id(*id)
                .with_session_epoch(offset as i32 + 1);
            assert_eq!(producer.produce(&mut broker, "t", b"x"), Ok(offset));
            broker.allocations = 0;
            let response = client.call(&mut broker, &request).unwrap();
            assert_eq!(response.responses[0].partitions.len(), 1);
            least = least.min(broker.allocations);
        }
        least
    });
    assert!(allocations.iter().all(|&it| it == allocations[0]), "{allocations:?}");
}
