//! What the broker spends: syncs, reads, descriptors and memory.

use std::time::Duration;

use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::broker::{Broker, new_world, tiny_limits};
use super::client::{Client, fetch_request, fetched, frame, produce_request, produced};
use crate::base::limits::Limits;
use crate::base::units::{KIB, MIB};
use crate::io::sim::{Crash, World};

fn start(limits: Limits, topics: usize) -> (World, Broker, Client) {
    let world = new_world(1);
    let (mut broker, client) = (Broker::start(&world, 1, limits).unwrap(), Client::connect(&world));
    for topic in 0..topics {
        assert_eq!(client.create(&mut broker, &topic.to_string(), 1, &[]), Some(0));
    }
    world.state().disk.history.clear();
    (world, broker, client)
}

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
fn requests_beyond_the_budget_wait_their_turn() {
    let (world, mut broker, _) = start(tiny_limits(), 1);
    let clients: Vec<_> = (0..20).map(|_| Client::connect(&world)).collect();
    let request = produce_request("0", 0, -1, &[vec![1; 60 * KIB]], None);
    clients.iter().for_each(|client| (0..3).for_each(|_| client.send(&request)));
    let mut offsets = Vec::new();
    for client in clients.iter().flat_map(|client| [client; 3]) {
        offsets.push(produced(&client.reply::<ProduceRequest>(&mut broker).unwrap()).unwrap());
    }
    offsets.sort_unstable();
    assert!(offsets.into_iter().eq(0..60));
}

#[test]
fn clients_that_stall_or_never_read_are_cut_off_and_others_go_on() {
    let (world, mut broker, client) = start(tiny_limits(), 1);
    let large = produce_request("0", 0, -1, &[vec![1; 100 * KIB]], None);
    client.call(&mut broker, &large).unwrap();
    let (stalled, deaf) = (Client::connect(&world), Client::connect(&world));
    world.state().network.send(stalled.socket, &frame(&large)[..1000]);
    world.state().network.set_window(deaf.socket, 100);
    (0..100).for_each(|_| deaf.send(&fetch_request("0", 0, 0)));
    broker.idle(Duration::from_secs(1));

    assert_eq!(produced(&client.call(&mut broker, &large).unwrap()), Ok(1));
    assert_eq!(client.read_all(&mut broker, "0", 0).unwrap().records.len(), 2);
    broker.idle(Duration::from_secs(31));
    let network = &mut world.state().network;
    assert_eq!(
        [&stalled, &deaf, &client].map(|it| network.has_ended(it.socket)),
        [true, true, false]
    );
}

#[test]
fn a_consumer_sees_a_record_only_once_it_is_synced() {
    let (world, mut broker, producer) = start(tiny_limits(), 1);
    let consumer = Client::connect(&world);
    for offset in 0..20 {
        consumer.send(&fetch_request("0", 0, offset).with_min_bytes(1).with_max_wait_ms(100_000));
        producer.send(&produce_request("0", 0, 1, &[vec![1]], None));
        world.state().disk.history.clear();
        let news = fetched(&consumer.reply::<FetchRequest>(&mut broker).unwrap(), offset);
        assert_eq!(news.records.len(), 1);
        assert!(count(&world, "sync") > 0);
    }
}

