//! Quotas, as the metadata file holds them. A variant is stored by its place in its list.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// One user, client id or address, or the default for those that have no quota of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Name<T = String> {
    Default,
    Given(T),
}

/// Whom a quota is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Entity {
    /// At least one of the two is set.
    Client {
        user: Option<Name>,
        client_id: Option<Name>,
    },
    Ip(Name<IpAddr>),
}

/// What a client is slowed down for. These are Kafka's quotas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rate {
    ProducedBytes,
    FetchedBytes,
    RequestTime,
    Mutations,
    NewConnections,
}

/// What a user may have only so much of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    Connections,
    Partitions,
    Groups,
    StoredBytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    Rate(Rate),
    Limit(Limit),
}

/// An entity's quotas, in the order of their keys.
pub type Values = Vec<(Key, f64)>;

impl Entity {
    /// Kafka's names for the parts of an entity.
    pub const USER: &str = "user";
    pub const CLIENT_ID: &str = "client-id";
    pub const IP: &str = "ip";
    pub const KINDS: [&str; 3] = [Self::USER, Self::CLIENT_ID, Self::IP];

    /// Takes each part's kind and name. A default has no name.
    pub fn from_parts<'a>(
        parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
    ) -> Result<Self, String> {
        let mut names = [None; Self::KINDS.len()];
        for (kind, name) in parts {
            let at = Self::KINDS.iter().position(|&it| it == kind).ok_or_else(|| {
                format!("{kind:.64} is not a kind of entity; there are {}", Self::KINDS.join(", "))
            })?;
            if names[at].replace(name).is_some() {
                return Err(format!("the entity has {kind} twice"));
            }
        }
        let named = |name: Option<&str>| name.map_or(Name::Default, |it| Name::Given(it.into()));
        match names {
            [None, None, None] => Err("name a user, a client id or an IP address".into()),
            [user, id, None] => {
                Ok(Self::Client { user: user.map(named), client_id: id.map(named) })
            }
            [None, None, Some(None)] => Ok(Self::Ip(Name::Default)),
            [None, None, Some(Some(text))] => match text.parse::<IpAddr>() {
                Ok(address) => Ok(Self::Ip(Name::Given(address.to_canonical()))),
                Err(_) => Err(format!("{text:.64} is not an IP address")),
            },
            _ => Err("an IP address does not go with a user or a client id".into()),
        }
    }

    /// The inverse of [`Self::from_parts`].
    pub fn parts(&self) -> Vec<(&'static str, Option<String>)> {
        match self {
            Self::Client { user, client_id } => [(Self::USER, user), (Self::CLIENT_ID, client_id)]
                .into_iter()
                .filter_map(|(kind, name)| Some((kind, name.as_ref()?.text())))
                .collect(),
            Self::Ip(name) => vec![(Self::IP, name.text())],
        }
    }
}

impl<T: ToString> Name<T> {
    fn text(&self) -> Option<String> {
        if let Self::Given(name) = self { Some(name.to_string()) } else { None }
    }
}

impl Rate {
    pub const ALL: [Self; 5] = [
        Self::ProducedBytes,
        Self::FetchedBytes,
        Self::RequestTime,
        Self::Mutations,
        Self::NewConnections,
    ];
}

impl Limit {
    pub const ALL: [Self; 4] =
        [Self::Connections, Self::Partitions, Self::Groups, Self::StoredBytes];
}

impl Key {
    pub fn all() -> impl Iterator<Item = Self> {
        Rate::ALL.map(Self::Rate).into_iter().chain(Limit::ALL.map(Self::Limit))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|key| key.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rate(Rate::ProducedBytes) => "producer_byte_rate",
            Self::Rate(Rate::FetchedBytes) => "consumer_byte_rate",
            Self::Rate(Rate::RequestTime) => "request_percentage",
            Self::Rate(Rate::Mutations) => "controller_mutation_rate",
            Self::Rate(Rate::NewConnections) => "connection_creation_rate",
            Self::Limit(Limit::Connections) => "max_connections",
            Self::Limit(Limit::Partitions) => "max_partitions",
            Self::Limit(Limit::Groups) => "max_groups",
            Self::Limit(Limit::StoredBytes) => "max_stored_bytes",
        }
    }
}

impl<T: fmt::Display> fmt::Display for Name<T> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => out.write_str("(default)"),
            Self::Given(name) => name.fmt(out),
        }
    }
}

impl fmt::Display for Entity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ip(address) => write!(out, "address {address}"),
            Self::Client { user, client_id } => {
                let parts = [("user", user), ("client id", client_id)]
                    .map(|(kind, name)| Some(format!("{kind} {}", name.as_ref()?)));
                out.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
            }
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
