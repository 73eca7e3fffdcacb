//! FindCoordinator, v0 to v6: the leader of the coordinator's log. The first of each kind creates its topic.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::{Kind, Operation};
use crate::coordinator::group::GroupError;
use crate::kafka::error::Refusal;
use crate::kafka::{authorize, leaders};
use crate::mail::Task;
use crate::meta::{Command, Internal};

const FIRST_VERSION_WITH_MANY_KEYS: i16 = 4;
/// By key type.
const KINDS: [(Internal, Kind); 2] =
    [(Internal::Groups, Kind::Group), (Internal::Transactions, Kind::TransactionalId)];

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let FindCoordinatorRequest { key, key_type, coordinator_keys, .. } =
        request.decode(&guard::FIND_COORDINATOR, kafka)?;
    let (version, kind) = (request.version, KINDS.get(key_type as usize).copied());
    let keys = if version < FIRST_VERSION_WITH_MANY_KEYS { vec![key] } else { coordinator_keys };
    let allowed = Vec::from_iter(keys.iter().map(|key| match kind {
        Some((_, kind)) => authorize::require(context, Operation::Describe, kind, key),
        None => authorize::require_on_cluster(context, Operation::ClusterAction),
    }));
    let is_unled = |key: &StrBytes| {
        kind.is_some_and(|it| context.catalog.coordinator_node(it.0, key).is_none())
    };
    if context.catalog.cluster.is_some() && keys.iter().any(is_unled) {
        leaders::send_away_in_time(context)?;
    }
    let lacking = move |context: &Context| {
        kind.map(|it| it.0).filter(|&it| !context.catalog.has_coordinators(it))
    };
    if let Some(topic) = lacking(context).filter(|_| allowed.iter().any(Result::is_ok)) {
        context.tasks.push(Task::meta(Command::CreateInternal(topic)));
    }
    let endpoints = kafka.identity.endpoints(context);
    Ok(Pending::after_tasks(version, move |_, context| {
        let locate = |key: &str| {
            let node = kind.map_or(Some(context.catalog.own_node()), |it| {
                context.catalog.coordinator_node(it.0, key)
            });
            let found = endpoints.iter().find(|it| Some(it.id) == node.map(|it| it.0.into()));
            found.ok_or_else(|| Refusal::from(GroupError::Unavailable))
        };
        let mut found = Vec::from_iter(keys.into_iter().zip(allowed).map(|(key, allowed)| {
            let (located, it) = (
                allowed.and_then(|()| locate(&key)),
                Coordinator::default().with_error_message(None).with_key(key),
            );
            match located {
                Ok(at) => {
                    it.with_node_id(at.id.into()).with_host(at.host.clone()).with_port(at.port)
                }
                Err(refusal) => {
                    it.with_error_code(refusal.code()).with_node_id((-1).into()).with_port(-1)
                }
            }
        }));
        let response = FindCoordinatorResponse::default().with_error_message(None);
        match found.pop_if(|_| version < FIRST_VERSION_WITH_MANY_KEYS) {
            Some(Coordinator { error_code, node_id, host, port, .. }) => response
                .with_error_code(error_code)
                .with_node_id(node_id)
                .with_host(host)
                .with_port(port),
            None => response.with_coordinators(found),
        }
    }))
}
