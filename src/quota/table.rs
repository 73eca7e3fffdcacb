//! The quotas that are set, the rules for setting them, and which of them applies to a client.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::{Entity, Key, Limit, Name, Rate, Values};

const MAX_ENTITIES: usize = 10_000;
pub(super) const MAX_NAME_BYTES: usize = 255;
/// About what an entity and its values take, with names of ordinary length.
const ENTITY_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuotaError {
    #[error("a user's name or a client id in a quota has 1 to {MAX_NAME_BYTES} bytes")]
    InvalidName,
    #[error("{0} is a quota of {1} alone")]
    WrongEntity(Key, &'static str),
    #[error("{0} must be {1}")]
    InvalidValue(Key, &'static str),
    #[error("the broker has quotas for {MAX_ENTITIES} entities, which is its limit")]
    Full,
}

/// The quota that applies to a client, and with whom the client shares it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Applied {
    pub value: f64,
    pub is_per_user: bool,
    pub is_per_client_id: bool,
}

#[derive(Clone, Default)]
pub struct Quotas {
    by_entity: BTreeMap<Arc<Entity>, Values>,
    /// How many entities have [`Limit::StoredBytes`].
    storage_limits: usize,
    /// Counts the changes.
    version: u64,
}

impl Quotas {
    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Entity>, &Values)> {
        self.by_entity.iter()
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn memory_bytes(&self) -> usize {
        self.by_entity.len() * ENTITY_BYTES
    }

    pub fn limits_storage(&self) -> bool {
        self.storage_limits > 0
    }

    pub fn values_of(&self, entity: &Entity) -> Values {
        self.by_entity.get(entity).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, entity: &Arc<Entity>, values: Values) {
        self.version += 1;
        let limits_storage = |it: &Self| it.get(entity, Key::Limit(Limit::StoredBytes)).is_some();
        self.storage_limits -= usize::from(limits_storage(self));
        if values.is_empty() {
            self.by_entity.remove(entity);
        } else {
            self.by_entity.insert(Arc::clone(entity), values);
        }
        self.storage_limits += usize::from(limits_storage(self));
    }

    /// The values that the entity would have after `edits`, in which `None` removes a quota.
    pub fn edited(
        &self,
        entity: &Entity,
        edits: &[(Key, Option<f64>)],
    ) -> Result<Values, QuotaError> {
        check_names(entity)?;
        let mut values = BTreeMap::from_iter(self.values_of(entity));
        for &(key, value) in edits {
            check_key(entity, key)?;
            match value {
                Some(value) => values.insert(key, check_value(key, value)?),
                None => values.remove(&key),
            };
        }
        let is_new = !values.is_empty() && !self.by_entity.contains_key(entity);
        if is_new && self.by_entity.len() >= MAX_ENTITIES {
            return Err(QuotaError::Full);
        }
        Ok(Vec::from_iter(values))
    }

    /// Kafka's order: the user before the default user before none, and within each the same for the
    /// client id. A default gives each user or client id a quota of its own.
    pub(super) fn of_client(&self, rate: Rate, user: &str, client_id: &str) -> Option<Applied> {
        let names = |name: &str| [Some(Name::Given(name.into())), Some(Name::Default), None];
        let users = names(user).into_iter().filter(|_| !self.by_entity.is_empty());
        let mut pairs = users.flat_map(|user| names(client_id).map(|id| (user.clone(), id)));
        pairs.find_map(|(user, client_id)| {
            let (is_per_user, is_per_client_id) = (user.is_some(), client_id.is_some());
            let value = self.get(&Entity::Client { user, client_id }, Key::Rate(rate))?;
            Some(Applied { value, is_per_user, is_per_client_id })
        })
    }

    pub(super) fn of_user(&self, limit: Limit, user: &str) -> Option<f64> {
        [Name::Given(user.into()), Name::Default].into_iter().find_map(|user| {
            self.get(&Entity::Client { user: Some(user), client_id: None }, Key::Limit(limit))
        })
    }

    pub(super) fn of_address(&self, address: IpAddr) -> Option<f64> {
        let get = |name| self.get(&Entity::Ip(name), Key::Rate(Rate::NewConnections));
        get(Name::Given(address)).or_else(|| get(Name::Default))
    }

    fn get(&self, entity: &Entity, key: Key) -> Option<f64> {
        self.by_entity.get(entity)?.iter().find(|it| it.0 == key).map(|it| it.1)
    }
}

fn check_names(entity: &Entity) -> Result<(), QuotaError> {
    let Entity::Client { user, client_id } = entity else { return Ok(()) };
    let is_valid = [user, client_id].into_iter().flatten().all(|name| match name {
        Name::Default => true,
        Name::Given(name) => (1..=MAX_NAME_BYTES).contains(&name.len()),
    });
    is_valid.then_some(()).ok_or(QuotaError::InvalidName)
}

fn check_key(entity: &Entity, key: Key) -> Result<(), QuotaError> {
    let (fits, owners) = match key {
        Key::Rate(Rate::NewConnections) => (matches!(entity, Entity::Ip(_)), "IP addresses"),
        Key::Rate(_) => (matches!(entity, Entity::Client { .. }), "users and client ids"),
        Key::Limit(_) => (matches!(entity, Entity::Client { client_id: None, .. }), "users"),
    };
    fits.then_some(()).ok_or(QuotaError::WrongEntity(key, owners))
}

fn check_value(key: Key, value: f64) -> Result<f64, QuotaError> {
    let is_whole = value.fract() == 0.0 && value <= i64::MAX as f64;
    let (is_valid, rule) = match key {
        Key::Rate(Rate::RequestTime | Rate::Mutations) => {
            (value.is_finite() && value > 0.0, "a number above 0")
        }
        // With no connection at all, nobody could take the limit back.
        Key::Rate(_) | Key::Limit(Limit::Connections) => {
            (is_whole && value > 0.0, "a whole number above 0")
        }
        Key::Limit(_) => (is_whole && value >= 0.0, "a whole number from 0"),
    };
    is_valid.then_some(value).ok_or(QuotaError::InvalidValue(key, rule))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PRODUCED: Key = Key::Rate(Rate::ProducedBytes);

    /// `*` is the default, and nothing leaves the part out.
    fn entity(user: &str, client_id: &str) -> Arc<Entity> {
        let name = |name: &str| match name {
            "" => None,
            "*" => Some(Name::Default),
            _ => Some(Name::Given(name.into())),
        };
        Arc::new(Entity::Client { user: name(user), client_id: name(client_id) })
    }

    #[test]
    fn the_most_specific_quota_applies_in_kafkas_order() {
        let order = [
            ("ann", "app"),
            ("ann", "*"),
            ("ann", ""),
            ("*", "app"),
            ("*", "*"),
            ("*", ""),
            ("", "app"),
            ("", "*"),
        ];
        let mut quotas = Quotas::default();
        quotas.set(&entity("bob", ""), vec![(PRODUCED, 99.0)]);
        // Another key of a more specific entity hides nothing.
        quotas.set(&entity("ann", "app"), vec![(Key::Rate(Rate::FetchedBytes), 98.0)]);
        assert_eq!(quotas.of_client(Rate::ProducedBytes, "ann", "app"), None);
        for (place, (user, client_id)) in order.into_iter().enumerate().rev() {
            let value = place as f64;
            quotas.set(&entity(user, client_id), vec![(PRODUCED, value)]);
            let (is_per_user, is_per_client_id) = (!user.is_empty(), !client_id.is_empty());
            let applied = quotas.of_client(Rate::ProducedBytes, "ann", "app");
            assert_eq!(applied, Some(Applied { value, is_per_user, is_per_client_id }));
        }
    }

    #[test]
    fn a_key_needs_its_kind_of_entity_and_a_value_of_its_kind() {
        let is_valid = |entity: &Entity, key, value| {
            Quotas::default().edited(entity, &[(Key::named(key).unwrap(), Some(value))]).is_ok()
        };
        let (user, pair, ip) = (entity("ann", ""), entity("ann", "*"), Entity::Ip(Name::Default));
        for value in [f64::NAN, f64::INFINITY, -1.0] {
            assert!(Key::all().all(|key| !is_valid(&user, key.name(), value)));
        }
        let cases = [
            (&*pair, "producer_byte_rate", 1.0, true),
            (&*pair, "producer_byte_rate", 1.5, false),
            (&*pair, "consumer_byte_rate", 0.0, false),
            (&*pair, "request_percentage", 0.5, true),
            (&*pair, "max_groups", 1.0, false),
            (&*user, "max_groups", 0.0, true),
            (&*user, "connection_creation_rate", 1.0, false),
            (&ip, "connection_creation_rate", 1.0, true),
            (&ip, "producer_byte_rate", 1.0, false),
        ];
        for (entity, key, value, expected) in cases {
            assert_eq!(is_valid(entity, key, value), expected, "{entity:?} {key} {value}");
        }
    }
}
