//! ListOffsets, v1 to v10: a partition's ends, or its first record at or after a time.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, repeated};
use crate::auth::Operation;
use crate::kafka::error::Refusal;
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::TopicRef;
use crate::mail::Task;
use crate::replica::{self, Found, Isolation, Seek};
use crate::tier::leader_epoch_at;

const FIRST_VERSION_WITH_EPOCHS: i16 = 4;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let version = request.version;
    let ListOffsetsRequest { topics, isolation_level, .. } =
        request.decode(&guard::LIST_OFFSETS, kafka)?;
    let isolation =
        if isolation_level == 0 { Isolation::Uncommitted } else { Isolation::Committed };
    let twice = repeated(topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|p| (topic.name.as_str(), p.partition_index))
    }));
    // For each partition, its task and its leader epoch, unless it is refused.
    let mut asked = Vec::new();
    for named in &topics {
        let topic = find_topic(context, TopicRef::Name(&named.name), Operation::Describe);
        for partition in &named.partitions {
            asked.push(
                find_partition(&topic, partition.partition_index, partition.current_leader_epoch)
                    .and_then(|route| {
                        if twice.contains(&(named.name.as_str(), partition.partition_index)) {
                            return Err(Refusal::new(
                                Code::InvalidRequest,
                                "the partition is named twice",
                            ));
                        }
                        let seek = seek(partition.timestamp, version)?;
                        let task = Task::log(route, replica::Request::seek(seek, isolation));
                        let leader_epoch =
                            topic.as_ref().map_or(0, |it| it.leader_epoch(route.partition));
                        Ok((context.tasks.push(task), leader_epoch))
                    }),
            );
        }
    }
    let mut asked = asked.into_iter();
    Ok(Pending::array_of(
        version,
        topics.into_iter(),
        move |topic, outcomes, _| {
            let mut answers = asked
                .by_ref()
                .map(|asked| asked.and_then(|(seek, epoch)| Ok((outcomes.take(seek)?, epoch))));

            let partitions = topic.partitions.iter().zip(&mut answers);
            let partitions = partitions.map(|(partition, answer)| {
                describe(answer, version).with_partition_index(partition.partition_index)
            });
            ListOffsetsTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
        |topics| ListOffsetsResponse::default().with_topics(topics),
    ))
}

fn seek(timestamp: i64, version: i16) -> Result<Seek, Refusal> {
    Ok(match (timestamp, version) {
        (0.., _) => Seek::Time { unix_ms: timestamp },
        (-1, _) => Seek::Latest,
        (-2, _) => Seek::Earliest,
        (-3, 7..) => Seek::MaxTime,
        (-4, 8..) => Seek::EarliestLocal,
        (-5, 9..) => Seek::LatestUploaded,
        _ => {
            return Err(Refusal::new(
                Code::UnsupportedVersion,
                "this version has no such timestamp",
            ));
        }
    })
}

fn describe(answer: Result<(Found, i32), Refusal>, version: i16) -> ListOffsetsPartitionResponse {
    let nothing = ListOffsetsPartitionResponse::default();
    match answer {
        Ok((None, _)) => nothing,
        Ok((Some((offset, timestamp)), current)) => {
            let leader_epoch = if version >= FIRST_VERSION_WITH_EPOCHS {
                leader_epoch_at(offset, current)
            } else {
                -1
            };
            nothing.with_offset(offset.0).with_timestamp(timestamp).with_leader_epoch(leader_epoch)
        }

        Err(refusal) => nothing.with_error_code(refusal.code()),
    }
}
