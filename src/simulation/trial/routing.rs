//! Which node of a cluster a client sends a request to.
//!
//! It goes by what some node believes, which may be out of date: that is how clients meet deposed leaders.

use std::any::Any;

use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ConsumerGroupHeartbeatRequest,
    DeleteRecordsRequest, EndTxnRequest, FetchRequest, HeartbeatRequest, InitProducerIdRequest,
    JoinGroupRequest, LeaveGroupRequest, ListOffsetsRequest, OffsetCommitRequest,
    OffsetFetchRequest, ProduceRequest, ShareGroupHeartbeatRequest, SyncGroupRequest,
    TxnOffsetCommitRequest,
};

use super::context::TrialContext;
use crate::meta::Internal;

#[derive(Clone, PartialEq)]
pub enum Destination {
    Leader(String, i32),
    Coordinator(Internal, String),
    Any,
}

/// Where a request has to go, and the topic that it is about.
pub fn classify(request: &dyn Any) -> (Destination, Option<String>) {
    let leader =
        |topic: &str, index| (Destination::Leader(topic.into(), index), Some(topic.into()));
    let group = |id: &str, topic: Option<&str>| {
        (Destination::Coordinator(Internal::Groups, id.into()), topic.map(Into::into))
    };
    let transaction =
        |id: &str| (Destination::Coordinator(Internal::Transactions, id.into()), None);
    if let Some(ProduceRequest { topic_data: topics, .. }) = request.downcast_ref() {
        leader(&topics[0].name, topics[0].partition_data[0].index)
    } else if let Some(FetchRequest { topics, .. }) = request.downcast_ref() {
        leader(&topics[0].topic, topics[0].partitions[0].partition)
    } else if let Some(ListOffsetsRequest { topics, .. }) = request.downcast_ref() {
        leader(&topics[0].name, topics[0].partitions[0].partition_index)
    } else if let Some(DeleteRecordsRequest { topics, .. }) = request.downcast_ref() {
        leader(&topics[0].name, topics[0].partitions[0].partition_index)
    } else if let Some(ConsumerGroupHeartbeatRequest { group_id, .. }) = request.downcast_ref() {
        group(group_id, None)
    } else if let Some(ShareGroupHeartbeatRequest { group_id, .. }) = request.downcast_ref() {
        group(group_id, None)
    } else if let Some(JoinGroupRequest { group_id, .. }) = request.downcast_ref() {
        group(group_id, None)
    } else if let Some(SyncGroupRequest { group_id, .. }) = request.downcast_ref() {
        group(group_id, None)
    } else if let Some(HeartbeatRequest { group_id, .. }) = request.downcast_ref() {
        group(group_id, None)
    } else if let Some(LeaveGroupRequest { group_id, .. }) = request.downcast_ref() {
        group(group_id, None)
    } else if let Some(AddOffsetsToTxnRequest { transactional_id, .. }) = request.downcast_ref() {
        transaction(transactional_id)
    } else if let Some(request) = request.downcast_ref::<AddPartitionsToTxnRequest>() {
        (
            transaction(&request.v3_and_below_transactional_id).0,
            Some(request.v3_and_below_topics[0].name.to_string()),
        )
    } else if let Some(OffsetFetchRequest { group_id, .. }) = request.downcast_ref() {
        group(group_id, None)
    } else if let Some(OffsetCommitRequest { group_id, topics, .. }) = request.downcast_ref() {
        group(group_id, Some(&topics[0].name))
    } else if let Some(TxnOffsetCommitRequest { group_id, topics, .. }) = request.downcast_ref() {
        group(group_id, Some(&topics[0].name))
    } else if let Some(InitProducerIdRequest { transactional_id: Some(id), .. }) =
        request.downcast_ref()
    {
        transaction(id)
    } else if let Some(EndTxnRequest { transactional_id, .. }) = request.downcast_ref() {
        transaction(transactional_id)
    } else {
        (Destination::Any, None)
    }
}

/// The machine's index.
pub fn choose(destination: &Destination, context: &TrialContext) -> usize {
    let Some(cluster) = context.cluster.as_ref().map(|it| it.borrow()) else { return 0 };
    let running =
        Vec::from_iter((0..cluster.nodes.len()).filter(|&it| cluster.nodes[it].broker.is_some()));
    let informant = if running.is_empty() { 0 } else { context.pick(&running) };
    let believed = cluster.nodes[informant].catalog().and_then(|catalog| match destination {
        Destination::Leader(topic, index) => {
            catalog.leader(catalog.named(topic)?, *index as u32).node
        }
        Destination::Coordinator(kind, name) => catalog.coordinator_node(*kind, name),
        Destination::Any => None,
    });
    believed.and_then(|it| cluster.index_of(it)).unwrap_or(informant)
}
