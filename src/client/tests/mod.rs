//! The producer against a scripted broker, which fails in ways that a real one rarely does.

mod failover;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem::take;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::list_offsets_response::*;
use kafka_protocol::messages::metadata_response::*;
use kafka_protocol::messages::produce_response::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::format::batch::{Codec, RecordReader, batches};

const TIMEOUT: Duration = Duration::from_secs(30);
const MESSAGES: u64 = 40;

/// What the broker does with one Produce request.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Refuse(ResponseError),
    /// Stores the batch, and reports a time-out.
    TimeOut,
    /// Stores the batch, and closes the connection.
    LoseReply,
    LoseRequest,
    /// Closes the connection, and also the next one during its handshake.
    GoDown,
}

/// A broker with one partition. Each message's timestamp is its tag.
#[derive(Default)]
struct Script {
    faults: VecDeque<Fault>,
    log: Vec<u64>,
    next_sequence: Option<i32>,
    is_going_down: bool,
}

impl Script {
    /// The error code to answer with, or `None` to close the connection.
    fn produce(&mut self, records: &[u8]) -> Option<i16> {
        let fault = self.faults.pop_front().unwrap_or(Fault::None);
        self.is_going_down |= fault == Fault::GoDown;
        let code = match fault {
            Fault::Refuse(error) => error.code(),
            Fault::LoseRequest | Fault::GoDown => return None,
            _ => self.append(records),
        };
        match fault {
            Fault::TimeOut => Some(ResponseError::RequestTimedOut.code()),
            Fault::LoseReply => None,
            _ => Some(code),
        }
    }

    fn append(&mut self, records: &[u8]) -> i16 {
        let batch = batches(records).next().unwrap().unwrap();
        let sequence = batch.header.base_sequence;
        match self.next_sequence {
            _ if batch.header.producer_id < 0 => {}
            Some(next) if sequence < next => return 0,
            Some(next) if sequence > next => return ResponseError::OutOfOrderSequenceNumber.code(),
            _ => self.next_sequence = Some(sequence + batch.header.record_count),
        }
        let mut reader = RecordReader::new();
        self.log.extend(reader.read(batch).unwrap().map(|r| r.unwrap().timestamp_ms as u64));
        0
    }
}

/// `answer` gives the reply to a request, an empty one to stay silent, or `None` to hang up.
fn serve(mut stream: TcpStream, answer: impl Fn(Bytes) -> Option<Vec<u8>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let mut size = [0; 4];
        stream.read_exact(&mut size)?;
        let mut request = vec![0; u32::from_be_bytes(size) as usize];
        stream.read_exact(&mut request)?;
        let Some(reply) = answer(request.into()) else { return Ok(()) };
        if !reply.is_empty() {
            stream.write_all(&[&(reply.len() as u32).to_be_bytes()[..], &reply].concat())?;
        }
    }
}

fn answer(mut request: Bytes, port: u16, script: &Mutex<Script>) -> Option<Vec<u8>> {
    let header = decode_request_header_from_buffer(&mut request).unwrap();
    let (version, mut out) =
        (header.request_api_version, header.correlation_id.to_be_bytes().to_vec());
    match ApiKey::try_from(header.request_api_key).unwrap() {
        ApiKey::ApiVersions if take(&mut script.lock().unwrap().is_going_down) => return None,
        ApiKey::ApiVersions => {
            let api = |(key, max)| ApiVersion::default().with_api_key(key).with_max_version(max);
            let apis = [(0, 7), (1, 10), (2, 2), (3, 4), (19, 4), (22, 0)].map(api).to_vec();
            ApiVersionsResponse::default().with_api_keys(apis).encode(&mut out, version)
        }
        ApiKey::Metadata => {
            let broker = MetadataResponseBroker::default().with_host("127.0.0.1".into());
            let topic = MetadataResponseTopic::default().with_partitions(vec![Default::default()]);
            let reply =
                MetadataResponse::default().with_brokers(vec![broker.with_port(port.into())]);
            reply.with_topics(vec![topic]).encode(&mut out, version)
        }
        ApiKey::ListOffsets => {
            let topic =
                ListOffsetsTopicResponse::default().with_partitions(vec![Default::default()]);
            ListOffsetsResponse::default().with_topics(vec![topic]).encode(&mut out, version)
        }
        ApiKey::InitProducerId => {
            InitProducerIdResponse::default().with_producer_id(7.into()).encode(&mut out, version)
        }
        _ => {
            let request = ProduceRequest::decode(&mut request, version).unwrap();
            let records = request.topic_data[0].partition_data[0].records.as_ref().unwrap();
            let code = script.lock().unwrap().produce(records)?;
            produce_reply(code).encode(&mut out, version)
        }
    }
    .unwrap();
    Some(out)
}

