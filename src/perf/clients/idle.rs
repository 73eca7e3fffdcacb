//! One consumer of many partitions, of which a few get a trickle of messages: with a fetch session,
//! without one, and, to show what the trickle itself costs, with no consumer.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use kafka_protocol::protocol::Encodable;

use super::{Figures, Run, Setup, WARMUP, percentiles};
use crate::format::batch::{BatchBuilder, batches};
use crate::perf::Error;
use crate::perf::generator::Micros;

const VALUE: [u8; 100] = [0; 100];
/// The defaults of stock consumers.
const MAX_WAIT_MS: i32 = 500;
const MAX_REPLY_BYTES: i32 = 50 << 20;
const MAX_PARTITION_BYTES: i32 = 1 << 20;
/// The epochs of a fetch that opens a session, and of one that wants none.
const OPENING_EPOCH: i32 = 0;
const NO_SESSION: i32 = -1;

#[derive(Clone, Copy)]
pub struct Idle {
    pub partitions: u32,
    /// How many of the first partitions get the messages, in turn.
    pub active: u32,
    pub rate_per_s: u32,
    pub duration: Duration,
}

/// The consumer's fetches within the measured time.
#[derive(Default)]
struct Fetched {
    fetches: u64,
    request_bytes: usize,
    reply_bytes: usize,
    /// An entry for each message, from when it was due to be produced.
    latency: Micros,
}

impl Idle {
    pub fn run(self, setup: &Setup) -> Result<Vec<Figures>, Error> {
        if self.active > self.partitions {
            return Err(Error::Workload("more partitions are active than there are".into()));
        }
        let runs = [
            ("session", Some(OPENING_EPOCH)),
            ("no_session", Some(NO_SESSION)),
            ("no_consumer", None),
        ];
        runs.into_iter().map(|(label, epoch)| self.measure(setup, label, epoch)).collect()
    }

    fn measure(
        self,
        setup: &Setup,
        label: &'static str,
        epoch: Option<i32>,
    ) -> Result<Figures, Error> {
        let run = Run::start(setup, self.partitions, 2)?;
        let (origin, start) = (Instant::now(), OnceLock::new());
        let client = |number| match (number, epoch) {
            (0, _) => self.produce(&run, origin).map(|()| None),
            (_, epoch) => epoch.map(|epoch| self.consume(&run, origin, &start, epoch)).transpose(),
        };
        let (fetched, cores) = run.with_clients(2, client, || {
            run.pass(WARMUP)?;
            let (start, cpu_before_s) = (start.get_or_init(Instant::now), run.cpu_s());
            run.pass(self.duration)?;
            Ok((run.cpu_s() - cpu_before_s) / start.elapsed().as_secs_f64())
        })?;
        let mut values = vec![("cpu_cores", cores), run.peak_rss()];
        for Fetched { fetches, request_bytes, reply_bytes, latency } in
            fetched.into_iter().flatten()
        {
            let seconds = self.duration.as_secs_f64();
            values.extend([
                ("messages_per_s", latency.0.len() as f64 / seconds),
                ("fetches_per_s", fetches as f64 / seconds),
                ("request_bytes", request_bytes as f64 / fetches as f64),
                ("reply_bytes", reply_bytes as f64 / fetches as f64),
            ]);
            values.extend(percentiles(&latency));
        }
        Ok(Figures { label, values })
    }

    fn due(self, origin: Instant, message: i64) -> Instant {
        origin + Duration::from_secs_f64(message as f64 / f64::from(self.rate_per_s))
    }

    fn produce(self, run: &Run, origin: Instant) -> Result<(), Error> {
        let mut connection = run.connection()?;
        for message in (0..).take_while(|&message| run.lasts_until(self.due(origin, message))) {
            let (mut builder, mut batch) = (BatchBuilder::default(), Vec::new());
            builder.push(jiff::Timestamp::now().as_millisecond(), None, Some(&VALUE), &[]);
            builder.finish(None, &mut batch)?;
            let partition = PartitionProduceData::default()
                .with_index((message % i64::from(self.active)) as i32)
                .with_records(Some(batch.into()));
            let topic = TopicProduceData::default()
                .with_name(run.topic.name.clone())
                .with_partition_data(vec![partition]);
            let request = ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]);
            let topics = connection.call(&request)?.responses.into_iter();
            let mut codes = topics.flat_map(|it| it.partition_responses).map(|it| it.error_code);
            if let Some(code) = codes.find(|&code| code != 0) {
                return Err(Error::Refused("a produce", code));
            }
        }
        Ok(())
    }

    fn consume(
        self,
        run: &Run,
        origin: Instant,
        start: &OnceLock<Instant>,
        epoch: i32,
    ) -> Result<Fetched, Error> {
        let mut connection = run.connection()?;
        let version = connection.version::<FetchRequest>()?;
        let (mut offsets, mut fetched) = (vec![0; self.partitions as usize], Fetched::default());
        let mut named: Vec<_> = run.topic.partitions().collect();
        let mut request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT_MS)
            .with_min_bytes(1)
            .with_max_bytes(MAX_REPLY_BYTES)
            .with_session_epoch(epoch);
        while run.lasts_until(origin) {
            let wanted = named.iter().map(|&partition| {
                FetchPartition::default()
                    .with_partition(partition)
                    .with_fetch_offset(offsets[partition as usize])
                    .with_partition_max_bytes(MAX_PARTITION_BYTES)
            });
            let topic = FetchTopic::default().with_topic(run.topic.name.clone());
            request.topics = vec![topic.with_partitions(wanted.collect())];
            let reply = connection.call(&request)?;
            let now = Instant::now();
            let is_measured = start.get().is_some_and(|&start| now < start + self.duration);
            if is_measured {
                fetched.fetches += 1;
                fetched.request_bytes += request.compute_size(version).expect("it has been sent");
                fetched.reply_bytes += reply.compute_size(version).expect("it has been read");
            }

            let partitions = || reply.responses.iter().flat_map(|topic| &topic.partitions);
            let mut codes = partitions().map(|it| it.error_code).chain([reply.error_code]);
            if let Some(code) = codes.find(|&code| code != 0) {
                return Err(Error::Refused("a fetch", code));
            }
            let mut moved = Vec::new();
            for data in
                partitions().filter(|it| it.records.as_ref().is_some_and(|it| !it.is_empty()))
            {
                let partition = data.partition_index;
                for batch in batches(data.records.as_deref().unwrap_or_default()) {
                    let base_offset = batch?.header.base_offset;
                    let offset =
                        offsets.get_mut(partition as usize).filter(|it| **it == base_offset);
                    *offset.ok_or(Error::BadReply("a message is missing or repeated"))? += 1;
                    let message = base_offset * i64::from(self.active) + i64::from(partition);
                    if is_measured {
                        fetched.latency.record_one(now - self.due(origin, message));
                    }
                }
                moved.push(partition);
            }
            if epoch != NO_SESSION {
                if reply.session_id == 0 {
                    return Err(Error::Workload(
                        "the broker has no room for the session; raise --broker-memory".into(),
                    ));
                }
                (request.session_id, named) = (reply.session_id, moved);
                request.session_epoch += 1;
            }
        }
        Ok(fetched)
    }
}
