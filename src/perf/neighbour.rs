//! A client that loads the broker beside the measured producers, on topics of its own.
//!
//! Its threads take only the CPU time that the producers leave, so any delay that they cause is the broker's.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest, ProduceRequest, TopicName};
use kafka_protocol::protocol::Request;

use super::generator::{Clock, Partition, Payload, Stamp};
use super::report::NeighbourLoad;
use super::topics::{TopicSet, Topics};
use super::workload::Neighbour;
use super::{Error, Workload};
use crate::client::Connection;
use crate::format::batch::Codec;
use crate::io::bench::run_only_when_idle;

const MANY_TOPICS: u32 = 2000;
const NEW_TOPICS: usize = 20;
const NEW_TOPICS_PERIOD: Duration = Duration::from_millis(100);
const TIMEOUT_MS: i32 = 30_000;

/// When a neighbour's requests count, and whether it is to stop.
struct Period<'a> {
    clock: Clock,
    workload: &'a Workload,
    is_over: AtomicBool,
}

/// What one connection does until the period is over. It returns how many requests were answered in the measured time.
type Routine = Box<dyn FnOnce(&Period) -> Result<u64, Error> + Send>;

pub struct NeighbourClient {
    routines: Vec<Routine>,
    /// Of values, before compression.
    request_bytes: u64,
}

/// How many requests a connection keeps in flight, and whether it sends them together at intervals.
#[derive(Clone, Copy)]
struct Rhythm {
    depth: usize,
    every: Option<Duration>,
}

impl NeighbourClient {
    /// Creates its topics and opens its connections.
    pub fn prepare(
        kind: Neighbour,
        beside: &Workload,
        topics: &mut Topics,
        interrupt: &AtomicBool,
    ) -> Result<Self, Error> {
        let plain =
            Workload { replication_factor: beside.replication_factor, ..Workload::default() };
        let shape = match kind {
            Neighbour::Bulk => Workload { partitions: 4, batch: 128, ..plain },
            Neighbour::Gzip => Workload {
                batch: 10_000,
                size_bytes: 400,
                compressible: true,
                compression: Codec::Gzip,
                ..plain
            },
            Neighbour::NewTopics => plain,
            Neighbour::Metadata | Neighbour::IdleTopics => {
                Workload { topics: MANY_TOPICS, partitions: 4, ..plain }
            }
        };
        let (set, mut batch) = (topics.create(&shape, interrupt)?, Vec::new());
        Payload::new(&shape, 1)?.write(
            Stamp::default(),
            Clock::start().unix_ms(0),
            None,
            &mut batch,
        )?;
        let every = |depth, ms| Rhythm { depth, every: Some(Duration::from_millis(ms)) };
        let routines = match kind {
            Neighbour::Bulk => producers(topics, &set, &batch, Rhythm { depth: 5, every: None })?,
            Neighbour::Gzip => producers(topics, &set, &batch, every(5, 50))?,
            Neighbour::Metadata => {
                let all = std::iter::repeat(MetadataRequest::default().with_topics(None));
                vec![repeat(topics.open_for(&set, &set.partitions[0])?, all, every(1, 20), |_| 0)]
            }
            Neighbour::NewTopics => vec![creator(topics, &set, beside.warmup + beside.duration)?],
            Neighbour::IdleTopics => {
                write_once(topics, &set, &batch)?;
                Vec::new()
            }
        };
        let writes = matches!(kind, Neighbour::Bulk | Neighbour::Gzip);
        Ok(Self { routines, request_bytes: if writes { shape.batch_bytes() } else { 0 } })
    }

    /// Runs for as long as `measure` does.
    pub fn run_beside<T>(
        self,
        workload: &Workload,
        clock: Clock,
        measure: impl FnOnce() -> Result<T, Error>,
    ) -> Result<(T, NeighbourLoad), Error> {
        let period = &Period { clock, workload, is_over: false.into() };
        thread::scope(|scope| {
            let start = |routine: Routine| {
                scope.spawn(move || {
                    run_only_when_idle().map_err(Error::system("lower a thread's priority"))?;
                    routine(period)
                })
            };
            let threads = Vec::from_iter(self.routines.into_iter().map(start));
            let measured = measure();
            period.is_over.store(true, Relaxed);
            let counts = threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            let (measured, requests) = (measured?, counts.sum::<Result<u64, Error>>()?);
            let requests_per_s = requests as f64 / workload.duration.as_secs_f64();
            let bytes_per_s = requests_per_s * self.request_bytes as f64;
            Ok((measured, NeighbourLoad { requests_per_s, bytes_per_s }))
        })
    }
}

