//! Adds up what a shard holds beside its engine, for which the page pool makes room, and frees what a burst
//! has left.

use super::Shard;
use crate::base::ids::ShardId;
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::io::process;
use crate::mail::Mail;
use crate::net::Protocol;

impl<P: Protocol> Shard<P> {
    pub(super) fn bytes_beside_engine(&self) -> usize {
        self.processor.memory_bytes()
            + self.catalog.memory_bytes(self.mailbox.shards())
            // A report may copy a part of what they hold before it is charged for that.
            + self.coordinators.memory_bytes() / 2 * 3
            + self.queues.memory_bytes()
            + self.maintenance.memory_bytes()
            + self.lookup.memory_bytes()
            + self.backup.as_ref().map_or(0, |backup| backup.memory_bytes())
            + self.service.as_ref().map_or(0, |service| service.memory_bytes())
            + self.member.as_ref().map_or(0, |member| member.memory_bytes())
            + self.mail_bytes()
            + self.excess_code_bytes
            + self.event_bytes
    }

    /// Asks the kernel how much the program's own pages take.
    pub(super) fn sample_code(&mut self) {
        let &Limits { code_bytes: Some(set_aside), pool_bytes, .. } = self.engine.limits() else {
            return;
        };
        let excess = process::code_bytes().unwrap_or(0).saturating_sub(set_aside);
        self.excess_code_bytes = excess / self.mailbox.shards();
        // A very small shard with nothing left to give up keeps only the code that it is running.
        if self.engine.has_smallest_pool() && self.excess_code_bytes > pool_bytes / 8 {
            process::release_code();
        }
    }

    #[inline]
    pub(super) fn give_memory_back(&mut self, now: Moment) {
        if self.high_water.has_fallen(now) {
            self.shrink_lists();
            self.processor.shrink();
            // The simulator's many shards share one process.
            if cfg!(not(test)) {
                process::trim_heap();
            }
        } else if self.engine.has_smallest_pool() {
            // The pool can make no more room, so nothing is kept for the next burst.
            self.processor.release_free_buffers();
            if self.mail_bytes() + self.engine.list_bytes() > self.engine.limits().call_bytes / 2 {
                self.shrink_lists();
            }
        }
    }

    #[inline]
    fn mail_bytes(&self) -> usize {
        self.outbox.capacity() * size_of::<(ShardId, Mail)>() + self.mailbox.memory_bytes()
    }

    #[cold]
    fn shrink_lists(&mut self) {
        self.engine.shrink();
        self.mailbox.shrink();
        self.outbox.shrink_to_fit();
    }
}
