//! OffsetForLeaderEpoch, v2 to v4. No offset that a client has seen is ever given twice, so no client has anything to
//! truncate: every known epoch ends where the partition does.

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::Operation;
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::TopicRef;
use crate::mail::Task;
use crate::replica;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let OffsetForLeaderEpochRequest { topics, .. } =
        request.decode(&guard::OFFSET_FOR_LEADER_EPOCH, kafka)?;
    let mut asked = Vec::new();
    for named in &topics {
        let topic = find_topic(context, TopicRef::Name(&named.topic), Operation::Describe);

        for it in &named.partitions {
            let route = find_partition(&topic, it.partition, it.current_leader_epoch);
            asked.push(route.map(|route| {
                let task = Task::log(route, replica::Request::end(replica::Isolation::Uncommitted));
                (
                    context.tasks.push(task),
                    topic.as_ref().map_or(0, |it| it.leader_epoch(route.partition)),
                )
            }));
        }
    }
    let mut asked = asked.into_iter();
    Ok(Pending::array_of(
        request.version,
        topics.into_iter(),
        move |topic, outcomes, _| {
            let mut answers = asked
                .by_ref()
                .map(|asked| asked.and_then(|(end, epoch)| Ok((outcomes.take(end)?, epoch))));

            let partitions = topic.partitions.iter().zip(&mut answers).map(|(it, answer)| {
                let unknown = EpochEndOffset::default().with_partition(it.partition);
                match answer {
                    Ok((end, current)) if (0..=current).contains(&it.leader_epoch) => {
                        unknown.with_leader_epoch(it.leader_epoch).with_end_offset(end.0)
                    }
                    Ok(_) => unknown,
                    Err(refusal) => unknown.with_error_code(refusal.code()),
                }
            });
            OffsetForLeaderTopicResult::default()
                .with_partitions(partitions.collect())
                .with_topic(topic.topic)
        },
        |topics| OffsetForLeaderEpochResponse::default().with_topics(topics),
    ))
}
