//! Idempotent producers: sequences, epochs and retries.

use std::collections::HashSet;

use crate::code;
use crate::common::batch::{Batch, Producer, Record};
use crate::common::requests::*;
use crate::common::{Broker, Connection, Options, Stop, Topic};

#[track_caller]
fn assert_refused(client: &mut Connection, topic: &Topic, batch: &Batch, expected: i16) {
    let result = client.produce(topic, 0, batch.encode());
    assert_eq!((result.error_code, result.base_offset), (expected, -1));
}

/// Seven batches of two records from a new producer, with their offsets. Another producer's
/// record lies before each, so an offset cannot be guessed from a sequence number.
fn seven_batches(client: &mut Connection, topic: &Topic) -> Vec<(i64, Batch)> {
    let producer = client.init_producer();
    let batches = (0..7).map(|n| Batch::of(2).by(producer.at(2 * n)));
    batches
        .map(|batch| {
            client.append(topic, 0, &Batch::of(1));
            (client.append(topic, 0, &batch), batch)
        })
        .collect()
}

fn assert_last_five_are_remembered(client: &mut Connection, topic: &Topic, sent: &[(i64, Batch)]) {
    let end = client.end_offset(topic, 0);
    for (offset, batch) in &sent[sent.len() - 5..] {
        assert_eq!(client.append(topic, 0, batch), *offset);
    }
    assert_refused(client, topic, &sent[0].1, code::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!(client.end_offset(topic, 0), end, "a retry was appended");
}

#[test]
fn a_retry_of_any_of_the_last_five_batches_gets_its_original_offset() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let sent = seven_batches(&mut broker.connect(), &topic);
    assert_last_five_are_remembered(&mut broker.connect(), &topic, &sent);
}

#[test]
fn retries_and_epochs_are_recognised_after_a_restart() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.topic(1);
    let mut producers = Vec::new();
    let fenced = broker.connect().init_producer();
    broker.connect().append(&topic, 0, &Batch::of(1).by(Producer { epoch: 1, ..fenced }));
    for how in [Stop::Kill, Stop::Terminate, Stop::Kill] {
        producers.push(seven_batches(&mut broker.connect(), &topic));
        broker.restart(how);
        let mut client = broker.connect();
        for sent in &producers {
            assert_last_five_are_remembered(&mut client, &topic, sent);
        }
        let stale = Batch::of(1).by(fenced.at(1));
        assert_refused(&mut client, &topic, &stale, code::INVALID_PRODUCER_EPOCH);
    }
}

#[test]
fn a_retry_sent_before_the_original_is_acknowledged_is_not_appended() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let batch = Batch::of(3).by(client.init_producer());
    let request = produce_request(&topic, [(0, batch.encode())]);
    let (frames, pending): (Vec<_>, Vec<_>) =
        (0..3).map(|_| client.frame(PRODUCE, &request)).unzip();
    client.write(&frames.concat()).unwrap();
    for pending in pending {
        let result = produced(client.receive(pending));
        assert_eq!((result.error_code, result.base_offset), (code::NONE, 0));
    }
    assert_eq!(client.end_offset(&topic, 0), 3);
}

#[test]
fn a_gap_or_an_overlap_in_the_sequence_is_refused() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let producer = client.init_producer();
    client.append(&topic, 0, &Batch::of(3).by(producer));
    for (sequence, count) in [(4, 1), (2, 2), (1, 1), (0, 2), (0, 4)] {
        let batch = Batch::of(count).by(producer.at(sequence));
        assert_refused(&mut client, &topic, &batch, code::OUT_OF_ORDER_SEQUENCE_NUMBER);
    }
    assert_eq!(client.append(&topic, 0, &Batch::of(1).by(producer.at(3))), 3);
}

#[test]
fn a_new_epoch_starts_at_sequence_0_and_fences_the_old_one() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let old = client.init_producer();
    let new = Producer { epoch: old.epoch + 1, ..old };
    client.append(&topic, 0, &Batch::of(1).by(old));

    let continued = Batch::of(1).by(new.at(1));
    assert_refused(&mut client, &topic, &continued, code::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!(client.append(&topic, 0, &Batch::of(1).by(new)), 1);
    assert_refused(&mut client, &topic, &Batch::of(1).by(old.at(1)), code::INVALID_PRODUCER_EPOCH);
}

#[test]
fn a_sequence_wraps_to_0_between_batches_and_inside_one() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    for (first, next) in [(i32::MAX - 2, 0), (i32::MAX - 1, 1), (i32::MAX, 2)] {
        let producer = client.init_producer();
        let wrapping = Batch::of(3).by(producer.at(first));
        let offset = client.append(&topic, 0, &wrapping);
        let gap = Batch::of(1).by(producer.at(next + 1));
        assert_refused(&mut client, &topic, &gap, code::OUT_OF_ORDER_SEQUENCE_NUMBER);
        assert_eq!(client.append(&topic, 0, &Batch::of(1).by(producer.at(next))), offset + 3);
        assert_eq!(client.append(&topic, 0, &wrapping), offset);
    }
}

#[test]
fn a_producer_that_a_partition_does_not_know_may_start_at_any_sequence() {
    let broker = Broker::start();
    let topic = broker.topic(2);
    let mut client = broker.connect();
    let producer = client.init_producer();
    for (partition, sequence) in [(0, 1000), (1, 17)] {
        for n in 0..2 {
            let batch = Batch::of(1).by(producer.at(sequence + n));
            assert_eq!(client.append(&topic, partition, &batch), i64::from(n));
        }
    }
}

#[test]
fn ancient_record_times_do_not_expire_a_producer() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.topic(1);
    let ancient = Record { timestamp_ms: 1000, ..Record::new("ancient") };
    let batch = Batch::new([ancient]).by(broker.connect().init_producer());
    broker.connect().append(&topic, 0, &batch);
    broker.connect().append(&topic, 0, &Batch::of(1));
    for how in [Stop::Kill, Stop::Terminate] {
        broker.restart(how);
        assert_eq!(broker.connect().append(&topic, 0, &batch), 0, "after {how:?}");
    }
}

#[test]
fn a_producer_id_is_never_given_out_twice() {
    let mut broker = Broker::spawn(Options::default());
    let mut ids = HashSet::new();
    let mut take_ids = |broker: &Broker| {
        for _ in 0..6 {
            assert!(ids.insert(broker.connect().init_producer().id));
        }
    };
    take_ids(&broker);
    for (how, shards) in [(Stop::Kill, 3), (Stop::Terminate, 1), (Stop::Kill, 4)] {
        broker.stop(how);
        broker.resume(Options::shards(shards));
        take_ids(&broker);
    }
}
