//! Judges the figures: what stopped a rate, and whether a server is accepted.
//!
//! The verdict is drawn from the lowest rate that failed. The most used resource is named if it was
//! 80% used, or 60% if the broker fell behind the rate. Otherwise the bottleneck is the disk's
//! reads, if only the cold readers fell behind. Failing that, these apply in order:
//!
//! - The sync latency, if two commits of the size that the rate needs exceed the target at p99.
//! - The generator or shared CPUs, if the generator's own lateness was half of the p99.
//! - The cluster, if a running one fell behind, since its disks and CPUs cannot be seen from here.
//! - Latency spikes.

use super::report::{
    Acceptance, Bottleneck, Limit, Probe, Report, Search, SpikeCause, Trial, bandwidth,
    read_bandwidth,
};
use super::search::keeps_up;
use crate::base::units::format_bytes;
use crate::perf::report::{grouped, micros, significant};

/// Queues grow steeply in front of a resource that is used this much.
const SATURATED: f64 = 0.8;
/// A broker that falls behind has run out of some resource, so weaker evidence suffices to name it.
const BUSY: f64 = 0.6;
/// A message waits for the commit under way, and then for its own.
const COMMITS_PER_ACK: u64 = 2;

/// The share of each resource that a trial used. One that cannot be seen from here is absent.
struct Uses {
    written_bytes_per_s: f64,
    writes: Option<f64>,
    reads: Option<f64>,
    shards: Option<f64>,
    generator: f64,
    /// The generator's network interface, in its busier direction.
    link: Option<f64>,
}

impl Uses {
    fn of(trial: &Trial, search: &Search, report: &Report) -> Self {
        let goal = &report.settings.goal;
        let sent_bytes_per_s = trial.achieved_per_s * goal.stored_bytes();
        let written_bytes_per_s = sent_bytes_per_s * report.copies(search);
        let tail = trial.consumers.map_or(0.0, |it| it.achieved_per_s * f64::from(goal.consumers));
        let cold = trial.cold_readers.map(|it| it.achieved_per_s * f64::from(goal.cold_readers));
        let fetched_bytes_per_s = (tail + cold.unwrap_or(0.0)) * goal.stored_bytes();
        let read_bytes_per_s = trial.disk_read_bytes_per_s.filter(|_| goal.has_readers());
        let link = report.cluster.as_ref().and_then(|it| it.generator_link_bytes_per_s);
        Self {
            written_bytes_per_s,
            writes: (!report.disk.is_empty())
                .then(|| written_bytes_per_s / bandwidth(&report.disk).max(1.0)),
            reads: (read_bytes_per_s.zip(read_bandwidth(&report.disk_reads)))
                .map(|(used, most)| used / most.max(1.0)),
            shards: trial.broker_cpu_cores.map(|it| it / search.cpus.shards.len().max(1) as f64),
            generator: trial.generator_busiest_thread_cpu,
            link: link.map(|most| sent_bytes_per_s.max(fetched_bytes_per_s) / most),
        }
    }

    /// Reads and writes take turns on one disk, so they add up, under the name of the larger.
    fn busiest(&self, shares_cpus: bool) -> (Limit, f64) {
        let [writes, reads, shards, link] =
            [self.writes, self.reads, self.shards, self.link].map(|it| it.unwrap_or(0.0));
        let disk = if reads > writes { Limit::DiskReads } else { Limit::DiskBandwidth };
        [
            (Limit::BrokerCpu, shards),
            (Limit::Generator, self.generator.max(link)),
            (Limit::SharedCpus, if shares_cpus { shards + self.generator } else { 0.0 }),
        ]
        .into_iter()
        .fold((disk, writes + reads), |a, b| if b.1 > a.1 { b } else { a })
    }
}

/// Whether the disk's own figures show that it was in the way.
pub fn was_disk_busy(trial: &Trial, search: &Search, report: &Report) -> bool {
    let Uses { writes, reads, .. } = Uses::of(trial, search, report);
    writes.unwrap_or(0.0) + reads.unwrap_or(0.0) >= BUSY
}

