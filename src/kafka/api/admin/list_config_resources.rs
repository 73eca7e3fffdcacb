//! ListConfigResources, v0 and v1: what has settings. Version 0 asks for subscriptions to clients' metrics, of which there are none.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::{
    BROKER, Context, Encoder, GROUP, Kafka, LOGGERS, Pending, ProtocolError, Request, Streamed,
    TOPIC, guard,
};
use crate::auth::{Kind, Operation};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::targets::visible_topics;

const CLIENT_METRICS: i8 = 16;
const KINDS: [i8; 5] = [TOPIC, BROKER, LOGGERS, CLIENT_METRICS, GROUP];

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let ListConfigResourcesRequest { resource_types: kinds, .. } =
        request.decode(&guard::LIST_CONFIG_RESOURCES, kafka)?;
    let allowed =
        authorize::require_on_cluster(context, Operation::DescribeConfigs).and_then(|()| {
            let is_known = kinds.iter().all(|it| KINDS.contains(it));
            is_known.then_some(()).ok_or_else(|| {
                Refusal::new(Code::UnsupportedVersion, "no such kind of resource has settings")
            })
        });
    if let Err(refusal) = allowed {
        return Ok(Pending::reply(
            request.version,
            ListConfigResourcesResponse::default().with_error_code(refusal.code()),
        ));
    }
    let (report, mut all) = (context.reserve_report(usize::MAX)?, Vec::new());
    for kind in KINDS
        .into_iter()
        .filter(|it| request.version > 0 && (kinds.is_empty() || kinds.contains(it)))
    {
        let names: Vec<String> = match kind {
            TOPIC => visible_topics(context).into_iter().map(|it| it.stored.name.clone()).collect(),
            BROKER | LOGGERS => {
                kafka.identity.endpoints(context).iter().map(|it| it.id.to_string()).collect()
            }
            GROUP => {
                let groups = context.catalog.share_groups.stored().map(|it| it.group);
                groups
                    .filter(|it| authorize::may(context, Operation::Describe, Kind::Group, it))
                    .collect()
            }
            _ => Vec::new(),
        };
        all.extend(names.into_iter().map(|name| (kind, name)));
    }
    let describe = |(kind, name): &(i8, String)| {
        Encoder::whole(
            ConfigResource::default()
                .with_resource_type(*kind)
                .with_resource_name(name.clone().into()),
        )
    };
    let around = |all| ListConfigResourcesResponse::default().with_config_resources(all);
    Ok(Streamed::array_of(request.version, all, |it, _, _| it, describe, around)
        .charged_to(report)
        .into())
}
