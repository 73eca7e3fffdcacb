//! Fetch: limits, errors and long polls.

use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchResponse;
use uuid::Uuid;

use crate::common::batch::{Batch, Record};
use crate::common::requests::*;
use crate::common::{Broker, Options, Stop, Topic, unique_name};
use crate::{WIDE, code};

fn batch_of_bytes(value_bytes: usize) -> Batch {
    Batch::new([Record::new(vec![7; value_bytes])])
}

/// How many whole batches each partition returned, in the order of the reply.
fn batch_counts(response: FetchResponse) -> Vec<usize> {
    only(response.responses).partitions.iter().map(|data| batches(data).len()).collect()
}

#[test]
fn an_offset_inside_a_batch_returns_that_whole_batch_first() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let sent = [1, 62, 1, 1, 130, 3].map(Batch::of);
    let bases = sent.each_ref().map(|batch| client.append(&topic, 0, batch));
    for (base, batch) in bases.into_iter().zip(sent) {
        for offset in base..base + i64::from(batch.record_count) {
            let first = batches(&client.fetch(&topic, 0, offset)).remove(0);
            assert_eq!((first.base_offset, &first.records), (base, &batch.records));
        }
    }
}

#[test]
fn the_first_batch_is_returned_even_when_it_exceeds_a_limit() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    for _ in 0..2 {
        client.append(&topic, 0, &batch_of_bytes(200_000));
    }
    for (request_limit, partition_limit) in [(1, 1 << 20), (1 << 20, 1), (0, 0)] {
        let mut request = fetch_request(&topic, [(0, 0)]).with_max_bytes(request_limit);
        request.topics[0].partitions[0].partition_max_bytes = partition_limit;
        assert_eq!(batch_counts(client.call(FETCH, &request)), [1]);
    }
}

#[test]
fn only_the_first_partition_with_data_may_exceed_max_bytes() {
    let broker = Broker::start();
    let topic = broker.topic(WIDE);
    let mut client = broker.connect();
    for partition in 2..WIDE {
        client.append(&topic, partition, &batch_of_bytes(1000));
    }
    let request = fetch_request(&topic, (0..WIDE).map(|p| (p, 0))).with_max_bytes(1);
    let expected: Vec<_> = (0..WIDE).map(|partition| usize::from(partition == 2)).collect();
    assert_eq!(batch_counts(client.call(FETCH, &request)), expected);
}

#[test]
fn limits_bound_each_partition_and_the_whole_reply() {
    let broker = Broker::start();
    let topic = broker.topic(WIDE);
    let mut client = broker.connect();
    let batch = batch_of_bytes(1000).encode();
    for _ in 0..4 {
        client.call(PRODUCE, &produce_request(&topic, (0..WIDE).map(|p| (p, batch.clone()))));
    }
    let mut request = fetch_request(&topic, (0..WIDE).map(|p| (p, 0)));
    assert_eq!(batch_counts(client.call(FETCH, &request)), [4; WIDE as usize]);

    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = 2 * batch.len() as i32;
    }
    assert_eq!(batch_counts(client.call(FETCH, &request)), [2; WIDE as usize]);

    request.max_bytes = 5 * batch.len() as i32;
    let total: usize = batch_counts(client.call(FETCH, &request)).iter().sum();
    assert!((1..=5).contains(&total), "{total} batches");
}

#[test]
fn with_nothing_to_return_the_records_are_empty_and_not_null() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let missing = Topic { name: unique_name(), id: Uuid::new_v4() };
    let mut client = broker.connect();
    for version in [4, 11, 12, 18] {
        let unknown_topic =
            if version >= 13 { code::UNKNOWN_TOPIC_ID } else { code::UNKNOWN_TOPIC_OR_PARTITION };
        for (topic, from, expected) in [
            (&topic, (0, 0), code::NONE),
            (&topic, (0, 1), code::OFFSET_OUT_OF_RANGE),
            (&topic, (1, 0), code::UNKNOWN_TOPIC_OR_PARTITION),
            (&topic, (-1, 0), code::UNKNOWN_TOPIC_OR_PARTITION),
            (&missing, (0, 0), unknown_topic),
        ] {
            let data = fetched(client.call(version, &fetch_request(topic, [from])));
            assert_eq!((data.error_code, data.records), (expected, Some(<_>::default())));
        }
    }
}

