//! The requests of consumer groups. Each names a task for the coordinator of every group in it.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod delete_groups;
pub mod describe_groups;
pub mod find_coordinator;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod settings;
pub mod sync_group;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use super::{Context, Kafka, Pending, Request, Violation, guard};
use crate::base::ids::{TopicId, TopicPartition};
use crate::format::group::{Assignor, Partitions};
use crate::group::{self, Ask, GroupError, Identity, Reply};
use crate::kafka::error::Refusal;
use crate::kafka::pending::Outcomes;
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::TopicRef;
use crate::meta::Catalog;
use crate::shard::Task;

/// The name is part of the key of each of the group's records.
const MAX_NAME_BYTES: usize = 512;
const ASSIGNORS: [(&str, Assignor); 2] =
    [("uniform", Assignor::Uniform), ("range", Assignor::Range)];

/// A question that has a task, unless it has been refused already.
pub struct Asked(Result<(), Refusal>);

impl Asked {
    fn reply(self, outcomes: &mut Outcomes) -> Result<Reply, Refusal> {
        self.0.and_then(|()| Ok(outcomes.next_reply()?))
    }
}

fn ask(context: &mut Context, group: &str, ask: Ask) -> Asked {
    // Old clients store offsets under no name.
    let needs_name = !matches!(ask, Ask::Commit(..) | Ask::Fetch(..) | Ask::Describe | Ask::Delete);
    Asked(match context.catalog.coordinator_of(group) {
        _ if needs_name && group.is_empty() => {
            Err(Refusal::new(Code::InvalidGroupId, "the group has no name"))
        }
        _ if group.len() > MAX_NAME_BYTES => Err(Refusal::new(
            Code::InvalidGroupId,
            format!("a group's name has at most {MAX_NAME_BYTES} bytes"),
        )),
        Some(route) => {
            context
                .tasks
                .push(Task::Group(route, Box::new(group::Request { group: group.into(), ask })));
            Ok(())
        }
        // The client then asks FindCoordinator, which sets them up.
        None => Err(GroupError::Unavailable.into()),
    })
}

/// Asks once about each of `groups`, or a small request could ask for a huge reply.
fn ask_each<T: Ord + Clone + std::ops::Deref<Target = StrBytes>>(
    context: &mut Context,
    mut groups: Vec<T>,
    question: impl Fn() -> Ask,
) -> Vec<(Asked, T)> {
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert(group.clone()));
    groups.into_iter().map(|group| (ask(context, &group, question()), group)).collect()
}

fn identity(member_id: &str, instance_id: Option<StrBytes>, generation: i32) -> Identity {
    Identity { member_id: member_id.into(), instance_id: owned(instance_id), generation }
}

/// A copy, which does not pin the request.
fn owned(text: Option<StrBytes>) -> Option<String> {
    text.map(|text| text.as_str().into())
}

fn locate(catalog: &Catalog, topic: &str, index: i32) -> Result<TopicPartition, Refusal> {
    let topic = find_topic(catalog, TopicRef::Name(topic));
    find_partition(&topic, index, -1)?;
    Ok(TopicPartition { topic: topic?.stored.id, index })
}

/// Each topic's id, with the numbers of its partitions.
fn by_topic(partitions: &Partitions) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|it| topics.entry(it.topic).or_default().push(it.index));
    topics
}

/// As Java prints an address, which is what tools expect.
fn host_name(host: Option<IpAddr>) -> StrBytes {
    host.map(|host| format!("/{host}")).unwrap_or_default().into()
}
