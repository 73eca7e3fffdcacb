//! The kinds of client that can run beside a workload's producers.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Neighbour {
    Bulk,
    Gzip,
    Metadata,
    NewTopics,
    IdleTopics,
}

impl Neighbour {
    const ALL: [Self; 5] =
        [Self::Bulk, Self::Gzip, Self::Metadata, Self::NewTopics, Self::IdleTopics];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bulk => "bulk",
            Self::Gzip => "gzip",
            Self::Metadata => "metadata",
            Self::NewTopics => "new-topics",
            Self::IdleTopics => "idle-topics",
        }
    }
}

impl FromStr for Neighbour {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("expected none, {}", Self::ALL.map(Self::name).join(", ")))
    }
}
