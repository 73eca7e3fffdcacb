//! What the runtime needs from a kind of coordinator.

use crate::base::budget::Budget;
use crate::base::ids::{Epoch, Requester, Ticket};
use crate::base::time::Moment;
use crate::format::envelope::FormatError;
use crate::mail::{Outcome, Task, Turn};
use crate::meta::{Internal, Route};

/// A key, and its value unless the key is removed.
pub type Record = (Vec<u8>, Option<Vec<u8>>);

/// Why the runtime refuses a request without giving it to the state machine.
#[derive(Clone, Copy)]
pub enum Unavailable {
    Loading,
    /// The log has failed, the shard is stopping, or the partition is not on this shard.
    Resigned,
}

/// The coordinator of one partition of an internal topic. It does no I/O.
pub trait StateMachine: 'static {
    const TOPIC: Internal;
    type Request: Send;

    fn new(epoch: Epoch, route: Route, budget: Budget) -> Self;

    /// The outcome for a request that cannot be served.
    fn refusal(reason: Unavailable) -> Outcome;

    /// Whether the request must not wait behind others for the log, because a timer runs until it is handled.
    fn is_urgent(_: &Self::Request) -> bool {
        false
    }

    /// Whether this answer rests on no record of its own, and could be wrong if the coordinator has been replaced.
    fn may_be_stale(answer: &Outcome) -> bool;

    /// Takes one stored record. All of them come, in order, before [`Self::start`].
    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError>;

    fn start(&mut self, turn: &mut Turn);

    fn handle(&mut self, ticket: Ticket, request: Self::Request, turn: &mut Turn);

    /// Returns the records to store.
    fn poll(&mut self, turn: &mut Turn) -> Vec<Record>;

    /// Says that the records of the oldest unconfirmed poll that returned any are durable.
    fn on_stored(&mut self, turn: &mut Turn);

    /// Takes the outcome of the task that [`Self::call`] has sent with this `key`.
    fn on_outcome(&mut self, _key: u32, _: Outcome, _: &mut Turn) {}

    fn deadline(&self) -> Option<Moment>;

    /// Refuses all waiting requests. Records in flight may still be stored, unless the log `has_failed`.
    fn resign(&mut self, has_failed: bool, turn: &mut Turn);

    /// The task that takes `request` to the coordinator at `route`.
    fn task(route: Route, request: Self::Request) -> Task {
        Task::Coordinator(Self::TOPIC, route, Box::new(request))
    }

    /// Sends a task from the coordinator at `own` to another log or coordinator, on any shard.
    fn call(own: Route, key: u32, task: Task, turn: &mut Turn) {
        let requester = Requester::Coordinator(Self::TOPIC as u8);
        turn.ask(Ticket { shard: own.shard, requester, round: key, part: own.partition }, task);
    }
}
