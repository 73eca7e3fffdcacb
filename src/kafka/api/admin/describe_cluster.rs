//! DescribeCluster, v0 to v2: this broker, which is also the controller.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::{CLUSTER, Kind};
use crate::kafka::{NODE_ID, authorize};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeClusterRequest {
        endpoint_type,
        include_cluster_authorized_operations: is_asked,
        ..
    } = request.decode(&guard::DESCRIBE_CLUSTER, kafka)?;
    let (host, port) = kafka.identity.address(context);
    let broker = DescribeClusterBroker::default()
        .with_broker_id(NODE_ID.into())
        .with_host(host)
        .with_port(port);
    let response = DescribeClusterResponse::default();
    let response = match endpoint_type {
        BROKERS => response
            .with_cluster_id(kafka.identity.cluster_id().into())
            .with_controller_id(NODE_ID.into())
            .with_cluster_authorized_operations(authorize::operations(
                context,
                Kind::Cluster,
                CLUSTER,
                is_asked,
            ))
            .with_brokers(vec![broker]),
        CONTROLLERS => response.with_error_code(Code::MismatchedEndpointType.code()),
        _ => response.with_error_code(Code::UnsupportedEndpointType.code()),
    };
    Ok(Pending::reply(request.version, response))
}
