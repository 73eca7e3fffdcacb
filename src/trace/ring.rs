//! Keeps events of one kind in bounded memory: the latest closely, and of older ones the longest of each second.
//! When those become too many, the shortest in their older half goes.

use std::collections::VecDeque;

use super::event::{Event, What};
use super::{FLOOR, micros};
use crate::base::time::Moment;

/// Of the events that end within one of these, a ring keeps the longest few.
const SLOT_US: i64 = 10_000;
const EVENTS_PER_SLOT: usize = 4;
const SECOND_US: i64 = 1_000_000;
/// From this age on, an event makes room however long it was.
const MAX_AGE_US: i64 = 6 * 3600 * SECOND_US;
/// About what an event takes with its names.
const EVENT_BYTES: usize = 256;

/// It holds up to `N` recent events, and as many older ones.
#[derive(Default)]
pub struct Ring<const N: usize = 64> {
    recent: VecDeque<Event>,
    older: VecDeque<Event>,
}

impl<const N: usize> Ring<N> {
    /// Notes something that has lasted from `start` until now, unless that was short.
    #[inline]
    pub fn note(&mut self, start: Moment, now: Moment, what: impl FnOnce() -> What) {
        if now - start >= FLOOR {
            self.offer(start, now, 1, |_| true, what);
        }
    }

    /// An event that `is_alike`, and that has ended in the same slot, is merged with this one.
    pub fn offer(
        &mut self,
        start: Moment,
        now: Moment,
        count: u32,
        is_alike: impl Fn(&What) -> bool,
        what: impl FnOnce() -> What,
    ) {
        let (length_us, slot) = (micros(now - start), now.micros() / SLOT_US);
        let event = |count| Event { count, ..Event::new(start, now, what()) };
        let is_in_slot = |it: &&mut Event| (it.end_us() + 1) / SLOT_US >= slot;
        let (mut rivals, mut shortest) = (0, None::<&mut Event>);
        for kept in self.recent.iter_mut().rev().take_while(is_in_slot) {
            if is_alike(&kept.what) {
                kept.count = kept.count.saturating_add(count);
                if kept.length_us < length_us {
                    *kept = event(kept.count);
                }
                return;
            }
            rivals += 1;
            shortest = shortest.filter(|it| it.length_us <= kept.length_us).or(Some(kept));
        }
        match shortest.filter(|_| rivals >= EVENTS_PER_SLOT) {
            Some(kept) if kept.length_us < length_us => *kept = event(count),
            Some(_) => {}
            None => self.push(event(count)),
        }
    }

    pub fn push(&mut self, event: Event) {
        if self.recent.len() == N
            && let Some(oldest) = self.recent.pop_front()
        {
            self.age(oldest);
        }
        self.recent.push_back(event);
    }

    fn age(&mut self, mut event: Event) {
        match self.older.back_mut() {
            Some(kept) if kept.end_us() / SECOND_US == event.end_us() / SECOND_US => {
                if kept.length_us < event.length_us {
                    std::mem::swap(kept, &mut event);
                }
                if event.overlap_us(&(kept.start_us..kept.end_us())) > 0 {
                    kept.count = kept.count.saturating_add(event.count);
                }
            }
            _ => {
                if self.older.len() == N {
                    // Otherwise a steady run of short events would push out a long one within minutes.
                    let is_fresh = |it: &Event| event.end_us() - it.end_us() < MAX_AGE_US;
                    let first_half = self.older.iter().enumerate().take(N / 2);
                    let least = first_half.min_by_key(|(_, it)| (is_fresh(it), it.length_us));
                    self.older.remove(least.map_or(0, |it| it.0));
                }
                self.older.push_back(event);
            }
        }
    }

    pub fn recent_mut(&mut self, start: Moment) -> Option<&mut Event> {
        self.recent.iter_mut().rfind(|it| it.start_us == start.micros())
    }

    /// Copies those that have ended at `since_us` or later.
    pub fn copy_to(&self, since_us: i64, out: &mut Vec<Event>) {
        out.extend(
            self.older.iter().chain(&self.recent).filter(|it| it.end_us() >= since_us).cloned(),
        );
    }

    pub fn memory_bytes(&self) -> usize {
        (self.recent.len() + self.older.len()) * EVENT_BYTES
    }
}

/// The times during which something has gone on, such as a checkpoint.
pub struct Episodes {
    what: What,
    since: Option<Moment>,
    ended: Ring<32>,
}

impl Episodes {
    pub fn new(what: What) -> Self {
        Self { what, since: None, ended: Ring::default() }
    }

    #[inline]
    pub fn follow(&mut self, is_going_on: bool, now: Moment) {
        if is_going_on {
            self.since.get_or_insert(now);
        } else if let Some(since) = self.since.take() {
            self.ended.note(since, now, || self.what.clone());
        }
    }

    /// One that is still going on counts as if it ended `now`.
    pub fn copy_to(&self, since_us: i64, now: Moment, out: &mut Vec<Event>) {
        self.ended.copy_to(since_us, out);
        out.extend(self.since.map(|start| Event::new(start, now, self.what.clone())));
    }

    pub fn memory_bytes(&self) -> usize {
        self.ended.memory_bytes()
    }
}
