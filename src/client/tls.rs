//! The client's side of TLS: whom it trusts, what it shows, and why a handshake failed.
//!
//! The broker's certificate and its name are always verified. Nothing turns that off.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use rustls::client::WantsClientCert;
use rustls::pki_types::ServerName;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, ClientConnection, ConfigBuilder,
    RootCertStore,
};

use crate::auth::tls::{provider, read_certificates, read_key};

pub struct Tls {
    config: Arc<ClientConfig>,
}

impl Tls {
    /// Trusts the authorities in `ca_file`, or else the system's. `identity` is the file of a client
    /// certificate, and that of its key.
    pub fn load(ca_file: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Self, String> {
        let authorities = match ca_file {
            Some(path) => read_certificates(path).map_err(|error| error.to_string())?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        if roots.is_empty() {
            return Err(match ca_file {
                Some(path) => format!("{} holds no valid certificate", path.display()),
                None => {
                    "this system trusts no certificate authority; name one with --ca-file".into()
                }
            });
        }
        let config = trusting(roots);
        let Some((cert_file, key_file)) = identity else {
            return Ok(Self { config: config.with_no_client_auth().into() });
        };

        let chain = read_certificates(cert_file).map_err(|error| error.to_string())?;
        let key = read_key(key_file).map_err(|error| match key_file == cert_file {
            true => format!("{error}; name the key's file with --client-key"),
            false => error.to_string(),
        })?;
        let (cert_file, key_file) = (cert_file.display(), key_file.display());
        let config = config.with_client_auth_cert(chain, key).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                format!("the key in {key_file} is not that of the certificate in {cert_file}")
            }
            _ => format!("cannot use {cert_file} with the key in {key_file}: {error}"),
        })?;
        Ok(Self { config: config.into() })
    }

    /// A session that accepts only a certificate for the host of `address`.
    pub(super) fn session(&self, address: &str) -> io::Result<ClientConnection> {
        let name = ServerName::try_from(host_of(address).to_owned()).map_err(io::Error::other)?;
        ClientConnection::new(Arc::clone(&self.config), name).map_err(io::Error::other)
    }

    /// The configuration of an HTTP client. Without `tls` it trusts nobody, and so does not load the
    /// system's certificates.
    pub(super) fn http_config(tls: Option<&Self>) -> ClientConfig {
        match tls {
            Some(tls) => ClientConfig::clone(&tls.config),
            None => trusting(RootCertStore::empty()).with_no_client_auth(),
        }
    }
}

fn trusting(roots: RootCertStore) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports TLS 1.2 and 1.3")
        .with_root_certificates(roots)
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// The host of `HOST:PORT`, without an IPv6 address's brackets.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

/// What TLS objected to, and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(
        "it does not seem to speak TLS. Check the port, or leave out --tls, --ca-file and --client-cert, and their variables"
    )]
    NotTls,
    #[error("its certificate is from an unknown authority. Give that authority's with --ca-file")]
    UnknownAuthority,
    #[error(
        "its certificate is an authority's, and cannot be a server's too. Give the broker one with basicConstraints=CA:FALSE"
    )]
    IsAuthority,
    #[error("{0}. Connect by a name that it has, or add this one to its subjectAltName")]
    WrongName(CertificateError),
    #[error("{0}. Check this machine's clock, and renew the broker's certificate")]
    OutOfDate(CertificateError),
    #[error("it requires a client certificate. Give one with --client-cert and --client-key")]
    WantsCertificate,
    #[error(
        "it refused the client certificate ({0:?}). Check its dates, and that it is from an authority in the broker's --tls-client-ca"
    )]
    RefusedCertificate(AlertDescription),
    #[error(transparent)]
    Other(rustls::Error),
}

impl TlsError {
    /// `None` if `error` is the network's.
    pub(super) fn within(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref::<rustls::Error>().cloned().map(Self::from)
    }
}

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        use AlertDescription as Alert;
        use CertificateError::*;
        match error {
            rustls::Error::InvalidMessage(_) => Self::NotTls,
            // A bad signature comes from another authority of the same name.
            rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
                Self::UnknownAuthority
            }
            rustls::Error::InvalidCertificate(
                cause @ (NotValidForName | NotValidForNameContext { .. }),
            ) => Self::WrongName(cause),
            rustls::Error::InvalidCertificate(
                cause @ (Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }),
            ) => Self::OutOfDate(cause),
            // rustls has no variant for what `openssl req -x509` makes by default.
            rustls::Error::InvalidCertificate(Other(cause))
                if format!("{cause:?}").contains("CaUsedAsEndEntity") =>
            {
                Self::IsAuthority
            }
            rustls::Error::AlertReceived(Alert::CertificateRequired) => Self::WantsCertificate,
            rustls::Error::AlertReceived(
                alert @ (Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRevoked
                | Alert::CertificateUnknown
                | Alert::DecryptError
                | Alert::UnknownCA
                | Alert::UnsupportedCertificate),
            ) => Self::RefusedCertificate(alert),
            other => Self::Other(other),
        }
    }
}
