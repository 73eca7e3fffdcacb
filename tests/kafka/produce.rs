//! Produce: what is accepted, what is refused, and what is stored.

use uuid::Uuid;

use crate::common::batch::{Batch, Codec, Record, now_ms};
use crate::common::requests::*;
use crate::common::{Broker, Connection, Topic, unique_name, wait_for};
use crate::{WIDE, code};

#[track_caller]
fn assert_refused(client: &mut Connection, topic: &Topic, records: Vec<u8>, expected: i16) {
    let end = client.end_offset(topic, 0);
    let result = client.produce(topic, 0, records);
    assert_eq!((result.error_code, result.base_offset), (expected, -1));
    assert_eq!(client.end_offset(topic, 0), end, "the log changed");
}

fn with_bad_crc(batch: &Batch) -> Vec<u8> {
    let mut bytes = batch.encode();
    *bytes.last_mut().unwrap() ^= 1;
    bytes
}

#[test]
fn produce_never_creates_a_topic() {
    let broker = Broker::start();
    let missing = Topic { name: unique_name(), id: Uuid::nil() };
    let mut client = broker.connect();
    let result = client.produce(&missing, 0, Batch::of(1).encode());
    assert_eq!((result.error_code, result.base_offset), (code::UNKNOWN_TOPIC_OR_PARTITION, -1));
    assert_eq!(client.describe(&missing.name).error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn acks_0_gets_no_reply_and_the_next_reply_is_in_step() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let request = produce_request(&topic, [(0, Batch::of(2).encode())]);
    client.send(PRODUCE, &request.clone().with_acks(0));
    assert_eq!(produced(client.call(PRODUCE, &request.clone().with_acks(1))).base_offset, 2);

    // Nothing follows this one, so it has to become visible by itself.
    client.send(PRODUCE, &request.with_acks(0));
    wait_for("the records to be visible", || (client.end_offset(&topic, 0) == 6).then_some(()));
}

#[test]
fn acks_0_reports_an_error_by_closing_the_connection() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    for partition in [(0, with_bad_crc(&Batch::of(1))), (1, Batch::of(1).encode())] {
        let mut client = broker.connect();
        client.send(PRODUCE, &produce_request(&topic, [partition]).with_acks(0));
        assert!(client.closes());
    }
}

#[test]
fn acks_other_than_all_0_and_1_are_refused() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    for acks in [2, -2] {
        let request = produce_request(&topic, [(0, Batch::of(1).encode())]).with_acks(acks);
        let result = produced(client.call(PRODUCE, &request));
        assert_eq!((result.error_code, result.base_offset), (code::INVALID_REQUIRED_ACKS, -1));
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn a_bad_partition_fails_alone_with_base_offset_minus_1() {
    let broker = Broker::start();
    let topic = broker.topic(WIDE);
    let mut client = broker.connect();
    let (batch, corrupt) = (Batch::of(2), 5);
    let partitions = (-1..=WIDE)
        .map(|index| (index, if index == corrupt { with_bad_crc(&batch) } else { batch.encode() }));
    let response = client.call(PRODUCE, &produce_request(&topic, partitions));

    let mut results = only(response.responses).partition_responses;
    results.sort_by_key(|result| result.index);
    assert!(results.iter().map(|result| result.index).eq(-1..=WIDE));
    for result in results {
        let expected = match result.index {
            -1 | WIDE => (code::UNKNOWN_TOPIC_OR_PARTITION, -1),
            index if index == corrupt => (code::CORRUPT_MESSAGE, -1),
            _ => (code::NONE, 0),
        };
        assert_eq!((result.error_code, result.base_offset), expected, "{}", result.index);
    }
    for index in 0..WIDE {
        assert_eq!(client.end_offset(&topic, index), if index == corrupt { 0 } else { 2 });
    }
}

#[test]
fn one_request_writes_to_several_topics() {
    let broker = Broker::start();
    let topics: Vec<_> = (0..6).map(|_| broker.topic(1)).collect();
    let mut client = broker.connect();
    let to = |topic: &Topic| {
        produce_request(topic, [(0, Batch::new([Record::new(&*topic.name)]).encode())])
    };
    let all = topics.iter().flat_map(|topic| to(topic).topic_data).collect();
    let response = client.call(PRODUCE, &to(&topics[0]).with_topic_data(all));
    assert_eq!(response.responses.len(), topics.len());
    for topic in topics {
        let (_, record) = only(client.read_all(&topic, 0));
        assert_eq!(record.value, Some(topic.name.into()));
    }
}

#[test]
fn a_bad_crc_is_refused() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    for codec in Codec::ALL {
        let bytes = with_bad_crc(&Batch::of(3).compressed(codec));
        assert_refused(&mut client, &topic, bytes, code::CORRUPT_MESSAGE);
    }
}

