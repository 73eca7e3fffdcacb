//! DeleteRecords, retention and the rules of compacted topics. Offsets never shift.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use crate::common::batch::{Batch, Record};
use crate::common::requests::*;
use crate::common::{Broker, Connection, Options, Stop, unique_name, wait_for};
use crate::{WIDE, code};

/// Each partition's error code and new start.
fn delete_records(
    connection: &mut Connection,
    version: i16,
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, i64)>,
) -> Vec<(i16, i64)> {
    let partitions = offsets.into_iter().map(|(index, offset)| {
        DeleteRecordsPartition::default().with_partition_index(index).with_offset(offset)
    });
    let topic =
        DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(partitions.collect());
    let request =
        DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
    let mut results = only(connection.call(version, &request).topics).partitions;
    results.sort_by_key(|result| result.partition_index);
    results.iter().map(|result| (result.error_code, result.low_watermark)).collect()
}

#[test]
fn delete_records_moves_the_start_in_every_version() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic(1), broker.connect());
    connection.append(&topic, 0, &Batch::of(5));
    for (version, start) in (0..=2).zip(1..) {
        assert_eq!(
            delete_records(&mut connection, version, &topic.name, [(0, start)]),
            [(0, start)]
        );
        assert_eq!(connection.list_offset(&topic, 0, EARLIEST).offset, start);
        assert_eq!(connection.fetch(&topic, 0, start - 1).error_code, code::OFFSET_OUT_OF_RANGE);
        let data = connection.fetch(&topic, 0, start);
        assert_eq!((data.log_start_offset, batches(&data)[0].base_offset), (start, 0));
    }
    assert_eq!(delete_records(&mut connection, 2, &topic.name, [(0, 1)]), [(0, 3)]);
    assert_eq!(connection.produce(&topic, 0, Batch::of(1).encode()).log_start_offset, 3);
}

#[test]
fn an_emptied_partition_has_its_earliest_at_its_latest_and_goes_on_from_there() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic(WIDE), broker.connect());
    (0..WIDE).for_each(|partition| _ = connection.append(&topic, partition, &Batch::of(3)));
    let results = delete_records(&mut connection, 2, &topic.name, (1..WIDE).map(|it| (it, -1)));
    assert_eq!(results, vec![(0, 3); WIDE as usize - 1]);
    assert_eq!([0, 1].map(|it| connection.list_offset(&topic, it, EARLIEST).offset), [0, 3]);
    assert_eq!(connection.end_offset(&topic, 1), 3);
    assert_eq!(batches(&connection.fetch(&topic, 1, 3)).len(), 0);
    assert_eq!(connection.append(&topic, 1, &Batch::of(1)), 3);
}

#[test]
fn delete_records_refuses_each_bad_partition_by_itself() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic(3), broker.connect());
    connection.append(&topic, 0, &Batch::of(2));
    assert_eq!(
        delete_records(&mut connection, 2, &topic.name, [(0, 1), (1, 1), (2, -2), (3, 0)]),
        [
            (0, 1),
            (code::OFFSET_OUT_OF_RANGE, -1),
            (code::OFFSET_OUT_OF_RANGE, -1),
            (code::UNKNOWN_TOPIC_OR_PARTITION, -1)
        ]
    );
}

#[test]
fn a_compacted_topic_refuses_a_record_without_a_key_and_delete_records() {
    let broker = Broker::start();
    let topic = broker.create_topic(&unique_name(), 1, &[("cleanup.policy", "compact")]);
    let (mut connection, keyed) =
        (broker.connect(), Record { key: Some(vec![]), ..Record::new("v") });
    let mixed = Batch::new([keyed.clone(), Record::new("v")]);
    assert_eq!(connection.produce(&topic, 0, mixed.encode()).error_code, code::INVALID_RECORD);
    assert_eq!(connection.append(&topic, 0, &Batch::new([keyed])), 0);
    let results = delete_records(&mut connection, 2, &topic.name, [(0, 1)]);
    assert_eq!(results, [(code::POLICY_VIOLATION, -1)]);
}

#[test]
fn retention_empties_a_partition_for_good() {
    let mut broker = Broker::spawn(Options::shards(1));
    let topic = broker.create_topic(&unique_name(), 1, &[("retention.ms", "1")]);
    let mut connection = broker.connect();
    connection.append(&topic, 0, &Batch::of(7));
    wait_for("retention", || {
        (connection.list_offset(&topic, 0, EARLIEST).offset == 7).then_some(())
    });
    broker.restart(Stop::Kill);
    let mut connection = broker.connect();
    assert_eq!(connection.list_offset(&topic, 0, EARLIEST).offset, 7);
    assert_eq!(connection.append(&topic, 0, &Batch::of(1)), 7);
}

#[test]
fn below_the_disk_reserve_only_produces_are_refused() {
    let mut broker = Broker::spawn(Options::shards(1));
    let topic = broker.topic(1);
    broker.connect().append(&topic, 0, &Batch::of(2));
    broker.stop(Stop::Kill);
    broker.resume(Options { disk_reserve: Some("1000000GiB"), ..Options::shards(1) });
    let mut connection = broker.connect();
    let refused = connection.produce(&topic, 0, Batch::of(1).encode());
    assert_eq!(refused.error_code, code::STORAGE_ERROR);
    assert!(refused.error_message.unwrap().contains("disk is full"));
    assert!(broker.log().contains("produces are refused until there is room"));
    assert_eq!(connection.read_all(&topic, 0).len(), 2);
    assert_eq!(delete_records(&mut connection, 2, &topic.name, [(0, 1)]), [(0, 1)]);
    assert_eq!(connection.delete_topic(&topic.name), 0);
}
