//! An embedded service: a front end that runs on the first shard and has no sockets, such as the embedded
//! store. Other threads call it.

use crate::base::ids::{Requester, Ticket};
use crate::base::time::Moment;
use crate::job::JobSender;
use crate::mail::{FIRST_SHARD, Outcome, Task, Turn};
use crate::meta::{Catalog, Update};

/// Makes a service on its shard's thread.
pub type ServiceFactory = Box<dyn FnOnce(JobSender, &Catalog) -> Box<dyn Service> + Send>;

pub trait Service {
    /// Accepts the calls that have arrived, and returns whether there were any. It is called once
    /// in each turn, so that callers cannot prolong a turn.
    fn admit(&mut self, turn: &mut Turn) -> bool;

    /// Goes on with the outcomes that it has been given.
    fn poll(&mut self, _: &mut Turn) {}

    /// `key` is the one that was given to [`Turn::ask_for_service`].
    fn on_outcome(&mut self, key: usize, outcome: Outcome);

    /// Tells a service that keeps its own catalog of a change.
    fn on_update(&mut self, _: &Update) {}

    fn deadline(&self) -> Option<Moment> {
        None
    }

    fn memory_bytes(&self) -> usize {
        0
    }
}

impl Turn<'_> {
    /// Sends a task on behalf of the service.
    pub fn ask_for_service(&mut self, key: usize, task: Task) {
        self.ask(
            Ticket {
                shard: FIRST_SHARD,
                requester: Requester::Service,
                round: 0,
                part: key as u32,
            },
            task,
        );
    }
}
