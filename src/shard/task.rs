//! The parts into which a request is split, each done by the shard that owns what it touches.

use super::FIRST;
use crate::base::ids::ShardId;
use crate::base::stages::Stages;
use crate::group::{self, GroupError, Reply};
use crate::log::{Answer, LogError, Request};
use crate::meta::{Command, MetaError, Route, Summary};

#[derive(Debug)]
pub enum Task {
    Log(Route, Request),
    Group(Route, Box<group::Request>),
    Meta(Command),
    Stages(ShardId),
}

impl Task {
    pub(super) fn owner(&self) -> ShardId {
        match self {
            Self::Log(route, _) | Self::Group(route, _) => route.shard,
            Self::Meta(_) => FIRST,
            Self::Stages(shard) => *shard,
        }
    }
}

#[derive(Debug)]
pub enum Outcome {
    Log(Result<Answer, LogError>),
    Group(Box<Result<Reply, GroupError>>),
    Meta(Result<Summary, MetaError>),
    Stages(Box<Stages>),
}
