//! The trials that are made on a site.
//!
//! Each trial writes to new topics, is cut short if it would overflow the space, and ends only when
//! its topics are deleted. So any number of trials fit in the same space.
//!
//! Another broker than keelmq may keep a deleted topic for a minute, so a trial waits for that
//! where the space needs it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::cold::Backlog;
use super::context::TIMEOUT;
use super::report::{ColdReads, Cpus, Goal, SpikeCause, TailReads, Trial};
use super::scratch::Scratch;
use super::settings::Subject;
use super::site::Site;
use super::system::OtherLoad;
use super::{Error, Progress, Test, search};
use crate::perf::error::error_name;
use crate::perf::measured_broker::MeasuredBroker;
use crate::perf::topics::Topics;
use crate::perf::{self, Phase, Run, Target, Workload, allow_open_files, check_interrupt, host};
use crate::trace::FLOOR;

const POLL: Duration = Duration::from_millis(5);
/// What a broker's own files may grow by over one trial.
const RESIDUE_BYTES: u64 = 4 << 20;
/// A backlog's index, which is written late, is smaller than this part of it.
const INDEX_PART: u64 = 100;
/// An election may refuse a deletion, and is over long before the last of these.
const DELETIONS: u32 = 4;
const DELETION_PAUSE: Duration = Duration::from_secs(1);
/// Apache Kafka keeps the files of a deleted topic for a minute.
const DELETION_DELAY: Duration = Duration::from_secs(65);
/// What a cluster answers while leaders change or followers drop out.
const DISRUPTIONS: [ResponseError; 6] = [
    ResponseError::NotLeaderOrFollower,
    ResponseError::LeaderNotAvailable,
    ResponseError::FencedLeaderEpoch,
    ResponseError::RequestTimedOut,
    ResponseError::NotEnoughReplicas,
    ResponseError::NotEnoughReplicasAfterAppend,
];

pub struct TrialRunner<'a> {
    test: &'a Test<'a>,
    site: Site<'a>,
    backlog: Option<Backlog>,
    /// The reading from when the runner began.
    others: OtherLoad,
    /// When each trial's topics were deleted, and their bytes, while a broker may still have them.
    deleted: VecDeque<(Instant, u64)>,
    pub cpus: Cpus,
}

impl<'a> TrialRunner<'a> {
    /// Writes any backlog, lets `work` make its trials, and deletes the backlog however that ends.
    pub fn with<T>(
        test: &'a Test,
        site: Site<'a>,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (goal, cpus) = (&test.settings.goal, site.cpus());
        allow_open_files(site.layout().connections(goal) + 4 * cpus.generator.len() as u64)?;
        let others = OtherLoad::read(&test.settings.cpus, site.pids());
        let mut runner = Self { test, site, backlog: None, others, deleted: VecDeque::new(), cpus };
        let outcome = match goal.cold_readers {
            0 => work(&mut runner),
            _ => runner.with_topics(|runner, topics| {
                runner.write_backlog(topics)?;
                work(runner)
            }),
        };
        outcome.map_err(|error| runner.site.explain(error))
    }

    pub fn nodes_down(&self) -> Vec<i32> {
        self.site.members.down.clone()
    }

