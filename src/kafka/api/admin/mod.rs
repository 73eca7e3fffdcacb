//! The requests with which topics and the broker are administered.

pub mod alter_configs;
pub mod alter_partition_reassignments;
mod broker_settings;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_log_dirs;
pub mod describe_producers;
pub mod describe_quorum;
pub mod describe_topic_partitions;
pub mod elect_leaders;
pub mod incremental_alter_configs;
pub mod list_config_resources;
pub mod list_partition_reassignments;

use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsResponse, BrokerId};
use kafka_protocol::protocol::StrBytes;

use super::groups::settings::SettingsTask;
use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, repeated};
use crate::auth::{Kind, Operation};
use crate::base::ids::NodeId;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::TopicRef;
use crate::mail::{Outcomes, Task, TaskHandle};
use crate::meta::{Alteration, Command, Internal, MetaError, Summary};

/// Kinds of resource that have settings.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const LOGGERS: i8 = 8;
const GROUP: i8 = 32;

/// A resource's kind and name.
type Resource = (i8, StrBytes);
type Change = (Resource, Result<Alteration, Refusal>);

/// Whom a change has gone to.
enum Owner {
    Metadata(TaskHandle<Result<Summary, MetaError>>),
    Coordinator(SettingsTask),
    /// It has been made.
    Nobody,
}

/// Changes, each of which has a task unless it has been made or refused already.
struct Asked(Vec<(Resource, Result<Owner, Refusal>)>);

impl Asked {
    fn new(
        changes: Vec<Change>,
        only_validates: bool,
        operation: Operation,
        context: &mut Context,
    ) -> Self {
        let twice = repeated(changes.iter().map(|(resource, _)| resource.clone()));
        let mut ask = |resource @ (kind, name): &Resource, alteration: Result<_, _>| {
            require(context, operation, *kind, name)?;
            match *kind {
                _ if twice.contains(resource) => {
                    Err(Refusal::new(Code::InvalidRequest, "it is named twice"))
                }
                TOPIC => {
                    let (topic, alteration) = (
                        find_topic(context, TopicRef::Name(name), operation)?.stored.id,
                        alteration?,
                    );
                    let command = Command::Alter { topic, alteration, only_validates };
                    Ok(Owner::Metadata(context.tasks.push(Task::meta(command))))
                }
                GROUP => SettingsTask::alter(context, name, alteration?, only_validates)
                    .map(Owner::Coordinator),
                BROKER => {
                    let command =
                        broker_settings::command(name, alteration?, only_validates, context)?;
                    Ok(Owner::Metadata(context.tasks.push(Task::meta(command))))
                }
                LOGGERS => broker_settings::set_levels(name, alteration?, only_validates, context)
                    .map(|()| Owner::Nobody),
                _ => Err(Refusal::new(
                    Code::InvalidRequest,
                    "only topics, groups and the broker have settings",
                )),
            }
        };
        let asked = changes.into_iter().map(|(resource, alteration)| {
            let owner = ask(&resource, alteration);
            (resource, owner)
        });
        Self(asked.collect())
    }

    /// Each resource, with its error's code and message.
    fn results(self, outcomes: &mut Outcomes) -> Vec<(Resource, (i16, Option<StrBytes>))> {
        let results = self.0.into_iter().map(|(resource, owner)| {
            let result = owner.and_then(|owner| match owner {
                Owner::Metadata(handle) => Ok(outcomes.take(handle).map(drop)?),
                Owner::Coordinator(task) => task.answer(outcomes).map(drop),
                Owner::Nobody => Ok(()),
            });
            (resource, Refusal::of(&result))
        });
        results.collect()
    }
}

/// Makes the changes, and replies in the layout of this `version` of AlterConfigs.
fn alter_settings(
    changes: Vec<Change>,
    only_validates: bool,
    version: i16,
    context: &mut Context,
) -> Pending {
    let groups = Vec::from_iter(changes.iter().filter_map(|((kind, name), _)| {
        let is_allowed =
            *kind == GROUP && authorize::may(context, Operation::AlterConfigs, Kind::Group, name);
        is_allowed.then(|| name.clone())
    }));
    let proceed = move |context: &mut Context| {
        let asked = Asked::new(changes, only_validates, Operation::AlterConfigs, context);
        Pending::after_tasks(version, |outcomes, _| {
            let results =
                asked.results(outcomes).into_iter().map(|((kind, name), (code, message))| {
                    AlterConfigsResourceResponse::default()
                        .with_resource_type(kind)
                        .with_resource_name(name)
                        .with_error_code(code)
                        .with_error_message(message)
                });
            AlterConfigsResponse::default().with_responses(results.collect())
        })
    };
    after_elections(groups, proceed, context)
}

/// Clients send a group's settings without a FindCoordinator, which would have created the groups' topic, and they do not
/// try again. So this creates the topic, and waits a little for the coordinators of `groups`.
fn after_elections(
    groups: Vec<StrBytes>,
    proceed: impl FnOnce(&mut Context) -> Pending + 'static,
    context: &mut Context,
) -> Pending {
    const POLL: Duration = Duration::from_millis(20);
    const PATIENCE: Duration = Duration::from_secs(3);
    let are_led = move |context: &Context| {
        groups.iter().all(|it| context.catalog.coordinator_node(Internal::Groups, it).is_some())
    };
    if are_led(context) {
        return proceed(context);
    } else if context.catalog.has_coordinators(Internal::Groups) {
        context.wake_by = Some(context.now.moment + POLL);
    } else {
        context.tasks.push(Task::meta(Command::CreateInternal(Internal::Groups)));
    }
    let (deadline, mut proceed) = (context.now.moment + PATIENCE, Some(proceed));
    Pending::InRounds(Box::new(move |_, context| {
        let may_come = context.catalog.has_coordinators(Internal::Groups) && !context.is_ending;
        if may_come && context.now.moment < deadline && !are_led(context) {
            context.wake_by = Some(context.now.moment + POLL);
            return None;
        }
        Some(proceed.take()?(context))
    }))
}

/// A broker's settings are the cluster's, and so is whatever has no settings.
fn require(context: &Context, operation: Operation, kind: i8, name: &str) -> Result<(), Refusal> {
    match kind {
        TOPIC => authorize::require(context, operation, Kind::Topic, name),
        GROUP => authorize::require(context, operation, Kind::Group, name),
        _ => authorize::require_on_cluster(context, operation),
    }
}

/// Refuses a list of settings that has one twice.
fn each_once<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    let is_clean = repeated(names).is_empty();
    is_clean
        .then_some(())
        .ok_or_else(|| Refusal::new(Code::InvalidRequest, "a setting is named twice"))
}

/// An id that no node can have becomes 0, which none has either.
fn nodes(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|it| NodeId(it.0.try_into().unwrap_or(0))).collect()
}
