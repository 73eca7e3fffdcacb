//! The members of a share group that accept a counted write. Each is a thread that blocks, and answers with its next
//! fetch, as a stock client does. A run fails unless every message comes once, unchanged, and not before its time.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::error::Mismatch;
use super::generator::{Micros, Payload, Phase, TICK};
use super::report::{Latency, Throughput, Worked};
use super::{Error, Progress, Run, check_interrupt, host};
use crate::client::{Answer, Cluster, Job, Resource, Topic, Wanted, Worker};

/// The default of Java's and librdkafka's clients. The wait is shorter than theirs, since the last answers wait with it.
const WANTED: Wanted = Wanted { messages: 500, is_strict: false, wait: Duration::from_millis(20) };

/// A share group that has the topic's name. Dropping it deletes the group, if it can.
pub struct ShareGroup<'a> {
    run: &'a Run<'a>,
    topic: Topic,
    address: String,
}

/// What the workers share.
struct Shared<'a> {
    payload: &'a Payload,
    /// For each partition, a bit for each offset that has come.
    seen: Vec<Mutex<Vec<u64>>>,
    accepted: AtomicU64,
    fetches: AtomicU64,
    began: OnceLock<Instant>,
    is_over: AtomicBool,
}

impl<'a> ShareGroup<'a> {
    /// Has the group begin the topic, which is still empty.
    pub fn found(run: &'a Run<'a>, address: &str, topic: &Topic) -> Result<Self, Error> {
        let group = Self { run, topic: topic.clone(), address: address.into() };
        let (mut cluster, mut worker) = (group.connect()?, Worker::new(&topic.name, topic.clone()));
        let earliest = ("share.auto.offset.reset".into(), "earliest".into());
        cluster.alter_settings(Resource::Group(&topic.name), &[earliest], &[])?;
        group.wait_for("the share group to begin", || {
            worker.fetch(&mut cluster, WANTED, |_| {})?;
            // Kafka shows no start offset before the first acknowledgement.
            Ok(worker.is_assigned()
                && (cluster.queues()?.is_none() || group.has_begun(&mut cluster)?))
        })?;
        worker.leave(&mut cluster);
        Ok(group)
    }

    fn connect(&self) -> Result<Cluster, Error> {
        Ok(Cluster::connect(&self.address, &self.run.settings.security, self.run.settings.timeout)?)
    }

    fn has_begun(&self, cluster: &mut Cluster) -> Result<bool, Error> {
        let progress = cluster.share_progress(&self.topic.name)?.into_values().next();
        Ok(progress.is_some_and(|it| it.len() == self.topic.leaders.len()))
    }

