//! Trials: everything at once, from one seed. Producers, transactions, groups, queues, retention, compaction,
//! tiering and look-ups run under the [`nemesis`], and `keelmq_history` judges what the clients saw.
//!
//! `KEELMQ_SEEDS=FIRST..END` picks other seeds than those that always run. With `KEELMQ_TRACE=1` a trial
//! prints its history, its faults and the broker's log.

mod audit;
mod classic_members;
mod clients;
mod cluster;
mod connection;
mod context;
mod fault;
mod members;
mod mover;
mod nemesis;
mod operator;
mod producers;
mod readers;
mod records;
mod restores;
mod rivals;
mod routing;
mod run;
mod scenario;
mod sessions;
mod tally;
mod transactors;
mod workers;

use std::ops::Range;

use keelmq_history::{Kind, Verdict, check};

use self::fault::Fault;
use self::run::Trial;
use self::tally::Tally;
use crate::base::planted::Bug;

const SEEDS: Range<u64> = 0..300;

fn try_seed(seed: u64, tally: &mut Tally) -> Verdict {
    let trial = Trial::run(seed);
    tally.add("crashes during recovery", trial.recovery_cuts);
    trial.rivals.iter().for_each(|outcome| tally.add(outcome, 1));
    trial.nemesis.begun.iter().for_each(|fault| tally.add(format!("{fault:?}"), 1));
    tally.count_machine(&trial.context.world);
    judge(&trial)
}

fn judge(trial: &Trial) -> Verdict {
    check(&trial.context.history.borrow())
}

#[test]
fn every_promise_holds_under_every_fault() {
    let features = [
        "crashes during recovery",
        "transactions committed",
        "offsets fetched",
        "records expired or deleted",
        "records found by key",
        "records lost to a crash that their level does not cover",
        "reads from the bucket",
        "packs removed",
        "delayed records delivered",
        "dead letters",
        "queues restored",
        rivals::REFUSED,
        rivals::STARTED,
        rivals::REPLACED,
    ];
    let faults = Fault::ALL.map(|it| format!("{it:?}"));
    tally::try_seeds(SEEDS, try_seed, faults.into_iter().chain(features.map(Into::into)));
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
        (Bug::EarlyAck, Kind::Lost, 35),
        (Bug::StaleJournalBlock, Kind::Failure, 0),
        (Bug::ForgottenProducers, Kind::Duplicate, 3),
        (Bug::DirtyRead, Kind::Conflict, 83),
        (Bug::UnstableRead, Kind::AbortedRead, 1),
        (Bug::EarlyMarker, Kind::Torn, 1604),
        (Bug::SkippedKeys, Kind::WrongLookup, 5),
        (Bug::UnboundedTails, Kind::OverBudget, 309),
        (Bug::RestoresOpenTransactions, Kind::AbortedRead, 6),
        (Bug::EarlyAcceptance, Kind::Redelivered, 0),
        (Bug::ForgottenInFlight, Kind::Lost, 12),
        (Bug::EarlyDelivery, Kind::Early, 0),
        (Bug::LostDeadLetter, Kind::Lost, 94),
        (Bug::TwoHolders, Kind::TwoHolders, 2),
    ];
    tally::expect_symptoms(&symptoms, 3 * SEEDS.end, try_seed);
}
