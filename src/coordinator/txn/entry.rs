//! One transactional id within its coordinator: its record, and all that waits for it.

use std::collections::VecDeque;
use std::time::Duration;

use super::rules::Ending;
use super::{Ask, Effect};
use crate::base::budget::{Budget, Permit};
use crate::base::ids::Ticket;
use crate::base::time::{Moment, Now};
use crate::format::transaction::{Participant, State, Stored};

/// After this, a marker that failed is sent again. Its partition may be electing a leader.
const RETRY: Duration = Duration::from_millis(50);
/// After this, a completion is stored if nothing else was.
const PAUSE: Duration = Duration::from_secs(1);
const ID_BYTES: usize = 640;
const PARTICIPANT_BYTES: usize = 64;

pub struct Entry<W> {
    pub stored: Stored,
    /// The number of its last change, and of the coordinator's last that is durable for it.
    pub changes: u64,
    pub durable: u64,
    /// Each with the change that it waits for.
    pub held: VecDeque<(u64, Effect<W>)>,
    /// Writes or markers.
    pub in_flight: usize,
    /// It is decided as soon as no write is in flight.
    pub ending: Option<Ending>,
    /// The requests that wait for the transaction to be complete.
    pub waiting: VecDeque<(Ticket, Ask<W>)>,
    /// A marker has failed.
    pub is_stuck: bool,
    /// Its record still says that it is decided.
    pub is_outdated: bool,
    pub timer: Option<Moment>,
    /// As of the last [`Self::update_permit`].
    pub participant_bytes: usize,
    permit: Permit,
}

impl<W> Entry<W> {
    pub fn new(stored: Stored, budget: &Budget) -> Self {
        Self {
            stored,
            changes: 0,
            durable: 0,
            held: VecDeque::new(),
            in_flight: 0,
            ending: None,
            waiting: VecDeque::new(),
            is_stuck: false,
            is_outdated: false,
            timer: None,
            participant_bytes: 0,
            permit: budget.permit(),
        }
    }

    pub fn hold(&mut self, effect: Effect<W>) {
        self.held.push_back((self.changes, effect));
    }

    /// Tells every participant of the decision, if there is one.
    pub fn mark(&mut self, id: &str) {
        let Stored { state: State::Decided(verdict), writer, participants, number, .. } =
            &self.stored
        else {
            return;
        };
        self.in_flight += participants.len();
        let marks = participants
            .iter()
            .map(|it| Effect::Mark(id.into(), it.clone(), *writer, *verdict, *number));
        #[cfg(test)]
        if crate::base::planted::Bug::EarlyMarker.is_planted() {
            return self.held.extend(marks.map(|mark| (0, mark)));
        }
        self.held.extend(marks.map(|mark| (self.changes, mark)));
    }

    /// Brings its permit up to date.
    pub fn update_permit(&mut self, id: &str) {
        self.participant_bytes = self.stored.participants.iter().map(bytes_of).sum();
        self.permit.resize(bytes_of_id(id) + self.participant_bytes);
    }

    /// Whether it has no transaction, and nothing waits for it.
    pub fn is_idle(&self) -> bool {
        matches!(self.stored.state, State::Empty | State::Complete(_))
            && self.in_flight == 0
            && self.durable >= self.changes
            && self.ending.is_none()
            && !self.is_outdated
    }

    /// Only an open transaction has a timer while it waits for the disk, so no id is removed then.
    pub fn due(&self, now: Now) -> Option<Moment> {
        let is_busy = self.in_flight > 0 || self.durable < self.changes;
        if self.ending.is_some() || (is_busy && self.stored.state != State::Open) {
            return None;
        }
        let left = Duration::from_millis((self.stored.due_unix_ms() - now.unix_ms).max(0) as u64);
        let pause = if self.is_stuck { RETRY } else { PAUSE };
        let paused = self
            .timer
            .filter(|_| self.is_stuck)
            .map_or(now.moment + pause, |it| it.min(now.moment + pause));
        Some(if self.is_stuck || self.is_outdated { paused } else { now.moment + left })
    }
}

pub fn bytes_of_id(id: &str) -> usize {
    ID_BYTES + 3 * id.len()
}

pub fn bytes_of(participant: &Participant) -> usize {
    PARTICIPANT_BYTES + if let Participant::Group(name) = participant { name.len() } else { 0 }
}
