//! The users, the ACLs and the quotas, and the one place that decides whether something is allowed.
//!
//! As in Kafka, an operation needs an ACL that allows it and none that denies it. A check costs a few
//! binary searches, and allocates nothing.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::decoys::Decoys;
use super::{Account, Credentials, UserId};
use super::{Acl, DecoyKey, Kind, Operation, Pattern, Permission, Principal};
use crate::format::access::{Change, Shapes};
use crate::quota::{Entity, Quotas, Values};

/// As a user or as a literal name, it stands for all.
pub const ANY: &str = "*";
/// The name of the one resource of [`Kind::Cluster`].
pub const CLUSTER: &str = "kafka-cluster";

/// About what an ACL and a user take once for all shards, apart from their names, and on each shard.
const ACL_BYTES: [usize; 2] = [192, 16];
const USER_BYTES: [usize; 2] = [640, 128];
/// A name is in memory once, and twice more while a snapshot of the metadata is written.
const NAME_COPIES: usize = 3;

/// A change that can be undone.
#[derive(Clone, Debug)]
pub enum Delta {
    Grant(Arc<Acl>),
    Revoke(Arc<Acl>),
    User {
        name: Arc<str>,
        before: Credentials,
        after: Credentials,
    },
    DecoyKey {
        before: Option<DecoyKey>,
        after: Option<DecoyKey>,
    },
    /// Replaces the end of the list of shapes, from index `at`.
    DecoyShapes {
        at: u32,
        before: Vec<Shapes>,
        after: Vec<Shapes>,
    },
    Quotas {
        entity: Arc<Entity>,
        before: Values,
        after: Values,
    },
}

impl Delta {
    pub fn inverse(&self) -> Self {
        match self.clone() {
            Self::Grant(acl) => Self::Revoke(acl),
            Self::Revoke(acl) => Self::Grant(acl),
            Self::User { name, before, after } => Self::User { name, before: after, after: before },
            Self::DecoyKey { before, after } => Self::DecoyKey { before: after, after: before },
            Self::DecoyShapes { at, before, after } => {
                Self::DecoyShapes { at, before: after, after: before }
            }
            Self::Quotas { entity, before, after } => {
                Self::Quotas { entity, before: after, after: before }
            }
        }
    }

    pub fn stored(&self) -> Change {
        match self {
            Self::Grant(acl) => Change::Grant(Acl::clone(acl)),
            Self::Revoke(acl) => Change::Revoke(Acl::clone(acl)),
            Self::User { name, after, .. } => Change::User(name.to_string(), after.to_vec()),
            Self::DecoyKey { after, .. } => Change::DecoyKey(*after),
            Self::DecoyShapes { at, after, .. } => Change::DecoyShapes(*at, after.clone()),
            Self::Quotas { entity, after, .. } => {
                Change::Quotas(Entity::clone(entity), after.clone())
            }
        }
    }

    /// Whether it adds an ACL, a user or an entity with quotas.
    pub fn adds_entry(&self) -> bool {
        match self {
            Self::Grant(_) => true,
            Self::User { before, .. } => before.is_empty(),
            Self::Quotas { before, .. } => before.is_empty(),
            Self::Revoke(_) | Self::DecoyKey { .. } | Self::DecoyShapes { .. } => false,
        }
    }

    pub fn deletes_user(&self) -> bool {
        matches!(self, Self::User { after, .. } if after.is_empty())
    }
}

#[derive(Clone, Default)]
pub struct Access {
    /// Sorted, without duplicates.
    acls: Vec<Arc<Acl>>,
    users: BTreeMap<Arc<str>, Credentials>,
    ids: BTreeMap<Arc<str>, UserId>,
    last_id: UserId,
    /// Of the names in all ACLs and users.
    name_bytes: usize,
    pub(super) decoys: Arc<Decoys>,
    quotas: Arc<Quotas>,
    /// Counts the changes, so that a request that has waited knows whether to check its rights again.
    pub version: u64,
}

impl Access {
    pub fn acls(&self) -> &[Arc<Acl>] {
        &self.acls
    }

    pub fn users(&self) -> &BTreeMap<Arc<str>, Credentials> {
        &self.users
    }

    #[inline]
    pub fn quotas(&self) -> &Arc<Quotas> {
        &self.quotas
    }

