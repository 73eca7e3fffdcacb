//! Quotas: how fast a client may go, and how much a user may have.
//!
//! [`Quotas`] is the stored table, of which every shard has a copy. What is used is counted in atomics
//! that all shards share: a [`Meter`] for each rate, and an [`Account`] for each user. A connection looks
//! its meters up in the [`Registry`] when it starts, and again only if the table or its client id changes.
//! So the registry's lock is on no request's path.
//!
//! A rate must be above 0, and only `request_percentage` and `controller_mutation_rate` may have a
//! fraction. The debt of `request_percentage` is capped so that heartbeats get through.

mod account;
mod client;
mod meter;
mod registry;
mod table;

pub use self::account::{Account, Claim, LimitReached};
pub use self::client::ClientQuotas;
pub use self::meter::Meter;
pub use self::registry::{Arrival, Registry};
pub use self::table::{QuotaError, Quotas};
pub use crate::format::quota::{Entity, Key, Limit, Name, Rate, Values};
