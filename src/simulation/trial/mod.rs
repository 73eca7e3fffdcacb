//! Trials: everything at once, from one seed. Producers, transactions, groups, retention, compaction,
//! tiering and look-ups run under the [`nemesis`], and `keelmq_history` judges what the clients saw.
//!
//! `KEELMQ_SEEDS=FIRST..END` picks other seeds than those that always run. With `KEELMQ_TRACE=1` a trial
//! prints its history, its faults and the broker's log.

mod audit;
mod connection;
mod context;
mod fault;
mod members;
mod nemesis;
mod operator;
mod producers;
mod readers;
mod records;
mod rivals;
mod run;
mod scenario;
mod transactors;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::{env, thread};

use keelmq_history::{Anomaly, Kind, Verdict, check};

use self::fault::Fault;
use self::run::Trial;
use crate::base::planted::Bug;

const SEEDS: Range<u64> = 0..300;

/// How often each thing happened, over many trials.
#[derive(Default)]
struct Tally {
    counts: BTreeMap<String, u64>,
    failed: Vec<u64>,
}

impl Tally {
    fn add(&mut self, what: impl ToString, count: u64) {
        *self.counts.entry(what.to_string()).or_default() += count;
    }

    fn try_seed(&mut self, seed: u64) {
        let judged = catch_unwind(|| {
            let mut own = Self::default();
            let trial = Trial::run(seed);
            own.count(&trial);
            (own, judge(&trial))
        });
        let Ok((own, verdict)) = judged else {
            println!("seed {seed} panics");
            return self.failed.push(seed);
        };
        for Anomaly { kind, moment, what } in verdict.anomalies.iter().take(2) {
            println!("seed {seed}: line {}: {kind:?}: {what}", moment + 1);
        }
        self.failed.extend((!verdict.is_clean()).then_some(seed));
        verdict.counts.into_iter().for_each(|(what, count)| self.add(what, count));
        self.merge(own);
    }

    fn count(&mut self, trial: &Trial) {
        let world = trial.context.world.state();
        self.add("seeds", 1);
        self.add("crashes during recovery", trial.recovery_cuts);
        self.add("reads from the bucket", world.bucket.reads.len() as u64);
        trial.rivals.iter().for_each(|outcome| self.add(outcome, 1));
        trial.nemesis.begun.iter().for_each(|fault| self.add(format!("{fault:?}"), 1));
        world
            .faults
            .injected
            .iter()
            .for_each(|(it, count)| self.add(format!("{it:?} struck"), *count));
        for (verb, path) in
            world.disk.history.iter().filter(|(verb, _)| ["create", "remove"].contains(verb))
        {
            let kind = path.extension().and_then(|it| it.to_str());
            if let Some(kind @ ("segment" | "pack" | "footer")) = kind {
                self.add(format!("{kind}s {verb}d"), 1);
            }
        }
    }

    fn merge(&mut self, other: Self) {
        other.counts.into_iter().for_each(|(what, count)| self.add(what, count));
        self.failed.extend(other.failed);
    }
}

fn judge(trial: &Trial) -> Verdict {
    check(&trial.context.history.borrow())
}

fn chosen_seeds() -> Range<u64> {
    let parse = |text: &str| {
        let (first, end) = text.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
    };
    env::var("KEELMQ_SEEDS").map_or(SEEDS, |it| parse(&it).expect("KEELMQ_SEEDS is like 7..8"))
}

#[test]
fn every_promise_holds_under_every_fault() {
    if env::var_os("KEELMQ_TRACE").is_some() {
        _ = tracing_subscriber::fmt()
            .without_time()
            .with_max_level(tracing::Level::DEBUG)
            .try_init();
    }
    let (seeds, threads) = (chosen_seeds(), thread::available_parallelism().unwrap().get());
    let share = |first| {
        let mut tally = Tally::default();
        seeds.clone().skip(first).step_by(threads).for_each(|seed| tally.try_seed(seed));
        tally
    };
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let shares = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        shares.into_iter().for_each(|it| tally.merge(it.join().unwrap()));
    });
    tally.counts.iter().for_each(|(what, count)| println!("{count:>10} {what}"));
    assert!(tally.failed.is_empty(), "these seeds fail: {:?}", tally.failed);

    if seeds == SEEDS {
        let features = [
            "crashes during recovery",
            "transactions committed",
            "offsets fetched",
            "records expired or deleted",
            "records found by key",
            "records lost to a crash that their level does not cover",
            "reads from the bucket",
            "packs removed",
            rivals::REFUSED,
            rivals::STARTED,
            rivals::REPLACED,
        ];
        for what in
            Fault::ALL.map(|it| format!("{it:?}")).into_iter().chain(features.map(Into::into))
        {
            assert!(tally.counts.get(&what) > Some(&20), "the trials have too few of: {what}");
        }
    }
}

/// If a thread slept on into the calm, the last writer would ask for its epoch twice, and fence itself.
#[test]
fn a_stall_ends_with_the_other_faults() {
    for seed in 0..4 {
        let trial = Trial::run_ending_with(seed, Some(Fault::StalledThread));
        assert!(trial.nemesis.begun.contains(&Fault::StalledThread));
        assert!(judge(&trial).is_clean());
    }
}

#[test]
fn the_same_seed_gives_the_same_trial() {
    for seed in 0..8 {
        let [first, second] = [(); 2].map(|()| Trial::run(seed).context);
        assert!(first.history == second.history, "seed {seed}");
        assert!(
            first.world.state().disk.history == second.world.state().disk.history,
            "seed {seed}"
        );
    }
}

#[test]
fn every_planted_bug_is_caught() {
    // The search starts at a seed that is known to show the bug, which only saves time.
    let symptoms = [
        (Bug::MissingFdatasync, Kind::Failure, 0),
        (Bug::MissingDirectorySync, Kind::Failure, 0),
        (Bug::EarlyAck, Kind::Lost, 25),
        (Bug::StaleJournalBlock, Kind::Failure, 0),
        (Bug::ForgottenProducers, Kind::Duplicate, 1),
        (Bug::DirtyRead, Kind::Conflict, 33),
        (Bug::UnstableRead, Kind::AbortedRead, 0),
        (Bug::EarlyMarker, Kind::Torn, 549),
        (Bug::SkippedKeys, Kind::WrongLookup, 4),
        (Bug::UnboundedTails, Kind::OverBudget, 122),
    ];
    for (bug, kind, first) in symptoms {
        bug.plant();
        // The broker's own assertions may end a trial first, which shows nothing about the checker.
        let anomaly = |seed| {
            let verdict = catch_unwind(|| judge(&Trial::run(seed))).ok()?;
            Some((seed, verdict.anomalies.into_iter().find(|it| it.kind == kind)?.what))
        };
        let mut seeds = (first..first + 3 * SEEDS.end).chain(0..first);
        let (seed, what) =
            seeds.find_map(anomaly).unwrap_or_else(|| panic!("{bug:?} is not caught"));
        println!("{bug:?}: seed {seed}: {kind:?}: {what}");
    }
}