#[test]
fn an_offset_out_of_range_is_reported_without_waiting() {
    let broker = Broker::start();
    let topic = broker.topic(WIDE);
    let mut client = broker.connect();
    client.append(&topic, 0, &Batch::of(3));
    for offset in [4, i64::MAX, -5] {
        let offsets = (0..WIDE).map(|p| (p, if p == 0 { offset } else { 0 }));
        let response = client.call(FETCH, &long_poll(fetch_request(&topic, offsets)));
        for data in only(response.responses).partitions {
            let bad = data.partition_index == 0;
            assert_eq!(data.error_code, if bad { code::OFFSET_OUT_OF_RANGE } else { code::NONE });
        }
    }
}

#[test]
fn a_long_poll_wakes_on_a_write_to_any_of_its_partitions() {
    let broker = Broker::start();
    let topic = broker.topic(WIDE);
    let (mut consumer, mut producer) = (broker.connect(), broker.connect());
    let mut ends = [0; WIDE as usize];
    for partition in [0, 1, 2, 8, 16, WIDE - 1] {
        let poll = consumer.send(FETCH, &long_poll(fetch_request(&topic, (0..).zip(ends))));
        assert!(consumer.is_quiet());
        producer.append(&topic, partition, &Batch::of(1));
        let expected: Vec<_> = (0..WIDE).map(|p| usize::from(p == partition)).collect();
        assert_eq!(batch_counts(consumer.receive(poll)), expected);
        ends[partition as usize] += 1;
    }
}

#[test]
fn a_write_wakes_every_consumer_that_waits_for_it() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let request = long_poll(fetch_request(&topic, [(0, 0)]));
    let mut consumers: Vec<_> = (0..8).map(|_| broker.connect()).collect();
    let polls: Vec<_> = consumers.iter_mut().map(|client| client.send(FETCH, &request)).collect();
    assert!(consumers[0].is_quiet());
    broker.connect().append(&topic, 0, &Batch::of(1));
    for (consumer, poll) in consumers.iter_mut().zip(polls) {
        assert_eq!(batch_counts(consumer.receive(poll)), [1]);
    }
}

#[test]
fn min_bytes_counts_all_partitions_together() {
    let broker = Broker::start();
    let topic = broker.topic(WIDE);
    let (mut consumer, mut producer) = (broker.connect(), broker.connect());
    let request = long_poll(fetch_request(&topic, (0..WIDE).map(|p| (p, 0)))).with_min_bytes(2500);
    let poll = consumer.send(FETCH, &request);
    for partition in [0, 10, 20] {
        assert!(consumer.is_quiet(), "a reply before the write to partition {partition}");
        producer.append(&topic, partition, &batch_of_bytes(1000));
    }
    assert_eq!(batch_counts(consumer.receive(poll)).iter().sum::<usize>(), 3);
}

#[test]
fn max_wait_ends_the_wait_with_whatever_there_is() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let request = fetch_request(&topic, [(0, 0)]).with_min_bytes(1 << 20).with_max_wait_ms(300);
    for stored in 0..2 {
        let start = Instant::now();
        assert_eq!(batch_counts(client.call(FETCH, &request)), [stored]);
        assert!(start.elapsed() > Duration::from_millis(200), "it did not wait");
        client.append(&topic, 0, &Batch::of(1));
    }
}

#[test]
fn an_incremental_fetch_in_an_unknown_session_is_refused() {
    let broker = Broker::start();
    let request =
        fetch_request(&broker.topic(1), [(0, 0)]).with_session_id(7).with_session_epoch(1);
    assert_eq!(broker.connect().call(FETCH, &request).error_code, code::FETCH_SESSION_ID_NOT_FOUND);
}