#[test]
fn a_header_that_miscounts_its_records_is_refused_with_every_codec() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    for codec in Codec::ALL {
        for (record_count, last_offset_delta) in
            [(2, 1), (4, 3), (2, 2), (4, 2), (3, 1), (3, 3), (0, -1), (i32::MAX, i32::MAX - 1)]
        {
            println!("{codec:?}: count {record_count}, last delta {last_offset_delta}");
            let lying = Batch { codec, record_count, last_offset_delta, ..Batch::of(3) };
            assert_refused(&mut client, &topic, lying.encode(), code::INVALID_RECORD);
        }
    }
    assert_eq!(client.append(&topic, 0, &Batch::of(1)), 0);
}

#[test]
fn records_that_are_not_a_whole_batch_are_refused() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let whole = Batch::of(3).encode();
    for len in [0, 11, 60, whole.len() - 1] {
        let result = client.produce(&topic, 0, whole[..len].to_vec());
        assert!([code::CORRUPT_MESSAGE, code::INVALID_RECORD].contains(&result.error_code));
    }
    assert_eq!(client.end_offset(&topic, 0), 0);
}

#[test]
fn max_message_bytes_limits_a_batch_as_it_was_sent() {
    let broker = Broker::start();
    let zeroes = |len| Batch::new([Record::new(vec![0; len])]);
    let limit = zeroes(1000).encode().len().to_string();
    let topic = broker.create_topic(&unique_name(), 1, &[("max.message.bytes", &limit)]);
    let mut client = broker.connect();
    client.append(&topic, 0, &zeroes(1000));
    assert_refused(&mut client, &topic, zeroes(1001).encode(), code::MESSAGE_TOO_LARGE);
    client.append(&topic, 0, &zeroes(100_000).compressed(Codec::Gzip));
}

#[test]
fn nulls_empties_and_repeated_header_names_are_kept_exactly() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let fields = [None, Some(vec![]), Some(vec![0, 0xff])];
    let mut headers: Vec<_> = fields.iter().map(|value| ("h".to_owned(), value.clone())).collect();
    headers.push((String::new(), None));
    let mut records = Vec::new();
    for (key, value) in fields.iter().flat_map(|key| fields.iter().map(move |value| (key, value))) {
        let record = Record { key: key.clone(), value: value.clone(), ..Record::new("") };
        records.extend([record.clone(), Record { headers: headers.clone(), ..record }]);
    }
    client.append(&topic, 0, &Batch::new(records.clone()));
    assert_eq!(only(batches(&client.fetch(&topic, 0, 0))).records, records);
}

#[test]
fn a_batch_is_stored_as_it_was_sent_with_every_codec_and_snappy_framing() {
    /// The broker sets the base offset and the leader epoch, which lie before this.
    const MAGIC_AT: usize = 16;

    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    for codec in Codec::ALL {
        // Large enough for several blocks of each framed codec.
        let batch = Batch::of(10_000).compressed(codec);
        let offset = client.append(&topic, 0, &batch);
        let data = client.fetch(&topic, 0, offset);
        let stored = only(batches(&data));
        assert_eq!((stored.base_offset, stored.codec), (offset, codec));
        assert!(data.records.unwrap()[MAGIC_AT..] == batch.encode()[MAGIC_AT..], "{codec:?}");
    }
}

#[test]
fn a_missing_max_timestamp_is_computed_and_the_crc_redone() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    for codec in Codec::ALL {
        let mut batch = Batch { codec, max_timestamp_ms: -1, ..Batch::of(3) };
        batch.records[1].timestamp_ms += 60_000;
        let offset = client.append(&topic, 0, &batch);
        let stored = only(batches(&client.fetch(&topic, 0, offset)));
        assert_eq!(stored.max_timestamp_ms, batch.records[1].timestamp_ms, "{codec:?}");
        assert_eq!(stored.records, batch.records);
    }
}

