//! TLS 1.2 and 1.3: the broker's certificates, and the users that its clients' certificates name.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::{fs, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{CommonState, RootCertStore, ServerConfig};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{self, AnyRef, Decode, SliceReader, Tag, Tagged};
use x509_cert::name::Name;

use super::check_user;
use crate::base::{audit, text_file};

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?}: {problem}")]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

impl TlsError {
    pub fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.into(), problem: problem.to_string() }
    }
}

#[expect(deprecated, reason = "it lacks only post-quantum key exchange, and builds without CMake")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Reads a PEM file that must have at least one certificate.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    read_pem(path, "it has no certificate in PEM form")
}

pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    read_pem(path, "it has no unencrypted private key in PEM form").map(|mut keys| keys.remove(0))
}

pub fn read_authorities(path: &Path) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    let added = read_certificates(path)?.into_iter().try_for_each(|it| roots.add(it));
    added.map(|()| roots).map_err(|error| TlsError::new(path, error))
}

fn read_pem<T: PemObject>(path: &Path, if_none: &str) -> Result<Vec<T>, TlsError> {
    let text = fs::File::open(path).and_then(|mut file| text_file::decode(&mut file));
    let text = text.map_err(|error| TlsError::new(path, error))?;
    // The parser's own errors quote the file, which may be a key.
    match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, pem::Error>>() {
        Ok(items) if items.is_empty() => Err(TlsError::new(path, if_none)),
        items => items.map_err(|_| TlsError::new(path, "its PEM is cut or damaged")),
    }
}

#[derive(Clone, Debug)]
pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authorities that sign clients' certificates.
    pub client_ca: Option<PathBuf>,
}

/// What a port wants of its clients' certificates. Without a certificate authority, every port
/// ignores them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certificates {
    Ignored,
    Optional,
    Required,
}

/// The broker's side of new connections.
#[derive(Clone)]
pub struct Acceptor {
    files: Files,
    /// Indexed by [`Certificates`].
    configs: Arc<RwLock<Vec<Arc<ServerConfig>>>>,
}

impl Acceptor {
    pub fn load(files: Files) -> Result<Self, TlsError> {
        Ok(Self { configs: Arc::new(RwLock::new(configure(&files)?)), files })
    }

    /// Reads the files again. After an error, the previous certificates stay in use.
    pub fn reload(&self) -> Result<(), TlsError> {
        let configs = configure(&self.files)?;
        *self.configs.write().expect("no holder panics") = configs;
        Ok(())
    }

    pub fn config(&self, certificates: Certificates) -> Arc<ServerConfig> {
        Arc::clone(&self.configs.read().expect("no holder panics")[certificates as usize])
    }
}

fn configure(files: &Files) -> Result<Vec<Arc<ServerConfig>>, TlsError> {
    let (chain, key) = (read_certificates(&files.certificate)?, read_key(&files.key)?);
    let configure_for = |certificates| {
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has them");
        let builder = match (&files.client_ca, certificates) {
            (None, _) | (_, Certificates::Ignored) => builder.with_no_client_auth(),
            (Some(path), _) => {
                let roots = read_authorities(path)?.into();
                let mut verifier = WebPkiClientVerifier::builder_with_provider(roots, provider());
                if certificates == Certificates::Optional {
                    verifier = verifier.allow_unauthenticated();
                }
                let verifier = verifier.build().map_err(|error| TlsError::new(path, error))?;
                builder.with_client_cert_verifier(verifier)
            }
        };
        builder.with_single_cert(chain.clone(), key.clone_key()).map(Arc::new).map_err(|error| {
            match error {
                rustls::Error::InconsistentKeys(_) => TlsError::new(
                    &files.key,
                    format!("it is not the key of {:?}", files.certificate),
                ),
                rustls::Error::InvalidCertificate(_) => TlsError::new(&files.certificate, error),
                _ => TlsError::new(&files.key, error),
            }
        })
    };
    [Certificates::Ignored, Certificates::Optional, Certificates::Required]
        .into_iter()
        .map(configure_for)
        .collect()
}

/// The user that the client's verified certificate names, if it has shown one.
pub fn user_of(connection: &CommonState) -> io::Result<Option<String>> {
    let Some([certificate, ..]) = connection.peer_certificates() else { return Ok(None) };
    match <[String; 1]>::try_from(common_names(certificate).unwrap_or_default()) {
        Ok([user]) if check_user(&user).is_ok() => Ok(Some(user)),
        _ => Err(io::Error::other("its certificate needs one common name that can be a user's")),
    }
}

/// A handshake that has failed because of the client's certificate is a failed login.
pub fn audit_refusal(error: &io::Error, address: IpAddr) {
    use rustls::Error::{InvalidCertificate, NoCertificatesPresented};
    if let Some(cause @ (InvalidCertificate(_) | NoCertificatesPresented)) =
        error.get_ref().and_then(|it| it.downcast_ref())
    {
        audit::failed_login(None, Some(address), "certificate", &cause.to_string());
    }
}

/// The common names of an X.509 certificate's subject. A name that is not text is returned empty.
pub fn common_names(certificate: &[u8]) -> der::Result<Vec<String>> {
    // Only the subject is decoded. rustls decides which certificates are valid, and accepts some that a
    // whole decoding would refuse, such as those with an extension under `2.25`.
    let signed = AnyRef::decode(&mut SliceReader::new(AnyRef::from_der(certificate)?.value())?)?;
    let mut fields = SliceReader::new(signed.value())?;
    let has_version = AnyRef::decode(&mut fields)?.tag().is_context_specific();
    // The serial number comes after any version. Then come the algorithm, the issuer and the validity.
    (0..3 + u8::from(has_version)).try_for_each(|_| AnyRef::decode(&mut fields).map(drop))?;
    let subject = Name::decode(&mut fields)?;
    let names = subject.iter().filter(|it| it.oid == COMMON_NAME);
    let texts = names.map(|name| match name.value.tag() {
        Tag::Utf8String | Tag::PrintableString => str::from_utf8(name.value.value()).unwrap_or(""),
        _ => "",
    });
    Ok(texts.map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CustomExtension, DnType, KeyPair};

    use super::*;

    #[test]
    fn a_name_is_read_whatever_extensions_its_certificate_has() {
        for oid in [&[1, 2, 3][..], &[2, 25, 1 << 40], &[2, 999, 1]] {
            let mut fields = CertificateParams::default();
            fields.distinguished_name.push(DnType::CommonName, "alice");
            fields.custom_extensions.push(CustomExtension::from_oid_content(oid, vec![5, 0]));
            let certificate = fields.self_signed(&KeyPair::generate().unwrap()).unwrap();
            assert_eq!(common_names(certificate.der()).unwrap(), ["alice"], "{oid:?}");
        }
    }
}
