//! Finds the interval between commits by experiment. It starts at zero.
//!
//! - While stalls delay more than one append in a hundred, which is when they set the p99, it *rises*.
//! - A rise that costs throughput is taken back. So are a few that have not made the stalls rarer, since
//!   those have another cause. No new attempt follows for many times as long as that one took.
//! - When the stalls end, they may have ended by themselves. So the old interval is tried once more, and
//!   the new one is kept only if they come *back*.
//! - After a calm time it *falls*, and more cautiously each time that brings the stalls back.

use std::time::Duration;

use crate::base::time::Moment;

/// Fewer stalls may be chance.
const MIN_STALLS: u32 = 3;
const MAX_DELAYED_SHARE: f64 = 0.01;
/// A stall that pauses the clients too hides how many appends it delays, so its time counts as well.
const MAX_STALLED_SHARE: f64 = 0.03;
/// No interval is longer than this, or than one part in so many of the stalls that it is to avoid.
const MAX_INTERVAL: Duration = Duration::from_millis(25);
const MIN_GAIN: u32 = 3;
const STEP: f64 = 1.25;
/// An attempt ends after this many rises in a row that have not made the stalls rarer, or this many in all.
const MAX_VAIN_RISES: u32 = 4;
const MAX_RISES: u32 = 12;
/// The stalls are rarer at this share of the time that they took before, and as good as ended at the second.
const IMPROVEMENT: f64 = 0.7;
const SUCCESS: f64 = 0.33;
/// Producers who wait for their acknowledgements must keep this much of their rate.
const MIN_RATE_SHARE: f64 = 0.85;
/// The stalls have ended, or have not come back, after this many of their usual gaps.
const GAPS_TO_END: u32 = 3;
/// A vain attempt takes no more than one part in this many of all time.
const BACKOFF_FACTOR: u32 = 30;
const MAX_BACKOFF: Duration = Duration::from_secs(3600);
/// How long it must be calm before the interval falls.
const FIRST_PATIENCE: Duration = Duration::from_secs(8);
const MIN_PATIENCE: Duration = Duration::from_secs(2);
const MAX_PATIENCE: Duration = Duration::from_secs(64);

/// One commit that has been synced.
pub struct Sample {
    pub due: Moment,
    pub synced: Moment,
    pub appends: u64,
    /// How much longer than usual it took, if that is a stall.
    pub stall: Option<Duration>,
}

/// What has been seen since the interval was last chosen.
#[derive(Clone, Copy, Debug, Default)]
struct Evidence {
    /// Without the times in which no commit was due for long.
    elapsed: Duration,
    commits: u32,
    appends: u64,
    stalls: u32,
    stalled: Duration,
    delayed_appends: u64,
}

impl Evidence {
    fn is_calm(&self) -> bool {
        self.delayed_appends as f64 <= MAX_DELAYED_SHARE * self.appends as f64
            && self.stalled_share() <= MAX_STALLED_SHARE
    }

    fn stalled_share(&self) -> f64 {
        self.stalled.div_duration_f64(self.elapsed)
    }

    fn rate(&self) -> f64 {
        self.appends as f64 / self.elapsed.as_secs_f64()
    }

    fn stall_gap(&self) -> Duration {
        self.elapsed / self.stalls
    }
}

/// A run of rises. It lasts until the interval has been calm for long enough to fall.
#[derive(Clone, Copy, Debug)]
struct Attempt {
    began: Moment,
    /// The interval before it, and how that went.
    from: Duration,
    before: Evidence,
    rises: u32,
    vain_rises: u32,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Rising,
    /// The old interval is in force, to see whether the stalls come back.
    Checking {
        found: Duration,
    },
    Confirmed,
}

pub struct Interval {
    current: Duration,
    evidence: Evidence,
    last_synced: Moment,
    last_stalled: bool,
    attempt: Option<Attempt>,
    no_attempt_before: Moment,
    patience: Duration,
    /// Set if the last change was a fall.
    fallen_from: Option<Duration>,
}

impl Interval {
    pub fn new() -> Self {
        Self {
            current: Duration::ZERO,
            evidence: Evidence::default(),
            last_synced: Moment::default(),
            last_stalled: false,
            attempt: None,
            no_attempt_before: Moment::default(),
            patience: FIRST_PATIENCE,
            fallen_from: None,
        }
    }

    pub fn get(&self) -> Duration {
        self.current
    }

