//! What a producer waits for.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The discriminant is the number on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acks {
    #[serde(rename = "0")]
    None = 0,
    #[serde(rename = "1")]
    Leader = 1,
    #[serde(rename = "all")]
    All = -1,
}

impl Acks {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "0",
            Self::Leader => "1",
            Self::All => "all",
        }
    }
}

impl FromStr for Acks {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "0" => Ok(Self::None),
            "1" => Ok(Self::Leader),
            "all" | "-1" => Ok(Self::All),
            _ => Err("expected 0, 1 or all"),
        }
    }
}
