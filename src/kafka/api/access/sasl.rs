//! SaslHandshake, v0 and v1, and SaslAuthenticate, v0 to v2, out of turn. The [handshake acceptor]
//! serves them; a
//! connection that has reached a shard is past that, or came by a port without SASL.
//!
//! [handshake acceptor]: crate::net::handshake

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{SaslAuthenticateResponse, SaslHandshakeResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request};

pub fn handshake(
    _: &mut Kafka,
    request: &Request,
    _: &mut Context,
) -> Result<Pending, ProtocolError> {
    let response = SaslHandshakeResponse::default().with_error_code(Code::IllegalSaslState.code());
    Ok(Pending::reply(request.version, response))
}

pub fn authenticate(
    _: &mut Kafka,
    request: &Request,
    _: &mut Context,
) -> Result<Pending, ProtocolError> {
    let response = SaslAuthenticateResponse::default()
        .with_error_code(Code::IllegalSaslState.code())
        .with_error_message(Some("the connection is past authentication".into()));
    Ok(Pending::reply(request.version, response))
}
