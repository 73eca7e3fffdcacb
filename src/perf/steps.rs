//! The order of a run's steps, from creating its topics to checking what they hold.
//!
//! | The workload has | Steps, with the measured ones in capitals |
//! |---|---|
//! | neither of the below | PRODUCE and CONSUME, beside any `neighbour` |
//! | `preload` | write; CONSUME in a loop |
//! | `preload` and `rate` | write; CONSUME in a loop while others PRODUCE to other topics |
//! | `messages` | WRITE; LOOK UP; await compaction; restart; READ once |

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::generator::{
    self, AckTotals, Assignment, Clock, Mode, Payload, Phase, Plan, Producer, Slice,
};
use super::lookups::Prober;
use super::measure::Measurement;
use super::measured_broker::MeasuredBroker;
use super::neighbour::NeighbourClient;
use super::report::{Compaction, Lookups, Restart, Sample};
use super::topics::{TopicSet, Topics};
use super::workers::ShareGroup;
use super::{Error, Progress, Report, Run, Target, Workload, check_interrupt, host, pin};
use crate::client::{Connection, Finder, Security};
use crate::trace::Spike;

/// How often to ask whether a partition has been compacted.
const POLL: Duration = Duration::from_millis(100);

/// A set of topics, with what is written to them and how much of that has been acknowledged.
struct Dataset<'a> {
    workload: &'a Workload,
    set: TopicSet,
    payload: Payload,
    ack_totals: AckTotals,
}

impl Run<'_> {
    pub(super) fn measure(
        &self,
        topics: &mut Topics,
        measured_broker: MeasuredBroker,
    ) -> Result<Report, Error> {
        pin(&self.settings.cpus)?;
        let workload = &self.settings.workload;
        let mut steps = Steps {
            run: self,
            topics,
            measured_broker,
            compression_ratio: None,
            unfinished: Cell::new(None),
        };
        let outcome = match (workload.messages, workload.preload_bytes, workload.rate_per_s) {
            (Some(messages), ..) => steps.counted(workload, messages),
            (None, None, _) => steps.live(workload),
            (None, Some(bytes), None) => steps.replay(workload, bytes),
            (None, Some(bytes), Some(_)) => steps.scan(workload, bytes),
        };
        let mut report = outcome.map_err(|error| match steps.topics.explain(error) {
            Error::LeaderChanged { change, symptom, .. } => {
                let report = steps.unfinished.take().and_then(|it| it.partial_report(&change));
                Error::LeaderChanged { change, symptom, report: report.map(Box::new) }
            }
            error => error,
        })?;
        steps.measured_broker.describe(steps.topics.count(), &mut report.broker);
        steps.topics.describe(&mut report);
        Ok(Report { compression_ratio: steps.compression_ratio, ..report })
    }
}

struct Steps<'a, 'b> {
    run: &'a Run<'a>,
    topics: &'a mut Topics,
    measured_broker: MeasuredBroker<'b>,
    /// The ratio of the dataset that was created last, which is the measured dataset.
    compression_ratio: Option<f64>,
    /// The measurement that an error has ended.
    unfinished: Cell<Option<Measurement<'a>>>,
}

