//! Cold readers: consumers that have fallen so far behind that their messages come from the disk.
//!
//! Each reads a backlog at the producers' rate, which is the least at which it ever catches up. An
//! unpaced reader would take whatever the producers leave, and so say nothing about a given load.
//! The readers are spread evenly over the backlog and go on from trial to trial, so that none finds
//! what another has just loaded.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};

use super::context::TIMEOUT;
use super::report::ColdReads;
use crate::client::{ClientError, Cluster, Connection, Security};
use crate::format::batch::{BatchError, RecordReader, batches};
use crate::perf::generator::Micros;
use crate::perf::leaders::end_offsets;
use crate::perf::{Error, Phase, Workload, host};

/// How far a reader fetches ahead of its pace, as a client fills its queue.
const LEAD_S: f64 = 0.05;
/// A fetch asks for about this much time's messages.
const FETCH_S: f64 = 0.025;
/// The default of Kafka's consumers.
const MOST_PARTITION_BYTES: f64 = 1_048_576.0;
const LONGEST_NAP_S: f64 = 0.01;

/// Topics that have been filled, with as many messages in each partition.
pub struct Backlog {
    names: Vec<String>,
    workload: Workload,
    /// How many messages of each partition the first reader has passed.
    position: u64,
}

/// One reader's connection, for the partitions of one topic that one node leads.
struct Fetcher {
    reader: u32,
    connection: Connection,
    topic: TopicName,
    /// Each partition, and its next offset.
    offsets: Vec<(i32, i64)>,
    end_offset: i64,
    rate_per_s: f64,
    partition_bytes: i32,
}

/// By how many messages each reader trailed its pace at some time.
struct Arrears {
    time_s: f64,
    messages: Vec<f64>,
}

impl Backlog {
    pub fn new(names: Vec<String>, workload: Workload) -> Self {
        Self { names, workload, position: 0 }
    }

    fn partitions(&self) -> u64 {
        u64::from(self.workload.topics * self.workload.partitions)
    }

    /// Has so many `readers` read at `rate_per_s` each while `load` runs. `load` passes on the phase
    /// of each of its slices, by which the readers are measured over the same time as it is.
    pub fn read_beside<T>(
        &mut self,
        (address, security): (&str, &Security),
        (readers, rate_per_s): (u32, u64),
        load: impl FnOnce(&(dyn Fn(Phase) + Sync)) -> Result<T, Error>,
    ) -> Result<(T, ColdReads, f64), Error> {
        let fetchers = self.connect(address, security, readers, rate_per_s)?;
        let paces = Vec::from_iter(fetchers.iter().map(|it| (it.reader as usize, it.rate_per_s)));
        let counts = Vec::from_iter(fetchers.iter().map(|_| AtomicU64::new(0)));
        let (start, is_over) = (Instant::now(), AtomicBool::new(false));
        let arrears = || {
            let (time_s, mut messages) =
                (start.elapsed().as_secs_f64(), vec![0.0; readers as usize]);
            for (&(reader, rate_per_s), count) in paces.iter().zip(&counts) {
                messages[reader] += (time_s * rate_per_s - count.load(Relaxed) as f64).max(0.0);
            }
            Arrears { time_s, messages }
        };
        let window = Mutex::new([arrears(), arrears()]);
        let watch = |phase| match phase {
            Phase::Warmup => window.lock().expect("no holder panics")[0] = arrears(),
            Phase::Measure => window.lock().expect("no holder panics")[1] = arrears(),
            _ => is_over.store(true, Relaxed),
        };
        let (outcome, ends) = std::thread::scope(|scope| {
            let is_over = &is_over;
            let threads = Vec::from_iter(
                fetchers
                    .into_iter()
                    .zip(&counts)
                    .map(|(it, count)| scope.spawn(move || it.run(start, count, is_over))),
            );
            let outcome = load(&watch);
            is_over.store(true, Relaxed);
            let ends = threads.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            (outcome, Vec::from_iter(ends))
        });
        let read: u64 = counts.iter().map(|count| count.load(Relaxed)).sum();
        self.position += read / u64::from(readers) / self.partitions();

        let (outcome, mut fetches, mut cores) = (outcome?, Micros::default(), Vec::new());
        for end in ends {
            let (latency, used_cores) = end?;
            fetches.add(&latency);
            cores.push(used_cores);
        }
        let [before, after] = window.into_inner().expect("no holder panics");
        let reads = ColdReads {
            achieved_per_s: slowest_per_s(rate_per_s, &before, &after),
            fetch_p99_us: fetches.p99(),
            generator_cpu_cores: cores.iter().sum(),
        };
        Ok((outcome, reads, cores.into_iter().fold(0.0, f64::max)))
    }

