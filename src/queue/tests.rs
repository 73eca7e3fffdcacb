use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::partition::{Claim, Rules, SharePartition};
use crate::base::position::Offset;
use crate::base::time::Now;
use crate::format::queue::{CHUNK_ENTRIES, Change, Delayed, Failure, Snapshot};
use crate::format::validation::Validate;
use crate::mail::queue::{AckError, Acquired, Answer, Counts, Holder};

const RULES: Rules = Rules {
    lock: Duration::from_secs(30),
    delivery_limit: 3,
    max_in_flight: 100,
    backoff_ms: 0,
    max_backoff_ms: 3000,
    has_dead_letter_topic: false,
};

/// A host whose partition has one time of delivery for each offset, in batches of ten.
struct Host {
    partition: SharePartition,
    rules: Rules,
    now: Now,
    messages: Vec<i64>,
    stored: (Snapshot, Vec<Change>),
    chunks: Vec<Vec<Delayed>>,
}

impl Host {
    fn new(rules: Rules, messages: Vec<i64>) -> Self {
        let partition = SharePartition::restore(Snapshot::default());
        Self {
            partition,
            rules,
            now: Now::default(),
            messages,
            stored: Default::default(),
            chunks: vec![],
        }
    }

    fn wait(&mut self, ms: u64) {
        self.now.moment = self.now.moment + Duration::from_millis(ms);
        self.now.unix_ms += ms as i64;
        self.partition.expire(&self.rules, self.now);
    }

    /// Each offset with its delivery count.
    fn fetch(&mut self, holder: u128, most: i64) -> Vec<(i64, u16)> {
        let Self { partition, rules, now, .. } = self;
        partition.promote(rules, now.unix_ms);
        while let Some(request) = partition.delays_mut().wanted_chunk(3, now.unix_ms) {
            assert!(
                partition
                    .delays_mut()
                    .on_chunk(request, self.chunks[request.chunk.0 as usize].clone())
            );
            partition.promote(rules, now.unix_ms);
        }
        while partition.has_room(rules) && partition.position().0 < self.messages.len() as i64 {
            for &due in self.messages[partition.position().0 as usize..].iter().take(10) {
                match due > now.unix_ms {
                    true => partition.delay(due),
                    false => partition.admit(partition.position() + 1),
                }
            }
        }
        let all = Offset(0)..partition.position();
        let each = |it: Acquired| {
            (it.offsets.start.0..it.offsets.end.0).map(move |offset| (offset, it.deliveries))
        };
        partition
            .acquire(
                all,
                &mut Claim { holder: Holder(holder), room: most, is_empty: true },
                rules,
                now.moment,
            )
            .into_iter()
            .flat_map(each)
            .collect()
    }

    fn answer(&mut self, holder: u128, answers: &[(Range<i64>, Answer)]) -> Result<(), AckError> {
        let answers = Vec::from_iter(
            answers.iter().map(|(it, answer)| (Offset(it.start)..Offset(it.end), *answer)),
        );
        self.partition.acknowledge(Holder(holder), &answers, &self.rules, self.now)
    }

    fn spill(&mut self) {
        let entries = self.partition.spill(Offset(self.chunks.len() as i64));
        self.chunks.extend(entries.chunks(CHUNK_ENTRIES).map(Vec::from));
    }

    fn store(&mut self) {
        self.stored.1.extend(self.partition.take_changes());
    }

    /// It loses any number of the changes that have not been stored.
    fn crash(&mut self, random: &mut SmallRng) {
        let unstored = self.partition.take_changes();
        self.stored.1.extend_from_slice(&unstored[..random.random_range(0..=unstored.len())]);
        self.partition = SharePartition::restore(self.stored.0.clone().checked().unwrap());
        self.stored.1.iter().for_each(|it| self.partition.apply(&it.clone().checked().unwrap()));
    }
}

#[test]
fn a_message_that_is_always_released_waits_twice_as_long_each_time_and_is_then_counted() {
    let mut host = Host::new(Rules { backoff_ms: 1000, delivery_limit: 5, ..RULES }, vec![0]);
    for (count, wait_ms) in (1..).zip([1000, 2000, 3000, 3000, 1 << 30]) {
        assert_eq!(host.fetch(1, 9), [(0, count)]);
        host.answer(1, &[(0..1, Answer::Release)]).unwrap();
        host.wait(wait_ms - 1);
        assert_eq!(host.fetch(1, 9), []);
        host.wait(1);
    }
    assert_eq!((host.partition.counts().totals.exhausted, host.partition.start()), (1, Offset(1)));
}

#[test]
fn a_lock_that_is_not_renewed_expires_and_its_holder_is_refused() {
    let mut host = Host::new(RULES, vec![0; 2]);
    assert_eq!(host.fetch(1, 9), [(0, 1), (1, 1)]);
    host.wait(29_999);
    host.answer(1, &[(0..1, Answer::Renew)]).unwrap();
    assert_eq!(host.partition.deadline(), Some(host.now.moment + Duration::from_millis(1)));
    host.wait(1);
    assert_eq!(host.fetch(2, 9), [(1, 2)]);
    assert_eq!(host.answer(1, &[(0..2, Answer::Accept)]), Err(AckError::NotHeld(Offset(1))));
    assert_eq!(host.partition.counts().in_flight, 2);
}

