//! One round of scatter and gather: the tasks that a caller sends together, and their outcomes.
//!
//! [`Tasks::push`] returns a typed handle, for which [`Outcomes::take`] later gives that task's outcome.
//! Both lists are reused from round to round, so a round allocates nothing.

use super::{Outcome, Task, TypedTask};
use crate::base::typed::{Expected, Unpack};

/// Refers to one task of a round, whose outcome is a `T`. A caller that needs no outcome drops it.
pub struct TaskHandle<T> {
    index: u32,
    expected: Expected<T>,
}

#[derive(Default)]
pub struct Tasks(Vec<Task>);

impl Tasks {
    #[inline]
    pub fn push<T>(&mut self, task: TypedTask<T>) -> TaskHandle<T> {
        let ((task, expected), index) = (task.split(), self.0.len() as u32);
        self.0.push(task);
        TaskHandle { index, expected }
    }

    #[inline]
    pub fn as_slice(&self) -> &[Task] {
        &self.0
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn shrink_to(&mut self, capacity: usize) {
        self.0.shrink_to(capacity);
    }

    /// Takes out all but the first `kept` tasks, last first, each with its index.
    #[cold]
    pub fn split_off(&mut self, kept: usize) -> Vec<(u32, Task)> {
        (kept as u32..self.0.len() as u32).zip(self.0.drain(kept..)).rev().collect()
    }

    /// Takes the tasks out, each with the index for [`Outcomes::insert`].
    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = (u32, Task)> {
        (0..).zip(self.0.drain(..))
    }
}

#[derive(Default)]
pub struct Outcomes(Vec<Option<Outcome>>);

impl Outcomes {
    /// Drops the last round's outcomes, and makes room for `count`.
    #[inline]
    pub fn reset(&mut self, count: usize) {
        self.0.clear();
        self.0.resize_with(count, || None);
    }

    pub fn shrink_to(&mut self, capacity: usize) {
        self.0.shrink_to(capacity);
    }

    /// An outcome for which [`Self::reset`] has made no room is dropped.
    #[inline]
    pub fn insert(&mut self, index: u32, outcome: Outcome) {
        if let Some(place) = self.0.get_mut(index as usize) {
            *place = Some(outcome);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Outcome> {
        self.0.iter().flatten()
    }

    pub fn peek(&self, index: usize) -> Option<&Outcome> {
        self.0.get(index)?.as_ref()
    }

    #[inline]
    pub fn take<T: Unpack<Outcome>>(&mut self, handle: TaskHandle<T>) -> T {
        let outcome = self.0[handle.index as usize].take();
        handle.expected.unpack(outcome.expect("a round ends only when each task has its outcome"))
    }
}
