//! Divides a run's connections among its threads.

use super::{Consumer, Plan, Producer};

/// The connections of one thread.
pub struct Assignment<'a> {
    pub(super) plan: &'a Plan<'a>,
    /// The index of this thread's CPU in the run's list.
    pub(super) thread_number: usize,
    pub(super) is_background: bool,
    pub(super) producers: Vec<Producer>,
    pub(super) consumers: Vec<Consumer>,
}

impl<'a> Assignment<'a> {
    /// Deals the connections to at most `threads` assignments.
    pub fn distribute(
        plan: &'a Plan<'a>,
        threads: usize,
        producers: Vec<Producer>,
        consumers: Vec<Consumer>,
    ) -> Vec<Self> {
        let first_consumer = producers.len();
        let threads = threads.min(first_consumer + consumers.len());
        let empty = |thread_number| Self {
            plan,
            thread_number,
            is_background: false,
            producers: vec![],
            consumers: vec![],
        };
        let mut assignments: Vec<_> = (0..threads).map(empty).collect();
        for (number, producer) in producers.into_iter().enumerate() {
            assignments[number % threads].producers.push(producer);
        }
        for (number, consumer) in consumers.into_iter().enumerate() {
            assignments[(first_consumer + number) % threads].consumers.push(consumer);
        }
        assignments
    }

    /// Makes the thread yield at once to any other thread on its CPU.
    pub fn in_background(self) -> Self {
        Self { is_background: true, ..self }
    }
}