#[test]
fn log_append_time_puts_the_brokers_time_in_the_reply_and_the_batch() {
    let broker = Broker::start();
    let settings = [("message.timestamp.type", "LogAppendTime")];
    let topic = broker.create_topic(&unique_name(), 1, &settings);
    let mut client = broker.connect();
    let old = Record { timestamp_ms: 1000, ..Record::new("old") };
    let mut times_ms = Vec::new();
    for codec in Codec::ALL {
        let before_ms = now_ms();
        let result =
            client.produce(&topic, 0, Batch::new([old.clone()]).compressed(codec).encode());
        let time_ms = result.log_append_time_ms;
        // The slack allows for a broker that reads a coarse clock, or reads it once per turn.
        assert!((before_ms - 1000..=now_ms() + 1000).contains(&time_ms), "{result:?}");
        let stored = only(batches(&client.fetch(&topic, 0, result.base_offset)));
        assert_eq!((stored.log_append_time, stored.max_timestamp_ms), (true, time_ms));
        times_ms.push(time_ms);
    }
    let found = client.list_offset(&topic, 0, old.timestamp_ms + 1);
    assert_eq!((found.offset, found.timestamp), (0, times_ms[0]));
}

#[test]
fn a_batch_that_is_refused_for_some_of_its_records_has_those_named() {
    let broker = Broker::start();
    let topic = broker.create_topic(&unique_name(), 1, &[("cleanup.policy", "compact")]);
    let record =
        |place: u8| Record { key: (place % 3 != 1).then(|| vec![place]), ..Record::new("v") };
    for (codec, version) in Codec::ALL.into_iter().zip([8, PRODUCE].into_iter().cycle()) {
        let batch = Batch::new((0..6).map(record)).compressed(codec);
        let request = produce_request(&topic, [(0, batch.encode())]);
        let result = produced(broker.connect().call(version, &request));
        let blamed: Vec<_> = result.record_errors.iter().map(|it| it.batch_index).collect();
        assert_eq!((result.error_code, blamed), (code::INVALID_RECORD, vec![1, 4]), "{codec:?}");
    }
}

const HOUR_MS: i64 = 3_600_000;
const TIME_BOUNDS: [(&str, &str); 2] = [
    ("message.timestamp.before.max.ms", "10800000"),
    ("message.timestamp.after.max.ms", "3600000"),
];

fn batch_at(times_ms: impl IntoIterator<Item = i64>) -> Batch {
    Batch::new(times_ms.into_iter().map(|timestamp_ms| Record { timestamp_ms, ..Record::new("v") }))
}

#[test]
fn a_batch_with_a_time_out_of_bounds_is_refused_and_the_records_are_named() {
    let broker = Broker::start();
    let topic = broker.create_topic(&unique_name(), 1, &TIME_BOUNDS);
    let (mut client, now_ms) = (broker.connect(), now_ms());
    let (old, too_old, too_new) =
        (now_ms - 2 * HOUR_MS, now_ms - 4 * HOUR_MS, now_ms + 2 * HOUR_MS);
    for codec in Codec::ALL {
        for (times_ms, culprits) in [
            ([now_ms, too_old, old], vec![1]),
            ([-1, old, too_new], vec![2]),
            ([too_new, now_ms, -2], vec![0, 2]),
        ] {
            let result = client.produce(&topic, 0, batch_at(times_ms).compressed(codec).encode());
            let blamed: Vec<_> = result.record_errors.iter().map(|it| it.batch_index).collect();
            assert_eq!((result.error_code, blamed), (code::INVALID_TIMESTAMP, culprits));
        }
    }
    assert_eq!(client.append(&topic, 0, &batch_at([old, -1, now_ms + HOUR_MS / 2])), 0);
    assert_eq!(client.append(&topic, 0, &batch_at([-1])), 3);
}

#[test]
fn the_bounds_on_a_time_do_not_apply_when_the_broker_gives_it() {
    let broker = Broker::start();
    let settings = [&TIME_BOUNDS[..], &[("message.timestamp.type", "LogAppendTime")]].concat();
    let topic = broker.create_topic(&unique_name(), 1, &settings);
    assert_eq!(broker.connect().append(&topic, 0, &batch_at([0, now_ms() + 2 * HOUR_MS])), 0);
}

#[test]
fn the_records_that_are_named_take_no_more_room_than_their_batch() {
    let broker = Broker::spawn(Default::default());
    let topic = broker.create_topic(&unique_name(), 1, &[("cleanup.policy", "compact")]);
    let batch = Batch::new(vec![Record::new(""); 10_000]).compressed(Codec::Gzip).encode();
    let most = batch.len() / 6;
    assert!(most < 10_000);
    assert_eq!(broker.connect().produce(&topic, 0, batch).record_errors.len(), most);
}
