//! A replica's queue of appends that cannot be taken yet. It holds up no other replica.

use std::collections::VecDeque;

use super::Replica;
use super::pending::PendingAppend;
use super::request::Answers;
use crate::partition::LogError;

impl Replica {
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.iter().map(|pending| pending.append.body.len()).sum()
    }

    pub fn wait_last(&mut self, pending: PendingAppend) {
        // Thousands of logs may each have one that waits.
        self.waiting.reserve_exact(usize::from(self.waiting.is_empty()));
        self.waiting.push_back(pending);
    }

    /// Refuses the appends of the broker's own writers, which are decided on a state that another leader may change.
    pub(super) fn refuse_own_appends(&mut self, answers: &mut Answers) {
        self.waiting.retain(|pending| {
            answers.extend(
                pending.append.uses_reserve.then_some((pending.ticket, Err(LogError::NotLeader))),
            );
            !pending.append.uses_reserve
        });
    }

    /// Puts back what [`Self::pop_waiting`] gave.
    pub fn wait_first(&mut self, pending: PendingAppend) {
        self.waiting.push_front(pending);
    }

    /// Once it has returned `None`, the queue holds no memory.
    pub fn pop_waiting(&mut self) -> Option<PendingAppend> {
        self.waiting.pop_front().or_else(|| {
            self.waiting = VecDeque::new();
            None
        })
    }
}
