//! The topics and partitions that a request names: finding them, and naming them in the reply.

use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use uuid::Uuid;

use super::error::Refusal;
use super::wire::TopicRef;
use crate::base::ids::{TopicId, TopicPartition};
use crate::format::segment::LEADER_EPOCH;
use crate::log::LogError;
use crate::meta::{Catalog, MetaError, Route, Topic};

pub fn find_topic<'a>(catalog: &'a Catalog, topic: TopicRef) -> Result<&'a Arc<Topic>, Refusal> {
    match topic {
        TopicRef::Name(name) => catalog.named(name).ok_or_else(|| MetaError::Unknown.into()),
        TopicRef::Id(id) => catalog
            .with_id(TopicId(id))
            .ok_or_else(|| Refusal::new(Code::UnknownTopicId, MetaError::Unknown)),
    }
}

/// `leader_epoch` is the one that the client believes in, or -1.
pub fn find_partition(
    topic: &Result<&Arc<Topic>, Refusal>,
    partition: i32,
    leader_epoch: i32,
) -> Result<Route, Refusal> {
    let route = topic.clone()?.route(partition).ok_or(LogError::UnknownPartition)?;
    if leader_epoch > LEADER_EPOCH {
        return Err(Refusal::new(
            Code::UnknownLeaderEpoch,
            "the leader epoch is newer than the broker's",
        ));
    }
    Ok(route)
}

pub fn locate(catalog: &Catalog, topic: &str, index: i32) -> Result<TopicPartition, Refusal> {
    let topic = find_topic(catalog, TopicRef::Name(topic));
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
    pub fn clear(&mut self) {
        self.names.clear();
        self.names.shrink_to(256);
        self.topics.clear();
        self.topics.shrink_to(4);
    }
}
