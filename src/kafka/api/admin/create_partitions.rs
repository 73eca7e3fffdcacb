//! CreatePartitions, v0 to v3. The reply comes when the new ones are usable on every shard.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::{Asked, Context, Kafka, Pending, ProtocolError, Request, TOPIC, guard};
use crate::auth::{Kind, Operation};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::meta::Alteration;

pub const FIRST_REFUSABLE_VERSION: i16 = 3;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let CreatePartitionsRequest { topics, validate_only, .. } =
        request.decode(&guard::CREATE_PARTITIONS, kafka)?;
    let changes = topics.iter().map(|topic| {
        let had = context.catalog.named(&topic.name).map(|it| it.partition_count());
        let added = had.map_or(0, |had| (topic.count.max(0) as usize).saturating_sub(had));
        let alteration = interpret(topic, added).and_then(|alteration| {
            // Without the right, a refusal for the quota would tell that the topic exists.
            let may = authorize::may(context, Operation::Alter, Kind::Topic, &topic.name);
            if may && added > 0 && !validate_only {
                let added = added.min(kafka.max_partitions());
                request.admit_mutations(added, FIRST_REFUSABLE_VERSION, context)?;
            }
            Ok(alteration)
        });
        ((TOPIC, topic.name.0.clone()), alteration)
    });
    let asked = Asked::new(changes.collect(), validate_only, Operation::Alter, context);
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        let results =
            asked.results(outcomes).into_iter().map(|((_, name), (error_code, message))| {
                CreatePartitionsTopicResult::default()
                    .with_name(name.into())
                    .with_error_code(error_code)
                    .with_error_message(message)
            });
        CreatePartitionsResponse::default().with_results(results.collect())
    }))
}

/// An empty list of assignments is not the same as none.
fn interpret(topic: &CreatePartitionsTopic, added: usize) -> Result<Alteration, Refusal> {
    if added > 0 && topic.assignments.as_ref().is_some_and(Vec::is_empty) {
        return Err(Refusal::new(
            Code::InvalidReplicaAssignment,
            "each new partition needs one assignment",
        ));
    }
    let replicas = topic.assignments.iter().flatten().map(|it| super::nodes(&it.broker_ids));
    Ok(Alteration::Partitions(topic.count, replicas.collect()))
}