    /// Deletes the topics that `work` creates. After a failure, those of the test's own brokers go
    /// with their directories.
    fn with_topics<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Topics) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut topics = Topics::connect(&self.site.members.address, &self.site.security, TIMEOUT)?;
        let outcome = work(self, &mut topics);
        if outcome.is_err() && self.test.scratch.is_some() {
            return outcome;
        }
        let mut deleted = topics.delete();
        for _ in (1..DELETIONS).filter(|_| self.site.is_cluster()) {
            deleted = deleted.or_else(|_| {
                std::thread::sleep(DELETION_PAUSE);
                topics.delete()
            });
        }
        match (outcome, deleted) {
            (outcome, Ok(())) => outcome,
            (Ok(_), Err(left)) => Err(Error::TopicsLeft(left.to_string())),
            (Err(cause), Err(left)) => Err(Error::TopicsLeft(format!("{cause}; also, {left}"))),
        }
    }

    fn write_backlog(&mut self, topics: &mut Topics) -> Result<(), Error> {
        let (goal, layout) = (&self.test.settings.goal, self.site.layout());
        (self.test.progress)(Progress::WritingBacklog { bytes: layout.backlog_bytes(goal) });
        let workload = layout.backlog(goal);
        self.generate(topics, workload.clone(), &|_| {})?;
        self.backlog = Some(Backlog::new(topics.names().to_vec(), workload));
        Ok(())
    }

    /// Offers `rate_per_s` of `goal`'s mix in an open loop, for `duration` or as long as the space
    /// lasts. The mix may lack some of the test's readers.
    pub fn offer(
        &mut self,
        goal: &Goal,
        rate_per_s: u64,
        duration: Duration,
    ) -> Result<Trial, Error> {
        let (test, layout) = (self.test, self.site.layout());
        let (warmup, duration) =
            layout.fit(duration, rate_per_s, &test.settings.goal, test.space_bytes);
        let workload = Workload { warmup, duration, ..layout.live(goal, rate_per_s) };
        let messages = rate_per_s as f64 * (warmup + duration).as_secs_f64();
        self.await_deletions((messages * goal.stored_bytes()) as u64 * u64::from(layout.replicas))?;
        test.settle()?;
        let used_bytes = || test.scratch.map(Scratch::used_bytes);
        let idle_bytes = used_bytes();
        let outcome = self.with_topics(|runner, topics| {
            let trial = match runner.measure(topics, goal, workload) {
                Err(error) if runner.site.is_cluster() && is_disruption(&error) => Trial {
                    rate_per_s,
                    duration_s: duration.as_secs_f64(),
                    disruption: Some(error.to_string()),
                    other_load_cores: runner.others.cores_since(),
                    ..Trial::default()
                },
                outcome => outcome?,
            };
            let grown_bytes = used_bytes().zip(idle_bytes).map(|(now, it)| now.saturating_sub(it));
            let messages = trial.achieved_per_s * (warmup + duration).as_secs_f64();
            let sent_bytes = messages * goal.stored_bytes() * f64::from(layout.replicas);
            Ok(Trial { written_bytes: grown_bytes.unwrap_or(sent_bytes as u64), ..trial })
        });
        // A node that has gone is the cause of whatever else went wrong.
        if !matches!(outcome, Err(Error::TopicsLeft(_))) {
            self.site.check_members()?;
        }
        let trial = outcome?;
        self.deleted
            .extend((!self.site.members.is_keelmq).then(|| (Instant::now(), trial.written_bytes)));
        if let Some((scratch, idle_bytes)) = test.scratch.zip(idle_bytes) {
            let backlog_bytes = layout.backlog_bytes(&test.settings.goal);
            let residue_bytes = RESIDUE_BYTES * u64::from(layout.nodes)
                + backlog_bytes * u64::from(layout.replicas) / INDEX_PART;
            self.await_space(scratch, idle_bytes + residue_bytes)?;
        }
        Ok(trial)
    }

    fn measure(
        &mut self,
        topics: &mut Topics,
        goal: &Goal,
        workload: Workload,
    ) -> Result<Trial, Error> {
        let (pids, rate_per_s) = (self.site.pids(), workload.rate_per_s.unwrap_or(0));
        let others = OtherLoad::read(&self.test.settings.cpus, pids.clone());
        let read_bytes = || host::total(&pids, host::disk_read_bytes);
        let (since, read_before_bytes) = (Instant::now(), read_bytes());
        let (report, cold) = match self.backlog.take_if(|_| goal.cold_readers > 0) {
            None => (self.generate(topics, workload, &|_| {})?, None),
            Some(mut backlog) => {
                let place = (self.site.members.address.as_str(), &self.site.security);
                let outcome =
                    backlog.read_beside(place, (goal.cold_readers, rate_per_s), |watch| {
                        self.generate(topics, workload, watch)
                    });
                self.backlog = Some(backlog);
                outcome.map(|(report, reads, busiest)| (report, Some((reads, busiest))))?
            }
        };
        let read_bytes =
            read_bytes().zip(read_before_bytes).map(|(now, it)| now.saturating_sub(it));
        let trial = Trial {
            disk_read_bytes_per_s: read_bytes.map(|it| it as f64 / since.elapsed().as_secs_f64()),
            // A short trial has too few of the kernel's ticks to tell by.
            other_load_cores: others.cores_since().or_else(|| self.others.cores_since()),
            ..summarise(report, cold, goal, &self.cpus)?
        };
        Ok(Trial { passed: search::passes(&trial, goal), ..trial })
    }

    fn generate(
        &self,
        topics: &mut Topics,
        workload: Workload,
        watch: &(dyn Fn(Phase) + Sync),
    ) -> Result<perf::Report, perf::Error> {
        let (address, pids) = (self.site.members.address.clone(), self.site.pids());
        let dir = match &self.test.settings.subject {
            Subject::Own { dir, .. } => Some(dir.clone()),
            Subject::Running { .. } => None,
        };
        let topic_config = self.site.layout().topic_config(self.test.settings.sustain);
        let settings = &perf::Settings {
            workload: Workload { topic_config, ..workload },
            label: String::new(),
            target: Target::Outside { address, pids: pids.clone(), dir },
            security: self.site.security.clone(),
            cpus: self.cpus.generator.clone(),
            timeout: TIMEOUT,
            spike_threshold: Some(Duration::from_micros(self.test.settings.goal.p99_us).max(FLOOR)),
        };
        let progress = &|progress: perf::Progress| watch(progress.phase);
        Run { settings, interrupt: self.test.interrupt, progress }
            .measure(topics, MeasuredBroker::outside(&pids))
    }

    /// Waits until the space has room for so many bytes beside what has been deleted and may not be freed yet.
    fn await_deletions(&mut self, bytes: u64) -> Result<(), Error> {
        let layout = self.site.layout();
        let backlog_bytes =
            layout.backlog_bytes(&self.test.settings.goal) * u64::from(layout.replicas);
        let room_bytes = self.test.space_bytes.saturating_sub(backlog_bytes + bytes);
        while self.deleted.iter().map(|it| it.1).sum::<u64>() > room_bytes {
            check_interrupt(self.test.interrupt)?;
            if self.deleted.pop_front_if(|it| it.0.elapsed() >= DELETION_DELAY).is_none() {
                std::thread::sleep(POLL);
            }
        }
        Ok(())
    }

    fn await_space(&self, scratch: &Scratch, most_bytes: u64) -> Result<(), Error> {
        let since = Instant::now();
        while scratch.used_bytes() > most_bytes {
            check_interrupt(self.test.interrupt)?;
            if since.elapsed() > TIMEOUT {
                return Err(Error::NotFreed);
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }
}

/// Whether a cluster can have caused `error` by an election. Overload brings those about, so such a
/// trial has missed, and the search goes on.
fn is_disruption(error: &Error) -> bool {
    match error {
        Error::Load(perf::Error::LeaderChanged { .. }) => true,
        Error::Load(perf::Error::Refused(_, code)) => {
            DISRUPTIONS.iter().any(|it| it.code() == *code)
        }
        Error::Refused(names) => {
            names.iter().all(|name| DISRUPTIONS.iter().any(|it| error_name(it.code()) == *name))
        }
        _ => false,
    }
}

/// `cold` comes with the share of a core that its busiest thread used.
fn summarise(
    report: perf::Report,
    cold: Option<(ColdReads, f64)>,
    goal: &Goal,
    cpus: &Cpus,
) -> Result<Trial, Error> {
    let perf::Report { workload, produce, consume, broker, generator, spikes, .. } = report;
    let produce = produce.expect("the workload has producers");
    if !produce.errors.is_empty() {
        return Err(Error::Refused(produce.errors.into_keys().collect()));
    }
    // The cold readers' threads move among the generator's CPUs, and so load them all alike.
    let busiest_cpu = cold.map_or(generator.busiest_thread_cpu, |(reads, busiest)| {
        let shared = reads.generator_cpu_cores / cpus.generator.len() as f64;
        (generator.busiest_thread_cpu + shared).max(busiest)
    });
    let latency = produce.ack_latency.as_ref();
    Ok(Trial {
        rate_per_s: workload.rate_per_s.expect("the loop is open"),
        duration_s: workload.duration.as_secs_f64(),
        achieved_per_s: produce.throughput.messages_per_s,
        p50_us: latency.map(|latency| latency.p50_us),
        p99_us: latency.map(|latency| latency.p99_us),
        max_us: latency.map(|latency| latency.max_us),
        consumers: consume.map(|it| TailReads {
            achieved_per_s: it.throughput.messages_per_s / f64::from(goal.consumers),
            end_to_end_p99_us: it.end_to_end_latency.map(|latency| latency.p99_us),
        }),
        cold_readers: cold.map(|(reads, _)| reads),
        broker_cpu_cores: broker.cpu_cores,
        generator_busiest_thread_cpu: busiest_cpu,
        generator_lag_p99_us: generator.schedule_lag_p99_us,
        generator_limited: generator.limited,
        spike_causes: SpikeCause::sum_up(spikes),
        ..Trial::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_election_is_a_disruption_and_a_full_disk_is_not() {
        let refused = |errors: &[ResponseError]| {
            Error::Refused(errors.iter().map(|it| error_name(it.code())).collect())
        };
        let (late, full) = (ResponseError::RequestTimedOut, ResponseError::KafkaStorageError);
        assert!(is_disruption(&refused(&[late])));
        assert!(!is_disruption(&refused(&[late, full])));
        assert!(!is_disruption(&perf::Error::Interrupted.into()));
    }
}
