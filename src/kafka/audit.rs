//! Finds the administrative changes among a request's tasks, and gives each a line in the [audit log](audit).
//!
//! It looks at the tasks and not at the requests, so no handler can forget a change.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::auth::Amendment;
use crate::base::audit::{self, Actor, Event};
use crate::base::ids::{LogId, TopicId, TopicPartition};
use crate::base::log_level::Logger;
use crate::coordinator::group::{self, GroupError, TimingChange};
use crate::coordinator::txn::TxnError;
use crate::format::group::{Committed, Timing};
use crate::mail::remote::RemoteTask;
use crate::mail::{Outcome, Outcomes, Task};
use crate::meta::{
    Alteration, BrokerSettings, Catalog, Command, Edit, GroupCommand, Operation, SETTINGS,
    SHARE_SETTINGS,
};
use crate::net::Context;
use crate::replica::Request;

/// A consumer that assigns itself its partitions commits as an operator's tool does, but again and again.
/// So a connection has this many lines, and then one more after each pause.
const COMMIT_BURST: u32 = 100;
const COMMIT_PAUSE: Duration = Duration::from_secs(60);
const TIMING: [&str; 2] = ["consumer.heartbeat.interval.ms", "consumer.session.timeout.ms"];

/// The changes that a request's present round asks for. Those whose outcome it never learns are logged when it is dropped.
pub struct Changes {
    user: Arc<str>,
    address: Option<IpAddr>,
    /// Each with the number of its task.
    asked: Vec<(usize, Change)>,
}

struct Change {
    action: &'static str,
    object: String,
    detail: String,
    judge: fn(&Outcome) -> Verdict,
}

enum Verdict {
    Done,
    Refused(String),
    /// The task was sent to several owners, and is not this one's.
    Elsewhere,
    Unknown,
}

impl Changes {
    pub fn among_tasks(context: &mut Context) -> Option<Box<Self>> {
        let (tasks, logs) = (context.tasks.as_slice().iter().enumerate(), OnceCell::new());
        let asked = Vec::from_iter(
            tasks.filter_map(|(number, task)| Some((number, describe(task, &logs, context)?))),
        );
        let bytes =
            |(_, it): &(usize, Change)| 2 * size_of::<Change>() + it.object.len() + it.detail.len();
        context.kept_bytes += asked.iter().map(bytes).sum::<usize>();
        let principal = &context.client.principal;
        (!asked.is_empty()).then(|| {
            Box::new(Self { user: Arc::clone(&principal.user), address: principal.host, asked })
        })
    }

    pub fn conclude(mut self, outcomes: &Outcomes, unix_ms: i64) {
        for (number, change) in std::mem::take(&mut self.asked) {
            match outcomes.peek(number).map_or(Verdict::Unknown, change.judge) {
                Verdict::Done => audit::change(self.actor(), change.event(), "done"),
                Verdict::Unknown => audit::change(self.actor(), change.event(), "unknown"),
                Verdict::Refused(reason) => audit::refusal(
                    self.actor(),
                    Event { detail: &reason, ..change.event() },
                    unix_ms,
                ),
                Verdict::Elsewhere => {}
            }
        }
    }

    fn actor(&self) -> Actor<'_> {
        Actor { user: &self.user, address: self.address }
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        self.asked.iter().for_each(|(_, it)| audit::change(self.actor(), it.event(), "unknown"));
    }
}

impl Change {
    fn new(action: &'static str, object: impl ToString, detail: impl ToString) -> Self {
        Self { action, object: object.to_string(), detail: detail.to_string(), judge }
    }

    fn event(&self) -> Event<'_> {
        Event { action: self.action, object: &self.object, detail: &self.detail }
    }
}

pub fn actor<'a>(context: &Context<'a>) -> Actor<'a> {
    Actor { user: &context.client.principal.user, address: context.client.principal.host }
}

/// That change takes no task.
pub fn note_levels(edits: &[(String, Edit)], context: &Context) {
    let object = format!("broker {}", context.catalog.own_node());
    audit::change(
        actor(context),
        Event { action: "set log level", object: &object, detail: &list_edits(edits) },
        "done",
    );
}

fn judge(outcome: &Outcome) -> Verdict {
    let of_coordinator = |reply: &crate::mail::Payload| match reply
        .downcast_ref::<Result<group::Reply, GroupError>>()
    {
        Some(Ok(group::Reply::Each(all))) if all.iter().all(Result::is_err) => {
            all.first().map_or(Verdict::Elsewhere, verdict)
        }
        result => result.map_or(Verdict::Unknown, verdict),
    };
    match outcome {
        Outcome::Meta(Err(crate::meta::MetaError::NoQuorum))
        | Outcome::Access(Err(crate::auth::AccessError::NoQuorum)) => Verdict::Unknown,
        Outcome::Meta(result) => verdict(result),
        Outcome::Access(result) => verdict(result),
        Outcome::Planned(result) => verdict(result),
        Outcome::Log(result) => verdict(result),
        Outcome::Coordinator(reply) => of_coordinator(reply),
        _ => Verdict::Unknown,
    }
}

