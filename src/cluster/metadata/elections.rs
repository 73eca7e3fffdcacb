//! Holds back the answer to a command that has made logs, until they have elected their first leaders.
//!
//! Some clients go straight to a new partition's leader, and do not try again if that refuses.

use std::time::Duration;

use crate::base::ids::{Ticket, TopicId};
use crate::base::time::Moment;
use crate::mail::{Outcome, Turn};
use crate::meta::Catalog;

const PATIENCE: Duration = Duration::from_secs(1);
/// Other shards learn of the leaders too, and do not wake this one.
const RECHECK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct HeldAnswers {
    /// Each with the moment at which it goes out anyway.
    held: Vec<(Ticket, TopicId, Outcome, Moment)>,
    check_at: Moment,
}

impl HeldAnswers {
    pub fn answer(&mut self, ticket: Ticket, outcome: Outcome, turn: &mut Turn) {
        match &outcome {
            Outcome::Meta(Ok(summary)) if awaits_leader(turn.catalog, summary.id) => {
                self.held.push((ticket, summary.id, outcome, turn.now.moment + PATIENCE))
            }
            _ => turn.answer(ticket, outcome),
        }
    }

    pub fn poll(&mut self, turn: &mut Turn) {
        let (catalog, now) = (turn.catalog, turn.now.moment);
        if self.deadline().is_some_and(|it| it <= now) {
            let due = self.held.extract_if(.., |it| it.3 <= now || !awaits_leader(catalog, it.1));
            due.for_each(|(ticket, _, outcome, _)| turn.answer(ticket, outcome));
            self.check_at = now + RECHECK;
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        (!self.held.is_empty()).then_some(self.check_at)
    }
}

fn awaits_leader(catalog: &Catalog, topic: TopicId) -> bool {
    catalog.with_id(topic).is_some_and(|topic| {
        (0..topic.stored.logs.len()).any(|group| catalog.leader_of_group(topic, group).epoch.0 == 0)
    })
}
