//! A request that comes after an `acks=1` acknowledgement sees that record, and nothing unsynced.

use std::time::Duration;

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DescribeProducersRequest, FetchRequest, OffsetForLeaderEpochRequest,
    describe_producers_request,
};
use kafka_protocol::protocol::Request;

use super::client::{
    Client, batch_request, fetch_request, fetched, name, produce_request, produced, seek_request,
};
use super::ledger::{Ledger, TOPIC};
use crate::format::batch::{BatchBuilder, Sequence};
use crate::io::sim::{Crash, START_UNIX_MS};
use crate::lookup::{Query, Target};

/// In about half of them the acknowledgement arrives before the sync has completed.
const ROUNDS: i64 = 16;

/// Writes the record for `offset` with `acks=1`. Its key is its offset, and its time rises with that.
fn write(ledger: &mut Ledger, offset: i64) {
    let (mut builder, mut batch) = (BatchBuilder::default(), Vec::new());
    builder.push(START_UNIX_MS + offset, Some(&offset.to_le_bytes()), Some(b"v"), &[]);
    builder.finish(None, &mut batch).unwrap();
    let response = ledger.client.call(&mut ledger.broker, &batch_request(TOPIC, 0, 1, batch));
    assert_eq!(produced(&response.unwrap()), Ok(offset));
}

/// Runs the broker for 10 ms in which its disk completes nothing.
fn run_without_disk(ledger: &mut Ledger) {
    ledger.world.state().disk_is_busy = true;
    let until = ledger.world.state().now + Duration::from_millis(10);
    while ledger.world.state().now < until {
        ledger.broker.advance(Some(until));
    }
    ledger.world.state().disk_is_busy = false;
}

/// Has the request arrive before the disk goes on.
fn ask<R: Request>(ledger: &mut Ledger, client: &Client, request: &R) -> R::Response {
    client.send(request);
    run_without_disk(ledger);
    client.reply::<R>(&mut ledger.broker).unwrap()
}

/// After each write, `last_seen` is given its offset, and returns the last that its request shows.
/// That record then has to survive a power cut.
fn assert_sees_each_write(last_seen: impl Fn(&mut Ledger, &Client, i64) -> i64) {
    let mut ledger = Ledger::new(1, &[]);
    for offset in 0..ROUNDS {
        let reader = Client::connect(&ledger.world);
        write(&mut ledger, offset);
        assert_eq!(last_seen(&mut ledger, &reader, offset), offset);
        ledger.restart(Crash::PowerCut);
    }
}

#[test]
fn list_offsets_sees_an_acknowledged_record() {
    let (latest, max_time) = (-1, -3);
    let seek = |ledger: &mut Ledger, reader: &Client, unix_ms, isolation| {
        let request = seek_request(TOPIC, 0, unix_ms).with_isolation_level(isolation);
        ask(ledger, reader, &request).topics[0].partitions[0].offset
    };
    assert_sees_each_write(|ledger, reader, at| seek(ledger, reader, latest, at as i8 % 2) - 1);
    assert_sees_each_write(|ledger, reader, _| seek(ledger, reader, max_time, 0));
    assert_sees_each_write(|ledger, reader, at| seek(ledger, reader, START_UNIX_MS + at, 0));
}

#[test]
fn offset_for_leader_epoch_sees_an_acknowledged_record() {
    let topic = OffsetForLeaderTopic::default()
        .with_topic(name(TOPIC))
        .with_partitions(vec![OffsetForLeaderPartition::default()]);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    assert_sees_each_write(|ledger, reader, _| {
        ask(ledger, reader, &request).topics[0].partitions[0].end_offset - 1
    });
}

#[test]
fn delete_records_sees_an_acknowledged_record() {
    assert_sees_each_write(|ledger, reader, offset| {
        let before = if offset % 2 == 0 { offset + 1 } else { -1 };
        let topic = DeleteRecordsTopic::default()
            .with_name(name(TOPIC))
            .with_partitions(vec![DeleteRecordsPartition::default().with_offset(before)]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]);
        ask(ledger, reader, &request).topics[0].partitions[0].low_watermark - 1
    });
}

#[test]
fn a_fetch_sees_an_acknowledged_record() {
    for max_wait_ms in [0, 1, 500] {
        let request = |offset| {
            fetch_request(TOPIC, 0, offset).with_min_bytes(1).with_max_wait_ms(max_wait_ms)
        };
        assert_sees_each_write(|ledger, reader, _| {
            fetched(&ask(ledger, reader, &request(0)), 0).next - 1
        });
        assert_sees_each_write(|ledger, reader, offset| {
            fetched(&ask(ledger, reader, &request(offset + 1)), 0).end - 1
        });
    }
}

