//! How the broker assigns partitions to a group's members.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::ids::{TopicId, TopicPartition};
use crate::format::group::{Assignor, Partitions};

/// For each topic, its number of partitions and the members that read it, in ascending order.
pub type Demand = BTreeMap<TopicId, (usize, Vec<usize>)>;

/// Returns each member's partitions, given those that it has `before`.
pub fn assign(assignor: Assignor, demand: &Demand, before: &[&Partitions]) -> Vec<Partitions> {
    let mut after = vec![Partitions::new(); before.len()];
    let owners = match assignor {
        Assignor::Range => range(demand),
        Assignor::Uniform => uniform(demand, before),
    };
    for (topic, owners) in owners {
        (0..)
            .zip(owners)
            .for_each(|(index, owner)| _ = after[owner].insert(TopicPartition { topic, index }));
    }
    after
}

/// Each topic in equal runs, so that topics of one size give a member the same numbers.
fn range(demand: &Demand) -> BTreeMap<TopicId, Vec<usize>> {
    let deal = |(count, readers): &(usize, Vec<usize>)| {
        let size = |nth| count / readers.len() + usize::from(nth < count % readers.len());
        let runs = readers.iter().enumerate().map(|(nth, &it)| std::iter::repeat_n(it, size(nth)));
        runs.flatten().collect()
    };
    demand.iter().map(|(&topic, wanted)| (topic, deal(wanted))).collect()
}

/// A partition moves only to a reader that has at least two fewer than its owner, until none can.
fn uniform(demand: &Demand, before: &[&Partitions]) -> BTreeMap<TopicId, Vec<usize>> {
    const NOBODY: usize = usize::MAX;
    let mut owners: BTreeMap<_, _> =
        demand.iter().map(|(&it, (count, _))| (it, vec![NOBODY; *count])).collect();
    let mut loads = vec![0_usize; before.len()];
    for (member, partitions) in before.iter().enumerate() {
        let still_reads = |it: &&TopicPartition| {
            demand.get(&it.topic).is_some_and(|(_, readers)| readers.binary_search(&member).is_ok())
        };
        for TopicPartition { topic, index } in partitions.iter().filter(still_reads) {
            if let Some(owner @ &mut NOBODY) =
                owners.get_mut(topic).and_then(|it| it.get_mut(*index as usize))
            {
                *owner = member;
                loads[member] += 1;
            }
        }
    }
    // One pass for those without an owner. Then only the most loaded give, so that few move.
    let mut gives_from = usize::MAX;
    while gives_from > 1 {
        let mut has_moved = false;
        for ((_, readers), owners) in demand.values().zip(owners.values_mut()) {
            if gives_from != usize::MAX && owners.iter().all(|&owner| loads[owner] < gives_from) {
                continue;
            }
            let mut by_load: BTreeSet<_> = readers.iter().map(|&it| (loads[it], it)).collect();
            for owner in owners {
                let &(least, taker) = by_load.first().expect("a topic that is wanted has a reader");
                if *owner != NOBODY && loads[*owner] < gives_from.max(least + 2) {
                    continue;
                }
                for (member, change) in
                    [(*owner, -1), (taker, 1)].into_iter().filter(|it| it.0 != NOBODY)
                {
                    by_load.remove(&(loads[member], member));
                    loads[member] = loads[member].wrapping_add_signed(change);
                    by_load.insert((loads[member], member));
                }
                (*owner, has_moved) = (taker, true);
            }
        }
        let below = if has_moved { usize::MAX } else { gives_from };
        let next = loads.iter().copied().filter(|&load| load < below).max().unwrap_or(0);
        // Far from even, it goes down in strides.
        let mean = loads.iter().sum::<usize>().div_ceil(loads.len().max(1));
        gives_from = if has_moved { next.min(next.midpoint(mean) + 1) } else { next };
    }
    owners
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};
    use uuid::Uuid;

    use super::*;

    fn topic(number: u128) -> TopicId {
        TopicId(Uuid::from_u128(number))
    }

    #[test]
    fn range_gives_a_member_the_same_numbers_of_equal_topics() {
        let demand = Demand::from([1, 2].map(|it| (topic(it), (5, vec![0, 1]))));
        let none = Partitions::new();
        let numbers = |it: &Partitions| it.iter().map(|it| it.index).collect::<Vec<_>>();
        let after = assign(Assignor::Range, &demand, &[&none, &none]);
        assert_eq!(
            [numbers(&after[0]), numbers(&after[1])],
            [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]]
        );
    }

    #[test]
    fn uniform_moves_only_what_a_new_member_takes() {
        let mut before: Vec<Partitions> = Vec::new();
        for members in 1..=30 {
            before.push(Partitions::new());
            let demand = Demand::from(
                [(1, 70), (2, 31)].map(|(it, count)| (topic(it), (count, (0..members).collect()))),
            );
            let after = assign(Assignor::Uniform, &demand, &before.iter().collect::<Vec<_>>());
            assert!(after.iter().all(|it| (101 / members..=101 / members + 1).contains(&it.len())));
            assert!(
                after
                    .iter()
                    .zip(&before)
                    .take(members - 1)
                    .all(|(after, before)| after.is_subset(before))
            );
            before = after;
        }
    }

    #[test]
    fn uniform_deals_each_partition_once_and_evenly_among_its_readers() {
        let (mut random, mut before) = (SmallRng::seed_from_u64(1), vec![Partitions::new(); 6]);
        for _ in 0..300 {
            let mut wanted = |it| {
                (
                    topic(it),
                    (random.random_range(1..20), (0..6).filter(|_| random.random()).collect()),
                )
            };
            let mut demand: Demand = (0..4).map(&mut wanted).collect();
            demand.retain(|_, (_, readers)| !readers.is_empty());
            let after = assign(Assignor::Uniform, &demand, &before.iter().collect::<Vec<_>>());
            let all: Vec<_> = after.iter().flatten().collect();
            assert_eq!(all.len(), demand.values().map(|(count, _)| count).sum::<usize>());
            assert_eq!(all.len(), BTreeSet::from_iter(&all).len());
            for (member, partitions) in after.iter().enumerate() {
                for readers in partitions.iter().map(|it| &demand[&it.topic].1) {
                    assert!(readers.contains(&member));
                    assert!(
                        readers.iter().all(|&other| partitions.len() <= after[other].len() + 1)
                    );
                }
            }
            before = after;
        }
    }
}