/// Names what made `trial` miss. Its evidence gives every figure that the verdict rests on.
pub fn bottleneck(trial: &Trial, search: &Search, report: &Report) -> Bottleneck {
    if let Some(disruption) = &trial.disruption {
        let evidence = format!("Offered {}/s, {disruption}.", grouped(trial.rate_per_s as f64));
        return Bottleneck { kind: Limit::Elections, evidence };
    }
    let (uses, shares_cpus) = (Uses::of(trial, search, report), search.cpus.are_shared());
    let (busiest, most_use) = uses.busiest(shares_cpus);
    let commit = commit_for(uses.written_bytes_per_s, &report.disk);
    let is_slow =
        |it: &Probe| COMMITS_PER_ACK.saturating_mul(it.commit.p99_us) > report.settings.goal.p99_us;
    let lags = |achieved_per_s| !keeps_up(trial.rate_per_s, achieved_per_s);
    let fell_behind = lags(trial.carried_per_s());
    let only_cold_lags = !lags(trial.achieved_per_s)
        && trial.cold_readers.is_some_and(|reads| lags(reads.achieved_per_s));

    let kind = match () {
        () if most_use >= if fell_behind { BUSY } else { SATURATED } => busiest,
        () if only_cold_lags && !trial.generator_limited => Limit::DiskReads,
        () if commit.is_some_and(is_slow) => Limit::SyncLatency,
        () if trial.generator_limited && shares_cpus => Limit::SharedCpus,
        () if trial.generator_limited => Limit::Generator,
        () if fell_behind && uses.writes.is_none() => Limit::Cluster,
        () => Limit::LatencySpikes,
    };
    Bottleneck { kind, evidence: evidence(trial, &uses, commit, shares_cpus) }
}

