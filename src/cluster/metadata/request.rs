//! What can be asked of the metadata, and what comes of it.

use crate::auth::{AccessError, Amendment};
use crate::base::ids::{NodeId, Ticket};
use crate::mail::Outcome;
use crate::meta::{Command, MetaError, NodeCommand, NodeError, Operation, Update, Writer};

/// Who waits for the outcome of a [`NodeCommand`].
#[derive(Clone, Copy, Debug)]
pub enum Asker {
    /// With its link's key.
    Joiner(usize),
    /// The command is repeated until it has been carried out.
    ThisNode,
}

#[derive(Clone)]
pub enum Request {
    Command(Ticket, Command),
    /// One without a ticket is this node's own.
    Amendment(Option<Ticket>, Amendment),
    Node(Asker, NodeCommand),
    /// It may be a dry run.
    Operation(Ticket, Operation, bool),
}

pub enum Decision {
    Task(Ticket, Outcome),
    Node(Asker, Result<NodeId, NodeError>),
    OwnAmendment(Result<(), AccessError>),
}

impl Request {
    pub fn decide(&self, writer: &mut Writer, updates: &mut Vec<Update>) -> Decision {
        match self.clone() {
            Self::Command(ticket, command) => {
                Decision::Task(ticket, Outcome::Meta(writer.execute(command, updates)))
            }
            Self::Amendment(None, amendment) => {
                Decision::OwnAmendment(writer.amend(amendment, updates))
            }
            Self::Amendment(Some(ticket), amendment) => {
                Decision::Task(ticket, Outcome::Access(writer.amend(amendment, updates)))
            }
            Self::Operation(ticket, operation, is_dry_run) => Decision::Task(
                ticket,
                Outcome::Planned(writer.operate(operation, is_dry_run, updates).into()),
            ),
            Self::Node(asker, command) => {
                Decision::Node(asker, writer.execute_for_node(command, updates))
            }
        }
    }

    /// `None` if it is to wait for however long it takes.
    pub fn give_up(&self) -> Option<Decision> {
        Some(match *self {
            Self::Command(ticket, _) => {
                Decision::Task(ticket, Outcome::Meta(Err(MetaError::NoQuorum)))
            }
            Self::Amendment(Some(ticket), _) => {
                Decision::Task(ticket, Outcome::Access(Err(AccessError::NoQuorum)))
            }
            Self::Operation(ticket, ..) => {
                Decision::Task(ticket, Outcome::Planned(Err(NodeError::NoQuorum).into()))
            }
            Self::Node(asker @ Asker::Joiner(_), _) => {
                Decision::Node(asker, Err(NodeError::NoQuorum))
            }
            Self::Node(Asker::ThisNode, _) | Self::Amendment(None, _) => return None,
        })
    }
}