    pub fn credentials(&self, user: &str) -> Credentials {
        self.users.get(user).cloned().unwrap_or_default()
    }

    pub fn account(&self, user: &str) -> Account {
        let (id, decoys) = (self.ids.get(user).copied(), Arc::clone(&self.decoys));
        Account { id, credentials: self.credentials(user), decoys }
    }

    pub fn has_decoy_key(&self) -> bool {
        self.decoys.key.is_some()
    }

    /// Whether the user whose password `who` gave has been deleted since. A connection may reach a shard
    /// before the update that creates its user, so an id that the shard has not seen yet does not
    /// count as deleted.
    pub fn has_deleted(&self, who: &Principal) -> bool {
        who.id.is_some_and(|id| id <= self.last_id && self.ids.get(&who.user) != Some(&id))
    }

    /// What all shards' copies have in common.
    #[inline]
    pub fn shared_bytes(&self) -> usize {
        self.acls.len() * ACL_BYTES[0]
            + self.users.len() * USER_BYTES[0]
            + self.name_bytes * NAME_COPIES
            + size_of_val(&self.decoys.shapes[..])
    }

    #[inline]
    pub fn own_bytes(&self) -> usize {
        let (acls, users) = (self.acls.len(), self.users.len());
        acls * ACL_BYTES[1] + users * USER_BYTES[1] + self.quotas.memory_bytes()
    }

    pub fn allows(&self, who: &Principal, operation: Operation, kind: Kind, name: &str) -> bool {
        if who.is_admin {
            return true;
        }
        let mut is_allowed = false;
        for acl in self.own(who, kind).flat_map(|acls| about(acls, name)) {
            match acl.verdict(who, operation) {
                Some(Permission::Deny) => return false,
                verdict => is_allowed |= verdict.is_some(),
            }
        }
        is_allowed
    }

    /// Whether the operation is allowed on the resource name of some ACL, even if that name is a
    /// prefix or `*`.
    pub fn allows_any(&self, who: &Principal, operation: Operation, kind: Kind) -> bool {
        let grants = |acl: &&Arc<Acl>| acl.verdict(who, operation) == Some(Permission::Allow);
        let mut granting = self.own(who, kind).flatten().filter(grants);
        who.is_admin || granting.any(|acl| self.allows(who, operation, kind, &acl.name))
    }

    /// The ACLs on resources of a kind: the user's own, and everybody's.
    fn own<'a>(&'a self, who: &'a Principal, kind: Kind) -> impl Iterator<Item = &'a [Arc<Acl>]> {
        [&*who.user, ANY].into_iter().map(move |user| {
            equal_range(&self.acls, |acl| (&*acl.user, acl.kind).cmp(&(user, kind)))
        })
    }

    pub fn apply(&mut self, delta: &Delta) {
        self.version += 1;
        match delta {
            Delta::Grant(acl) => {
                if let Err(at) = self.acls.binary_search(acl) {
                    self.acls.insert(at, Arc::clone(acl));
                    self.name_bytes += acl.user.len() + acl.name.len();
                }
            }
            Delta::Revoke(acl) => {
                if let Ok(at) = self.acls.binary_search(acl) {
                    self.acls.remove(at);
                    self.name_bytes -= acl.user.len() + acl.name.len();
                }
            }
            Delta::User { name, after, .. } if after.is_empty() => {
                self.name_bytes -= self.users.remove(name).map_or(0, |_| name.len());
                self.ids.remove(name);
            }
            Delta::User { name, after, .. } => {
                if self.users.insert(Arc::clone(name), Arc::clone(after)).is_none() {
                    self.last_id.0 += 1;
                    self.name_bytes += name.len();
                    self.ids.insert(Arc::clone(name), self.last_id);
                }
            }
            Delta::DecoyKey { after, .. } => Arc::make_mut(&mut self.decoys).key = *after,
            Delta::DecoyShapes { at, after, .. } => {
                let shapes = &mut Arc::make_mut(&mut self.decoys).shapes;
                shapes.truncate(*at as usize);
                shapes.extend(after);
            }
            Delta::Quotas { entity, after, .. } => {
                Arc::make_mut(&mut self.quotas).set(entity, after.clone())
            }
        }
    }

