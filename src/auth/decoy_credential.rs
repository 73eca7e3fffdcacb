//! Derives a decoy credential for an unknown user name, from the [`Decoys`]. No password matches it.
//!
//! The credential is a function of the stored state and the name. That function must never change,
//! or an upgrade would change the answers for the unknown names alone.

use super::decoys::{DIGITS, Decoys, shapes_of};
use super::scram::{ITERATIONS, SALT_BYTES};
use super::{Credential, Mechanism};
use crate::format::access::{SaltForm, Shape, Shapes};

const OWN: Shape = Shape { iterations: ITERATIONS, salt: SaltForm::Binary(SALT_BYTES as u16) };

impl Decoys {
    /// `real` has the user's credentials, if the user exists and only lacks this mechanism.
    pub(super) fn decoy_credential(
        &self,
        user: &str,
        real: &[Credential],
        mechanism: Mechanism,
    ) -> Credential {
        let chosen = self.choose(user);
        let shapes = shapes_of(real).or(chosen).unwrap_or(Shapes { sha256: OWN, sha512: OWN });
        let Shape { iterations, salt } = match mechanism {
            Mechanism::Sha256 => shapes.sha256,
            Mechanism::Sha512 => shapes.sha512,
        };
        let salt = make_salt(salt, self.numbers(user, mechanism.name()));
        Credential::of_salted(mechanism, iterations, &rand::random::<[u8; 32]>(), salt)
    }

    /// By Lamping and Veach's jump consistent hash: a name keeps its shapes when more are added, or
    /// else takes the new ones.
    fn choose(&self, user: &str) -> Option<Shapes> {
        let mut numbers = self.numbers(user, "shape");
        let jump = |&place: &u64| Some(((place + 1) << 32) / (u64::from(numbers.next()?) + 1));
        let places = std::iter::successors(Some(0), jump);
        places.map_while(|place| self.shapes.get(place as usize)).last().copied()
    }

    /// An endless stream that only the key's holder can compute: HMAC in counter mode.
    fn numbers(&self, user: &str, purpose: &str) -> impl Iterator<Item = u32> {
        let key = self.key.map_or_else(rand::random, |key| key.0);
        (0_u32..).flat_map(move |block| {
            let bytes =
                Mechanism::Sha512.hmac(&key, format!("{purpose},{block},{user}").as_bytes());
            Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)))
        })
    }
}

fn make_salt(form: SaltForm, numbers: impl Iterator<Item = u32>) -> Vec<u8> {
    let (bytes, base) = match form {
        SaltForm::Binary(bytes) => return numbers.take(bytes.into()).map(|it| it as u8).collect(),
        SaltForm::Java => return java_salt(numbers),
        SaltForm::Hexadecimal(bytes) => (bytes, 16),
        SaltForm::Alphanumeric(bytes) => (bytes, DIGITS.len()),
    };
    numbers.take(bytes.into()).map(|it| DIGITS[it as usize % base]).collect()
}

/// A number of 130 bits, in base 36 and without leading zeros.
fn java_salt(numbers: impl Iterator<Item = u32>) -> Vec<u8> {
    let mut limbs = Vec::from_iter(numbers.take(5).map(u64::from));
    limbs[0] &= 0b11;
    let mut salt = Vec::new();
    while limbs.iter().any(|&limb| limb > 0) {
        let mut rest = 0;
        for limb in &mut limbs {
            let dividend = rest << 32 | *limb;
            (*limb, rest) = (dividend / 36, dividend % 36);
        }
        salt.insert(0, DIGITS[rest as usize]);
    }
    salt
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::access::DecoyKey;

    fn decoys(key: u8, counts: std::ops::Range<u32>, salt: SaltForm) -> Decoys {
        let shapes = counts.map(|iterations| Shape { iterations, salt });
        let shapes = shapes.map(|it| Shapes { sha256: it, sha512: it }).collect();
        Decoys { key: Some(DecoyKey([key; 32])), shapes }
    }

    #[test]
    fn a_decoy_has_its_users_form_of_salt_and_depends_on_the_key_the_name_and_the_mechanism() {
        use {Mechanism::*, SaltForm::*};
        for form in [Binary(24), Binary(256), Java, Hexadecimal(32), Alphanumeric(40)] {
            let decoy_credential =
                |key, user, it| decoys(key, 5000..5001, form).decoy_credential(user, &[], it);
            let decoy = decoy_credential(1, "ann", Sha256);
            assert_eq!(decoy.salt, decoy_credential(1, "ann", Sha256).salt);
            for other in [
                decoy_credential(2, "ann", Sha256),
                decoy_credential(1, "bob", Sha256),
                decoy_credential(1, "ann", Sha512),
            ] {
                assert_ne!(decoy.salt, other.salt);
            }
            assert_eq!(shapes_of(&[decoy]).unwrap().sha256, Shape { iterations: 5000, salt: form });
        }
    }

    #[test]
    fn a_java_salt_is_the_number_in_base_36() {
        assert_eq!(java_salt([0, 0, 0, 1, 0].into_iter()), b"1z141z4");
        assert_eq!(java_salt([u32::MAX; 5].into_iter()), b"1omfro7zwmumr3umxudzyj6scf");
    }

    #[test]
    fn a_new_shape_takes_its_share_of_the_names_and_moves_no_other() {
        let counts = |shapes| {
            let decoys = decoys(1, 0..shapes, SaltForm::Java);
            Vec::from_iter(
                (0..400).map(|it| decoys.choose(&it.to_string()).unwrap().sha256.iterations),
            )
        };
        let (before, after) = (counts(3), counts(4));
        assert!(before.iter().zip(&after).all(|(before, after)| after == before || *after == 3));
        for shape in 0..4 {
            assert!((70..130).contains(&after.iter().filter(|&&it| it == shape).count()));
        }
    }
}
