//! Clients that are many, slow or idle do not keep the others from being served.

use std::time::Duration;

use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::broker::{Broker, new_world, tiny_limits};
use super::client::{Client, fetch_request, frame, produce_request, produced, start};
use crate::auth::{Credential, Mechanism};
use crate::base::limits::{Limits, MIN_SHARD_BYTES};
use crate::base::units::KIB;
use crate::format::access::Change;
use crate::io::sim::World;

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

#[test]
fn a_connection_that_is_between_shards_when_its_user_is_deleted_ends_on_arrival() {
    let credential = Credential::of_salted(Mechanism::Sha256, 4096, b"key", b"salt".into());
    let (made, deleted) =
        (Change::User("ann".into(), vec![credential]), Change::User("ann".into(), Vec::new()));
    for changes in [vec![&made], vec![&deleted], vec![&deleted, &made]] {
        let world = new_world(1);
        let (mut broker, client) =
            (Broker::start(&world, 2, tiny_limits()).unwrap(), Client::connect(&world));
        for topic in ["0", "1"] {
            assert_eq!(client.create(&mut broker, topic, 1, &[]), Some(0));
        }
        broker.change_users(&made);
        broker.log_in("ann");
        changes.iter().for_each(|change| broker.change_users(change));
        (0..20).for_each(|_| client.send(&produce_request("1", 0, -1, &[vec![1]], None)));
        broker.idle(Duration::from_secs(1));
        assert_eq!(world.state().network.has_ended(client.socket), changes[0] == &deleted);
    }
}

#[test]
fn at_the_smallest_budget_a_crowd_that_stalls_or_never_reads_starves_nobody() {
    let (world, mut broker, client) = start(Limits::new(MIN_SHARD_BYTES, 1024), 1);
    let large = produce_request("0", 0, -1, &[vec![1; 400 * KIB]], None);
    (0..10).for_each(|_| _ = client.call(&mut broker, &large).unwrap());
    for number in 0..20 {
        let (stalled, deaf) = (Client::connect(&world), Client::connect(&world));
        world.state().network.send(stalled.socket, &frame(&large)[..1000]);
        world.state().network.set_window(deaf.socket, 100);
        (0..5).for_each(|_| deaf.send(&fetch_request("0", 0, number % 10)));
    }
    broker.idle(Duration::from_millis(10));
    assert!(time_to_produce(&world, &mut broker, KIB) < Duration::from_millis(100));
    let began = world.state().now;
    assert_eq!(client.read_all(&mut broker, "0", 0).unwrap().records.len(), 11);
    assert_eq!(produced(&client.call(&mut broker, &large).unwrap()), Ok(11));
    assert!(world.state().now - began < Duration::from_secs(25), "{:?}", world.state().now - began);
}
