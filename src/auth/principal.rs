//! On whose behalf a request is made.

use std::net::IpAddr;
use std::sync::Arc;

use super::UserId;

/// The user of a client that has not said who it is, as in Kafka.
pub(super) const ANONYMOUS: &str = "ANONYMOUS";

#[derive(Clone, Debug)]
pub struct Principal {
    pub user: Arc<str>,
    /// If it has given a password. Its rights then end when that user is deleted.
    pub id: Option<UserId>,
    pub host: Option<IpAddr>,
    /// No ACL applies to it.
    pub is_admin: bool,
}

/// Whom ACLs apply to. By default that is nobody.
#[derive(Clone, Debug, Default)]
pub enum Policy {
    #[default]
    Open,
    /// To all but these administrators.
    Guarded(Arc<[String]>),
}

impl Policy {
    /// For a client that has proved to be `user`, or that has not been asked.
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
