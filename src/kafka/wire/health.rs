//! keelmq's own request for what is wrong with a node. In version 0 it has no body, and the response is an error code i16
//! and a list of [`Problem`]s in the postcard encoding.

use super::Malformed;
use crate::health::Problem;

pub const KEY: i16 = super::queues::KEY + 1;

pub fn encode_response(error_code: i16, problems: &[Problem]) -> Vec<u8> {
    postcard::to_extend(problems, error_code.to_be_bytes().to_vec()).expect("plain data")
}

pub fn decode_response(body: &[u8]) -> Result<(i16, Vec<Problem>), Malformed> {
    let (code, rest) = body.split_first_chunk().ok_or(Malformed::Truncated)?;
    Ok((i16::from_be_bytes(*code), postcard::from_bytes(rest).map_err(|_| Malformed::Truncated)?))
}
