//! Many groups of one member each, which commit on a schedule. Then the broker is killed, if it is
//! the run's own, and every group must find its last commit.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::{Figures, HEARTBEAT, Run, Setup, TIMEOUT, WARMUP, or_nan, percentiles};
use crate::client::{Member, Offsets};
use crate::format::layout::Layout;
use crate::perf::generator::Micros;
use crate::perf::{Error, footprint};

const DISK_BY_QUARTER: [&str; 4] =
    ["disk_q1_bytes", "disk_q2_bytes", "disk_q3_bytes", "disk_q4_bytes"];
const DISK_SAMPLE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Commits {
    pub groups: u32,
    /// Commits a second, for each group.
    pub rate_per_s: u32,
    /// The partitions in each commit.
    pub partitions: u32,
    pub duration: Duration,
}

struct Shared {
    origin: Instant,
    joined: AtomicU32,
    measured: OnceLock<Range<Instant>>,
    latency: Mutex<Micros>,
}

fn group_name(run: &Run, number: u32) -> String {
    format!("{}-{number}", run.broker.name)
}

impl Commits {
    pub fn run(self, setup: &Setup) -> Result<Vec<Figures>, Error> {
        let mut run = Run::start(setup, self.partitions, self.groups)?;
        let shared = Shared {
            origin: Instant::now(),
            joined: AtomicU32::new(0),
            measured: OnceLock::new(),
            latency: Mutex::default(),
        };
        let (last, mut values) = run.with_clients(
            self.groups,
            |number| self.commit(&run, number, &shared),
            || self.observe(&run, &shared),
        )?;
        values.push(run.peak_rss());
        values
            .push(("restart_s", restart(&mut run, &last)?.map_or(f64::NAN, |it| it.as_secs_f64())));
        Ok(vec![Figures { label: "commits", values }])
    }

    /// One group's member. Returns its last commit.
    fn commit(self, run: &Run, number: u32, shared: &Shared) -> Result<Offsets, Error> {
        let (mut cluster, mut member) =
            (run.cluster()?, Member::new(&group_name(run, number), &run.topic.name));
        let partitions = member.join(&mut cluster)?.unwrap_or_default();
        shared.joined.fetch_add(1, Ordering::Relaxed);

        // The groups' turns are spread evenly over the period.
        let period = Duration::from_secs(1) / self.rate_per_s;
        let first_turn = shared.origin + period * number / self.groups;
        let mut turn = first_turn.elapsed().div_duration_f64(period).ceil() as u32;
        let (mut offsets, mut heard) = (Offsets::new(), Instant::now());
        while run.lasts_until(first_turn + period * turn) {
            offsets = partitions.iter().map(|&partition| (partition, turn.into())).collect();
            member.commit(&mut cluster, &offsets)?;
            let now = Instant::now();
            if shared.measured.get().is_some_and(|measured| measured.contains(&now)) {
                shared
                    .latency
                    .lock()
                    .expect("no holder panics")
                    .record_one(now - (first_turn + period * turn));
            }
            if now - heard >= HEARTBEAT {
                heard = now;
                if !member.heartbeat(&mut cluster)? {
                    return Err(Error::BadReply("a group of one was told to rebalance"));
                }
            }
            turn += 1;
        }
        Ok(offsets)
    }

    fn observe(self, run: &Run, shared: &Shared) -> Result<Vec<(&'static str, f64)>, Error> {
        run.wait_for("every group to form", || {
            shared.joined.load(Ordering::Relaxed) == self.groups
        })?;
        let mut values = vec![("join_s", shared.origin.elapsed().as_secs_f64())];
        run.pass(WARMUP)?;

        let (start, cpu_before_s) = (Instant::now(), run.cpu_s());
        shared.measured.get_or_init(|| start..start + self.duration);
        // The topic is empty, so the logs hold nothing but the groups.
        let logs = run.broker.own().map(|broker| Layout::new(broker.data_dir()).logs());
        let mut peaks_bytes = [None; 4];
        for (quarter, peak_bytes) in (1..).zip(&mut peaks_bytes) {
            while let Some(left) = (self.duration * quarter / 4).checked_sub(start.elapsed()) {
                run.pass(left.min(DISK_SAMPLE))?;
                *peak_bytes = logs.as_deref().map(footprint::disk_bytes).max(*peak_bytes);
            }
        }
        let cores = (run.cpu_s() - cpu_before_s) / start.elapsed().as_secs_f64();

        let latency = shared.latency.lock().expect("no holder panics");
        values.push(("commits_per_s", latency.0.len() as f64 / self.duration.as_secs_f64()));
        values.extend(percentiles(&latency));
        values.extend(DISK_BY_QUARTER.into_iter().zip(peaks_bytes.map(or_nan)));
        values.push(("cpu_cores", cores));
        Ok(values)
    }
}

/// Checks that every group is given its `last`. A broker of the run's own is killed first, and
/// the time from then on is returned.
fn restart(run: &mut Run, last: &[Offsets]) -> Result<Option<Duration>, Error> {
    let mut since = None;
    if let Some(broker) = run.broker.own_mut() {
        broker.end();
        since = Some(Instant::now());
        broker.start_again(TIMEOUT)?;
    }
    let mut cluster = run.broker.cluster()?;
    for (number, last) in (0..).zip(last) {
        let group = group_name(run, number);
        if cluster.committed(&group)?.remove(&run.broker.name).unwrap_or_default() != *last {
            return Err(Error::LostCommit { group });
        }
    }
    Ok(since.map(|it| it.elapsed()))
}
