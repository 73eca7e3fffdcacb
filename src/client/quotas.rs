//! Quotas, and who is connected.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::directory::BOOTSTRAP;
use super::error::only;
use super::{ClientError, Cluster};
use crate::mail::ClientStats;
use crate::quota::{Entity, Key};

/// An entity and its quotas. Another broker may have keys that keelmq does not know.
pub type EntityQuotas = (Entity, Vec<(String, f64)>);

impl Cluster {
    /// In the order of the entities.
    pub fn quotas(&mut self) -> Result<Vec<EntityQuotas>, ClientError> {
        let request = DescribeClientQuotasRequest::default();
        let reply = self.with_retries(|cluster| cluster.call(BOOTSTRAP, &request))?;
        ClientError::check(reply.error_code, reply.error_message.as_ref(), || "quotas".into())?;
        let mut all = Vec::from_iter(reply.entries.iter().flatten().filter_map(|entry| {
            let parts = entry.entity.iter().map(|it| (&*it.entity_type, it.entity_name.as_deref()));
            let values = entry.values.iter().map(|it| (it.key.to_string(), it.value));
            Some((Entity::from_parts(parts).ok()?, values.collect()))
        }));
        all.sort_by(|a: &EntityQuotas, b| a.0.cmp(&b.0));
        Ok(all)
    }

    /// An edit without a value removes that quota.
    pub fn alter_quotas(
        &mut self,
        entity: &Entity,
        edits: &[(Key, Option<f64>)],
    ) -> Result<(), ClientError> {
        let parts = entity.parts().into_iter().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(kind.into())
                .with_entity_name(name.map(Into::into))
        });
        let ops = edits.iter().map(|&(key, value)| {
            let op = OpData::default().with_key(key.name().into()).with_remove(value.is_none());
            op.with_value(value.unwrap_or_default())
        });
        let entry = EntryData::default().with_entity(parts.collect()).with_ops(ops.collect());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let subject = || "quotas".to_owned();
        let result = only(self.call(BOOTSTRAP, &request)?.entries, subject)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), subject)
    }

    /// `None` if the broker is not a keelmq.
    pub fn clients(&mut self) -> Result<Option<Vec<ClientStats>>, ClientError> {
        let Some((error_code, all)) = self.on(BOOTSTRAP, |it| it.clients())? else {
            return Ok(None);
        };
        ClientError::check(error_code, None, || "the list of clients".into()).map(|()| Some(all))
    }
}
