//! What work queues need of the engine, beyond the requests that any client of a log makes.

use super::Engine;
use crate::base::ids::LogId;
use crate::replica::{Holds, Reader};

impl Engine {
    /// How much a read for a consumer would be granted now.
    pub fn reply_room_bytes(&self, reader: Reader) -> usize {
        self.queries.room_bytes(reader)
    }

    /// Counts what a queue has given to a worker. Its reads do not count, since they are not all for workers.
    pub fn note_delivery(&mut self, log: LogId, messages: u64, bytes: usize) {
        self.tally.fetched.add(messages, bytes);
        self.replicas.traffic(log).into_iter().for_each(|it| it.fetched.add(messages, bytes));
    }

    pub fn set_holds(&mut self, log: LogId, holds: Holds) {
        if let Some(replica) = self.replicas.change(log) {
            replica.set_holds(holds);
        }
    }
}
