//! Where each record is known to have been, and for how long it has to stay.
//!
//! An acknowledgement or a read *places* a record at an offset. The place holds for ever, unless a crash
//! that its durability does not cover comes before the record is known to be synced.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use crate::facts::{Facts, NEVER, Partition, Sent};
use crate::{Event, Kind, Loss, Moment, Record, Seen, Verdict};

pub struct Place<'a> {
    pub offset: i64,
    pub record: &'a Record,
    pub sent: Moment,
    /// The first reply that put it here.
    pub known: Moment,
    /// The crash that may have taken it.
    pub until: Moment,
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Record { id, topic, partition, .. }, offset) = (self.record, self.offset);
        write!(out, "record {id} at {topic}/{partition}@{offset} (line {})", self.known + 1)
    }
}

/// One partition's places, by offset and record.
pub type Shelf<'a> = BTreeMap<(i64, u64), Place<'a>>;

#[derive(Default)]
pub struct Places<'a> {
    shelves: BTreeMap<Partition<'a>, Shelf<'a>>,
    offsets: HashMap<u64, Vec<i64>>,
    /// The records of compacted topics, by partition and key.
    versions: HashMap<(Partition<'a>, u32), Vec<Sent<'a>>>,
}

impl<'a> Places<'a> {
    pub fn gather(facts: &Facts<'a>, verdict: &mut Verdict) -> Self {
        let mut places = Self::default();
        for topic in facts.topics.values() {
            let partitions = (0..topic.partitions).map(|number| (&*topic.topic, number));
            places.shelves.extend(partitions.map(|partition| (partition, Shelf::new())));
        }
        for (at, event) in facts.events() {
            let mut read = |since, partition, seen: &Seen| match source(facts, at, partition, seen)
            {
                Ok(sent) => {
                    let cover = facts.cover_of_read(sent.record);
                    places.put(facts, sent, seen.0, (since, at), cover);
                }
                Err(why) => verdict.report(Kind::Invented, at, format!("{seen:?} {why}")),
            };
            match event {
                Event::Poll(poll) | Event::Scan(poll) => {
                    let partition = (&*poll.topic, poll.partition);
                    poll.records.iter().for_each(|seen| read(poll.since, partition, seen));
                }
                Event::Deliver(it) => {
                    let partition = (&*facts.queues[&*it.group].topic, it.partition);
                    it.records.iter().for_each(|(seen, _)| read(it.since, partition, seen));
                }
                Event::Lookup { since, topic, found, .. } => {
                    found.iter().for_each(|(number, seen)| read(*since, (topic, *number), seen));
                }
                Event::Ack { id, offset } => {
                    let sent = facts.sent[id];
                    places.put(
                        facts,
                        sent,
                        *offset,
                        (sent.at, at),
                        facts.cover_of_ack(sent.record),
                    );
                }
                Event::Send(record) if facts.topics[&*record.topic].is_compacted => {
                    let key = ((&*record.topic, record.partition), record.key);
                    places.versions.entry(key).or_default().push(Sent { at, record });
                }
                _ => {}
            }
        }
        places.shelves.values_mut().for_each(|shelf| keep_prefixes(facts, shelf));
        places.shelves.values().for_each(|shelf| places.check_unique(facts, shelf, verdict));
        places
    }

    fn put(
        &mut self,
        facts: &Facts,
        Sent { at: sent, record }: Sent<'a>,
        offset: i64,
        (asked, answered): (Moment, Moment),
        cover: Loss,
    ) {
        let until = facts.first_threat(asked, answered, cover);
        let shelf = self.shelves.entry((&record.topic, record.partition)).or_default();
        match shelf.entry((offset, record.id)) {
            Entry::Vacant(free) => {
                self.offsets.entry(record.id).or_default().push(offset);
                free.insert(Place { offset, record, sent, known: answered, until });
            }
            Entry::Occupied(taken) => {
                let place = taken.into_mut();
                let is_recovered = facts.next_rest(place.known) < asked;
                place.until = if is_recovered { NEVER } else { place.until.max(until) };
            }
        }
    }

