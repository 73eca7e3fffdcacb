//! A group's settings by Kafka's names, for the requests that describe and alter settings.
//!
//! Those of a share group are in the metadata, since the partitions' leaders need them. The others are with the coordinator.

use kafka_protocol::ResponseError as Code;

use super::Context;
use crate::auth::{self, Operation};
use crate::coordinator::group::{
    Ask, DEFAULT_HEARTBEAT_MS, DEFAULT_SESSION_MS, GroupError, TimingChange,
};
use crate::format::group::Timing;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::{Submitted, answer};
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, Outcomes, Task, TaskHandle};
use crate::meta::{
    Alteration, Command, DEAD_LETTER_TOPIC, Described, Edit, GroupCommand, Internal, Kind,
    MetaError, SHARE_SETTINGS, ShareGroup, ShareSettings, Source, Summary, WITHOUT_EFFECT,
};
use std::sync::Arc;

const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";
const SESSION: &str = "consumer.session.timeout.ms";

/// A group's settings as they are.
pub struct GroupSettings {
    timing: Timing,
    share: Arc<ShareGroup>,
}

impl GroupSettings {
    pub fn describe(&self) -> Vec<Described> {
        let describe = |name, kind, given: Option<String>, default: String| {
            let mut it = Described {
                has_effect: !WITHOUT_EFFECT.contains(&name),
                ..Described::new(name, kind, default, Source::Default)
            };
            it.values.splice(..0, given.map(|value| (name, value.into(), Source::Group)));
            it
        };
        let Timing { heartbeat_ms, session_ms } = self.timing;
        let timing = [
            (HEARTBEAT, heartbeat_ms, DEFAULT_HEARTBEAT_MS),
            (SESSION, session_ms, DEFAULT_SESSION_MS),
        ];
        let timing = timing.map(|(name, given, default)| {
            describe(name, Kind::Int, given.map(|it| it.to_string()), default.to_string())
        });
        let share = SHARE_SETTINGS.iter().map(|&(name, kind, default)| {
            describe(name, kind, self.share.stored.given.get(name).cloned(), default.into())
        });
        timing.into_iter().chain(share).collect()
    }
}

/// A request to read or alter a group's settings.
pub struct SettingsTask {
    timing: TimingTask,
    share: Option<TaskHandle<Result<Summary, MetaError>>>,
    before: Arc<ShareGroup>,
}

enum TimingTask {
    /// No group has been stored yet, or the request leaves these settings alone.
    Unneeded,
    Local(Submitted<Result<Timing, GroupError>>),
    /// Clients send it to any node, and that passes it on to the coordinator's.
    Remote(TaskHandle<Remote<Result<Timing, GroupError>>>),
}

impl SettingsTask {
    pub fn read(context: &mut Context, group: &str) -> Self {
        let timing = match context.catalog.coordinator_of(Internal::Groups, group) {
            Some(_) => TimingTask::new(context, group, TimingChange::default()),
            None => TimingTask::Unneeded,
        };
        Self { timing, share: None, before: Arc::clone(context.catalog.share_groups.get(group)) }
    }

    /// The groups' topic has to exist.
    pub fn alter(
        context: &mut Context,
        group: &str,
        alteration: Alteration,
        only_validates: bool,
    ) -> Result<Self, Refusal> {
        super::check_name(group)?;
        let (edits, replaces) =
            alteration.into_edits().expect("only a topic is asked for partitions");
        let (edits, others): (Vec<_>, Vec<_>) =
            edits.into_iter().partition(|it| ShareSettings::owns(&it.0));
        let change =
            (replaces || !others.is_empty()).then(|| interpret(others, replaces)).transpose()?;
        let before = Arc::clone(context.catalog.share_groups.get(group));
        check_share(&before, &edits, replaces, context)?;
        let share = (replaces || !edits.is_empty()).then(|| {
            let alter = GroupCommand::Alter {
                edits,
                replaces,
                by: context.client.principal.clone(),
                only_validates,
            };
            context.tasks.push(Task::meta(Command::of_group(group, alter)))
        });
        let timing = change.map_or(TimingTask::Unneeded, |it| {
            TimingTask::new(context, group, TimingChange { only_validates, ..it })
        });
        Ok(Self { timing, share, before })
    }

    /// After a change, what it gives is of no use.
    pub fn answer(self, outcomes: &mut Outcomes) -> Result<GroupSettings, Refusal> {
        self.share.map(|it| outcomes.take(it)).transpose()?;
        let timing = match self.timing {
            TimingTask::Unneeded => Timing::default(),
            TimingTask::Local(asked) => answer(asked, outcomes)?,
            TimingTask::Remote(asked) => {
                outcomes.take(asked).0.unwrap_or(Err(GroupError::Unavailable))?
            }
        };
        Ok(GroupSettings { timing, share: self.before })
    }
}

impl TimingTask {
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
}

/// Refuses what the metadata would, before the coordinator has changed anything, and a dead-letter topic that is not the
/// client's to write to.
fn check_share(
    before: &ShareGroup,
    edits: &[(String, Edit)],
    replaces: bool,
    context: &Context,
) -> Result<(), Refusal> {
    let mut given = if replaces { Default::default() } else { before.stored.given.clone() };
    let after =
        ShareSettings::edit(&mut given, edits).and_then(|()| ShareSettings::parse(&mut given));
    match after.map_err(MetaError::InvalidSetting)?.dead_letter_topic {
        Some(topic) if edits.iter().any(|it| it.0 == DEAD_LETTER_TOPIC) => {
            authorize::require(context, Operation::Write, auth::Kind::Topic, &topic)
        }
        _ => Ok(()),
    }
}

fn interpret(edits: Vec<(String, Edit)>, replaces: bool) -> Result<TimingChange, Refusal> {
    let unnamed = replaces.then_some(None);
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
                    "is not a group setting here; there are {HEARTBEAT}, {SESSION}, and those that begin with share. or errors."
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
