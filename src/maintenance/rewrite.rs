//! The kinds of job that copy a log's records elsewhere.

use crate::job::Lane;

/// A reclaim or a compaction is of the segments before `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rewrite {
    Reclaim {
        until: u32,
    },
    Compact {
        until: u32,
    },
    Upload,
    /// Takes in the objects that a replicated log's group has committed.
    Adopt,
}

impl Rewrite {
    pub fn lane(self) -> Lane {
        match self {
            Self::Reclaim { .. } => Lane::Reclaim,
            Self::Compact { .. } => Lane::Compact,
            Self::Upload | Self::Adopt => Lane::Upload,
        }
    }
}