fn evidence(trial: &Trial, uses: &Uses, commit: Option<&Probe>, shares_cpus: bool) -> String {
    let time = |us: Option<u64>| us.map_or("unknown".to_owned(), |us| micros(us as f64));
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let sentences = [
        Some(format!(
            "Offered {}/s, the broker carried {}/s with a p99 of {}.",
            grouped(trial.rate_per_s as f64),
            grouped(trial.achieved_per_s),
            time(trial.p99_us),
        )),
        trial.consumers.map(|it| format!("A consumer read {}/s.", grouped(it.achieved_per_s))),
        (trial.cold_readers)
            .map(|it| format!("The slowest cold reader read {}/s.", grouped(it.achieved_per_s))),
        Some(match uses.writes {
            Some(share) => format!("Writes took {} of the disk's bandwidth.", percent(share)),
            None => format!(
                "The nodes wrote {} MB/s in all, to disks that cannot be seen from here.",
                significant(uses.written_bytes_per_s / 1e6)
            ),
        }),
        uses.reads.map(|it| format!("Reads took {} of what the disk can read.", percent(it))),
        uses.shards.map(|it| format!("The broker used {} of each shard's CPU.", percent(it))),
        Some(format!(
            "The generator used {} of {}, and ran {} late at p99.",
            percent(uses.generator),
            if shares_cpus { "the same CPUs" } else { "a CPU" },
            time(trial.generator_lag_p99_us),
        )),
        uses.link.map(|share| format!("It used {} of its network link.", percent(share))),
        commit.map(|probe| {
            format!(
                "The rate needs commits of up to {}, which take {} at p99, and a message may wait \
                 for two.",
                format_bytes(probe.commit_bytes()),
                time(Some(probe.commit.p99_us)),
            )
        }),
        of_spikes(&trial.spike_causes),
    ];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

fn of_spikes(causes: &[SpikeCause]) -> Option<String> {
    let first = causes.first()?;
    let counts = Vec::from_iter(
        causes.iter().map(|it| format!("{} for {}", it.cause, grouped(it.requests as f64))),
    );
    let (counts, worst) = (counts.join(", "), micros(first.worst_us as f64));
    let evidence = first.evidence.first().map(|it| format!(" ({it})")).unwrap_or_default();
    Some(format!(
        "The causes of the requests beyond the target were {counts}. The worst {} took {worst}{evidence}.",
        first.cause
    ))
}

/// The probe with the smallest commits that carry `bytes_per_s`: group commit grows until they do.
fn commit_for(bytes_per_s: f64, disk: &[Probe]) -> Option<&Probe> {
    let enough = disk.iter().filter(|probe| probe.bytes_per_s >= bytes_per_s);
    enough.min_by_key(|probe| (probe.commit_bytes(), probe.commit.p99_us))
}

/// Whether the server carried the required rate, if there is one. A rate that was carried is carried
/// whatever stopped a higher one. One that was missed inconclusively is not accepted either.
pub fn acceptance(report: &Report) -> Option<Acceptance> {
    let goal = &report.settings.goal;
    let required_per_s = goal.required_rate_per_s?;
    let (required, p99) = (grouped(required_per_s as f64), micros(goal.p99_us as f64));
    let shortfall = |max_rate_per_s: Option<u64>| match max_rate_per_s {
        None => Some(format!("no rate had a p99 within {p99}")),
        Some(rate) => (rate < required_per_s).then(|| {
            format!("the highest rate with a p99 within {p99} is {}", grouped(rate as f64))
        }),
    };
    let sustained = report.sustained.as_ref().filter(|run| !run.held).map(|run| {
        let (missed, all) = (run.missed_intervals, run.intervals.len());
        let failure = format!("{missed} of the sustained run's {all} intervals missed the target");
        (failure, run.inconclusive.as_ref())
    });
    let node_down = report.node_down.as_ref().and_then(|search| {
        let failure = format!("with one node down {}", shortfall(search.max_rate_per_s)?);
        Some((failure, search.inconclusive.as_ref()))
    });
    let failures = [
        report.error.as_ref().map(|_| ("the test did not finish".to_owned(), None)),
        shortfall(report.max_rate_per_s).map(|failure| (failure, report.doubt_of_rate())),
        sustained,
        node_down,
    ];
    // A failure that is certain outweighs one that is in doubt.
    let failure = failures.into_iter().flatten().min_by_key(|(_, doubt)| doubt.is_some());
    let outcome = match &failure {
        None => "they were carried".to_owned(),
        Some((failure, None)) => failure.clone(),
        Some((failure, Some(doubt))) => {
            format!("{failure}, which is inconclusive because {}", doubt.reason)
        }
    };
    Some(Acceptance {
        passed: failure.is_none(),
        inconclusive: failure.is_some_and(|(_, doubt)| doubt.is_some()),
        reason: format!("{required} messages a second are required, and {outcome}"),
    })
}

#[cfg(test)]
mod tests {
    use super::super::examples::{doubt, report, sustained, trial, with_readers};
    use super::super::report::{ClusterFacts, Cpus};
    use super::*;

    /// A trial that was too slow at `rate_per_s`, where 400,000 fill the disk's bandwidth.
    fn miss(rate_per_s: u64, broker_cores: f64, generator_cpu: f64) -> Trial {
        Trial {
            broker_cpu_cores: Some(broker_cores),
            generator_busiest_thread_cpu: generator_cpu,
            ..trial(rate_per_s, rate_per_s as f64, 20_000)
        }
    }

    fn limit(trial: &Trial, generator_cpu: usize) -> Limit {
        let cpus = Cpus { shards: vec![0, 1], generator: vec![generator_cpu] };
        bottleneck(trial, &Search { cpus, ..Search::default() }, &report()).kind
    }

    #[test]
    fn the_most_used_resource_is_the_bottleneck_if_it_is_saturated() {
        assert_eq!(limit(&miss(380_000, 1.7, 0.5), 2), Limit::DiskBandwidth);
        assert_eq!(limit(&miss(340_000, 1.9, 0.5), 2), Limit::BrokerCpu);
        assert_eq!(limit(&miss(100_000, 1.0, 0.95), 2), Limit::Generator);
    }

    #[test]
    fn a_broker_that_fell_behind_ran_out_of_its_busiest_resource() {
        let kept_up = miss(100_000, 1.4, 0.2);
        assert_eq!(limit(&kept_up, 2), Limit::LatencySpikes);
        assert_eq!(limit(&Trial { achieved_per_s: 90_000.0, ..kept_up }, 2), Limit::BrokerCpu);
    }

    #[test]
    fn shards_and_a_generator_on_the_same_cpus_add_up() {
        assert_eq!(limit(&miss(100_000, 1.0, 0.4), 1), Limit::SharedCpus);
        assert_eq!(limit(&miss(100_000, 1.0, 0.4), 2), Limit::LatencySpikes);
    }

    #[test]
    fn sync_latency_is_judged_at_the_commit_size_that_the_rate_needs() {
        assert_eq!(limit(&miss(250_000, 0.5, 0.2), 2), Limit::SyncLatency);
        assert_eq!(limit(&miss(100_000, 0.5, 0.2), 2), Limit::LatencySpikes);
    }

    #[test]
    fn a_generator_that_ran_late_is_blamed_before_unexplained_spikes() {
        let late = Trial { generator_limited: true, ..miss(100_000, 0.5, 0.2) };
        assert_eq!([limit(&late, 2), limit(&late, 1)], [Limit::Generator, Limit::SharedCpus]);
    }

    #[test]
    fn reads_and_writes_share_the_disk_and_the_larger_is_named() {
        let mut report = report();
        report.settings.goal.cold_readers = 4;
        let kind = |rate_per_s: u64, cold_per_s, read_bytes_per_s| {
            let trial = with_readers(miss(rate_per_s, 0.3, 0.2), rate_per_s as f64, cold_per_s);
            let trial = Trial { disk_read_bytes_per_s: Some(read_bytes_per_s), ..trial };
            bottleneck(&trial, &report.searches[0], &report).kind
        };
        assert_eq!(kind(100_000, 100_000.0, 600e6), Limit::DiskReads);
        assert_eq!(kind(240_000, 240_000.0, 300e6), Limit::DiskBandwidth);
        assert_eq!(kind(50_000, 20_000.0, 80e6), Limit::DiskReads);
        assert_eq!(kind(50_000, 50_000.0, 200e6), Limit::LatencySpikes);
    }

    #[test]
    fn a_running_cluster_is_not_blamed_for_the_generators_link() {
        let kind = |generator_link_bytes_per_s, disruption| {
            let cluster = Some(ClusterFacts { generator_link_bytes_per_s, ..<_>::default() });
            let report = Report { cluster, disk: Vec::new(), ..report() };
            let trial = Trial { broker_cpu_cores: None, disruption, ..trial(200_000, 110e3, 9000) };
            bottleneck(&trial, &Search::default(), &report).kind
        };
        assert_eq!(kind(Some(125e6), None), Limit::Generator);
        assert_eq!(kind(Some(1250e6), None), Limit::Cluster);
        assert_eq!(kind(None, Some("a leader changed".into())), Limit::Elections);
    }

    #[test]
    fn an_inconclusive_search_passes_what_it_carried_and_does_not_condemn_the_rest() {
        let judged = |required, node_down_per_s: Option<u64>| {
            let mut report = report();
            report.settings.goal.required_rate_per_s = Some(required);
            report.searches[0].inconclusive = Some(doubt());
            report.node_down =
                node_down_per_s.map(|it| Search { max_rate_per_s: Some(it), ..<_>::default() });
            acceptance(&report).map(|it| (it.passed, it.inconclusive)).unwrap()
        };
        assert_eq!(judged(200_000, None), (true, false));
        assert_eq!(judged(200_001, None), (false, true));
        assert_eq!(judged(100_000, Some(100_000)), (true, false));
        assert_eq!(judged(200_001, Some(100_000)), (false, false));
    }

    #[test]
    fn the_evidence_gives_the_figures() {
        let report = report();
        let evidence = bottleneck(&miss(250_000, 0.5, 0.2), &report.searches[0], &report).evidence;
        for figure in ["250,000/s", "20 ms", "62% of the disk", "50% of each", "16 MiB", "60 ms"] {
            assert!(evidence.contains(figure), "{figure}: {evidence}");
        }
    }

    #[test]
    fn spikes_are_given_their_causes_and_those_of_the_generator_leave_the_result_in_doubt() {
        use crate::trace::{Cause, Spike};
        let spike = |cause, requests, worst_us| Spike {
            cause,
            requests,
            worst_us,
            evidence: vec![format!("seen {worst_us}")],
            ..Spike::default()
        };
        for (cause, is_in_doubt) in
            [(Cause::SlowSync, false), (Cause::Generator, true), (Cause::CpuContention, true)]
        {
            let spikes = vec![
                spike(Cause::Paused, 5, 90_000),
                spike(cause, 4, 30_000),
                spike(cause, 3, 20_000),
            ];
            let miss =
                Trial { spike_causes: SpikeCause::sum_up(spikes), ..miss(100_000, 0.5, 0.2) };
            let (report, trials) = (report(), vec![miss.clone(), miss.clone()]);
            let search = Search { trials, ..report.searches[0].clone() };
            let evidence = bottleneck(&miss, &search, &report).evidence;
            assert!(
                evidence.contains(&format!("{cause} for 7, paused for 5"))
                    && evidence.contains("30 ms (seen 30000)"),
                "{evidence}"
            );
            assert_eq!(super::super::doubt::of_search(&search, &report, 4).is_some(), is_in_doubt);
        }
    }

    #[test]
    fn acceptance_needs_the_rate_found_held_and_the_test_finished() {
        let passed = |required, change: fn(&mut Report)| {
            let mut report = report();
            report.settings.goal.required_rate_per_s = required;
            change(&mut report);
            acceptance(&report).map(|acceptance| acceptance.passed)
        };
        assert_eq!(passed(None, |_| {}), None);
        assert_eq!(passed(Some(200_000), |_| {}), Some(true));
        assert_eq!(passed(Some(200_001), |_| {}), Some(false));
        assert_eq!(passed(Some(1), |r| r.max_rate_per_s = None), Some(false));
        assert_eq!(passed(Some(1), |r| r.error = Some("interrupted".into())), Some(false));
        assert_eq!(passed(Some(1), |r| r.sustained = Some(sustained(100, 100))), Some(true));
        assert_eq!(passed(Some(1), |r| r.sustained = Some(sustained(100, 50))), Some(false));
    }
}