#[test]
fn an_offset_that_is_acknowledged_but_not_yet_visible_is_in_range() {
    let (world, mut broker, client) = start(tiny_limits(), 1);
    let mut were_hidden = 0;
    for offset in 0..200 {
        client.send(&produce_request("0", 0, 1, &[vec![1]], None));
        client.send(&fetch_request("0", 0, offset + 1));
        client.reply::<ProduceRequest>(&mut broker).unwrap();
        let news = fetched(&client.reply::<FetchRequest>(&mut broker).unwrap(), offset + 1);
        assert_eq!(news.error, 0);
        were_hidden += usize::from(news.end <= offset);
    }
    assert!(were_hidden > 0 && count(&world, "sync") > 0);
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

/// Connects, and sends nothing but the size of a request.
fn claim(world: &World, bytes: i32) {
    let client = Client::connect(world);
    world.state().network.send(client.socket, &bytes.to_be_bytes());
}

/// How long the request takes on the simulated clock.
fn time_to_produce(world: &World, broker: &mut Broker, bytes: usize) -> Duration {
    let began = world.state().now;
    Client::connect(world).produce(broker, "0", &vec![1; bytes]).unwrap();
    world.state().now - began
}

#[test]
fn idle_consumers_and_large_claims_do_not_hold_up_a_producer() {
    let (world, mut broker, _) = start(Limits { call_bytes: 8 * KIB, ..tiny_limits() }, 2);
    let long_poll = fetch_request("1", 0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    for _ in 0..30 {
        let client = Client::connect(&world);
        client.send(&long_poll);
        client.send(&produce_request("0", 0, -1, &[vec![1; 100 * KIB]], None));
        claim(&world, 100_000);
    }
    broker.idle(Duration::from_millis(100));
    assert!(time_to_produce(&world, &mut broker, 10 * KIB) < Duration::from_millis(100));
}

#[test]
fn a_client_that_stalls_is_soon_cut_off_if_others_need_its_buffer() {
    let (world, mut broker, _) = start(tiny_limits(), 1);
    claim(&world, 100_000);
    broker.idle(Duration::from_millis(1));
    assert!(time_to_produce(&world, &mut broker, 100 * KIB) < Duration::from_secs(4));
}

#[test]
fn every_mix_of_needs_gets_through_the_smallest_budgets() {
    let (world, mut broker, _) = start(Limits { call_bytes: 2 * KIB, ..tiny_limits() }, 2);
    let clients: Vec<_> = (0..40).map(|_| Client::connect(&world)).collect();
    for (client, bytes) in clients.iter().zip([100, 20 * KIB, 110 * KIB].into_iter().cycle()) {
        client.send(&produce_request("0", 0, -1, &[vec![1; bytes]], None));
        client.send(&fetch_request("1", 0, 0).with_min_bytes(1).with_max_wait_ms(50));
        client.send(&produce_request("0", 0, -1, &[vec![1; bytes]], None));
    }
    for client in &clients {
        produced(&client.reply::<ProduceRequest>(&mut broker).unwrap()).unwrap();
        client.reply::<FetchRequest>(&mut broker).unwrap();
        produced(&client.reply::<ProduceRequest>(&mut broker).unwrap()).unwrap();
    }
}

#[test]
fn a_slow_reader_gets_its_whole_reply() {
    let (world, mut broker, client) = start(tiny_limits(), 1);
    client.produce(&mut broker, "0", &[1; 10 * KIB]).unwrap();
    client.send(&fetch_request("0", 0, 0));
    for window_bytes in (1..=11).map(|step| step * KIB) {
        world.state().network.set_window(client.socket, window_bytes);
        broker.idle(Duration::from_secs(10));
    }
    assert!(client.has_reply());
}

#[test]
fn a_produce_allocates_nothing_on_the_shards_once_they_are_warm() {
    // Large enough for no checkpoint to run and no tail to be parked, since those do allocate.
    let limits = Limits {
        journal_bytes: 64 * MIB,
        index_bytes: MIB,
        request_bytes: MIB,
        pool_bytes: 768 * KIB,
        tail_bytes: 512 * KIB,
        ..tiny_limits()
    };
    for (bytes, warm_up) in [(100, 5000), (10 * KIB, 2100)] {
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
fn a_connection_moves_to_the_shard_that_owns_its_traffic_and_misses_nothing() {
    let world = new_world(1);
    let (mut broker, client) =
        (Broker::start(&world, 2, tiny_limits()).unwrap(), Client::connect(&world));
    (0..2).for_each(|topic| {
        assert_eq!(client.create(&mut broker, &topic.to_string(), 1, &[]), Some(0))
    });
    for (topic, other_shard) in [("1", 0), ("0", 1)] {
        (0..200).for_each(|_| client.send(&produce_request(topic, 0, -1, &[vec![1; 700]], None)));
        for offset in 0..200 {
            assert_eq!(produced(&client.reply::<ProduceRequest>(&mut broker).unwrap()), Ok(offset));
        }
        let turns = broker.turns[other_shard];
        assert_eq!(client.produce(&mut broker, topic, b"x"), Ok(200));
        assert_eq!(broker.turns[other_shard], turns);
    }
}
