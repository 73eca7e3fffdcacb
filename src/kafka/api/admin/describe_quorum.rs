//! DescribeQuorum, v0 to v2: the metadata group, as its leader sees it. Offsets count its entries.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    BrokerId, DescribeQuorumRequest, DescribeQuorumResponse, TopicName,
};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::Operation;
use crate::base::ids::{LeaderEpoch, NodeId};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, Task, TaskHandle};
use crate::replica::{MemberProgress, Quorum};

/// Kafka's name for the metadata's log, which has one partition.
const TOPIC: &str = "__cluster_metadata";

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeQuorumRequest { topics, .. } = request.decode(&guard::DESCRIBE_QUORUM, kafka)?;
    let is_named = matches!(&topics[..], [topic] if topic.topic_name.as_str() == TOPIC
        && topic.partitions.iter().map(|it| it.partition_index).eq([0]));
    let asked = authorize::require_on_cluster(context, Operation::Describe).and_then(|()| {
        let message = format!("only partition 0 of {TOPIC} has a quorum to describe");
        is_named
            .then(|| ask(context))
            .ok_or_else(|| Refusal::new(Code::UnknownTopicOrPartition, message))
    });
    let version = request.version;
    Ok(Pending::after_tasks(version, move |outcomes, context| {
        let response = DescribeQuorumResponse::default();
        let quorum = match asked {
            Ok(Some(handle)) => outcomes.take(handle).0.flatten(),
            Ok(None) => context.catalog.cluster.is_none().then(alone),
            Err(refusal) => {
                let (code, message) = Refusal::of(&Err::<(), _>(refusal));
                return response.with_error_code(code).with_error_message(message);
            }
        };
        let topic = TopicData::default()
            .with_topic_name(TopicName(TOPIC.into()))
            .with_partitions(vec![describe(quorum, context.now.unix_ms)]);
        let nodes =
            context.catalog.cluster.iter().filter(|_| version >= 2).flat_map(|it| it.members());
        let nodes = nodes.map(|it| {
            let (host, port) = it.address.clone();
            let listener =
                Listener::default().with_name("PEER".into()).with_host(host.into()).with_port(port);
            Node::default().with_node_id(BrokerId(it.id.0.into())).with_listeners(vec![listener])
        });
        response.with_error_message(None).with_topics(vec![topic]).with_nodes(nodes.collect())
    }))
}

fn ask(context: &mut Context) -> Option<TaskHandle<Remote<Option<Quorum>>>> {
    let leader = context.catalog.cluster.as_ref()?.metadata_leader().node?;
    Some(context.tasks.push(Task::remote(FIRST_SHARD, leader, &RemoteTask::Quorum)))
}

/// A single node keeps its metadata in a file, so it has no entries.
fn alone() -> Quorum {
    let own = MemberProgress { node: NodeId::FIRST, is_voter: true, is_in_sync: true, stored: 0 };
    Quorum { leader: own.node, epoch: LeaderEpoch(0), committed: 0, members: vec![own] }
}

fn describe(quorum: Option<Quorum>, now_ms: i64) -> PartitionData {
    let partition = PartitionData::default().with_error_message(None);
    let Some(Quorum { leader, epoch, committed, members }) = quorum else {
        return partition
            .with_error_code(Code::NotLeaderOrFollower.code())
            .with_error_message(Some("the metadata has no leader that this node reaches".into()))
            .with_leader_id(BrokerId(-1));
    };
    let state = |it: &MemberProgress| {
        let unix_ms = if it.is_in_sync { now_ms } else { -1 };
        ReplicaState::default()
            .with_replica_id(BrokerId(it.node.0.into()))
            .with_log_end_offset(it.stored as i64)
            .with_last_fetch_timestamp(unix_ms)
            .with_last_caught_up_timestamp(unix_ms)
    };
    partition
        .with_leader_id(BrokerId(leader.0.into()))
        .with_leader_epoch(epoch.0 as i32)
        .with_high_watermark(committed as i64)
        .with_current_voters(members.iter().filter(|it| it.is_voter).map(state).collect())
        .with_observers(members.iter().filter(|it| !it.is_voter).map(state).collect())
}