    pub fn restore_change(&self, change: Change) -> Delta {
        match change {
            Change::Grant(acl) => Delta::Grant(acl.into()),
            Change::Revoke(acl) => Delta::Revoke(acl.into()),
            Change::User(name, after) => Delta::User {
                before: self.credentials(&name),
                name: name.into(),
                after: after.into(),
            },
            Change::DecoyKey(after) => Delta::DecoyKey { before: self.decoys.key, after },
            Change::DecoyShapes(at, after) => {
                let before = self.decoys.shapes.get(at as usize..).unwrap_or_default().into();
                Delta::DecoyShapes { at, before, after }
            }
            Change::Quotas(entity, after) => Delta::Quotas {
                before: self.quotas.values_of(&entity),
                entity: entity.into(),
                after,
            },
        }
    }

    /// The changes that rebuild this state from an empty `Access`.
    pub fn stored(&self) -> impl Iterator<Item = Change> {
        let users = self.users.iter().map(|(name, it)| Change::User(name.to_string(), it.to_vec()));
        let acls = self.acls.iter().map(|acl| Change::Grant(Acl::clone(acl)));
        let Decoys { key, shapes } = &*self.decoys;
        let key = key.is_some().then_some(Change::DecoyKey(*key));
        let shapes = (!shapes.is_empty()).then(|| Change::DecoyShapes(0, shapes.clone()));
        let quotas = self.quotas.iter();
        let quotas = quotas.map(|(entity, it)| Change::Quotas(Entity::clone(entity), it.clone()));
        users.chain(acls).chain(key).chain(shapes).chain(quotas)
    }
}

impl Acl {
    /// Whether the ACL covers the resource of its kind that has this name.
    pub fn covers(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == name || self.name == ANY,
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }

