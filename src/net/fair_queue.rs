//! The order in which ready connections are served: by the work that each has cost, and not by requests.
//!
//! This is start-time fair queueing. Each connection has a *tag*, which grows by the work done for it, and
//! the lowest tag is served first. A connection that has been idle starts level with the one served last.
//! So a light client goes before any number of heavy ones, and those share the rest evenly.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::work::Work;

/// A connection's standing in the queue.
#[derive(Default)]
pub struct Tag {
    work: Work,
    is_queued: bool,
}

impl Tag {
    pub fn charge(&mut self, work: Work) {
        self.work += work;
    }

    /// Says that the queue has given out its connection.
    pub fn leave(&mut self) {
        self.is_queued = false;
    }
}

#[derive(Default)]
pub struct FairQueue {
    /// Each tag, with a number that keeps equal tags in their order of arrival, and its connection.
    heap: BinaryHeap<Reverse<(Work, u64, usize)>>,
    arrivals: u64,
    last_served: Work,
}

impl FairQueue {
    /// Adds a connection, unless it is there already.
    pub fn push(&mut self, key: usize, tag: &mut Tag) {
        if !std::mem::replace(&mut tag.is_queued, true) {
            tag.work = tag.work.max(self.last_served);
            self.arrivals += 1;
            self.heap.push(Reverse((tag.work, self.arrivals, key)));
        }
    }

    pub fn pop(&mut self) -> Option<usize> {
        let Reverse((work, _, key)) = self.heap.pop()?;
        self.last_served = work;
        Some(key)
    }

    pub fn is_empty(&self) -> bool {
        self.heap.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_connections_get_equal_work_and_an_idle_one_goes_next_without_saving_up() {
        let (mut queue, mut tags) = (FairQueue::default(), [(); 3].map(|()| Tag::default()));
        let mut serve = |waking: &[usize], turns| {
            let mut served = [0; 3];
            waking.iter().for_each(|&key| queue.push(key, &mut tags[key]));
            for _ in 0..turns {
                let key = queue.pop().unwrap();
                served[key] += 1;
                tags[key].leave();
                tags[key].charge(Work::micros([100, 10, 10][key]));
                queue.push(key, &mut tags[key]);
            }
            served
        };
        assert_eq!(serve(&[0, 1], 110), [10, 100, 0]);
        assert_eq!(serve(&[2], 1), [0, 0, 1]);
        assert_eq!(serve(&[], 21), [1, 10, 10]);
    }
}
