//! Producers that each commit one small message after another, beside one that needs no transaction.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::{Figures, Run, Setup, TIMEOUT, WARMUP, percentiles};
use crate::client::{Acks, Message, Position, Producer, ProducerOptions};
use crate::format::batch::Codec;
use crate::perf::Error;
use crate::perf::generator::Micros;

#[derive(Clone, Copy)]
pub struct Transactions {
    pub producers: u32,
    /// Each producer writes to one of them.
    pub partitions: u32,
    pub duration: Duration,
}

impl Transactions {
    pub fn run(self, setup: &Setup) -> Result<Vec<Figures>, Error> {
        let runs = [
            ("plain", 1, None),
            ("one", 1, Some(TIMEOUT)),
            ("many", self.producers, Some(TIMEOUT)),
        ];
        let measure = |(label, producers, timeout)| {
            Ok(Figures { label, values: Self { producers, ..self }.measure(setup, timeout)? })
        };
        runs.into_iter().map(measure).collect()
    }

    fn measure(
        self,
        setup: &Setup,
        transaction_timeout: Option<Duration>,
    ) -> Result<Vec<(&'static str, f64)>, Error> {
        let run = Run::start(setup, self.partitions, self.producers)?;
        let options = ProducerOptions {
            acks: Acks::All,
            codec: Codec::None,
            idempotent: true,
            batch_bytes: usize::MAX,
            transaction_timeout,
        };
        let (measured, latency) = (OnceLock::<Range<Instant>>::new(), Mutex::<Micros>::default());
        let produce = |number: u32| {
            let (mut producer, value) =
                (Producer::new(run.cluster()?, &run.topic.name, options)?, Some(&[b'x'; 1024][..]));
            let partition = Some((number % self.partitions) as i32);
            for tag in (0..).take_while(|_| run.lasts_until(Instant::now())) {
                let began = Instant::now();
                producer.push(&Message {
                    tag,
                    partition,
                    timestamp_ms: -1,
                    key: None,
                    value,
                    headers: &[],
                })?;
                producer.flush()?;
                producer.end_transaction(true)?;
                if measured.get().is_some_and(|it| it.contains(&Instant::now())) {
                    latency.lock().expect("no holder panics").record_one(began.elapsed());
                }
            }
            Ok(producer.tally().delivered)
        };
        let (commits, cpu_s) = run.with_clients(self.producers, produce, || {
            run.pass(WARMUP)?;
            let (start, cpu_before_s) = (Instant::now(), run.cpu_s());
            measured.get_or_init(|| start..start + self.duration);
            run.pass(self.duration).map(|()| run.cpu_s() - cpu_before_s)
        })?;

        // A transaction takes an offset for its marker, and one that is left open holds the end back.
        let mut cluster = run.cluster()?;
        let mut topic = cluster.topic(&run.topic.name)?;
        let all = Vec::from_iter(topic.partitions());
        let ends = cluster.list_offsets(&mut topic, &all, Position::Latest)?;
        if ends.iter().sum::<i64>() as u64
            != commits.iter().sum::<u64>() << u8::from(transaction_timeout.is_some())
        {
            return Err(Error::BadReply("the topic does not hold what was committed"));
        }
        let (latency, time_s) =
            (latency.lock().expect("no holder panics"), self.duration.as_secs_f64());
        let rates =
            [("commits_per_s", latency.0.len() as f64 / time_s), ("cpu_cores", cpu_s / time_s)];
        Ok(rates.into_iter().chain(percentiles(&latency)).chain([run.peak_rss()]).collect())
    }
}
