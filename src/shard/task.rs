//! The parts into which a request is split, each done by the shard that owns what it touches.

use super::mail::Mail;
use super::{FIRST, Inquiry, Report};
use crate::auth::{AccessError, Amendment};
use crate::base::ids::{Home, ShardId, Ticket};
use crate::base::stages::Stages;
use crate::base::time::Now;
use crate::group::{self, GroupError, Reply};
use crate::lookup::{self, Find, FindError, Page, Sight};
use crate::meta::{Catalog, Command, MetaError, Route, Summary};
use crate::partition::LogError;
use crate::replica::{Answer, Request};
use crate::txn::{self, TxnError};

#[derive(Debug)]
pub enum Task {
    Log(Route, Request),
    Group(Route, Box<group::Request>),
    /// A write in it is one of the first two.
    Txn(Route, Box<txn::Request<Task>>),
    Index(Home, Box<lookup::Request>),
    Find(Box<Find>),
    Meta(Command),
    Access(Box<Amendment>),
    Stages(ShardId),
    Inquiry(ShardId, Box<Inquiry>),
}

impl Task {
    pub(super) fn owner(&self) -> ShardId {
        match self {
            Self::Log(route, _) | Self::Group(route, _) | Self::Txn(route, _) => route.shard,
            Self::Index(home, _) => home.shard,
            Self::Find(find) => find.logs.first().map_or(FIRST, |home| home.shard),
            Self::Meta(_) | Self::Access(_) => FIRST,
            Self::Stages(shard) | Self::Inquiry(shard, _) => *shard,
        }
    }
}

#[derive(Debug)]
pub enum Outcome {
    Log(Result<Answer, LogError>),
    Group(Box<Result<Reply, GroupError>>),
    Txn(Box<Result<txn::Reply, TxnError>>),
    Sight(Option<Box<Sight>>),
    Found(Box<Result<Page, FindError>>),
    Meta(Result<Summary, MetaError>),
    Access(Result<(), AccessError>),
    Stages(Box<Stages>),
    Report(Box<Report>),
}

/// What a coordinator or a service is lent for one step.
pub struct Turn<'a> {
    pub catalog: &'a Catalog,
    pub now: Now,
    pub outbox: &'a mut Vec<(ShardId, Mail)>,
}

impl Turn<'_> {
    pub fn answer(&mut self, ticket: Ticket, outcome: Outcome) {
        self.outbox.push((ticket.shard, Mail::Outcome(ticket, outcome)));
    }

    pub fn ask(&mut self, ticket: Ticket, task: Task) {
        self.outbox.push((task.owner(), Mail::Task(ticket, task)));
    }
}