#[test]
fn answers_count_only_for_messages_that_are_held() {
    let mut host = Host::new(RULES, vec![0, 0, 0, 500]);
    assert_eq!(host.fetch(1, 9).len(), 3);
    let accept = |it| (it, Answer::Accept);
    assert_eq!(host.answer(1, &[accept(1..2), accept(0..1)]), Err(AckError::Disordered));
    assert_eq!(host.answer(1, &[accept(4..6)]), Err(AckError::NeverDelivered(Offset(4))));
    assert_eq!(host.answer(1, &[accept(2..4)]), Err(AckError::NotHeld(Offset(3))));
    assert_eq!(host.answer(1, &[accept(0..1), accept(2..3)]), Ok(()));
    assert_eq!(host.answer(1, &[accept(2..3)]), Err(AckError::NotHeld(Offset(2))));
    assert_eq!(host.answer(1, &[accept(0..2)]), Ok(()));
    assert_eq!((host.partition.counts().totals.accepted, host.partition.start()), (3, Offset(3)));
}

#[test]
fn neither_a_stuck_message_nor_a_delayed_one_holds_up_the_rest() {
    let mut host = Host::new(RULES, [vec![0], vec![1000; 5000], vec![0; 5000]].concat());
    assert_eq!(host.fetch(1, 1), [(0, 1)]);
    while let [(first, _), ..] = host.fetch(2, 1)[..] {
        host.answer(2, &[(first..first + 1, Answer::Accept)]).unwrap();
    }
    let counts = host.partition.counts();
    assert_eq!((counts.in_flight, counts.delayed, counts.totals.accepted), (1, 5000, 5000));
}

#[test]
fn a_rejected_message_is_unfinished_until_its_dead_letter_is_durable() {
    let mut host = Host::new(Rules { has_dead_letter_topic: true, ..RULES }, vec![0]);
    host.fetch(1, 1);
    host.answer(1, &[(0..1, Answer::Reject)]).unwrap();
    host.store();
    host.crash(&mut SmallRng::seed_from_u64(0));
    let offsets = Offset(0)..Offset(1);
    let failed = (Acquired { offsets: offsets.clone(), deliveries: 1 }, Failure::Rejected);
    assert_eq!((host.fetch(1, 1), Vec::from_iter(host.partition.failed())), (vec![], vec![failed]));
    assert_eq!(host.partition.start(), Offset(0));
    host.partition.finish_failed(offsets, Some(crate::format::queue::Outcome::DeadLettered));
    assert_eq!(host.partition.start(), Offset(1));
}

#[test]
fn deleted_messages_are_not_delivered_and_their_holder_may_still_answer() {
    let mut host = Host::new(Rules { max_in_flight: 5, ..RULES }, vec![0; 30]);
    host.fetch(1, 2);
    host.partition.trim(Offset(25));
    assert_eq!(host.fetch(2, 1), [(25, 1)]);
    assert_eq!(host.answer(1, &[(0..2, Answer::Accept)]), Ok(()));
}

#[test]
fn through_crashes_no_message_is_lost_early_held_twice_or_back_after_its_acceptance() {
    for seed in 0..100 {
        println!("seed {seed}");
        let mut random = SmallRng::seed_from_u64(seed);
        let messages = Vec::from_iter((0..1500).map(|_| random.random_range(-50_000..200_000)));
        let rules = Rules { backoff_ms: seed as u32 % 2 * 700, delivery_limit: u16::MAX, ..RULES };
        let mut host = Host::new(rules, messages);
        let (mut locks, mut is_accepted) = (BTreeMap::<i64, (u128, i64)>::new(), vec![false; 1500]);
        for step in 0.. {
            assert!(step < 50_000, "some message is never delivered");
            let holder = random.random_range(0..4);
            match random.random_range(0..100) {
                0 => {
                    host.crash(&mut random);
                    locks.clear();
                }
                1 => {
                    host.store();
                    host.stored = (host.partition.snapshot(), Vec::new());
                }
                2..4 => host.spill(),
                4 => {
                    host.partition.release_all(Holder(holder), &rules, host.now.unix_ms);
                    locks.retain(|_, it| it.0 != holder);
                }
                5..15 => {
                    host.wait(random.random_range(0..8000));
                    locks.retain(|_, it| it.1 > host.now.unix_ms);
                }
                15..50 => {
                    for (offset, _) in host.fetch(holder, random.random_range(1..20)) {
                        assert!(host.messages[offset as usize] <= host.now.unix_ms);
                        assert!(!is_accepted[offset as usize]);
                        assert_eq!(locks.insert(offset, (holder, host.now.unix_ms + 30_000)), None);
                    }
                }
                _ => {
                    let held = Vec::from_iter(locks.extract_if(.., |_, it| it.0 == holder));
                    let answers = Vec::from_iter(held.iter().map(|&(it, _)| {
                        (
                            it..it + 1,
                            *[Answer::Accept, Answer::Release].choose(&mut random).unwrap(),
                        )
                    }));
                    host.answer(holder, &answers).unwrap();
                    host.store();
                    answers
                        .iter()
                        .for_each(|it| is_accepted[it.0.start as usize] = it.1 == Answer::Accept);
                }
            }
            let unfinished = is_accepted.iter().position(|it| !it);
            assert!(host.partition.start().0 as usize <= unfinished.unwrap_or(1500));
            if unfinished.is_none() {
                break;
            }
        }
        let Counts { ready, in_flight, delayed, totals, .. } = host.partition.counts();
        assert_eq!([ready, in_flight, delayed, totals.accepted], [0, 0, 0, 1500]);
    }
}
