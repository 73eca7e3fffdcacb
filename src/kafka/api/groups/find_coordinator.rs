//! FindCoordinator, v0 to v6: always this broker. The first of each kind creates its topic.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Kafka, Pending, Request, Violation, guard};
use crate::group::GroupError;
use crate::kafka::NODE_ID;
use crate::kafka::error::Refusal;
use crate::meta::{Command, Internal};
use crate::shard::Task;

const FIRST_VERSION_WITH_MANY_KEYS: i16 = 4;
/// By key type.
const KINDS: [Internal; 2] = [Internal::Groups, Internal::Transactions];

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, Violation> {
    let FindCoordinatorRequest { key_type, coordinator_keys, .. } =
        request.decode(&guard::FIND_COORDINATOR, kafka)?;
    let kind = KINDS.get(key_type as usize).copied();
    let lacking = move |context: &Context| {
        kind.filter(|&it| context.catalog.coordinators(it).next().is_none())
    };
    context.tasks.extend(lacking(context).map(|kind| Task::Meta(Command::CreateInternal(kind))));
    let (version, host, port) =
        (request.version, StrBytes::from(kafka.identity.host.clone()), kafka.identity.port.into());
    Ok(Pending::after_tasks(version, move |_, context| {
        let (error_code, node_id, host, port) = if lacking(context).is_some() {
            (Refusal::from(GroupError::Unavailable).code(), (-1).into(), StrBytes::default(), -1)
        } else {
            (0, NODE_ID.into(), host, port)
        };
        let response = FindCoordinatorResponse::default();
        if version < FIRST_VERSION_WITH_MANY_KEYS {
            return response
                .with_error_code(error_code)
                .with_node_id(node_id)
                .with_host(host)
                .with_port(port);
        }
        let this = Coordinator::default()
            .with_error_code(error_code)
            .with_node_id(node_id)
            .with_host(host)
            .with_port(port);
        response.with_coordinators(
            coordinator_keys.into_iter().map(|key| this.clone().with_key(key)).collect(),
        )
    }))
}
