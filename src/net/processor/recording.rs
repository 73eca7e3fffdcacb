//! What the processor tells the flight recorder, and how the shard gets at that.

use super::Processor;
use super::exchange::Pause;
use crate::base::time::Moment;
use crate::io::SocketOp;
use crate::net::Protocol;
use crate::net::connection::Completed;
use crate::net::recorder::Recorder;
use crate::net::timing::{Hold, HoldReason};
use crate::trace::{Client, Profile, Stage};

impl<P: Protocol> Processor<P> {
    pub fn recorder(&self) -> &Recorder {
        &self.dispatcher.recorder
    }

    /// Whose requests have taken the shard's time.
    pub fn profile(&mut self) -> &mut Profile<Client> {
        &mut self.profile
    }

    /// Call it before the connection is served. The time since it was last held back then counts for its requests.
    #[inline]
    pub(super) fn count_hold(&mut self, key: usize, now: Moment) {
        let connection = &mut self.connections[key];
        if let Some(hold) = &mut connection.hold {
            let stage =
                if hold.reason == HoldReason::Quota { Stage::Throttle } else { Stage::Admission };
            connection
                .arrival
                .add_wait(stage, now - std::mem::replace(&mut hold.counted_until, now));
        }
    }

    /// Call it after the connection has been served.
    #[inline]
    pub(super) fn follow_hold(&mut self, key: usize, pause: &Pause, now: Moment) {
        let (connection, recorder) = (&mut self.connections[key], &mut self.dispatcher.recorder);
        let reason = match pause {
            Pause::MutedUntil(_) => Some(HoldReason::Quota),
            Pause::Lacks(need) => need.budget().map(|_| HoldReason::Budget(*need)),
            Pause::Idle | Pause::Preempted => None,
        };
        match connection
            .hold
            .take_if(|it| Some(it.reason) != reason)
            .map(|it| (it.reason, it.since))
        {
            Some((HoldReason::Quota, since)) => {
                recorder.note_throttling(&connection.client, since, now)
            }
            Some((HoldReason::Budget(need), since)) => {
                recorder.note_memory_wait(need.budget().unwrap_or_default(), since, now)
            }
            None => {}
        }
        if let Some(reason) = reason {
            connection.hold.get_or_insert(Hold { reason, since: now, counted_until: now });
        }
    }

    #[inline]
    pub(super) fn time_send(&mut self, key: usize, (op, _): &Completed, now: Moment) {
        let connection = &self.connections[key];
        if let (SocketOp::Send(message), Some(ready)) = (op, connection.outgoing.ready_since())
            && message.is_sent()
        {
            self.dispatcher.recorder.note_send(&connection.client, ready, now);
        }
    }
}
