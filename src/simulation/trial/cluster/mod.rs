//! Trials of clusters of three and of five nodes. They have the clients and the checker of a single node's trial.
//!
//! No crash excuses a loss here, so the history has none.

mod nemesis;
mod run;

use std::ops::Range;

use keelmq_history::{Kind, Verdict, check};

use self::nemesis::ClusterFault;
use self::run::ClusterTrial;
use super::tally::{self, Tally};
use super::{classic_members, mover, operator, sessions, transactors};
use crate::base::planted::Bug;
use crate::base::time::Moment;

const SEEDS: Range<u64> = 0..90;

fn try_seed(seed: u64, tally: &mut Tally) -> Verdict {
    let trial = ClusterTrial::run(seed);
    let cluster = trial.context.cluster.as_ref().unwrap().borrow();
    tally.add(format!("clusters of {}", cluster.nodes.len()), 1);
    tally.add("packets repeated", cluster.fabric.repeated);
    tally.add("simulated seconds", (cluster.now() - Moment::default()).as_secs());
    tally.add("events", trial.ticks);
    tally.add("reads from the bucket", cluster.bucket.borrow().reads.len() as u64);
    trial.context.counts.take().into_iter().for_each(|(what, count)| tally.add(what, count));
    trial.nemesis.begun.iter().for_each(|fault| tally.add(format!("{fault:?}"), 1));
    cluster.nodes.iter().for_each(|node| tally.count_machine(&node.world));
    check(&trial.context.history.borrow())
}

#[test]
fn every_promise_holds_on_a_cluster() {
    let features = [
        "clusters of 3",
        "clusters of 5",
        "packets repeated",
        "replicas replaced",
        "offsets fetched",
        "records expired or deleted",
        "packs removed",
        "delayed records delivered",
        "dead letters",
        "queues restored",
        "reads from the bucket",
        sessions::IN_SESSION,
        sessions::FROM_FOLLOWER,
        classic_members::ASSIGNED,
        transactors::OLD,
        operator::ELECTED,
        mover::MOVED,
        mover::OPERATED,
    ];
    let faults = ClusterFault::all().map(|it| format!("{it:?}"));
    tally::try_seeds(SEEDS, try_seed, faults.chain(features.map(Into::into)));
}

#[test]
fn the_same_seed_gives_the_same_cluster_trial() {
    for seed in 0..4 {
        let [first, second] = [(); 2].map(|()| ClusterTrial::run(seed).context);
        assert!(first.history == second.history, "seed {seed}");
        assert!(
            first.world.state().disk.history == second.world.state().disk.history,
            "seed {seed}"
        );
    }
}

#[test]
fn every_bug_planted_in_a_cluster_is_caught() {
    // The others need a rare order of events, and are in `simulation/cluster/traps.rs`.
    let symptoms = [
        (Bug::ServesWhenElected, Kind::Failure, 1),
        (Bug::DeposedAck, Kind::Conflict, 22),
        (Bug::SleepsThroughFailure, Kind::Failure, 0),
        (Bug::VotesAfterDamage, Kind::Failure, 1),
    ];
    tally::expect_symptoms(&symptoms, 3 * SEEDS.end, try_seed);
}
