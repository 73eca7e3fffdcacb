//! ListConfigResources, v0 and v1: what has settings. Version 0 asks for subscriptions to clients' metrics, of which there are none.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::{
    BROKER, Context, Encoder, GROUP, Kafka, LOGGERS, Pending, ProtocolError, Request, Streamed,
    TOPIC, guard,
};
use crate::auth::{Kind, Operation};
use crate::coordinator::group::GroupError;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::targets::visible_topics;
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, Outcomes, Task, TaskHandle};
use crate::meta::Internal;

/// One coordinator's groups that have `consumer.` settings.
type Timed = Remote<Result<Vec<String>, GroupError>>;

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
    let report = context.reserve_report(usize::MAX)?;
    let kinds = KINDS
        .into_iter()
        .filter(|it| request.version > 0 && (kinds.is_empty() || kinds.contains(it)));
    let (kinds, catalog) = (Vec::from_iter(kinds), context.catalog);
    let nodes =
        Vec::from_iter(kafka.identity.endpoints(context).iter().map(|it| it.id.to_string()));
    let coordinators =
        catalog.all_coordinators(Internal::Groups).filter(|_| kinds.contains(&GROUP));
    let timed: Vec<Option<TaskHandle<Timed>>> = coordinators
        .map(|(route, node)| {
            Some(context.tasks.push(Task::remote(
                FIRST_SHARD,
                node?,
                &RemoteTask::TimedGroups(route.partition),
            )))
        })
        .collect();
    let gather = move |outcomes: &mut Outcomes, context: &Context| {
        let timed: Option<Vec<_>> =
            timed.into_iter().map(|it| outcomes.take(it?).0?.ok()).collect();
        let mut groups = BTreeSet::from_iter(timed?.into_iter().flatten());
        groups.extend(context.catalog.share_groups.stored().map(|it| it.group));
        groups.retain(|it| authorize::may(context, Operation::Describe, Kind::Group, it));
        let names = |kind| match kind {
            TOPIC => visible_topics(context).into_iter().map(|it| it.stored.name.clone()).collect(),
            BROKER | LOGGERS => nodes.clone(),
            GROUP => groups.iter().cloned().collect(),
            _ => Vec::new(),
        };
        Some(Rc::from_iter(
            kinds.iter().flat_map(|&kind| names(kind).into_iter().map(move |it| (kind, it))),
        ))
    };
    let respond = |all: &Option<Rc<[(i8, String)]>>| {
        let code = if all.is_some() { 0 } else { Code::CoordinatorNotAvailable.code() };
        Encoder::list(
            move |all| {
                ListConfigResourcesResponse::default()
                    .with_error_code(code)
                    .with_config_resources(all)
            },
            &all.clone().unwrap_or_default(),
            |(kind, name)| {
                ConfigResource::default()
                    .with_resource_type(*kind)
                    .with_resource_name(name.clone().into())
            },
        )
    };
    Ok(Streamed::single(request.version, gather, respond).charged_to(report).into())
}