fn verdict<T>(result: &Result<T, impl ToString>) -> Verdict {
    result.as_ref().map_or_else(|error| Verdict::Refused(error.to_string()), |_| Verdict::Done)
}

fn remote<T: serde::de::DeserializeOwned>(outcome: &Outcome, judge: fn(T) -> Verdict) -> Verdict {
    let Outcome::Remote(Some(reply)) = outcome else { return Verdict::Unknown };
    postcard::from_bytes(reply).map_or(Verdict::Unknown, judge)
}

fn describe<'a>(
    task: &Task,
    logs: &OnceCell<BTreeMap<LogId, &'a str>>,
    context: &Context<'a>,
) -> Option<Change> {
    let catalog = context.catalog;
    match task {
        Task::Meta(command) => describe_command(command, catalog),
        Task::Access(amendment) => describe_amendment(amendment),
        Task::Operate(operation, false) => Some(match operation {
            Operation::Drain { node, removes: true, .. } => Change::new("remove node", node, ""),
            Operation::Drain { node, .. } => Change::new("drain node", node, ""),
            Operation::Undrain(node) => Change::new("undrain node", node, ""),
            Operation::Rebalance => Change::new("rebalance", "cluster", ""),
            Operation::Recover(plan) => Change::new(
                "recover",
                "cluster",
                format!("without {} node(s)", plan.lost_nodes.len()),
            ),
        }),
        Task::Log(route, Request::Trim(before)) => {
            let before = before.map_or("the end".into(), |it| format!("offset {}", it.0));
            Some(Change::new(
                "delete records",
                logs.get_or_init(|| topics_by_log(catalog)).get(&route.log)?,
                format!("partition {}, before {before}", route.partition),
            ))
        }
        Task::Coordinator(_, _, request) => describe_for_group(request.downcast_ref()?, context),
        Task::Remote(_, _, task) => describe_remote(postcard::from_bytes(task).ok()?, catalog),
        _ => None,
    }
}

fn describe_command(command: &Command, catalog: &Catalog) -> Option<Change> {
    Some(match command {
        Command::Create(new) => {
            let set = |(name, value): (&String, &String)| (name.clone(), Edit::Set(value.clone()));
            let settings = list_edits(&Vec::from_iter(new.settings.iter().map(set)));
            let detail = [format!("{} partition(s)", new.partitions), settings];
            Change::new("create topic", &new.name, join(detail.iter().filter(|it| !it.is_empty())))
        }
        Command::Delete(topic) => Change::new("delete topic", name_of(*topic, catalog), ""),
        Command::Alter { topic, alteration, only_validates: false } => {
            let detail = match alteration {
                Alteration::Partitions(count, _) => format!("{count} partitions"),
                settings => settings
                    .clone()
                    .into_edits()
                    .map(|(edits, replaces)| list_changes(&edits, replaces))?,
            };
            Change::new("alter topic", name_of(*topic, catalog), detail)
        }
        Command::Reassign(topic, moves) => Change::new(
            "reassign partitions",
            name_of(*topic, catalog),
            format!("{} partition(s)", moves.len()),
        ),
        Command::AlterBroker { node, edits, replaces, only_validates: false } => Change::new(
            "alter broker",
            node.map_or("all brokers".into(), |it| format!("broker {it}")),
            list_changes(edits, *replaces),
        ),
        Command::ShareGroup(group, command) => match &**command {
            GroupCommand::Reset(topic, _) => {
                Change::new("set offsets", group, name_of(*topic, catalog))
            }
            GroupCommand::Unsubscribe(Some(topic)) => {
                Change::new("delete offsets", group, name_of(*topic, catalog))
            }
            GroupCommand::Alter { edits, replaces, only_validates: false, .. } => {
                Change::new("alter group", group, list_changes(edits, *replaces))
            }
            GroupCommand::Alter { .. }
            | GroupCommand::Subscribe { .. }
            | GroupCommand::Unsubscribe(None) => return None,
        },
        Command::Alter { .. }
        | Command::AlterBroker { .. }
        | Command::Validate(_)
        | Command::CreateInternal(_)
        | Command::CreateContainer(_) => return None,
    })
}

fn describe_amendment(amendment: &Amendment) -> Option<Change> {
    Some(match amendment {
        Amendment::Grant(acl) => Change::new("add ACL", &acl.user, acl),
        Amendment::Revoke(acls) => {
            let users = BTreeSet::from_iter(acls.iter().map(|it| it.user.as_str()));
            (!users.is_empty()).then(|| Change::new("remove ACLs", join(users), join(acls)))?
        }
        Amendment::Passwords { user, set, removed } => {
            let set = set.iter().map(|it| format!("set {}", it.mechanism.name()));
            Change::new(
                "alter user",
                user,
                join(set.chain(removed.iter().map(|it| format!("delete {}", it.name())))),
            )
        }
        Amendment::Quotas { entity, edits } => {
            let edits = edits.iter().map(|(key, value)| {
                value.map_or_else(|| format!("delete {key}"), |it| format!("{key}={it}"))
            });
            Change::new("alter quotas", entity, join(edits))
        }
        Amendment::Decoys(_) => return None,
    })
}

