//! AlterPartitionReassignments, v0 and v1. The reply comes when the moves are decided. All partitions of one topic
//! share their outcome, since those of one log cannot be parted.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignableTopic;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::Operation;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::mail::Task;
use crate::meta::{Catalog, Command, MetaError};
use crate::partition::LogError;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let AlterPartitionReassignmentsRequest {
        topics,
        allow_replication_factor_change: may_resize,
        ..
    } = request.decode(&guard::ALTER_PARTITION_REASSIGNMENTS, kafka)?;
    let allowed = authorize::require_on_cluster(context, Operation::Alter);
    let (error_code, message) = Refusal::of(&allowed);
    let ask = |topic: ReassignableTopic| {
        let command = allowed.clone().and_then(|()| interpret(&topic, may_resize, context.catalog));
        (topic, command.map(|it| context.tasks.push(Task::meta(it))))
    };
    let asked = Vec::from_iter(topics.into_iter().map(ask));
    Ok(Pending::array_of(
        request.version,
        asked.into_iter(),
        |(topic, asked), outcomes, _| {
            let (code, message) = Refusal::of(&answer(asked, outcomes));
            let result = ReassignablePartitionResponse::default()
                .with_error_code(code)
                .with_error_message(message);
            let partitions = topic
                .partitions
                .iter()
                .map(|it| result.clone().with_partition_index(it.partition_index));
            ReassignableTopicResponse::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        },
        move |topics| {
            AlterPartitionReassignmentsResponse::default()
                .with_allow_replication_factor_change(may_resize)
                .with_error_code(error_code)
                .with_error_message(message.clone())
                .with_responses(topics)
        },
    ))
}

fn interpret(
    named: &ReassignableTopic,
    may_resize: bool,
    catalog: &Catalog,
) -> Result<Command, Refusal> {
    let (topic, mut moves) =
        (catalog.named(&named.name).ok_or(MetaError::Unknown)?, BTreeMap::new());
    for asked in &named.partitions {
        let partition =
            topic.route(asked.partition_index).ok_or(LogError::UnknownPartition)?.partition;
        let factor = topic.assignment(partition).map_or(1, |it| it.wanted().len());
        if !may_resize && asked.replicas.as_ref().is_some_and(|it| it.len() != factor) {
            return Err(Refusal::new(
                Code::InvalidReplicationFactor,
                "the request does not allow another replication factor",
            ));
        } else if moves.insert(partition, asked.replicas.as_deref().map(super::nodes)).is_some() {
            return Err(Refusal::new(Code::InvalidRequest, "a partition is named twice"));
        }
    }
    Ok(Command::Reassign(topic.stored.id, moves))
}
