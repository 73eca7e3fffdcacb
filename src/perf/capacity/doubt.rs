//! Decides whether a result is the server's own. Where the generator or other load on the machine
//! made a rate miss, the result is *inconclusive*: what was carried is only a lower bound.
//!
//! A miss is in doubt if the generator or shared CPUs were the bottleneck, if most slow requests
//! had the cause `generator` or, on a single node, `cpu_contention`, or if other programs took more
//! than 0.2 of a core and 5% of the CPUs. Other load does not excuse a saturated disk, or a target
//! below the disk's median commit.
//!
//! A report is inconclusive if its best search is, or one with more shards or a node down, or a
//! sustained run that only such misses have spoiled.

use super::report::{Cause, Doubt, Limit, Report, Search, SpikeCause, Sustained, Trial, Verdict};
use super::{drift, search, verdict};
use crate::perf::report::grouped;
use crate::trace;

/// Others may use this much of a core, or this share of all CPUs, unremarked.
const QUIET_CORES: f64 = 0.2;
const QUIET_SHARE: f64 = 0.05;

pub fn is_busy(other_load_cores: f64, cpu_count: usize) -> bool {
    other_load_cores > QUIET_CORES.max(QUIET_SHARE * cpu_count as f64)
}

/// A rate fails by the misses that the search has counted, so each of them has to be the server's.
pub fn of_search(search: &Search, report: &Report, cpu_count: usize) -> Option<Doubt> {
    let limit = search::limit(&search.trials)?;
    let trials = search.trials.iter().rev();
    let misses = trials.filter(|trial| !trial.passed && trial.rate_per_s == limit.rate_per_s);
    let counted = if search::is_overloaded(limit) { 1 } else { 2 };
    misses.take(counted).find_map(|miss| of_miss(miss, search, report, cpu_count))
}

/// A run that would have held but for the misses that are in doubt.
pub fn of_sustained(
    run: &Sustained,
    search: &Search,
    report: &Report,
    cpu_count: usize,
) -> Option<Doubt> {
    let misses = run.intervals.iter().map(|it| &it.trial).filter(|trial| !trial.passed);
    let mut doubts = Vec::from_iter(misses.filter_map(|it| of_miss(it, search, report, cpu_count)));
    let would_hold = drift::holds(run.missed_intervals - doubts.len(), run.intervals.len());
    doubts.pop().filter(|_| !run.held && would_hold)
}

