//! Spaces out the journal's commits where too many are answered with stalls.
//!
//! A cloud volume stalls when its budget of operations is spent, and some hosts pause a virtual machine
//! that never lets its cores sleep. Fewer and larger commits avoid both. Anywhere else they only add
//! latency, so the [`interval`] between commits is zero until stalls show that it should not be.
//!
//! A commit waits only while appends arrive without waiting for each other's acknowledgements. So a lone
//! producer, who would have nobody to share the commit with, never waits for a timer.
//!
//! A slow commit does not count as a stall if it overlaps the shard's own bulk writes, checkpoint
//! or long turn.

mod interval;

use std::mem::take;
use std::time::Duration;

use self::interval::{Interval, Sample};
use crate::base::time::Moment;

/// A commit has stalled if it took this many times the usual, and at least this long.
const STALL_FACTOR: u32 = 3;
const MIN_STALL: Duration = Duration::from_millis(2);
/// A longer one is an outage, such as a frozen process, and no budget that fewer commits would keep to.
const MAX_STALL: Duration = Duration::from_millis(250);

/// The appends of one commit.
#[derive(Clone, Copy, Default)]
struct Round {
    appends: u64,
    bytes: usize,
    /// When the commit could have started, had nothing stalled.
    due: Moment,
    /// One of them arrived while an earlier append was waiting.
    overlaps: bool,
}

pub struct Pacer {
    interval: Interval,
    /// Nothing waits once this much has gathered, so pacing does not limit the bandwidth.
    full_bytes: usize,
    gathering: Round,
    in_flight: Option<Round>,
    last_start: Moment,
    last_overlapped: bool,
    /// The shard has had a long turn since the last commit ended.
    had_long_turn: bool,
    /// About the median time of a commit.
    usual: Option<Duration>,
}

impl Pacer {
    pub fn new(full_bytes: usize) -> Self {
        Self {
            interval: Interval::new(),
            full_bytes,
            gathering: Round::default(),
            in_flight: None,
            last_start: Moment::default(),
            last_overlapped: false,
            had_long_turn: false,
            usual: None,
        }
    }

    /// The least time between the starts of two commits.
    pub fn interval(&self) -> Duration {
        self.interval.get()
    }

    /// Notes an append that waits for the journal.
    pub fn note_append(&mut self, bytes: usize, now: Moment) {
        let round = &mut self.gathering;
        if round.appends == 0 {
            round.due = now;
        }
        round.overlaps |= round.due < now || self.in_flight.is_some_and(|it| it.appends > 0);
        round.appends += 1;
        round.bytes += bytes;
    }

    /// A commit that waits for the shard's own turn has not stalled, and pacing would only add to the wait.
    #[inline]
    pub fn note_turn(&mut self, took: Duration) {
        self.had_long_turn |= took >= MIN_STALL;
    }

    pub fn has_appends(&self) -> bool {
        self.gathering.appends > 0
    }

    /// The appends that it was told of have gone to their own segments after all.
    pub fn forget_appends(&mut self) {
        self.gathering = Round::default();
    }

    /// The time before which the next commit must not start, if it is paced.
    pub fn next_start(&self) -> Option<Moment> {
        let Round { appends, bytes, overlaps, .. } = self.gathering;
        let can_gather =
            appends > 0 && bytes < self.full_bytes && (overlaps || self.last_overlapped);
        (can_gather && !self.interval().is_zero()).then_some(self.last_start + self.interval())
    }

    /// Returns the mean size of the appends in the commit, if it has any.
    pub fn on_started(&mut self, now: Moment) -> Option<usize> {
        let paced_until = self.next_start().unwrap_or_default();
        let round = take(&mut self.gathering);
        self.in_flight = Some(Round { due: round.due.max(paced_until), ..round });
        (self.last_start, self.last_overlapped) = (now, round.overlaps);
        round.bytes.checked_div(round.appends as usize)
    }

    /// `shared_disk` says that the commit may have waited for this shard's own bulk or background work.
    pub fn on_synced(&mut self, shared_disk: bool, now: Moment) {
        self.gathering.due = now;
        let is_excused = take(&mut self.had_long_turn) || shared_disk;
        let Some(round) = self.in_flight.take().filter(|round| round.appends > 0) else { return };
        let took = now - round.due;
        let usual = *self.usual.get_or_insert(took);
        let change = usual / 32 + Duration::from_micros(1);
        self.usual = Some(if took > usual { usual + change } else { usual.saturating_sub(change) });
        let has_stalled = ((STALL_FACTOR * usual).max(MIN_STALL)..MAX_STALL).contains(&took);
        let stall = (has_stalled && !is_excused).then(|| took - usual);
        let sample = Sample { due: round.due, synced: now, appends: round.appends, stall };
        self.interval.observe(sample, usual);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over 5,000 commits, of which every twentieth takes `late_ms`.
    fn longest_interval(late_ms: u64, is_late_for_a_turn: bool) -> Duration {
        let (mut pacer, mut now, mut longest) =
            (Pacer::new(1 << 20), Moment::default(), Duration::ZERO);
        for commit in 0..5000 {
            let took = Duration::from_micros(if commit % 20 == 19 { 1000 * late_ms } else { 500 });
            pacer.note_append(100, now);
            pacer.on_started(now);
            pacer.note_turn(if is_late_for_a_turn { took } else { Duration::ZERO });
            now = now + took;
            pacer.on_synced(false, now);
            longest = longest.max(pacer.interval());
        }
        longest
    }

    #[test]
    fn the_shards_own_long_turns_are_no_reason_to_pace() {
        assert!(longest_interval(30, true).is_zero() && !longest_interval(30, false).is_zero());
    }

    #[test]
    fn an_outage_is_no_reason_to_pace() {
        assert!(longest_interval(500, false).is_zero());
    }
}
