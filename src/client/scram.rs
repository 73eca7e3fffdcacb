//! The client's messages in SCRAM (RFC 5802), without I/O.
//!
//! As in Kafka, there is no channel binding, and names and passwords are not normalised.

use std::fmt;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::Password;
use super::error::LoginError;
use crate::auth::scram::{Mechanism, xor};

/// With fewer an impostor could guess the password cheaply, and with more keep the client busy.
const ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;

/// A password after PBKDF2. It is as good as the password, for one salt.
pub(super) struct Salted {
    pub salt: Vec<u8>,
    pub iterations: u32,
    pub key: Vec<u8>,
}

impl Salted {
    pub fn new(mechanism: Mechanism, password: &Password, salt: Vec<u8>, iterations: u32) -> Self {
        let key = mechanism.salted(password.expose(), &salt, iterations);
        Self { salt, iterations, key }
    }
}

impl fmt::Debug for Salted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Salted").finish_non_exhaustive()
    }
}

pub(super) struct Exchange<'a> {
    mechanism: Mechanism,
    user: &'a str,
    nonce: String,
}

/// The server signature, which only a server that holds the user's credential can compute.
pub(super) struct Signature(Vec<u8>);

impl<'a> Exchange<'a> {
    pub fn start(mechanism: Mechanism, user: &'a str) -> Self {
        Self { mechanism, user, nonce: BASE64.encode(rand::random::<[u8; 24]>()) }
    }

    pub fn first_message(&self) -> Vec<u8> {
        format!("n,,{}", self.first_message_bare()).into()
    }

    fn first_message_bare(&self) -> String {
        format!("n={},r={}", self.user.replace('=', "=3D").replace(',', "=2C"), self.nonce)
    }

    /// The last message. `salted` is used if it fits the challenge, and is replaced if not.
    pub fn answer(
        self,
        challenge: &[u8],
        password: &Password,
        salted: &mut Option<Salted>,
    ) -> Result<(Vec<u8>, Signature), LoginError> {
        let unreadable = || LoginError::Improper("its challenge cannot be read");
        let challenge = str::from_utf8(challenge).map_err(|_| unreadable())?;
        let (nonce, salt, iterations) = parse_challenge(challenge).ok_or_else(unreadable)?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(LoginError::Improper("its nonce does not extend the client's"));
        }
        if !ITERATIONS.contains(&iterations) {
            return Err(LoginError::Improper(
                "it asks for under 4096 iterations, or over a million",
            ));
        }
        let mechanism = self.mechanism;
        salted.take_if(|known| (&known.salt, known.iterations) != (&salt, iterations));
        let salted =
            salted.get_or_insert_with(|| Salted::new(mechanism, password, salt, iterations));

        let unproven = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproven}", self.first_message_bare());
        let client_key = mechanism.client_key(&salted.key);
        let mask = mechanism.hmac(&mechanism.hash(&client_key), transcript.as_bytes());
        let proof = xor(&client_key, &mask);
        let server_key = mechanism.hmac(&salted.key, b"Server Key");
        let signature = Signature(mechanism.hmac(&server_key, transcript.as_bytes()));
        Ok((format!("{unproven},p={}", BASE64.encode(proof)).into(), signature))
    }
}

impl Signature {
    pub fn check(self, last_message: &[u8]) -> Result<(), LoginError> {
        let first = last_message.split(|&byte| byte == b',').next().unwrap_or_default();
        let given = first.strip_prefix(b"v=").and_then(|text| BASE64.decode(text).ok());
        (given == Some(self.0)).then_some(()).ok_or(LoginError::Unproven)
    }
}

/// The nonce, the salt and the iterations.
pub fn parse_challenge(challenge: &str) -> Option<(&str, Vec<u8>, u32)> {
    let mut fields = challenge.split(',');
    let mut next = |prefix| fields.next()?.strip_prefix(prefix);
    Some((next("r=")?, BASE64.decode(next("s=")?).ok()?, next("i=")?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    // The example in RFC 7677.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";
    const LAST: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

    fn answer(challenge: &str) -> Result<(Vec<u8>, Signature), LoginError> {
        let exchange =
            Exchange { mechanism: Mechanism::Sha256, user: "user", nonce: NONCE[..20].into() };
        let mut stale = Some(Salted { salt: vec![1], iterations: 4096, key: vec![2; 32] });
        exchange.answer(challenge.as_bytes(), &Password::new("pencil".into()), &mut stale)
    }

    #[test]
    fn the_proof_is_the_rfcs_and_only_its_signature_is_accepted() {
        let expected = format!("c=biws,r={NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        for last in [LAST, &LAST.replace("6rri", "7rri"), "v=", "", "e=other-error"] {
            let (message, signature) = answer(&format!("r={NONCE},s={SALT},i=4096")).unwrap();
            assert_eq!(message, expected.as_bytes());
            assert_eq!(signature.check(last.as_bytes()).is_ok(), last == LAST, "{last}");
        }
    }

    #[test]
    fn a_challenge_that_would_weaken_the_proof_gets_none() {
        for challenge in [
            format!("r={NONCE},s={SALT},i=1"),
            format!("r={NONCE},s={SALT},i=4000000000"),
            format!("r=x{NONCE},s={SALT},i=4096"),
            format!("r={},s={SALT},i=4096", &NONCE[..20]),
            format!("m=x,r={NONCE},s={SALT},i=4096"),
            String::new(),
        ] {
            assert!(matches!(answer(&challenge), Err(LoginError::Improper(_))), "{challenge}");
        }
    }

    #[test]
    fn debug_output_holds_no_secret() {
        let password = Password::new("pencil".into());
        let salted = Salted::new(Mechanism::Sha256, &password, vec![1], 4096);
        assert_eq!(format!("{password:?} {salted:?}"), "Password(hidden) Salted { .. }");
    }
}
