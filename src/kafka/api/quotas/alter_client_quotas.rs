//! AlterClientQuotas, v0 and v1. An entity's changes are made all or none.

use kafka_protocol::messages::alter_client_quotas_request::EntryData;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as response,
};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, invalid, repeated};
use crate::auth::{AccessError, Amendment, Operation};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::mail::Task;
use crate::quota::{Entity, Key};

type Edits = Vec<(Key, Option<f64>)>;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let AlterClientQuotasRequest { entries, validate_only, .. } =
        request.decode(&guard::ALTER_CLIENT_QUOTAS, kafka)?;
    let allowed = authorize::require_on_cluster(context, Operation::AlterConfigs);
    let changes = Vec::from_iter(entries.iter().map(|it| allowed.clone().and(interpret(it))));
    let twice = repeated(changes.iter().flatten().map(|(entity, _)| entity.clone()));
    let asked = Vec::from_iter(changes.into_iter().map(|change| {
        let (entity, edits) = change?;
        if twice.contains(&entity) {
            return Err(invalid("the entity is named twice"));
        }
        context.catalog.access.quotas().edited(&entity, &edits).map_err(AccessError::from)?;
        let task = Task::access(Amendment::Quotas { entity, edits });
        Ok((!validate_only).then(|| context.tasks.push(task)))
    }));
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        let results = entries.into_iter().zip(asked).map(|(entry, asked)| {
            let result = asked.and_then(|task| Ok(task.map_or(Ok(()), |it| outcomes.take(it))?));
            let (code, message) = Refusal::of(&result);
            let parts = entry.entity.into_iter().map(|part| {
                response::EntityData::default()
                    .with_entity_type(part.entity_type)
                    .with_entity_name(part.entity_name)
            });
            response::EntryData::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_entity(parts.collect())
        });
        AlterClientQuotasResponse::default().with_entries(results.collect())
    }))
}

fn interpret(entry: &EntryData) -> Result<(Entity, Edits), Refusal> {
    let parts = entry.entity.iter().map(|it| (it.entity_type.as_str(), it.entity_name.as_deref()));
    let entity = Entity::from_parts(parts).map_err(invalid)?;
    if !repeated(entry.ops.iter().map(|op| &op.key)).is_empty() {
        return Err(invalid("a quota is named twice"));
    }
    let edits = entry.ops.iter().map(|op| {
        let key = Key::named(&op.key).ok_or_else(|| {
            let keys = Vec::from_iter(Key::all().map(Key::name)).join(", ");
            invalid(format!("{:.64} is not a quota; there are {keys}", op.key.as_str()))
        })?;
        Ok((key, (!op.remove).then_some(op.value)))
    });
    Ok((entity, edits.collect::<Result<_, Refusal>>()?))
}
