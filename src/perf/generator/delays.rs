//! One thread's requests that were far slower than usual, and the times when the thread itself was late.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::ops::Range;

use crate::trace::{FLOOR, threshold_us};

/// Slow requests with less than this between them belong together.
const GAP_NS: u64 = 10_000_000;
/// The usual latency is the median of the medians of so many slices.
const USUAL_SLICES: usize = 32;
const MAX_STALLS: usize = 256;

/// Requests that were slow at the same time.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub time: Range<u64>,
    pub requests: u64,
    /// The longest wait, the node that it was for, and when its thread was late meanwhile.
    pub worst: Range<u64>,
    pub peer: Option<SocketAddr>,
    pub stalls: Vec<Range<u64>>,
}

impl Stretch {
    pub fn worst_ns(&self) -> u64 {
        self.worst.end - self.worst.start
    }

    pub fn adjoins(&self, time: &Range<u64>) -> bool {
        time.start <= self.time.end + GAP_NS && self.time.start <= time.end + GAP_NS
    }

    pub fn join(&mut self, mut other: Self) {
        if other.worst_ns() > self.worst_ns() {
            std::mem::swap(self, &mut other);
        }
        self.time = self.time.start.min(other.time.start)..self.time.end.max(other.time.end);
        self.requests += other.requests;
    }
}

#[derive(Debug, Default)]
pub struct Delays {
    /// The user's, which then never changes.
    given_ns: Option<u64>,
    threshold_ns: u64,
    medians_us: VecDeque<u64>,
    stalls: VecDeque<Range<u64>>,
    slow: Vec<Stretch>,
    refused: Option<Stretch>,
}

impl Delays {
    pub fn new(given_ns: Option<u64>) -> Self {
        Self {
            given_ns,
            threshold_ns: given_ns.unwrap_or(1000 * threshold_us(0)),
            ..Self::default()
        }
    }

    /// Notes a request that has been answered.
    #[inline]
    pub fn note(&mut self, from_ns: u64, to_ns: u64, peer: Option<SocketAddr>) {
        if to_ns.saturating_sub(from_ns) >= self.threshold_ns {
            self.note_slow(from_ns..to_ns, peer);
        }
    }

    #[cold]
    fn note_slow(&mut self, time: Range<u64>, peer: Option<SocketAddr>) {
        match self.slow.last_mut().filter(|it| it.adjoins(&time)) {
            Some(last) if time.end - time.start <= last.worst_ns() => {
                (last.time, last.requests) =
                    (last.time.start.min(time.start)..time.end, last.requests + 1)
            }
            Some(last) => last.join(stretch(time, peer, &self.stalls)),
            None => self.slow.push(stretch(time, peer, &self.stalls)),
        }
    }

    pub fn note_refusal(&mut self, from_ns: u64, to_ns: u64, peer: Option<SocketAddr>) {
        let refused = stretch(from_ns.min(to_ns)..to_ns, peer, &VecDeque::new());
        match &mut self.refused {
            Some(earlier) => earlier.join(refused),
            None => self.refused = Some(refused),
        }
    }

    /// Notes that the thread should have acted at `due_ns`. It has done nothing since `from_ns`.
    #[inline]
    pub fn note_lateness(&mut self, from_ns: u64, due_ns: u64, now_ns: u64) {
        if now_ns.saturating_sub(due_ns) < FLOOR.as_nanos() as u64 {
            return;
        }
        let mut from_ns = from_ns;
        while let Some(earlier) = self.stalls.pop_back_if(|it| from_ns <= it.end) {
            from_ns = from_ns.min(earlier.start);
        }
        self.stalls.drain(..self.stalls.len().saturating_sub(MAX_STALLS));
        self.stalls.push_back(from_ns..now_ns);
    }

    /// Ends a slice whose requests had this median. Returns its slow requests, and those that were refused.
    pub fn cut(&mut self, median_us: Option<u64>) -> (Vec<Stretch>, Option<Stretch>) {
        self.medians_us.extend(median_us);
        self.medians_us.drain(..self.medians_us.len().saturating_sub(USUAL_SLICES));
        let mut sorted = Vec::from_iter(self.medians_us.iter().copied());
        sorted.sort_unstable();
        let usual_us = sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(0);
        self.threshold_ns = self.given_ns.unwrap_or(threshold_us(usual_us).saturating_mul(1000));
        // Before the first slice it was not known what is usual.
        self.slow.retain(|it| it.worst_ns() >= self.threshold_ns);
        (std::mem::take(&mut self.slow), self.refused.take())
    }
}

fn stretch(time: Range<u64>, peer: Option<SocketAddr>, stalls: &VecDeque<Range<u64>>) -> Stretch {
    let stalls =
        stalls.iter().filter(|it| it.end > time.start && it.start < time.end).cloned().collect();
    Stretch { time: time.clone(), requests: 1, worst: time, peer, stalls }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn requests_are_slow_from_ten_times_the_usual_on_and_those_that_overlap_are_one_stretch() {
        let mut delays = Delays::new(None);
        delays.note(0, 20 * MS, None);
        assert!(delays.cut(Some(3000)).0.is_empty());
        delays.note_lateness(490 * MS, 495 * MS, 510 * MS);
        delays.note_lateness(511 * MS, 511 * MS, 512 * MS);
        for (from, to) in [(100, 129), (200, 240), (190, 241), (230, 262), (500, 530)] {
            delays.note(from * MS, to * MS, None);
        }
        let slow = delays.cut(Some(90_000)).0;
        let outline = slow.iter().map(|it| {
            (it.time.start / MS, it.time.end / MS, it.requests, it.worst_ns() / MS, it.stalls.len())
        });
        assert_eq!(Vec::from_iter(outline), [(190, 262, 3, 51, 0), (500, 530, 1, 30, 1)]);
    }
}
