//! The parts into which a request is split, each done by the shard that owns what it touches.
//!
//! [`Task`] and [`Outcome`] are the forms that cross mailboxes. Callers use the constructors here, which
//! return a [`TypedTask`] that names the type of its outcome.

use std::any::Any;

use super::queue::{Acquire, Delivery, QueueError, QueueReply, QueueRequest, Visit, Visited};
use super::{Stats, StatsRequest};
use crate::auth::{AccessError, Amendment};
use crate::base::ids::{LogAddress, NodeId, ShardId};
use crate::base::stages::Stages;
use crate::base::typed::{Typed, Unpack, unpack};
use crate::format::queue::QueueId;
use crate::io::Slice;
use crate::lookup::{self, Find, FindError, IndexSnapshot, Page};
use crate::meta::{Command, Internal, MetaError, NodeError, Operation, Planned, Route, Summary};
use crate::partition::LogError;
use crate::replica::{Answer, Request};

/// The shard that accepts connections and writes the metadata.
pub const FIRST_SHARD: ShardId = ShardId(0);

/// A task whose outcome is a `T`.
pub type TypedTask<T> = Typed<Task, T>;

/// A coordinator's request or reply. Only that kind of coordinator knows the type, so a new kind needs no
/// variant here.
pub type Payload = Box<dyn Any + Send>;

#[derive(Debug)]
pub enum Task {
    Log(Route, Request),
    /// For the coordinator of one partition of an internal topic.
    Coordinator(Internal, Route, Payload),
    /// In a cluster: a transactional write, which waits on its participant's shard for its coordinator's grant.
    Granted(ShardId, Payload),
    Queue(Route, QueueRequest),
    Remote(ShardId, NodeId, Slice),
    Index(LogAddress, Box<lookup::Request>),
    Find(Box<Find>),
    Meta(Command),
    Access(Box<Amendment>),
    /// Only for a member of a cluster. It may be a dry run.
    Operate(Operation, bool),
    /// Its outcome is encoded, like that of [`Self::Remote`].
    BackUp(Box<super::backup::Order>),
    Stages(ShardId),
    Stats(ShardId, Box<StatsRequest>),
}

impl Task {
    #[inline]
    pub fn log<T>(route: Route, request: Typed<Request, T>) -> TypedTask<Result<T, LogError>> {
        Typed::new(Self::Log(route, request.split().0))
    }

    pub fn visit(route: Route, visit: Visit) -> TypedTask<Result<Visited, QueueError>> {
        Typed::new(Self::Queue(route, QueueRequest::Visit(visit.into())))
    }

    pub fn acquire(route: Route, acquire: Acquire) -> TypedTask<Result<Delivery, QueueError>> {
        Typed::new(Self::Queue(route, QueueRequest::Acquire(acquire.into())))
    }

    /// Only for a round that gives no outcomes.
    pub fn watch_queue(route: Route, queue: QueueId) -> TypedTask<()> {
        Typed::new(Self::Queue(route, QueueRequest::Watch(queue)))
    }

    pub fn find(find: Find) -> TypedTask<Result<Page, FindError>> {
        Typed::new(Self::Find(Box::new(find)))
    }

    pub fn meta(command: Command) -> TypedTask<Result<Summary, MetaError>> {
        Typed::new(Self::Meta(command))
    }

    pub fn access(amendment: Amendment) -> TypedTask<Result<(), AccessError>> {
        Typed::new(Self::Access(Box::new(amendment)))
    }

    pub fn operate(
        operation: Operation,
        is_dry_run: bool,
    ) -> TypedTask<Result<Planned, NodeError>> {
        Typed::new(Self::Operate(operation, is_dry_run))
    }

    pub fn stages(shard: ShardId) -> TypedTask<Box<Stages>> {
        Typed::new(Self::Stages(shard))
    }

    pub fn stats<T>(shard: ShardId, request: Typed<StatsRequest, T>) -> TypedTask<Reported<T>> {
        Typed::new(Self::Stats(shard, Box::new(request.split().0)))
    }

    /// The partition that it is for, if any.
    #[inline]
    pub fn route(&self) -> Option<Route> {
        match self {
            Self::Log(route, _) | Self::Coordinator(_, route, _) | Self::Queue(route, _) => {
                Some(*route)
            }
            _ => None,
        }
    }

    /// The shard that does the task.
    #[inline]
    pub fn owner(&self) -> ShardId {
        match self {
            Self::Log(route, _) | Self::Coordinator(_, route, _) | Self::Queue(route, _) => {
                route.shard
            }
            Self::Index(address, _) => address.shard,
            Self::Find(find) => find.logs.first().map_or(FIRST_SHARD, |address| address.shard),
            Self::Meta(_) | Self::Access(_) | Self::Operate(..) | Self::BackUp(_) => FIRST_SHARD,
            Self::Stages(shard)
            | Self::Stats(shard, _)
            | Self::Granted(shard, _)
            | Self::Remote(shard, ..) => *shard,
        }
    }
}

#[derive(Debug)]
pub enum Outcome {
    Log(Result<Answer, LogError>),
    Coordinator(Payload),
    Queue(Result<Box<QueueReply>, QueueError>),
    Remote(Option<Slice>),
    IndexSnapshot(Option<Box<IndexSnapshot>>),
    Found(Box<Result<Page, FindError>>),
    Meta(Result<Summary, MetaError>),
    Access(Result<(), AccessError>),
    Planned(Box<Result<Planned, NodeError>>),
    Stages(Box<Stages>),
    Stats(Box<Stats>),
}

unpack!(Outcome {
    Result<Page, FindError>: Outcome::Found(page) => *page,
    Result<Summary, MetaError>: Outcome::Meta(summary) => summary,
    Result<(), AccessError>: Outcome::Access(result) => result,
    Result<Planned, NodeError>: Outcome::Planned(planned) => *planned,
    Box<Stages>: Outcome::Stages(stages) => stages,
});

impl<T: Unpack<Answer>> Unpack<Outcome> for Result<T, LogError> {
    #[inline]
    fn unpack(outcome: Outcome) -> Option<Self> {
        match outcome {
            Outcome::Log(Ok(answer)) => T::unpack(answer).map(Ok),
            Outcome::Log(Err(error)) => Some(Err(error)),
            _ => None,
        }
    }
}

unpack!(QueueReply {
    Visited: QueueReply::Visited(visited) => visited,
    Delivery: QueueReply::Delivery(delivery) => delivery,
});

impl<T: Unpack<QueueReply>> Unpack<Outcome> for Result<T, QueueError> {
    fn unpack(outcome: Outcome) -> Option<Self> {
        let Outcome::Queue(reply) = outcome else { return None };
        reply.map(|it| T::unpack(*it)).transpose()
    }
}

/// The outcome of [`Task::stats`], which cannot fail.
pub struct Reported<T>(pub T);

impl<T: Unpack<Stats>> Unpack<Outcome> for Reported<T> {
    fn unpack(outcome: Outcome) -> Option<Self> {
        let Outcome::Stats(report) = outcome else { return None };
        T::unpack(*report).map(Self)
    }
}
