//! The rules for changing users, ACLs and quotas.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::principal::ANONYMOUS;
use super::{
    ANY, Access, Acl, CLUSTER, Credential, Credentials, DecoyKey, Delta, Kind, Mechanism, Pattern,
};
use crate::quota::{Entity, Key, QuotaError};

const MAX_ACLS: usize = 10_000;
const MAX_USERS: usize = 10_000;
const MAX_USER_BYTES: usize = 255;
/// The length of the longest name of any resource.
const MAX_NAME_BYTES: usize = 512;
const MAX_SALT_BYTES: usize = 256;
/// The iteration counts that Kafka accepts.
const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

#[derive(Clone, Debug)]
pub enum Amendment {
    Grant(Acl),
    /// ACLs that do not exist are skipped.
    Revoke(Vec<Arc<Acl>>),
    /// The whole change is applied, or none of it.
    Passwords {
        user: String,
        set: Vec<Credential>,
        removed: Vec<Mechanism>,
    },
    /// Stores the key unless there is one, and the shapes of the users that are older than it.
    Decoys(DecoyKey),
    /// All of the edits are made, or none. One without a value removes a quota.
    Quotas {
        entity: Entity,
        edits: Vec<(Key, Option<f64>)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    #[error(
        "too few of the cluster's nodes can be reached to change its metadata; the change may still be made once they can"
    )]
    NoQuorum,
    #[error("{0}")]
    InvalidAcl(String),
    #[error(
        "a user's name has 1 to {MAX_USER_BYTES} bytes and no control characters, and is not {ANY} or {ANONYMOUS}"
    )]
    InvalidUser,
    #[error(
        "a password is hashed {} to {} times, with a salt of 1 to {MAX_SALT_BYTES} bytes",
        ITERATIONS.start(),
        ITERATIONS.end()
    )]
    WeakCredential,
    #[error("the user has no password for {0}")]
    NoCredential(Mechanism),
    #[error("the broker has {0} {1}, which is its limit")]
    Full(usize, &'static str),
    #[error("the broker has no room for more users, ACLs or quotas; raise its --memory")]
    NoRoom,
    #[error(transparent)]
    Quota(#[from] QuotaError),
    #[error("the broker cannot store the change; its log says why")]
    Storage,
}

/// Checks the name of a user who logs in.
pub fn check_user(name: &str) -> Result<(), AccessError> {
    let is_valid = is_plain(name, MAX_USER_BYTES) && name != ANY && name != ANONYMOUS;
    is_valid.then_some(()).ok_or(AccessError::InvalidUser)
}

fn is_plain(name: &str, max_bytes: usize) -> bool {
    (1..=max_bytes).contains(&name.len()) && !name.contains(char::is_control)
}

impl Access {
    /// Returns the changes to make, without applying them.
    pub fn decide(&self, amendment: Amendment) -> Result<Vec<Delta>, AccessError> {
        let has = |acl: &Acl| self.acls().binary_search_by(|it| Acl::cmp(it, acl)).is_ok();
        match amendment {
            Amendment::Grant(acl) if has(&acl) => Ok(Vec::new()),
            Amendment::Grant(_) if self.acls().len() >= MAX_ACLS => {
                Err(AccessError::Full(MAX_ACLS, "ACLs"))
            }
            Amendment::Grant(acl) => check_acl(&acl).map(|()| vec![Delta::Grant(acl.into())]),
            Amendment::Revoke(acls) => {
                Ok(acls.into_iter().filter(|acl| has(acl)).map(Delta::Revoke).collect())
            }
            Amendment::Passwords { user, set, removed } => self.change_user(user, set, &removed),
            Amendment::Quotas { entity, edits } => {
                let after = self.quotas().edited(&entity, &edits)?;
                let before = self.quotas().values_of(&entity);
                let is_change = before != after;
                Ok(Vec::from_iter(is_change.then(|| Delta::Quotas {
                    entity: entity.into(),
                    before,
                    after,
                })))
            }
            Amendment::Decoys(key) => {
                let before = self.decoys.key;
                let key = Delta::DecoyKey { before, after: before.or(Some(key)) };
                Ok(self.add_shapes(self.users().values()).into_iter().chain([key]).collect())
            }
        }
    }

    /// Lets unknown names look like each of these users. `None` if they do already.
    fn add_shapes<'a>(&self, users: impl IntoIterator<Item = &'a Credentials>) -> Option<Delta> {
        let mut after = Vec::new();
        for shapes in users.into_iter().filter_map(|it| self.decoys.unlisted(it)) {
            if !after.contains(&shapes) {
                after.push(shapes);
            }
        }
        let at = self.decoys.shapes.len() as u32;
        (!after.is_empty()).then(|| Delta::DecoyShapes { at, before: Vec::new(), after })
    }

    fn change_user(
        &self,
        name: String,
        mut after: Vec<Credential>,
        removed: &[Mechanism],
    ) -> Result<Vec<Delta>, AccessError> {
        check_user(&name)?;
        let is_sound = |it: &Credential| {
            ITERATIONS.contains(&it.iterations) && (1..=MAX_SALT_BYTES).contains(&it.salt.len())
        };
        let before = self.credentials(&name);
        if !after.iter().all(is_sound) {
            return Err(AccessError::WeakCredential);
        } else if let Some(&missing) =
            removed.iter().find(|&&mechanism| before.iter().all(|it| it.mechanism != mechanism))
        {
            return Err(AccessError::NoCredential(missing));
        } else if before.is_empty() && self.users().len() >= MAX_USERS {
            return Err(AccessError::Full(MAX_USERS, "users"));
        }
        after.extend(before.iter().filter(|it| !removed.contains(&it.mechanism)).cloned());
        after.sort_by_key(|it| it.mechanism);
        after.dedup_by_key(|it| it.mechanism);
        let after = Credentials::from(after);
        let shapes = self.add_shapes([&after]);
        Ok(shapes.into_iter().chain([Delta::User { name: name.into(), before, after }]).collect())
    }
}

