//! Idempotent producers go on after a loss, and each batch is still stored once and in order.

use kafka_protocol::ResponseError as Code;

use super::broker::{Broker, new_world, tiny_limits};
use super::client::{Client, STORAGE_ERROR, produce_request, produced};
use super::ledger::{Ledger, TOPIC};
use crate::base::limits::Limits;
use crate::format::batch::Sequence;
use crate::io::sim::Crash;

const OUT_OF_ORDER: Result<i64, i16> = Err(45);

fn send_as(ledger: &mut Ledger, acks: i16, sequence: Sequence) -> Result<i64, i16> {
    let request = produce_request(TOPIC, 0, acks, &[vec![1]], Some(sequence));
    produced(&ledger.client.call(&mut ledger.broker, &request).unwrap())
}

fn send(ledger: &mut Ledger, producer_id: i64, base_sequence: i32) -> Result<i64, i16> {
    send_as(ledger, -1, Sequence { producer_id, producer_epoch: 0, base_sequence })
}

/// Producer 7 has had sequences 0 to 4 acknowledged, and a crash has taken 2 to 4. Also returns the
/// partition's end.
fn after_a_loss() -> (Ledger, i64) {
    let limits = Limits { disk_reserve_bytes: 1 << 18, ..tiny_limits() };
    let world = new_world(1);
    world.state().disk.capacity_bytes = Some(1 << 20);
    let mut ledger = Ledger::on(world, limits, 1, &[("flush.mode", "async")]);
    for sequence in 0..5 {
        assert_eq!(send(&mut ledger, 7, sequence), Ok(sequence.into()));
        _ = (sequence == 1).then(|| ledger.idle(3));
    }
    ledger.restart(Crash::Kill);
    let kept = ledger.client.read_all(&mut ledger.broker, TOPIC, 0).unwrap();
    assert_eq!(kept.records.len(), 2);
    (ledger, kept.end)
}

#[test]
fn a_producer_goes_on_after_a_crash_has_taken_acknowledged_batches_and_skips_only_once() {
    for stops in [false, true] {
        let (mut ledger, end) = after_a_loss();
        _ = stops.then(|| ledger.stop());
        let results = [1, 5, 5, 7, 3, 6].map(|sequence| send(&mut ledger, 7, sequence));
        assert_eq!(results, [Ok(1), Ok(end), Ok(end), OUT_OF_ORDER, OUT_OF_ORDER, Ok(end + 1)]);
    }
}

#[test]
fn a_producer_goes_on_after_a_crash_has_taken_the_start_of_its_new_epoch() {
    let (mut ledger, end) = after_a_loss();
    let sequence = Sequence { producer_id: 7, producer_epoch: 1, base_sequence: 3 };
    assert_eq!(send_as(&mut ledger, -1, sequence), Ok(end));
}

#[test]
fn after_a_loss_no_batch_overtakes_one_that_was_refused_for_lack_of_room() {
    let (mut ledger, _) = after_a_loss();
    while ledger.client.produce(&mut ledger.broker, TOPIC, &[0; 20_000]).is_ok() {}
    let end = ledger.span(0).1;
    assert_eq!(send(&mut ledger, 7, 5), Err(STORAGE_ERROR));
    ledger.world.state().disk.capacity_bytes = None;
    ledger.idle(2);
    let results = [6, 5, 6].map(|sequence| send(&mut ledger, 7, sequence));
    assert_eq!(results, [OUT_OF_ORDER, Ok(end), Ok(end + 1)]);
}

/// Has a batch of two records refused as too large.
fn send_too_much(ledger: &mut Ledger, producer_id: i64, base_sequence: i32) {
    let sequence = Sequence { producer_id, producer_epoch: 0, base_sequence };
    let request = produce_request(TOPIC, 0, -1, &[vec![1; 600], vec![1; 600]], Some(sequence));
    let response = ledger.client.call(&mut ledger.broker, &request).unwrap();
    assert_eq!(produced(&response), Err(Code::MessageTooLarge.code()));
}

