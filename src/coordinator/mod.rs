//! Coordinators: state machines that keep their state in a partition of an internal topic.
//!
//! One [`runtime`] loads a coordinator from its log, stores the records that it yields, passes on the tasks
//! that it has for other logs, and makes it resign when its log fails or the shard stops. The kinds of
//! coordinator are [`group`] and [`txn`].
//!
//! A new kind implements [`StateMachine`] for an [`Internal`] topic of its own, and is listed in
//! [`Coordinators::new`]. The shard, the mail and the tickets know the kinds only by their topic.
//!
//! [`StateMachine`]: state_machine::StateMachine

pub mod group;
mod runtime;
mod state_machine;
pub mod txn;

use self::runtime::{AnyRuntime, Runtime};
use crate::base::budget::{Budget, Usage};
use crate::base::ids::{Epoch, ShardId, Ticket};
use crate::base::limits::Limits;
use crate::base::time::{Moment, earliest};
use crate::mail::{Outcome, Payload, Turn};
use crate::meta::Internal;

/// All the coordinators whose logs are on one shard.
pub struct Coordinators {
    /// A runtime for each kind, in the order of [`Internal`].
    kinds: [Box<dyn AnyRuntime>; Internal::NAMES.len()],
}

impl Coordinators {
    /// Their memory counts in `state`. However much of that topics take, they leave each kind a part.
    pub fn new(shard: ShardId, epoch: Epoch, limits: &Limits, state: &Budget) -> Self {
        let groups = state.inner(limits.group_bytes, limits.group_bytes / 4);
        let transactions = state.inner(limits.transaction_bytes, limits.transaction_bytes);
        let mut kinds = [
            Runtime::<group::Groups>::boxed(shard, epoch, groups, state),
            Runtime::<txn::Transactions>::boxed(shard, epoch, transactions, state),
        ];
        kinds.sort_by_key(|kind| kind.topic() as u8);
        Self { kinds }
    }

    pub fn submit(
        &mut self,
        ticket: Ticket,
        topic: Internal,
        partition: u32,
        request: Payload,
        turn: &mut Turn,
    ) {
        self.kinds[topic as usize].submit(ticket, partition, request, turn);
    }

    /// Takes the outcome of a task that a coordinator has sent. `topic` is the number in the
    /// ticket's requester.
    pub fn on_outcome(&mut self, topic: u8, ticket: Ticket, outcome: Outcome, turn: &mut Turn) {
        self.kinds[usize::from(topic)].on_outcome(ticket, outcome, turn);
    }

    pub fn begin_turn(&mut self, turn: &mut Turn) {
        self.kinds.iter_mut().for_each(|kind| kind.begin_turn(turn));
    }

    pub fn poll(&mut self, turn: &mut Turn) {
        self.kinds.iter_mut().for_each(|kind| kind.poll(turn));
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest(self.kinds.iter().map(|kind| kind.deadline()))
    }

    pub fn stop(&mut self, turn: &mut Turn) {
        self.kinds.iter_mut().for_each(|kind| kind.stop(turn));
    }

    pub fn memory_bytes(&self) -> usize {
        self.budgets().map(|(_, usage)| usage.used_bytes).sum()
    }

    /// Each kind's memory, under its name in the metrics.
    pub fn budgets(&self) -> impl Iterator<Item = (&'static str, Usage)> {
        self.kinds.iter().map(|kind| kind.budget())
    }
}