    fn wait_for(
        &self,
        what: &'static str,
        mut holds: impl FnMut() -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let (since, waited) = (Instant::now(), self.run.settings.timeout);
        while !holds()? {
            check_interrupt(self.run.interrupt)?;
            if since.elapsed() > waited {
                return Err(Error::Unsettled { what, waited });
            }
            thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    /// Waits until a keelmq has looked at all messages, or has found one in each partition that is ready.
    pub fn await_delays(&self) -> Result<(), Error> {
        let (mut cluster, mut last, mut since) = (self.connect()?, u64::MAX, Instant::now());
        loop {
            let rows =
                cluster.queues()?.into_iter().flatten().filter(|it| it.0 == **self.topic.name);
            let unread =
                rows.filter(|it| it.1.oldest_age_ms.is_none()).map(|it| it.1.counts.ready).sum();
            match unread {
                0 => return Ok(()),
                _ if unread < last => (last, since) = (unread, Instant::now()),
                _ if since.elapsed() > self.run.settings.timeout => {
                    return Err(Error::Unsettled {
                        what: "the delays to be read",
                        waited: since.elapsed(),
                    });
                }
                _ => check_interrupt(self.run.interrupt)?,
            }
            thread::sleep(TICK);
        }
    }

    /// After a restart. Returns how long the group's state has taken to load.
    pub fn reconnect(&mut self, address: &str) -> Result<Duration, Error> {
        let since = Instant::now();
        self.address = address.into();
        let mut cluster = self.connect()?;
        self.wait_for("the share group to load", || self.has_begun(&mut cluster))?;
        Ok(since.elapsed())
    }

    pub fn work(&self, payload: &Payload, messages: u64, pids: &[u32]) -> Result<Worked, Error> {
        let (workload, mut members) = (&self.run.settings.workload, Vec::new());
        for _ in 0..workload.workers.unwrap_or(0) {
            members.push((self.connect()?, Worker::new(&self.topic.name, self.topic.clone())));
        }
        self.wait_for("every worker to have partitions", || {
            members.iter_mut().try_for_each(|(cluster, worker)| worker.keep_alive(cluster))?;
            Ok(members.iter().all(|it| it.1.is_assigned()))
        })?;
        let shared = &Shared {
            payload,
            seen: self.topic.partitions().map(|_| Mutex::default()).collect(),
            accepted: AtomicU64::new(0),
            fetches: AtomicU64::new(0),
            began: OnceLock::new(),
            is_over: AtomicBool::new(false),
        };
        let cpu_us = || host::total(pids, |pid| Some(host::cpu_time(pid)?.as_micros() as u64));
        let (cpu_before_us, mut lateness) = (cpu_us(), Micros::default());
        let time_s = thread::scope(|scope| {
            let threads = Vec::from_iter(members.into_iter().map(|(mut cluster, mut worker)| {
                scope.spawn(move || {
                    let outcome = shared.accept(&mut cluster, &mut worker, &self.topic);
                    shared.is_over.store(true, Relaxed);
                    worker.leave(&mut cluster);
                    outcome
                })
            }));
            let watched = self.watch(shared, messages);
            shared.is_over.store(true, Relaxed);
            for thread in threads {
                lateness
                    .add(&thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            watched
        })?;
        let throughput = Throughput {
            messages,
            messages_per_s: messages as f64 / time_s,
            bytes_per_s: (messages * u64::from(workload.size_bytes)) as f64 / time_s,
            requests_per_s: shared.fetches.load(Relaxed) as f64 / time_s,
            time_s,
        };
        let broker_cpu_us_per_message = cpu_us()
            .zip(cpu_before_us)
            .map(|(after, before)| (after - before) as f64 / messages as f64);
        Ok(Worked { throughput, lateness: Latency::of(&lateness.0), broker_cpu_us_per_message })
    }

    /// Returns the seconds from the first message to the last confirmation.
    fn watch(&self, shared: &Shared, messages: u64) -> Result<f64, Error> {
        let patience = self.run.settings.timeout
            + Duration::from_millis(2 * self.run.settings.workload.delay_ms.unwrap_or(0));
        let start = Instant::now();
        let (mut shown, mut shown_at, mut moved_at) = (0, start, start);
        loop {
            let accepted = shared.accepted.load(Relaxed);
            if accepted >= messages {
                return Ok(shared.began.get().unwrap_or(&start).elapsed().as_secs_f64());
            }
            check_interrupt(self.run.interrupt)?;
            // A worker's own error comes first.
            if moved_at.elapsed() > patience || shared.is_over.load(Relaxed) {
                return Err(Error::Lost {
                    partition: format!("group {}", self.topic.name.0),
                    messages: messages - accepted,
                });
            }
            if shown_at.elapsed() >= TICK {
                let consumed_per_s = (accepted - shown) as f64 / shown_at.elapsed().as_secs_f64();
                (self.run.progress)(Progress {
                    consumed_per_s,
                    ..Progress::idle(Phase::Work, start.elapsed())
                });
                moved_at = if accepted > shown { Instant::now() } else { moved_at };
                (shown, shown_at) = (accepted, Instant::now());
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for ShareGroup<'_> {
    fn drop(&mut self) {
        if let Ok(mut cluster) = self.connect() {
            _ = cluster.alter_settings(
                Resource::Group(&self.topic.name),
                &[],
                &["share.auto.offset.reset".into()],
            );
            _ = cluster.delete_group(&self.topic.name);
        }
    }
}

impl Shared<'_> {
    /// Returns how late the delayed messages were.
    fn accept(
        &self,
        cluster: &mut Cluster,
        worker: &mut Worker,
        topic: &Topic,
    ) -> Result<Micros, Error> {
        let (mut lateness, mut held) = (Micros::default(), Vec::new());
        while !self.is_over.load(Relaxed) {
            let (mut checked, mut unix_ms) = (Ok(()), None);
            worker.fetch(cluster, WANTED, |job| {
                let unix_ms =
                    *unix_ms.get_or_insert_with(|| jiff::Timestamp::now().as_millisecond());
                if let Err(mismatch) = self.check(&job, unix_ms, &mut lateness) {
                    let partition = format!("topic {}, partition {}", topic.name.0, job.partition);
                    checked =
                        Err(Error::Corrupt { partition, offset: job.record.offset, mismatch });
                }
                held.push((job.partition, job.record.offset));
            })?;
            checked?;
            if !held.is_empty() {
                self.began.get_or_init(Instant::now);
                self.fetches.fetch_add(1, Relaxed);
            }
            held.drain(..)
                .for_each(|(partition, offset)| worker.answer(partition, offset, Answer::Accept));
            let receipts = worker.take_receipts();
            self.accepted.fetch_add(receipts.taken, Relaxed);
            receipts.last_refusal.map_or(Ok(()), |why| Err(Error::Unaccepted(why)))?;
        }
        Ok(lateness)
    }

    fn check(
        &self,
        Job { partition, record, .. }: &Job,
        unix_ms: i64,
        lateness: &mut Micros,
    ) -> Result<(), Mismatch> {
        let offset = usize::try_from(record.offset).map_err(|_| Mismatch::Foreign)?;
        if !self.payload.has_value(offset % self.payload.batch(), record.value.unwrap_or_default())
        {
            return Err(Mismatch::Value);
        }
        if let Some(due) = record.headers.first().and_then(|it| it.value) {
            let due_ms: i64 =
                str::from_utf8(due).ok().and_then(|it| it.parse().ok()).ok_or(Mismatch::Value)?;
            lateness.record_one(Duration::from_millis(
                (unix_ms - due_ms).try_into().map_err(|_| Mismatch::Early)?,
            ));
        }
        let mut seen = self
            .seen
            .get(*partition as usize)
            .ok_or(Mismatch::Foreign)?
            .lock()
            .expect("no holder panics");
        let (word, bit) = (offset / 64, 1 << (offset % 64));
        if seen.len() <= word {
            seen.resize(word + 1, 0);
        }
        let before = seen[word];
        seen[word] |= bit;
        (before & bit == 0).then_some(()).ok_or(Mismatch::Order)
    }
}
