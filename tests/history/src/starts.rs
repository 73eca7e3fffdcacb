//! A partition's start never goes back, and passes only what DeleteRecords or retention lets go.

use std::collections::HashMap;

use crate::facts::{Facts, Partition};
use crate::places::Places;
use crate::{Event, Kind, Moment, Verdict};

#[derive(Default)]
struct Course {
    /// Each advance of the start, and when it was known.
    starts: Vec<(Moment, i64)>,
    trimmed: i64,
    sent_bytes: u64,
    passed_bytes: u64,
}

pub fn check<'a>(facts: &Facts<'a>, places: &Places<'a>, verdict: &mut Verdict) {
    let mut courses: HashMap<Partition, Course> = HashMap::new();
    for (at, event) in facts.events() {
        match *event {
            Event::Send(ref record) => {
                let course = courses.entry((&record.topic, record.partition)).or_default();
                course.sent_bytes += record.bytes;
            }
            Event::Trim { ref topic, partition, before } => {
                let course = courses.entry((topic, partition)).or_default();
                course.trimmed = course.trimmed.max(before);
            }
            Event::Start { since, ref topic, partition, offset, unix_ms }
                if !facts.is_deleted(topic, at) =>
            {
                let course = courses.entry((topic, partition)).or_default();
                let before = course.start_before(since);
                if offset < before {
                    let what = format!("{topic}/{partition} starts at {offset}, after {before}");
                    verdict.report(Kind::StartWentBack, at, what);
                }
                let (settings, judged) = (facts.topics[&**topic], course.start_before(at));
                let passed = places.between((topic, partition), judged, offset);
                for place in passed.filter(|place| place.until > at && place.sent < at) {
                    course.passed_bytes += place.record.bytes;
                    let age_ms = unix_ms - place.record.unix_ms;
                    let bytes_after = course.sent_bytes.saturating_sub(course.passed_bytes);
                    let may_go = place.offset < course.trimmed
                        || settings.retention_ms.is_some_and(|limit| age_ms >= limit)
                        || settings.retention_bytes.is_some_and(|limit| bytes_after >= limit)
                        || places.may_be_compacted(facts, place, at, false);
                    if !may_go {
                        verdict.report(Kind::Lost, at, format!("{place} is before the start"));
                    }
                    verdict.count("records expired or deleted", 1);
                }
                if offset > judged {
                    course.starts.push((at, offset));
                }
            }
            _ => {}
        }
    }
}

impl Course {
    fn start_before(&self, moment: Moment) -> i64 {
        let known = &self.starts[..self.starts.partition_point(|&(at, _)| at < moment)];
        known.last().map_or(0, |&(_, offset)| offset)
    }
}