fn check_acl(acl: &Acl) -> Result<(), AccessError> {
    let problem = if !is_plain(&acl.user, MAX_USER_BYTES) {
        format!("a user's name has 1 to {MAX_USER_BYTES} bytes and no control characters")
    } else if !(1..=MAX_NAME_BYTES).contains(&acl.name.len()) {
        format!("a resource's name has 1 to {MAX_NAME_BYTES} bytes")
    } else if acl.kind == Kind::Cluster && !acl.covers(CLUSTER) {
        format!("the cluster's name is {CLUSTER}")
    } else if acl.pattern == Pattern::Prefixed && acl.name == ANY {
        format!("{ANY} stands for all names only as a literal, and not as a prefix")
    } else {
        return Ok(());
    };
    Err(AccessError::InvalidAcl(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::auth::{Operation, Permission};
    use crate::format::access::Change;

    fn amend(access: &mut Access, amendment: Amendment) -> Result<(), AccessError> {
        access.decide(amendment).map(|deltas| deltas.iter().for_each(|it| access.apply(it)))
    }

    fn credential(mechanism: Mechanism, iterations: u32) -> Credential {
        let (salt, stored_key, server_key) = (vec![1], Vec::new(), Vec::new());
        Credential { mechanism, iterations, salt, stored_key, server_key }
    }

    #[test]
    fn a_new_password_replaces_only_that_of_its_mechanism() {
        use Mechanism::*;
        let mut access = Access::default();
        let mut change = |set: &[(Mechanism, u32)], removed: &[Mechanism]| {
            let set = set.iter().map(|&(mechanism, count)| credential(mechanism, count)).collect();
            let removed = removed.to_vec();
            amend(&mut access, Amendment::Passwords { user: "ann".into(), set, removed })?;
            let counts = access.credentials("ann").iter().map(|it| it.iterations).collect();
            Ok((counts, access.users().len()))
        };
        assert_eq!(change(&[(Sha512, 5000), (Sha256, 6000)], &[]), Ok((vec![6000, 5000], 1)));
        assert_eq!(change(&[(Sha512, 7000)], &[]), Ok((vec![6000, 7000], 1)));
        assert_eq!(change(&[(Sha512, 4095)], &[Sha256]), Err(AccessError::WeakCredential));
        assert_eq!(change(&[], &[Sha256]), Ok((vec![7000], 1)));
        assert_eq!(change(&[], &[Sha512, Sha256]), Err(AccessError::NoCredential(Sha256)));
        assert_eq!(change(&[], &[Sha512]), Ok((Vec::new(), 0)));
    }

    #[test]
    fn the_first_key_stays_and_users_from_before_it_lend_their_shapes() {
        let mut access = Access::default();
        for (name, iterations) in [("ann", 5000), ("bob", 6000), ("cat", 5000)] {
            let user = Change::User(name.into(), vec![credential(Mechanism::Sha512, iterations)]);
            access.apply(&access.restore_change(user));
        }
        for key in [1, 2] {
            amend(&mut access, Amendment::Decoys(DecoyKey([key; 32]))).unwrap();
        }
        let (mut reopened, bytes) =
            (Access::default(), postcard::to_stdvec(&Vec::from_iter(access.stored())).unwrap());
        for change in postcard::from_bytes::<Vec<Change>>(&bytes).unwrap() {
            reopened.apply(&reopened.restore_change(change));
        }
        let counts = Vec::from_iter(reopened.decoys.shapes.iter().map(|it| it.sha256.iterations));
        assert_eq!((reopened.decoys.key, counts), (Some(DecoyKey([1; 32])), vec![5000, 6000]));
    }

    #[test]
    fn past_the_limits_only_what_exists_is_taken() {
        let mut access = Access::default();
        let grant = |number: usize| {
            Amendment::Grant(Acl {
                user: "ann".into(),
                kind: Kind::Topic,
                pattern: Pattern::Literal,
                name: format!("{number:05}"),
                host: None,
                operation: Operation::Read,
                permission: Permission::Allow,
            })
        };
        let user = |number: usize| Amendment::Passwords {
            user: number.to_string(),
            set: vec![credential(Mechanism::Sha256, 4096)],
            removed: Vec::new(),
        };
        let kinds = [(grant as fn(_) -> _, MAX_ACLS, "ACLs"), (user, MAX_USERS, "users")];
        for (make, limit, what) in kinds {
            (0..limit).for_each(|number| amend(&mut access, make(number)).unwrap());
            assert_eq!(amend(&mut access, make(limit)), Err(AccessError::Full(limit, what)));
            assert_eq!(amend(&mut access, make(0)), Ok(()));
        }
    }
}
