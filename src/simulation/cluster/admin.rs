//! The requests of Kafka's tools that are about several brokers.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, DescribeProducersRequest, DescribeQuorumRequest,
    ElectLeadersRequest, describe_quorum_request,
};

use super::{Cluster, Harness};
use crate::base::ids::NodeId;
use crate::format::batch::Sequence;
use crate::io::sim::Crash;
use crate::simulation::client::{create_request, name, produce_request, produced};
use crate::simulation::site::{ms, seconds};

fn elect(cluster: &mut Harness, node: usize, election_type: i8) -> Option<Code> {
    let named = TopicPartitions::default().with_topic(name("t")).with_partitions(vec![0]);
    let request = ElectLeadersRequest::default()
        .with_election_type(election_type)
        .with_topic_partitions(Some(vec![named]));
    Code::try_from_code(
        cluster.call(node, &request).replica_election_results[0].partition_result[0].error_code,
    )
}

#[test]
fn an_election_gives_a_log_back_to_its_preferred_replica_once_that_is_in_sync() {
    let (mut cluster, preferred) = Harness::with_topic(&[]);
    assert_eq!(elect(&mut cluster, preferred, 0), Some(Code::ElectionNotNeeded));
    cluster.crash(preferred, Crash::Kill);
    let leader = cluster.leader("t");
    let third = 3 - preferred - leader;
    cluster.pass(ms(100));
    assert_eq!(elect(&mut cluster, third, 0), Some(Code::PreferredLeaderNotAvailable));
    assert_eq!(elect(&mut cluster, third, 1), Some(Code::ElectionNotNeeded));
    assert_eq!(elect(&mut cluster, third, 2), Some(Code::InvalidRequest));

    cluster.start(preferred);
    cluster.run_until(Cluster::is_whole);
    assert_eq!(cluster.leader("t"), leader);
    assert_eq!(elect(&mut cluster, third, 0), None);
    assert_eq!(cluster.produce(preferred, b"led again"), Ok(0));
}

#[test]
fn every_node_describes_the_quorum_as_its_leader_sees_it() {
    let mut cluster = Harness::new(4);
    cluster.pass(seconds(2));
    cluster.crash(2, Crash::Kill);
    let topic = create_request("t", 1, []);
    assert_eq!(cluster.call(0, &topic).topics[0].error_code, 0);
    let topic = describe_quorum_request::TopicData::default()
        .with_topic_name(name("__cluster_metadata"))
        .with_partitions(vec![Default::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
    cluster.pass(seconds(1));
    for node in [0, 1, 3] {
        let response = cluster.call(node, &request);
        let quorum = &response.topics[0].partitions[0];
        let states = quorum.current_voters.iter().chain(&quorum.observers);
        let states = states.map(|it| {
            (
                it.replica_id.0,
                it.log_end_offset == quorum.high_watermark,
                it.last_caught_up_timestamp > 0,
            )
        });
        assert_eq!(Vec::from_iter(states), [1, 2, 3, 4].map(|id| (id, id != 3, id != 3)));
        assert_eq!((quorum.leader_id.0, quorum.observers.len(), response.nodes.len()), (1, 1, 4));
    }
}

#[test]
fn every_replica_describes_its_producers() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    let sequence = Sequence { producer_id: 1 << 50, producer_epoch: 0, base_sequence: 0 };
    assert_eq!(
        produced(
            &cluster
                .call(leader, &produce_request("t", 0, -1, &[vec![1], vec![2]], Some(sequence)))
        ),
        Ok(0)
    );
    cluster.pass(seconds(1));
    let topic = TopicRequest::default().with_name(name("t")).with_partition_indexes(vec![0]);
    for node in 0..3 {
        let response = cluster
            .call(node, &DescribeProducersRequest::default().with_topics(vec![topic.clone()]));
        let producer = &response.topics[0].partitions[0].active_producers[0];
        assert_eq!((producer.producer_id.0, producer.last_sequence), (1 << 50, 1));
    }
}

#[test]
fn partitions_go_to_the_brokers_that_a_client_names() {
    let mut cluster = Harness::new(3);
    let brokers = |ids: &[i32]| Vec::from_iter(ids.iter().map(|&it| BrokerId(it)));
    let mut create = |lists: &[&[i32]]| {
        let mut request = create_request("t", -1, []);
        let assignment = |(ids, index): (&&[i32], _)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers(ids))
        };
        request.topics[0].assignments = lists.iter().zip(0..).map(assignment).collect();
        Code::try_from_code(cluster.call(0, &request).topics[0].error_code)
    };
    for bad in [&[&[1, 4][..]][..], &[&[1, 1]], &[&[]], &[&[1, 2], &[3]], &[&[-1]], &[&[65537]]] {
        assert_eq!(create(bad), Some(Code::InvalidReplicaAssignment), "{bad:?}");
    }
    assert_eq!(create(&[&[3, 1], &[2, 3], &[3, 1]]), None);
    let added = [[2, 3], [1, 2]]
        .map(|it| CreatePartitionsAssignment::default().with_broker_ids(brokers(&it)));
    let topic = CreatePartitionsTopic::default()
        .with_name(name("t"))
        .with_count(5)
        .with_assignments(Some(added.into()));
    assert_eq!(
        cluster.call(1, &CreatePartitionsRequest::default().with_topics(vec![topic])).results[0]
            .error_code,
        0
    );

    cluster.pass(seconds(1));
    let found = cluster.describe(2).into_iter().map(|it| (it.leader_id.0, it.isr_nodes));
    assert_eq!(
        Vec::from_iter(found),
        [[3, 1], [2, 3], [3, 1], [2, 3], [1, 2]].map(|it| (it[0], brokers(&it)))
    );
    assert_eq!(cluster.nodes[0].catalog().unwrap().named("t").unwrap().stored.logs.len(), 3);
}

#[test]
fn a_topic_has_a_leader_from_the_moment_that_it_is_created() {
    let mut cluster = Harness::new(3);
    assert_eq!(cluster.call(0, &create_request("t", 1, [])).topics[0].error_code, 0);
    let first = cluster.describe(0).remove(0);
    assert!(first.error_code == 0 && first.leader_epoch > 0);
    let leader = cluster.index_of(NodeId(first.leader_id.0 as u16)).unwrap();
    assert_eq!(cluster.produce(leader, b"at once"), Ok(0));
}
