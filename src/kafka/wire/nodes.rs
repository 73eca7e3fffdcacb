//! keelmq's own request for the state of a cluster's nodes, and for draining them. In version 0 the body is a
//! [`Request`], and the response an error code i16 and a [`Response`], both in the postcard encoding.

use serde::{Deserialize, Serialize};

use super::Malformed;
use crate::meta::{Operation, Overview, Planned};

pub const KEY: i16 = super::clients::KEY + 1;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Without one it only asks.
    pub operation: Option<Operation>,
    pub is_dry_run: bool,
}

/// Or the message of its error.
pub type Response = Result<(Overview, Planned), String>;

pub fn encode_response(error_code: i16, response: &Response) -> Vec<u8> {
    postcard::to_extend(response, error_code.to_be_bytes().to_vec()).expect("plain data")
}

pub fn decode_response(body: &[u8]) -> Result<(i16, Response), Malformed> {
    let (code, rest) = body.split_first_chunk().ok_or(Malformed::Truncated)?;
    Ok((i16::from_be_bytes(*code), postcard::from_bytes(rest).map_err(|_| Malformed::Truncated)?))
}