#[test]
fn a_consumer_that_is_polling_does_not_come_back_without_an_acknowledged_record() {
    for max_wait_ms in [0, 1, 500] {
        let mut ledger = Ledger::new(1, &[]);
        let consumer = Client::connect(&ledger.world);
        for offset in 0..ROUNDS {
            write(&mut ledger, offset);
            let request =
                fetch_request(TOPIC, 0, offset).with_min_bytes(1).with_max_wait_ms(max_wait_ms);
            assert_eq!(fetched(&ask(&mut ledger, &consumer, &request), offset).next, offset + 1);
        }
    }
}

#[test]
fn a_fetch_in_a_session_sees_an_acknowledged_record_in_an_idle_partition() {
    for (min_bytes, max_wait_ms) in [(1, 0), (0, 500), (1, 1), (1, 500)] {
        let mut ledger = Ledger::new(1, &[]);
        let consumer = Client::connect(&ledger.world);
        let opening = fetch_request(TOPIC, 0, 0).with_session_epoch(0);
        let session = ask(&mut ledger, &consumer, &opening).session_id;
        for offset in 0..ROUNDS {
            let epoch = 2 * offset as i32 + 1;
            let idle =
                fetch_request(TOPIC, 0, offset).with_session_id(session).with_session_epoch(epoch);
            assert!(ask(&mut ledger, &consumer, &idle).responses.is_empty());
            write(&mut ledger, offset);
            let next = idle
                .with_topics(Vec::new())
                .with_session_epoch(epoch + 1)
                .with_min_bytes(min_bytes)
                .with_max_wait_ms(max_wait_ms);
            let response = ask(&mut ledger, &consumer, &next);
            assert!(!response.responses.is_empty(), "offset {offset} is missed");
            assert_eq!(fetched(&response, offset).next, offset + 1);
        }
    }
}

#[test]
fn a_look_up_sees_an_acknowledged_record() {
    let mut ledger = Ledger::new(1, &[]);
    for offset in 0..ROUNDS {
        write(&mut ledger, offset);
        let target = Target::Key(offset.to_le_bytes().into());
        let query =
            Query { target, unix_ms: 0..=i64::MAX, after: None, max: 1, is_uncommitted: false };
        let page = ledger.broker.find(TOPIC, query).unwrap().unwrap();
        assert_eq!(page.messages.first().map(|(_, it)| it.offset), Some(offset));
    }
}

#[test]
fn describe_producers_shows_no_unsynced_batch() {
    let mut ledger = Ledger::new(1, &[]);
    let sequence = Sequence { producer_id: 7, producer_epoch: 0, base_sequence: 0 };
    ledger.client.send(&produce_request(TOPIC, 0, -1, &[vec![1]], Some(sequence)));
    run_without_disk(&mut ledger);
    let topic = describe_producers_request::TopicRequest::default()
        .with_name(name(TOPIC))
        .with_partition_indexes(vec![0]);
    let reader = Client::connect(&ledger.world);
    reader.send(&DescribeProducersRequest::default().with_topics(vec![topic]));
    run_without_disk(&mut ledger);
    assert!(!reader.has_reply());
    let response = reader.reply::<DescribeProducersRequest>(&mut ledger.broker).unwrap();
    assert_eq!(response.topics[0].partitions[0].active_producers.len(), 1);
}

#[test]
fn neither_a_tailing_consumer_nor_a_request_beside_acks_all_waits_for_a_sync() {
    let mut ledger = Ledger::new(1, &[]);
    let consumer = Client::connect(&ledger.world);
    let poll = fetch_request(TOPIC, 0, 0).with_min_bytes(1).with_max_wait_ms(500);
    write(&mut ledger, 0);
    ask(&mut ledger, &consumer, &poll);
    for offset in 1..ROUNDS {
        write(&mut ledger, offset);
        consumer.send(&poll);
        run_without_disk(&mut ledger);
        assert!(consumer.take_reply::<FetchRequest>().is_some());
    }
    ledger.idle(1);
    ledger.client.send(&produce_request(TOPIC, 0, -1, &[vec![1]], None));
    run_without_disk(&mut ledger);
    consumer.send(&seek_request(TOPIC, 0, -1));
    run_without_disk(&mut ledger);
    assert!(consumer.has_reply() && !ledger.client.has_reply());
}
