//! A listener's scheme, which says whether its port has TLS and SASL.

use std::fmt;
use std::str::FromStr;

use crate::auth::tls::Certificates;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheme {
    name: &'static str,
    pub tls: Option<Certificates>,
    pub has_sasl: bool,
}

const SCHEMES: [Scheme; 5] = [
    Scheme { name: "plaintext", tls: None, has_sasl: false },
    Scheme { name: "ssl", tls: Some(Certificates::Ignored), has_sasl: false },
    Scheme { name: "mtls", tls: Some(Certificates::Required), has_sasl: false },
    Scheme { name: "sasl_plaintext", tls: None, has_sasl: true },
    Scheme { name: "sasl_ssl", tls: Some(Certificates::Ignored), has_sasl: true },
];

impl Scheme {
    pub fn is_plain(self) -> bool {
        self.tls.is_none() && !self.has_sasl
    }

    /// Its `security.protocol`, and the name of such a listener in Kafka.
    pub(super) fn protocol(self) -> String {
        self.name.replace("mtls", "ssl").to_uppercase()
    }

    pub(super) fn has_certificates(self) -> bool {
        self.tls == Some(Certificates::Required)
    }

    pub(super) fn authenticates(self) -> bool {
        self.has_sasl || self.has_certificates()
    }
}

impl FromStr for Scheme {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wanted = text.to_lowercase().replace('-', "_");
        let unknown =
            || format!("the scheme must be one of {}", SCHEMES.map(|it| it.name).join(", "));
        SCHEMES.into_iter().find(|it| it.name == wanted).ok_or_else(unknown)
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
