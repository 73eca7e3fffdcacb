//! DescribeProducers, v0: the idempotent producers that a partition remembers. A single node's reply waits
//! until the batches that it describes are synced. In a cluster any replica answers, from what is committed.

use std::rc::Rc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse, TopicName};

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, repeated};
use crate::auth::Operation;
use crate::kafka::error::Refusal;
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::TopicRef;
use crate::mail::Task;
use crate::replica::{self, ActiveProducer};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeProducersRequest { topics, .. } =
        request.decode(&guard::DESCRIBE_PRODUCERS, kafka)?;
    let report = context.reserve_report(usize::MAX)?;
    let named = || {
        topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(|&it| (topic.name.as_str(), it)))
    };
    let twice = repeated(named());
    let ask = |partition @ (name, index)| {
        if twice.contains(&partition) {
            return Err(Refusal::new(Code::InvalidRequest, "the partition is named twice"));
        }
        let route =
            find_partition(&find_topic(context, TopicRef::Name(name), Operation::Read), index, -1)?;
        let producers = context.tasks.push(Task::log(route, replica::Request::producers()));
        let sync =
            context.catalog.cluster.is_none().then(|| Task::log(route, replica::Request::sync()));
        Ok((producers, sync.map(|it| context.tasks.push(it))))
    };
    let asked: Vec<_> = named().map(ask).collect();
    let mut asked = asked.into_iter();
    Ok(Streamed::array_of(
        request.version,
        topics,
        move |topic, outcomes, _| {
            let answers = asked.by_ref().map(|asked| {
                let (producers, sync) = asked?;
                sync.map(|it| outcomes.take(it)).transpose()?;
                let producers = outcomes.take(producers)?;
                Ok(producers.into_iter().filter_map(describe).collect())
            });
            (topic.name, Rc::from_iter(topic.partition_indexes.into_iter().zip(answers)))
        },
        |(name, partitions): &(TopicName, Rc<[_]>)| {
            let (name, partitions) = (name.clone(), Rc::clone(partitions));
            let around =
                move |all| TopicResponse::default().with_name(name.clone()).with_partitions(all);
            Encoder::array(around, partitions.len(), move |at| describe_partition(&partitions[at]))
        },
        |topics| DescribeProducersResponse::default().with_topics(topics),
    )
    .charged_to(report)
    .into())
}

fn describe_partition(
    (index, answer): &(i32, Result<Rc<[ProducerState]>, Refusal>),
) -> Encoder<PartitionResponse> {
    let (error_code, message) = Refusal::of(answer);
    let partition = PartitionResponse::default()
        .with_partition_index(*index)
        .with_error_code(error_code)
        .with_error_message(message);
    let Ok(producers) = answer else { return Encoder::whole(partition) };
    Encoder::list(move |all| partition.clone().with_active_producers(all), producers, Clone::clone)
}

fn describe((id, producer, began): ActiveProducer) -> Option<ProducerState> {
    let last = producer.batches.iter().rfind(|batch| batch.first_sequence >= 0)?;
    let state = ProducerState::default()
        .with_producer_id(id.into())
        .with_producer_epoch(producer.epoch.into())
        .with_last_sequence(last.last_sequence)
        .with_last_timestamp(last.max_timestamp);
    Some(
        state.with_coordinator_epoch(-1).with_current_txn_start_offset(began.map_or(-1, |it| it.0)),
    )
}
