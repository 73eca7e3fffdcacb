//! Administers transactions: lists them, describes them, and aborts one.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest,
    TransactionalId, WriteTxnMarkersRequest,
};
use serde::Serialize;

use super::cluster::TRANSACTION;
use super::error::only;
use super::transaction::Transaction;
use super::{ClientError, Cluster, Topic};

const OPEN_STATES: [&str; 3] = ["Ongoing", "PrepareCommit", "PrepareAbort"];

#[derive(Serialize)]
pub struct TransactionState {
    pub transactional_id: String,
    pub state: String,
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// Of the last transaction, if there has been one.
    pub began: Option<i64>,
    pub timeout_ms: i32,
    pub partitions: BTreeMap<String, Vec<i32>>,
}

impl TransactionState {
    pub fn is_open(&self) -> bool {
        OPEN_STATES.contains(&self.state.as_str())
    }
}

impl Cluster {
    /// Those that are open, or else every id. The oldest come first.
    pub fn transactions(&mut self, only_open: bool) -> Result<Vec<TransactionState>, ClientError> {
        let states = OPEN_STATES.iter().filter(|_| only_open).map(|&it| it.into());
        let request = ListTransactionsRequest::default().with_state_filters(states.collect());
        let mut all = self.with_retries(|cluster| {
            let mut all = Vec::new();
            for node in cluster.brokers()? {
                let listed = cluster.call(node, &request)?;
                ClientError::check(listed.error_code, None, || "the list of transactions".into())?;
                for some in listed.transaction_states.chunks(500) {
                    let ids = some.iter().map(|it| it.transactional_id.clone()).collect();
                    let described = cluster.call(
                        node,
                        &DescribeTransactionsRequest::default().with_transactional_ids(ids),
                    )?;
                    // One may have expired meanwhile.
                    let found = described.transaction_states.into_iter().filter(|it| {
                        it.error_code
                            != kafka_protocol::ResponseError::TransactionalIdNotFound.code()
                    });
                    all.extend(found.map(interpret).collect::<Result<Vec<_>, _>>()?);
                }
            }
            Ok(all)
        })?;
        all.retain(|it| !only_open || it.is_open());
        all.sort_by(|a, b| (a.began, &a.transactional_id).cmp(&(b.began, &b.transactional_id)));
        Ok(all)
    }

    pub fn transaction(&mut self, id: &str) -> Result<TransactionState, ClientError> {
        let request = DescribeTransactionsRequest::default()
            .with_transactional_ids(vec![TransactionalId(id.to_string().into())]);
        self.coordinated_by(TRANSACTION, id, |cluster, node| {
            interpret(only(cluster.call(node, &request)?.transaction_states, || {
                format!("transaction {id}")
            })?)
        })
    }

    /// keelmq aborts just that transaction, in all its partitions. Kafka would write a marker in only some, so there the id
    /// is taken over instead.
    pub fn abort_transaction(&mut self, it: &TransactionState) -> Result<(), ClientError> {
        let id = &it.transactional_id;
        if !self.is_keelmq()? {
            return Transaction::take_over(self, id.clone(), it.timeout_ms).map(drop);
        }
        // The partitions only carry the answer.
        let place = WritableTxnMarkerTopic::default().with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(it.producer_id.into())
            .with_producer_epoch(it.producer_epoch)
            .with_topics(vec![place]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        self.coordinated_by(TRANSACTION, id, |cluster, node| {
            let results = cluster
                .call(node, &request)?
                .markers
                .into_iter()
                .flat_map(|it| it.topics)
                .flat_map(|it| it.partitions);
            let subject = || format!("transaction {id}");
            let code = only(results.collect(), subject)?.error_code;
            let message = (code == kafka_protocol::ResponseError::InvalidTxnState.code())
                .then(|| "it has ended meanwhile".into());
            ClientError::check(code, message.as_ref(), subject)
        })
    }

    /// The producer of the partition's first open transaction.
    pub fn first_open_producer(
        &mut self,
        topic: &Topic,
        partition: i32,
    ) -> Result<Option<i64>, ClientError> {
        let asked = TopicRequest::default()
            .with_name(topic.name.clone())
            .with_partition_indexes(vec![partition]);
        let reply = self.call(
            topic.leader(partition)?,
            &DescribeProducersRequest::default().with_topics(vec![asked]),
        )?;
        let producers = reply
            .topics
            .into_iter()
            .flat_map(|it| it.partitions)
            .flat_map(|it| it.active_producers);
        Ok(producers
            .filter(|it| it.current_txn_start_offset >= 0)
            .min_by_key(|it| it.current_txn_start_offset)
            .map(|it| it.producer_id.0))
    }
}

fn interpret(
    it: kafka_protocol::messages::describe_transactions_response::TransactionState,
) -> Result<TransactionState, ClientError> {
    ClientError::check(it.error_code, None, || format!("transaction {}", it.transactional_id.0))?;
    Ok(TransactionState {
        transactional_id: it.transactional_id.to_string(),
        state: it.transaction_state.to_string(),
        producer_id: it.producer_id.0,
        producer_epoch: it.producer_epoch,
        began: Some(it.transaction_start_time_ms).filter(|&it| it >= 0),
        timeout_ms: it.transaction_timeout_ms,
        partitions: it.topics.into_iter().map(|it| (it.topic.to_string(), it.partitions)).collect(),
    })
}
