//! What cannot be made again from the records is kept in two files: the metadata, a manifest and a
//! live set.
//!
//! The original is written first and the copy after it, and nothing acts on a change until both are
//! durable. So after a crash either will do, and whoever finds that they differ makes them agree.
//! No crash leaves the original behind the copy: that is damage, such as an old file put back.
//!
//! The original counts, unless it is not valid or is behind the copy. A snapshot and a manifest are
//! compared by their sequence numbers, and a live set by its `end`.

use super::envelope::FormatError;
use super::manifest::Manifest;
use super::metadata::{Change, Damage, Snapshot};
use super::names::{LIVE_SET, LIVE_SET_COPY, MANIFEST, METADATA};
use super::store::LiveSet;

/// The original's and the copy's.
pub type Names = [&'static str; 2];

pub const METADATA_FILES: Names = [METADATA, "metadata.copy"];
pub const MANIFEST_FILES: Names = [MANIFEST, "manifest.copy"];
pub const LIVE_SET_FILES: Names = [LIVE_SET, LIVE_SET_COPY];

pub const MISSING: Damage = Damage { at: 0, cause: FormatError::Missing };

pub trait MirroredValue: PartialEq {
    /// Whether it was saved before `other`.
    fn is_behind(&self, other: &Self) -> bool;
}

/// What looks like a torn last record is damage, too, if the copy has it whole.
impl MirroredValue for (Snapshot, Vec<Change>) {
    fn is_behind(&self, other: &Self) -> bool {
        let progress = |(snapshot, changes): &Self| (snapshot.sequence, changes.len());
        self.0.cluster == other.0.cluster && progress(self) < progress(other)
    }
}

impl MirroredValue for Manifest {
    fn is_behind(&self, other: &Self) -> bool {
        self.sequence < other.sequence
    }
}

impl MirroredValue for LiveSet {
    fn is_behind(&self, other: &Self) -> bool {
        self.end < other.end
    }
}

/// What the original and the copy hold.
pub struct Mirrored<T>([Result<T, Damage>; 2]);

impl<T: MirroredValue> Mirrored<T> {
    pub fn new(both: [Result<T, Damage>; 2]) -> Self {
        Self(match both {
            [Ok(original), Ok(copy)] if original.is_behind(&copy) => {
                [Err(FormatError::Stale.into()), Ok(copy)]
            }
            both => both,
        })
    }

    pub fn each(&self) -> &[Result<T, Damage>; 2] {
        &self.0
    }

    pub fn agree(&self) -> bool {
        self.0[0] == self.0[1]
    }

    /// Which of the two is damaged while the other is sound. A crash can leave the copy unmade.
    pub fn damaged_copy(&self) -> Option<(usize, Damage)> {
        match self.0 {
            [Err(damage), Ok(_)] => Some((0, damage)),
            [Ok(_), Err(damage)] if damage != MISSING => Some((1, damage)),
            _ => None,
        }
    }

    /// The error is [`MISSING`] only if both are.
    pub fn best(self) -> Result<T, Damage> {
        match self.0 {
            [Err(newer @ Damage { cause: FormatError::Newer(_), .. }), _] => Err(newer),
            [Ok(sound), _] | [_, Ok(sound)] => Ok(sound),
            [Err(MISSING), Err(damage)] | [Err(damage), _] => Err(damage),
        }
    }
}
