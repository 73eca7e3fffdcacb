//! Fetch, v4 to v18. It takes several rounds, which [`PendingFetch`] describes.

use super::{Context, Kafka, Pending, ProtocolError, Request};
use crate::kafka::pending::PendingFetch;
use crate::kafka::wire::fetch;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let fetch = fetch::Request::parse(&request.body, request.version)?;
    request.admit(fetch.topics.len() + fetch.partition_count, kafka)?;
    let cap_bytes = kafka.limits.reply_bytes / 4;
    // Steps of the golden ratio spread evenly, however the clients interleave.
    kafka.fetch_rotation = kafka.fetch_rotation.wrapping_add(0x9e37_79b9);
    let (turn, sessions) = (kafka.fetch_rotation, &mut kafka.sessions);
    let pending = PendingFetch::start(fetch, request.version, cap_bytes, turn, sessions, context);
    Ok(Pending::Fetch(Box::new(pending)))
}
