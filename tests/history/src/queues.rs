//! A share group loses no record, gives none out after its acceptance or before its time, and none to two workers at once.

use std::collections::{HashMap, HashSet};

use crate::facts::{Facts, NEVER};
use crate::{Answer, Delivery, Event, Kind, Moment, Poll, Queue, Record, Seen, Verdict};

/// One delivery of one record, and what its worker made of it.
struct Hold<'a> {
    delivery: &'a Delivery,
    offset: i64,
    count: u16,
    delivered: Moment,
    answer: Option<(Moment, Answer)>,
    replied: Moment,
    /// When the broker said that it had taken the answer.
    taken: Moment,
}

struct Group<'f, 'a> {
    facts: &'f Facts<'a>,
    queue: &'a Queue,
    /// For each record, in the order of its deliveries.
    holds: HashMap<u64, Vec<Hold<'a>>>,
}

pub fn check(facts: &Facts, verdict: &mut Verdict) {
    for queue in facts.queues.values() {
        let group = Group::gather(facts, queue);
        for (at, event) in facts.events() {
            match event {
                Event::Deliver(it) if it.group == queue.group => {
                    group.check_delivery(at, it, verdict)
                }
                Event::Drained { group: name, dead_letters } if *name == queue.group => {
                    let scans = facts.history[at..].iter().filter_map(|it| match it {
                        Event::Scan(scan) => Some(scan),
                        _ => None,
                    });
                    group.check_finished(at, scans, &[], dead_letters, verdict);
                    verdict.count("dead letters", dead_letters.len());
                }
                Event::Restored { since, scans, queues } => {
                    for drain in queues.iter().filter(|it| it.group == queue.group) {
                        group.check_finished(
                            at,
                            scans,
                            &drain.delivered,
                            &drain.dead_letters,
                            verdict,
                        );
                        for seen in
                            drain.delivered.iter().filter(|it| group.finished(it.1) < *since)
                        {
                            group.report(
                                Kind::Redelivered,
                                at,
                                seen,
                                "is back after a restore",
                                verdict,
                            );
                        }
                        verdict.count("queues restored", 1);
                    }
                }
                _ => {}
            }
        }
    }
}

impl<'f, 'a> Group<'f, 'a> {
    fn gather(facts: &'f Facts<'a>, queue: &'a Queue) -> Self {
        let mut holds: HashMap<u64, Vec<Hold>> = HashMap::new();
        // For each request, its records and the place of the hold among each one's.
        let mut requests: HashMap<u64, Vec<(u64, usize)>> = HashMap::new();
        for (at, event) in facts.events() {
            match event {
                Event::Deliver(delivery) if delivery.group == queue.group => {
                    for &(Seen(offset, id, _), count) in &delivery.records {
                        let (delivered, replied, taken) = (at, NEVER, NEVER);
                        holds.entry(id).or_default().push(Hold {
                            delivery,
                            offset,
                            count,
                            delivered,
                            answer: None,
                            replied,
                            taken,
                        });
                    }
                }
                Event::Answer { id, worker, answers } => {
                    for &(record, answer) in answers {
                        let Some(all) = holds.get_mut(&record) else { continue };
                        if let Some(place) =
                            all.iter().rposition(|it| it.delivery.worker == *worker)
                        {
                            all[place].answer = Some((at, answer));
                            requests.entry(*id).or_default().push((record, place));
                        }
                    }
                }
                Event::Answered { id, is_taken } => {
                    for (record, place) in requests.remove(id).unwrap_or_default() {
                        holds.entry(record).and_modify(|all| {
                            (all[place].replied, all[place].taken) =
                                (at, if *is_taken { at } else { NEVER });
                        });
                    }
                }
                _ => {}
            }
        }
        Self { facts, queue, holds }
    }

    fn holds(&self, record: u64) -> &[Hold<'a>] {
        self.holds.get(&record).map_or(&[], Vec::as_slice)
    }

    /// When the broker first said that it had taken a final answer.
    fn finished(&self, record: u64) -> Moment {
        let is_final = |it: &&Hold| it.answer.is_some_and(|it| it.1 != Answer::Release);
        self.holds(record).iter().filter(is_final).map(|it| it.taken).min().unwrap_or(NEVER)
    }

