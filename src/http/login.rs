//! Finds out who a request is from: by its connection's certificate, or else by HTTP Basic.
//!
//! Every request is held to the user's password as it is now. No refusal and no line of the log has
//! any of the credentials, not even the name, into which people mistype passwords.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::http::request::Parts;
use hyper::{StatusCode, header};
use ring::digest::{Digest, SHA256, digest};

use super::door::Stopping;
use super::reply::Refusal;
use super::seats::Badge;
use crate::auth::{Credential, PENALTY, Policy, Principal, Verifier};
use crate::base::time::{Moment, Throttle};

/// The other end of a connection.
pub struct Peer {
    address: SocketAddr,
    /// The user that its certificate names.
    certified: Option<String>,
    pub badge: Badge,
    /// The last password that was right, and for what. The page asks every second, and would
    /// otherwise have it hashed thousands of times for each.
    proven: Mutex<Option<(Digest, Credential)>>,
}

impl Peer {
    pub fn new(address: SocketAddr, certified: Option<String>, badge: Badge) -> Self {
        Self { address, certified, badge, proven: Mutex::default() }
    }

    async fn knows(&self, verifier: &Verifier, user: &str, password: &[u8]) -> Option<bool> {
        let proof = (digest(&SHA256, password), verifier.credential(user, None).await?);
        let proven = || self.proven.lock().expect("no holder panics");
        if proven().as_ref().is_some_and(|it| it.0.as_ref() == proof.0.as_ref() && it.1 == proof.1)
        {
            return Some(true);
        }
        let is_right = verifier.is_password(user, password).await?;
        *proven() = is_right.then_some(proof);
        Some(is_right)
    }
}

pub struct Login {
    verifier: Option<Verifier>,
    opened: Instant,
    complaints: Mutex<Throttle>,
}

impl Login {
    pub fn new(verifier: Option<Verifier>) -> Self {
        Self { verifier, opened: Instant::now(), complaints: Mutex::default() }
    }

    pub fn is_required(&self) -> bool {
        self.verifier.is_some()
    }

    pub async fn identify(&self, request: &Parts, peer: &Peer) -> Result<Principal, Refusal> {
        let host = Some(peer.address.ip());
        let Some(verifier) = &self.verifier else { return Ok(Policy::Open.principal(None, host)) };
        if let Some(user) = &peer.certified {
            return Ok(verifier.principal(Some(user), host));
        }
        let refusal = |cause: &str| Refusal(StatusCode::UNAUTHORIZED, cause.into());
        let (user, password) = basic(request).ok_or_else(|| {
            refusal("give a user and password by HTTP Basic, or a client certificate")
        })?;
        if !peer.knows(verifier, &user, &password).await.ok_or(Stopping)? {
            let cause = "the user or the password is wrong";
            self.complain(peer.address, cause);
            tokio::time::sleep(PENALTY).await;
            return Err(refusal(cause));
        }
        Ok(verifier.principal(Some(&user), host))
    }

    pub fn complain(&self, address: SocketAddr, cause: impl Display) {
        let now = Moment::default() + self.opened.elapsed();
        if self.complaints.lock().expect("no holder panics").lets_through(now) {
            tracing::warn!("an HTTP client at {address} is turned away: {cause}");
        }
    }
}

/// The user and the password, as RFC 7617 has them.
fn basic(request: &Parts) -> Option<(String, Vec<u8>)> {
    let value = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (_, token) = value.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("basic"))?;
    let pair = BASE64.decode(token.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    Some((str::from_utf8(&pair[..colon]).ok()?.into(), pair[colon + 1..].into()))
}
