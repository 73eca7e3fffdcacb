//! A request between its beginning and its reply.

mod encoder;
mod fetch;
mod produce;
pub mod share;
mod source;
mod streamed;

use kafka_protocol::protocol::Encodable;

use super::sessions::Sessions;
use crate::io::Message;
use crate::mail::Outcomes;
use crate::net::{Context, LongJob, ProtocolError, Step};

pub use self::encoder::Encoder;
pub use self::fetch::{MAX_WAIT, PendingFetch};
pub use self::produce::{PendingProduce, SpareProduces, Submission};
use self::streamed::ENCODED_BYTE_WORK;
pub use self::streamed::Streamed;

type Finish = Box<dyn FnOnce(&mut Outcomes, &Context, &mut Vec<u8>) -> Result<(), ProtocolError>>;

type NextRound = Box<dyn FnMut(&mut Outcomes, &mut Context) -> Option<Pending>>;

type NextSlice = Box<dyn FnMut(&mut Context) -> Result<Option<Pending>, ProtocolError>>;

pub enum Pending {
    Produce(Box<PendingProduce>),
    Fetch(Box<PendingFetch>),
    Share(Box<share::PendingShare>),
    /// It takes one round, and its response is small or in proportion to the request, which has paid for it.
    Other(Option<Finish>),
    /// It is called after each round, until it gives what the request goes on as.
    InRounds(NextRound),
    /// It takes one round, and its response may be of any size.
    Streamed(Box<Streamed>),
    /// A long job comes before the first round. Its last slice gives what the request goes on as.
    InSlices(NextSlice),
}

impl Pending {
    /// For a response of a small, fixed size.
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

    /// `next` takes the first round's outcomes, may name more tasks, and gives what the request goes on as.
    pub fn in_two_rounds(next: impl FnOnce(&mut Outcomes, &mut Context) -> Self + 'static) -> Self {
        let mut next = Some(next);
        Self::InRounds(Box::new(move |outcomes, context| Some(next.take()?(outcomes, context))))
    }

    /// Like [`Streamed::array_of`], for elements that are kept as they are, since the request has paid for them.
    pub fn array_of<A, E: Encodable + Default + Clone + 'static, R: Encodable>(
        version: i16,
        asked: impl Iterator<Item = A> + 'static,
        describe: impl FnMut(A, &mut Outcomes, &Context) -> E + 'static,
        around: impl Fn(Vec<E>) -> R + 'static,
    ) -> Self {
        Streamed::array_of(version, asked, describe, |it: &E| Encoder::whole(it.clone()), around)
            .into()
    }

    /// Whether the size of its response is charged apart from that of its request.
    pub fn pays_for_its_reply(&self) -> bool {
        matches!(self, Self::Fetch(_) | Self::Share(_) | Self::Streamed(_))
    }

    /// What is left of a response whose first piece has been written.
    pub fn unsent_bytes(&self) -> usize {
        if let Self::Streamed(response) = self { response.unsent_bytes() } else { 0 }
    }

    /// Does a slice of the request's long job, and returns whether none is left.
    pub fn proceed(
        &mut self,
        outcomes: &mut Outcomes,
        context: &mut Context,
    ) -> Result<bool, ProtocolError> {
        match self {
            Self::Streamed(response) => response.measure(outcomes, context),
            Self::InSlices(next_slice) => {
                Ok(next_slice(context)?.map(|next| *self = next).is_some())
            }
            _ => Ok(true),
        }
    }

    /// Appends the response's body to `reply`, if the request has one and this is its last round.
    #[inline]
    pub fn resume(
        &mut self,
        sessions: &mut Sessions,
        spare_produces: &mut SpareProduces,
        outcomes: &mut Outcomes,
        context: &mut Context,
        reply: &mut Message,
    ) -> Result<Step, ProtocolError> {
        match self {
            Self::Produce(pending) => {
                pending.finish(outcomes, context, &mut reply.bytes)?;
                if let Self::Produce(spare) = std::mem::replace(self, Self::Other(None)) {
                    spare_produces.push(spare);
                }
            }
            Self::Fetch(pending) => {
                return Ok(pending.resume(sessions, outcomes, context, reply));
            }
            Self::Share(pending) => return Ok(pending.resume(outcomes, context, reply)),
            Self::InRounds(next_round) => {
                next_round(outcomes, context).into_iter().for_each(|next| *self = next);
                return Ok(Step::Scattered);
            }
            Self::Other(finish) => {
                let finish = finish.take().expect("a request of one round is resumed only once");
                let bytes_before = reply.len();
                finish(outcomes, context, &mut reply.bytes)?;
                context.work += ENCODED_BYTE_WORK * (reply.len() - bytes_before);
            }
            Self::Streamed(response) => {
                let may_go_on =
                    response.is_measured() || response.is_vital || !context.is_short_of_memory;
                if !may_go_on || !response.measure(outcomes, context)? {
                    context.long_job = Some(LongJob::BuildReply);
                    return Ok(Step::Scattered);
                }
                response.send(context, &mut reply.bytes)?;
                if response.unsent_bytes() > 0 {
                    return Ok(Step::Continued);
                }
            }
            Self::InSlices(_) => unreachable!("a call is not resumed during its long job"),
        }
        Ok(Step::Replied)
    }
}

impl From<Streamed> for Pending {
    fn from(response: Streamed) -> Self {
        Self::Streamed(Box::new(response))
    }
}