fn of_miss(miss: &Trial, search: &Search, report: &Report, cpu_count: usize) -> Option<Doubt> {
    // No load is to blame for a target that is below the disk's usual commit.
    let quickest_us = report.disk.iter().map(|probe| probe.commit.p50_us).min();
    if quickest_us > Some(report.settings.goal.p99_us) {
        return None;
    }
    let is_local = report.cluster.as_ref().is_some_and(|cluster| cluster.on_this_machine);
    if is_local && search.cpus.shards.is_empty() {
        let reason = "the generator ran on a node's machine, and without --broker-pid the node's \
            load cannot be told from any other";
        return Some(Doubt { cause: Cause::Generator, reason: reason.into() });
    }
    let other_cores = miss.other_load_cores.filter(|&cores| is_busy(cores, cpu_count));
    let (cause, what) = match (verdict::bottleneck(miss, search, report).kind, other_cores) {
        (Limit::DiskBandwidth | Limit::DiskReads, _)
            if verdict::was_disk_busy(miss, search, report) =>
        {
            return None;
        }
        (_, Some(cores)) => {
            (Cause::OtherLoad, format!("other programs or the hypervisor took {cores:.1} CPUs"))
        }
        (Limit::Generator, _) => (Cause::Generator, "the load generator was at its limit".into()),
        (Limit::SharedCpus, _) => {
            (Cause::Generator, "the load generator competed for the broker's CPUs".into())
        }
        (Limit::Cluster, _)
            if !is_local
                && report
                    .cluster
                    .as_ref()
                    .is_some_and(|it| it.generator_link_bytes_per_s.is_none()) =>
        {
            (
                Cause::Generator,
                "the generator's network link, whose speed is not known, may have been full".into(),
            )
        }
        (Limit::LatencySpikes, _) => match SpikeCause::main(&miss.spike_causes)? {
            trace::Cause::Generator => (Cause::Generator, "the load generator stalled".into()),
            // The nodes of a cluster on this machine take the CPUs from each other.
            trace::Cause::CpuContention if report.cluster.is_none() => {
                (Cause::OtherLoad, "other threads took the broker's CPUs".into())
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(Doubt {
        cause,
        reason: format!("{what} when {}/s missed", grouped(miss.rate_per_s as f64)),
    })
}

/// Gives a finished report its verdict.
pub fn conclude(report: &mut Report) {
    if report.error.is_some() {
        return;
    }
    let sustained = report.sustained.as_ref().and_then(|run| run.inconclusive.as_ref());
    let node_down = report.node_down.as_ref().and_then(|search| search.inconclusive.as_ref());
    report.inconclusive = report.doubt_of_rate().or(sustained).or(node_down).cloned();
    report.verdict = Some(Verdict::of(report.inconclusive.as_ref()));
}

/// Judges a report of release 0.1.0, which has other load only as a warning about the whole test.
pub fn conclude_old(report: &mut Report) {
    let busy = report.warnings.iter().find(|warning| warning.code == "busy_machine");
    let busy = busy.map(|it| Doubt { cause: Cause::OtherLoad, reason: it.message.clone() });
    for at in 0..report.searches.len() {
        let search = &report.searches[at];
        let is_disk = search.bottleneck.as_ref().is_some_and(|it| it.kind == Limit::DiskBandwidth);
        let doubt = busy.clone().filter(|_| !is_disk).or_else(|| of_search(search, report, 0));
        report.searches[at].inconclusive = doubt;
    }
    conclude(report);
}

#[cfg(test)]
mod tests {
    use super::super::examples::{report, sustained, trial};
    use super::*;

    /// The cause of the doubt, where 210,000 a second missed twice with an idle broker.
    fn cause(change: impl Fn(&mut [Trial], &mut Report)) -> Option<Cause> {
        let miss = Trial { broker_cpu_cores: Some(0.3), ..trial(210_000, 210_000.0, 9000) };
        let (mut report, mut misses) = (report(), [miss.clone(), miss]);
        report.disk.truncate(2);
        report.disk[1].bytes_per_s = 1e9;
        change(&mut misses, &mut report);
        let search = Search { trials: misses.into(), ..report.searches[0].clone() };
        of_search(&search, &report, 2).map(|doubt| doubt.cause)
    }

    #[test]
    fn a_rate_that_the_generator_or_other_load_made_miss_is_in_doubt() {
        assert_eq!(cause(|_, _| {}), None);
        assert_eq!(cause(|misses, _| misses[1].other_load_cores = Some(0.1)), None);
        for at in [0, 1] {
            let busy = cause(|misses, _| misses[at].other_load_cores = Some(0.6));
            assert_eq!(busy, Some(Cause::OtherLoad));
            let late = cause(|misses, _| misses[at].generator_limited = true);
            assert_eq!(late, Some(Cause::Generator));
        }
    }

    #[test]
    fn other_load_does_not_excuse_a_disk_that_is_full_or_too_slow() {
        let changes: [fn(&mut Report); 2] =
            [|it| it.disk[1].bytes_per_s = 220e6, |it| it.settings.goal.p99_us = 100];
        for change in changes {
            let busy = cause(|misses, report| {
                misses.iter_mut().for_each(|miss| miss.other_load_cores = Some(0.6));
                change(report);
            });
            assert_eq!(busy, None);
        }
    }

    #[test]
    fn a_search_in_doubt_counts_unless_one_with_more_shards_has_beaten_it() {
        let verdict = |shards| {
            let mut report = report();
            report.searches[0].shards = 2;
            let inconclusive = Some(Doubt { cause: Cause::Generator, reason: String::new() });
            let max_rate_per_s = Some(1000);
            report.searches.push(Search { shards, max_rate_per_s, inconclusive, ..<_>::default() });
            conclude(&mut report);
            report.verdict.unwrap()
        };
        assert_eq!([verdict(1), verdict(4)], [Verdict::Conclusive, Verdict::Inconclusive]);
    }

    #[test]
    fn a_sustained_run_is_in_doubt_only_if_it_would_have_held() {
        let is_in_doubt = |busy: usize| {
            let (report, mut run) = (report(), sustained(100, 90));
            run.intervals[90..90 + busy]
                .iter_mut()
                .for_each(|it| it.trial.other_load_cores = Some(1.0));
            of_sustained(&run, &report.searches[0], &report, 2).is_some()
        };
        assert_eq!([0, 4, 5, 10].map(is_in_doubt), [false, false, true, true]);
    }
}
