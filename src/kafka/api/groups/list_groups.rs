//! ListGroups, v0 to v5. It is refused if any coordinator cannot answer.

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::coordinator::group::{self, Ask};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::meta::Internal;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let ListGroupsRequest { states_filter, types_filter, .. } =
        request.decode(&guard::LIST_GROUPS, kafka)?;
    let coordinators = context.catalog.coordinators(Internal::Groups);
    let list = |route| context.tasks.push(group::task(route, String::new(), Ask::list()));
    let handles = Vec::from_iter(coordinators.map(list));
    Ok(Pending::after_tasks(request.version, move |outcomes, context| {
        let sees_all = authorize::may(context, Operation::Describe, Kind::Cluster, CLUSTER);
        let mut response = ListGroupsResponse::default();
        for handle in handles {
            let groups = match outcomes.take(handle) {
                Ok(groups) => groups,
                Err(error) => {
                    return ListGroupsResponse::default()
                        .with_error_code(Refusal::from(error).code());
                }
            };
            for (name, summary) in groups {
                let kind = if summary.is_classic { "classic" } else { "consumer" };
                let is_visible =
                    sees_all || authorize::may(context, Operation::Describe, Kind::Group, &name);
                if is_visible
                    && passes(&states_filter, summary.state)
                    && passes(&types_filter, kind)
                {
                    let group = ListedGroup::default()
                        .with_group_id(GroupId(name.into()))
                        .with_protocol_type(summary.protocol_type.into())
                        .with_group_state(summary.state.into())
                        .with_group_type(kind.into());
                    response.groups.push(group);
                }
            }
        }
        response
    }))
}

fn passes(filter: &[StrBytes], word: &str) -> bool {
    filter.is_empty() || filter.iter().any(|it| it.trim().eq_ignore_ascii_case(word))
}
