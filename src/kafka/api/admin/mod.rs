//! The requests with which topics and the broker are administered.

pub mod alter_configs;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_log_dirs;
pub mod describe_producers;
pub mod describe_topic_partitions;
pub mod incremental_alter_configs;

use kafka_protocol::ResponseError as Code;

use super::{Context, Kafka, Pending, Request, Violation, guard, repeated};
use crate::kafka::error::Refusal;
use crate::kafka::pending::Outcomes;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::TopicRef;
use crate::meta::{Alteration, Command};
use crate::shard::Task;

/// Kinds of resource that have settings.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// Where a setting's value comes from.
const SET_ON_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;

/// A change to one resource, with its kind and name.
type Change<'a> = ((i8, &'a str), Result<Alteration, Refusal>);

/// Changes, each of which has a task unless it has been refused already.
struct Asked(Vec<Result<(), Refusal>>);

impl Asked {
    fn new(changes: Vec<Change>, only_validates: bool, context: &mut Context) -> Self {
        let twice = repeated(changes.iter().map(|(resource, _)| *resource));
        let ask = |(resource @ (kind, name), alteration): Change| {
            if twice.contains(&resource) {
                return Err(Refusal::new(Code::InvalidRequest, "it is named twice"));
            } else if kind != TOPIC {
                return Err(Refusal::new(
                    Code::InvalidRequest,
                    "only a topic's settings can be altered",
                ));
            }
            let (topic, alteration) =
                (find_topic(context.catalog, TopicRef::Name(name))?.stored.id, alteration?);
            context.tasks.push(Task::Meta(Command::Alter { topic, alteration, only_validates }));
            Ok(())
        };
        Self(changes.into_iter().map(ask).collect())
    }

    fn results(self, outcomes: &mut Outcomes) -> Vec<Result<(), Refusal>> {
        self.0
            .into_iter()
            .map(|asked| asked.and_then(|()| Ok(outcomes.next_topic().map(drop)?)))
            .collect()
    }
}

/// Refuses a list of settings that has one twice.
fn each_once<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), Refusal> {
    let is_clean = repeated(names).is_empty();
    is_clean
        .then_some(())
        .ok_or_else(|| Refusal::new(Code::InvalidRequest, "a setting is named twice"))
}
