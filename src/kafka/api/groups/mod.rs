//! The requests of consumer groups. Each names a task for the coordinator of every group in it.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod delete_groups;
pub mod describe_groups;
pub mod find_coordinator;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod settings;
pub mod sync_group;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard};
use crate::auth::{Kind, Operation};
use crate::base::ids::TopicId;
use crate::base::typed::Typed;
use crate::coordinator::group::{self, Ask, GroupError, Identity, TimingChange};
use crate::format::group::{Assignor, Partitions};
use crate::kafka::error::Refusal;
use crate::kafka::submitted::Submitted;
use crate::kafka::targets::locate;
use crate::kafka::{authorize, leaders};
use crate::mail::TypedTask;
use crate::meta::{Internal, Route};

/// The name is part of the key of each of the group's records.
const MAX_NAME_BYTES: usize = 512;
const ASSIGNORS: [(&str, Assignor); 2] =
    [("uniform", Assignor::Uniform), ("range", Assignor::Range)];

pub fn submit<T>(
    context: &mut Context,
    group: &str,
    ask: Typed<Ask, T>,
) -> Submitted<Result<T, GroupError>> {
    task(context, group, ask).map(|task| context.tasks.push(task))
}

pub fn task<T>(
    context: &Context,
    group: &str,
    ask: Typed<Ask, T>,
) -> Result<TypedTask<Result<T, GroupError>>, Refusal> {
    let route = admit(context, group, ask.request())?;
    Ok(group::task_of(Some(Arc::clone(context.client.claim.account())), route, group.into(), ask))
}

/// Checks the client's rights and the group's name, and finds the group's coordinator.
fn admit(context: &Context, group: &str, ask: &Ask) -> Result<Route, Refusal> {
    let operation = match ask {
        Ask::Join(_)
        | Ask::Sync(_)
        | Ask::Heartbeat(_)
        | Ask::Leave(_)
        | Ask::ConsumerHeartbeat(_)
        | Ask::ShareHeartbeat(_)
        | Ask::RequireIdleShare { creates: true } => Operation::Read,
        Ask::Commit(..) | Ask::Stage(..) | Ask::Settle(..) => Operation::Read,
        Ask::Fetch(..) | Ask::Describe | Ask::List | Ask::ListTimed | Ask::Scan(_) => {
            Operation::Describe
        }
        Ask::Delete | Ask::DeleteOffsets(_) | Ask::RequireIdleShare { creates: false } => {
            Operation::Delete
        }
        Ask::AlterTiming(TimingChange { heartbeat_ms: None, session_ms: None, .. }) => {
            Operation::DescribeConfigs
        }
        Ask::AlterTiming(_) => Operation::AlterConfigs,
    };
    authorize::require(context, operation, Kind::Group, group)?;
    // Old clients store offsets under no name.
    if !group.is_empty()
        || !matches!(ask, Ask::Commit(..) | Ask::Fetch(..) | Ask::Describe | Ask::Delete)
    {
        check_name(group)?;
    }
    // Any node takes a group's settings, and passes them on.
    if !matches!(ask, Ask::AlterTiming(_)) {
        leaders::require_coordinator(Internal::Groups, group, context)?;
    }
    // Without a coordinator the client asks FindCoordinator, which creates the internal topic.
    Ok(context.catalog.coordinator_of(Internal::Groups, group).ok_or(GroupError::Unavailable)?)
}

pub fn check_name(group: &str) -> Result<(), Refusal> {
    let refusal = || {
        Refusal::new(
            Code::InvalidGroupId,
            format!("a group's name has 1 to {MAX_NAME_BYTES} bytes"),
        )
    };
    (1..=MAX_NAME_BYTES).contains(&group.len()).then_some(()).ok_or_else(refusal)
}

/// Asks once about each of `groups`, or a small request could ask for a huge reply.
pub fn submit_each<N: Ord + Clone + std::ops::Deref<Target = StrBytes>, T>(
    context: &mut Context,
    mut groups: Vec<N>,
    ask: fn() -> Typed<Ask, T>,
) -> Vec<(Submitted<Result<T, GroupError>>, N)> {
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert(group.clone()));
    groups.into_iter().map(|group| (submit(context, &group, ask()), group)).collect()
}

pub fn identity(member_id: &str, instance_id: Option<StrBytes>, generation: i32) -> Identity {
    Identity { member_id: member_id.into(), instance_id: owned(instance_id), generation }
}

/// A copy, which does not pin the request.
fn owned(text: Option<StrBytes>) -> Option<String> {
    text.map(|text| text.as_str().into())
}

/// Each topic's id, with the numbers of its partitions.
pub fn by_topic(partitions: &Partitions) -> BTreeMap<TopicId, Vec<i32>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|it| topics.entry(it.topic).or_default().push(it.index));
    topics
}

/// As Java prints an address, which is what tools expect.
pub fn host_name(host: Option<IpAddr>) -> StrBytes {
    host.map(|host| format!("/{host}")).unwrap_or_default().into()
}
