//! OffsetDelete, v0. The offsets of a topic that a member reads are not deleted.

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, locate, submit};
use crate::auth::Operation;
use crate::coordinator::group::Ask;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let OffsetDeleteRequest { group_id, topics: named, .. } =
        request.decode(&guard::OFFSET_DELETE, kafka)?;
    let (mut known, mut topics) = (Vec::new(), Vec::new());
    for topic in named {
        let partitions = topic.partitions.iter().map(|it| {
            let found = locate(context, &topic.name, it.partition_index, Operation::Read)
                .map(|it| known.push(it));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(Refusal::of(&found).0)
        });
        topics.push(
            OffsetDeleteResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name),
        );
    }
    let asked = submit(context, &group_id, Ask::delete_offsets(known));
    Ok(Pending::after_tasks(request.version, |outcomes, _| match answer(asked, outcomes) {
        Ok(results) => {
            let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            for (partition, result) in partitions.filter(|it| it.error_code == 0).zip(results) {
                partition.error_code = Refusal::of(&result.map_err(Into::into)).0;
            }
            OffsetDeleteResponse::default().with_topics(topics)
        }
        Err(refusal) => OffsetDeleteResponse::default().with_error_code(refusal.code()),
    }))
}
