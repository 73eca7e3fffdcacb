//! WriteTxnMarkers, v1, as `kafka-transactions.sh abort` sends it.
//!
//! A marker in one partition would tear the transaction. So its coordinator aborts all of it, as at a time-out.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard, producer};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::coordinator::txn::TxnError;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, Outcomes, Task, TaskHandle};
use crate::meta::Internal;

/// Kafka's tools send one.
const MAX_MARKERS: usize = 16;

/// One for each coordinator, since a producer's id does not tell which has it. `None` for one that has no node.
type Asked = Vec<Option<TaskHandle<Remote<Result<(), TxnError>>>>>;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let WriteTxnMarkersRequest { markers, .. } =
        request.decode(&guard::WRITE_TXN_MARKERS, kafka)?;
    let allowed = match authorize::may(context, Operation::ClusterAction, Kind::Cluster, CLUSTER) {
        true => Ok(()),
        false => authorize::require_on_cluster(context, Operation::Alter),
    };
    let asked = Vec::from_iter(markers.iter().enumerate().map(|(number, marker)| {
        allowed.clone()?;
        if marker.transaction_result || number >= MAX_MARKERS {
            return Err(Refusal::new(
                Code::InvalidRequest,
                format!("a client can only abort, and up to {MAX_MARKERS} transactions at once"),
            ));
        }
        Ok(ask(marker, context))
    }));
    Ok(Pending::after_tasks(request.version, move |outcomes, _| {
        let results = markers.into_iter().zip(asked).map(|(marker, asked)| {
            let (error_code, _) = Refusal::of(&asked.and_then(|it| Ok(answer(it, outcomes)?)));
            let partition = |index| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(error_code)
            };
            let topics = marker.topics.into_iter().map(|topic| {
                let partitions = topic.partition_indexes.into_iter().map(partition).collect();
                WritableTxnMarkerTopicResult::default()
                    .with_name(topic.name)
                    .with_partitions(partitions)
            });
            WritableTxnMarkerResult::default()
                .with_producer_id(marker.producer_id)
                .with_topics(topics.collect())
        });
        WriteTxnMarkersResponse::default().with_markers(results.collect())
    }))
}

fn ask(marker: &WritableTxnMarker, context: &mut Context) -> Asked {
    let (producer, coordinators) = (
        producer(marker.producer_id, marker.producer_epoch),
        context.catalog.all_coordinators(Internal::Transactions),
    );
    let abort = |partition| RemoteTask::AbortTransaction { partition, producer };
    coordinators
        .map(|(route, node)| {
            Some(context.tasks.push(Task::remote(FIRST_SHARD, node?, &abort(route.partition))))
        })
        .collect()
}

fn answer(asked: Asked, outcomes: &mut Outcomes) -> Result<(), TxnError> {
    let answers = asked
        .into_iter()
        .map(|it| it.and_then(|it| outcomes.take(it).0).unwrap_or(Err(TxnError::Unavailable)));
    let known = answers.filter(|it| *it != Err(TxnError::NotOpen));
    known.reduce(Result::or).unwrap_or(Err(TxnError::NotOpen))
}