    /// `usual` is the time that a commit takes.
    pub fn observe(&mut self, sample: Sample, usual: Duration) {
        let evidence = &mut self.evidence;
        let gap = sample.due - std::mem::replace(&mut self.last_synced, sample.synced);
        evidence.elapsed += gap.min(MAX_INTERVAL) + (sample.synced - sample.due);
        evidence.commits += 1;
        evidence.appends += sample.appends;
        // The appends that were due during a stall are in the commit after it.
        if std::mem::replace(&mut self.last_stalled, sample.stall.is_some()) || self.last_stalled {
            evidence.delayed_appends += sample.appends;
        }
        if let Some(stall) = sample.stall {
            evidence.stalls += 1;
            evidence.stalled += stall;
        } else if let Some(next) = self.decide(usual, sample.synced) {
            (self.current, self.evidence) = (next, Evidence::default());
        }
    }

    /// The next interval, if there is enough evidence to choose one.
    fn decide(&mut self, usual: Duration, now: Moment) -> Option<Duration> {
        let evidence = self.evidence;
        if let Some(attempt) = &mut self.attempt {
            let has_ended =
                evidence.elapsed >= (GAPS_TO_END * attempt.before.stall_gap()).min(self.patience);
            match attempt.stage {
                Stage::Checking { found } if evidence.stalls > 0 => {
                    (attempt.stage, attempt.vain_rises) = (Stage::Confirmed, 0);
                    return Some(found);
                }
                Stage::Checking { .. } => return has_ended.then(|| self.give_up(now)),
                Stage::Rising
                    if has_ended && evidence.rate() < MIN_RATE_SHARE * attempt.before.rate() =>
                {
                    return Some(self.give_up(now));
                }
                Stage::Rising
                    if has_ended
                        && (evidence.is_calm()
                            || evidence.stalled_share()
                                < SUCCESS * attempt.before.stalled_share()) =>
                {
                    attempt.stage = Stage::Checking { found: self.current };
                    return Some(attempt.from);
                }
                Stage::Rising | Stage::Confirmed => {}
            }
        }
        match evidence.is_calm() {
            true => (evidence.elapsed >= self.patience).then(|| self.fall(usual)),
            false => (evidence.stalls >= MIN_STALLS).then(|| self.rise(now)),
        }
    }

    fn rise(&mut self, now: Moment) -> Duration {
        let (evidence, from) = (self.evidence, self.current);
        // Where the disk has a budget, the commits that it has let through are that budget.
        let next = (evidence.elapsed / evidence.commits).max(from).mul_f64(STEP);
        let can_pay = next <= MAX_INTERVAL.min(evidence.stalled / evidence.stalls / MIN_GAIN);
        if let Some(before) = self.fallen_from.take() {
            self.patience = (4 * self.patience).min(MAX_PATIENCE);
            return before;
        } else if now < self.no_attempt_before || (!can_pay && self.attempt.is_none()) {
            return from;
        }
        let new = Attempt {
            began: now,
            from,
            before: evidence,
            rises: 0,
            vain_rises: 0,
            stage: Stage::Rising,
        };
        let attempt = self.attempt.get_or_insert(new);
        // What has been confirmed must go on doing as well, or that was chance.
        let is_confirmed = attempt.stage == Stage::Confirmed;
        let bar = if is_confirmed { SUCCESS } else { IMPROVEMENT };
        let has_improved = evidence.stalled_share() < bar * attempt.before.stalled_share();
        attempt.vain_rises = if has_improved { 0 } else { attempt.vain_rises + 1 };
        if attempt.vain_rises > MAX_VAIN_RISES || (attempt.rises >= MAX_RISES && !is_confirmed) {
            return self.give_up(now);
        } else if attempt.rises >= MAX_RISES {
            return from;
        }
        attempt.rises += 1;
        if can_pay { next } else { from }
    }

    /// Ends the attempt, and returns the interval before it.
    fn give_up(&mut self, now: Moment) -> Duration {
        let Some(attempt) = self.attempt.take() else { return self.current };
        // Stalls that have ended by themselves say nothing against the next attempt.
        if !matches!(attempt.stage, Stage::Checking { .. }) {
            self.no_attempt_before =
                now + (BACKOFF_FACTOR * (now - attempt.began)).min(MAX_BACKOFF);
        }
        attempt.from
    }

    fn fall(&mut self, usual: Duration) -> Duration {
        if self.fallen_from.is_some() {
            self.patience = (self.patience / 2).max(MIN_PATIENCE);
        }
        (self.attempt, self.fallen_from) = (None, Some(self.current).filter(|it| !it.is_zero()));
        Some(self.current.div_f64(STEP)).filter(|&next| next > usual).unwrap_or_default()
    }
}
