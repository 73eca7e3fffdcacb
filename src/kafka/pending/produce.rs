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

    #[inline]
    pub fn finish(
        mut self,
        spares: &mut Vec<Self>,
        outcomes: &mut Outcomes,
        context: &Context,
        out: &mut Vec<u8>,
    ) -> Result<(), ProtocolError> {
        let refuse = |error| match error {
            // A code that producers retry, as in Kafka.
            TxnError::Unavailable | TxnError::Loading | TxnError::Busy => {
                Refusal::new(Code::NotEnoughReplicas, error)
            }
            _ => refuse_write(error, self.version >= FIRST_VERSION_WITH_ABORTABLE),
        };
        let mut results = self.partitions.drain(..).map(|(index, submission)| {
            let result = match submission {
                Submission::Append(append) => outcomes.take(append).map_err(Refusal::from),
                Submission::Transactional(write) => {
                    outcomes.take(write).0.map_err(refuse).and_then(|appended| Ok(appended?))
                }
                Submission::Refused(refusal) => Err(refusal),
            };
            (index, result)
        });
        if self.wants_reply {
            let mut hints = Hints::default();
            let mut response = Response::begin(out, self.version, self.topics.iter().len());
            for (topic, partitions) in self.topics.iter() {
                response.topic(topic, partitions);
                for (index, result) in results.by_ref().take(partitions) {
                    let result =
                        describe(index, &result, |it| it.code_about(topic, context.catalog));
                    response.partition(PartitionResult {
                        leader: hints.for_error(result.error_code, topic, index, context),
                        ..result
                    });
                }
            }
            // A throttle time is put in later, at its distance from the end.
            let is_throttled = || context.client.quotas.muted_until(context.now.moment).is_some();
            response.finish(
                Some(hints.endpoints())
                    .filter(|it| !it.is_empty() && !is_throttled())
                    .unwrap_or_default(),
            );
        } else if let Some(refusal) = results.find_map(|(_, result)| result.err()) {
            refusal.code();
            return Err(format!("a produce with acks=0 failed: {}", refusal.message).into());
        }
        drop(results);
        self.topics.clear();
        self.partitions.shrink_to(16);
        spares.push(self);
        Ok(())
    }
}

fn describe(
    index: i32,
    result: &Result<Appended, Refusal>,
    code: impl Fn(&Refusal) -> i16,
) -> PartitionResult<'_> {
    let none = PartitionResult {
        index,
        error_code: 0,
        base_offset: -1,
        append_time_ms: -1,
        log_start_offset: -1,
        error_message: None,
        bad_records: &[],
        leader: None,
    };
    match result {
        Ok(appended) => PartitionResult {
            base_offset: appended.base_offset.0,
            append_time_ms: appended.append_time_ms.unwrap_or(-1),
            log_start_offset: appended.start.0,
            ..none
        },

        Err(refusal) => PartitionResult {
            error_code: code(refusal),
            error_message: Some(&refusal.message),
            bad_records: &refusal.bad_records,
            ..none
        },
    }
}
