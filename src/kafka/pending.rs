//! A request between its beginning and its reply.

use std::iter::Peekable;

use kafka_protocol::protocol::Encodable;

use super::Kafka;
use super::api::{fetch, produce};
use super::error::Refusal;
use crate::base::stages::Stages;
use crate::group::{GroupError, Reply};
use crate::io::Message;
use crate::meta::{MetaError, Summary};
use crate::replica::Answer;
use crate::shard::{Context, Outcome, Step, Violation};
use crate::txn::{self, TxnError};

/// A round's outcomes, taken one by one in the order of its tasks.
pub struct Outcomes<'a>(Peekable<&'a mut dyn Iterator<Item = Outcome>>);

impl Outcomes<'_> {
    pub fn next_stages(&mut self) -> Box<Stages> {
        let Some(Outcome::Stages(stages)) = self.0.next() else {
            unreachable!("the task asked for them")
        };
        stages
    }

    pub fn next_answer(&mut self) -> Result<Answer, Refusal> {
        let Some(Outcome::Log(answer)) = self.0.next() else {
            unreachable!("the task was for a log")
        };
        Ok(answer?)
    }

    pub fn next_reply(&mut self) -> Result<Reply, GroupError> {
        let Some(Outcome::Group(reply)) = self.0.next() else {
            unreachable!("the task was for a group")
        };
        *reply
    }

    pub fn next_transaction(&mut self) -> Result<txn::Reply, TxnError> {
        let Some(Outcome::Txn(reply)) = self.0.next() else {
            unreachable!("the task was for a transaction")
        };
        *reply
    }

    /// The next is a write's own, unless its transaction's coordinator has refused it.
    pub fn let_through(&mut self) -> Result<&mut Self, TxnError> {
        if let Some(Outcome::Txn(_)) = self.0.peek() {
            self.next_transaction()?;
        }
        Ok(self)
    }

    pub fn next_amendment(&mut self) -> Result<(), Refusal> {
        let Some(Outcome::Access(result)) = self.0.next() else {
            unreachable!("the task was an amendment")
        };
        Ok(result?)
    }

    pub fn next_topic(&mut self) -> Result<Summary, MetaError> {
        let Some(Outcome::Meta(topic)) = self.0.next() else {
            unreachable!("the task was a command")
        };
        topic
    }
}

type Finish = Box<dyn FnOnce(&mut Outcomes, &Context, &mut Vec<u8>) -> Result<(), Violation>>;

type Proceed = Box<dyn FnOnce(&mut Context) -> Pending>;

pub enum Pending {
    Produce(produce::Pending),
    Fetch(Box<fetch::Pending>),
    /// It takes one round, and `kafka-protocol` encodes its response.
    Other(Option<Finish>),
    /// Its first round only prepares the ground, and its outcomes are not looked at.
    Deferred(Option<Proceed>),
}

impl Pending {
    pub fn reply(version: i16, response: impl Encodable + 'static) -> Self {
        Self::after_tasks(version, |_, _| response)
    }

    pub fn after_tasks<R: Encodable>(
        version: i16,
        respond: impl FnOnce(&mut Outcomes, &Context) -> R + 'static,
    ) -> Self {
        Self::Other(Some(Box::new(move |outcomes, context, out| {
            Ok(respond(outcomes, context).encode(out, version)?)
        })))
    }

    /// Appends the response's body to `reply`, if the request has one and this is its last round.
    pub fn resume(
        &mut self,
        kafka: &mut Kafka,
        outcomes: &mut dyn Iterator<Item = Outcome>,
        context: &mut Context,
        reply: &mut Message,
    ) -> Result<Step, Violation> {
        let outcomes = &mut Outcomes(outcomes.peekable());
        match self {
            Self::Produce(pending) => {
                std::mem::take(pending).finish(kafka, outcomes, &mut reply.bytes)?
            }
            Self::Fetch(pending) => {
                return Ok(pending.resume(&mut kafka.sessions, outcomes, context, reply));
            }
            Self::Deferred(proceed) => {
                *self = proceed.take().expect("it is deferred once")(context);
                return Ok(Step::Scattered);
            }
            Self::Other(finish) => {
                finish.take().expect("it has one round")(outcomes, context, &mut reply.bytes)?
            }
        }
        Ok(Step::Replied)
    }
}
