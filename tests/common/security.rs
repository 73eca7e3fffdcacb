//! A broker with a listener of each scheme, its certificates, and clients that log in.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, CreateAclsRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::pbkdf2;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use super::requests::{Topic, new_topic, only, text};
use super::{Broker, Connection, Options, temp_dir, wait_for};

pub const ADMIN: &str = "admin";
/// Every user's.
pub const PASSWORD: &str = "correct hörse,=battery";

/// Kafka's codes for what an ACL has.
pub mod acl {
    pub const TOPIC: i8 = 2;
    pub const GROUP: i8 = 3;
    pub const CLUSTER: i8 = 4;
    pub const TRANSACTIONAL_ID: i8 = 5;

    pub const LITERAL: i8 = 3;
    pub const PREFIXED: i8 = 4;

    pub const ALL: i8 = 2;
    pub const READ: i8 = 3;
    pub const WRITE: i8 = 4;
    pub const CREATE: i8 = 5;
    pub const DELETE: i8 = 6;
    pub const ALTER: i8 = 7;
    pub const DESCRIBE: i8 = 8;
    pub const CLUSTER_ACTION: i8 = 9;
    pub const DESCRIBE_CONFIGS: i8 = 10;
    pub const ALTER_CONFIGS: i8 = 11;
    pub const IDEMPOTENT_WRITE: i8 = 12;

    pub const DENY: i8 = 2;
    pub const ALLOW: i8 = 3;

    pub const CLUSTER_NAME: &str = "kafka-cluster";
}

/// An authority, whose certificate is `ca.pem`, and a directory for what it signs.
pub struct Authority {
    directory: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Default for Authority {
    fn default() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, super::unique_name());
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { directory: temp_dir(), issuer };
        fs::write(authority.path("ca.pem"), authority.issuer.pem()).unwrap();
        authority
    }
}

impl Authority {
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes `NAME.pem` and `NAME.key`, with that common name and good for loopback, and returns them.
    pub fn issue(&self, name: &str) -> [PathBuf; 2] {
        let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        params.distinguished_name.push(DnType::OrganizationName, "tests");
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        let paths = ["pem", "key"].map(|extension| self.path(&format!("{name}.{extension}")));
        fs::write(&paths[0], params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        fs::write(&paths[1], key.serialize_pem()).unwrap();
        paths
    }

    /// For a client that trusts it, and that shows the certificate of `identity` if there is one.
    pub fn client(&self, identity: Option<[PathBuf; 2]>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        #[expect(deprecated, reason = "it is the provider that keelmq is built with")]
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder =
            builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        Arc::new(match identity {
            None => builder.with_no_client_auth(),
            Some([certificate, key]) => {
                let chain = vec![CertificateDer::from_pem_file(certificate).unwrap()];
                builder
                    .with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap())
                    .unwrap()
            }
        })
    }
}

/// The broker's own address is its plaintext listener. HTTP is on TLS.
pub struct Secured {
    pub broker: Broker,
    /// It also has `broker.pem`, `broker.key`, and [`PASSWORD`] in `password`.
    pub authority: Authority,
}

impl Secured {
    pub fn start() -> Self {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Self {
        let authority = Authority::default();
        let ([certificate, key], password) =
            (authority.issue("broker"), authority.path("password"));
        fs::write(&password, format!("\u{feff}{PASSWORD}\r\n \r\n")).unwrap();
        let mut flags = options.flags.to_vec();
        for (flag, path) in [
            ("tls-cert", certificate),
            ("tls-key", key),
            ("tls-client-ca", authority.path("ca.pem")),
            ("admin-password-file", password),
        ] {
            flags.push(format!("--{flag}={}", path.display()).leak());
        }
        for scheme in ["ssl", "mtls", "sasl_plaintext", "sasl_ssl"] {
            flags.push(format!("--listen={scheme}://127.0.0.1:0").leak());
        }
        flags.extend(["--admin", ADMIN, "--http", "https://127.0.0.1:0"]);
        Self { broker: Broker::spawn(Options { flags: flags.leak(), ..options }), authority }
    }

    /// Of a listener other than the plaintext one.
    pub fn address(&self, scheme: &str) -> SocketAddr {
        wait_for("the listener", || {
            let (log, end) = (self.broker.log(), format!(" ({scheme})"));
            log.lines().find_map(|line| line.strip_suffix(&end)?.rsplit(' ').next()?.parse().ok())
        })
    }

    /// Over TLS without a certificate, and not logged in.
    pub fn connect(&self, scheme: &str) -> Connection {
        Connection::open(self.address(scheme)).with_tls(self.authority.client(None))
    }

    /// By PLAIN over TLS.
    pub fn log_in(&self, user: &str) -> Connection {
        let mut connection = self.connect("sasl_ssl");
        assert_eq!(connection.try_plain(&format!("\0{user}\0{PASSWORD}")), 0);
        connection
    }

    pub fn topic(&self, name: &str, partitions: i32) -> Topic {
        let created = self.log_in(ADMIN).create_topic(new_topic(name, partitions, &[]));
        assert_eq!(created.error_code, 0);
        Topic { name: name.into(), id: created.topic_id }
    }
}

/// One that allows, from any host, on a literal name.
pub fn allowance(user: &str, operation: i8, kind: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(acl::ALLOW)
        .with_resource_type(kind)
        .with_resource_pattern_type(acl::LITERAL)
        .with_resource_name(text(name))
}

/// [`PASSWORD`], for SCRAM-SHA-256.
pub fn upsertion(user: &str) -> ScramCredentialUpsertion {
    let (mut salted, count) = (vec![0; 32], 4096.try_into().unwrap());
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, count, b"salt", PASSWORD.as_bytes(), &mut salted);
    ScramCredentialUpsertion::default()
        .with_name(text(user))
        .with_mechanism(1)
        .with_iterations(4096)
        .with_salt(b"salt"[..].into())
        .with_salted_password(salted.into())
}

impl Connection {
    /// Returns the error code.
    pub fn try_plain(&mut self, token: &str) -> i16 {
        let handshake = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
        assert_eq!(self.call(1, &handshake).error_code, 0);
        let request = SaslAuthenticateRequest::default().with_auth_bytes(token.to_owned().into());
        self.call(2, &request).error_code
    }

    pub fn add_user(&mut self, user: &str) {
        let request =
            AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion(user)]);
        assert_eq!(only(self.call(0, &request).results).error_code, 0);
    }

    /// For one that [`Self::add_user`] has made.
    pub fn delete_user(&mut self, user: &str) {
        let deletion = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(1);
        let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
        assert_eq!(only(self.call(0, &request).results).error_code, 0);
    }

    pub fn add_acls(&mut self, acls: impl IntoIterator<Item = AclCreation>) {
        let request = CreateAclsRequest::default().with_creations(acls.into_iter().collect());
        let results = self.call(3, &request).results;
        assert!(results.iter().all(|it| it.error_code == 0), "{results:?}");
    }
}
