//! A request between its beginning and its reply.

mod array;
mod fetch;
mod produce;
mod source;

use kafka_protocol::protocol::Encodable;

use super::sessions::Sessions;
use crate::io::Message;
use crate::mail::Outcomes;
use crate::net::{Context, LongJob, ProtocolError, Step};

use self::array::{ArrayResponse, ENCODED_BYTE_WORK};
pub use self::fetch::PendingFetch;
pub use self::produce::{PendingProduce, Submission};

type Finish = Box<dyn FnOnce(&mut Outcomes, &Context, &mut Vec<u8>) -> Result<(), ProtocolError>>;

type Proceed = Box<dyn FnOnce(&mut Context) -> Pending>;

type NextSlice = Box<dyn FnMut(&mut Context) -> Result<Option<Pending>, ProtocolError>>;

pub enum Pending {
    Produce(PendingProduce),
    Fetch(Box<PendingFetch>),
    /// It takes one round, and `kafka-protocol` encodes its response.
    Other(Option<Finish>),
    /// The first round only creates what the request needs, and its outcomes are ignored.
    Deferred(Option<Proceed>),
    /// It takes one round, and its response is built in slices if it is large.
    Array(Box<ArrayResponse>),
    /// A long job comes before the first round. Its last slice gives what the request goes on as.
    InSlices(NextSlice),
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

    /// For a response that can be large: `next` gives the elements of its array, and `respond` the rest.
    pub fn array<E: Encodable + Default, R: Encodable>(
        version: i16,
        next: impl FnMut(&mut Outcomes, &Context) -> Option<E> + 'static,
        respond: impl Fn(Vec<E>) -> R + 'static,
    ) -> Self {
        Self::Array(Box::new(ArrayResponse::new(version, next, respond)))
    }

    /// Like [`Self::array`], with one element for each of `items`.
    pub fn array_of<T, E: Encodable + Default, R: Encodable>(
        version: i16,
        mut items: impl Iterator<Item = T> + 'static,
        mut describe: impl FnMut(T, &mut Outcomes, &Context) -> E + 'static,
        respond: impl Fn(Vec<E>) -> R + 'static,
    ) -> Self {
        Self::array(
            version,
            move |outcomes, context| Some(describe(items.next()?, outcomes, context)),
            respond,
        )
    }

    /// Does a slice of the request's long job, and returns whether none is left.
    pub fn proceed(
        &mut self,
        outcomes: &mut Outcomes,
        context: &mut Context,
    ) -> Result<bool, ProtocolError> {
        match self {
            Self::Array(response) => response.build(outcomes, context),
            Self::InSlices(next_slice) => {
                Ok(next_slice(context)?.map(|next| *self = next).is_some())
            }
            _ => Ok(true),
        }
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
                let finish = finish.take().expect("a request of one round is resumed only once");
                let bytes_before = reply.len();
                finish(outcomes, context, &mut reply.bytes)?;
                context.work += ENCODED_BYTE_WORK * (reply.len() - bytes_before);
            }
            Self::Array(response) => {
                if !response.build(outcomes, context)? {
                    context.long_job = Some(LongJob::BuildReply);
                    return Ok(Step::Scattered);
                }
                response.finish(&mut reply.bytes)?;
            }
            Self::InSlices(_) => unreachable!("a call is not resumed during its long job"),
        }
        Ok(Step::Replied)
    }
}
