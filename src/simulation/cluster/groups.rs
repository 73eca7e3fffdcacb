//! A group's members go on with its next coordinator as if nothing had happened.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, EndTxnRequest, FindCoordinatorRequest, GroupId,
    HeartbeatRequest, JoinGroupRequest, SyncGroupRequest, TransactionalId,
};

use super::traps::{coordinator, first_of};
use super::{Cluster, Harness};
use crate::io::sim::Crash;
use crate::simulation::client::name;
use crate::simulation::site::{ms, seconds};

/// With the machine that coordinates the group "g".
fn with_coordinator() -> (Harness, usize) {
    let (mut cluster, _) = Harness::with_topic(&[]);
    cluster.call(0, &FindCoordinatorRequest::default());
    cluster.pass(seconds(1));
    cluster.run_until(Cluster::is_whole);
    let node = first_of(&mut cluster, &[0, 1, 2], coordinator);
    (cluster, node)
}

/// Most of a session has passed when the coordinator dies, and most of another before the member finds the next.
fn fail_over(cluster: &mut Harness, old: usize) -> usize {
    cluster.pass(seconds(4));
    cluster.crash(old, Crash::PowerCut);
    let new = first_of(cluster, &Harness::others(old), coordinator);
    cluster.pass(seconds(4));
    new
}

#[test]
fn a_classic_member_keeps_its_generation() {
    let (mut cluster, old) = with_coordinator();
    let join = JoinGroupRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_session_timeout_ms(6_000)
        .with_rebalance_timeout_ms(6_000)
        .with_protocol_type("any".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("any".into())]);
    let id = cluster.call(old, &join).member_id;
    let generation = cluster.call(old, &join.with_member_id(id.clone())).generation_id;
    let own = SyncGroupRequestAssignment::default()
        .with_member_id(id.clone())
        .with_assignment(vec![7].into());
    let sync = SyncGroupRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_member_id(id.clone())
        .with_generation_id(generation);
    assert_eq!(cluster.call(old, &sync.clone().with_assignments(vec![own])).error_code, 0);

    let new = fail_over(&mut cluster, old);
    let beat = HeartbeatRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_member_id(id)
        .with_generation_id(generation);
    assert_eq!(cluster.call(new, &beat).error_code, 0);
    assert_eq!(cluster.call(new, &sync).assignment[..], [7]);
}

#[test]
fn a_member_of_a_consumer_group_keeps_its_epoch_and_its_partitions() {
    let (mut cluster, old) = with_coordinator();
    let mut beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_member_id("m".into())
        .with_rebalance_timeout_ms(5_000)
        .with_subscribed_topic_names(Some(vec![name("t")]))
        .with_topic_partitions(Some(Vec::new()));
    let assignment = loop {
        let response = cluster.call(old, &beat);
        assert_eq!(response.error_code, 0);
        beat.member_epoch = response.member_epoch;
        match response.assignment.filter(|it| !it.topic_partitions.is_empty()) {
            Some(assignment) => break assignment,
            None => cluster.pass(ms(500)),
        }
    };

    let new = fail_over(&mut cluster, old);
    let response = cluster.call(new, &beat);
    assert_eq!((response.error_code, response.member_epoch), (0, beat.member_epoch));
    assert_eq!(response.assignment, Some(assignment));
}

#[test]
fn any_other_node_says_that_it_is_not_the_coordinator() {
    let (mut cluster, own) = with_coordinator();
    let beat = HeartbeatRequest::default().with_group_id(GroupId("g".into()));
    for node in Harness::others(own) {
        assert_eq!(cluster.call(node, &beat).error_code, Code::NotCoordinator.code());
    }
    cluster.call(0, &FindCoordinatorRequest::default().with_key_type(1));
    cluster.pass(seconds(1));
    let end = EndTxnRequest::default().with_transactional_id(TransactionalId("x".into()));
    let mut codes = [0, 1, 2].map(|node| cluster.call(node, &end).error_code);
    codes.sort_unstable();
    assert_eq!(
        codes,
        [Code::NotCoordinator, Code::NotCoordinator, Code::InvalidProducerIdMapping]
            .map(|it| it.code())
    );
}
