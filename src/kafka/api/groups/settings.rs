//! A group's settings by Kafka's names, for the requests that describe and alter settings.

use kafka_protocol::ResponseError as Code;

use super::Context;
use crate::coordinator::group::{
    Ask, DEFAULT_HEARTBEAT_MS, DEFAULT_SESSION_MS, GroupError, TimingChange,
};
use crate::format::group::Timing;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::{Submitted, answer};
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, Outcomes, Task, TaskHandle};
use crate::meta::{Alteration, Edit, Internal};

const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
const SESSION: &str = "consumer.session.timeout.ms";

/// Each setting's name, its value if it has been given one, and its default.
pub type Described = [(&'static str, Option<u32>, u32); 2];

/// A request to read or alter a group's settings.
pub enum SettingsTask {
    /// No group has been stored yet.
    Unneeded,
    Local(Submitted<Result<Timing, GroupError>>),
    /// Clients send it to any node, and that passes it on to the coordinator's.
    Remote(TaskHandle<Remote<Result<Timing, GroupError>>>),
}

impl SettingsTask {
    pub fn read(context: &mut Context, group: &str) -> Self {
        match context.catalog.coordinator_of(Internal::Groups, group) {
            Some(_) => Self::new(context, group, TimingChange::default()),
            None => Self::Unneeded,
        }
    }

    fn new(context: &mut Context, group: &str, change: TimingChange) -> Self {
        let TimingChange { heartbeat_ms, session_ms, only_validates } = change;
        let elsewhere = context
            .catalog
            .coordinator_node(Internal::Groups, group)
            .filter(|&it| it != context.catalog.own_node());
        match (super::task(context, group, Ask::alter_timing(change)), elsewhere) {
            (Ok(_), Some(node)) => {
                let task = RemoteTask::AlterTiming {
                    group: group.into(),
                    heartbeat_ms,
                    session_ms,
                    only_validates,
                };
                Self::Remote(context.tasks.push(Task::remote(FIRST_SHARD, node, &task)))
            }
            (task, _) => Self::Local(task.map(|it| context.tasks.push(it))),
        }
    }

    /// The groups' topic has to exist.
    pub fn alter(
        context: &mut Context,
        group: &str,
        alteration: Alteration,
        only_validates: bool,
    ) -> Result<Self, Refusal> {
        let change = TimingChange { only_validates, ..interpret(alteration)? };
        Ok(Self::new(context, group, change))
    }

    pub fn answer(self, outcomes: &mut Outcomes) -> Result<Described, Refusal> {
        let timing = match self {
            Self::Unneeded => Timing::default(),
            Self::Local(asked) => answer(asked, outcomes)?,
            Self::Remote(asked) => {
                outcomes.take(asked).0.unwrap_or(Err(GroupError::Unavailable))?
            }
        };
        Ok([
            (HEARTBEAT, timing.heartbeat_ms, DEFAULT_HEARTBEAT_MS),
            (SESSION, timing.session_ms, DEFAULT_SESSION_MS),
        ])
    }
}

fn interpret(alteration: Alteration) -> Result<TimingChange, Refusal> {
    let (unnamed, edits) = match alteration {
        Alteration::Settings(given) => {
            (Some(None), given.into_iter().map(|(name, value)| (name, Edit::Set(value))).collect())
        }
        Alteration::Edits(edits) => (None, edits),
        Alteration::Partitions(..) => {
            return Err(Refusal::new(Code::InvalidRequest, "only a topic has partitions"));
        }
    };
    let mut change =
        TimingChange { heartbeat_ms: unnamed, session_ms: unnamed, only_validates: false };
    for (name, edit) in edits {
        let refuse =
            |problem: &str| Refusal::new(Code::InvalidConfig, format!("{name:.64} {problem}"));
        let time_ms = match name.as_str() {
            HEARTBEAT => &mut change.heartbeat_ms,
            SESSION => &mut change.session_ms,
            _ if matches!(edit, Edit::Delete) => continue,
            _ => {
                return Err(refuse(&format!(
                    "is not a group setting here; there are {HEARTBEAT}, {SESSION}"
                )));
            }
        };
        *time_ms = Some(match edit {
            Edit::Set(value) => {
                Some(value.trim().parse().map_err(|_| refuse("must be a number of milliseconds"))?)
            }
            Edit::Delete => None,
            Edit::Append(_) | Edit::Subtract(_) => return Err(refuse("is not a list")),
        });
    }
    Ok(change)
}
