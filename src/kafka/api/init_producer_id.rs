//! InitProducerId, v0 to v5: a new id for an idempotent producer. A transactional one is refused.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Context, Kafka, Pending, Request, Violation, guard};
use crate::base::ids::{Epoch, ShardId};

/// Ids that never repeat, without a write: the epoch, which is durable, is in their high bits, and
/// the shards take turns in the low ones.
pub struct Ids {
    next: i64,
    step: i64,
}

impl Ids {
    pub fn new(epoch: Epoch, shard: ShardId, shards: usize) -> Self {
        Self { next: (i64::from(epoch.0) << 40) + i64::from(shard.0), step: shards as i64 }
    }

    fn take(&mut self) -> i64 {
        self.next += self.step;
        self.next
    }
}

pub fn begin(kafka: &mut Kafka, request: &Request, _: &mut Context) -> Result<Pending, Violation> {
    let InitProducerIdRequest { transactional_id, .. } =
        request.decode(&guard::INIT_PRODUCER_ID, kafka)?;
    let response = match transactional_id {
        None => {
            InitProducerIdResponse::default().with_producer_id(kafka.producer_ids.take().into())
        }
        // Clients give up on this code, where most others make them retry.
        Some(_) => InitProducerIdResponse::default()
            .with_error_code(Code::TransactionalIdAuthorizationFailed.code())
            .with_producer_epoch(-1),
    };
    Ok(Pending::reply(request.version, response))
}