    /// The ACL's verdict on an operation, given that it covers the resource and the user.
    fn verdict(&self, who: &Principal, operation: Operation) -> Option<Permission> {
        use Operation::*;
        let is_implied = self.permission == Permission::Allow
            && matches!(
                (self.operation, operation),
                (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
            );
        let applies = (self.operation == All || self.operation == operation || is_implied)
            && (self.host.is_none() || self.host == who.host);
        applies.then_some(self.permission)
    }
}

/// The ACLs that cover `name`, among those of one user and kind.
fn about<'a>(acls: &'a [Arc<Acl>], name: &'a str) -> impl Iterator<Item = &'a Arc<Acl>> {
    let (literal, mut prefixed) =
        acls.split_at(acls.partition_point(|acl| acl.pattern == Pattern::Literal));
    let named = [name, ANY]
        .into_iter()
        .flat_map(|it| equal_range(literal, move |acl| acl.name.as_str().cmp(it)));
    // The last name up to `stem` is a prefix of it, or else shows that no long prefix is left.
    let mut stem = name.as_bytes();
    let prefixes = std::iter::from_fn(move || {
        loop {
            let end = prefixed.partition_point(|acl| acl.name.as_bytes() <= stem);
            let last;
            (last, prefixed) = prefixed[..end].split_last()?;
            stem = &stem[..last.name.bytes().zip(stem).take_while(|(a, b)| a == *b).count()];
            if stem.len() == last.name.len() {
                return Some(last);
            }
        }
    });
    named.chain(prefixes)
}

/// The run of items for which `compare` returns `Equal`.
fn equal_range(acls: &[Arc<Acl>], compare: impl Fn(&Acl) -> Ordering) -> &[Arc<Acl>] {
    let rest = &acls[acls.partition_point(|acl| compare(acl).is_lt())..];
    &rest[..rest.partition_point(|acl| compare(acl).is_eq())]
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::auth::{Credential, Policy};

    fn acl(permission: Permission, operation: Operation, pattern: Pattern, name: &str) -> Acl {
        let (user, kind, name) = ("ann".into(), Kind::Topic, name.into());
        Acl { user, kind, pattern, name, host: None, operation, permission }
    }

    fn access(acls: impl IntoIterator<Item = Acl>) -> Access {
        let mut access = Access::default();
        acls.into_iter().for_each(|acl| access.apply(&Delta::Grant(acl.into())));
        access
    }

    fn user(name: &str) -> Principal {
        Policy::Guarded(["root".into()].into()).principal(Some(name), Some([10, 0, 0, 1].into()))
    }

    #[test]
    fn a_denial_wins_and_only_an_allowance_implies_describing() {
        use {Operation::*, Pattern::*, Permission::*};
        let access = access([
            acl(Allow, Read, Prefixed, "app."),
            acl(Deny, Read, Literal, "app.secret"),
            acl(Deny, All, Prefixed, "app.x"),
            Acl { user: ANY.into(), ..acl(Allow, AlterConfigs, Literal, ANY) },
            Acl { host: Some([10, 0, 0, 1].into()), ..acl(Allow, Write, Literal, "near") },
            Acl { host: Some([10, 0, 0, 2].into()), ..acl(Allow, Write, Literal, "far") },
        ]);
        for (who, operation, name, expected) in [
            ("ann", Read, "app.a", true),
            ("ann", Describe, "app.a", true),
            ("ann", Write, "app.a", false),
            ("ann", Read, "app", false),
            ("bob", Read, "app.a", false),
            ("ann", Read, "app.secret", false),
            ("ann", Describe, "app.secret", true),
            ("ann", DescribeConfigs, "app.xy", false),
            ("bob", DescribeConfigs, "app.xy", true),
            ("ann", Write, "near", true),
            ("ann", Write, "far", false),
            ("root", Delete, "app.x", true),
        ] {
            let is_allowed = access.allows(&user(who), operation, Kind::Topic, name);
            assert_eq!(is_allowed, expected, "{who} {operation} {name}");
        }
        assert!(!access.allows(&user("ann"), Read, Kind::Group, "app.a"));
    }

    #[test]
    fn an_allowance_that_is_wholly_denied_allows_nothing_at_all() {
        use {Operation::Write, Pattern::*, Permission::*};
        let writes = |acls: Vec<Acl>| access(acls).allows_any(&user("ann"), Write, Kind::Topic);
        let allowance = acl(Allow, Write, Prefixed, "ab");
        assert!(writes(vec![allowance.clone(), acl(Deny, Write, Prefixed, "abc")]));
        assert!(!writes(vec![allowance, acl(Deny, Write, Prefixed, "a")]));
        assert!(!writes(Vec::new()));
    }

    #[test]
    fn a_login_ends_with_its_user_and_not_with_a_password_or_on_a_shard_that_is_behind() {
        let set = |access: &mut Access, salt: &[u8]| {
            let (salt, stored_key, server_key) = (salt.to_vec(), Vec::new(), Vec::new());
            let (mechanism, iterations) = (crate::auth::Mechanism::Sha256, 4096);
            let credential = Credential { mechanism, iterations, salt, stored_key, server_key };
            let after = Vec::from_iter(Some(credential).filter(|it| !it.salt.is_empty()));
            access.apply(&access.restore_change(Change::User("ann".into(), after)));
            Principal { id: access.account("ann").id, ..user("ann") }
        };
        let mut access = Access::default();
        let first = set(&mut access, b"a");
        assert!(!Access::default().has_deleted(&first));
        set(&mut access, b"b");
        assert!(!access.has_deleted(&first));
        set(&mut access, b"");
        let (behind, second) = (access.clone(), set(&mut access, b"a"));
        for access in [behind, access] {
            let verdicts = [&first, &second, &user("ann")].map(|it| access.has_deleted(it));
            assert_eq!(verdicts, [true, false, false]);
        }
    }

    #[test]
    fn the_search_finds_what_a_scan_does() {
        let mut random = StdRng::seed_from_u64(1);
        let word = |random: &mut StdRng| -> String {
            (0..random.random_range(1..5))
                .map(|_| ['a', 'b', 'é', 'è', '*'].choose(random).unwrap())
                .collect()
        };
        for _ in 0..200 {
            let access = access((0..40).map(|_| {
                let operation = *Operation::ALL.choose(&mut random).unwrap();
                let pattern = *Pattern::ALL.choose(&mut random).unwrap();
                acl(Permission::Allow, operation, pattern, &word(&mut random))
            }));
            let name = word(&mut random);
            let found = std::collections::BTreeSet::from_iter(about(&access.acls, &name));
            assert_eq!(found, access.acls.iter().filter(|acl| acl.covers(&name)).collect());
        }
    }
}
