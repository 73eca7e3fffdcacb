//! Appends that have to wait: each log has its own queue.

use std::time::Duration;

use kafka_protocol::messages::ProduceRequest;

use super::broker::Broker;
use super::client::{Client, produce_request, produced, start};
use crate::base::limits::Limits;
use crate::base::units::MIB;
use crate::format::segment::UNSYNCED_OFFSETS;
use crate::io::sim::World;

/// Async topics `a` and `b` on a disk that is busy. The client has two batches for `a` that wait for a
/// sync, because the first would take the last of its reserved offsets and more.
fn with_a_waiting_log() -> (World, Broker, Client) {
    let (world, mut broker, client) = start(Limits::new(512 * MIB, 64), 0);
    let settings =
        [("flush.mode", "async"), ("flush.ms", "900"), ("max.message.bytes", "16000000")];
    for topic in ["a", "b"] {
        assert_eq!(client.create(&mut broker, topic, 1, &settings), Some(0));
    }
    assert_eq!(client.produce(&mut broker, "a", b"x"), Ok(0));
    world.state().disk_is_busy = true;
    client.send(&produce_request("a", 0, -1, &vec![Vec::new(); UNSYNCED_OFFSETS as usize], None));
    client.send(&produce_request("a", 0, -1, &[vec![1]], None));
    broker.idle(Duration::from_millis(400));
    assert!(!client.has_reply());
    (world, broker, client)
}

fn next_offset(client: &Client, broker: &mut Broker) -> Result<i64, i16> {
    produced(&client.reply::<ProduceRequest>(broker).unwrap())
}

#[test]
fn a_log_that_waits_for_its_sync_holds_up_no_other_and_keeps_its_order() {
    let (world, mut broker, client) = with_a_waiting_log();
    let other = Client::connect(&world);
    other.send(&produce_request("b", 0, -1, &[vec![1]], None));
    broker.idle(Duration::from_millis(10));
    assert!(other.has_reply() && !client.has_reply());
    assert_eq!(next_offset(&other, &mut broker), Ok(0));

    world.state().disk_is_busy = false;
    assert_eq!(next_offset(&client, &mut broker), Ok(1));
    assert_eq!(next_offset(&client, &mut broker), Ok(1 + i64::from(UNSYNCED_OFFSETS)));
}

#[test]
fn a_stop_takes_the_appends_that_wait_before_its_last_checkpoint() {
    let (world, mut broker, client) = with_a_waiting_log();
    broker.request_stop();
    broker.idle(Duration::from_millis(10));
    world.state().disk_is_busy = false;
    assert_eq!(next_offset(&client, &mut broker), Ok(1));
    assert_eq!(next_offset(&client, &mut broker), Ok(1 + i64::from(UNSYNCED_OFFSETS)));
    assert!(broker.stop() && broker.is_healthy());
}
