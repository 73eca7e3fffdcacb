//! The requests with which quotas are administered. Reading them needs `DescribeConfigs` on the cluster,
//! and changing them `AlterConfigs`. A change is answered once it is durable and holds on every shard.

pub mod alter_client_quotas;
pub mod describe_client_quotas;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiKey;

use super::admin::{create_partitions, create_topics, delete_topics};
use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, repeated};
use crate::kafka::error::Refusal;

/// Whether it changes partitions in a version that cannot be refused, and so has to wait out a debt instead.
pub fn waits_for_mutations(api_key: i16, version: i16) -> bool {
    match ApiKey::try_from(api_key) {
        Ok(ApiKey::CreateTopics) => version < create_topics::FIRST_REFUSABLE_VERSION,
        Ok(ApiKey::CreatePartitions) => version < create_partitions::FIRST_REFUSABLE_VERSION,
        Ok(ApiKey::DeleteTopics) => version < delete_topics::FIRST_REFUSABLE_VERSION,
        _ => false,
    }
}

fn invalid(message: impl ToString) -> Refusal {
    Refusal::new(Code::InvalidRequest, message)
}
