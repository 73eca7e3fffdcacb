//! A part of a partition that is not in the segments: one pack, or a chain of packs in the bucket.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::chain::Chain;
use super::pack::Pack;
use super::totals::Totals;
use super::validation::Validate;
use crate::base::position::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Section {
    /// It is local, or in an object of format 1.
    Pack(Pack),
    Chain(Chain),
}

impl Section {
    /// The totals before it and at its end, as it counts them.
    pub fn bounds(&self) -> Range<Totals> {
        match self {
            Self::Pack(pack) => Totals::NONE..pack.totals,
            Self::Chain(chain) => chain.before..chain.last.end,
        }
    }

    pub fn end(&self) -> Offset {
        self.bounds().end.next_offset
    }

    pub fn bytes(&self) -> u64 {
        let Range { start, end } = self.bounds();
        end.bytes - start.bytes
    }

    /// Of its last pack.
    pub fn number(&self) -> u32 {
        match self {
            Self::Pack(pack) => pack.number,
            Self::Chain(chain) => chain.last.number,
        }
    }

    pub fn is_remote(&self) -> bool {
        self.pack().is_none_or(|it| it.remote.is_some())
    }

    pub fn pack(&self) -> Option<&Pack> {
        if let Self::Pack(pack) = self { Some(pack) } else { None }
    }

    pub fn chain(&self) -> Option<&Chain> {
        if let Self::Chain(chain) = self { Some(chain) } else { None }
    }
}

/// Adds sections to a row of them. A chain joins the one that it continues.
pub fn append(sections: &mut Vec<Section>, more: impl IntoIterator<Item = Section>) {
    for next in more {
        match (sections.last_mut(), next) {
            (Some(Section::Chain(chain)), Section::Chain(next))
                if chain.last.end == next.before && chain.last.number < next.last.number =>
            {
                chain.last = next.last
            }
            _ => {
                // Most rows have one, and there are as many rows as partitions.
                sections.reserve_exact(usize::from(sections.is_empty()));
                sections.push(next)
            }
        }
    }
}

impl Validate for Section {
    fn is_valid(&self) -> bool {
        match self {
            Self::Pack(pack) => pack.is_valid() && pack.remote.is_none_or(|it| !it.is_chained),
            Self::Chain(chain) => chain.is_valid(),
        }
    }
}
