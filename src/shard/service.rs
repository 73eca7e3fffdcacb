//! An embedded service: a front end that runs on the first shard and has no sockets, such as the embedded
//! store. Other threads call it.

use crate::base::ids::{Asker, Ticket};
use crate::base::time::Moment;
use crate::job::JobSender;
use crate::mail::{FIRST_SHARD, Outcome, Task, Turn};
use crate::meta::{Catalog, Update};

/// Makes a service on its shard's thread.
pub type ServiceFactory = Box<dyn FnOnce(JobSender, &Catalog) -> Box<dyn Service> + Send>;

pub trait Service {
    /// Takes in what has arrived. It is called once a turn, so that callers cannot prolong one.
    /// Returns whether anything had.
    fn admit(&mut self, turn: &mut Turn) -> bool;

    /// Goes on with the outcomes that it has been given.
    fn poll(&mut self, _: &mut Turn) {}

    /// `key` is the one that was given to [`Turn::order`].
    fn on_outcome(&mut self, key: usize, outcome: Outcome);

    /// For one that keeps a catalog of its own.
    fn on_update(&mut self, _: &Update) {}

    fn deadline(&self) -> Option<Moment> {
        None
    }

    fn memory_bytes(&self) -> usize {
        0
    }
}

impl Turn<'_> {
    /// Has a task done for the service.
    pub fn order(&mut self, key: usize, task: Task) {
        self.ask(
            Ticket { shard: FIRST_SHARD, asker: Asker::Service, round: 0, part: key as u32 },
            task,
        );
    }
}
