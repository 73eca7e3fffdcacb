//! Logs in on a new connection with SASL. A refusal is final: it is never tried again.

use std::sync::Mutex;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::scram::{Exchange, Salted};
use super::{ClientError, Connection, Password};
use crate::auth::scram::Mechanism;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sasl {
    Plain,
    Scram(Mechanism),
}

impl Sasl {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(mechanism) => mechanism.name(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(
        "this port takes no password. Name the broker's SASL port, or leave out --user and KEELMQ_USER"
    )]
    NotOffered,
    #[error("it does not offer {wanted}. Give one of {offered} with --sasl-mechanism")]
    OtherMechanisms { wanted: &'static str, offered: String },
    #[error("wrong user name or password. Check both, and that the user has a password for {0}")]
    Denied(&'static str),
    #[error(
        "it has not shown that it knows the password, so it may be an impostor. Check the address"
    )]
    Unproven,
    #[error("it breaks the rules of SCRAM: {0}")]
    Improper(&'static str),
}

#[derive(Debug)]
pub struct Login {
    pub(super) user: String,
    pub(super) password: Password,
    pub(super) sasl: Sasl,
    /// From the last exchange. Salting is slow on purpose, and a benchmark has thousands of connections.
    salted: Mutex<Option<Salted>>,
}

impl Login {
    pub fn new(user: String, password: Password, sasl: Sasl) -> Self {
        Self { user, password, sasl, salted: Mutex::new(None) }
    }

    pub(super) fn perform(&self, connection: &mut Connection) -> Result<(), ClientError> {
        let address = connection.address().to_owned();
        let failed = |source| ClientError::Login {
            address: address.clone(),
            user: self.user.clone(),
            source,
        };
        if connection.version::<SaslAuthenticateRequest>().is_err() {
            return Err(failed(LoginError::NotOffered));
        }
        let wanted = self.sasl.name();
        let reply =
            connection.call(&SaslHandshakeRequest::default().with_mechanism(wanted.into()))?;
        match ResponseError::try_from_code(reply.error_code) {
            None => {}
            Some(ResponseError::UnsupportedSaslMechanism) if !reply.mechanisms.is_empty() => {
                let offered: Vec<_> = reply.mechanisms.iter().map(|it| it.as_str()).collect();
                let offered = offered.join(", ");
                return Err(failed(LoginError::OtherMechanisms { wanted, offered }));
            }
            Some(_) => return Err(failed(LoginError::NotOffered)),
        }

        let mut say = |message: Vec<u8>| -> Result<Bytes, ClientError> {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let reply = connection.call(&request)?;
            if reply.error_code == ResponseError::SaslAuthenticationFailed.code() {
                return Err(failed(LoginError::Denied(wanted)));
            }
            let subject = || format!("the login of {}", self.user);
            ClientError::check(reply.error_code, reply.error_message.as_ref(), subject)?;
            Ok(reply.auth_bytes)
        };
        let Sasl::Scram(mechanism) = self.sasl else {
            return say([b"\0", self.user.as_bytes(), b"\0", self.password.expose()].concat())
                .map(drop);
        };
        let exchange = Exchange::start(mechanism, &self.user);
        let challenge = say(exchange.first_message())?;
        let (answer, expected) = {
            let mut salted = self.salted.lock().expect("no holder panics");
            exchange.answer(&challenge, &self.password, &mut salted).map_err(failed)?
        };
        expected.check(&say(answer)?).map_err(failed)
    }
}

/// Whether the port that `connection` has newly reached expects a login. It is of no use afterwards.
pub(super) fn is_expected(mut connection: Connection) -> bool {
    let request = SaslHandshakeRequest::default().with_mechanism(Mechanism::Sha256.name().into());
    connection.call(&request).is_ok_and(|it| it.error_code == 0 || !it.mechanisms.is_empty())
}
