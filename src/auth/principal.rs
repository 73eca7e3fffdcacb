//! The principal on whose behalf a request is made, and the policy that says whether ACLs apply to it.

use std::net::IpAddr;
use std::sync::Arc;

use super::UserId;

/// The user of a client that has not said who it is, as in Kafka.
pub(super) const ANONYMOUS: &str = "ANONYMOUS";

#[derive(Clone, Debug)]
pub struct Principal {
    pub user: Arc<str>,
    /// Set if the client has given a password. Its rights then end when that user is deleted.
    pub id: Option<UserId>,
    pub host: Option<IpAddr>,
    /// No ACL applies to an administrator.
    pub is_admin: bool,
}

impl Principal {
    /// Whether it is a user that `--admin` names. Where no ACL applies, nobody is.
    pub fn is_named_admin(&self) -> bool {
        self.is_admin && &*self.user != ANONYMOUS
    }
}

/// The users to whom ACLs apply. By default they apply to nobody.
#[derive(Clone, Debug, Default)]
pub enum Policy {
    #[default]
    Open,
    /// ACLs apply to every user but these administrators.
    Guarded(Arc<[String]>),
}

impl Policy {
    /// The principal of a client that has authenticated as `user`, or of an anonymous client.
    pub fn principal(&self, user: Option<&str>, host: Option<IpAddr>) -> Principal {
        let user = user.unwrap_or(ANONYMOUS);
        let is_admin = match self {
            Self::Open => true,
            Self::Guarded(admins) => admins.iter().any(|admin| admin == user),
        };
        Principal {
            user: user.into(),
            id: None,
            host: host.map(|host| host.to_canonical()),
            is_admin,
        }
    }
}
