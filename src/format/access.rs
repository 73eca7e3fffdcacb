//! Users, ACLs and quotas, as the metadata file holds them. A variant is stored by its place in its list.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::quota::{Entity, Values};

/// Defines one of Kafka's enumerations, with each variant's code on the wire and its name for people.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn code(self) -> i8 {
                match self {
                    $(Self::$variant => $code,)*
                }
            }

            pub fn from_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| it.code() == code)
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

coded! {
    /// Of a resource.
    Kind {
        Topic = 2 "topic",
        Group = 3 "group",
        Cluster = 4 "cluster",
        TransactionalId = 5 "transactional-id",
    }
}

coded! {
    /// How an ACL's name is compared with a resource's.
    Pattern {
        Literal = 3 "literal",
        Prefixed = 4 "prefixed",
    }
}

coded! {
    Operation {
        All = 2 "all",
        Read = 3 "read",
        Write = 4 "write",
        Create = 5 "create",
        Delete = 6 "delete",
        Alter = 7 "alter",
        Describe = 8 "describe",
        ClusterAction = 9 "cluster-action",
        DescribeConfigs = 10 "describe-configs",
        AlterConfigs = 11 "alter-configs",
        IdempotentWrite = 12 "idempotent-write",
    }
}

coded! {
    Permission {
        Deny = 2 "deny",
        Allow = 3 "allow",
    }
}

coded! {
    /// Of SCRAM.
    Mechanism {
        Sha256 = 1 "SCRAM-SHA-256",
        Sha512 = 2 "SCRAM-SHA-512",
    }
}

/// Sorted, those that a check needs lie together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    /// Or `*`, for all.
    pub user: String,
    pub kind: Kind,
    pub pattern: Pattern,
    /// A literal `*` stands for all.
    pub name: String,
    /// `None` for any.
    pub host: Option<IpAddr>,
    pub operation: Operation,
    pub permission: Permission,
}

impl fmt::Display for Acl {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, pattern, name, operation, permission, .. } = self;
        write!(out, "{permission} {operation} on {pattern} {kind} {name}")?;
        self.host.map_or(Ok(()), |host| write!(out, " from {host}"))
    }
}

/// What RFC 5802 has a server keep: enough to check a password, and not enough to log in with.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub mechanism: Mechanism,
    pub iterations: u32,
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Credential({})", self.mechanism)
    }
}

/// The secret from which the salts of unknown names are derived.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecoyKey(pub [u8; 32]);

impl fmt::Debug for DecoyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DecoyKey")
    }
}

/// How a client makes its salts. The number is the length in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SaltForm {
    Binary(u16),
    /// 130 random bits, written in base 36.
    Java,
    Hexadecimal(u16),
    Alphanumeric(u16),
}

/// What SCRAM shows of a credential to anyone who asks, apart from the salt's random content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub iterations: u32,
    pub salt: SaltForm,
}

/// Those of one user.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shapes {
    pub sha256: Shape,
    pub sha512: Shape,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Grant(Acl),
    Revoke(Acl),
    /// All that the user has now, one for each mechanism at most. With none, it is gone.
    User(String, Vec<Credential>),
    DecoyKey(Option<DecoyKey>),
    /// The shapes that unknown names take, from this place in their list to its end.
    DecoyShapes(u32, Vec<Shapes>),
    /// All the quotas that the entity has now. With none, it is gone.
    Quotas(Entity, Values),
}
