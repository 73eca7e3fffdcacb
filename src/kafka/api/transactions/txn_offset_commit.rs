//! TxnOffsetCommit, v0 to v5: offsets that count once their transaction commits. From v5 on the
//! group need not have been added to it (KIP-890).

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

use super::{Context, Kafka, Pending, ProtocolError, Refusal, Request, guard, producer, submit};
use crate::coordinator::group::{self, GroupError};
use crate::coordinator::txn::{Ask, TxnError};
use crate::format::transaction::Participant;
use crate::kafka::api::groups::offset_commit::Commits;
use crate::kafka::api::groups::{self, identity};
use crate::kafka::authorize::is_denial;
use crate::kafka::error::refuse_write;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking: TxnOffsetCommitRequest = request.decode(&guard::TXN_OFFSET_COMMIT, kafka)?;
    let (version, mut commits, mut topics) =
        (request.version, Commits::new(context, None), Vec::new());
    for topic in asking.topics {
        let partitions = topic.partitions.into_iter().map(|it| {
            let place = (it.committed_offset, it.committed_leader_epoch);
            let error_code =
                commits.add(&topic.name, it.partition_index, place, it.committed_metadata);
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(error_code)
        });
        topics.push(
            TxnOffsetCommitResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name),
        );
    }
    let producer = producer(asking.producer_id, asking.producer_epoch);
    let who =
        identity(&asking.member_id, asking.group_instance_id, asking.generation_id_or_member_epoch);
    let stage = group::Ask::stage(who, producer.id, commits.offsets);
    let asked = groups::task(context, &asking.group_id, stage).and_then(|write| {
        let (to, enlists) = (Participant::Group(asking.group_id.to_string()), version >= 5);
        submit(context, &asking.transactional_id, Ask::write(producer, to, enlists, write))
    });

    Ok(Pending::after_tasks(version, move |outcomes, _| {
        let error_code = match asked.map(|handle| outcomes.take(handle).0) {
            Ok(Ok(Ok(()))) => 0,
            Ok(Ok(Err(GroupError::UnknownGroup | GroupError::StaleEpoch))) => {
                Refusal::from(GroupError::IllegalGeneration).code()
            }
            Ok(Ok(Err(GroupError::NoRoom))) => {
                Refusal::new(Code::InvalidCommitOffsetSize, GroupError::NoRoom).code()
            }
            Ok(Ok(Err(error))) => Refusal::from(error).code(),
            // The code that clients retry here.
            Ok(Err(TxnError::Busy | TxnError::Unavailable)) => {
                Code::CoordinatorLoadInProgress.code()
            }
            Ok(Err(error)) => refuse_write(error, version >= 4).code(),
            Err(refusal) => refusal.code(),
        };
        let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions
            .filter(|it| it.error_code == 0 || is_denial(error_code))
            .for_each(|it| it.error_code = error_code);
        TxnOffsetCommitResponse::default().with_topics(topics)
    }))
}
