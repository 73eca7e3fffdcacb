//! DeleteGroups, v0 to v2. A group without members goes, with its offsets, or with its progress as a share group.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, submit_each};
use crate::coordinator::group::{Ask, GroupError};
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;
use crate::mail::Task;
use crate::meta::{Command, GroupCommand};
use std::collections::BTreeSet;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DeleteGroupsRequest { groups_names, .. } = request.decode(&guard::DELETE_GROUPS, kafka)?;
    let asked = submit_each(context, groups_names, Ask::delete);
    let version = request.version;
    Ok(Pending::in_two_rounds(move |outcomes, context| {
        let topics = context.catalog.topics();
        let subscribed =
            BTreeSet::from_iter(topics.flat_map(|it| it.subscriptions()).map(|it| it.0.as_str()));
        let asked = Vec::from_iter(asked.into_iter().map(|(asked, name)| {
            let deleted = asked.map(|it| outcomes.take(it));
            // An earlier attempt may have got no further than the coordinator.
            let has_progress = matches!(deleted, Ok(Ok(()) | Err(GroupError::UnknownGroup)))
                && subscribed.contains(name.as_str());
            let forget = has_progress
                .then(|| Task::meta(Command::of_group(&name, GroupCommand::Unsubscribe(None))));
            (name, deleted.and_then(|it| Ok(it?)), forget.map(|it| context.tasks.push(it)))
        }));
        Pending::after_tasks(version, |outcomes, _| {
            let results = asked.into_iter().map(|(name, deleted, forgotten)| {
                let result = forgotten.map_or(deleted, |it| answer(Ok(it), outcomes).map(drop));
                DeletableGroupResult::default()
                    .with_group_id(name)
                    .with_error_code(Refusal::of(&result).0)
            });
            DeleteGroupsResponse::default().with_results(results.collect())
        })
    }))
}
