//! FindCoordinator, v0 to v6: always this broker. librdkafka uses lz4 only where this is served.

use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Kafka, Pending, Request, Violation, guard};
use crate::kafka::NODE_ID;

const FIRST_VERSION_WITH_MANY_KEYS: i16 = 4;

pub fn begin(kafka: &mut Kafka, request: &Request, _: &mut Context) -> Result<Pending, Violation> {
    let FindCoordinatorRequest { coordinator_keys, .. } =
        request.decode(&guard::FIND_COORDINATOR, kafka)?;
    let (host, port) = (StrBytes::from(kafka.identity.host.clone()), kafka.identity.port.into());
    let response = if request.version < FIRST_VERSION_WITH_MANY_KEYS {
        FindCoordinatorResponse::default()
            .with_node_id(NODE_ID.into())
            .with_host(host)
            .with_port(port)
    } else {
        let this =
            Coordinator::default().with_node_id(NODE_ID.into()).with_host(host).with_port(port);
        FindCoordinatorResponse::default().with_coordinators(
            coordinator_keys.into_iter().map(|key| this.clone().with_key(key)).collect(),
        )
    };
    Ok(Pending::reply(request.version, response))
}
