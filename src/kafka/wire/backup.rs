//! keelmq's own request for the state of its backup. In version 0 it has no body, and the response is an error code i16
//! and a [`Response`] in the postcard encoding.

use serde::{Deserialize, Serialize};

use super::Malformed;
use crate::mail::backup::Status;

pub const KEY: i16 = super::nodes::KEY + 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub status: Status,
    /// How many topics are in the backup, and how many have a setting that keeps them out.
    pub topics: usize,
    pub topics_left_out: usize,
}

/// Or the message of its error.
pub type Response = Result<Report, String>;

pub fn encode_response(error_code: i16, response: &Response) -> Vec<u8> {
    postcard::to_extend(response, error_code.to_be_bytes().to_vec()).expect("plain data")
}

pub fn decode_response(body: &[u8]) -> Result<(i16, Response), Malformed> {
    let (code, rest) = body.split_first_chunk().ok_or(Malformed::Truncated)?;
    Ok((i16::from_be_bytes(*code), postcard::from_bytes(rest).map_err(|_| Malformed::Truncated)?))
}
