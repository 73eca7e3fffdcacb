//! DeleteGroups, v0 to v2. A group without members goes, with its offsets.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, submit_each};
use crate::coordinator::group::Ask;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DeleteGroupsRequest { groups_names, .. } = request.decode(&guard::DELETE_GROUPS, kafka)?;
    let asked = submit_each(context, groups_names, Ask::delete);
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        let results = asked.into_iter().map(|(asked, name)| {
            DeletableGroupResult::default()
                .with_group_id(name)
                .with_error_code(Refusal::of(&answer(asked, outcomes)).0)
        });
        DeleteGroupsResponse::default().with_results(results.collect())
    }))
}
