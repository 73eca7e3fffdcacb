//! ListGroups, v0 to v5. It is refused if any coordinator cannot answer.

use std::rc::Rc;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::coordinator::group::{self, Ask, Summary};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::mail::Outcomes;
use crate::meta::Internal;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let ListGroupsRequest { states_filter, types_filter, .. } =
        request.decode(&guard::LIST_GROUPS, kafka)?;
    let report = context.reserve_report(usize::MAX)?;
    let coordinators = context.catalog.coordinators(Internal::Groups);
    let list = |route| context.tasks.push(group::task(route, String::new(), Ask::list()));
    let handles = Vec::from_iter(coordinators.map(list));
    let gather = move |outcomes: &mut Outcomes, context: &Context| {
        let sees_all = authorize::may(context, Operation::Describe, Kind::Cluster, CLUSTER);
        let mut all = Vec::new();
        for handle in handles {
            all.extend(outcomes.take(handle)?.into_iter().filter(|(name, summary)| {
                (sees_all || authorize::may(context, Operation::Describe, Kind::Group, name))
                    && passes(&states_filter, summary.state)
                    && passes(&types_filter, summary.kind.name())
            }));
        }
        Ok(Rc::from(all))
    };
    let respond = |groups: &Result<Rc<[_]>, Refusal>| {
        let response = ListGroupsResponse::default().with_error_code(Refusal::of(groups).0);
        let Ok(groups) = groups else { return Encoder::whole(response) };
        Encoder::list(move |all| response.clone().with_groups(all), groups, describe)
    };
    Ok(Streamed::single(request.version, gather, respond).charged_to(report).into())
}

fn describe((name, summary): &(String, Summary)) -> ListedGroup {
    ListedGroup::default()
        .with_group_id(GroupId(name.clone().into()))
        .with_protocol_type(summary.protocol_type.clone().into())
        .with_group_state(summary.state.into())
        .with_group_type(summary.kind.name().into())
}

fn passes(filter: &[StrBytes], word: &str) -> bool {
    filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(word))
}
