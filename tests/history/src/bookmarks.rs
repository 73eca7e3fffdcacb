//! A group's offset is a register: a fetch gives a commit that had begun, and that no commit which was
//! over had replaced. One that a transaction stages counts if and only if the transaction does.

use std::collections::{BTreeMap, HashMap};

use crate::facts::{Facts, NEVER};
use crate::{Bookmark, Event, Kind, Moment, Verdict};

const NONE: i64 = -1;

struct Write {
    began: Moment,
    /// It cannot be seen before this.
    visible: Moment,
    /// It has taken effect by this.
    done: Moment,
}

struct Read {
    since: Moment,
    at: Moment,
    offset: i64,
}

#[derive(Default)]
struct Register {
    writes: HashMap<i64, Vec<Write>>,
    reads: Vec<Read>,
}

pub fn check(facts: &Facts, verdict: &mut Verdict) {
    let mut answers = HashMap::new();
    let mut scans = Vec::new();
    for (at, event) in facts.events() {
        match event {
            Event::Marked { id } => _ = answers.insert(id, at),
            Event::Scan(_) => scans.push(at),
            _ => {}
        }
    }
    // A transaction that is seen to commit is over by the next scan.
    let next_scan = |after| scans.get(scans.partition_point(|&at| at < after)).copied();

    let mut registers: BTreeMap<&Bookmark, Register> = BTreeMap::new();
    for (at, event) in facts.events() {
        match *event {
            Event::Mark { ref id, ref place, offset, transaction } => {
                let answered = answers.get(id).copied().unwrap_or(NEVER);
                let (visible, done) = match transaction.map(|number| facts.transaction(number)) {
                    None => (at, answered),
                    Some(it) => {
                        let over = next_scan(it.seen_committed).unwrap_or(NEVER);
                        (it.asked_to_commit, it.said_committed.min(over).max(answered))
                    }
                };
                let writes = registers.entry(place).or_default().writes.entry(offset).or_default();
                writes.push(Write { began: at, visible, done });
            }
            Event::Recall { since, ref place, offset } if !facts.is_deleted(&place.1, at) => {
                registers.entry(place).or_default().reads.push(Read { since, at, offset });
            }
            _ => {}
        }
    }
    registers.into_iter().for_each(|(place, register)| register.check(place, verdict));
}

impl Register {
    fn check(mut self, place: &Bookmark, verdict: &mut Verdict) {
        self.writes.entry(NONE).or_default().push(Write { began: 0, visible: 0, done: 0 });
        for read in &self.reads {
            if let Some([only]) = self.writes.get_mut(&read.offset).map(Vec::as_mut_slice) {
                only.done = only.done.min(read.at);
            }
        }
        // For the writes in the order that they were done: the latest beginning so far.
        let mut floors: Vec<_> =
            self.writes.values().flatten().map(|it| (it.done, it.began)).collect();
        floors.sort_unstable();
        for index in 1..floors.len() {
            floors[index].1 = floors[index].1.max(floors[index - 1].1);
        }
        for &Read { since, at, offset } in &self.reads {
            let over = &floors[..floors.partition_point(|&(done, _)| done < since)];
            let floor = over.last().map_or(0, |&(_, began)| began);
            let mut writes = self.writes.get(&offset).into_iter().flatten();
            if !writes.any(|write| write.visible < at && write.done >= floor) {
                let what =
                    format!("{place:?} is at {offset}, after the commit on line {}", floor + 1);
                verdict.report(Kind::WrongOffset, at, what);
            }
        }
    }
}
