//! The options for TLS and SASL, which every client command shares.
//!
//! No option takes a password, since other users can read a command line. The variables' names
//! differ from all of `serve`'s, so one environment can hold both.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::{BoolishValueParser, PossibleValue};
use clap::{Args, FromArgMatches, ValueEnum};

use super::endpoint::Endpoint;
use super::variable;
use super::{password, wrong_usage};
use crate::auth::Mechanism;
use crate::client::{Login, Sasl, Security, Tls};

const FILE_VARIABLE: &str = "KEELMQ_PASSWORD_FILE";

#[derive(clap::Args, PartialEq)]
#[command(next_help_heading = "Security")]
pub struct SecurityArgs {
    /// Use TLS, and trust the system's certificate authorities
    #[arg(long, global = true, env = variable("KEELMQ_TLS"), hide_env_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    tls: bool,

    /// Use TLS, and trust only the authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = variable("KEELMQ_CA_FILE"), hide_env_values = true)]
    ca_file: Option<PathBuf>,

    /// Use TLS, and show the certificate in this PEM file
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = variable("KEELMQ_CLIENT_CERT"), hide_env_values = true)]
    client_cert: Option<PathBuf>,

    /// That certificate's private key [default: in the certificate's file]
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = variable("KEELMQ_CLIENT_KEY"), hide_env_values = true)]
    client_key: Option<PathBuf>,

    /// Log in as this user
    #[arg(short, long, global = true, value_name = "NAME", value_parser = parse_user)]
    #[arg(env = variable("KEELMQ_USER"), hide_env_values = true)]
    user: Option<String>,

    /// A file with that user's password [default: KEELMQ_PASSWORD, or else ask]
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = variable(FILE_VARIABLE), hide_env_values = true)]
    password_file: Option<PathBuf>,

    /// How to log in
    #[arg(long, global = true, value_name = "NAME", default_value = "SCRAM-SHA-256")]
    #[arg(ignore_case = true, env = variable("KEELMQ_SASL_MECHANISM"), hide_env_values = true)]
    sasl_mechanism: Sasl,
}

impl SecurityArgs {
    /// Reads the files, and asks for a password if need be.
    pub fn resolve(&self, endpoint: &Endpoint) -> Result<Security, String> {
        if self.client_key.is_some() && self.client_cert.is_none() {
            wrong_usage("--client-key needs --client-cert");
        }
        let is_flag = |file: &PathBuf| std::env::var_os(FILE_VARIABLE).is_none_or(|it| it != *file);
        if self.user.is_none() && self.password_file.as_ref().is_some_and(is_flag) {
            wrong_usage("--password-file needs --user");
        }
        Ok(Security {
            tls: self.load_tls(endpoint)?,
            login: self.user.as_deref().map(|user| self.login(user)).transpose()?.map(Arc::new),
        })
    }

    pub fn load_tls(&self, endpoint: &Endpoint) -> Result<Option<Arc<Tls>>, String> {
        let identity =
            self.client_cert.as_deref().map(|it| (it, self.client_key.as_deref().unwrap_or(it)));
        let tls = self.uses_tls(endpoint).then(|| Tls::load(self.ca_file.as_deref(), identity));
        Ok(tls.transpose()?.map(Arc::new))
    }

    pub fn uses_tls(&self, endpoint: &Endpoint) -> bool {
        endpoint.is_tls.unwrap_or(self.tls || self.ca_file.is_some() || self.client_cert.is_some())
    }

    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// Whether a flag says anything that the variables do not. `--tls` may be left out of that.
    pub fn has_flags(&self, ignores_tls: bool) -> bool {
        let bare =
            Self::augment_args(clap::Command::new("keelmq")).try_get_matches_from(["keelmq"]);
        let Ok(mut bare) = bare.and_then(|it| Self::from_arg_matches(&it)) else { return true };
        if ignores_tls {
            bare.tls = self.tls;
        }
        bare != *self
    }

    fn login(&self, user: &str) -> Result<Login, String> {
        let password = match password::given(self.password_file.as_deref(), "KEELMQ_PASSWORD")? {
            None => password::ask(&format!("Password for {user}"))?,
            given => given,
        };
        let missing =
            format!("no password for {user}. Give --password-file, or set KEELMQ_PASSWORD");
        Ok(Login::new(user.into(), password.ok_or(missing)?, self.sasl_mechanism))
    }
}

pub fn parse_user(text: &str) -> Result<String, &'static str> {
    let fits = (1..=255).contains(&text.len()) && !text.contains(char::is_control);
    fits.then(|| text.into()).ok_or("a user's name has 1 to 255 bytes, and no control characters")
}

impl ValueEnum for Sasl {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Scram(Mechanism::Sha256), Self::Scram(Mechanism::Sha512), Self::Plain]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(self.name().into())
    }
}