#[test]
fn an_incremental_fetch_waits_on_its_sessions_partitions_and_names_only_the_news() {
    let broker = Broker::start();
    let (topic, mut client, mut producer) =
        (broker.topic(crate::WIDE), broker.connect(), broker.connect());
    let full = client.call(
        FETCH,
        &fetch_request(&topic, (0..crate::WIDE).map(|it| (it, 0))).with_session_epoch(0),
    );
    assert_eq!(only(full.responses).partitions.len(), crate::WIDE as usize);
    let next = |epoch, offsets: &[(i32, i64)]| {
        let mut request = fetch_request(&topic, offsets.iter().copied());
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request.with_session_id(full.session_id).with_session_epoch(epoch)
    };
    assert_eq!(client.call(FETCH, &next(1, &[])).responses, []);

    let mut moved = Vec::new();
    for (epoch, partition) in (2..).zip([5, 0, 23]) {
        let waiting = client.send(FETCH, &long_poll(next(epoch, &moved)));
        producer.append(&topic, partition, &Batch::of(1));
        let news = fetched(client.receive(waiting));
        assert_eq!((news.partition_index, batches(&news).len()), (partition, 1));
        moved = vec![(partition, 1)];
    }
    // The client has not moved on, so it gets the same again; and nothing once it has forgotten it.
    assert_eq!(batches(&fetched(client.call(FETCH, &next(5, &[])))).len(), 1);
    let forgotten = kafka_protocol::messages::fetch_request::ForgottenTopic::default()
        .with_topic(text(&topic.name));
    let forget = next(6, &[]).with_forgotten_topics_data(vec![forgotten.with_partitions(vec![23])]);
    assert_eq!(client.call(FETCH, &forget).responses, []);
    let codes = [6, 7, -1, 8].map(|epoch| client.call(FETCH, &next(epoch, &[])).error_code);
    assert_eq!(codes, [code::INVALID_FETCH_SESSION_EPOCH, 0, 0, code::FETCH_SESSION_ID_NOT_FOUND]);
}

#[test]
fn a_session_counts_as_told_only_what_a_reply_has_carried() {
    let broker = Broker::start();
    let (topic, mut client, mut producer) = (broker.topic(2), broker.connect(), broker.connect());
    let full = client.call(FETCH, &fetch_request(&topic, [(0, 0), (1, 0)]).with_session_epoch(0));
    let next = |epoch, offsets: &[(i32, i64)]| {
        let mut request = fetch_request(&topic, offsets.iter().copied());
        request.topics.retain(|topic| !topic.partitions.is_empty());
        request.with_session_id(full.session_id).with_session_epoch(epoch)
    };
    // The first write is seen by a round that does not reply, and the second does not fit the reply.
    let batch = batch_of_bytes(1000);
    let request = long_poll(next(1, &[])).with_min_bytes(1500).with_max_bytes(1500);
    let waiting = client.send(FETCH, &request);
    [0, 1].into_iter().for_each(|partition| _ = producer.append(&topic, partition, &batch));
    assert_eq!(batch_counts(client.receive(waiting)), [1, 0]);
    let rest = fetched(client.call(FETCH, &next(2, &[(0, 1)])));
    assert_eq!((rest.partition_index, batches(&rest).len()), (1, 1));
}

#[test]
fn a_log_of_many_segments_reads_back_warm_and_cold() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.create_topic("long", 2, &[("segment.bytes", "1048576")]);
    let mut client = broker.connect();
    let mut expected = [Vec::new(), Vec::new()];
    for (n, value_bytes) in (0u8..48).zip([10, 5000, 700_000, 60_000, 1].into_iter().cycle()) {
        let record = Record::new(vec![n; value_bytes]);
        let offset = client.append(&topic, (n % 2).into(), &Batch::new([record.clone()]));
        expected[usize::from(n % 2)].push((offset, record));
    }
    let read = |broker: &Broker| [0, 1].map(|p| broker.connect().read_all(&topic, p));
    assert!(read(&broker) == expected);
    for how in [Stop::Kill, Stop::Terminate] {
        broker.restart(how);
        assert!(read(&broker) == expected, "after {how:?}");
    }
}
