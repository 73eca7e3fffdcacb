//! Sums a run's slices into its report, and judges whether the figures can be trusted.

use std::time::Duration;

use super::error::error_name;
use super::generator::{Count, Phase, Slice, TICK, Tally};
use super::report::{
    BrokerUse, Consumed, FORMAT_VERSION, GeneratorUse, Latency, Produced, Report, Sample,
    StageTimes, Throughput, grouped, micros,
};
use super::{Settings, Target, host};
use crate::base::stages::{Stage, Stages};
use crate::client::Connection;

/// A longer run has longer intervals in its timeline, not more of them.
const TIMELINE_SAMPLES: u32 = 400;
/// A thread this busy has requests waiting for it.
const SATURATED_CPU: f64 = 0.9;
/// An open loop below this share of its rate lacks more than what was in flight at the end.
const SUSTAINED_SHARE: f64 = 0.98;
/// Lateness below this is the cost of waking a thread, which no generator avoids.
const NOTICEABLE_LAG_US: u64 = 500;

/// The last quarter of a second.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub phase: Phase,
    /// Since the warm-up began, or the preload.
    pub elapsed: Duration,
    pub produced_per_s: f64,
    pub consumed_per_s: f64,
    /// Of acknowledgements, or without producers of fetches.
    pub p99_us: Option<u64>,
    pub failed_requests: u64,
}

impl Progress {
    pub(super) fn of(Slice { phase, start, end, tally, .. }: &Slice) -> Self {
        Self {
            phase: *phase,
            elapsed: *end,
            produced_per_s: per_s(tally.produced.messages, *end - *start),
            consumed_per_s: per_s(tally.consumed.messages, *end - *start),
            p99_us: tally.ack.p99().or_else(|| tally.fetch.p99()),
            failed_requests: tally.errors.values().sum(),
        }
    }
}

/// A broker that does not answer fails the run by other means, so here it only loses a figure.
fn ask_stages(connection: &mut Option<Connection>) -> Option<Stages> {
    let stages = connection.as_mut()?.stages().ok().flatten();
    connection.take_if(|_| stages.is_none());
    stages
}

pub struct Measurement<'a> {
    settings: &'a Settings,
    cpus: &'a [usize],
    pid: Option<u32>,
    started_at: jiff::Timestamp,
    /// All but the warm-up, whose errors and checked messages count nonetheless.
    total: Tally,
    /// What completed within the measured time.
    produced: Count,
    consumed: Count,
    thread_cpu: Vec<Duration>,
    /// The broker's CPU time when the measured time began, and when it ended.
    broker_cpu: [Option<Duration>; 2],
    /// To the broker, for its stages at the same two times.
    connection: Option<Connection>,
    stages: [Option<Stages>; 2],
    timeline: Vec<Sample>,
    /// The timeline's next sample so far, and when it began.
    sample: (Tally, Duration),
}

impl<'a> Measurement<'a> {
    pub fn start(
        settings: &'a Settings,
        cpus: &'a [usize],
        pid: Option<u32>,
        address: &str,
    ) -> Self {
        let mut connection = Connection::connect(address, settings.timeout).ok();
        Self {
            settings,
            cpus,
            pid,
            started_at: jiff::Timestamp::now(),
            total: Tally::default(),
            produced: Count::default(),
            consumed: Count::default(),
            thread_cpu: vec![Duration::ZERO; cpus.len()],
            broker_cpu: [pid.and_then(host::cpu_time), None],
            stages: [ask_stages(&mut connection), None],
            connection,
            timeline: Vec::new(),
            sample: (Tally::default(), settings.workload.warmup),
        }
    }

    pub fn add(&mut self, slice: &Slice) {
        let (warmup, duration) = (self.settings.workload.warmup, self.settings.workload.duration);
        if let Some(edge) = [warmup, warmup + duration].iter().position(|&at| at == slice.end) {
            self.broker_cpu[edge] = self.pid.and_then(host::cpu_time);
            self.stages[edge] = ask_stages(&mut self.connection);
        }
        match slice.phase {
            Phase::Preload | Phase::Warmup => {
                let (errors, consumed) = (slice.tally.errors.clone(), slice.tally.consumed);
                self.total.add(&Tally { errors, consumed, ..Tally::default() });
            }
            Phase::Drain => self.total.add(&slice.tally),
            Phase::Measure => {
                self.total.add(&slice.tally);
                self.produced += slice.tally.produced;
                self.consumed += slice.tally.consumed;
                self.thread_cpu.iter_mut().zip(&slice.cpu).for_each(|(sum, &cpu)| *sum += cpu);
                self.sample.0.add(&slice.tally);
                let is_full = slice.end - self.sample.1 >= TICK.max(duration / TIMELINE_SAMPLES);
                if is_full || slice.end == warmup + duration {
                    self.close_sample(slice.end);
                }
            }
        }
    }

    fn close_sample(&mut self, end: Duration) {
        let (tally, start) = std::mem::replace(&mut self.sample, (Tally::default(), end));
        self.timeline.push(Sample {
            time_s: (end - self.settings.workload.warmup).as_secs_f64(),
            produced_per_s: per_s(tally.produced.messages, end - start),
            consumed_per_s: per_s(tally.consumed.messages, end - start),
            ack_p99_us: tally.ack.p99(),
            end_to_end_p99_us: tally.end_to_end.p99(),
            fetch_p99_us: tally.fetch.p99(),
        });
    }

