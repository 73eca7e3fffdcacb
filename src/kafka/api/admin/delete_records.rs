//! DeleteRecords, v0 to v2. The reply comes when the new starts are durable; the space follows.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::Operation;
use crate::base::position::Offset;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::TopicRef;
use crate::mail::Task;
use crate::replica;

const TO_THE_END: i64 = -1;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DeleteRecordsRequest { topics, .. } = request.decode(&guard::DELETE_RECORDS, kafka)?;
    // Each partition that is not refused has a task.
    let mut asked = Vec::new();
    for named in &topics {
        let topic = find_topic(context, TopicRef::Name(&named.name), Operation::Delete);
        for partition in &named.partitions {
            asked.push(find_partition(&topic, partition.partition_index, -1).and_then(|route| {
                let settings = &topic.clone()?.settings;
                if settings.compacts && !settings.deletes {
                    return Err(Refusal::new(Code::PolicyViolation, "the topic is only compacted"));
                }
                let before = (partition.offset != TO_THE_END).then_some(Offset(partition.offset));
                Ok(context.tasks.push(Task::log(route, replica::Request::trim(before))))
            }));
        }
    }
    Ok(Pending::after_tasks(request.version, move |outcomes, _| {
        let mut answers = asked.into_iter().map(|asked| answer(asked, outcomes));
        let topics = topics.into_iter().map(|topic| {
            let partitions =
                topic.partitions.iter().zip(&mut answers).map(|(partition, answer)| {
                    describe(answer).with_partition_index(partition.partition_index)
                });
            DeleteRecordsTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        DeleteRecordsResponse::default().with_topics(topics.collect())
    }))
}

fn describe(answer: Result<Offset, Refusal>) -> DeleteRecordsPartitionResult {
    let result = DeleteRecordsPartitionResult::default();
    match answer {
        Ok(start) => result.with_low_watermark(start.0),

        Err(refusal) => result.with_low_watermark(-1).with_error_code(refusal.code()),
    }
}
