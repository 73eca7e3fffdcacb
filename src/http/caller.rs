//! The user behind a request, and what the ACLs let that user see. The checks run on the shard,
//! against the catalog that
//! the answer comes from, and before any look-up: a refusal does not tell what exists.

use hyper::StatusCode;

use super::AdminChannel;
use super::reply::{Refusal, quoted};
use crate::auth::{CLUSTER, Kind, Operation, Principal};
use crate::base::audit::{self, Actor};
use crate::meta::Catalog;

pub struct Caller {
    pub channel: AdminChannel,
    pub rights: Rights,
}

impl Caller {
    pub async fn require_cluster(&self) -> Result<(), Refusal> {
        let rights = self.rights.clone();
        self.channel.call(move |catalog, _| rights.require_cluster(catalog)).await?.0
    }
}

#[derive(Clone)]
pub struct Rights(pub Principal);

impl Rights {
    /// For what is left out of an answer, rather than refused.
    pub fn sees(&self, catalog: &Catalog, kind: Kind, name: &str) -> bool {
        self.may(catalog, Operation::Describe, kind, name)
    }

    /// A request may wait for its turn, or take many calls to the shards, and its user may be
    /// deleted meanwhile.
    pub fn may(&self, catalog: &Catalog, operation: Operation, kind: Kind, name: &str) -> bool {
        !catalog.access.has_deleted(&self.0)
            && catalog.access.allows(&self.0, operation, kind, name)
    }

    pub fn require(
        &self,
        catalog: &Catalog,
        operation: Operation,
        kind: Kind,
        name: &str,
    ) -> Result<(), Refusal> {
        if self.may(catalog, operation, kind, name) {
            return Ok(());
        }
        let actor = Actor { user: &self.0.user, address: self.0.host };
        audit::denial(
            actor,
            &operation.to_string(),
            &format!("{kind} {name}"),
            jiff::Timestamp::now().as_millisecond(),
        );
        let [user, name] = [&self.0.user, name].map(|it| quoted(it.as_bytes()));
        let cause =
            format!("user {user} is not allowed the operation {operation} on {kind} {name}");
        Err(Refusal(StatusCode::FORBIDDEN, cause))
    }

    pub fn require_cluster(&self, catalog: &Catalog) -> Result<(), Refusal> {
        self.require(catalog, Operation::Describe, Kind::Cluster, CLUSTER)
    }
}
