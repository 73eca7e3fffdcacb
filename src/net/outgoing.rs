//! A connection's replies: those that accumulate, and the one message that is being sent meanwhile.

use crate::base::budget::Demand;
use crate::base::stages::{Stage, Stages};
use crate::base::time::Moment;
use crate::base::units::KIB;
use crate::io::Message;

/// Small messages that have been sent, whose memory the next replies use.
#[derive(Default)]
pub struct Spares(Vec<Message>);

impl Spares {
    fn keep(&mut self, mut message: Message) {
        const MAX_SPARES: usize = 1024;
        if self.0.len() < MAX_SPARES && message.bytes.capacity() <= 8 * KIB {
            message.clear();
            self.0.push(message);
        }
    }
}

/// Replies that go out together are timed from when the first of them was ready.
#[derive(Clone, Copy)]
struct Timed {
    ready: Moment,
    replies: u64,
}

struct Sending {
    /// When the send last made progress.
    progressed: Moment,
    /// What the kernel held at the last look since then.
    unacknowledged_bytes: Option<usize>,
    held_bytes: usize,
    /// Tells whether other readers have lacked the memory that its records pin since then.
    demands: Vec<Demand>,
    timed: Option<Timed>,
}

#[derive(Default)]
pub struct Outgoing {
    gathered: Option<Message>,
    timed: Option<Timed>,
    sending: Option<Sending>,
}

impl Outgoing {
    /// Where the next reply goes.
    #[inline]
    pub fn message(&mut self, spares: &mut Spares) -> &mut Message {
        self.gathered.get_or_insert_with(|| spares.0.pop().unwrap_or_default())
    }

    /// Has the reply that was just added timed, if there was one.
    #[inline]
    pub fn time_reply(&mut self, now: Moment) {
        if self.gathered_bytes() > 0 {
            self.timed.get_or_insert(Timed { ready: now, replies: 0 }).replies += 1;
        }
    }

    #[inline]
    pub fn gathered_bytes(&self) -> usize {
        self.gathered.as_ref().map_or(0, |message| message.bytes.len())
    }

    /// Without the records that are sent from their pages, which have a budget of their own.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.gathered_bytes() + self.sending.as_ref().map_or(0, |it| it.held_bytes)
    }

    /// Since when the replies that are being sent have been ready, if they are timed.
    #[inline]
    pub fn ready_since(&self) -> Option<Moment> {
        Some(self.sending.as_ref()?.timed?.ready)
    }

    pub fn is_sending(&self) -> bool {
        self.sending.is_some()
    }

    /// Gives the gathered replies to be sent, unless there are none or a send is in flight. As much
    /// as `copied_bytes` of them is held twice meanwhile.
    pub fn begin(
        &mut self,
        copied_bytes: usize,
        spares: &mut Spares,
        now: Moment,
    ) -> Option<Message> {
        let message = self.gathered.take_if(|_| self.sending.is_none())?;
        if message.is_empty() {
            spares.keep(message);
            return None;
        }
        self.sending = Some(Sending {
            progressed: now,
            unacknowledged_bytes: None,
            held_bytes: message.bytes.len() + message.len().min(copied_bytes),
            demands: message.demands(),
            timed: self.timed.take(),
        });
        Some(message)
    }

    pub fn discard(&mut self, spares: &mut Spares) {
        self.gathered.take().into_iter().for_each(|message| spares.keep(message));
    }

    /// Given the `rest` of the message, it also forgets who has lacked its memory so far.
    pub fn note_progress(&mut self, rest: Option<&Message>, now: Moment) {
        let sending = self.sending.as_mut().expect("a send is in flight");
        (sending.progressed, sending.unacknowledged_bytes) = (now, None);
        if let Some(message) = rest {
            sending.demands = message.demands();
        }
    }

    pub fn end(&mut self, message: Message, spares: &mut Spares, stages: &mut Stages, now: Moment) {
        if let Some(Timed { ready, replies }) = self.sending.take().and_then(|it| it.timed) {
            stages.record(Stage::Reply, now - ready, replies);
        }
        spares.keep(message);
    }

    /// When the send in flight last made progress, and whether others have waited for its memory since.
    /// The kernel wakes a send only when a third of its buffer is free, which takes a slow reader seconds.
    /// So any change in what is unacknowledged counts as progress too.
    pub fn stall(
        &mut self,
        unacknowledged_bytes: impl FnOnce() -> usize,
        now: Moment,
    ) -> Option<(Moment, bool)> {
        let sending = self.sending.as_mut()?;
        let bytes = unacknowledged_bytes();
        if sending.unacknowledged_bytes.replace(bytes).is_some_and(|before| before != bytes) {
            sending.progressed = now;
        }
        Some((sending.progressed, sending.demands.iter().any(Demand::is_unmet)))
    }
}
