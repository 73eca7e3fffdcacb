//! A set of offsets in a log's partitions.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::position::Offset;
use crate::format::validation::Validate;

/// Ranges, each with its partition. They ascend, and none is empty or touches another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage(Vec<(u32, Range<Offset>)>);

impl Coverage {
    /// The most that one range takes when it is encoded.
    pub const RANGE_BYTES: usize = 25;

    pub fn ranges(&self) -> &[(u32, Range<Offset>)] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn offsets(&self) -> u64 {
        self.0.iter().map(|(_, range)| (range.end - range.start) as u64).sum()
    }

    pub fn contains(&self, partition: u32, offset: Offset) -> bool {
        let found = self.0.get(self.first_ending_after(partition, offset));
        found.is_some_and(|(it, range)| *it == partition && range.start <= offset)
    }

    pub fn insert(&mut self, partition: u32, mut new: Range<Offset>) {
        if new.is_empty() {
            return;
        }
        let first = self.first_ending_after(partition, new.start + -1);
        let touches =
            |(it, range): &&(u32, Range<Offset>)| *it == partition && range.start <= new.end;
        let touched = first..first + self.0[first..].iter().take_while(touches).count();
        for (_, range) in &self.0[touched.clone()] {
            new = new.start.min(range.start)..new.end.max(range.end);
        }
        self.0.splice(touched, [(partition, new)]);
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(partition, range)| self.insert(*partition, range.clone()));
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Vec::new();
        for &(partition, Range { mut start, end }) in &self.0 {
            let holes = other.0[other.first_ending_after(partition, start)..].iter();
            for (_, hole) in holes.take_while(|(it, hole)| *it == partition && hole.start < end) {
                left.extend((start < hole.start).then_some((partition, start..hole.start)));
                start = hole.end;
            }
            left.extend((start < end).then_some((partition, start..end)));
        }
        Self(left)
    }

    /// What is in both.
    pub fn within(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    fn first_ending_after(&self, partition: u32, offset: Offset) -> usize {
        self.0.partition_point(|(it, range)| (*it, range.end) <= (partition, offset))
    }
}

impl FromIterator<(u32, Range<Offset>)> for Coverage {
    fn from_iter<T: IntoIterator<Item = (u32, Range<Offset>)>>(ranges: T) -> Self {
        let mut all = Self::default();
        ranges.into_iter().for_each(|(partition, range)| all.insert(partition, range));
        all
    }
}

impl Validate for Coverage {
    fn is_valid(&self) -> bool {
        let mut ranges = self.ranges().iter().map(|(_, range)| range);
        let offsets = ranges.try_fold(0, |sum, range| {
            (range.start.is_valid() && range.end.is_valid() && !range.is_empty())
                .then(|| sum + (range.end - range.start))
                .filter(|&sum| Offset(sum).is_valid())
        });
        offsets.is_some() && self.ranges().is_sorted_by(|a, b| (a.0, a.1.end) < (b.0, b.1.start))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    type Plain = BTreeSet<(u32, i64)>;

    fn of<'a>(members: impl IntoIterator<Item = &'a (u32, i64)>) -> Coverage {
        members
            .into_iter()
            .map(|&(partition, it)| (partition, Offset(it)..Offset(it + 1)))
            .collect()
    }

    #[test]
    fn it_behaves_as_a_set_and_has_one_form() {
        for seed in 0..300 {
            let mut random = SmallRng::seed_from_u64(seed);
            let [(a, plain_a), (b, plain_b)] = [(); 2].map(|()| {
                let (mut set, mut plain) = (Coverage::default(), Plain::new());
                for _ in 0..6 {
                    let (partition, start) =
                        (random.random_range(0..2), random.random_range(0..20));
                    let end = start + random.random_range(0..6);
                    set.insert(partition, Offset(start)..Offset(end));
                    plain.extend((start..end).map(|it| (partition, it)));
                }
                (set, plain)
            });
            assert_eq!((&a, a.offsets()), (&of(&plain_a), plain_a.len() as u64), "seed {seed}");
            assert_eq!(a.without(&b), of(plain_a.difference(&plain_b)), "seed {seed}");
            assert_eq!(a.within(&b), of(plain_a.intersection(&plain_b)), "seed {seed}");
            assert!((0..30).all(|it| a.contains(1, Offset(it)) == plain_a.contains(&(1, it))));
        }
    }
}
