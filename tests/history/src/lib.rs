//! Judges what a broker's clients saw against what the broker promises.
//!
//! It knows nothing of keelmq's code: it takes a list of [`Event`]s, whether a simulation or real clients
//! wrote them, and reports only what no correct broker could have shown, whatever became of the requests
//! that got no reply.

mod bookmarks;
mod ends;
mod event;
mod facts;
mod lookups;
mod places;
mod polls;
mod progress;
mod queues;
mod restores;
mod starts;
#[cfg(test)]
mod tests;
mod verdict;

pub use event::{
    Acks, Answer, Bookmark, Delivery, Drain, Event, Loss, Moment, Poll, Queue, Record, Seen, Topic,
};
pub use verdict::{Anomaly, Kind, Verdict};

use facts::Facts;
use places::Places;

pub fn check(history: &[Event]) -> Verdict {
    let mut verdict = Verdict::default();
    let facts = Facts::gather(history, &mut verdict);
    if !verdict.is_clean() {
        return verdict;
    }
    let places = Places::gather(&facts, &mut verdict);
    polls::check(&facts, &places, &mut verdict);
    starts::check(&facts, &places, &mut verdict);
    ends::check(&facts, &mut verdict);
    lookups::check(&facts, &places, &mut verdict);
    bookmarks::check(&facts, &mut verdict);
    queues::check(&facts, &mut verdict);
    restores::check(&facts, &places, &mut verdict);
    progress::check(&facts, &mut verdict);
    verdict.anomalies.sort_by_key(|anomaly| anomaly.moment);
    verdict
}