    pub fn report(self, address: &str) -> Report {
        let Settings { workload, label, target, .. } = self.settings;
        let total = &self.total;
        let produce = workload.preload_bytes.is_none().then(|| Produced {
            throughput: self.throughput(self.produced),
            ack_latency: Latency::of(&total.ack.0),
            failed_requests: total.errors.values().sum(),
            errors: total.errors.iter().map(|(&code, &count)| (error_name(code), count)).collect(),
            unsent_messages: total.unsent_messages,
        });
        let consume = (workload.consumers > 0).then(|| Consumed {
            throughput: self.throughput(self.consumed),
            end_to_end_latency: Latency::of(&total.end_to_end.0),
            fetch_latency: Latency::of(&total.fetch.0),
            verified_messages: total.consumed.messages,
        });
        let limit = self.generator_limit();
        let mut report = Report {
            format_version: FORMAT_VERSION,
            keelmq_version: env!("CARGO_PKG_VERSION").to_owned(),
            label: label.clone(),
            started_at: format!("{:.0}", self.started_at),
            workload: workload.clone(),
            broker: self.broker(address, produce.is_some()),
            stages: self.stage_times(),
            produce,
            consume,
            generator: GeneratorUse {
                cpus: self.cpus.to_vec(),
                busiest_thread_cpu: self.busiest_thread_cpu(),
                schedule_lag_p99_us: total.lag.p99(),
                limited: limit.is_some(),
            },
            host: host::describe(target.dir()),
            warnings: Vec::from_iter(limit),
            timeline: self.timeline,
        };
        report.warnings.extend(load_warnings(&report).into_iter().chain(setup_warnings(&report)));
        report
    }

    fn stage_times(&self) -> Option<StageTimes> {
        let stages = self.stages[1].clone()?.since(self.stages[0].as_ref()?)?;
        let of = |stage| Latency::of(stages.of(stage));
        Some(StageTimes {
            queue: of(Stage::Queue),
            write: of(Stage::Write),
            sync: of(Stage::Sync),
            reply: of(Stage::Reply),
        })
    }

    fn throughput(&self, Count { requests, messages }: Count) -> Throughput {
        let workload = &self.settings.workload;
        let messages_per_s = per_s(messages, workload.duration);
        Throughput {
            messages,
            messages_per_s,
            bytes_per_s: messages_per_s * f64::from(workload.size_bytes),
            requests_per_s: per_s(requests, workload.duration),
        }
    }

    fn broker(&self, address: &str, produces: bool) -> BrokerUse {
        let spawn = match &self.settings.target {
            Target::Own { spawn, .. } => Some(spawn),
            Target::Outside { .. } => None,
        };
        let [before, after] = self.broker_cpu;
        let cpu = after.zip(before).map(|(after, before)| after.saturating_sub(before));
        let messages = if produces { self.produced.messages } else { self.consumed.messages };
        BrokerUse {
            address: address.to_owned(),
            spawned: spawn.is_some(),
            cpus: spawn.map(|spawn| spawn.cpus.clone()).or_else(|| host::cpus_of(self.pid?)),
            memory_limit_bytes: spawn.and_then(|spawn| spawn.memory_bytes),
            cpu_cores: cpu.map(|cpu| cpu.div_duration_f64(self.settings.workload.duration)),
            cpu_us_per_message: (cpu.filter(|_| messages > 0))
                .map(|cpu| cpu.as_micros() as f64 / messages as f64),
            peak_rss_bytes: self.pid.and_then(host::peak_rss_bytes),
        }
    }

    fn busiest_thread_cpu(&self) -> f64 {
        let busiest = self.thread_cpu.iter().max().copied().unwrap_or_default();
        busiest.div_duration_f64(self.settings.workload.duration)
    }

    /// Why the figures may be the generator's own.
    fn generator_limit(&self) -> Option<String> {
        let busiest = self.busiest_thread_cpu();
        let ack_us = self.total.ack.p99().unwrap_or(0);
        let symptom = match self.total.lag.p99() {
            _ if busiest >= SATURATED_CPU => format!("used {:.0}% of a core", busiest * 100.0),
            Some(lag_us) if lag_us >= NOTICEABLE_LAG_US.max(ack_us / 2) => {
                format!("ran {} behind its schedule at p99", micros(lag_us as f64))
            }
            _ => return None,
        };
        Some(format!("the generator may be the limit: it {symptom}; give it idle CPUs with --cpus"))
    }
}

fn load_warnings(report: &Report) -> Vec<String> {
    let mut warnings = Vec::new();
    let Some(produce) = &report.produce else { return warnings };
    for (name, &count) in &produce.errors {
        warnings.push(format!("{} requests failed with {name}", grouped(count as f64)));
    }
    if produce.unsent_messages > 0 {
        warnings.push(format!(
            "the rate was not sustained: {} messages were never sent, so true latency is higher",
            grouped(produce.unsent_messages as f64)
        ));
    } else if let Some(rate) = report.workload.rate_per_s {
        let share = produce.throughput.messages_per_s / rate as f64;
        if share < SUSTAINED_SHARE {
            warnings.push(format!("only {:.0}% of the rate was sustained", share * 100.0));
        }
    }
    warnings
}

fn setup_warnings(Report { broker, generator, host, .. }: &Report) -> Vec<String> {
    let shares_cpus = broker.cpus.iter().flatten().any(|cpu| generator.cpus.contains(cpu));
    let in_memory = |filesystem: &str| ["tmpfs", "ramfs"].contains(&filesystem);
    let checks = [
        (shares_cpus, "the broker and the generator shared a CPU"),
        (
            host.disk.as_ref().is_some_and(|disk| in_memory(&disk.filesystem)),
            "the data lay in memory, where a sync costs nothing; name a disk with --dir",
        ),
        (cfg!(debug_assertions), "this is a debug build; measure with `cargo build --release`"),
    ];
    checks.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()).collect()
}

fn per_s(count: u64, time: Duration) -> f64 {
    count as f64 / time.as_secs_f64()
}
