//! Runs many trials, and counts what has happened in them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::{env, thread};

use keelmq_history::{Anomaly, Kind, Verdict};

use crate::base::planted::Bug;
use crate::io::sim::World;

/// Runs and judges the trial of a seed.
type Attempt = fn(u64, &mut Tally) -> Verdict;

/// How often each thing happened, over many trials.
#[derive(Default)]
pub struct Tally {
    counts: BTreeMap<String, u64>,
    failed: Vec<u64>,
}

impl Tally {
    pub fn add(&mut self, what: impl ToString, count: u64) {
        *self.counts.entry(what.to_string()).or_default() += count;
    }

    pub fn count_machine(&mut self, world: &World) {
        let world = world.state();
        self.add("reads from the bucket", world.bucket.reads.len() as u64);
        world
            .faults
            .injected
            .iter()
            .for_each(|(it, count)| self.add(format!("{it:?} struck"), *count));
        for (verb, path) in &world.disk.history {
            match (*verb, path.extension().and_then(|it| it.to_str())) {
                ("create" | "remove", Some(kind @ ("segment" | "pack" | "footer"))) => {
                    self.add(format!("{kind}s {verb}d"), 1)
                }
                ("rename", Some("part")) => self.add("replicas replaced", 1),
                _ => {}
            }
        }
    }

    fn try_seed(&mut self, seed: u64, attempt: Attempt) {
        let judged = catch_unwind(|| {
            let mut own = Self::default();
            (attempt(seed, &mut own), own)
        });
        let Ok((verdict, own)) = judged else {
            println!("seed {seed} panics");
            return self.failed.push(seed);
        };
        for Anomaly { kind, moment, what } in verdict.anomalies.iter().take(2) {
            println!("seed {seed}: line {}: {kind:?}: {what}", moment + 1);
        }
        self.failed.extend((!verdict.is_clean()).then_some(seed));
        verdict.counts.into_iter().for_each(|(what, count)| self.add(what, count));
        self.add("seeds", 1);
        if seed % 200 == 199 && env::var_os("KEELMQ_SEEDS").is_some() {
            println!("seed {seed} has run");
        }
        self.merge(own);
    }

    fn merge(&mut self, other: Self) {
        other.counts.into_iter().for_each(|(what, count)| self.add(what, count));
        self.failed.extend(other.failed);
    }
}

/// Tries the `usual` seeds, unless others are chosen. The usual ones have to have enough of all that is `wanted`.
pub fn try_seeds(usual: Range<u64>, attempt: Attempt, wanted: impl Iterator<Item = String>) {
    if env::var_os("KEELMQ_TRACE").is_some() {
        _ = tracing_subscriber::fmt()
            .without_time()
            .with_max_level(tracing::Level::DEBUG)
            .try_init();
    }
    let (seeds, threads) =
        (chosen_seeds().unwrap_or(usual.clone()), thread::available_parallelism().unwrap().get());
    let share = |first| {
        let mut tally = Tally::default();
        seeds.clone().skip(first).step_by(threads).for_each(|seed| tally.try_seed(seed, attempt));
        tally
    };
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let shares = Vec::from_iter((0..threads).map(|first| scope.spawn(move || share(first))));
        shares.into_iter().for_each(|it| tally.merge(it.join().unwrap()));
    });
    tally.counts.iter().for_each(|(what, count)| println!("{count:>10} {what}"));
    assert!(tally.failed.is_empty(), "these seeds fail: {:?}", tally.failed);
    for what in wanted.filter(|_| seeds == usual) {
        assert!(
            tally.counts.get(&what) > Some(&(usual.end / 15)),
            "the trials have too few of: {what}"
        );
    }
}

/// Plants each bug, and looks for its symptom in up to `count` seeds from one that is known to show it.
pub fn expect_symptoms(symptoms: &[(Bug, Kind, u64)], count: u64, attempt: Attempt) {
    for &(bug, kind, first) in symptoms {
        bug.plant();
        // The broker's own assertions may end a trial first, which shows nothing about the checker.
        let anomaly = |seed| {
            let verdict = catch_unwind(|| attempt(seed, &mut Tally::default())).ok()?;
            Some((seed, verdict.anomalies.into_iter().find(|it| it.kind == kind)?.what))
        };
        let mut seeds = (first..first + count).chain(0..first);
        let (seed, what) =
            seeds.find_map(anomaly).unwrap_or_else(|| panic!("{bug:?} is not caught"));
        println!("{bug:?}: seed {seed}: {kind:?}: {what}");
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let parse = |text: &str| {
        let (first, end) = text.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
    };
    env::var("KEELMQ_SEEDS").ok().map(|it| parse(&it).expect("KEELMQ_SEEDS is like 7..8"))
}
