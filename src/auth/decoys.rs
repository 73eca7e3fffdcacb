//! The state from which SCRAM answers for an unknown user name.
//!
//! The exchange shows a salt and an iteration count before the client has proved anything, so an unknown
//! name needs both. Its salt comes from a stored secret key. Clients choose the real salts, each in its
//! own form, so an unknown name also takes one of the shapes that this broker's users have had.
//!
//! The list of shapes only grows. So an answer survives restarts and changes to users, with one exception:
//! a shape that nobody has had takes over its share of the unknown names, or it would give its user away.

use super::Credential;
use crate::format::access::{DecoyKey, SaltForm, Shape, Shapes};

/// As many as there can be users. Stock clients have three forms of salt between them.
const MAX_SHAPES: usize = 10_000;
pub(super) const DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

#[derive(Clone, Default)]
pub struct Decoys {
    pub(super) key: Option<DecoyKey>,
    /// In the order in which users first had them.
    pub(super) shapes: Vec<Shapes>,
}

impl Decoys {
    /// The shapes of a user's credentials, if they have yet to be added.
    pub(super) fn unlisted(&self, credentials: &[Credential]) -> Option<Shapes> {
        let has_room = self.shapes.len() < MAX_SHAPES;
        shapes_of(credentials).filter(|shapes| has_room && !self.shapes.contains(shapes))
    }
}

/// For a mechanism that a user lacks, the answer has the shape of the credential that the user has.
pub(super) fn shapes_of(credentials: &[Credential]) -> Option<Shapes> {
    let shape = |it: &Credential| Shape { iterations: it.iterations, salt: form_of(&it.salt) };
    Some(Shapes { sha256: shape(credentials.first()?), sha512: shape(credentials.last()?) })
}

fn form_of(salt: &[u8]) -> SaltForm {
    let bytes = u16::try_from(salt.len()).unwrap_or(u16::MAX);
    let has_base = |base: usize| salt.iter().all(|byte| DIGITS[..base].contains(byte));
    if has_base(16) {
        SaltForm::Hexadecimal(bytes)
    } else if has_base(36) && (20..=26).contains(&bytes) {
        SaltForm::Java
    } else if has_base(DIGITS.len()) {
        SaltForm::Alphanumeric(bytes)
    } else {
        SaltForm::Binary(bytes)
    }
}
