//! DescribeCluster, v0 to v2: the brokers, and as the controller the leader of the metadata group.
//! A node that cannot be reached counts as fenced.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::{CLUSTER, Kind};
use crate::base::ids::NodeId;
use crate::kafka::authorize;
use crate::kafka::identity::Endpoint;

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
        include_fenced_brokers,
        ..
    } = request.decode(&guard::DESCRIBE_CLUSTER, kafka)?;
    let listed = kafka
        .identity
        .endpoints(context)
        .into_iter()
        .filter(|it| it.is_up || include_fenced_brokers);
    let broker = |Endpoint { id, host, port, rack, is_up }| {
        DescribeClusterBroker::default()
            .with_broker_id(id.into())
            .with_host(host)
            .with_port(port)
            .with_rack(rack)
            .with_is_fenced(!is_up)
    };
    let controller = match &context.catalog.cluster {
        Some(cluster) => cluster.metadata_leader().node.filter(|&it| cluster.is_up(it)),
        None => Some(NodeId::FIRST),
    };
    let response = DescribeClusterResponse::default();
    let response = match endpoint_type {
        BROKERS => response
            .with_cluster_id(kafka.identity.cluster_id().into())
            .with_controller_id(controller.map_or(-1, |it| it.0.into()).into())
            .with_cluster_authorized_operations(authorize::operations(
                context,
                Kind::Cluster,
                CLUSTER,
                is_asked,
            ))
            .with_brokers(listed.map(broker).collect()),
        CONTROLLERS => response.with_error_code(Code::MismatchedEndpointType.code()),
        _ => response.with_error_code(Code::UnsupportedEndpointType.code()),
    };
    Ok(Pending::reply(request.version, response))
}
