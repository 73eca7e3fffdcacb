//! ListPartitionReassignments, v0: the moves that clients have asked for, and those that the cluster makes itself.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{
    BrokerId, ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse, TopicName,
};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::Operation;
use crate::base::ids::ReplicaId;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::pending::{Encoder, Streamed};
use crate::meta::Topic;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let ListPartitionReassignmentsRequest { topics, .. } =
        request.decode(&guard::LIST_PARTITION_REASSIGNMENTS, kafka)?;
    let (error_code, message) =
        Refusal::of(&authorize::require_on_cluster(context, Operation::Describe));
    let mut named = BTreeMap::<&str, BTreeSet<i32>>::new();
    for topic in topics.iter().flatten() {
        named.entry(&topic.name).or_default().extend(&topic.partition_indexes);
    }
    let report = context.reserve_report(usize::MAX)?;
    let listed = context.catalog.topics().filter(|_| error_code == 0).filter_map(|topic| {
        topic.stored.assignments.iter().find(|it| !it.former.is_empty())?;
        let is_named = |it: i32| {
            topics.is_none() || named.get(&*topic.stored.name).is_some_and(|all| all.contains(&it))
        };
        let is_listed = |&it: &u32| {
            is_named(it as i32) && topic.assignment(it).is_some_and(|it| !it.former.is_empty())
        };
        let partitions =
            Rc::<[u32]>::from_iter((0..topic.partition_count() as u32).filter(is_listed));
        (!partitions.is_empty()).then(|| (Arc::clone(topic), partitions))
    });
    let response = ListPartitionReassignmentsResponse::default()
        .with_error_code(error_code)
        .with_error_message(message);
    let around = move |all| response.clone().with_topics(all);
    Ok(Streamed::array_of(request.version, Vec::from_iter(listed), |it, _, _| it, describe, around)
        .charged_to(report)
        .into())
}

fn describe((topic, partitions): &(Arc<Topic>, Rc<[u32]>)) -> Encoder<OngoingTopicReassignment> {
    let (topic, partitions, name) =
        (Arc::clone(topic), Rc::clone(partitions), TopicName(topic.stored.name.clone().into()));
    let around =
        move |all| OngoingTopicReassignment::default().with_name(name.clone()).with_partitions(all);
    Encoder::array(around, partitions.len(), move |at| {
        let assignment = topic.assignment(partitions[at]).expect("it is being moved");
        let id = |it: &ReplicaId| BrokerId(it.node.0.into());
        let (wanted, leaving) = assignment.replicas.split_at(assignment.wanted().len());
        Encoder::whole(
            OngoingPartitionReassignment::default()
                .with_partition_index(partitions[at] as i32)
                .with_replicas(assignment.replicas.iter().map(id).collect())
                .with_adding_replicas(
                    wanted
                        .iter()
                        .filter(|it| !assignment.former.contains(&it.node))
                        .map(id)
                        .collect(),
                )
                .with_removing_replicas(leaving.iter().map(id).collect()),
        )
    })
}
