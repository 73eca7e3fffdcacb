//! Who a client is, and what it may do.
//!
//! [`Access`] has the users and the ACLs, and does no I/O. Every shard has a copy in its catalog, so a
//! check takes no lock. Authentication takes milliseconds, so it never runs on a shard:
//! [`tls`], [`scram`] and the [`Verifier`] are for the threads that receive clients.

mod access;
mod account;
mod amendment;
#[cfg(feature = "server")]
mod decoy_credential;
mod decoys;
mod principal;
#[cfg(feature = "server")]
pub mod scram;
#[cfg(feature = "server")]
pub mod tls;
#[cfg(feature = "server")]
mod verifier;

pub use self::access::{ANY, Access, CLUSTER, Delta};
pub use self::account::{Account, Credentials, CredentialsRequest, UserId};
pub use self::amendment::{AccessError, Amendment, check_user};
pub use self::principal::{Policy, Principal};
#[cfg(feature = "server")]
pub use self::verifier::{PENALTY, Verifier};
pub use crate::format::access::{
    Acl, Credential, DecoyKey, Kind, Mechanism, Operation, Pattern, Permission,
};
