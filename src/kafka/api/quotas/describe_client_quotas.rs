//! DescribeClientQuotas, v0 and v1: the entities that have each part that the request asks for. If it is
//! strict, they have no other.

use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, invalid, repeated,
};
use crate::auth::Operation;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::mail::Outcomes;
use crate::quota::{Entity, Values};

/// How a component is matched.
const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
/// Any name, and the default too.
const ANY: i8 = 2;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeClientQuotasRequest { components, strict, .. } =
        request.decode(&guard::DESCRIBE_CLIENT_QUOTAS, kafka)?;
    let allowed = authorize::require_on_cluster(context, Operation::DescribeConfigs);
    let response = DescribeClientQuotasResponse::default().with_error_message(None);
    if let Err(refusal) = allowed.and_then(|()| check(&components)) {
        let response = response.with_error_code(refusal.code()).with_error_message(refusal.text());
        return Ok(Pending::reply(request.version, response.with_entries(None)));
    }
    let quotas = context.catalog.access.quotas();
    let report = context.reserve_urgent_report(quotas.memory_bytes())?;
    let mut all = Vec::from_iter(quotas.iter().map(|(entity, _)| Arc::clone(entity))).into_iter();
    let next = move |_: &mut Outcomes, context: &Context| {
        let mut entities = all.by_ref().filter(|entity| passes(entity, &components, strict));
        entities.find_map(|entity| {
            let values = context.catalog.access.quotas().values_of(&entity);
            (!values.is_empty()).then_some((entity, values))
        })
    };
    let around = move |entries| response.clone().with_entries(Some(entries));
    Ok(Streamed::array(request.version, next, describe, around).charged_to(report).into())
}

fn check(components: &[ComponentData]) -> Result<(), Refusal> {
    let kinds = || components.iter().map(|it| it.entity_type.as_str());
    if let Some(kind) = kinds().find(|kind| !Entity::KINDS.contains(kind)) {
        // This is Kafka's code for it.
        let message = format!("{kind:.64} is not a kind of entity");
        return Err(Refusal::new(Code::UnsupportedVersion, message));
    } else if !repeated(kinds()).is_empty() {
        return Err(invalid("a kind of entity is named twice"));
    } else if components.len() > 1 && kinds().any(|kind| kind == Entity::IP) {
        return Err(invalid("an IP address does not go with a user or a client id"));
    }
    let is_sound = |it: &ComponentData| {
        matches!((it.match_type, &it._match), (EXACT, Some(_)) | (DEFAULT | ANY, None))
    };
    let is_sound = components.iter().all(is_sound);
    is_sound
        .then_some(())
        .ok_or_else(|| invalid("an exact match needs a name, and no other has one"))
}

fn passes(entity: &Entity, components: &[ComponentData], is_strict: bool) -> bool {
    let parts = entity.parts();
    let has = |wanted: &ComponentData| {
        let (kind, name) = (wanted.entity_type.as_str(), wanted._match.as_deref());
        match wanted.match_type {
            ANY => parts.iter().any(|it| it.0 == kind),
            // An address has many spellings.
            _ if kind == Entity::IP => Entity::from_parts([(kind, name)]).as_ref() == Ok(entity),
            _ => parts.iter().any(|it| it.0 == kind && it.1.as_deref() == name),
        }
    };
    components.iter().all(has) && (!is_strict || parts.len() == components.len())
}

fn describe((entity, values): &(Arc<Entity>, Values)) -> Encoder<EntryData> {
    let parts = entity.parts().into_iter().map(|(kind, name)| {
        EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(Into::into))
    });
    let values = values
        .iter()
        .map(|&(key, value)| ValueData::default().with_key(key.name().into()).with_value(value));
    Encoder::whole(EntryData::default().with_entity(parts.collect()).with_values(values.collect()))
}
