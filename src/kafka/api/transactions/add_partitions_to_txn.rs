//! AddPartitionsToTxn, v0 to v3. If one partition does not exist, none is added.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult as PartitionResult,
    AddPartitionsToTxnTopicResult as TopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};

use super::{
    Context, Kafka, Pending, ProtocolError, Refusal, Request, guard, producer, reply, submit,
};
use crate::auth::Operation;
use crate::coordinator::txn::Ask;
use crate::format::transaction::Participant;
use crate::kafka::targets::locate;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking: AddPartitionsToTxnRequest = request.decode(&guard::ADD_PARTITIONS_TO_TXN, kafka)?;
    let (version, topics) = (request.version, asking.v3_and_below_topics);
    let named =
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|&it| (&topic.name, it)));
    let found =
        Vec::from_iter(named.map(|(topic, index)| locate(context, topic, index, Operation::Write)));
    let asked = match found.iter().map(|it| it.clone().map(Participant::Partition)).collect() {
        Ok(all) => {
            let producer =
                producer(asking.v3_and_below_producer_id, asking.v3_and_below_producer_epoch);
            submit(context, &asking.v3_and_below_transactional_id, Ask::enlist(producer, all))
        }
        Err(refusal) => Err(Refusal::new(Code::OperationNotAttempted, &refusal.message)),
    };
    Ok(Pending::after_tasks(version, move |outcomes, _| {
        let shared_code = reply(asked, outcomes, version >= 2).err().unwrap_or(0);
        let mut codes = found.into_iter().map(|it| it.err().map_or(shared_code, |it| it.code()));
        let topics = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().zip(&mut codes).map(|(index, code)| {
                PartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(code)
            });
            TopicResult::default()
                .with_name(topic.name)
                .with_results_by_partition(partitions.collect())
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
    }))
}
