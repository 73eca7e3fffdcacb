//! keelmq's own request for the queues that a node leads. In version 0 it has no body, and the response is a list of
//! [`Row`]s in the postcard encoding.

use super::Malformed;
use crate::mail::queue::QueueReport;

pub const KEY: i16 = super::backup::KEY + 1;

/// With its topic's name.
pub type Row = (String, QueueReport);

pub fn encode_response(rows: &[Row]) -> Vec<u8> {
    postcard::to_stdvec(rows).expect("plain data")
}

pub fn decode_response(body: &[u8]) -> Result<Vec<Row>, Malformed> {
    postcard::from_bytes(body).map_err(|_| Malformed::Truncated)
}
