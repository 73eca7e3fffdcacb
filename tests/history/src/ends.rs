//! A partition ends after every record that was durably acknowledged before the question.

use std::collections::HashMap;

use crate::facts::{Facts, Partition};
use crate::{Event, Kind, Loss, Moment, Verdict};

pub fn check(facts: &Facts, verdict: &mut Verdict) {
    // Each new highest offset, and when it was acknowledged.
    let mut highest: HashMap<Partition, Vec<(Moment, i64)>> = HashMap::new();
    for (at, event) in facts.events() {
        match *event {
            Event::Ack { id, offset } => {
                let record = facts.sent[&id].record;
                let acks = highest.entry((&record.topic, record.partition)).or_default();
                if facts.cover_of_ack(record) == Loss::Unsynced
                    && acks.last().is_none_or(|it| it.1 < offset)
                {
                    acks.push((at, offset));
                }
            }
            Event::End { since, ref topic, partition, offset } if !facts.is_deleted(topic, at) => {
                let acks = highest.entry((topic, partition)).or_default();
                if let Some((_, acked)) =
                    acks.iter().rfind(|it| it.0 < since).filter(|it| offset <= it.1)
                {
                    let what = format!("{topic}/{partition} ends at {offset}, and has {acked}");
                    verdict.report(Kind::StaleEnd, at, what);
                }
            }
            _ => {}
        }
    }
}
