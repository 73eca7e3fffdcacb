//! Sums a run's slices into its report, and judges whether the figures can be trusted.
//!
//! With `acks=0`, a message counts once the socket has taken it. Latency has one entry for each
//! request. Requests that are still unsent a second after the end are reported as such, and enter
//! the histogram with the time that they had waited.

use std::time::Duration;

use super::error::error_name;
use super::generator::{Clock, Count, Micros, Mode, Phase, Slice, Tally};
use super::index_files::CompactionWatch;
use super::measured_broker::MeasuredBroker;
use super::reading::{Gauges, Reading};
use super::report::{
    BrokerUse, Consumed, FORMAT_VERSION, GeneratorUse, Indexing, Latency, Produced, Report,
    StageTimes, Throughput, grouped, micros,
};
use super::spawn::OwnBroker;
use super::spikes::{MAX_SPIKES, SpikeLog};
use super::timeline::{Timeline, per_s};
use super::topics::Topics;
use super::{Settings, Target, Workload, host};
use crate::base::stages::Stage;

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
    /// The latency of acknowledgements, or of fetches if there are no producers.
    pub p99_us: Option<u64>,
    pub failed_requests: u64,
}

impl Progress {
    pub(super) fn idle(phase: Phase, elapsed: Duration) -> Self {
        let (produced_per_s, consumed_per_s) = (0.0, 0.0);
        Self { phase, elapsed, produced_per_s, consumed_per_s, p99_us: None, failed_requests: 0 }
    }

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

/// One period of load. A timed period is measured after its warm-up, and any other from start to end.
pub struct Measurement<'a> {
    settings: &'a Settings,
    mode: Mode,
    gauges: Gauges,
    address: String,
    started_at: jiff::Timestamp,
    /// All but the warm-up, whose errors and checked messages count nonetheless.
    total: Tally,
    /// The measured time so far, and what completed within it.
    time: Duration,
    produced: Count,
    consumed: Count,
    fetched_bytes: u64,
    /// The generator's time on each CPU that it uses.
    thread_cpu: Vec<Duration>,
    /// When the measured time began, and when it ended.
    before: Reading,
    after: Option<Reading>,
    timeline: Timeline,
    compactions: Option<CompactionWatch>,
    /// From when the load has begun.
    spikes: Option<SpikeLog>,
}

impl<'a> Measurement<'a> {
    pub fn start(
        settings: &'a Settings,
        mode: Mode,
        measured_broker: &MeasuredBroker,
        topics: &Topics,
    ) -> Self {
        let mut gauges = Gauges::connect(settings, measured_broker.pids(), &topics.addresses());
        let length = mode.is_timed().then_some(settings.workload.duration);
        // With many topics, watching would take the generator's time.
        let Workload { keys, topics: topic_count, rate_per_s, .. } = settings.workload;
        let watched = measured_broker.lone_broker().map(OwnBroker::data_dir);
        let watched = watched.filter(|_| keys > 0 && topic_count == 1 && rate_per_s.is_some());
        Self {
            settings,
            mode,
            address: topics.address().to_owned(),
            started_at: jiff::Timestamp::now(),
            total: Tally::default(),
            time: Duration::ZERO,
            produced: Count::default(),
            consumed: Count::default(),
            fetched_bytes: 0,
            thread_cpu: Vec::new(),
            timeline: Timeline::new(length, &measured_broker.data_dirs()),
            compactions: watched.map(CompactionWatch::new),
            spikes: None,
            before: gauges.read(),
            after: None,
            gauges,
        }
    }

    /// Also counts what the broker has read from disk since its counter stood at `bytes`.
    pub fn count_disk_reads_from(&mut self, bytes: Option<u64>) {
        self.before.disk_read_bytes = bytes;
    }

