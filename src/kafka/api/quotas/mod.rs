//! The requests with which quotas are administered. Reading them needs `DescribeConfigs` on the cluster,
//! and changing them `AlterConfigs`. A change is answered once it is durable and holds on every shard.

pub mod alter_client_quotas;
pub mod describe_client_quotas;

use kafka_protocol::ResponseError as Code;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, repeated};
use crate::kafka::error::Refusal;

fn invalid(message: impl ToString) -> Refusal {
    Refusal::new(Code::InvalidRequest, message)
}
