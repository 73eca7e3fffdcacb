//! Consumers get past the offsets that empty batches use up, and are never sent such a batch.

use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::broker::{new_world, tiny_limits};
use super::client::{Client, fetch_request, produce_request, produced};
use super::ledger::{Ledger, Record, TOPIC};
use crate::format::batch::{self, BatchHeader};
use crate::io::sim::Crash;

const ASYNC: (&str, &str) = ("flush.mode", "async");
const EARLIEST_LOCAL: i64 = -4;
/// The version of kafka-go's reader, which would show a control record as a message.
const OLD_FETCH: i16 = 10;

/// Returns the record's offset, once it is durable.
fn write(ledger: &mut Ledger) -> i64 {
    let request = produce_request(TOPIC, 0, -1, &[vec![7; 300]], None);
    let offset = produced(&ledger.client.call(&mut ledger.broker, &request).unwrap()).unwrap();
    ledger.idle(3);
    offset
}

fn crash(ledger: &mut Ledger, times: usize) {
    (0..times).for_each(|_| ledger.restart(Crash::Kill));
}

fn fetch(ledger: &mut Ledger, request: &FetchRequest, version: i16) -> PartitionData {
    ledger.client.send_as(request, version);
    assert!(ledger.broker.run_until(|_| ledger.client.has_reply()));
    let mut response = ledger.client.take_reply_as::<FetchRequest>(version).unwrap();
    response.responses.remove(0).partitions.remove(0)
}

fn headers(data: &PartitionData) -> Vec<BatchHeader> {
    assert_eq!(data.error_code, 0);
    batch::batches(data.records.as_ref().unwrap()).map(|batch| batch.unwrap().header).collect()
}

/// Checks that a fetch from each offset starts with the next record that is written.
fn assert_reaches(ledger: &mut Ledger, from: &[i64], written: &[i64]) {
    for (&offset, isolation) in from.iter().flat_map(|offset| [(offset, 0), (offset, 1)]) {
        for (version, max_bytes) in [(OLD_FETCH, 1), (12, 1), (12, 100), (12, 1 << 20)] {
            let request = fetch_request(TOPIC, 0, offset)
                .with_isolation_level(isolation)
                .with_max_bytes(max_bytes);
            let found = headers(&fetch(ledger, &request, version));
            let next = written.iter().find(|&&it| it >= offset);
            assert_eq!(found.first().map(|it| &it.base_offset), next, "from {offset}");
            assert!(found.iter().all(|it| it.record_count > 0), "from {offset}: {found:?}");
        }
    }
}

#[test]
fn a_fetch_at_the_gaps_of_crashes_brings_the_records_after_them() {
    // With short segments, each gap and each record has a segment or an object of its own.
    for (segment_ms, is_tiered) in [("86400000", false), ("1000", false), ("1000", true)] {
        let world = new_world(1);
        world.state().bucket.is_given = is_tiered;
        let settings = [ASYNC, ("segment.ms", segment_ms), ("local.retention.ms", "0")];
        let mut ledger =
            Ledger::on(world, tiny_limits(), 1, &settings[..2 + usize::from(is_tiered)]);
        let mut written = Vec::new();
        for crashes in [1, 1, 11] {
            crash(&mut ledger, crashes);
            ledger.idle(3);
            written.push(write(&mut ledger));
        }
        ledger.idle(30);
        assert_eq!(ledger.seek(0, EARLIEST_LOCAL) > written[2], is_tiered);
        let from = [0, 1, written[0], written[0] + 1, written[1] + 1, written[2] - 1];
        assert_reaches(&mut ledger, &from, &written);
    }
}

#[test]
fn a_fetch_at_a_batch_that_compaction_has_emptied_brings_the_records_after_its_pack() {
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "2000"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "1000"),
    ];
    let mut ledger = Ledger::new(1, &settings);
    ledger.write(0, vec![ledger.record(1, 20)]);
    ledger.write(0, vec![Record { value: None, ..ledger.record(2, 0) }]);
    ledger.idle(30);
    let last = headers(&fetch(&mut ledger, &fetch_request(TOPIC, 0, 1), 12));
    assert!(matches!(last[..], [it] if it.is_control() && it.base_offset == 1), "{last:?}");
    ledger.write(0, vec![ledger.record(3, 20)]);
    assert_reaches(&mut ledger, &[0, 1, 2], &[0, 2]);
}

#[test]
fn a_marker_takes_a_consumer_over_a_gap_at_the_end() {
    let mut ledger = Ledger::new(1, &[ASYNC]);
    write(&mut ledger);
    crash(&mut ledger, 3);
    let end = ledger.span(0).1;
    for (offset, isolation) in [(1, 0), (1, 1), (500, 0), (end - 1, 1)] {
        let request = fetch_request(TOPIC, 0, offset).with_isolation_level(isolation);
        let data = fetch(&mut ledger, &request.with_max_bytes(1), 11);
        let [marker] = headers(&data)[..] else { panic!("{data:?}") };
        assert!(marker.is_control() && marker.record_count == 1, "{marker:?}");
        assert_eq!((marker.base_offset + 1, data.high_watermark), (end, end));
    }
    assert_eq!(headers(&fetch(&mut ledger, &fetch_request(TOPIC, 0, end), 11)), []);
}

#[test]
fn a_session_that_knows_the_end_is_still_taken_over_a_gap_before_it() {
    let mut ledger = Ledger::new(1, &[ASYNC]);
    write(&mut ledger);
    crash(&mut ledger, 1);
    let opening = fetch_request(TOPIC, 0, 0).with_session_epoch(0);
    let session = ledger.client.call(&mut ledger.broker, &opening).unwrap().session_id;
    let next = fetch_request(TOPIC, 0, 1).with_session_id(session).with_session_epoch(1);
    assert!(matches!(headers(&fetch(&mut ledger, &next, 12))[..], [it] if it.is_control()));
}

#[test]
fn an_old_consumer_waits_before_a_gap_at_the_end_until_a_record_follows() {
    let mut ledger = Ledger::new(1, &[ASYNC]);
    write(&mut ledger);
    crash(&mut ledger, 2);
    let request = fetch_request(TOPIC, 0, 1).with_min_bytes(1).with_max_wait_ms(5000);
    let began = ledger.world.state().now;
    let data = fetch(&mut ledger, &request, OLD_FETCH);
    assert!(ledger.world.state().now - began >= Duration::from_secs(5), "it has not waited");
    assert_eq!((headers(&data), data.high_watermark, data.last_stable_offset), (vec![], 1, 1));

    let consumer = Client::connect(&ledger.world);
    consumer.send_as(&request, OLD_FETCH);
    ledger.idle(1);
    let offset = write(&mut ledger);
    let response = consumer.take_reply_as::<FetchRequest>(OLD_FETCH).unwrap();
    assert_eq!(headers(&response.responses[0].partitions[0])[0].base_offset, offset);
}
