//! A poll shows, in order, every record that lies where it passed, and only those that its reader may see.

use std::collections::{HashMap, HashSet};

use crate::facts::{Facts, NEVER, Partition};
use crate::places::{Place, Places};
use crate::{Event, Kind, Moment, Poll, Seen, Verdict};

pub fn check<'a>(facts: &Facts<'a>, places: &Places<'a>, verdict: &mut Verdict) {
    let mut judge = Judge {
        facts,
        places,
        verdict,
        with_markers: HashSet::new(),
        starts: HashMap::new(),
        missing: HashSet::new(),
        excused: HashSet::new(),
    };
    facts.events().for_each(|(_, event)| judge.survey(event));
    for (at, event) in facts.events() {
        let (Event::Poll(poll) | Event::Scan(poll)) = event else { continue };
        judge.verdict.count("records read", poll.records.len());
        judge.check_isolation(at, poll);
        if judge.is_in_order(at, poll) && !facts.is_deleted(&poll.topic, at) {
            judge.check_complete(at, poll, matches!(event, Event::Scan(_)));
        }
    }
    let excused = judge.excused.len();
    verdict.count("records lost to a crash that their level does not cover", excused);
}

struct Judge<'j, 'a> {
    facts: &'j Facts<'a>,
    places: &'j Places<'a>,
    verdict: &'j mut Verdict,
    with_markers: HashSet<Partition<'a>>,
    /// The furthest start of each partition. Whether it may lie there is judged elsewhere.
    starts: HashMap<Partition<'a>, i64>,
    missing: HashSet<u64>,
    excused: HashSet<u64>,
}

impl<'a> Judge<'_, 'a> {
    fn survey(&mut self, event: &'a Event) {
        match event {
            Event::Send(record) if record.transaction.is_some() => {
                self.with_markers.insert((&record.topic, record.partition));
            }
            Event::Start { topic, partition, offset, .. }
            | Event::Trim { topic, partition, before: offset } => {
                let start = self.starts.entry((topic, *partition)).or_default();
                *start = (*start).max(*offset);
            }
            _ => {}
        }
    }

    fn check_isolation(&mut self, at: Moment, poll: &Poll) {
        let sent = poll.records.iter().filter_map(|seen| self.facts.sent.get(&seen.1));
        for record in sent.map(|sent| sent.record) {
            if poll.is_read_committed && !self.facts.may_count(record, at) {
                self.verdict.report(Kind::AbortedRead, at, format!("{record:?}"));
            }
        }
    }

    fn is_in_order(&mut self, at: Moment, poll: &Poll) -> bool {
        let topic = self.facts.topics[&*poll.topic];
        let has_markers = self.with_markers.contains(&(&*poll.topic, poll.partition));
        let is_dense = !(topic.is_async || topic.is_compacted || has_markers);
        let mut position = poll.from;
        for offset in poll.records.iter().map(|seen| seen.0).chain([poll.next]) {
            if offset < position || (is_dense && offset > position) {
                let what = format!("{}/{}: {offset} for {position}", poll.topic, poll.partition);
                self.verdict.report(Kind::Disorder, at, what);
                return offset > position;
            }
            position = offset + 1;
        }
        true
    }

    fn check_complete(&mut self, at: Moment, poll: &'a Poll, is_scan: bool) {
        let partition = (&*poll.topic, poll.partition);
        let start = self.starts.get(&partition).copied().unwrap_or(0);
        let (from, to) =
            if is_scan { (poll.from.min(start), i64::MAX) } else { (poll.from, poll.next) };
        let last_shown = if is_scan { self.last_of_each_key(poll) } else { HashMap::new() };
        for place in self.places.between(partition, from, to) {
            let record = place.record;
            let shown =
                poll.records.binary_search_by_key(&place.offset, |&Seen(offset, ..)| offset);
            if shown.is_ok_and(|index| poll.records[index].1 == record.id) {
                // It is there.
            } else if place.offset >= poll.next && place.known >= poll.since {
                // It came later.
            } else if place.until < at {
                self.excused.insert(record.id);
            } else if poll.is_read_committed && !self.facts.counts(record) {
                // It was aborted, for all that anyone knows.
            } else if !self.places.may_be_compacted(self.facts, place, at, is_scan) {
                self.report_missing(at, place, "is missing");
            } else if record.is_tombstone
                && self.facts.counts(record)
                && last_shown.get(&record.key).is_some_and(|&last| last < place.offset)
            {
                self.report_missing(at, place, "is missing, and what it deleted is back");
            }
        }
    }

    fn last_of_each_key(&self, poll: &Poll) -> HashMap<u32, i64> {
        let keyed = |&Seen(offset, id, _): &Seen| {
            let record = self.facts.sent.get(&id)?.record;
            self.facts.counts(record).then_some((record.key, offset))
        };
        poll.records.iter().filter_map(keyed).collect()
    }

    fn report_missing(&mut self, at: Moment, place: &Place, what: &str) {
        let transaction = place.record.transaction.map(|number| self.facts.transaction(number));
        let was_promised =
            transaction.is_none_or(|it| !it.is_committed() || it.said_committed != NEVER);
        if self.missing.insert(place.record.id) {
            let kind = if was_promised { Kind::Lost } else { Kind::Torn };
            self.verdict.report(kind, at, format!("{place} {what}"));
        }
    }
}
