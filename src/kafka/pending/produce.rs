//! A produce between its appends and its reply.

use kafka_protocol::ResponseError as Code;

use crate::coordinator::txn::{Forwarded, TxnError};
use crate::kafka::error::{Refusal, refuse_write};
use crate::kafka::leaders::Hints;
use crate::kafka::targets::TopicList;
use crate::kafka::wire::TopicRef;
use crate::kafka::wire::produce::{PartitionResult, Response};
use crate::mail::{Outcomes, TaskHandle};
use crate::net::{Context, ProtocolError};
use crate::partition::LogError;
use crate::replica::Appended;

const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;

/// It is reused for a later request, so that a produce allocates nothing.
#[derive(Default)]
pub struct PendingProduce {
    version: i16,
    wants_reply: bool,
    topics: TopicList,
    partitions: Vec<(i32, Submission)>,
}

/// A call has its produce in a box, which is cheap to move, and so the boxes are what is kept.
pub type SpareProduces = Vec<Box<PendingProduce>>;

/// What has become of one partition's batch.
pub enum Submission {
    Append(TaskHandle<Result<Appended, LogError>>),
    /// The append goes by way of its transaction's coordinator.
    Transactional(TaskHandle<Forwarded<Result<Appended, LogError>>>),
    Refused(Refusal),
}

impl PendingProduce {
    pub fn start(&mut self, version: i16, wants_reply: bool) {
        (self.version, self.wants_reply) = (version, wants_reply);
    }

    /// Adds a topic. That many calls of [`Self::push_partition`] follow.
    #[inline]
    pub fn push_topic(&mut self, topic: TopicRef, partitions: usize) {
        self.topics.push(topic, partitions);
    }

    #[inline]
    pub fn push_partition(&mut self, index: i32, submission: Submission) {
        self.partitions.push((index, submission));
    }

    /// Leaves it empty, for the next request.
    #[inline]
    pub fn finish(
        &mut self,
        outcomes: &mut Outcomes,
        context: &Context,
        out: &mut Vec<u8>,
    ) -> Result<(), ProtocolError> {
        let (version, mut partitions) = (self.version, self.partitions.drain(..));
        if self.wants_reply {
            let mut hints = Hints::default();
            let mut response = Response::begin(out, version, self.topics.iter().len());
            for (topic, count) in self.topics.iter() {
                response.topic(topic, count);
                for (index, submission) in partitions.by_ref().take(count) {
                    match submission.result(outcomes, version) {
                        Ok(appended) => response.partition(accepted(index, appended)),
                        Err(refusal) => {
                            let error_code = refusal.code_about(topic, context.catalog);
                            let leader = hints.for_error(error_code, topic, index, context);
                            response.partition(PartitionResult {
                                leader,
                                ..refused(index, error_code, &refusal)
                            })
                        }
                    }
                }
            }
            // A throttle time is put in later, at its distance from the end.
            let is_throttled = || context.client.quotas.muted_until(context.now.moment).is_some();
            response.finish(
                Some(hints.endpoints())
                    .filter(|it| !it.is_empty() && !is_throttled())
                    .unwrap_or_default(),
            );
        } else if let Some(refusal) = partitions.find_map(|it| it.1.result(outcomes, version).err())
        {
            refusal.code();
            return Err(format!("a produce with acks=0 failed: {}", refusal.message).into());
        }
        drop(partitions);
        self.topics.clear();
        self.partitions.shrink_to(16);
        Ok(())
    }
}

/// What a reply says of an append: its offset, its time or -1, and the partition's start.
type Placed = [i64; 3];

impl Submission {
    #[inline(always)]
    fn result(self, outcomes: &mut Outcomes, version: i16) -> Result<Placed, Refusal> {
        let place = |it: Appended| [it.base_offset.0, it.append_time_ms.unwrap_or(-1), it.start.0];
        match self {
            Self::Append(append) => Ok(outcomes.take(append).map(place)?),
            Self::Transactional(write) => match outcomes.take(write).0 {
                Ok(appended) => Ok(appended.map(place)?),
                // A code that producers retry, as in Kafka.
                Err(error @ (TxnError::Unavailable | TxnError::Loading | TxnError::Busy)) => {
                    Err(Refusal::new(Code::NotEnoughReplicas, error))
                }
                Err(error) => Err(refuse_write(error, version >= FIRST_VERSION_WITH_ABORTABLE)),
            },
            Self::Refused(refusal) => Err(refusal),
        }
    }
}

#[inline]
fn accepted(index: i32, placed: Placed) -> PartitionResult<'static> {
    let [base_offset, append_time_ms, log_start_offset] = placed;
    PartitionResult {
        index,
        error_code: 0,
        base_offset,
        append_time_ms,
        log_start_offset,
        error_message: None,
        bad_records: &[],
        leader: None,
    }
}

fn refused(index: i32, error_code: i16, refusal: &Refusal) -> PartitionResult<'_> {
    PartitionResult {
        error_code,
        error_message: Some(&refusal.message),
        bad_records: &refusal.bad_records,
        ..accepted(index, [-1; 3])
    }
}
