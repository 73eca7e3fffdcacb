//! The user, password and SASL mechanism with which a client logs in.

use std::sync::Mutex;

use super::Password;
use super::scram::Salted;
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

#[derive(Debug)]
pub struct Login {
    pub(super) user: String,
    pub(super) password: Password,
    pub(super) sasl: Sasl,
    /// From the last exchange. Salting is slow on purpose, and a benchmark has thousands of connections.
    pub(super) salted: Mutex<Option<Salted>>,
}

impl Login {
    pub fn new(user: String, password: Password, sasl: Sasl) -> Self {
        Self { user, password, sasl, salted: Mutex::new(None) }
    }
}
