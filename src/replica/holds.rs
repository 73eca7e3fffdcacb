//! The messages that share groups keep from retention.

use std::collections::BTreeMap;

use super::Replica;
use crate::base::ids::LeaderEpoch;
use crate::base::position::Offset;

/// What the queues of one leader epoch need.
pub struct Holds {
    epoch: LeaderEpoch,
    /// For some partitions, the first offset that has to stay.
    firsts: BTreeMap<u32, Offset>,
    /// Where the last retention pass would have had them start, for those in which it was kept back.
    wanted: BTreeMap<u32, Offset>,
}

impl Holds {
    pub fn new(epoch: LeaderEpoch, firsts: BTreeMap<u32, Offset>) -> Self {
        Self { epoch, firsts, wanted: BTreeMap::new() }
    }
}

impl Replica {
    pub fn set_holds(&mut self, holds: Holds) {
        let wanted = self.holds.take().map(|it| it.wanted).unwrap_or_default();
        self.holds = Some(Holds { wanted, ..holds }.into());
    }

    /// By slot.
    pub fn note_held_starts(&mut self, starts: &[(usize, Offset)]) {
        if let Some(holds) = &mut self.holds {
            holds.wanted =
                starts.iter().map(|&(slot, it)| (self.spec.partitions[slot], it)).collect();
        }
    }

    pub fn wanted_start(&self, partition: u32) -> Option<Offset> {
        self.holds.as_ref()?.wanted.get(&partition).copied()
    }

    /// For each slot, the offset that retention must not pass. Queues that are not loaded could need any.
    pub fn held(&self) -> Vec<Option<Offset>> {
        let has_queues = (0..self.slots.len()).any(|slot| self.spec.is_hidden(slot));
        let holds = self.holds.as_ref().filter(|it| Some(it.epoch) == self.leads_in());
        #[cfg(test)]
        let has_queues =
            has_queues && !crate::base::planted::Bug::RetentionTakesDelayed.is_planted();
        let held = |number| holds.map_or(Some(Offset(0)), |it| it.firsts.get(number).copied());
        self.spec.partitions.iter().map(|it| held(it).filter(|_| has_queues)).collect()
    }
}
