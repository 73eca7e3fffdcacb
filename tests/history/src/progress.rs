//! The broker stays within its budgets, and gets going once the faults stop. A history that ends before
//! every partition has been written and scanned proves nothing, so it does not pass.

use std::collections::HashSet;

use crate::facts::{Facts, NEVER};
use crate::{Event, Kind, Verdict};

pub fn check(facts: &Facts, verdict: &mut Verdict) {
    let mut calm = NEVER;
    let (mut written, mut scanned) = (HashSet::new(), HashSet::new());
    let mut drained = HashSet::new();
    for (at, event) in facts.events() {
        match event {
            Event::Calm => calm = calm.min(at),
            Event::Ack { id, .. } if facts.sent[id].at > calm => {
                let record = facts.sent[id].record;
                written.insert((&*record.topic, record.partition));
            }
            Event::Scan(scan) if written.contains(&(&*scan.topic, scan.partition)) => {
                scanned.insert((&*scan.topic, scan.partition));
            }
            Event::Drained { group, .. } if at > calm => _ = drained.insert(&**group),
            Event::Usage { what, used, limit } if used > limit => {
                verdict.report(Kind::OverBudget, at, format!("{what}: {used} of {limit}"));
            }
            Event::Failure { what } => verdict.report(Kind::Failure, at, what.clone()),
            _ => {}
        }
    }
    let end = facts.history.len();
    if calm == NEVER {
        return verdict.report(Kind::NoProgress, end, "the faults never stop".into());
    }
    for group in facts.queues.keys().filter(|it| !drained.contains(*it)) {
        verdict.report(Kind::NoProgress, end, format!("{group} was not worked off"));
    }
    for (&name, topic) in facts.topics.iter().filter(|(name, _)| !facts.is_deleted(name, end)) {
        for partition in (0..topic.partitions).filter(|&it| !scanned.contains(&(name, it))) {
            let what = format!("{name}/{partition} was not written and scanned after the faults");
            verdict.report(Kind::NoProgress, end, what);
        }
    }
}
