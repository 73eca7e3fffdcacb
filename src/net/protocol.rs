//! What a shard needs from a wire protocol. Frames have a 32-bit big-endian size before them.
//!
//! A request becomes a *call*, which goes in rounds: it scatters [`Task`]s, the shard gathers their
//! [`Outcomes`] from wherever they ran, and the call either replies or scatters again.
//! Work that would make a turn long is a [`LongJob`], which comes before a round and goes in slices.

use crate::base::time::{Moment, Now, Throttle};
use crate::base::work::Work;
use crate::io::{Message, Slice};
use crate::mail::{Client, Outcomes, Task, Tasks};
use crate::meta::Catalog;

/// Identifies a call among those in progress on its shard.
pub type CallKey = u32;

/// Why a connection has to be closed.
pub type ProtocolError = Box<dyn std::error::Error>;

/// Names a persistent watch: a task that outlives its call. When it fires, [`Protocol::on_watch`] is called.
#[derive(Clone, Copy, Debug)]
pub struct WatchId {
    pub owner: u32,
    pub part: u32,
}

/// A shard runs one job of each kind at a time, since each holds much memory. The others wait in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LongJob {
    CheckRequest,
    BuildReply,
}

pub struct Context<'a> {
    pub now: Now,
    pub catalog: &'a Catalog,
    /// The connection is ending or its memory is needed, so nothing should wait for more data.
    pub is_ending: bool,
    /// The round's tasks.
    pub tasks: &'a mut Tasks,
    pub watches: &'a mut Vec<(WatchId, Task)>,
    pub client: &'a Client,
    pub warnings: &'a Throttle,
    /// Known once the call has begun.
    pub call: Option<CallKey>,
    /// The protocol keeps state for the connection, which therefore must not move to another shard.
    pub is_pinned: bool,
    /// If set, the round ends at the first outcome or at this time, and gives no outcomes.
    pub wake_by: Option<Moment>,
    /// Set by [`Protocol::begin`]: about how much memory the call and its tasks hold. A long job sets what it adds.
    pub kept_bytes: usize,
    /// If set, the round has no tasks yet, and [`Protocol::proceed`] is called until it has.
    pub long_job: Option<LongJob>,
    /// What the protocol has done, beyond what any request of this size takes.
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Replied,
    Scattered,
}

pub trait Protocol {
    type Call;

    /// Whether this request may run at the same time as its neighbours of the same kind. Any other
    /// runs alone, after all earlier replies have been sent.
    fn may_overlap(frame: &[u8]) -> bool;

    /// The memory that the protocol holds between calls.
    fn memory_bytes(&self) -> usize;

    /// Says that a persistent watch has fired. Returns the call that has been waiting for it, if any.
    fn on_watch(&mut self, watch: WatchId) -> Option<CallKey>;

    fn begin(&mut self, frame: &Slice, context: &mut Context) -> Result<Self::Call, ProtocolError>;

    /// Does a slice of the call's long job, and returns whether that was the last. The connection starts
    /// no later request meanwhile.
    fn proceed(
        &mut self,
        call: &mut Self::Call,
        outcomes: &mut Outcomes,
        context: &mut Context,
    ) -> Result<bool, ProtocolError>;

    /// Goes on with the round's outcomes. It is called only when all
    /// earlier calls of the connection have replied.
    fn resume(
        &mut self,
        call: &mut Self::Call,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Result<Step, ProtocolError>;
}
