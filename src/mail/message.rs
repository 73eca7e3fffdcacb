//! The messages that the parts of a shard send, to each other or to another shard.

use std::sync::Arc;

use super::{ConnectionSlot, IncomingConnection, Outcome, Task};
use crate::base::ids::{LogId, NodeId, ShardId, Ticket};
use crate::base::time::Now;
use crate::format::cluster::Start;
use crate::format::peer::{NodeState, Packet};
use crate::io::{Slice, Socket};
use crate::meta::{Catalog, NodeCommand, Update};
use crate::storage::{LogSpec, OpenLog};

pub enum Mail {
    Connection(ConnectionSlot, Socket, Box<IncomingConnection>),
    Task(Ticket, Task),
    Outcome(Ticket, Outcome),
    /// The controller sends this and the next three. Each is answered with [`Mail::Applied`].
    OpenLog(Box<OpenLog>),
    AlterLog(Box<LogSpec>),
    Publish(Arc<[Update]>),
    DropLog(LogId),
    Applied,
    Cluster(Box<ClusterMail>),
}

/// From one shard's side of the cluster to another's.
pub enum ClusterMail {
    /// A packet for a log that is on another shard than its link.
    Packet(NodeId, Packet, Option<Slice>),
    /// What the control link from one of a node's shards says of it, or `None` when that has gone silent.
    Heard { node: NodeId, start: Start, shard: u16, shards: u16, state: Option<NodeState> },
    /// What a replica has to tell the metadata, through the first shard.
    Report(NodeCommand),
}

/// The context of a coordinator or an embedded service during one turn of the shard's loop.
pub struct Turn<'a> {
    pub catalog: &'a Catalog,
    pub now: Now,
    pub outbox: &'a mut Vec<(ShardId, Mail)>,
}

impl Turn<'_> {
    pub fn answer(&mut self, ticket: Ticket, outcome: Outcome) {
        self.outbox.push((ticket.shard, Mail::Outcome(ticket, outcome)));
    }

    pub fn ask(&mut self, ticket: Ticket, task: Task) {
        self.outbox.push((task.owner(), Mail::Task(ticket, task)));
    }
}
