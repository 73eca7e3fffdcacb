//! A producer's requests to its transaction coordinator.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TransactionalId,
};
use kafka_protocol::protocol::Request;

use super::cluster::TRANSACTION;
use super::{ClientError, Cluster, Topic};
use crate::coordinator::txn::CLI_ID_PREFIX;
use crate::format::batch::Sequence;

pub(super) struct Transaction {
    pub id: TransactionalId,
    /// The producer's id and epoch, at sequence 0.
    pub producer: Sequence,
    /// The partitions of the open transaction.
    partitions: BTreeSet<i32>,
}

impl Transaction {
    /// Takes a new transactional id. The broker aborts what stays open for `timeout`.
    pub fn init(cluster: &mut Cluster, timeout: Duration) -> Result<Self, ClientError> {
        let id = format!("{CLI_ID_PREFIX}{}", uuid::Uuid::new_v4());
        Self::take_over(cluster, id, timeout.as_millis().try_into().unwrap_or(i32::MAX))
    }

    /// Fences whoever has had the id, and aborts its transaction.
    pub fn take_over(
        cluster: &mut Cluster,
        id: String,
        timeout_ms: i32,
    ) -> Result<Self, ClientError> {
        let id = TransactionalId(id.into());
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(timeout_ms);
        let reply = call(cluster, &id, &request, |reply| reply.error_code)?;
        let producer = Sequence {
            producer_id: reply.producer_id.0,
            producer_epoch: reply.producer_epoch,
            base_sequence: 0,
        };
        Ok(Self { id, producer, partitions: BTreeSet::new() })
    }

    pub fn lacks<'a>(&self, mut partitions: impl Iterator<Item = &'a i32>) -> bool {
        partitions.any(|it| !self.partitions.contains(it))
    }

    /// Adds partitions to the transaction, before anything is written to them.
    pub fn add(
        &mut self,
        cluster: &mut Cluster,
        topic: &Topic,
        partitions: impl Iterator<Item = i32>,
    ) -> Result<(), ClientError> {
        let new = Vec::from_iter(partitions.filter(|&it| self.partitions.insert(it)));

        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer.producer_id.into())
            .with_v3_and_below_producer_epoch(self.producer.producer_epoch)
            .with_v3_and_below_topics(vec![
                AddPartitionsToTxnTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(new),
            ]);
        call(cluster, &self.id, &request, |reply| {
            let results =
                reply.results_by_topic_v3_and_below.iter().flat_map(|it| &it.results_by_partition);
            let mut codes = results.map(|it| it.partition_error_code);
            codes
                .find(|&it| it != 0 && it != ResponseError::OperationNotAttempted.code())
                .unwrap_or(0)
        })
        .map(drop)
    }

    pub fn end(&mut self, cluster: &mut Cluster, commits: bool) -> Result<(), ClientError> {
        if std::mem::take(&mut self.partitions).is_empty() {
            return Ok(());
        }
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.producer_id.into())
            .with_producer_epoch(self.producer.producer_epoch)
            .with_committed(commits);
        call(cluster, &self.id, &request, |reply| reply.error_code).map(drop)
    }
}

/// Each of these requests may be sent again.
fn call<R: Request>(
    cluster: &mut Cluster,
    id: &str,
    request: &R,
    code: impl Fn(&R::Response) -> i16,
) -> Result<R::Response, ClientError> {
    cluster.coordinated_by(TRANSACTION, id, |cluster, node| {
        let reply = cluster.call(node, request)?;
        ClientError::check(code(&reply), None, || "the transaction".into()).map(|()| reply)
    })
}
