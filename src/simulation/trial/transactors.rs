//! Transactional producers from after KIP-890, or from before. They commit, abort, walk away, and fence each other.

use std::collections::BTreeMap;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use keelmq_history::{Acks, Bookmark, Event};

use super::connection::Connection;
use super::context::Partition;
use super::producers::deliver;
use super::records::Batch;
use crate::format::batch::Sequence;
use crate::simulation::client::name;

/// Each is also the name of the group whose offsets it stages.
pub const IDS: [&str; 3] = ["ledger", "billing", "audit"];

pub const OLD: &str = "transactions from before KIP-890";

pub struct Transactor {
    id: &'static str,
    producer: (ProducerId, i16),
    /// Of its epoch.
    sequences: BTreeMap<(String, i32), Sequence>,
}

pub async fn run(mut connection: Connection) {
    connection.is_old = connection.context.scenario.has_old_transactors;
    let mut current = None;
    while connection.context.goes_on().await {
        let mut transactor = match current.take() {
            Some(transactor) => transactor,
            None => {
                let id = connection.context.pick(&IDS);
                Transactor::init(&mut connection, id).await
            }
        };
        let verdict = connection.context.pick(&[
            Some(true),
            Some(true),
            Some(true),
            Some(true),
            Some(false),
            Some(false),
            None,
        ]);
        match transactor.transact(&mut connection, verdict).await {
            // An old producer's delayed EndTxn would end its next transaction, as it does in Kafka.
            Ok(()) if connection.is_old && std::mem::take(&mut connection.has_strays) => {}
            Ok(()) => current = verdict.and(Some(transactor)),
            // It has timed out, or another has its id.
            Err(Code::ProducerFenced | Code::InvalidProducerEpoch) => {}
            Err(Code::UnknownTopicOrPartition) => {}
            Err(code) => {
                connection.context.fail(format!("a transaction of {} got {code:?}", transactor.id))
            }
        }
    }
}

impl Transactor {
    /// This aborts what the id has open.
    pub async fn init(connection: &mut Connection, id: &'static str) -> Self {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(TransactionalId(id.into())))
            .with_transaction_timeout_ms(if connection.context.is_calm.get() {
                60_000
            } else {
                connection.context.pick(&[500, 10_000, 600_000])
            });
        let response = connection.call_until_final(&request, |it| it.error_code).await.unwrap();
        Self {
            id,
            producer: (response.producer_id, response.producer_epoch),
            sequences: BTreeMap::new(),
        }
    }

    /// Without a verdict, it leaves the transaction open.
    pub async fn transact(
        &mut self,
        connection: &mut Connection,
        commits: Option<bool>,
    ) -> Result<(), Code> {
        let transaction = connection.context.number();
        let (ProducerId(producer_id), producer_epoch) = self.producer;
        for _ in 0..connection.context.within(1..=4) {
            let to = connection.context.any_partition();

            let first = Sequence { producer_id, producer_epoch, base_sequence: 0 };
            let sequence = self.sequences.entry((to.name().to_string(), to.index)).or_insert(first);
            let mut batch =
                Batch::new(&connection.context, &to, Acks::All, Some(sequence), Some(transaction));
            batch.request.transactional_id = Some(TransactionalId(self.id.into()));
            // The history has the batch first, since this alone gets the partition a marker.
            if connection.is_old {
                self.add_partition(connection, &to).await?;
            }
            deliver(connection, [batch].into()).await?;
        }
        if connection.context.one_in(2) {
            let place = connection.context.any_partition();
            self.stage(connection, &place, transaction).await?;
        }
        let Some(commits) = commits else { return Ok(()) };
        let request = EndTxnRequest::default()
            .with_transactional_id(TransactionalId(self.id.into()))
            .with_producer_id(producer_id.into())
            .with_producer_epoch(producer_epoch)
            .with_committed(commits);
        if commits {
            connection.context.note(Event::Commit { transaction });
        }
        if !connection.context.is_calm.get() && connection.context.one_in(3) {
            // It goes down with the broker, and comes back as a new producer.
            if connection.call(&request).await.is_none() {
                *self = Self::init(connection, self.id).await;
                return Ok(());
            }
        }
        let response = connection.call_until_final(&request, |it| it.error_code).await?;
        if commits {
            connection.context.note(Event::Committed { transaction });
        }
        if connection.is_old {
            connection.context.count(OLD);
        } else {
            self.producer = (response.producer_id, response.producer_epoch);
            self.sequences.clear();
        }
        Ok(())
    }

    async fn add_partition(&self, connection: &mut Connection, to: &Partition) -> Result<(), Code> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(name(to.name()))
            .with_partitions(vec![to.index]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(TransactionalId(self.id.into()))
            .with_v3_and_below_producer_id(self.producer.0)
            .with_v3_and_below_producer_epoch(self.producer.1)
            .with_v3_and_below_topics(vec![topic]);
        let added = connection.call_until_final(&request, |it| {
            it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        });
        added.await.map(drop)
    }

    async fn stage(
        &self,
        connection: &mut Connection,
        at: &Partition,
        transaction: u64,
    ) -> Result<(), Code> {
        if connection.is_old {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(TransactionalId(self.id.into()))
                .with_producer_id(self.producer.0)
                .with_producer_epoch(self.producer.1)
                .with_group_id(GroupId(self.id.into()));
            connection.call_until_final(&request, |it| it.error_code).await?;
        }
        let id = connection.context.number();
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(at.index)
            .with_committed_offset(id as i64);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(name(at.name()))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(TransactionalId(self.id.into()))
            .with_producer_id(self.producer.0)
            .with_producer_epoch(self.producer.1)
            .with_group_id(GroupId(self.id.into()))
            .with_topics(vec![topic]);
        let place = Bookmark(self.id.into(), at.name().into(), at.index);
        connection.context.note(Event::Mark {
            id,
            place,
            offset: id as i64,
            transaction: Some(transaction),
        });
        connection.call_until_final(&request, |it| it.topics[0].partitions[0].error_code).await?;
        connection.context.note(Event::Marked { id });
        Ok(())
    }
}