    /// Starts the clock of its load.
    pub fn start_clock(&mut self, topics: &Topics) -> Clock {
        let (clock, Workload { warmup, .. }) = (Clock::start(), &self.settings.workload);
        let warmup = if self.mode.is_timed() { *warmup } else { Duration::ZERO };
        self.spikes = Some(SpikeLog::new(self.settings, topics, clock, warmup));
        clock
    }

    pub fn add(&mut self, slice: &Slice) {
        self.spikes.iter_mut().for_each(|it| it.add(slice));
        let Workload { warmup, duration, .. } = self.settings.workload;
        if let Some(watch) = &mut self.compactions {
            match slice.phase {
                Phase::Warmup => watch.add(&Micros::default()),
                _ => watch.add(&slice.tally.ack),
            }
        }
        match slice.phase {
            Phase::Warmup => {
                let (errors, consumed) = (slice.tally.errors.clone(), slice.tally.consumed);
                self.total.add(&Tally { errors, consumed, ..Tally::default() });
                if slice.end == warmup {
                    self.before = self.gauges.read();
                }
            }
            Phase::Drain => self.total.add(&slice.tally),
            Phase::Measure if slice.end == warmup + duration => {
                self.after = Some(self.gauges.read());
                self.count(slice);
            }
            Phase::Measure
            | Phase::Preload
            | Phase::Compaction
            | Phase::Lookup
            | Phase::Work
            | Phase::ReadBack => {
                self.count(slice);
            }
        }
    }

    fn count(&mut self, slice: &Slice) {
        self.total.add(&slice.tally);
        self.time += slice.end - slice.start;
        self.produced += slice.tally.produced;
        self.consumed += slice.tally.consumed;
        self.fetched_bytes += slice.tally.fetched_bytes;
        for &(thread_number, cpu) in &slice.cpu {
            self.thread_cpu.resize(self.thread_cpu.len().max(thread_number + 1), Duration::ZERO);
            self.thread_cpu[thread_number] += cpu;
        }
        self.timeline.add(&slice.tally, self.time);
    }

    /// Leaves out what [`MeasuredBroker::describe`] adds.
    pub fn report(self) -> Report {
        self.report_until(None)
    }

    /// Of the time before a `change` of leader ended the run, unless there was none.
    pub fn partial_report(self, change: &str) -> Option<Report> {
        (!self.time.is_zero()).then(|| self.report_until(Some(change)))
    }

    fn report_until(mut self, change: Option<&str>) -> Report {
        let Settings { workload, label, target, cpus, .. } = self.settings;
        let after = self.after.take();
        let after = after.unwrap_or_else(|| self.gauges.read());
        let (spikes, left_out) = self.spikes.take().map(|it| it.finish(change)).unwrap_or_default();
        let total = &self.total;
        let (produces, consumes) = match self.mode {
            Mode::Live => (true, workload.consumers > 0),
            Mode::Preload { .. } => (true, false),
            Mode::Replay | Mode::ReadBack => (false, true),
        };
        let produce = produces.then(|| Produced {
            throughput: self.throughput(self.produced),
            ack_latency: Latency::of(&total.ack.0),
            failed_requests: total.errors.values().sum(),
            errors: total.errors.iter().map(|(&code, &count)| (error_name(code), count)).collect(),
            unsent_messages: total.unsent_messages,
        });
        let consume = consumes.then(|| Consumed {
            throughput: self.throughput(self.consumed),
            end_to_end_latency: Latency::of(&total.end_to_end.0),
            fetch_latency: Latency::of(&total.fetch.0),
            verified_messages: total.consumed.messages,
            fetched_bytes: self.fetched_bytes,
            disk_read_bytes: (after.disk_read_bytes.zip(self.before.disk_read_bytes))
                .map(|(after, before)| after.saturating_sub(before)),
        });
        let limit = self.generator_limit();
        let mut report = Report {
            format_version: FORMAT_VERSION,
            keelmq_version: env!("CARGO_PKG_VERSION").to_owned(),
            label: label.clone(),
            started_at: format!("{:.0}", self.started_at),
            workload: workload.clone(),
            compression_ratio: None,
            broker: self.broker(&after, produces),
            indexing: self.indexing(&after),
            lookups: None,
            queue: None,
            neighbour: None,
            stages: self.stage_times(after),
            produce,
            consume,
            restart: None,
            compaction: None,
            generator: GeneratorUse {
                cpus: cpus[..self.thread_cpu.len()].to_vec(),
                busiest_thread_cpu: self.busiest_thread_cpu(),
                schedule_lag_p99_us: total.lag.p99(),
                limited: limit.is_some(),
            },
            host: host::describe(target.dir()),
            warnings: Vec::from_iter(limit),
            timeline: self.timeline.finish(self.time),
            spikes,
        };
        let omission =
            format!("only the {MAX_SPIKES} longest spikes are listed, and {left_out} are left out");
        report.warnings.extend((left_out > 0).then_some(omission));
        report.warnings.extend(
            change
                .map(|it| format!("the run ended early, and what it wrote is not verified: {it}")),
        );
        report.warnings.extend(load_warnings(&report).into_iter().chain(setup_warnings(&report)));
        report
    }

