//! A restore is one consistent history: each partition up to some offset, each transaction whole or not at all, and
//! everything that was acknowledged early enough.

use std::collections::{HashMap, HashSet};

use crate::facts::{Facts, NEVER, Partition};
use crate::places::{Place, Places, source};
use crate::{Event, Kind, Moment, Poll, Verdict};

pub fn check<'a>(facts: &Facts<'a>, places: &Places<'a>, verdict: &mut Verdict) {
    let mut starts: HashMap<Partition, i64> = HashMap::new();
    for (at, event) in facts.events() {
        match event {
            Event::Start { topic, partition, offset, .. }
            | Event::Trim { topic, partition, before: offset } => {
                let start = starts.entry((topic, *partition)).or_default();
                *start = (*start).max(*offset);
            }
            Event::Restored { since, scans, .. } => {
                let seen = scans.iter().flat_map(|it| &it.records);
                let transactions =
                    seen.filter_map(|it| facts.sent.get(&it.1)?.record.transaction).collect();
                let restore = Restore { facts, places, at, since: *since, transactions };
                for scan in scans {
                    verdict.count("records restored", scan.records.len());
                    restore.check_shown(scan, verdict);
                    let start = starts.get(&(&*scan.topic, scan.partition)).copied().unwrap_or(0);
                    // Retention goes on after a restore, and what it took before one need not come back.
                    let topic = facts.topics[&*scan.topic];
                    let expires = topic.retention_ms.is_some() || topic.retention_bytes.is_some();
                    // A trim after the restore point may have taken effect.
                    let first = scan.records.first().map_or(scan.next, |it| it.0);
                    restore.check_complete(
                        scan,
                        if expires { start.max(scan.from) } else { start.min(first) },
                        verdict,
                    );
                }
            }
            _ => {}
        }
    }
}

struct Restore<'r, 'a> {
    facts: &'r Facts<'a>,
    places: &'r Places<'a>,
    at: Moment,
    since: Moment,
    /// Those of which it has any record.
    transactions: HashSet<u64>,
}

impl<'a> Restore<'_, 'a> {
    fn check_shown(&self, scan: &'a Poll, verdict: &mut Verdict) {
        let mut report = |kind, what: String| {
            verdict.report(
                kind,
                self.at,
                format!("restored {}/{}: {what}", scan.topic, scan.partition),
            )
        };
        if !scan.records.is_sorted_by(|a, b| a.0 < b.0) {
            report(Kind::Disorder, "its offsets go back".into());
        }
        for seen in &scan.records {
            match source(self.facts, self.at, (&scan.topic, scan.partition), seen) {
                Err(why) => report(Kind::Invented, format!("{seen:?} {why}")),
                Ok(sent) if !self.facts.may_count(sent.record, self.at) => {
                    report(Kind::AbortedRead, format!("{:?}", sent.record))
                }
                Ok(_) => {
                    let mut rivals =
                        self.places.between((&scan.topic, scan.partition), seen.0, seen.0 + 1);
                    if let Some(rival) =
                        rivals.find(|it| it.record.id != seen.1 && it.until == NEVER)
                    {
                        report(Kind::Conflict, format!("{seen:?}, and {rival}"));
                    }
                }
            }
        }
    }

    fn check_complete(&self, scan: &'a Poll, start: i64, verdict: &mut Verdict) {
        let (partition, last) =
            ((&*scan.topic, scan.partition), scan.records.last().map_or(-1, |it| it.0));
        let is_shown =
            |place: &Place| scan.records.binary_search_by_key(&place.offset, |it| it.0).is_ok();
        let all = || self.places.between(partition, start, i64::MAX);
        // A tombstone may have gone with what it deleted.
        let is_replaced = |place: &Place| {
            let has_key = |it: &crate::Seen| {
                it.0 > place.offset
                    && self
                        .facts
                        .sent
                        .get(&it.1)
                        .is_some_and(|it| it.record.key == place.record.key)
            };
            self.facts.topics[&*scan.topic].is_compacted
                && (place.record.is_tombstone
                    || scan.records.iter().any(has_key)
                    || self.places.may_be_deleted(place))
        };
        for place in all().filter(|it| it.until == NEVER && !is_shown(it)) {
            let kind = match place.record.transaction {
                Some(number) if self.transactions.contains(&number) => Some(Kind::Torn),
                Some(number) => (self.facts.transaction(number).said_committed < self.since)
                    .then_some(Kind::Lost),
                None => (place.known < self.since || place.offset < last).then_some(Kind::Lost),
            };
            if let Some(kind) = kind.filter(|_| !is_replaced(place)) {
                verdict.report(kind, self.at, format!("{place} is not restored"));
            }
        }
    }
}
