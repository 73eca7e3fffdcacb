//! DescribeTopicPartitions, v0: topics in the order of their names, a page at a time.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as Partition,
    DescribeTopicPartitionsResponseTopic as Topic,
};
use kafka_protocol::messages::{
    DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse, TopicName,
};

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard};
use crate::auth::{Kind, Operation};
use crate::kafka::authorize;
use crate::kafka::leaders::{LedTopic, PartitionState};
use crate::kafka::targets::{find_topic, visible_topics};
use crate::kafka::wire::TopicRef;
use crate::meta::check_name;

/// Kafka's `max.request.partition.size.limit`.
const MAX_PARTITIONS: i32 = 2000;
/// The most that a page takes: a topic with a long name for each partition.
const PAGE_BYTES: usize = MAX_PARTITIONS as usize * 768;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking = request.decode(&guard::DESCRIBE_TOPIC_PARTITIONS, kafka)?;
    let report = context.reserve_report(PAGE_BYTES)?;
    let describe = |page: &Rc<DescribeTopicPartitionsResponse>| {
        let (page, cursor) = (Rc::clone(page), page.next_cursor.clone());
        let response = DescribeTopicPartitionsResponse::default().with_next_cursor(cursor);
        let around = move |topics| response.clone().with_topics(topics);
        Encoder::array(around, page.topics.len(), move |at| Encoder::whole(page.topics[at].clone()))
    };
    let read = |_: &mut _, context: &Context| Rc::new(read_page(asking, context));
    Ok(Streamed::single(request.version, read, describe).charged_to(report).into())
}

fn read_page(
    asking: DescribeTopicPartitionsRequest,
    context: &Context,
) -> DescribeTopicPartitionsResponse {
    let DescribeTopicPartitionsRequest { topics, response_partition_limit, cursor, .. } = asking;
    let mut names: BTreeSet<_> = topics.iter().map(|topic| topic.name.as_str()).collect();
    if names.is_empty() {
        names.extend(visible_topics(context).into_iter().map(|topic| topic.stored.name.as_str()));
    }
    let (first_name, first_index) =
        cursor.as_ref().map_or(("", 0), |it| (it.topic_name.as_str(), it.partition_index));
    let mut room = response_partition_limit.clamp(1, MAX_PARTITIONS);
    let mut response = DescribeTopicPartitionsResponse::default();
    for &name in names.range(first_name..) {
        let topic_name = TopicName(name.to_string().into());
        let described = Topic::default().with_name(Some(topic_name.clone()));
        let found = check_name(name).map_err(Into::into);
        let topic = match found
            .and_then(|()| find_topic(context, TopicRef::Name(name), Operation::Describe))
        {
            Ok(topic) => topic,
            Err(refusal) => {
                response.topics.push(described.with_error_code(refusal.code()));
                continue;
            }
        };
        let count = topic.partition_count() as i32;
        let start = if name == first_name { first_index.clamp(0, count) } else { 0 };
        let end = count.min(start + room);
        if room > 0 {
            let led = LedTopic::new(topic, context);
            let partitions =
                (start..end).map(|index| describe(index, led.partition(index as usize))).collect();
            let described =
                described.with_topic_id(topic.stored.id.0).with_topic_authorized_operations(
                    authorize::operations(context, Kind::Topic, name, true),
                );
            response.topics.push(described.with_partitions(partitions));
        }
        if end < count {
            response.next_cursor =
                Some(Cursor::default().with_topic_name(topic_name).with_partition_index(end));
            break;
        }
        room -= end - start;
    }
    response
}

fn describe(index: i32, state: PartitionState) -> Partition {
    Partition::default()
        .with_error_code(state.error_code)
        .with_partition_index(index)
        .with_leader_id(state.leader)
        .with_leader_epoch(state.leader_epoch)
        .with_replica_nodes(state.replicas)
        .with_isr_nodes(state.in_sync)
        .with_offline_replicas(state.offline)
        .with_eligible_leader_replicas(Some(Vec::new()))
        .with_last_known_elr(Some(Vec::new()))
}
