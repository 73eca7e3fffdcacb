//! What cannot be made again from the records is kept in two files: the metadata, a manifest and a
//! roster.
//!
//! The original is written first and the copy after it, and nothing acts on a change until both are
//! durable. So after a crash either will do, and whoever finds that they differ makes them agree.

use super::envelope::FormatError;
use super::layout::{MANIFEST, METADATA, ROSTER};
use super::metadata::Damage;

/// The original's and the copy's.
pub type Names = [&'static str; 2];

pub const METADATA_TWINS: Names = [METADATA, "metadata.copy"];
pub const MANIFEST_TWINS: Names = [MANIFEST, "manifest.copy"];
pub const ROSTER_TWINS: Names = [ROSTER, "roster.copy"];

pub const MISSING: Damage = Damage { at: 0, cause: FormatError::Missing };

/// What the original and the copy hold.
pub struct Twins<T>(pub [Result<T, Damage>; 2]);

impl<T: PartialEq> Twins<T> {
    pub fn agree(&self) -> bool {
        self.0[0] == self.0[1]
    }

    /// Which of the two is damaged while the other is sound. A crash can leave the copy unmade.
    pub fn casualty(&self) -> Option<(usize, Damage)> {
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
