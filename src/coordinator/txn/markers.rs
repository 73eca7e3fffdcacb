//! The tasks that tell a transaction's participants how it has ended.

use crate::base::ids::ShardId;
use crate::base::typed::Expected;
use crate::coordinator::group::{self, GroupError};
use crate::format::batch::numbered_marker;
use crate::format::transaction::{Participant, Producer, Verdict};
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{Outcome, Task, Turn};
use crate::meta::Internal;
use crate::partition::LogError;
use crate::replica::{self, Append};

/// What a marker's task is answered with.
pub enum Marked {
    Partition(Expected<Result<(), LogError>>),
    Group(Expected<Result<(), GroupError>>),
    Remote(Expected<Remote<bool>>),
}

impl Marked {
    pub fn succeeds(self, outcome: Outcome) -> bool {
        match self {
            Self::Partition(marked) => marked.unpack(outcome).is_ok(),
            Self::Group(marked) => marked.unpack(outcome).is_ok(),
            Self::Remote(marked) => marked.unpack(outcome).0 == Some(true),
        }
    }
}

/// For a participant on this node. `None` if it does not exist.
pub fn mark(
    participant: Participant,
    producer: Producer,
    verdict: Verdict,
    number: u32,
    turn: &Turn,
) -> Option<(Task, Marked)> {
    Some(match participant {
        Participant::Partition(partition) => {
            let route = turn.catalog.with_id(partition.topic)?.route(partition.index)?;
            let append = Append::own(&numbered_marker(producer, verdict, number, turn.now.unix_ms));
            let (task, marked) = Task::log(route, replica::Request::append_marker(append)).split();
            (task, Marked::Partition(marked))
        }
        Participant::Group(name) => {
            let route = turn.catalog.coordinator_of(Internal::Groups, &name)?;
            let (task, marked) = group::settle(route, name, producer.id, verdict, number).split();
            (task, Marked::Group(marked))
        }
    })
}

/// For a participant anywhere in a cluster. One that has no leader is looked for here, in vain and at once.
pub fn mark_leader(
    shard: ShardId,
    to: Participant,
    producer: Producer,
    verdict: Verdict,
    number: u32,
    turn: &Turn,
) -> Option<(Task, Marked)> {
    let catalog = turn.catalog;
    let node = match &to {
        Participant::Partition(partition) => {
            let topic = catalog.with_id(partition.topic)?;
            catalog.leader(topic, topic.route(partition.index)?.partition).node
        }
        Participant::Group(name) => catalog
            .coordinator_of(Internal::Groups, name)
            .map(|_| catalog.coordinator_node(Internal::Groups, name))?,
    };
    let mark = RemoteTask::Mark { to, producer, verdict, number };
    let (task, marked) = Task::remote(shard, node.unwrap_or(catalog.own_node()), &mark).split();
    Some((task, Marked::Remote(marked)))
}
