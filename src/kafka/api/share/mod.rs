//! The requests of share groups (KIP-932).
//!
//! A group's members are with its coordinator. Its settings and the topics that it reads are in the metadata, and its
//! progress is with the leaders of those topics' partitions.

pub mod alter_offsets;
pub mod delete_offsets;
pub mod describe;
pub mod describe_offsets;
pub mod fetch;
pub mod heartbeat;
pub mod queues;
mod session;

use kafka_protocol::ResponseError as Code;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, groups, guard};
use crate::kafka::error::Refusal;

/// Kafka's limit is the length of a UUID.
const MAX_MEMBER_ID_BYTES: usize = 128;

fn check_member_id(id: &str) -> Result<(), Refusal> {
    let refusal = || {
        Refusal::new(
            Code::InvalidRequest,
            format!("a member's id has 1 to {MAX_MEMBER_ID_BYTES} bytes"),
        )
    };
    (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()).then_some(()).ok_or_else(refusal)
}
