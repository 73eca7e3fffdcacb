//! CreatePartitions, v0 to v3. The reply comes when the new ones are usable on every shard.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::{Asked, Context, Kafka, Pending, ProtocolError, Request, TOPIC, guard};
use crate::auth::{Kind, Operation};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::meta::{Alteration, Catalog};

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
        let alteration = interpret(topic, context.catalog).and_then(|alteration| {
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

fn interpret(topic: &CreatePartitionsTopic, catalog: &Catalog) -> Result<Alteration, Refusal> {
    let added = i64::from(topic.count)
        - catalog.named(&topic.name).map_or(0, |it| it.partition_count() as i64);
    if let Some(assignments) = topic.assignments.as_ref().filter(|_| added > 0) {
        super::check_assigned(assignments.iter().map(|it| &it.broker_ids[..]), catalog)?;
        if assignments.len() as i64 != added {
            return Err(Refusal::new(
                Code::InvalidReplicaAssignment,
                "each new partition needs one assignment",
            ));
        }
    }
    Ok(Alteration::Partitions(topic.count))
}
