//! What the ports ask of their clients: the operator's choices, checked against each other.
//!
//! Authentication is *on* once any listener asks for it. Then ACLs apply to every port.

use std::net::SocketAddr;

use super::{Config, Scheme, SecurityConfig, ServerError};
use crate::auth::tls::Acceptor;
use crate::auth::{Access, Amendment, Credential, DecoyKey, Mechanism, Policy, check_user};
use crate::base::text_file;
use crate::cluster::port::PeerTls;

/// The security settings, with their files read.
pub struct Security {
    pub policy: Policy,
    pub acceptor: Option<Acceptor>,
    pub peer_tls: Option<PeerTls>,
    /// With the administrator's name.
    admin_password: Option<(String, String)>,
}

impl Security {
    /// What a start has to store before it serves anyone.
    pub fn amendments(&mut self, access: &Access) -> impl Iterator<Item = Amendment> + use<> {
        let needs_key = matches!(self.policy, Policy::Guarded(_)) && !access.has_decoy_key();
        let key = needs_key.then(|| Amendment::Decoys(DecoyKey(rand::random())));
        let password = self.admin_password.take().and_then(|(user, password)| {
            // A salt that changed with every start would tell this name from the unknown ones.
            let (stored, password) = (access.credentials(&user), password.as_bytes());
            let is_set = |it| stored.iter().any(|old| old.mechanism == it && old.is_of(password));
            let stale = Mechanism::ALL.iter().copied().filter(|&it| !is_set(it));
            let set = Vec::from_iter(stale.map(|it| Credential::new(it, password)));
            (!set.is_empty()).then(|| Amendment::Passwords { user, set, removed: Vec::new() })
        });
        key.into_iter().chain(password)
    }
}

impl Config {
    pub(super) fn load_security(&self) -> Result<Security, ServerError> {
        self.check_security().map_err(ServerError::Config)?;
        let SecurityConfig { tls, admins, admin_password_file, .. } = &self.security;
        let admin_password = admin_password_file.as_ref().map(|path| {
            let password = text_file::read_password(path)
                .map_err(|error| ServerError::Config(format!("cannot use {path:?}: {error}")))?;
            Ok::<_, ServerError>((admins[0].clone(), password))
        });
        Ok(Security {
            policy: if self.is_guarded() {
                Policy::Guarded(admins[..].into())
            } else {
                Policy::Open
            },
            acceptor: tls.clone().map(Acceptor::load).transpose()?,
            peer_tls: self.load_peer_tls()?,
            admin_password: admin_password.transpose()?,
        })
    }

    fn load_peer_tls(&self) -> Result<Option<PeerTls>, ServerError> {
        let Some((peers, files)) = self.peers.as_ref().and_then(|it| Some((it, it.tls.clone()?)))
        else {
            return Ok(None);
        };
        Ok(Some(PeerTls::load(files, peers.advertised(peers.address)?.0)?))
    }

    /// Refuses what would be unsafe, what could not work, and what would do nothing.
    fn check_security(&self) -> Result<(), String> {
        let SecurityConfig { tls, admins, admin_password_file, allows_anonymous } = &self.security;
        let (is_guarded, has_certificates) =
            (self.is_guarded(), self.has_listener(Scheme::has_certificates));
        let open =
            self.listeners.iter().filter(|it| !it.scheme.authenticates()).map(|it| it.address);
        let mut open = open.chain((!is_guarded).then_some(self.http.address));
        if let Some(address) = open.find(|&address| !is_local(address) && !allows_anonymous) {
            return Err(format!(
                "anyone who can reach {address} could use it without a name; listen on sasl_ssl:// or mtls://, or add --allow-anonymous"
            ));
        }
        if let Some(peers) = self
            .peers
            .as_ref()
            .filter(|it| it.tls.is_none() && !is_local(it.address) && !allows_anonymous)
        {
            return Err(format!(
                "anyone who can reach {} could join the cluster, and read or change all that it has; give --peer-tls-cert, --peer-tls-key and --peer-tls-ca, or add --allow-anonymous",
                peers.address
            ));
        }
        let has_ca = tls.as_ref().is_some_and(|files| files.client_ca.is_some());
        let rules = [
            (self.has_tls() && tls.is_none(), "a port with TLS needs --tls-cert and --tls-key"),
            (
                tls.is_some() && !self.has_tls(),
                "no port uses --tls-cert; listen on ssl://, mtls:// or sasl_ssl://, or give --http https://",
            ),
            (has_certificates && !has_ca, "an mtls:// listener needs --tls-client-ca"),
            (
                has_ca && !has_certificates && !(is_guarded && self.http.is_https),
                "no port asks for clients' certificates, so --tls-client-ca would do nothing; listen on mtls://",
            ),
            (
                !admins.is_empty() && !is_guarded,
                "--admin needs a listener that authenticates: sasl_ssl://, sasl_plaintext:// or mtls://",
            ),
            (admins.iter().any(String::is_empty), "an --admin has no name"),
        ];
        if let Some((_, rule)) = rules.into_iter().find(|&(is_broken, _)| is_broken) {
            return Err(rule.into());
        }
        let with_password = admins.first().filter(|_| admin_password_file.is_some());
        with_password
            .map_or(Ok(()), |admin| check_user(admin))
            .map_err(|error| format!("--admin: {error}"))
    }

    /// Refuses a broker that nobody could use, and warns of one that is easy to overhear.
    pub(super) fn check_access(
        &self,
        access: &Access,
        coming: &[Amendment],
    ) -> Result<(), ServerError> {
        if !self.is_guarded() {
            if !access.acls().is_empty() {
                tracing::warn!("no listener authenticates, so the stored ACLs do not apply");
            }
            return Ok(());
        }
        if let Some(peers) = self.peers.as_ref().filter(|it| it.tls.is_none()) {
            tracing::warn!(
                "the peer port {} has no TLS, so whoever can reach it gets past all passwords and ACLs; give --peer-tls-cert, --peer-tls-key and --peer-tls-ca",
                peers.address
            );
        }
        if self.security.admins.is_empty() && access.acls().is_empty() {
            return Err(ServerError::Config(
                "there is no ACL yet, so everybody would be denied; name an --admin, and give --admin-password-file".into(),
            ));
        }
        let has_users = !access.users().is_empty()
            || coming.iter().any(|it| matches!(it, Amendment::Passwords { .. }));
        if !has_users && self.listeners.iter().all(|it| it.scheme.has_sasl) {
            return Err(ServerError::Config(
                "there is no user yet, so nobody could log in; name an --admin, and give --admin-password-file".into(),
            ));
        }
        let bare = self.listeners.iter().filter(|it| it.scheme.has_sasl && it.scheme.tls.is_none());
        let bare =
            bare.map(|it| it.address).chain((!self.http.is_https).then_some(self.http.address));
        for address in bare.filter(|&address| !is_local(address)) {
            tracing::warn!(
                "{address} has no TLS, so passwords and messages can be read on their way"
            );
        }
        Ok(())
    }
}

fn is_local(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
