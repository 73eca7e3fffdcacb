//! A look-up equals a scan: it finds each record of its key that was read both before and after it, and
//! none that an earlier scan found gone.

use std::collections::{HashMap, HashSet};

use crate::facts::{Facts, NEVER, Partition};
use crate::places::{Place, Places};
use crate::{Event, Kind, Moment, Poll, Seen, Verdict};

pub fn check<'a>(facts: &Facts<'a>, places: &Places<'a>, verdict: &mut Verdict) {
    let readable = readable(facts);
    let mut by_key: HashMap<(&str, u32), Vec<&Place>> = HashMap::new();
    for place in places.shelves().flat_map(|shelf| shelf.values()) {
        by_key.entry((&place.record.topic, place.record.key)).or_default().push(place);
    }
    let mut last_scans: HashMap<Partition, (Moment, &Poll)> = HashMap::new();
    for (at, event) in facts.events() {
        if let Event::Scan(scan) = event {
            last_scans.insert((&scan.topic, scan.partition), (at, scan));
        }
        let Event::Lookup { since, topic, key, found } = event else { continue };
        verdict.count("records found by key", found.len());
        let mut shown = HashSet::new();
        for &(partition, seen @ Seen(offset, id, _)) in found {
            let Some(record) = facts.sent.get(&id).map(|sent| sent.record) else { continue };
            let was_gone = last_scans.get(&(topic, partition)).is_some_and(|&(scanned, scan)| {
                let has_it = scan.records.binary_search_by_key(&offset, |seen| seen.0).is_ok();
                scanned < *since && offset < scan.next && !has_it
            });
            let (kind, fault) = if !shown.insert((offset, id)) {
                (Kind::WrongLookup, "is found twice")
            } else if record.key != *key {
                (Kind::WrongLookup, "has another key")
            } else if !facts.may_count(record, at) {
                (Kind::AbortedRead, "has not been committed")
            } else if was_gone {
                (Kind::WrongLookup, "was gone before")
            } else {
                continue;
            };
            verdict.report(kind, at, format!("{seen:?} of {topic}/{partition} {fault}"));
        }
        for place in by_key.get(&(topic, *key)).into_iter().flatten() {
            let name = (place.offset, place.record.id);
            let was_there = readable.get(&name).is_some_and(|&(from, to)| from < *since && at < to);
            let is_excused = || {
                facts.topics[&**topic].is_replicated
                    && places.may_be_compacted(facts, place, at, false)
            };
            if was_there && !shown.contains(&name) && !is_excused() {
                verdict.report(Kind::WrongLookup, at, format!("{place} is not found"));
            }
        }
    }
}

/// From when to when polls prove that a record was there at an offset, and counted.
fn readable(facts: &Facts) -> HashMap<(i64, u64), (Moment, Moment)> {
    let mut spans = HashMap::new();
    for (at, event) in facts.events() {
        let (Event::Poll(poll) | Event::Scan(poll)) = event else { continue };
        for &Seen(offset, id, _) in &poll.records {
            let is_plain = facts.sent.get(&id).is_some_and(|it| it.record.transaction.is_none());
            if is_plain || poll.is_read_committed {
                let (from, to) = spans.entry((offset, id)).or_insert((NEVER, 0));
                (*from, *to) = (at.min(*from), poll.since.max(*to));
            }
        }
    }
    spans
}
