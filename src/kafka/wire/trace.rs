//! keelmq's own request for the flight recorder's events. In version 0 its body is an i64: the time on the node's clock
//! from which on they are wanted. The response is an error code i16 and a [`Trace`] in the postcard encoding.

use super::Malformed;
use crate::trace::{Event, Trace};

pub const KEY: i16 = super::health::KEY + 1;

pub fn decode_request(body: &[u8]) -> Result<i64, Malformed> {
    body.first_chunk().copied().map(i64::from_be_bytes).ok_or(Malformed::Truncated)
}

/// What comes before the events.
pub fn encode_head(error_code: i16, trace: &Trace) -> Vec<u8> {
    let head = (trace.node, trace.now_us, trace.usual_us, trace.events.len());
    postcard::to_extend(&head, error_code.to_be_bytes().to_vec()).expect("plain data")
}

pub fn encode(event: &Event, out: &mut Vec<u8>) {
    postcard::to_io(event, out).expect("plain data");
}

pub fn decode_response(body: &[u8]) -> Result<(i16, Trace), Malformed> {
    let (code, rest) = body.split_first_chunk().ok_or(Malformed::Truncated)?;
    Ok((i16::from_be_bytes(*code), postcard::from_bytes(rest).map_err(|_| Malformed::Truncated)?))
}