fn describe_for_group(
    group::Request { group, ask, .. }: &group::Request,
    context: &Context,
) -> Option<Change> {
    let topics = |all: &mut dyn Iterator<Item = &TopicPartition>| {
        join(
            BTreeSet::from_iter(all.map(|it| it.topic))
                .into_iter()
                .map(|it| name_of(it, context.catalog)),
        )
    };
    Some(match ask {
        group::Ask::Delete => Change::new("delete group", group, ""),
        group::Ask::DeleteOffsets(partitions) => {
            Change::new("delete offsets", group, topics(&mut partitions.iter()))
        }
        group::Ask::AlterTiming(change) => return describe_timing(group, change),
        group::Ask::Commit(sender, offsets) if sender.is_non_member() => {
            let (now, paid) = (context.now.moment, &context.client.lone_commits_paid_until);
            let until = paid.get().max(now) + COMMIT_PAUSE;
            (until <= now + COMMIT_BURST * COMMIT_PAUSE).then(|| paid.set(until))?;
            let offset = |(at, it): &(TopicPartition, Committed)| {
                format!("{}:{}={}", name_of(at.topic, context.catalog), at.index, it.offset)
            };
            Change::new("set offsets", group, join(offsets.iter().map(offset)))
        }
        _ => return None,
    })
}

fn describe_timing(group: &str, change: &TimingChange) -> Option<Change> {
    let both = TIMING.into_iter().zip([change.heartbeat_ms, change.session_ms]);
    let edits = Vec::from_iter(both.filter_map(|(name, it)| {
        Some((name.into(), it?.map_or(Edit::Delete, |ms| Edit::Set(ms.to_string()))))
    }));
    (!edits.is_empty() && !change.only_validates)
        .then(|| Change::new("alter group", group, list_edits(&edits)))
}

fn describe_remote(task: RemoteTask, catalog: &Catalog) -> Option<Change> {
    Some(match task {
        RemoteTask::AlterTiming { group, heartbeat_ms, session_ms, only_validates } => Change {
            judge: |it| remote(it, |result: Result<Timing, GroupError>| verdict(&result)),
            ..describe_timing(&group, &TimingChange { heartbeat_ms, session_ms, only_validates })?
        },
        RemoteTask::Elect { topic, partition } => Change {
            judge: |it| {
                remote(it, |is_elected: bool| {
                    verdict(&is_elected.then_some(()).ok_or("the preferred replica cannot lead"))
                })
            },
            ..Change::new("elect leader", name_of(topic, catalog), format!("partition {partition}"))
        },
        RemoteTask::AbortTransaction { producer, .. } => Change {
            judge: |it| {
                remote(it, |result: Result<(), TxnError>| {
                    if result == Err(TxnError::NotOpen) {
                        Verdict::Elsewhere
                    } else {
                        verdict(&result)
                    }
                })
            },
            ..Change::new("abort transaction", format!("producer {}", producer.id), "")
        },
        _ => return None,
    })
}

fn topics_by_log(catalog: &Catalog) -> BTreeMap<LogId, &str> {
    catalog
        .topics()
        .flat_map(|topic| topic.stored.logs.iter().map(|&log| (log, topic.stored.name.as_str())))
        .collect()
}

fn name_of(topic: TopicId, catalog: &Catalog) -> &str {
    catalog.with_id(topic).map_or("", |it| &it.stored.name)
}

fn list_changes(edits: &[(String, Edit)], replaces: bool) -> String {
    format!("{}{}", if replaces { "replace all with: " } else { "" }, list_edits(edits))
}

/// The value of a setting that keelmq does not have is left out, since some of Kafka's are secrets.
fn list_edits(edits: &[(String, Edit)]) -> String {
    let is_known = |name: &str| {
        SETTINGS.iter().any(|it| it.0 == name)
            || BrokerSettings::all().any(|it| it.0 == name)
            || SHARE_SETTINGS.iter().any(|it| it.0 == name)
            || Logger::ALL.iter().any(|it| it.0.eq_ignore_ascii_case(name))
            || TIMING.contains(&name)
    };
    join(edits.iter().map(|(name, edit)| match edit {
        Edit::Delete => format!("delete {name}"),
        _ if !is_known(name) => format!("set {name}"),
        Edit::Set(value) => format!("{name}={value}"),
        Edit::Append(words) => format!("{name}+={words}"),
        Edit::Subtract(words) => format!("{name}-={words}"),
    }))
}

/// It stops once it has more than a line's field takes.
fn join(all: impl IntoIterator<Item = impl ToString>) -> String {
    let (mut all, mut items, mut bytes) = (all.into_iter(), Vec::new(), 0);
    while bytes < audit::MAX_FIELD_BYTES
        && let Some(item) = all.next()
    {
        bytes += items.push_mut(item.to_string()).len();
    }
    items.join(", ")
}
