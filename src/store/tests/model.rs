//! What the store has to do, in terms of a `VecDeque` and a `HashMap`.
//!
//! Values are numbers that rise, and no two are the same. So a list is sorted, and a map's value also
//! tells which write it came from.

use std::collections::{BTreeMap, HashMap, VecDeque};

/// The first two are lists, and the others maps.
pub const CONTAINERS: usize = 4;
pub const LISTS: usize = 2;

/// A container uses one of the two.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub list: VecDeque<u32>,
    pub map: HashMap<u8, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Push(u32),
    Remove(u32),
    Set(u8, Option<u32>),
}

impl Contents {
    fn with(mut self, writes: &[Write]) -> Self {
        for &write in writes {
            match write {
                Write::Push(value) => {
                    self.list.insert(self.list.partition_point(|&it| it < value), value)
                }
                Write::Remove(value) => self.list.retain(|&it| it != value),
                Write::Set(key, Some(value)) => _ = self.map.insert(key, value),
                Write::Set(key, None) => _ = self.map.remove(&key),
            }
        }
        self
    }
}

#[derive(Default)]
struct Txn {
    writes: [Vec<Write>; CONTAINERS],
    reads: HashMap<(usize, u8), Option<u32>>,
}

pub struct Model {
    /// For each container, what a crash may leave. The last is what it has now.
    states: [Vec<Contents>; CONTAINERS],
    txns: BTreeMap<usize, Txn>,
    /// Those that a commit in progress changes.
    committing: Vec<usize>,
}

impl Model {
    pub fn new() -> Self {
        let states = std::array::from_fn(|_| vec![Contents::default()]);
        Self { states, txns: BTreeMap::new(), committing: Vec::new() }
    }

    pub fn view(&self, container: usize, txn: Option<usize>) -> Contents {
        let own = txn.map_or(&[][..], |txn| &self.txns[&txn].writes[container]);
        self.states[container].last().unwrap().clone().with(own)
    }

    pub fn get(&mut self, container: usize, txn: Option<usize>, key: u8) -> Option<u32> {
        let value = self.view(container, txn).map.get(&key).copied();
        if let Some(txn) = txn {
            self.txns.get_mut(&txn).unwrap().reads.entry((container, key)).or_insert(value);
        }
        value
    }

    pub fn conflicts(&self, container: usize, txn: Option<usize>, write: Write) -> bool {
        let locks = |other: &Txn| {
            other.writes[container].iter().any(|&earlier| match (earlier, write) {
                (Write::Set(one, _), Write::Set(other, _)) => one == other,
                _ => earlier == write,
            })
        };
        let is_stale = |own: &Txn| {
            let Write::Set(key, _) = write else { return false };
            let now = self.view(container, None).map.get(&key).copied();
            !locks(own) && own.reads.get(&(container, key)).is_some_and(|&seen| seen != now)
        };
        self.txns.iter().any(|(&id, it)| if Some(id) == txn { is_stale(it) } else { locks(it) })
    }

    /// To be called before the store is.
    pub fn write(&mut self, container: usize, txn: Option<usize>, write: Write) {
        match txn {
            Some(txn) => self.txns.get_mut(&txn).unwrap().writes[container].push(write),
            None => self.states[container].push(self.view(container, None).with(&[write])),
        }
    }

    pub fn on_synced(&mut self, container: usize) {
        self.states[container] = vec![self.view(container, None)];
    }

    pub fn begin(&mut self, txn: usize) {
        self.txns.insert(txn, Txn::default());
    }

    pub fn abort(&mut self, txn: usize) {
        self.txns.remove(&txn);
    }

    pub fn commit(&mut self, txn: usize) {
        for container in 0..CONTAINERS {
            let after = self.view(container, Some(txn));
            if after != self.view(container, None) {
                self.states[container].push(after);
                self.committing.push(container);
            }
        }
        self.txns.remove(&txn);
    }

    pub fn on_committed(&mut self) {
        std::mem::take(&mut self.committing).into_iter().for_each(|it| self.on_synced(it));
    }

    /// Checks what a start has found, and goes on from that.
    pub fn recover(&mut self, found: [Contents; CONTAINERS]) -> Result<(), String> {
        for (container, (found, states)) in found.iter().zip(&self.states).enumerate() {
            if !states.contains(found) {
                return Err(format!(
                    "container {container} has {found:?}, and not one of {states:?}"
                ));
            }
        }
        let is_after = |&it: &usize| self.states[it].last() == Some(&found[it]);
        let is_before =
            |&it: &usize| self.states[it].iter().rev().skip(1).any(|state| *state == found[it]);
        if !self.committing.iter().all(is_after) && !self.committing.iter().all(is_before) {
            return Err(format!(
                "a commit to containers {:?} has happened in part",
                self.committing
            ));
        }
        *self = Self { states: found.map(|it| vec![it]), ..Self::new() };
        Ok(())
    }
}
