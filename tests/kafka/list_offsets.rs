//! ListOffsets by time, compared with a scan of the records that were sent.

use uuid::Uuid;

use crate::code;
use crate::common::batch::{Batch, Codec, Record, now_ms};
use crate::common::requests::*;
use crate::common::{Broker, Options, Stop, Topic, unique_name};

/// Out of order within batches and between them, with the greatest time three times over.
const BATCH_TIMES: [&[i64]; 6] =
    [&[10, 12, 14], &[20, 18, 26, 22], &[4, 6], &[24, 40, 30, 40], &[40], &[32, 34]];

/// Produces `BATCH_TIMES`, shifted to the recent past, and returns the time at each offset.
fn fill(broker: &Broker, topic: &Topic, codec: Codec) -> Vec<i64> {
    let origin_ms = now_ms() - 60_000;
    let mut client = broker.connect();
    let record = |time: &i64| Record { timestamp_ms: origin_ms + time, ..Record::new("value") };
    for times in BATCH_TIMES {
        client.append(topic, 0, &Batch::new(times.iter().map(record)).compressed(codec));
    }
    BATCH_TIMES.concat().iter().map(|time| origin_ms + time).collect()
}

fn look_up(broker: &Broker, topic: &Topic, time_ms: i64) -> (i64, i64) {
    let result = broker.connect().list_offset(topic, 0, time_ms);
    assert_eq!(result.error_code, code::NONE);
    (result.offset, result.timestamp)
}

fn assert_look_ups_match_a_scan(broker: &Broker, topic: &Topic, times_ms: &[i64]) {
    let scan = |wanted_ms| (0..).zip(times_ms.iter().copied()).find(|&(_, ms)| ms >= wanted_ms);
    let (&least, &greatest) = (times_ms.iter().min().unwrap(), times_ms.iter().max().unwrap());
    for time_ms in least - 1..=greatest {
        assert_eq!(Some(look_up(broker, topic, time_ms)), scan(time_ms));
    }
    assert_eq!(look_up(broker, topic, greatest + 1), (-1, -1), "past the last time");
    assert_eq!(Some(look_up(broker, topic, MAX_TIMESTAMP)), scan(greatest), "the greatest time");
    assert_eq!(look_up(broker, topic, EARLIEST), (0, -1));
    assert_eq!(look_up(broker, topic, LATEST), (times_ms.len() as i64, -1));
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it_with_every_codec() {
    let broker = Broker::start();
    for codec in Codec::ALL {
        println!("{codec:?}");
        let topic = broker.topic(1);
        let times_ms = fill(&broker, &topic, codec);
        assert_look_ups_match_a_scan(&broker, &topic, &times_ms);
    }
}

#[test]
fn look_ups_give_the_same_answers_after_a_restart() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.topic(1);
    let times_ms = fill(&broker, &topic, Codec::Lz4);
    for how in [Stop::Kill, Stop::Terminate] {
        broker.restart(how);
        assert_look_ups_match_a_scan(&broker, &topic, &times_ms);
    }
}

#[test]
fn an_empty_partition_has_a_start_and_an_end_but_no_times() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    for (time_ms, offset) in [(EARLIEST, 0), (LATEST, 0), (MAX_TIMESTAMP, -1), (0, -1)] {
        assert_eq!(look_up(&broker, &topic, time_ms), (offset, -1), "at {time_ms}");
    }
}

#[test]
fn an_unknown_topic_or_partition_is_an_error() {
    let broker = Broker::start();
    let (topic, missing) = (broker.topic(1), Topic { name: unique_name(), id: Uuid::nil() });
    for (topic, partition) in [(&topic, 1), (&topic, -1), (&missing, 0)] {
        let result = broker.connect().list_offset(topic, partition, LATEST);
        assert_eq!((result.error_code, result.offset), (code::UNKNOWN_TOPIC_OR_PARTITION, -1));
    }
}
