//! One parser of a fuzz target, and what the parsers share to make their seeds.

use uuid::Uuid;

use crate::base::ids::LogId;

pub type Inputs = Vec<Vec<u8>>;

pub const LOG: LogId = LogId(Uuid::from_u128(0x1234));

pub struct Parser {
    pub(super) name: &'static str,
    /// `None` if the input is refused.
    pub(super) check: fn(&[u8]) -> Option<()>,
    /// Makes inputs that the parser accepts.
    pub(super) seeds: fn() -> Inputs,
}

pub fn tagged(tag: u8, rest: &[u8]) -> Vec<u8> {
    [&[tag], rest].concat()
}

pub fn texts(texts: &[&str]) -> Inputs {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}
