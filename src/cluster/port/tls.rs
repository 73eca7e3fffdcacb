//! Mutual TLS between peers. Whoever has a certificate from the peers' authority is a peer, so that authority
//! must sign for nobody else.

use std::path::PathBuf;
use std::sync::{Arc, RwLock};

use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ServerConfig};

use crate::auth::tls::{TlsError, provider, read_authorities, read_certificates, read_key};

#[derive(Clone, Debug)]
pub struct PeerFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub ca: PathBuf,
    /// The authorities of clients' certificates, none of which may be the peers'.
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone)]
pub struct PeerTls {
    files: PeerFiles,
    /// The host that the other nodes dial.
    host: String,
    configs: Arc<RwLock<(Arc<ServerConfig>, Arc<ClientConfig>)>>,
}

impl PeerTls {
    pub fn load(files: PeerFiles, host: String) -> Result<Self, TlsError> {
        Ok(Self { configs: Arc::new(RwLock::new(configure(&files, &host)?)), files, host })
    }

    /// Reads the files again. After an error, the previous certificates stay in use.
    pub fn reload(&self) -> Result<(), TlsError> {
        let configs = configure(&self.files, &self.host)?;
        *self.configs.write().expect("no holder panics") = configs;
        Ok(())
    }

    pub(super) fn server(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.configs.read().expect("no holder panics").0)
    }

    pub(super) fn client(&self) -> Arc<ClientConfig> {
        Arc::clone(&self.configs.read().expect("no holder panics").1)
    }
}

fn configure(
    files: &PeerFiles,
    host: &str,
) -> Result<(Arc<ServerConfig>, Arc<ClientConfig>), TlsError> {
    let (chain, key, roots) = (
        read_certificates(&files.certificate)?,
        read_key(&files.key)?,
        Arc::new(read_authorities(&files.ca)?),
    );
    let (own, name) = (
        rustls::server::ParsedCertificate::try_from(&chain[0]),
        rustls::pki_types::ServerName::try_from(host),
    );
    if !own.is_ok_and(|own| {
        name.is_ok_and(|name| rustls::client::verify_server_name(&own, &name).is_ok())
    }) {
        let problem = format!(
            "it is no certificate for {host}, which the other nodes dial; add that name to it, or set --peer-advertise"
        );
        return Err(TlsError::new(&files.certificate, problem));
    }
    if let Some(path) = &files.client_ca {
        let is_shared = |key: &_| roots.roots.iter().any(|it| it.subject_public_key_info == *key);
        if read_authorities(path)?.roots.iter().any(|it| is_shared(&it.subject_public_key_info)) {
            let problem = "--tls-client-ca has the same authority, so any client could pass for a peer; give the peers one of their own";
            return Err(TlsError::new(&files.ca, problem));
        }
    }
    let verifier =
        WebPkiClientVerifier::builder_with_provider(Arc::clone(&roots), provider()).build();
    let (verifier, versions) =
        (verifier.map_err(|error| TlsError::new(&files.ca, error))?, [&rustls::version::TLS13]);
    let unusable =
        |error| TlsError::new(&files.key, format!("with {:?}: {error}", files.certificate));
    let server = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions)
        .expect("ring has it");
    let mut server = server
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain.clone(), key.clone_key())
        .map_err(unusable)?;
    // A resumed session would skip the check of a certificate that has been withdrawn since.
    server.send_tls13_tickets = 0;
    let client = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions)
        .expect("ring has it");
    let client =
        client.with_root_certificates(roots).with_client_auth_cert(chain, key).map_err(unusable)?;
    Ok((server.into(), client.into()))
}