impl<'a> Steps<'a, '_> {
    fn live(&mut self, workload: &Workload) -> Result<Report, Error> {
        let (mut dataset, producers) = self.create(workload)?;
        let consumers = self.topics.consumers(&dataset.set, workload, self.run.interrupt)?;
        let prepare =
            |kind| NeighbourClient::prepare(kind, workload, self.topics, self.run.interrupt);
        let neighbour = workload.neighbour.map(prepare).transpose()?;
        let (measurement, clock) = self.measurement(Mode::Live);
        let plan = self.plan(&dataset, Mode::Live, clock);
        let assignments = Assignment::distribute(&plan, self.threads(), producers, consumers);
        let offer = || self.offer(assignments, measurement);
        let report = match neighbour {
            Some(neighbour) => {
                let (report, load) = neighbour.run_beside(workload, clock, offer)?;
                Report { neighbour: Some(load), ..report }
            }
            None => offer()?,
        };
        self.check_unread(&mut dataset)?;
        Ok(report)
    }

    fn replay(&mut self, workload: &Workload, bytes: u64) -> Result<Report, Error> {
        let dataset = self.preload(workload, bytes)?;
        let consumers = self.topics.consumers(&dataset.set, workload, self.run.interrupt)?;
        let (measurement, clock) = self.measurement(Mode::Replay);
        let plan = self.plan(&dataset, Mode::Replay, clock);
        self.offer(
            Assignment::distribute(&plan, self.threads(), Vec::new(), consumers),
            measurement,
        )
    }

    /// The consumers get only the CPU time that the producers leave, so they delay none of them.
    fn scan(&mut self, workload: &Workload, bytes: u64) -> Result<Report, Error> {
        let (backlog, live) = workload.backlog_and_live();
        let backlog = self.preload(&backlog, bytes)?;
        let (mut live, producers) = self.create(&live)?;
        let consumers = self.topics.consumers(&backlog.set, workload, self.run.interrupt)?;
        let (measurement, clock) = self.measurement(Mode::Live);
        let writing = self.plan(&live, Mode::Live, clock);
        let scanning = self.plan(&backlog, Mode::Replay, clock);
        let mut assignments =
            Assignment::distribute(&writing, self.threads(), producers, Vec::new());
        let scanners = Assignment::distribute(&scanning, self.threads(), Vec::new(), consumers);
        assignments.extend(scanners.into_iter().map(Assignment::in_background));
        let report = self.offer(assignments, measurement)?;
        self.check_unread(&mut live)?;
        Ok(report)
    }

    fn counted(&mut self, workload: &Workload, messages: u64) -> Result<Report, Error> {
        let (mut dataset, producers) = self.create(workload)?;
        let found = |_| ShareGroup::found(self.run, self.topics.address(), &dataset.set.topics[0]);
        let mut group = workload.workers.map(found).transpose()?;
        let batches = messages / u64::from(workload.batch);
        let (mut measurement, clock) = self.measurement(Mode::Preload { batches });
        let began = Instant::now();
        self.write(&dataset, producers, batches, clock, |slice| measurement.add(slice))?;
        let mut report = measurement.report();

        let lookups =
            workload.lookups.map(|count| self.look_up(&dataset, messages, count)).transpose()?;
        let compacts = workload.awaits_compaction();
        let compaction = compacts.then(|| self.await_compaction(&dataset)).transpose()?;
        group
            .iter()
            .filter(|_| workload.delay_ms.is_some())
            .try_for_each(ShareGroup::await_delays)?;
        let mut restart = workload.restart.then(|| self.restart(&mut dataset.set)).transpose()?;
        if let Some((restart, group)) = restart.as_mut().zip(group.as_mut()) {
            restart.time_s += group.reconnect(self.topics.address())?.as_secs_f64();
        }
        let queue = group
            .map(|it| it.work(&dataset.payload, messages, &self.measured_broker.pids()))
            .transpose()?;
        if workload.consumers > 0 {
            let mut consumers =
                self.topics.consumers(&dataset.set, workload, self.run.interrupt)?;
            if compacts {
                consumers
                    .iter_mut()
                    .for_each(|c| c.skip_replaced(&dataset.payload, &dataset.ack_totals));
            }
            let (mut measurement, clock) = self.measurement(Mode::ReadBack);
            if let Some(restart) = &restart {
                // The fetch that timed the restart has read for the consumers too.
                measurement.count_disk_reads_from(restart.disk_read_bytes);
            }
            let after = began.elapsed();
            let plan = self.plan(&dataset, Mode::ReadBack, clock);
            let assignments = Assignment::distribute(&plan, self.threads(), Vec::new(), consumers);
            report = join(report, after, self.offer(assignments, measurement)?);
        }
        self.check_unread(&mut dataset)?;
        Ok(Report { compaction, restart, lookups, queue, ..report })
    }

    fn create<'w>(
        &mut self,
        workload: &'w Workload,
    ) -> Result<(Dataset<'w>, Vec<Producer>), Error> {
        let mut set = self.topics.create(workload, self.run.interrupt)?;
        let producers = self.topics.producers(&mut set, workload, self.run.interrupt)?;
        let payload = Payload::new(workload, set.streams())?;
        self.compression_ratio = payload.compression_ratio()?;
        let ack_totals = AckTotals::new(set.partitions.len(), producers.len());
        Ok((Dataset { workload, set, payload, ack_totals }, producers))
    }

    /// Writes at least `bytes` to new topics, with as many batches in each stream.
    fn preload<'w>(&mut self, workload: &'w Workload, bytes: u64) -> Result<Dataset<'w>, Error> {
        let (dataset, producers) = self.create(workload)?;
        let batches = bytes.div_ceil(workload.batch_bytes());
        self.write(
            &dataset,
            producers,
            batches.next_multiple_of(dataset.payload.streams()),
            Clock::start(),
            |_| {},
        )?;
        Ok(dataset)
    }

    /// Writes exactly so many batches, or fails.
    fn write(
        &self,
        dataset: &Dataset,
        producers: Vec<Producer>,
        batches: u64,
        clock: Clock,
        mut note: impl FnMut(&Slice),
    ) -> Result<(), Error> {
        let plan = self.plan(dataset, Mode::Preload { batches }, clock);
        let assignments = Assignment::distribute(&plan, self.threads(), producers, Vec::new());
        generator::generate(assignments, &self.run.settings.cpus, |slice| {
            note(&slice);
            match slice.tally.errors.first_key_value() {
                Some((&code, _)) => Err(Error::Refused("the preload", code)),
                None => self.run.watch(&slice),
            }
        })
    }

    fn offer(
        &self,
        assignments: Vec<Assignment>,
        mut measurement: Measurement<'a>,
    ) -> Result<Report, Error> {
        let outcome = generator::generate(assignments, &self.run.settings.cpus, |slice| {
            measurement.add(&slice);
            self.topics.check_refusals(&slice.tally)?;
            self.run.watch(&slice)
        });
        match outcome {
            Ok(()) => Ok(measurement.report()),
            Err(error) => {
                self.unfinished.set(Some(measurement));
                Err(error)
            }
        }
    }

    fn look_up(&self, dataset: &Dataset, messages: u64, count: u64) -> Result<Lookups, Error> {
        let broker = self.measured_broker.lone_broker();
        let broker = broker.expect("a run refuses look-ups on an outside broker or a cluster");
        let http = broker.http_address.as_deref().ok_or(Error::BadReply("it serves no HTTP"))?;
        let (security, timeout) = (&self.run.settings.security, self.run.settings.timeout);
        let prober = Prober {
            run: self.run,
            finder: Finder::new(http, &Security::NONE, timeout)?,
            connection: Connection::connect(&broker.address, security, timeout)?,
            data_dir: broker.data_dir(),
            topic: &dataset.set.topics[0],
            payload: &dataset.payload,
            messages,
            has_tier: matches!(&self.run.settings.target, Target::Own { spawn, .. } if spawn.tier.is_some()),
        };
        prober.measure(count)
    }

    /// Every replaced message comes before every other, so a partition's first offset tells
    /// whether any is left.
    fn await_compaction(&self, dataset: &Dataset) -> Result<Compaction, Error> {
        let (since, waited, mut removed_messages) = (Instant::now(), dataset.workload.duration, 0);
        for partition in &dataset.set.partitions {
            let written = dataset.ack_totals.total(partition).unwrap_or_default();
            let replaced = dataset.payload.replaced(written.messages);
            let (mut log_start, wanted) =
                (self.topics.log_start(&dataset.set, partition)?, replaced as i64);
            while let Some(offset) = Some(log_start.find()?).filter(|&offset| offset < wanted) {
                if since.elapsed() > waited {
                    let partition = partition.to_string();
                    return Err(Error::NotCompacted { partition, offset, wanted, waited });
                }
                check_interrupt(self.run.interrupt)?;
                self.run.check_space(0)?;
                (self.run.progress)(Progress::idle(Phase::Compaction, since.elapsed()));
                std::thread::sleep(POLL);
            }
            removed_messages += replaced;
        }
        Ok(Compaction { time_s: since.elapsed().as_secs_f64(), removed_messages })
    }

    fn restart(&mut self, set: &mut TopicSet) -> Result<Restart, Error> {
        let (spawned_at, address) = self.measured_broker.restart(self.run.settings.timeout)?;
        pin(&self.run.settings.cpus)?;
        self.topics.reconnect(address, set)?;
        let disk_read_bytes = host::total(&self.measured_broker.pids(), host::disk_read_bytes);
        self.topics.log_start(set, &set.partitions[0])?.find()?;
        Ok(Restart { time_s: spawned_at.elapsed().as_secs_f64(), disk_read_bytes })
    }

    /// Checks the partitions by their offsets, unless consumers have read them all.
    fn check_unread(&mut self, dataset: &mut Dataset) -> Result<(), Error> {
        if dataset.workload.consumers > 0 && dataset.workload.read_partitions.is_none() {
            return Ok(());
        }
        self.topics.check_stored(&mut dataset.set, &dataset.ack_totals, self.run.interrupt)
    }

    fn measurement(&self, mode: Mode) -> (Measurement<'a>, Clock) {
        let mut measurement =
            Measurement::start(self.run.settings, mode, &self.measured_broker, self.topics);
        let clock = measurement.start_clock(self.topics);
        (measurement, clock)
    }

    fn plan<'s>(&self, dataset: &'s Dataset, mode: Mode, clock: Clock) -> Plan<'s> {
        let (Dataset { workload, payload, ack_totals, .. }, timeout) =
            (dataset, self.run.settings.timeout);
        Plan {
            workload,
            mode,
            payload,
            ack_totals,
            clock,
            timeout,
            spike_threshold: self.run.settings.spike_threshold,
            abandoned: AtomicBool::new(false),
        }
    }

    fn threads(&self) -> usize {
        self.run.settings.cpus.len()
    }
}

/// One report of a write, and of the read that began `after` it did. The costs are the read's.
fn join(write: Report, after: Duration, mut read: Report) -> Report {
    let shifted = |sample: Sample| Sample { time_s: sample.time_s + after.as_secs_f64(), ..sample };
    let timeline = write.timeline.into_iter().chain(read.timeline.into_iter().map(shifted));
    let shifted =
        |spike: Spike| Spike { time_s: spike.time_s.map(|it| it + after.as_secs_f64()), ..spike };
    let spikes = write.spikes.into_iter().chain(read.spikes.into_iter().map(shifted)).collect();
    let own = write.warnings.iter().filter(|warning| !read.warnings.contains(warning));
    let own: Vec<_> = own.map(|warning| format!("while writing, {warning}")).collect();
    read.warnings.extend(own);
    let Report { started_at, produce, indexing, stages, .. } = write;
    Report { started_at, produce, indexing, stages, timeline: timeline.collect(), spikes, ..read }
}