    fn report(&self, kind: Kind, at: Moment, seen: &Seen, what: &str, verdict: &mut Verdict) {
        verdict.report(kind, at, format!("in {}, {seen:?} {what}", self.queue.group));
    }

    fn check_delivery(&self, at: Moment, delivery: &Delivery, verdict: &mut Verdict) {
        verdict.count("records delivered to workers", delivery.records.len());
        for (seen, count) in &delivery.records {
            // That it was never sent is reported elsewhere.
            let Some(record) = self.facts.sent.get(&seen.1).map(|it| it.record) else { continue };
            verdict.count("delayed records delivered", record.due_unix_ms.is_some().into());
            let mut earlier = self.holds(seen.1).iter().filter(|it| it.delivered < delivery.since);
            let anomaly = if self.finished(seen.1) < delivery.since {
                (Kind::Redelivered, "comes although it was finished")
            } else if !(1..=self.queue.delivery_limit).contains(count)
                || earlier.clone().any(|it| it.taken < delivery.since && it.count >= *count)
            {
                (Kind::Redelivered, "comes with a count that it cannot have")
            } else if record.due_unix_ms > Some(delivery.unix_ms) {
                (Kind::Early, "comes before its time")
            } else if self.queue.is_read_committed && !self.facts.may_count(record, at) {
                (Kind::AbortedRead, "comes although its transaction has not committed")
            } else if earlier.any(|it| self.outlasts(it, at, delivery)) {
                (Kind::TwoHolders, "comes while another worker holds it")
            } else {
                continue;
            };
            self.report(anomaly.0, at, seen, anomaly.1, verdict);
        }
    }

    /// Whether the hold is known to have lasted until after another delivery had come.
    fn outlasts(&self, hold: &Hold, at: Moment, other: &Delivery) -> bool {
        // Without a change of leader, a lock ends only with its time or its session.
        let is_locked = !self.facts.topics[&*self.queue.topic].is_replicated
            && hold.replied != NEVER
            && other.steady_ms[1] < hold.delivery.steady_ms[0] + self.queue.lock_ms;
        // An answer is also taken if the record, and all before it, are finished. A later delivery rules that out.
        let is_confirmed = || {
            self.facts.history.iter().skip(hold.taken).any(|event| {
                matches!(event, Event::Deliver(it) if it.since > hold.taken
                    && (&it.group, it.partition) == (&other.group, other.partition)
                    && it.records.iter().any(|it| it.0.0 <= hold.offset))
            })
        };
        hold.answer.is_some_and(|it| it.0 > at) && (is_locked || is_confirmed())
    }

    /// The queue may have found it gone, although a bucket or another replica still has it.
    fn may_be_compacted(&self, id: u64) -> bool {
        let Some(record) = self.facts.sent.get(&id).map(|it| it.record) else { return false };
        let replaces = |it: &Record| {
            it.id != id
                && (&it.topic, it.partition, it.key)
                    == (&record.topic, record.partition, record.key)
        };
        self.facts.topics[&*record.topic].is_compacted
            && (record.is_tombstone || self.facts.sent.values().any(|it| replaces(it.record)))
    }

    /// Each record that the scans show has to have been given its due, unless it is among those `left` over.
    fn check_finished<'s>(
        &self,
        at: Moment,
        scans: impl IntoIterator<Item = &'s Poll>,
        left: &[Seen],
        dead_letters: &[Seen],
        verdict: &mut Verdict,
    ) {
        let is_sent =
            |it: &Seen| self.facts.sent.get(&it.1).is_some_and(|sent| sent.record.digest == it.2);
        for seen in left.iter().chain(dead_letters).filter(|it| !is_sent(it)) {
            self.report(Kind::Invented, at, seen, "is not what was sent", verdict);
        }
        let ends = |answer| {
            answer == Answer::Accept || (answer == Answer::Reject && !self.queue.has_dead_letters)
        };
        let mut known = HashSet::<u64>::from_iter(left.iter().chain(dead_letters).map(|it| it.1));
        let owed =
            scans.into_iter().filter(|it| it.topic == self.queue.topic).flat_map(|it| &it.records);
        for seen in owed.filter(|it| known.insert(it.1) && !self.may_be_compacted(it.1)) {
            if !self.holds(seen.1).iter().any(|it| it.answer.is_some_and(|it| ends(it.1))) {
                self.report(Kind::Lost, at, seen, "was neither accepted nor copied", verdict);
            }
        }
    }
}
