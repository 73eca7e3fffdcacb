//! How a client checks a broker, and who it says that it is.

use std::sync::Arc;

use super::{Login, Tls};

/// Cheap to clone. Every connection of a command shares one.
#[derive(Clone, Debug)]
pub struct Security {
    pub tls: Option<Arc<Tls>>,
    pub login: Option<Arc<Login>>,
}

impl Security {
    pub const NONE: Self = Self { tls: None, login: None };

    /// Kafka's name for it, and the mechanism: `sasl_ssl, SCRAM-SHA-256`. `None` if there is none.
    pub fn describe(&self) -> Option<String> {
        match (&self.tls, &self.login) {
            (None, None) => None,
            (Some(_), None) => Some("ssl".into()),
            (None, Some(login)) => Some(format!("sasl_plaintext, {}", login.sasl.name())),
            (Some(_), Some(login)) => Some(format!("sasl_ssl, {}", login.sasl.name())),
        }
    }
}