fn produce_reply(error_code: i16) -> ProduceResponse {
    let result = PartitionProduceResponse::default().with_error_code(error_code);
    let topic = TopicProduceResponse::default().with_partition_responses(vec![result]);
    ProduceResponse::default().with_responses(vec![topic])
}

fn options(idempotent: bool) -> ProducerOptions {
    ProducerOptions {
        acks: Acks::All,
        codec: Codec::None,
        idempotent,
        batch_bytes: 170,
        transaction_timeout: None,
    }
}

fn message(tag: u64) -> Message<'static> {
    Message { tag, partition: None, timestamp_ms: tag as i64, key: None, value: None, headers: &[] }
}

/// Sends messages until one fails. Returns how many the producer took, its tally and the log.
fn run(faults: &[Fault], idempotent: bool) -> (u64, Tally, Vec<u64>) {
    let script = Script { faults: faults.iter().copied().collect(), ..Script::default() };
    let script = Arc::new(Mutex::new(script));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let address = format!("127.0.0.1:{port}");
    let shared = Arc::downgrade(&script);
    let acceptor = thread::spawn(move || {
        for stream in listener.incoming() {
            let Some(script) = shared.upgrade() else { return };
            thread::spawn(move || serve(stream?, |request| answer(request, port, &script)));
        }
    });

    let cluster = Cluster::connect(&address, &Security::NONE, TIMEOUT).unwrap();
    let mut producer = Producer::new(cluster, "t", options(idempotent)).unwrap();
    let taken =
        (0..MESSAGES).take_while(|&tag| producer.push(&message(tag)).is_ok()).count() as u64;
    if taken == MESSAGES {
        let _ = producer.flush();
    }
    let (tally, log) = (producer.tally(), script.lock().unwrap().log.clone());
    drop(script);
    while !acceptor.is_finished() {
        drop(TcpStream::connect(&address));
        thread::yield_now();
    }
    (taken, tally, log)
}

fn faults(refusal: ResponseError) -> impl Strategy<Value = Vec<Fault>> {
    let kinds = vec![Fault::Refuse(refusal), Fault::TimeOut, Fault::LoseReply, Fault::LoseRequest];
    let fault = prop_oneof![3 => Just(Fault::None), 1 => proptest::sample::select(kinds)];
    proptest::collection::vec(fault, 0..10)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_idempotent_producer_outlasts_passing_faults_without_a_duplicate(
        faults in faults(ResponseError::NotLeaderOrFollower),
    ) {
        let (_, tally, log) = run(&faults, true);
        prop_assert_eq!(tally, Tally { delivered: MESSAGES, ..Tally::default() });
        prop_assert_eq!(log, (0..MESSAGES).collect::<Vec<_>>());
    }

    #[test]
    fn the_tally_is_true_whatever_fails(
        faults in prop_oneof![
            faults(ResponseError::NotEnoughReplicas),
            faults(ResponseError::MessageTooLarge),
        ],
        idempotent: bool,
    ) {
        let (taken, tally, log) = run(&faults, idempotent);
        prop_assert!(log.is_sorted_by(|a, b| a < b), "duplicated or reordered: {:?}", log);
        let sure = |tag: &u64| !tally.in_doubt.contains(tag);
        let expected: Vec<_> = (0..taken).filter(sure).filter(|t| !tally.not_stored.contains(t)).collect();
        prop_assert_eq!(tally.delivered, expected.len() as u64);
        prop_assert_eq!(log.into_iter().filter(sure).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_producer_outlasts_a_broker_that_goes_down_during_a_handshake() {
    let (_, tally, log) = run(&[Fault::None, Fault::GoDown], true);
    assert_eq!(tally, Tally { delivered: MESSAGES, ..Tally::default() });
    assert_eq!(log, Vec::from_iter(0..MESSAGES));
}

#[test]
fn a_peer_that_is_not_a_broker_is_named_as_such() {
    let huge_count = b"\0\0\0\x0a\0\0\0\x01\0\0\x7f\xff\xff\xff";
    for greeting in
        [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], b"\x15\x03\x03\0\x02", huge_count, b""]
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            stream.read_exact(&mut [0; 20])?;
            stream.write_all(greeting)
        });
        let error = Connection::connect(&address, &Security::NONE, TIMEOUT).err().unwrap();
        match greeting {
            [0x15, ..] => assert!(matches!(error, ClientError::TlsNeeded { .. }), "{error}"),
            _ => assert!(matches!(error, ClientError::NotKafka { .. }), "{error}"),
        }
    }
}

#[test]
fn a_silent_peer_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let error =
        Connection::connect(&address, &Security::NONE, Duration::from_millis(50)).err().unwrap();
    assert!(error.is_transient(), "{error}");
}
