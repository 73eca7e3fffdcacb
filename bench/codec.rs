//! Produce and Fetch, each from a request's body to its response's, and the check of a batch.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::Encodable;
use keelmq::internals::{BatchBuilder, Codec, Validator, fetch, produce};
use rand::RngExt;

/// The last version of either request that names its topics. It is flexible.
const VERSION: i16 = 12;
const PARTITION_COUNTS: [i32; 2] = [1, 64];

/// A batch of random hexadecimal text, which an entropy coder halves.
pub fn batch(codec: Codec, record_count: u64, value_bytes: usize) -> Vec<u8> {
    let (mut builder, mut random, mut out) = (BatchBuilder::new(codec), crate::random(), vec![]);
    for _ in 0..record_count {
        let digits = (0..value_bytes).map(|_| b"0123456789abcdef"[random.random_range(0..16)]);
        builder.push(1_700_000_000_000, None, Some(&digits.collect::<Vec<_>>()), &[]);
    }
    builder.finish(None, &mut out).unwrap();
    out
}

fn encode(request: &impl Encodable) -> Vec<u8> {
    let mut body = Vec::new();
    request.encode(&mut body, VERSION).unwrap();
    body
}

pub fn produce(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("produce");
    let records = Some(batch(Codec::None, 1, 1024).into());
    let partition = PartitionProduceData::default().with_records(records);
    for count in PARTITION_COUNTS {
        let partitions = (0..count).map(|index| partition.clone().with_index(index)).collect();
        let topic = TopicProduceData::default().with_name(TopicName("orders".into()));
        let topics = vec![topic.with_partition_data(partitions)];
        let (body, mut out) = (encode(&ProduceRequest::default().with_topic_data(topics)), vec![]);
        group.bench_function(BenchmarkId::new("partitions", count), |bencher| {
            bencher.iter(|| answer_produce(black_box(&body), black_box(&mut out)));
        });
    }
}

fn answer_produce(body: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let request = produce::Request::parse(body, black_box(VERSION)).unwrap();
    let mut response = produce::Response::begin(out, black_box(VERSION), request.topics.len());
    for topic in request.topics {
        response.topic(topic.topic, topic.partitions.len());
        for partition in topic.partitions {
            response.partition(produce::PartitionResult {
                index: black_box(partition).index,
                error_code: 0,
                base_offset: 1_000_000,
                append_time_ms: -1,
                log_start_offset: 0,
                error_message: None,
                bad_records: &[],
                leader: None,
            });
        }
    }
    response.finish(&[]);
}

pub fn fetch(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("fetch");
    for count in PARTITION_COUNTS {
        let partitions = (0..count).map(|index| FetchPartition::default().with_partition(index));
        let topic = FetchTopic::default().with_topic(TopicName("orders".into()));
        let topics = vec![topic.with_partitions(partitions.collect())];
        let (body, mut out) = (encode(&FetchRequest::default().with_topics(topics)), vec![]);
        group.bench_function(BenchmarkId::new("partitions", count), |bencher| {
            bencher.iter(|| answer_fetch(black_box(&body), black_box(&mut out)));
        });
    }
}

fn answer_fetch(body: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let version = black_box(VERSION);
    let fetch::Request { topics, isolation, .. } = fetch::Request::parse(body, version).unwrap();
    let mut response = fetch::Response::begin(out, version, isolation, Ok(0), topics.len());
    for topic in topics {
        response.topic(topic.topic, topic.partitions.len());
        for partition in topic.partitions {
            response.partition(
                fetch::PartitionResult {
                    index: black_box(partition).index,
                    error_code: 0,
                    high_watermark: 1_000_000,
                    last_stable_offset: 1_000_000,
                    log_start_offset: 0,
                    aborted: &[],
                    records_bytes: 128 << 10,
                    preferred_replica: None,
                    leader: None,
                },
                &[],
            );
        }
    }
    response.finish(&[]);
}

pub fn validate(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validate");
    let plain = [(1, 128), (1, 1024), (128, 1024), (1200, 100)].map(|shape| (Codec::None, shape));
    let compressed = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    let cases = plain.into_iter().chain(compressed.map(|codec| (codec, (128, 1024))));
    let mut validator = Validator::new();
    for (codec, (record_count, value_bytes)) in cases {
        let batch = batch(codec, record_count, value_bytes);
        let id = BenchmarkId::new(codec.to_string(), format!("{record_count}x{value_bytes}"));
        group.throughput(Throughput::Elements(record_count));
        group.bench_function(id, |bencher| {
            bencher.iter(|| validator.validate(black_box(&batch)).unwrap());
        });
    }
}