#[test]
fn no_batch_overtakes_the_pieces_of_one_that_was_too_large() {
    // One producer may skip ahead after a loss, and the other is unknown.
    for (producer, first) in [(7, 5), (8, 0)] {
        let (mut ledger, end) = after_a_loss();
        ledger.set("max.message.bytes", "1000");
        send_too_much(&mut ledger, producer, first);
        let results = [2, 0, 1, 2].map(|it| send(&mut ledger, producer, first + it));
        assert_eq!(
            results,
            [Err(Code::NotEnoughReplicas.code()), Ok(end), Ok(end + 1), Ok(end + 2)]
        );
    }
}

#[test]
fn a_producer_that_gives_up_a_batch_that_was_too_large_goes_on() {
    // It starts a new epoch, uses the sequence again, or retries its next batch for a while.
    for (producer_epoch, base_sequence, seconds) in [(1, 0, 0), (0, 5, 0), (0, 7, 31)] {
        let (mut ledger, end) = after_a_loss();
        ledger.set("max.message.bytes", "1000");
        send_too_much(&mut ledger, 7, 5);
        ledger.idle(seconds);
        let sequence = Sequence { producer_id: 7, producer_epoch, base_sequence };
        assert_eq!(send_as(&mut ledger, -1, sequence), Ok(end));
    }
}

#[test]
fn a_power_cut_takes_no_batch_of_an_idempotent_producer_with_acks_1_and_allows_no_skip() {
    let mut ledger = Ledger::new(1, &[]);
    for base_sequence in 0..24 {
        let sequence = Sequence { producer_id: 7, producer_epoch: 0, base_sequence };
        assert_eq!(send_as(&mut ledger, 1, sequence), Ok(base_sequence.into()));
        ledger.restart(Crash::PowerCut);
    }
    assert_eq!(send(&mut ledger, 7, 25), OUT_OF_ORDER);
}

#[test]
fn new_producers_wait_while_all_that_fit_in_memory_may_still_retry() {
    let limits = Limits { producers: 8, ..tiny_limits() };
    let mut ledger = Ledger::on(new_world(1), limits, 1, &[]);
    let refused = Err(Code::NotEnoughReplicas.code());
    let results = Vec::from_iter((0..30).map(|producer| send(&mut ledger, producer, 0)));
    assert_eq!(send(&mut ledger, 0, 0), Ok(0), "a retry is stored again");
    assert_eq!((results[7], results[29]), (Ok(7), refused));

    // Room appears between two batches that are in flight together.
    ledger.idle(290);
    assert_eq!(send(&mut ledger, 40, 5), refused);
    ledger.idle(20);
    let end = ledger.span(0).1;
    let results = [6, 5, 6].map(|sequence| send(&mut ledger, 40, sequence));
    assert_eq!(results, [refused, Ok(end), Ok(end + 1)]);
    assert_eq!(send(&mut ledger, 29, 0), Ok(end + 2));
}

#[test]
fn a_start_with_less_memory_forgets_producers_that_were_idle_before_the_stop() {
    let mut ledger = Ledger::on(new_world(1), Limits { producers: 64, ..tiny_limits() }, 1, &[]);
    for producer in 0..30 {
        _ = (producer == 20).then(|| ledger.idle(310));
        assert_eq!(send(&mut ledger, producer, 0), Ok(producer));
    }
    ledger.idle(310);
    ledger.world.crash(Crash::Kill);
    let limits = Limits { producers: 8, ..tiny_limits() };
    ledger.broker = Broker::start(&ledger.world, 1, limits).unwrap();
    ledger.client = Client::connect(&ledger.world);
    assert_eq!(send(&mut ledger, 40, 0), Ok(30));
    for producer in 20..30 {
        assert_eq!(send(&mut ledger, producer, 0), Ok(producer), "a retry is stored again");
    }
}
