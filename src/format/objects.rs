//! A set of a log's objects. It takes memory only for its gaps and its changes of owner.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::pack::is_pack_number;
use super::validation::Validate;
use crate::base::ids::{LogFile, Uploader};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Objects(Vec<(Range<u32>, Uploader)>);

impl Objects {
    pub fn owner(&self, number: u32) -> Option<Uploader> {
        let (numbers, owner) = self.0.get(self.run_of(number))?;
        numbers.contains(&number).then_some(*owner)
    }

    pub fn get(&self, number: u32) -> Option<LogFile> {
        self.owner(number).map(|owner| LogFile::Object { number, owner })
    }

    /// In the order of their numbers.
    pub fn within(
        &self,
        Range { start, end }: Range<u32>,
    ) -> impl Iterator<Item = (u32, Uploader)> {
        let runs = self.0[self.run_of(start)..].iter().take_while(move |it| it.0.start < end);
        runs.flat_map(move |(run, owner)| {
            (run.start.max(start)..run.end.min(end)).map(|it| (it, *owner))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, Uploader)> {
        self.within(0..u32::MAX)
    }

    /// Its numbers, without a borrow.
    pub fn into_numbers(self) -> impl Iterator<Item = u32> {
        self.0.into_iter().flat_map(|(numbers, _)| numbers)
    }

    pub fn insert(&mut self, number: u32, owner: Uploader) {
        self.remove(number);
        let at = self.run_of(number);
        match self.0[..at].last_mut() {
            Some((run, of_run)) if (run.end, *of_run) == (number, owner) => run.end += 1,
            _ => self.0.insert(at, (number..number + 1, owner)),
        }
    }

    pub fn remove(&mut self, number: u32) {
        let Some(owner) = self.owner(number) else { return };
        let at = self.run_of(number);
        let Range { start, end } = self.0[at].0;
        let rest = [start..number, number + 1..end].into_iter().filter(|it| !it.is_empty());
        self.0.splice(at..=at, rest.map(|it| (it, owner)));
    }

    /// Those that `later` lacks. It takes no time for the others.
    pub fn removed_in<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = (u32, Uploader)> {
        let starts = std::iter::once(0).chain(later.0.iter().map(|it| it.0.end));
        let ends = later.0.iter().map(|it| it.0.start).chain([u32::MAX]);
        starts.zip(ends).flat_map(|(start, end)| self.within(start..end))
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    /// The first run that ends after `number`.
    fn run_of(&self, number: u32) -> usize {
        self.0.partition_point(|(numbers, _)| numbers.end <= number)
    }
}

impl Validate for Objects {
    fn is_valid(&self) -> bool {
        self.0.iter().all(|(run, _)| !run.is_empty() && is_pack_number(run.end))
            && self.0.is_sorted_by(|a, b| a.0.end <= b.0.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::Epoch;

    #[test]
    fn a_set_keeps_its_owners_and_grows_only_with_its_gaps() {
        let (mut all, owner) = (Objects::default(), |number: u32| Epoch(number / 600).into());
        (0..1000).for_each(|number| all.insert(number, owner(number)));
        let mut rest = all.clone();
        let removed = [0, 1, 300, 599, 600, 999];
        removed.into_iter().chain([300, 1000]).for_each(|number| rest.remove(number));
        assert_eq!((all.0.len(), rest.0.len()), (2, 3));
        assert!(all.removed_in(&rest).eq(removed.map(|it| (it, owner(it)))));
        assert!(rest.within(598..603).eq([598, 601, 602].map(|it| (it, owner(it)))));
        assert_eq!([300, 301].map(|it| rest.owner(it)), [None, Some(owner(301))]);
    }
}
