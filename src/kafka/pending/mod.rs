//! A request between its beginning and its reply.

mod fetch;
mod produce;
mod source;

use kafka_protocol::protocol::Encodable;

use super::sessions::Sessions;
use crate::io::Message;
use crate::mail::Outcomes;
use crate::net::{Context, ProtocolError, Step};

pub use self::fetch::PendingFetch;
pub use self::produce::{PendingProduce, Submission};

type Finish = Box<dyn FnOnce(&mut Outcomes, &Context, &mut Vec<u8>) -> Result<(), ProtocolError>>;

type Proceed = Box<dyn FnOnce(&mut Context) -> Pending>;

pub enum Pending {
    Produce(PendingProduce),
    Fetch(Box<PendingFetch>),
    /// It takes one round, and `kafka-protocol` encodes its response.
    Other(Option<Finish>),
    /// The first round only creates what the request needs, and its outcomes are ignored.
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
        sessions: &mut Sessions,
        spare_produces: &mut Vec<PendingProduce>,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Result<Step, ProtocolError> {
        match self {
            Self::Produce(pending) => {
                std::mem::take(pending).finish(spare_produces, outcomes, &mut reply.bytes)?
            }
            Self::Fetch(pending) => {
                return Ok(pending.resume(sessions, outcomes, context, reply));
            }
            Self::Deferred(proceed) => {
                *self = proceed
                    .take()
                    .expect("a deferred request is replaced when it is first resumed")(
                    context
                );
                return Ok(Step::Scattered);
            }
            Self::Other(finish) => {
                finish.take().expect("a request of one round is resumed only once")(
                    outcomes,
                    context,
                    &mut reply.bytes,
                )?
            }
        }
        Ok(Step::Replied)
    }
}
