//! SCRAM (RFC 5802 and 7677), without channel binding. As in Kafka, names and passwords are taken as
//! their UTF-8 bytes, without SASLprep.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::{digest, hmac, pbkdf2};

use super::Credential;
pub use super::Mechanism;

/// Kafka's default. A client pays for them at every connection.
pub const ITERATIONS: u32 = 4096;
pub const SALT_BYTES: usize = 24;

impl Mechanism {
    fn algorithms(self) -> (hmac::Algorithm, pbkdf2::Algorithm) {
        match self {
            Self::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
            Self::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
        }
    }

    pub fn key_bytes(self) -> usize {
        self.algorithms().0.digest_algorithm().output_len()
    }

    pub fn hash(self, bytes: &[u8]) -> Vec<u8> {
        digest::digest(self.algorithms().0.digest_algorithm(), bytes).as_ref().into()
    }

    pub fn hmac(self, key: &[u8], bytes: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.algorithms().0, key), bytes).as_ref().into()
    }

    /// The salted password. This is the slow step.
    pub fn salted(self, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
        let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
        let mut salted = vec![0; self.key_bytes()];
        pbkdf2::derive(self.algorithms().1, iterations, salt, password, &mut salted);
        salted
    }

    pub fn client_key(self, salted: &[u8]) -> Vec<u8> {
        self.hmac(salted, b"Client Key")
    }
}

impl Credential {
    /// Derives a credential with a new salt, which is slow.
    pub fn new(mechanism: Mechanism, password: &[u8]) -> Self {
        let salt = rand::random::<[u8; SALT_BYTES]>().to_vec();
        Self::of_salted(mechanism, ITERATIONS, &mechanism.salted(password, &salt, ITERATIONS), salt)
    }

    pub fn of_salted(mechanism: Mechanism, iterations: u32, salted: &[u8], salt: Vec<u8>) -> Self {
        let stored_key = mechanism.hash(&mechanism.client_key(salted));
        let server_key = mechanism.hmac(salted, b"Server Key");
        Self { mechanism, iterations, salt, stored_key, server_key }
    }

    /// It is slow.
    pub fn is_of(&self, password: &[u8]) -> bool {
        let salted = self.mechanism.salted(password, &self.salt, self.iterations);
        self.has_client_key(&self.mechanism.client_key(&salted))
    }

    /// Compares under a key that nobody knows, so the time that it takes tells nothing.
    fn has_client_key(&self, client_key: &[u8]) -> bool {
        let blind = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        let expected = hmac::sign(&blind, &self.stored_key);
        hmac::verify(&blind, &self.mechanism.hash(client_key), expected.as_ref()).is_ok()
    }
}

pub fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// A client's first message.
pub struct Hello<'a> {
    pub user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

impl<'a> Hello<'a> {
    /// `None` also if it asks for channel binding, or to act as another user.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let message = str::from_utf8(message).ok()?;
        let (acts_as, bare) =
            message.strip_prefix(['n', 'y'])?.strip_prefix(',')?.split_once(',')?;
        let mut fields = bare.split(',');
        let (user, nonce) =
            (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
        (!nonce.is_empty() && (acts_as.is_empty() || acts_as.strip_prefix("a=") == Some(user)))
            .then(|| Self {
                user: user.replace("=2C", ",").replace("=3D", "="),
                header: &message[..message.len() - bare.len()],
                bare,
                nonce,
            })
    }

    /// `own_nonce` must be new, and have no comma.
    pub fn challenge(self, credential: Credential, own_nonce: &str) -> Challenge<'a> {
        let (nonce, salt) = (format!("{}{own_nonce}", self.nonce), BASE64.encode(&credential.salt));
        let message = format!("r={nonce},s={salt},i={}", credential.iterations);
        Challenge { hello: self, credential, nonce, message }
    }
}

pub struct Challenge<'a> {
    pub hello: Hello<'a>,
    credential: Credential,
    nonce: String,
    /// The server-first message.
    pub message: String,
}

impl Challenge<'_> {
    /// The server's final message, if the client's proves that it knows the password.
    pub fn verify(&self, answer: &[u8]) -> Option<String> {
        let (unproved, proof) = str::from_utf8(answer).ok()?.rsplit_once(",p=")?;
        let mut fields = unproved.split(',');
        let binding = BASE64.decode(fields.next()?.strip_prefix("c=")?).ok()?;
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        let is_fresh = fields.next()?.strip_prefix("r=")?.ends_with(&self.nonce);

        let Credential { mechanism, stored_key, server_key, .. } = &self.credential;
        let transcript = [self.hello.bare, &self.message, unproved].join(",");
        let signature = mechanism.hmac(stored_key, transcript.as_bytes());
        let proof = BASE64.decode(proof).ok().filter(|proof| proof.len() == signature.len())?;
        let is_proved = self.credential.has_client_key(&xor(&proof, &signature));
        (is_proved && is_fresh && binding == self.hello.header.as_bytes()).then(|| {
            format!("v={}", BASE64.encode(mechanism.hmac(server_key, transcript.as_bytes())))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const ANSWER: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                          p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    /// The example of RFC 7677.
    fn challenge(password: &str, own_nonce: &str) -> Challenge<'static> {
        let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let salted = Mechanism::Sha256.salted(password.as_bytes(), &salt, 4096);
        let credential = Credential::of_salted(Mechanism::Sha256, 4096, &salted, salt);
        Hello::parse(b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap().challenge(credential, own_nonce)
    }

    #[test]
    fn the_rfcs_exchange_succeeds_and_no_changed_or_replayed_one() {
        let right = challenge("pencil", OWN_NONCE);
        let last = right.verify(ANSWER.as_bytes());
        assert_eq!(last.as_deref(), Some("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="));
        for at in 0..ANSWER.len() {
            let mut changed = ANSWER.as_bytes().to_vec();
            changed[at] ^= 1;
            assert_eq!((right.verify(&changed), right.verify(&changed[..at])), (None, None));
        }
        assert_eq!(challenge("pen", OWN_NONCE).verify(ANSWER.as_bytes()), None);
        assert_eq!(challenge("pencil", "another").verify(ANSWER.as_bytes()), None);
    }

    #[test]
    fn a_hello_names_one_user_and_binds_no_channel() {
        let user = |message: &str| Hello::parse(message.as_bytes()).map(|hello| hello.user);
        assert_eq!(user("y,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=x,more=1").as_deref(), Some("a,b=2C"));
        for bad in ["", "n,a=root,n=ann,r=x", "p=tls-unique,,n=ann,r=x", "n,,n=ann,r=", "n,,m=1"] {
            assert_eq!(user(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_credential_is_salted_anew_and_knows_its_password() {
        let [first, second] = [(); 2].map(|()| Credential::new(Mechanism::Sha512, b"pencil"));
        assert_ne!(first.stored_key, second.stored_key);
        assert!(first.is_of(b"pencil") && !first.is_of(b"pencil "));
    }
}