    fn connect(
        &self,
        address: &str,
        security: &Security,
        readers: u32,
        rate_per_s: u64,
    ) -> Result<Vec<Fetcher>, Error> {
        let (mut cluster, mut fetchers) = (Cluster::connect(address, security, TIMEOUT)?, vec![]);
        let end_offset = self.workload.messages.unwrap_or(0) / self.partitions();
        let partition_per_s = rate_per_s as f64 / self.partitions() as f64;
        // A partition whose next batch exceeds its share is served only when it comes first.
        let message_bytes = f64::from(self.workload.size_bytes + 16);
        let batch_bytes = message_bytes * f64::from(self.workload.batch) + 128.0;
        let partition_bytes =
            (partition_per_s * FETCH_S * message_bytes).min(MOST_PARTITION_BYTES).max(batch_bytes);
        for name in &self.names {
            let (mut topic, mut led) = (cluster.topic(name)?, BTreeMap::<_, Vec<_>>::new());
            end_offsets(&mut cluster, &mut topic)?;
            for partition in topic.partitions() {
                led.entry(topic.leader(partition)?).or_default().push(partition);
            }
            for (reader, (leader, partitions)) in
                (0..readers).flat_map(|reader| led.iter().map(move |it| (reader, it)))
            {
                let unlisted = || ClientError::Incomplete { subject: format!("broker {leader}") };
                let address = cluster.address(*leader).ok_or_else(unlisted)?;
                let ahead = end_offset * u64::from(reader) / u64::from(readers);
                let offset = ((self.position + ahead) % end_offset) as i64;
                fetchers.push(Fetcher {
                    reader,
                    connection: Connection::connect(address, security, TIMEOUT)?,
                    topic: topic.name.clone(),
                    offsets: partitions.iter().map(|&partition| (partition, offset)).collect(),
                    end_offset: end_offset as i64,
                    rate_per_s: partition_per_s * partitions.len() as f64,
                    partition_bytes: partition_bytes as i32,
                });
            }
        }
        Ok(fetchers)
    }
}

/// The pace, less what the slowest reader has lost of it in between.
fn slowest_per_s(rate_per_s: u64, before: &Arrears, after: &Arrears) -> f64 {
    let lost = after.messages.iter().zip(&before.messages).map(|(after, before)| after - before);
    let lost_per_s = lost.fold(0.0, f64::max) / (after.time_s - before.time_s).max(1e-9);
    (rate_per_s as f64 - lost_per_s).max(0.0)
}

impl Fetcher {
    /// Returns the fetches' latency, and the share of a core that the thread used.
    fn run(
        mut self,
        start: Instant,
        count: &AtomicU64,
        is_over: &AtomicBool,
    ) -> Result<(Micros, f64), Error> {
        let (mut latency, mut reader) = (Micros::default(), RecordReader::new());
        while !is_over.load(Relaxed) {
            let due_s = count.load(Relaxed) as f64 / self.rate_per_s - LEAD_S;
            let early_s = due_s - start.elapsed().as_secs_f64();
            if early_s > 0.0 {
                std::thread::sleep(Duration::from_secs_f64(early_s.min(LONGEST_NAP_S)));
                continue;
            }
            count.fetch_add(self.fetch(&mut reader, &mut latency)?, Relaxed);
        }
        Ok((latency, host::thread_cpu().div_duration_f64(start.elapsed())))
    }

    /// Returns how many messages came. A partition that is at its end starts over.
    fn fetch(&mut self, reader: &mut RecordReader, latency: &mut Micros) -> Result<u64, Error> {
        // A full reply leaves out the partitions that come last, so they take turns to come first.
        self.offsets.rotate_left(1);
        let partitions = self.offsets.iter().map(|&(partition, offset)| {
            let asked = FetchPartition::default().with_partition(partition);
            asked.with_fetch_offset(offset).with_partition_max_bytes(self.partition_bytes)
        });
        let topic = FetchTopic::default().with_topic(self.topic.clone());
        let request = FetchRequest::default()
            .with_min_bytes(1)
            .with_max_wait_ms(100)
            .with_topics(vec![topic.with_partitions(partitions.collect())]);
        let asked_at = Instant::now();
        let reply = self.connection.call(&request)?;
        latency.record_one(asked_at.elapsed());

        let mut messages = 0;
        for found in reply.responses.iter().flat_map(|topic| &topic.partitions) {
            if found.error_code != 0 {
                return Err(Error::Refused("a fetch", found.error_code));
            }
            let cursor = self.offsets.iter_mut().find(|it| it.0 == found.partition_index);
            let (partition, offset) =
                cursor.ok_or(Error::BadReply("it names a partition not asked for"))?;
            let records = found.records.as_deref().unwrap_or_default();
            let next = checked_end(records, *offset, reader).map_err(|error| Error::Corrupt {
                partition: format!("partition {partition} of {}", self.topic.0),
                offset: *offset,
                mismatch: error.into(),
            })?;
            messages += next.min(self.end_offset).abs_diff(*offset);
            *offset = if next < self.end_offset { next } else { 0 };
        }
        Ok(messages)
    }
}

/// The offset after `records`, whose checksums hold.
fn checked_end(records: &[u8], from: i64, reader: &mut RecordReader) -> Result<i64, BatchError> {
    batches(records).try_fold(from, |end, batch| {
        let batch = batch?;
        reader.read(batch).map(|_| end.max(batch.next_offset()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reader_that_loses_the_most_ground_gives_the_rate() {
        let at = |time_s, messages: [f64; 2]| Arrears { time_s, messages: messages.into() };
        let before = at(1.0, [500.0, 0.0]);
        assert_eq!(slowest_per_s(1000, &before, &at(3.0, [500.0, 0.0])), 1000.0);
        assert_eq!(slowest_per_s(1000, &before, &at(3.0, [0.0, 0.0])), 1000.0);
        assert_eq!(slowest_per_s(1000, &before, &at(3.0, [0.0, 800.0])), 600.0);
        assert_eq!(slowest_per_s(1000, &before, &at(3.0, [2500.0, 0.0])), 0.0);
    }
}
