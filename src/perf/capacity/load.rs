//! A broker under test, and the trials that are made on it.
//!
//! Each trial writes to a new topic, is cut short if it would overflow the scratch space, and ends
//! only when its topic's space is free again. So any number of trials fit in the same space.

use std::time::{Duration, Instant};

use super::report::{Cpus, Goal, Trial};
use super::{Error, Test, search};
use crate::client::Security;
use crate::perf::measured_broker::MeasuredBroker;
use crate::perf::spawn::OwnBroker;
use crate::perf::topics::Topics;
use crate::perf::{self, Run, Spawn, Target, Workload, check_interrupt};

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);
const CONNECTIONS_PER_SHARD: u32 = 16;
/// As many as make one partition group, so every shard gets one log.
const PARTITIONS_PER_SHARD: u32 = 8;
/// Deep enough that the window of requests in flight is never the limit.
const DEPTH: u32 = 256;
const LONGEST_WARMUP: Duration = Duration::from_millis(250);
/// The share of the room that a trial plans to fill. The rest is for padding and indexes.
const PLANNED_SHARE: f64 = 0.85;
/// What a broker's own files may grow by over one trial.
const RESIDUE_BYTES: u64 = 4 << 20;

pub struct TrialRunner<'a> {
    test: &'a Test<'a>,
    broker: OwnBroker,
    pub cpus: Cpus,
}

impl<'a> TrialRunner<'a> {
    pub fn start(test: &'a Test, shards: usize) -> Result<Self, Error> {
        check_interrupt(test.interrupt)?;
        let cpus = divide(&test.settings.cpus, shards);
        let program = test.settings.program.clone();
        let spawn = Spawn { program, cpus: cpus.shards.clone(), ..Spawn::default() };
        let broker = OwnBroker::start(&spawn, test.scratch.path(), TIMEOUT)?;
        Ok(Self { test, broker, cpus })
    }

    /// Offers `rate_per_s` in an open loop, for `duration` or as long as the space lasts.
    pub fn offer(&mut self, rate_per_s: u64, duration: Duration) -> Result<Trial, Error> {
        let (goal, scratch) = (&self.test.settings.goal, self.test.scratch);
        let shards = self.cpus.shards.len();
        let (warmup, duration) = fit(duration, rate_per_s, goal, scratch.room_bytes(shards));
        let workload = Workload {
            connections: CONNECTIONS_PER_SHARD * shards as u32,
            partitions: PARTITIONS_PER_SHARD * shards as u32,
            depth: DEPTH,
            size_bytes: goal.size_bytes,
            batch: goal.batch,
            rate_per_s: Some(rate_per_s),
            warmup,
            duration,
            ..Workload::default()
        };
        self.test.settle()?;
        let idle_bytes = scratch.used_bytes();
        let (mut topics, report) = self.generate(workload).map_err(|e| self.broker.explain(e))?;
        let written_bytes = scratch.used_bytes().saturating_sub(idle_bytes);
        let trial = summarise(report, written_bytes, goal)?;
        topics.delete().map_err(|_| Error::NotFreed)?;
        self.await_space(idle_bytes + RESIDUE_BYTES)?;
        Ok(trial)
    }

    /// A failure leaves the topic, which goes with the broker's directory.
    fn generate(&self, workload: Workload) -> Result<(Topics, perf::Report), perf::Error> {
        let (address, pid) = (self.broker.address.clone(), self.broker.pid());
        let mut topics = Topics::connect(&address, &Security::NONE, TIMEOUT)?;
        let settings = &perf::Settings {
            workload,
            label: String::new(),
            target: Target::Outside {
                address,
                pids: vec![pid],
                dir: Some(self.test.settings.dir.clone()),
            },
            security: Security::NONE,
            spike_threshold: None,
            cpus: self.cpus.generator.clone(),
            timeout: TIMEOUT,
        };
        let run = Run { settings, interrupt: self.test.interrupt, progress: &|_| {} };
        let report = run.measure(&mut topics, MeasuredBroker::outside(&[pid]))?;
        Ok((topics, report))
    }

    fn await_space(&self, most_bytes: u64) -> Result<(), Error> {
        let since = Instant::now();
        while self.test.scratch.used_bytes() > most_bytes {
            check_interrupt(self.test.interrupt)?;
            if since.elapsed() > TIMEOUT {
                return Err(Error::NotFreed);
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }
}

/// Shards take the first CPUs and the generator the rest, or all of them if that leaves none.
fn divide(cpus: &[usize], shards: usize) -> Cpus {
    let (taken, free) = cpus.split_at(shards);
    let generator = if free.is_empty() { taken } else { free };
    let threads = generator.len().min(shards * CONNECTIONS_PER_SHARD as usize);
    Cpus { shards: taken.to_vec(), generator: generator[..threads].to_vec() }
}

/// The warm-up and the measured time, both shortened if they would write more than there is room.
fn fit(duration: Duration, rate_per_s: u64, goal: &Goal, room_bytes: u64) -> (Duration, Duration) {
    let warmup = (duration / 6).min(LONGEST_WARMUP);
    let bytes = (warmup + duration).as_secs_f64() * rate_per_s as f64 * goal.stored_bytes();
    match room_bytes as f64 * PLANNED_SHARE / bytes {
        1.0.. => (warmup, duration),
        share => (warmup.mul_f64(share), duration.mul_f64(share)),
    }
}

fn summarise(report: perf::Report, written_bytes: u64, goal: &Goal) -> Result<Trial, Error> {
    let perf::Report { workload, produce, broker, generator, .. } = report;
    let produce = produce.expect("the workload has producers");
    if let Some(names) = produce.errors.into_keys().reduce(|a, b| format!("{a}, {b}")) {
        return Err(Error::Refused(names));
    }
    let rate_per_s = workload.rate_per_s.expect("the loop is open");
    let achieved_per_s = produce.throughput.messages_per_s;
    let latency = produce.ack_latency.as_ref();
    let p99_us = latency.map(|latency| latency.p99_us);
    Ok(Trial {
        rate_per_s,
        duration_s: workload.duration.as_secs_f64(),
        passed: search::passes(rate_per_s, achieved_per_s, p99_us, goal),
        achieved_per_s,
        p50_us: latency.map(|latency| latency.p50_us),
        p99_us,
        max_us: latency.map(|latency| latency.max_us),
        written_bytes,
        broker_cpu_cores: broker.cpu_cores,
        generator_busiest_thread_cpu: generator.busiest_thread_cpu,
        generator_lag_p99_us: generator.schedule_lag_p99_us,
        generator_limited: generator.limited,
    })
}

#[cfg(test)]
mod tests {
    use super::super::examples::GOAL;
    use super::*;

    #[test]
    fn the_generator_shares_cpus_only_when_the_shards_take_them_all() {
        let apart = divide(&[2, 3, 5, 7], 1);
        assert_eq!((&apart.shards[..], &apart.generator[..]), (&[2][..], &[3, 5, 7][..]));
        assert!(!apart.are_shared());
        assert!(divide(&[2, 3], 2).are_shared());
    }

    #[test]
    fn a_trial_is_shortened_only_to_fit_its_room() {
        let (minute, room_bytes) = (Duration::from_secs(60), 1 << 30);
        assert_eq!(fit(minute, 1000, &GOAL, room_bytes), (LONGEST_WARMUP, minute));
        let (warmup, duration) = fit(minute, 1_000_000, &GOAL, room_bytes);
        let bytes = (warmup + duration).as_secs_f64() * 1e6 * GOAL.stored_bytes();
        assert!((0.8..0.9).contains(&(bytes / room_bytes as f64)), "{bytes}");
    }
}
