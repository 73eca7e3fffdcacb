//! Connections: the order of replies, slow senders, and bytes that are not requests.

use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest, MetadataRequest, ProduceRequest};

use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::{Broker, Connection};
use crate::{WIDE, code};

#[test]
fn pipelined_replies_keep_request_order_across_shards_and_behind_a_long_poll() {
    let broker = Broker::start();
    let (quiet, wide) = (broker.topic(1), broker.topic(WIDE));
    let mut client = broker.connect();

    let first = client.send(PRODUCE, &produce_request(&wide, [(0, Batch::of(1).encode())]));
    let poll = client.send(FETCH, &long_poll(fetch_request(&quiet, [(0, 0)])));
    let behind: Vec<_> = (1..WIDE)
        .cycle()
        .take(2 * (WIDE as usize - 1))
        .map(|partition| {
            let produce = produce_request(&wide, [(partition, Batch::of(1).encode())]);
            (client.send(PRODUCE, &produce), client.send(2, &ApiVersionsRequest::default()))
        })
        .collect();

    assert_eq!(produced(client.receive(first)).error_code, code::NONE);
    assert!(client.is_quiet(), "a reply overtook the long poll");
    broker.connect().append(&quiet, 0, &Batch::of(1));
    assert_eq!(batches(&fetched(client.receive(poll))).len(), 1);
    for (n, (produce, api_versions)) in (0..).zip(behind) {
        let result = produced(client.receive(produce));
        let (lap, partition) = (n / (WIDE - 1), 1 + n % (WIDE - 1));
        assert_eq!((result.index, result.base_offset), (partition, lap.into()));
        assert_eq!(client.receive(api_versions).error_code, code::NONE);
    }
}

#[test]
fn requests_that_arrive_in_one_write_are_appended_in_order() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let request = produce_request(&topic, [(0, Batch::of(2).encode())]);
    let (frames, pending): (Vec<_>, Vec<_>) =
        (0..200).map(|_| client.frame(PRODUCE, &request)).unzip();
    client.write(&frames.concat()).unwrap();
    for (n, pending) in (0..).zip(pending) {
        assert_eq!(produced(client.receive(pending)).base_offset, 2 * n);
    }
}

#[test]
fn a_request_that_arrives_one_byte_at_a_time_is_served() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let (mut client, mut other) = (broker.connect(), broker.connect());
    let batch = Batch::of(2);
    let (frame, pending) = client.frame(PRODUCE, &produce_request(&topic, [(0, batch.encode())]));
    for byte in frame {
        // The round trip keeps the bytes apart, and shows that others are served meanwhile.
        assert_eq!(other.end_offset(&topic, 0), 0);
        client.write(&[byte]).unwrap();
    }
    assert_eq!(produced(client.receive(pending)).error_code, code::NONE);
    assert_eq!(only(batches(&client.fetch(&topic, 0, 0))).records, batch.records);
}

#[test]
fn bytes_that_are_not_a_request_close_only_their_own_connection() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut bystander = broker.connect();
    for (n, (what, bytes)) in (0..).zip(bad_input(&mut broker.connect())) {
        let mut client = broker.connect();
        client.write(&bytes).unwrap();
        assert!(client.closes(), "{what}");
        assert_eq!(bystander.append(&topic, 0, &Batch::of(1)), n, "after {what}");
    }
}

fn bad_input(framer: &mut Connection) -> Vec<(&'static str, Vec<u8>)> {
    let huge = i32::MAX.to_be_bytes();
    let huge_varint = [0xff, 0xff, 0xff, 0xff, 0x07];
    let produce = [&[0xff, 0xff, 0, 1, 0, 0, 0, 0][..], &huge].concat();
    let fetch = [&[0; 17][..], &huge].concat();
    let mut unknown_api = framer.frame(0, &ApiVersionsRequest::default()).0;
    unknown_api[4..6].copy_from_slice(&9999i16.to_be_bytes());
    vec![
        ("a negative size", (-1i32).to_be_bytes().into()),
        ("a size of zero", vec![0; 4]),
        ("a size of 2 GiB", huge.into()),
        ("a frame shorter than a header", vec![0, 0, 0, 3, 0, 18, 0]),
        ("an unknown API", unknown_api),
        ("an unknown version", framer.frame_with_body::<MetadataRequest>(999, &[0; 8]).0),
        ("a missing body", framer.frame_with_body::<MetadataRequest>(1, &[]).0),
        ("a huge count in Metadata", framer.frame_with_body::<MetadataRequest>(1, &huge).0),
        ("a huge compact count", framer.frame_with_body::<MetadataRequest>(12, &huge_varint).0),
        ("a huge count in Produce", framer.frame_with_body::<ProduceRequest>(3, &produce).0),
        ("a huge count in Fetch", framer.frame_with_body::<FetchRequest>(4, &fetch).0),
        ("HTTP", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".into()),
        ("TLS", vec![0x16, 0x03, 0x01, 0x02, 0x00, 0x01, 0x00, 0x01, 0xfc, 0x03, 0x03]),
    ]
}

#[test]
fn clients_that_leave_in_the_middle_of_a_request_disturb_no_one() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let request = produce_request(&topic, [(0, Batch::of(100).encode())]);
    for sent_bytes in [0, 2, 4, 10, 500] {
        let mut client = broker.connect();
        let (frame, _) = client.frame(PRODUCE, &request);
        client.write(&frame[..sent_bytes]).unwrap();
    }
    let mut poller = broker.connect();
    poller.send(FETCH, &long_poll(fetch_request(&topic, [(0, 0)])));
    assert!(poller.is_quiet());
    drop(poller);

    let mut client = broker.connect();
    assert_eq!(client.append(&topic, 0, &Batch::of(1)), 0);
    assert_eq!(client.read_all(&topic, 0).len(), 1);
}