    fn check_unique(&self, facts: &Facts, shelf: &Shelf, verdict: &mut Verdict) {
        for (&(offset, id), place) in shelf {
            let rivals = shelf.range((offset, 0)..(offset, id)).map(|(_, rival)| rival);
            for rival in rivals {
                // Only an offset that was acknowledged as written, and never read, may be used again.
                let gave_way = |old: &Place, new: &Place| {
                    old.until < new.known && facts.cover_of_ack(old.record) == Loss::Memory
                };
                if !gave_way(place, rival) && !gave_way(rival, place) {
                    let at = place.known.max(rival.known);
                    verdict.report(Kind::Conflict, at, format!("{place}, and {rival}"));
                }
            }
            for twin in self.of(place.record).filter(|twin| twin.offset < offset) {
                if twin.until > place.known && place.until > twin.known {
                    let at = place.known.max(twin.known);
                    verdict.report(Kind::Duplicate, at, format!("{twin}, and {place}"));
                }
            }
        }
    }

    pub fn shelves(&self) -> impl Iterator<Item = &Shelf<'a>> {
        self.shelves.values()
    }

    /// The places from one offset up to another.
    pub fn between(
        &self,
        partition: Partition<'a>,
        from: i64,
        to: i64,
    ) -> impl Iterator<Item = &Place<'a>> {
        self.shelves[&partition].range((from, 0)..(to.max(from), 0)).map(|(_, place)| place)
    }

    fn of(&self, record: &'a Record) -> impl Iterator<Item = &Place<'a>> {
        let shelf = &self.shelves[&(&*record.topic, record.partition)];
        let offsets = self.offsets.get(&record.id).into_iter().flatten();
        offsets.map(|&offset| &shelf[&(offset, record.id)])
    }

    /// Whether a tombstone for its key may lie after it.
    pub fn may_be_deleted(&self, place: &Place) -> bool {
        let record = place.record;
        let versions = self.versions.get(&((&record.topic, record.partition), record.key));
        versions.into_iter().flatten().filter(|it| it.record.is_tombstone).any(|tombstone| {
            let mut places = self.of(tombstone.record).peekable();
            places.peek().is_none() || places.any(|it| it.offset > place.offset)
        })
    }

    /// Whether compaction can have removed it by then. A scan would have shown what replaced it, so
    /// there a record of unknown fate is no excuse.
    pub fn may_be_compacted(
        &self,
        facts: &Facts,
        place: &Place,
        at: Moment,
        is_scan: bool,
    ) -> bool {
        let record = place.record;
        let Some(versions) = self.versions.get(&((&record.topic, record.partition), record.key))
        else {
            return false;
        };
        let replaces = |newer: &Sent<'a>| {
            let leaves_no_trace = !is_scan || newer.record.is_tombstone;
            let mut places = self.of(newer.record).peekable();
            let is_later = match places.peek() {
                None => leaves_no_trace,
                Some(_) => {
                    places.any(|it| it.offset > place.offset && (leaves_no_trace || it.until > at))
                }
            };
            is_later && facts.may_count(newer.record, at)
        };
        let earlier = &versions[..versions.partition_point(|sent| sent.at < at)];
        record.is_tombstone || !facts.counts(record) || earlier.iter().rev().any(replaces)
    }
}

/// The send that explains a read.
pub fn source<'a>(
    facts: &Facts<'a>,
    at: Moment,
    partition: Partition,
    &Seen(_, id, digest): &Seen,
) -> Result<Sent<'a>, &'static str> {
    let sent = facts.sent.get(&id).filter(|sent| sent.at < at).ok_or("had not been sent")?;
    if partition != (&sent.record.topic, sent.record.partition) {
        Err("was sent to another partition")
    } else if digest != sent.record.digest {
        Err("is not what was sent")
    } else {
        Ok(*sent)
    }
}

/// A crash takes only the end of a partition: what lay before a survivor has survived.
fn keep_prefixes(facts: &Facts, shelf: &mut Shelf) {
    let mut survivors: HashMap<Moment, Moment> = HashMap::new();
    for place in shelf.values_mut().rev() {
        let crash = facts.next_crash(place.known);
        let survivor = survivors.entry(crash).or_default();
        if place.until == crash {
            place.until = place.until.max(*survivor);
        }
        *survivor = place.until.max(*survivor);
    }
}
