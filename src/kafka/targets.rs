//! The topics and partitions that a request names: finding them, and naming them in the reply.

use std::cmp::Ordering;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::TopicName;
use uuid::Uuid;

use super::authorize;
use super::error::Refusal;
use super::wire::TopicRef;
use crate::auth::{Kind, Operation};
use crate::base::ids::{TopicId, TopicPartition};
use crate::meta::{MetaError, Route, Topic};
use crate::net::Context;
use crate::partition::LogError;

/// The only way from a request to a topic, so that none is reached without a right.
pub fn find_topic<'a>(
    context: &Context<'a>,
    topic: TopicRef,
    operation: Operation,
) -> Result<&'a Arc<Topic>, Refusal> {
    let require = |name| authorize::require(context, operation, Kind::Topic, name);
    match topic {
        TopicRef::Name(name) => {
            require(name)?;
            context.catalog.named(name).ok_or_else(|| MetaError::Unknown.into())
        }
        TopicRef::Id(id) => {
            let topic = context.catalog.with_id(TopicId(id));
            let topic =
                topic.ok_or_else(|| Refusal::new(Code::UnknownTopicId, MetaError::Unknown))?;
            require(&topic.stored.name).map(|()| topic)
        }
    }
}

/// The topics that the client may know of, in the order of their names.
pub fn visible_topics<'a>(context: &Context<'a>) -> Vec<&'a Arc<Topic>> {
    context.catalog.topics().filter(|it| is_visible(context, it)).collect()
}

pub fn is_visible(context: &Context, topic: &Topic) -> bool {
    authorize::may(context, Operation::Describe, Kind::Topic, &topic.stored.name)
}

/// For a reply that tells of a topic which the request did not name.
pub fn visible_name(context: &Context, id: TopicId) -> Option<TopicName> {
    let name = &context.catalog.with_id(id)?.stored.name;
    authorize::may(context, Operation::Describe, Kind::Topic, name)
        .then(|| TopicName(name.clone().into()))
}

/// `leader_epoch` is the one that the client believes in, or -1.
pub fn find_partition(
    topic: &Result<&Arc<Topic>, Refusal>,
    partition: i32,
    leader_epoch: i32,
) -> Result<Route, Refusal> {
    let topic = topic.clone()?;
    let route = topic.route(partition).ok_or(LogError::UnknownPartition)?;
    if leader_epoch < 0 {
        return Ok(route);
    }
    match leader_epoch.cmp(&topic.leader_epoch(route.partition)) {
        Ordering::Greater => Err(Refusal::new(
            Code::UnknownLeaderEpoch,
            "the leader epoch is newer than the broker's",
        )),
        Ordering::Less => Err(Refusal::new(
            Code::FencedLeaderEpoch,
            "the partition has had another leader, or a restore, since that epoch",
        )),
        Ordering::Equal => Ok(route),
    }
}

pub fn locate(
    context: &Context,
    topic: &str,
    index: i32,
    operation: Operation,
) -> Result<TopicPartition, Refusal> {
    let topic = find_topic(context, TopicRef::Name(topic), operation);
    find_partition(&topic, index, -1)?;
    Ok(TopicPartition { topic: topic?.stored.id, index })
}

/// A request's topics, kept without its buffer and without an allocation for each.
#[derive(Default)]
pub struct TopicList {
    names: String,
    /// The length of the name or else the id, and the number of partitions.
    topics: Vec<(Result<usize, Uuid>, usize)>,
}

impl TopicList {
    #[inline]
    pub fn push(&mut self, topic: TopicRef, partitions: usize) {
        let topic = match topic {
            TopicRef::Name(name) => {
                self.names.push_str(name);
                Ok(name.len())
            }
            TopicRef::Id(id) => Err(id),
        };
        self.topics.push((topic, partitions));
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (TopicRef<'_>, usize)> {
        let mut names = self.names.as_str();
        self.topics.iter().map(move |&(topic, partitions)| match topic {
            Ok(name_bytes) => {
                let name;
                (name, names) = names.split_at(name_bytes);
                (TopicRef::Name(name), partitions)
            }
            Err(id) => (TopicRef::Id(id), partitions),
        })
    }

    /// Empties it, and keeps only as much memory as an ordinary request needs.
    #[inline]
    pub fn clear(&mut self) {
        self.names.clear();
        self.names.shrink_to(256);
        self.topics.clear();
        self.topics.shrink_to(4);
    }
}
