//! Runs the targets without a fuzzer: on their seeds and bombs, on seeded mutations, and on the
//! inputs in `fuzz/regressions/`, each of which once failed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::format::batch::{BatchErrorKind, Validator};
use crate::io::allocations;
use crate::kafka::versions_response;
use crate::kafka::wire::{backup, clients, health, nodes, placement, queues, stages, trace};

const TARGETS: [Target; 6] = [REQUEST, BATCH, LOG_FILES, STATE_FILES, PEER, TEXT];
/// The cap of `scripts/fuzz.sh` on one allocation.
const MAX_ALLOCATION_BYTES: usize = 16 << 20;

/// What reads as a null, a zero or a huge number, with a fixed width or as a varint.
const PATCHES: [&[u8]; 8] = [
    &[0],
    &[1],
    &[0xff, 0xff],
    &[0x7f, 0xff, 0xff, 0xff],
    &[0xff, 0xff, 0xff, 0xff, 0x0f],
    &[0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1],
];

fn run(target: &Target, input: &[u8]) -> bool {
    let shown =
        || format!("{} on \"{}\"", target.name, input[..input.len().min(4096)].escape_ascii());
    allocations::take_largest();
    let is_accepted = catch_unwind(|| target.run(input)).unwrap_or_else(|_| panic!("{}", shown()));
    assert!(allocations::take_largest() < MAX_ALLOCATION_BYTES, "{}", shown());
    is_accepted
}

/// A mutation keeps the byte that picks the parser.
fn mutate(seed: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut input = seed.to_vec();
    for _ in 0..*[1, 1, 1, 2, 4].choose(random).unwrap() {
        let at = random.random_range(1..=input.len());
        let near = input.get(at).map_or(0, |byte| byte ^ 1 << random.random_range(0..8));
        let patch = *PATCHES.choose(random).unwrap();
        let (removed, added): (usize, &[u8]) = match random.random_range(0..8) {
            0..3 => (1, &[near]),
            3 => (patch.len(), patch),
            4 | 5 => (1, patch),
            6 => (random.random_range(1..9), &[]),
            _ => (0, &seed[random.random_range(0..seed.len())..]),
        };
        input.splice(at..input.len().min(at + removed), added.iter().copied());
    }
    input
}

/// Both verdicts have to occur, or the mutations would not be reaching the parser.
fn replay(target: &Target, mutations_per_parser: usize) {
    let mut seeds = BTreeMap::<_, Vec<_>>::new();
    for (parser, seed) in target.seeds() {
        assert!(run(target, &seed), "{parser} refuses \"{}\"", seed.escape_ascii());
        seeds.entry(parser).or_default().push(seed);
    }
    assert_eq!(seeds.len(), target.parsers.len());
    for (parser, seeds) in seeds {
        let (random, mut verdicts) = (&mut StdRng::seed_from_u64(0), BTreeSet::new());
        for seed in seeds.iter().cycle().take(mutations_per_parser) {
            let input = mutate(seed, random);
            verdicts.extend((input != *seed).then(|| run(target, &input)));
        }
        // No changed cursor is valid, and nearly any bytes are a block of some kind, or headers.
        assert!(verdicts.contains(&true) || parser == "cursor", "{parser} accepts none");
        assert!(
            verdicts.contains(&false) || ["key-block", "delays"].contains(&parser),
            "{parser} refuses none"
        );
    }
}

#[test]
fn requests_and_their_mutations_keep_every_property() {
    replay(&REQUEST, 4000);
}

#[test]
fn batches_and_their_mutations_keep_every_property() {
    replay(&BATCH, 1500);
}

#[test]
fn files_and_their_mutations_keep_every_property() {
    replay(&LOG_FILES, 3000);
    replay(&STATE_FILES, 1500);
}

#[test]
fn packets_and_their_mutations_keep_every_property() {
    replay(&PEER, 1500);
}

#[test]
fn texts_and_their_mutations_keep_every_property() {
    replay(&TEXT, 1500);
}

#[test]
fn every_bomb_is_refused_in_little_memory() {
    for target in &TARGETS {
        target.bombs().for_each(|bomb| assert!(!run(target, &bomb), "{}", target.name));
    }
    for (number, batch) in bombs::batches().iter().enumerate() {
        let refusal = Validator::new().validate(batch).map_err(|error| error.kind());
        assert_eq!(refusal, Err(BatchErrorKind::TooLarge), "bomb {number}");
    }
}

#[test]
fn every_input_that_once_failed_passes() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/regressions");
    for kept in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let target = TARGETS.iter().find(|target| kept.file_name() == target.name).unwrap();
        for file in fs::read_dir(kept.path()).unwrap() {
            run(target, &fs::read(file.unwrap().path()).unwrap());
        }
    }
}

#[test]
fn every_version_of_every_api_that_is_served_is_fuzzed() {
    let (_, table) = versions_response(0);
    // keelmq's own have no body, or only an id, or are in the peers' encoding and fuzzed with that.
    let served = table.api_keys.iter().filter(|it| {
        ![
            stages::KEY,
            placement::KEY,
            clients::KEY,
            nodes::KEY,
            backup::KEY,
            queues::KEY,
            health::KEY,
            trace::KEY,
        ]
        .contains(&it.api_key)
    });
    assert_eq!(
        BTreeMap::from_iter(served.map(|it| (it.api_key, it.min_version..=it.max_version))),
        BTreeMap::from_iter(request::APIS.iter().map(|it| (it.key, it.layout.versions.clone())))
    );
}