/// A connection for each partition.
fn producers(
    topics: &Topics,
    set: &TopicSet,
    batch: &[u8],
    rhythm: Rhythm,
) -> Result<Vec<Routine>, Error> {
    let producer = |partition| {
        let requests = std::iter::repeat(produce_request(partition, batch));
        Ok(repeat(topics.open_for(set, partition)?, requests, rhythm, produce_error))
    };
    set.partitions.iter().map(producer).collect()
}

fn creator(topics: &mut Topics, set: &TopicSet, length: Duration) -> Result<Routine, Error> {
    let replicas = set.topics[0].replicas[0].assigned.len().max(1) as i16;
    let topic = |_| {
        let topic = CreatableTopic::default().with_name(TopicName(topics.new_name().into()));
        topic.with_num_partitions(1).with_replication_factor(replicas)
    };
    let mut new = (0..).map(topic);
    let requests =
        Vec::from_iter((0..length.div_duration_f64(NEW_TOPICS_PERIOD) as u64).map(|_| {
            let request = CreateTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
            request.with_topics(new.by_ref().take(NEW_TOPICS).collect())
        }));
    let rhythm = Rhythm { depth: 1, every: Some(NEW_TOPICS_PERIOD) };
    Ok(repeat(topics.open_for(set, &set.partitions[0])?, requests.into_iter(), rhythm, |reply| {
        reply.topics.iter().map(|it| it.error_code).find(|&code| code != 0).unwrap_or(0)
    }))
}

/// Gives each topic a batch, so that its log has something to checkpoint.
fn write_once(topics: &Topics, set: &TopicSet, batch: &[u8]) -> Result<(), Error> {
    for partition in set.partitions.iter().filter(|partition| partition.index == 0) {
        let reply = topics.open_for(set, partition)?.call(&produce_request(partition, batch))?;
        refuse(produce_error(&reply))?;
    }
    Ok(())
}

fn repeat<R: Request + 'static>(
    mut connection: Connection,
    mut requests: impl Iterator<Item = R> + Send + 'static,
    rhythm: Rhythm,
    error_of: fn(&R::Response) -> i16,
) -> Routine {
    Box::new(move |Period { clock, workload, is_over }| {
        let now = || Duration::from_nanos(clock.now_ns());
        let measured = workload.warmup..workload.warmup + workload.duration;
        let (mut in_flight, mut due, mut answered) = (VecDeque::new(), Duration::ZERO, 0);
        loop {
            if !is_over.load(Relaxed) && (rhythm.every.is_none() || in_flight.is_empty()) {
                thread::sleep(due.saturating_sub(now()));
                due += rhythm.every.unwrap_or_default();
                for request in requests.by_ref().take(rhythm.depth - in_flight.len()) {
                    in_flight.push_back(connection.send(&request)?);
                }
            }
            let Some(ticket) = in_flight.pop_front() else { return Ok(answered) };
            refuse(error_of(&connection.receive(ticket)?))?;
            answered += u64::from(measured.contains(&now()));
        }
    })
}

fn produce_request(partition: &Partition, batch: &[u8]) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition.index);
    let topic = TopicProduceData::default()
        .with_name(TopicName(partition.topic.clone().into()))
        .with_partition_data(vec![data.with_records(Some(batch.to_vec().into()))]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(TIMEOUT_MS).with_topic_data(vec![topic])
}

fn produce_error(reply: &<ProduceRequest as Request>::Response) -> i16 {
    let mut partitions = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
    partitions.next().map_or(-1, |partition| partition.error_code)
}

fn refuse(code: i16) -> Result<(), Error> {
    if code == 0 { Ok(()) } else { Err(Error::Refused("the neighbour's request", code)) }
}
