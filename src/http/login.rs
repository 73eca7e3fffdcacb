//! Finds out who a request is from: by its connection's certificate, or else by HTTP Basic.
//!
//! Every request is held to the user's password as it is now. No refusal has any of the credentials.
//! The log has only the name, and only that of a user who exists, since people mistype passwords into it.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::http::request::Parts;
use hyper::{StatusCode, header};
use ring::digest::{Digest, SHA256, digest};

use super::admission::Place;
use super::channel::Stopping;
use super::reply::Refusal;
use super::slots::AdmittedFlag;
use crate::auth::{Credential, PENALTY, Policy, Principal, UserId, Verifier};
use crate::base::audit;
use crate::base::time::{Moment, Throttle};

/// The other end of a connection.
pub struct Peer {
    address: SocketAddr,
    /// The user that its certificate names.
    certified: Option<String>,
    pub admitted_flag: AdmittedFlag,
    pub place: Place,
    /// The last password that was right, and for what. The page asks every second, and would
    /// otherwise have it hashed thousands of times for each.
    proven: Mutex<Option<(Digest, Credential)>>,
}

impl Peer {
    pub fn new(
        address: SocketAddr,
        certified: Option<String>,
        admitted_flag: AdmittedFlag,
    ) -> Self {
        Self { address, certified, admitted_flag, place: Place::new(), proven: Mutex::default() }
    }

    /// The user's id, if this is the user's password.
    async fn prove(
        &self,
        verifier: &Verifier,
        user: &str,
        password: &[u8],
    ) -> Result<Option<UserId>, Stopping> {
        let (hash, credential) =
            (digest(&SHA256, password), verifier.credential(user, None).await.ok_or(Stopping)?);
        let proven = || self.proven.lock().expect("no holder panics");
        let is_known = proven()
            .as_ref()
            .is_some_and(|it| it.0.as_ref() == hash.as_ref() && it.1 == credential);
        if !is_known && !verifier.is_password(&credential, password).await.ok_or(Stopping)? {
            return Ok(None);
        }
        let id = verifier.confirm(user, &credential).await.ok_or(Stopping)?;
        *proven() = Some((hash, credential));
        Ok(id)
    }
}

pub struct Login {
    verifier: Option<Verifier>,
    opened: Instant,
    warnings: Mutex<Throttle>,
}

impl Login {
    pub fn new(verifier: Option<Verifier>) -> Self {
        Self { verifier, opened: Instant::now(), warnings: Mutex::default() }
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
        let began = Instant::now();
        let Some(id) = peer.prove(verifier, &user, &password).await? else {
            let cause = "the user or the password is wrong";
            audit::failed_login(verifier.known(&user).await, host, "HTTP Basic", cause);
            tokio::time::sleep_until((began + PENALTY).into()).await;
            return Err(refusal(cause));
        };
        Ok(verifier.logged_in(&user, id, host))
    }

    pub fn warn(&self, address: SocketAddr, cause: impl Display) {
        let now = Moment::default() + self.opened.elapsed();
        if self.warnings.lock().expect("no holder panics").lets_through(now) {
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
