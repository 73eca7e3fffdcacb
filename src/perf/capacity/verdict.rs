//! Judges the figures: what stopped a rate, and whether a server is accepted.

use super::report::{Acceptance, Bottleneck, Cpus, Goal, Limit, Probe, Report, Trial, bandwidth};
use super::search::keeps_up;
use crate::base::units::format_bytes;
use crate::perf::report::{grouped, micros};

/// Queues grow steeply in front of a resource that is used this much.
const SATURATED: f64 = 0.8;
/// A broker that falls behind has run out of some resource, so weaker evidence suffices to name it.
const BUSY: f64 = 0.6;
/// A message waits for the commit under way, and then for its own.
const COMMITS_PER_ACK: u64 = 2;

/// Names what made `trial` miss. Its evidence gives every figure that the verdict rests on.
pub fn bottleneck(trial: &Trial, cpus: &Cpus, disk: &[Probe], goal: &Goal) -> Bottleneck {
    let bytes_per_s = trial.achieved_per_s * goal.stored_bytes();
    let disk_use = bytes_per_s / bandwidth(disk).max(1.0);
    let shard_use = trial.broker_cpu_cores.unwrap_or(0.0) / cpus.shards.len() as f64;
    let generator_use = trial.generator_busiest_thread_cpu;
    let shared_use = if cpus.are_shared() { shard_use + generator_use } else { 0.0 };
    let (busiest, most_use) = [
        (Limit::BrokerCpu, shard_use),
        (Limit::Generator, generator_use),
        (Limit::SharedCpus, shared_use),
    ]
    .into_iter()
    .fold((Limit::DiskBandwidth, disk_use), |a, b| if b.1 > a.1 { b } else { a });
    let commit = commit_for(bytes_per_s, disk);
    let is_slow = |probe: &Probe| COMMITS_PER_ACK * probe.commit.p99_us > goal.p99_us;
    let threshold = if keeps_up(trial.rate_per_s, trial.achieved_per_s) { SATURATED } else { BUSY };

    let kind = match () {
        () if most_use >= threshold => busiest,
        () if commit.is_some_and(is_slow) => Limit::SyncLatency,
        () if trial.generator_limited && cpus.are_shared() => Limit::SharedCpus,
        () if trial.generator_limited => Limit::Generator,
        () => Limit::LatencySpikes,
    };
    let time = |us: Option<u64>| us.map_or("unknown".to_owned(), |us| micros(us as f64));
    let mut evidence = format!(
        "Offered {}/s, the broker carried {}/s with a p99 of {}. It wrote {:.0}% of the disk's \
         bandwidth, and used {:.0}% of each shard's CPU. The generator used {:.0}% of {}, and ran \
         {} late at p99.",
        grouped(trial.rate_per_s as f64),
        grouped(trial.achieved_per_s),
        time(trial.p99_us),
        disk_use * 100.0,
        shard_use * 100.0,
        generator_use * 100.0,
        if cpus.are_shared() { "the same CPUs" } else { "a CPU" },
        time(trial.generator_lag_p99_us),
    );
    if let Some(probe) = commit {
        let (size, p99) = (format_bytes(probe.commit_bytes()), time(Some(probe.commit.p99_us)));
        evidence += &format!(
            " The rate needs commits of up to {size}, which take {p99} at p99, and a message may \
             wait for two."
        );
    }
    Bottleneck { kind, evidence }
}

/// The probe with the smallest commits that carry `bytes_per_s`: group commit grows until they do.
fn commit_for(bytes_per_s: f64, disk: &[Probe]) -> Option<&Probe> {
    let enough = disk.iter().filter(|probe| probe.bytes_per_s >= bytes_per_s);
    enough.min_by_key(|probe| (probe.commit_bytes(), probe.commit.p99_us))
}

/// Whether the server carried the required rate, if there is one.
pub fn acceptance(report: &Report) -> Option<Acceptance> {
    let goal = &report.settings.goal;
    let required_per_s = goal.required_rate_per_s?;
    let (required, p99) = (grouped(required_per_s as f64), micros(goal.p99_us as f64));
    let failure = match (report.max_rate_per_s, &report.sustained) {
        _ if report.error.is_some() => Some("the test did not finish".to_owned()),
        (None, _) => Some(format!("no rate had a p99 within {p99}")),
        (Some(rate), _) if rate < required_per_s => {
            Some(format!("the highest rate with a p99 within {p99} is {}", grouped(rate as f64)))
        }
        (_, Some(run)) if !run.held => Some(format!(
            "{} of the sustained run's {} intervals missed the target",
            run.missed_intervals,
            run.intervals.len()
        )),
        _ => None,
    };
    let outcome = failure.as_ref().map_or("they were carried".to_owned(), String::clone);
    let reason = format!("{required} messages a second are required, and {outcome}");
    Some(Acceptance { passed: failure.is_none(), reason })
}

#[cfg(test)]
mod tests {
    use super::super::examples::{GOAL, disk, report, sustained, trial};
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
        bottleneck(trial, &cpus, &disk(), &GOAL).kind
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
    fn the_evidence_gives_the_figures() {
        let cpus = Cpus { shards: vec![0], generator: vec![1] };
        let evidence = bottleneck(&miss(250_000, 0.5, 0.2), &cpus, &disk(), &GOAL).evidence;
        for figure in ["250,000/s", "20 ms", "62% of the disk", "50% of each", "16 MiB", "60 ms"] {
            assert!(evidence.contains(figure), "{figure}: {evidence}");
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