    fn indexing(&self, after: &Reading) -> Option<Indexing> {
        let before = self.before.stages.as_ref()?.index_bytes;
        let bytes = after.stages.as_ref()?.index_bytes.saturating_sub(before);
        let (watch, messages) = (self.compactions.as_ref(), self.produced.messages);
        (bytes > 0 && messages > 0 && self.settings.workload.keys > 0).then(|| Indexing {
            written_bytes_per_key: bytes as f64 / messages as f64,
            ack_latency_compacting: watch.and_then(|watch| Latency::of(&watch.compacting.0)),
            ack_latency_otherwise: watch.and_then(|watch| Latency::of(&watch.otherwise.0)),
        })
    }

    fn stage_times(&self, after: Reading) -> Option<StageTimes> {
        let stages = after.stages?.since(self.before.stages.as_ref()?)?;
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
        let messages_per_s = per_s(messages, self.time);
        Throughput {
            messages,
            messages_per_s,
            bytes_per_s: messages_per_s * f64::from(workload.size_bytes),
            requests_per_s: per_s(requests, self.time),
            time_s: self.time.as_secs_f64(),
        }
    }

    fn broker(&self, after: &Reading, produces: bool) -> BrokerUse {
        let spawn = match &self.settings.target {
            Target::Own { spawn, .. } => Some(spawn),
            Target::Outside { .. } => None,
        };
        let (pids, each_cpu) = (self.gauges.pids(), after.cpu_since(&self.before));
        let cpu = each_cpu.iter().copied().reduce(|all, one| all + one);
        let cores = |cpu: Duration| cpu.div_duration_f64(self.time);
        let messages = if produces { self.produced.messages } else { self.consumed.messages };
        BrokerUse {
            address: self.address.clone(),
            security: self.settings.security.describe(),
            spawned: spawn.is_some(),
            driver: pids.first().copied().and_then(host::driver_of).map(String::from),
            cpus: Some(spawn.map_or_else(|| host::cpus_of(pids), |spawn| spawn.cpus.clone()))
                .filter(|cpus| !cpus.is_empty()),
            memory_limit_bytes: spawn.and_then(|spawn| spawn.memory_bytes),
            cpu_cores: cpu.map(cores),
            cpu_cores_by_process: each_cpu.into_iter().map(cores).collect(),
            cpu_us_per_message: (cpu.filter(|_| messages > 0))
                .map(|cpu| cpu.as_micros() as f64 / messages as f64),
            ..BrokerUse::default()
        }
    }

    /// Threads that share a CPU count as one.
    fn busiest_thread_cpu(&self) -> f64 {
        let busiest = self.thread_cpu.iter().max().copied().unwrap_or_default();
        busiest.div_duration_f64(self.time)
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
