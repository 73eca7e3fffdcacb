//! Gathers slices into samples. A longer run has longer intervals, not many more of them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::generator::{TICK, Tally};
use super::report::Sample;
use super::{footprint, host};

const SAMPLES: u32 = 400;
/// Where the length is not known beforehand, an interval is this part of the time so far.
const GROWTH: u32 = 50;
/// The time between two walks over the data directory, in multiples of what one costs. They share a
/// CPU with the generator, and must stay well out of its p99.
const WALK_PAUSE: u32 = 400;

/// Times count from the start of the measured time.
pub struct Timeline {
    length: Option<Duration>,
    data_dirs: Vec<PathBuf>,
    next_walk: Duration,
    samples: Vec<Sample>,
    /// The next sample so far, and when it began.
    tally: Tally,
    start: Duration,
}

impl Timeline {
    pub fn new(length: Option<Duration>, data_dirs: &[&Path]) -> Self {
        let mut timeline = Self {
            length,
            data_dirs: data_dirs.iter().map(PathBuf::from).collect(),
            next_walk: Duration::ZERO,
            samples: Vec::new(),
            tally: Tally::default(),
            start: Duration::ZERO,
        };
        // Learns the cost before there is a load to disturb.
        timeline.disk_bytes(Duration::ZERO);
        timeline
    }

    pub fn add(&mut self, tally: &Tally, end: Duration) {
        self.tally.add(tally);
        let interval = self.length.map_or(self.start / GROWTH, |length| length / SAMPLES);
        if end - self.start >= interval.max(TICK) {
            self.close_sample(end);
        }
    }

    pub fn finish(mut self, end: Duration) -> Vec<Sample> {
        if end > self.start {
            self.close_sample(end);
        }
        self.samples
    }

    fn close_sample(&mut self, end: Duration) {
        let tally = std::mem::take(&mut self.tally);
        let time = end - std::mem::replace(&mut self.start, end);
        let disk_bytes = self.disk_bytes(end);
        self.samples.push(Sample {
            time_s: end.as_secs_f64(),
            produced_per_s: per_s(tally.produced.messages, time),
            consumed_per_s: per_s(tally.consumed.messages, time),
            ack_p99_us: tally.ack.p99(),
            end_to_end_p99_us: tally.end_to_end.p99(),
            fetch_p99_us: tally.fetch.p99(),
            disk_bytes,
        });
    }

    fn disk_bytes(&mut self, now: Duration) -> Option<u64> {
        if self.data_dirs.is_empty() || now < self.next_walk {
            return None;
        }
        let before = host::thread_cpu();
        let bytes = self.data_dirs.iter().map(|dir| footprint::disk_bytes(dir)).sum();
        self.next_walk = now + host::thread_cpu().saturating_sub(before) * WALK_PAUSE;
        Some(bytes)
    }
}

pub fn per_s(count: u64, time: Duration) -> f64 {
    count as f64 / time.as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_has_at_most_400_samples_whether_its_length_is_known_or_not() {
        let (hour, tally) = (Duration::from_secs(3600), Tally::default());
        for length in [Some(hour), None] {
            let mut timeline = Timeline::new(length, &[]);
            (1..=4 * 3600).for_each(|tick| timeline.add(&tally, TICK * tick));
            let samples = timeline.finish(hour);
            assert!((200..=400).contains(&samples.len()), "{}", samples.len());
            assert_eq!(samples.last().unwrap().time_s, 3600.0);
        }
    }
}
