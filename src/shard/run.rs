//! The loop of a shard's thread, which takes turns and sleeps between them. The simulator calls [`Shard::turn`] itself.

use std::sync::mpsc::SyncSender;
use std::time::Duration;

use super::stalls::{HostQuestion, StallWatch};
use super::{Shard, Unclean, stats};
use crate::base::time::{Moment, earliest};
use crate::io::{Completion, Io};
use crate::net::Protocol;

/// While it waits for a paced commit, a shard looks at its sockets and its mail at least this often.
const MAX_SLEEP: Duration = Duration::from_millis(2);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

impl<P: Protocol> Shard<P> {
    /// Runs until every shard has stopped, and returns `Ok` if all that it accepted is safe. After
    /// any work it looks for more, without sleeping, for `busy_poll`. With a `host` to ask, it records its stalls.
    pub fn run(
        mut self,
        io: &mut dyn Io,
        busy_poll: Duration,
        host: Option<SyncSender<HostQuestion>>,
    ) -> Result<(), Unclean> {
        self.recorder.stalls =
            host.map(|it| StallWatch::new(it, !busy_poll.is_zero(), io.now().moment));
        let mut completions = Vec::new();
        let (mut awake_until, mut sample_at) = (Moment::default(), Moment::default());
        loop {
            let began = io.now();
            let has_worked = self.turn(io, &mut completions, began);
            let now = io.now().moment;
            self.turn_times.record(now - began.moment, now);
            self.engine.note_turn(now - began.moment);
            self.record_turn(began.moment, now);
            if self.has_ended() {
                return self.outcome();
            }
            if sample_at <= now {
                sample_at = now + SAMPLE_INTERVAL;
                // Time that goes into polling is no client's.
                if busy_poll.is_zero() {
                    self.processor.sample_cpu(stats::thread_cpu());
                }
                self.sample_code();
                self.event_bytes = self.event_bytes();
            }
            if has_worked {
                awake_until = now + busy_poll;
            }
            self.wait(io, now, now < awake_until, &mut completions);
        }
    }

    #[inline]
    fn wait(
        &mut self,
        io: &mut dyn Io,
        now: Moment,
        polls: bool,
        completions: &mut Vec<Completion>,
    ) {
        let tick = self.recorder.stalls.as_ref().and_then(|it| it.deadline(now));
        let (deadline, is_gathering) =
            (earliest([self.deadline(), tick]), self.engine.is_gathering());
        let deadline = match deadline {
            _ if polls => Some(now),
            Some(deadline) if is_gathering => Some(deadline.min(now + MAX_SLEEP)),
            deadline => deadline,
        };
        self.recorder.stalls.iter_mut().for_each(|it| it.expect_turn(now, deadline));
        match deadline {
            Some(deadline) if deadline <= now => {
                io.wait(Some(Moment::default()), completions);
                // The kernel's workers share this CPU, and a sync runs on one of them.
                if completions.is_empty() && (polls || self.engine.awaits_disk()) {
                    std::thread::yield_now();
                }
            }
            Some(deadline) if is_gathering => io.sleep(deadline, completions),
            deadline => io.wait(deadline, completions),
        }
    }
}
