//! What a shard knows about one user name, and how another thread asks for it.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Credential;
use super::decoys::Decoys;

/// A user's credentials, in the order of their mechanisms. An unknown user has none.
pub type Credentials = Arc<[Credential]>;

/// Tells a user from an earlier one of the same name. Every shard counts the users that it has seen
/// created since the start, and all see them in the same order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UserId(pub(super) u64);

/// All that is needed to answer a client that gives a name, whether or not a user has that name.
pub struct Account {
    pub id: Option<UserId>,
    pub credentials: Credentials,
    pub decoys: Arc<Decoys>,
}

/// Asks a shard for a user's credentials.
pub struct CredentialsRequest {
    pub user: String,
    pub reply: oneshot::Sender<Account>,
}
