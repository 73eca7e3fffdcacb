//! DescribeShareGroupOffsets, v0 and v1. Any node serves it, by asking the partitions' leaders.
//!
//! A partition that the group has not begun has the start offset -1, and so has one that does not exist.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as AskedGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as GroupResult,
    DescribeShareGroupOffsetsResponsePartition as PartitionResult,
    DescribeShareGroupOffsetsResponseTopic as TopicResult,
};
use kafka_protocol::messages::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse, TopicName,
};

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, groups, guard};
use crate::auth::{Kind, Operation};
use crate::coordinator::group::GroupError;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::targets::visible_topics;
use crate::mail::queue::{Counts, QueueReport};
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, Outcomes, Task, TaskHandle};
use crate::meta::Topic;

type Reports = Remote<Option<Vec<QueueReport>>>;

/// One topic of one group.
struct Asked {
    name: TopicName,
    partitions: Vec<i32>,
    topic: Result<Option<Arc<Topic>>, Refusal>,
    /// For each of its logs. `None` for one without a leader.
    reports: Vec<Option<TaskHandle<Reports>>>,
}

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeShareGroupOffsetsRequest { mut groups, .. } =
        request.decode(&guard::DESCRIBE_SHARE_GROUP_OFFSETS, kafka)?;
    let (report, mut seen, version) =
        (context.reserve_report(usize::MAX)?, BTreeSet::new(), request.version);
    // Each is described once, or a small request could ask for a huge reply.
    groups.retain(|it| seen.insert(it.group_id.clone()));
    let mut read = topics_read(&groups, context);
    let asked = Vec::from_iter(groups.into_iter().map(|group| {
        let read = read.remove(group.group_id.as_str()).unwrap_or_default();
        (group.group_id.clone(), ask(group, read, context))
    }));
    Ok(Streamed::array_of(
        version,
        asked,
        move |(name, asked), outcomes, _| {
            let topics = asked.and_then(|all| {
                all.into_iter()
                    .map(|it| describe(it, version, outcomes))
                    .collect::<Result<Vec<_>, _>>()
            });
            let (error_code, message) = Refusal::of(&topics);
            let group = GroupResult::default()
                .with_group_id(name)
                .with_error_code(error_code)
                .with_error_message(message);
            (group, Rc::from(topics.unwrap_or_default()))
        },
        |(group, topics)| {
            let group = group.clone();
            Encoder::list(move |all| group.clone().with_topics(all), topics, Clone::clone)
        },
        |groups| DescribeShareGroupOffsetsResponse::default().with_groups(groups),
    )
    .charged_to(report)
    .into())
}

/// For each group that names no topics, those that it reads.
fn topics_read(groups: &[AskedGroup], context: &Context) -> BTreeMap<String, Vec<Arc<Topic>>> {
    let unnamed = groups.iter().filter(|it| it.topics.is_none());
    let mut read = BTreeMap::from_iter(unnamed.map(|it| (it.group_id.to_string(), Vec::new())));
    for topic in if read.is_empty() { Vec::new() } else { visible_topics(context) } {
        for (group, _) in topic.subscriptions() {
            read.get_mut(group).into_iter().for_each(|it| it.push(Arc::clone(topic)));
        }
    }
    read
}

fn ask(
    AskedGroup { group_id: group, topics, .. }: AskedGroup,
    read: Vec<Arc<Topic>>,
    context: &mut Context,
) -> Result<Vec<Asked>, Refusal> {
    authorize::require(context, Operation::Describe, Kind::Group, &group)?;
    groups::check_name(&group)?;
    let mut named = BTreeMap::<_, Vec<_>>::new();
    match topics {
        Some(topics) => topics
            .into_iter()
            .for_each(|it| named.entry(it.topic_name).or_default().extend(it.partitions)),
        None => named.extend(read.iter().map(|it| {
            (TopicName(it.stored.name.clone().into()), (0..it.partition_count() as i32).collect())
        })),
    }
    let ask_leaders = |(name, partitions): (TopicName, _)| {
        let allowed = authorize::require(context, Operation::Describe, Kind::Topic, &name);
        let (topic, catalog) =
            (allowed.map(|()| context.catalog.named(&name).cloned()), context.catalog);
        let read = topic.iter().flatten().filter(|it| it.subscription(&group).is_some());
        let logs = read.flat_map(|topic| {
            topic.stored.logs.iter().enumerate().map(move |(number, &log)| (topic, number, log))
        });
        let reports = Vec::from_iter(logs.map(|(topic, number, log)| {
            let task = RemoteTask::Queues { topic: topic.stored.id, log, group: group.to_string() };
            Some(context.tasks.push(Task::remote(
                FIRST_SHARD,
                catalog.leader_of_group(topic, number).node?,
                &task,
            )))
        }));
        Asked { name, partitions, topic, reports }
    };
    Ok(named.into_iter().map(ask_leaders).collect())
}

fn describe(
    Asked { name, partitions, topic, reports }: Asked,
    version: i16,
    outcomes: &mut Outcomes,
) -> Result<TopicResult, Refusal> {
    let mut found = BTreeMap::new();
    for handle in reports {
        let reports =
            handle.and_then(|it| outcomes.take(it).0.flatten()).ok_or(GroupError::Loading)?;
        found.extend(reports.into_iter().map(|it| (it.partition as i32, it)));
    }
    let ((error_code, message), topic) = (Refusal::of(&topic), topic.ok().flatten());
    let partitions = partitions.into_iter().map(|index| {
        let result = PartitionResult::default()
            .with_partition_index(index)
            .with_error_code(error_code)
            .with_error_message(message.clone());
        let Some((report, topic)) = found.get(&index).zip(topic.as_ref()) else {
            return result.with_start_offset(-1);
        };
        let Counts { ready, in_flight, delayed, failed, .. } = report.counts;
        result
            .with_start_offset(report.start.0)
            .with_leader_epoch(topic.leader_epoch(report.partition))
            .with_lag(if version >= 1 { (ready + in_flight + delayed + failed) as i64 } else { -1 })
    });
    let id = topic.as_ref().map(|it| it.stored.id.0).unwrap_or_default();
    Ok(TopicResult::default()
        .with_topic_name(name)
        .with_topic_id(id)
        .with_partitions(partitions.collect()))
}
