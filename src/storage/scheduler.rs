//! Decides when the reads and writes of a shard's logs go to the device. There are three classes:
//!
//! 1. *Small commits* are the journal's rounds. They go at once, and do not pass through here.
//! 2. *Bulk* operations are direct commits and loads.
//! 3. *Background* operations are write-backs and checkpoints. One goes after every few bulk ones.
//!
//! A device serves its queue about in order, so a small commit waits for all that is in flight. While any
//! shard makes small commits, the other two classes therefore share a *window*: the bytes that the device
//! has been measured to get through in a few times its quickest commit. One operation may always be in flight.
//!
//! Maintenance and the key index's writes are outside the window.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::base::limits::PAGE_BYTES;
use crate::base::time::Moment;
use crate::base::units::{KIB, MIB};
use crate::io::{Op, Token};

/// The window takes the device this many times its quickest commit, and at least this long.
const GOAL_IN_COMMITS: u32 = 3;
const MIN_GOAL: Duration = Duration::from_micros(600);
const MIN_WINDOW_BYTES: usize = 128 * KIB;
const FIRST_WINDOW_BYTES: usize = MIB;
/// The window applies for this long after a small commit.
const CONTENDED: Duration = Duration::from_millis(50);
/// The device is measured over this much of its busy time.
const SAMPLE: Duration = Duration::from_millis(20);
const BULK_PER_BACKGROUND: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Bulk,
    Background,
}

/// The small commits of all the shards that share a disk.
#[derive(Clone, Default)]
pub struct SmallCommits(Arc<Shared>);

#[derive(Default)]
struct Shared {
    count: AtomicU64,
    /// Zero until a commit has been synced.
    quickest_ns: AtomicU64,
}

impl SmallCommits {
    pub fn note_start(&self) {
        self.0.count.fetch_add(1, Relaxed);
    }

    pub fn note_synced(&self, took: Duration) {
        let ns = took.as_nanos() as u64;
        _ = self
            .0
            .quickest_ns
            .fetch_update(Relaxed, Relaxed, |it| (it == 0 || ns < it).then_some(ns));
    }

    fn latency_goal(&self) -> Duration {
        (GOAL_IN_COMMITS * Duration::from_nanos(self.0.quickest_ns.load(Relaxed))).max(MIN_GOAL)
    }
}

pub struct Scheduler {
    /// For each class, the operations with their sizes.
    queues: [VecDeque<(Token, Op, usize)>; 2],
    bulk_in_a_row: u32,
    in_flight: usize,
    in_flight_bytes: usize,
    window_bytes: usize,
    /// The sample so far, and when it was last brought up to date.
    busy: Duration,
    done_bytes: usize,
    measured_at: Moment,
    small_commits: SmallCommits,
    seen_commits: u64,
    contended_until: Moment,
    is_contended: bool,
}

impl Scheduler {
    pub fn new(small_commits: SmallCommits) -> Self {
        Self {
            queues: Default::default(),
            bulk_in_a_row: 0,
            in_flight: 0,
            in_flight_bytes: 0,
            window_bytes: FIRST_WINDOW_BYTES,
            busy: Duration::ZERO,
            done_bytes: 0,
            measured_at: Moment::default(),
            small_commits,
            seen_commits: 0,
            contended_until: Moment::default(),
            is_contended: false,
        }
    }

    /// A sync has no bytes. It goes at once, and counts only towards the device's busy time.
    pub fn push(&mut self, class: Class, token: Token, op: Op, bytes: usize) {
        let queue = &mut self.queues[class as usize];
        if bytes == 0 {
            queue.push_front((token, op, 0))
        } else {
            queue.push_back((token, op, bytes))
        }
    }

    /// The next operation that may start.
    pub fn pop(&mut self, now: Moment) -> Option<(Token, Op)> {
        let class = self.next_class()?;
        self.look_for_small_commits(now);
        let has_room = |&mut (.., bytes): &mut (_, _, usize)| {
            let fits = self.in_flight_bytes + bytes <= self.window_bytes;
            !self.is_contended || bytes == 0 || self.in_flight_bytes == 0 || fits
        };
        let (token, op, bytes) = self.queues[class as usize].pop_front_if(has_room)?;
        if bytes > 0 {
            self.bulk_in_a_row =
                if class == Class::Bulk { self.bulk_in_a_row.saturating_add(1) } else { 0 };
        }
        self.measure(now);
        self.in_flight += 1;
        self.in_flight_bytes += bytes;
        Some((token, op))
    }

    pub fn on_done(&mut self, bytes: usize, now: Moment) {
        self.done_bytes += bytes;
        self.measure(now);
        self.in_flight -= 1;
        self.in_flight_bytes -= bytes;
    }

    /// No write should be larger, since it could not be cut short for a small commit.
    pub fn max_write_bytes(&self) -> usize {
        if self.is_contended { self.window_bytes } else { usize::MAX }
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    fn next_class(&self) -> Option<Class> {
        let [bulk, background] = self.queues.each_ref().map(|it| it.front().map(|it| it.2));
        match (bulk, background) {
            (None, None) => None,
            (Some(0), _) | (Some(_), None) => Some(Class::Bulk),
            (Some(_), Some(1..)) if self.bulk_in_a_row < BULK_PER_BACKGROUND => Some(Class::Bulk),
            (_, Some(_)) => Some(Class::Background),
        }
    }

    fn look_for_small_commits(&mut self, now: Moment) {
        let commits = self.small_commits.0.count.load(Relaxed);
        if std::mem::replace(&mut self.seen_commits, commits) != commits {
            self.contended_until = now + CONTENDED;
        }
        self.is_contended = now < self.contended_until;
    }

    /// A shard measures only its own bytes, so shards that are busy together get smaller windows.
    fn measure(&mut self, now: Moment) {
        if self.in_flight > 0 {
            self.busy += now - self.measured_at;
        }
        self.measured_at = now;
        if self.busy >= SAMPLE {
            let sample_bytes = self.done_bytes as f64
                * self.small_commits.latency_goal().div_duration_f64(self.busy);
            let mean_bytes = (3 * self.window_bytes + sample_bytes as usize) / 4;
            self.window_bytes = (mean_bytes / PAGE_BYTES * PAGE_BYTES).max(MIN_WINDOW_BYTES);
            (self.busy, self.done_bytes) = (Duration::ZERO, 0);
        }
    }
}
