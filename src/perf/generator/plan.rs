//! What the threads of one run agree on: the time, the schedule and what has been written.
//!
//! Times are nanoseconds since the run began.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use super::Payload;
use crate::perf::Workload;

/// The length of a slice, and so how soon a thread notices that it should stop.
pub const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Producers write, and any consumers follow them.
    Live,
    /// Producers write this many batches, assigned to the streams in turn, however long it takes.
    Preload { batches: u64 },
    /// Consumers read what was preloaded, again and again.
    Replay,
    /// Consumers read what was preloaded once, however long it takes.
    ReadBack,
}

impl Mode {
    /// Whether the run ends after a fixed time.
    pub fn is_timed(self) -> bool {
        matches!(self, Self::Live | Self::Replay)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Preload,
    /// No load is offered, while the broker compacts.
    Compaction,
    Lookup,
    ReadBack,
    Work,
    Warmup,
    Measure,
    /// The time is up, and what is under way completes. It adds to latency, not to throughput.
    Drain,
}

pub struct Plan<'a> {
    pub workload: &'a Workload,
    pub mode: Mode,
    pub payload: &'a Payload,
    pub ack_totals: &'a AckTotals,
    pub clock: Clock,
    /// How long the broker may leave a connection without an answer.
    pub timeout: Duration,
    /// The wait that counts as a spike, if the user has chosen it.
    pub spike_threshold: Option<Duration>,
    /// Set when the run has failed or been interrupted.
    pub abandoned: AtomicBool,
}

impl Plan<'_> {
    /// When the measurement ends.
    pub fn end_ns(&self) -> u64 {
        nanos(self.workload.warmup + self.workload.duration)
    }

    /// The phase and the end of the slice that starts at `start_ns`. No slice spans two phases.
    pub fn slice_from(&self, start_ns: u64) -> (Phase, u64) {
        let warm_ns = nanos(self.workload.warmup);
        let (phase, phase_end_ns) = match self.mode {
            Mode::Preload { .. } => (Phase::Preload, u64::MAX),
            Mode::ReadBack => (Phase::ReadBack, u64::MAX),
            _ if start_ns < warm_ns => (Phase::Warmup, warm_ns),
            _ if start_ns < self.end_ns() => (Phase::Measure, self.end_ns()),
            _ => (Phase::Drain, u64::MAX),
        };
        (phase, phase_end_ns.min(start_ns + nanos(TICK)))
    }

    /// The schedule, in an open loop.
    pub fn schedule(&self) -> Option<Schedule> {
        let Workload { rate_per_s, batch, connections, .. } = *self.workload;
        let interval_ns = 1e9 * f64::from(batch) / rate_per_s? as f64;
        Some(Schedule { interval_ns, connections: connections.into() })
    }

    pub fn is_overdue(&self, since_ns: u64, now_ns: u64) -> bool {
        Duration::from_nanos(now_ns.saturating_sub(since_ns)) > self.timeout
    }
}

/// Requests at even intervals, assigned to the connections in turn. It never looks at replies.
#[derive(Clone, Copy)]
pub struct Schedule {
    interval_ns: f64,
    connections: u64,
}

impl Schedule {
    /// When a connection is to send its request number `round`.
    pub fn due_ns(self, connection: u32, round: u64) -> u64 {
        ((round * self.connections + u64::from(connection)) as f64 * self.interval_ns) as u64
    }

    /// How many of a connection's requests are due before `time_ns`.
    pub fn rounds_before(self, connection: u32, time_ns: u64) -> u64 {
        let requests = (time_ns as f64 / self.interval_ns).ceil() as u64;
        requests.saturating_sub(connection.into()).div_ceil(self.connections)
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    start: Instant,
    start_unix: Duration,
}

impl Clock {
    pub fn start() -> Self {
        let start_unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { start: Instant::now(), start_unix }
    }

    pub fn now_ns(&self) -> u64 {
        nanos(self.start.elapsed())
    }

    pub fn unix_us(&self, time_ns: u64) -> i64 {
        ((nanos(self.start_unix) + time_ns) / 1000) as i64
    }

    pub fn unix_ms(&self, time_ns: u64) -> i64 {
        ((nanos(self.start_unix) + time_ns) / 1_000_000) as i64
    }
}

fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

#[derive(Clone, Debug)]
pub struct Partition {
    /// The partition's index among those of all topics.
    pub number: usize,
    pub topic: String,
    pub index: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of {}", self.index, self.topic)
    }
}

/// What the broker has acknowledged in one partition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Acknowledged {
    pub messages: u64,
    pub end_offset: i64,
}

/// What was acknowledged in each partition, and so has to be readable. Producers keep their own
/// counts and post them once, as they finish.
pub struct AckTotals {
    partitions: Vec<(AtomicU64, AtomicI64)>,
    unfinished_producers: AtomicUsize,
}

impl AckTotals {
    pub fn new(partitions: usize, producers: usize) -> Self {
        let partitions = (0..partitions).map(|_| Default::default()).collect();
        Self { partitions, unfinished_producers: producers.into() }
    }

    /// Posts all of one producer's counts.
    pub fn post<'a>(&self, counts: impl Iterator<Item = (&'a Partition, Acknowledged)>) {
        for (partition, acknowledged) in counts {
            let (messages, end_offset) = &self.partitions[partition.number];
            messages.fetch_add(acknowledged.messages, Ordering::Relaxed);
            end_offset.fetch_max(acknowledged.end_offset, Ordering::Relaxed);
        }
        self.unfinished_producers.fetch_sub(1, Ordering::Release);
    }

    /// A partition's total, once every producer has posted.
    pub fn total(&self, partition: &Partition) -> Option<Acknowledged> {
        let (messages, end_offset) = &self.partitions[partition.number];
        (self.unfinished_producers.load(Ordering::Acquire) == 0).then(|| Acknowledged {
            messages: messages.load(Ordering::Relaxed),
            end_offset: end_offset.load(Ordering::Relaxed),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedule_deals_even_intervals_to_the_connections_in_turn() {
        let schedule = Schedule { interval_ns: 100.0, connections: 3 };
        assert_eq!([0, 1, 2].map(|connection| schedule.due_ns(connection, 1)), [300, 400, 500]);
        for (connection, time_ns) in (0..3).flat_map(|c| (0..1000).map(move |time| (c, time))) {
            let due = (0..).take_while(|&round| schedule.due_ns(connection, round) < time_ns);
            assert_eq!(schedule.rounds_before(connection, time_ns), due.count() as u64);
        }
    }
}
