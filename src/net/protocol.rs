//! What a shard needs from a wire protocol. Frames have a 32-bit big-endian size before them.
//!
//! A request becomes a *call*, which goes in rounds: it scatters [`Task`]s, the shard gathers their
//! [`Outcomes`] from wherever they ran, and the call either replies or scatters again.
//! Work that would make a turn long is a [`LongJob`], which comes before a round and goes in slices.
//!
//! No call begins without room in the budget of its [`Lane`], which pays for it until its reply has been
//! sent. A call that copies the broker's state has to [reserve](Context::reserve_report) that as well.

use crate::base::budget::{Budget, Permit};
use crate::base::time::{Moment, Now};
use crate::base::work::Work;
use crate::io::{Message, Slice};
use crate::mail::activity::Activity;
use crate::mail::{Client, Outcomes, Task, Tasks};
use crate::meta::Catalog;
use crate::quota::Rate;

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

/// A shard runs one job of each kind and lane at a time, since each holds much memory. The others wait in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LongJob {
    CheckRequest,
    BuildReply,
}

/// The budget that a call draws on. Each has its own queue, so a flood in one lane holds up no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lane {
    /// What producers and consumers need in order to go on.
    #[default]
    Data,
    Admin,
    /// Takes vital requests and those of administrators, when their own lane is full.
    Reserve,
}

/// What the start of a request tells.
#[derive(Clone, Copy, Default)]
pub struct RequestClass<'a> {
    pub lane: Lane,
    /// It may run at the same time as its neighbours of the same kind. Any other runs alone, after all
    /// earlier replies have been sent.
    pub overlaps: bool,
    /// A client that cannot make it loses its place in a group.
    pub is_vital: bool,
    /// The rate, beside that of request time, whose debt it waits for.
    pub rate: Option<Rate>,
    pub client_id: Option<&'a [u8]>,
}

/// Ends a [`Protocol::begin`] that has to wait. It is called again later, with the same frame.
#[derive(Debug, thiserror::Error)]
#[error("the request waits for memory")]
pub struct NoRoomForReport;

/// The memory for [reports](Context::reserve_report), which all shards share.
#[derive(Clone)]
pub struct Reports {
    pub(super) common: Budget,
    /// For one operator's report at a time, while other clients' fill the common budget.
    pub(super) reserve: Budget,
}

impl Reports {
    pub fn new(limit_bytes: usize) -> Self {
        Self { common: Budget::new(limit_bytes), reserve: Budget::new(1) }
    }

    pub(super) fn used_bytes(&self) -> usize {
        self.common.used_bytes() + self.reserve.used_bytes()
    }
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
    /// Known once the call has begun.
    pub call: Option<CallKey>,
    /// The protocol keeps state for the connection, which therefore must not move to another shard.
    pub is_pinned: bool,
    /// If set, the round ends at the first outcome or at this time, and gives no outcomes.
    pub wake_by: Option<Moment>,
    /// About how much memory the call and its tasks hold. Each later step sets what it adds.
    pub kept_bytes: usize,
    /// If set, the round has no tasks yet, and [`Protocol::proceed`] is called until it has.
    pub long_job: Option<LongJob>,
    /// What the protocol has done, beyond what any request of this size takes.
    pub work: Work,
    /// Large replies that clients have yet to take fill the call's lane, so no other should be built now.
    pub is_short_of_memory: bool,
    /// While a call begins: the budgets for reports, and whether no earlier request waits for them.
    pub(super) reports: Option<(&'a Reports, bool)>,
    pub(super) is_report: bool,
}

impl Context<'_> {
    /// The memory for a *report*: a copy of state that the request's size does not bound, such as all
    /// groups. All shards share one budget for these. A handler that cannot tell the size asks for
    /// `usize::MAX`, and then gathers alone until it has resized the permit. It calls this before it changes
    /// anything.
    pub fn reserve_report(&mut self, bytes: usize) -> Result<Permit, NoRoomForReport> {
        self.reserve(bytes, self.client.principal.is_named_admin())
    }

    /// Like [`Self::reserve_report`], for what any operator needs in order to find and slow a noisy client.
    pub fn reserve_urgent_report(&mut self, bytes: usize) -> Result<Permit, NoRoomForReport> {
        self.reserve(bytes, true)
    }

    fn reserve(&mut self, bytes: usize, may_use_reserve: bool) -> Result<Permit, NoRoomForReport> {
        let (Reports { common, reserve }, is_next) = self.reports.ok_or(NoRoomForReport)?;
        let (mut permit, bytes) = (common.permit(), bytes.clamp(1, common.usage().limit_bytes));
        if self.is_report {
            // It must not wait for what it holds itself.
            permit.resize(bytes);
        } else if !(is_next && permit.try_overdraw(bytes)) {
            permit = reserve.permit();
            if !(may_use_reserve && permit.try_overdraw(bytes)) {
                return Err(NoRoomForReport);
            }
        }
        self.is_report = true;
        Ok(permit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Replied,
    Scattered,
    /// It has written a piece of its reply, and is resumed again when the client has taken enough.
    Continued,
}

/// A kind of request that should be answered quickly, unlike one that joins a group or creates a topic.
#[derive(Clone, Copy)]
pub struct TimedApi {
    pub name: &'static str,
    /// Its tasks read records.
    pub reads: bool,
}

pub trait Protocol {
    type Call;

    /// `start` may be less than the whole frame, and malformed. Its first two bytes decide the lane.
    fn classify(start: &[u8]) -> RequestClass<'_>;

    /// The memory that the protocol holds between calls.
    fn memory_bytes(&self) -> usize;

    fn activity(&self) -> Activity {
        Activity::default()
    }

    /// `None` if the flight recorder is to ignore the call.
    fn timed_api(_: &Self::Call) -> Option<TimedApi> {
        None
    }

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
