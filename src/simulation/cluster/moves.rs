//! A cluster that grows and shrinks, and partitions that are moved.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{BrokerId, ListPartitionReassignmentsRequest};

use super::{Cluster, Harness};
use crate::base::ids::NodeId;
use crate::base::limits::Limits;
use crate::format::cluster::Duty;
use crate::io::sim::Crash;
use crate::meta::Operation;
use crate::shard::simulation::at_every_step;
use crate::shard::simulation::seed;
use crate::simulation::broker::{layout, tiny_limits};
use crate::simulation::client::{create_request, move_request, produce_request, produced};
use crate::simulation::site::{ms, seconds};

const PARTITIONS: i32 = 10;

/// The first `running` of so many machines, with a topic of a log and a record for each partition.
pub fn with_wide_topic(cluster: Cluster, running: usize) -> Harness {
    let mut cluster = Harness(cluster);
    (0..running).for_each(|node| cluster.start(node));
    cluster.pass(seconds(2));
    let settings = [("partition.groups", PARTITIONS.to_string())];
    assert_eq!(cluster.call(0, &create_request("t", PARTITIONS, settings)).topics[0].error_code, 0);
    cluster.pass(seconds(1));
    for (partition, leader) in (0..).zip(leaders(&mut cluster)) {
        let request = produce_request("t", partition, -1, &[vec![partition as u8]], None);
        assert_eq!(produced(&cluster.call(leader, &request)), Ok(0));
    }
    cluster
}

fn informant(cluster: &Harness) -> usize {
    cluster.nodes.iter().position(|it| it.broker.is_some()).unwrap()
}

fn leaders(cluster: &mut Harness) -> Vec<usize> {
    let partitions = cluster.describe(informant(cluster));
    partitions.iter().map(|it| cluster.index_of(NodeId(it.leader_id.0 as u16)).unwrap()).collect()
}

pub fn assert_has_all_records(cluster: &mut Harness) {
    for (partition, leader) in (0..).zip(leaders(cluster)) {
        assert_eq!(cluster.read(leader, "t", partition), [(0, vec![partition as u8])]);
    }
}

/// For each machine, how many of the topic's logs it has on its disk.
pub fn directories(cluster: &Harness) -> Vec<usize> {
    let logs =
        &cluster.nodes[informant(cluster)].catalog().unwrap().named("t").unwrap().stored.logs;
    let count = |files: Vec<PathBuf>| {
        logs.iter().filter(|&&log| files.iter().any(|it| it.starts_with(layout().log(log)))).count()
    };
    cluster.nodes.iter().map(|it| count(it.world.state().disk.files())).collect()
}

fn drain(node: u16, removes: bool) -> Option<Operation> {
    Some(Operation::Drain { node: NodeId(node), removes, allows_fewer: false })
}

fn reassign(
    cluster: &mut Harness,
    partitions: Range<i32>,
    brokers: Option<&[i32]>,
) -> Result<(), (Code, String)> {
    let result = cluster
        .call(0, &move_request("t", partitions, brokers))
        .responses
        .remove(0)
        .partitions
        .remove(0);
    Code::try_from_code(result.error_code)
        .map_or(Ok(()), |code| Err((code, result.error_message.unwrap().to_string())))
}

fn replicas(cluster: &mut Harness) -> Vec<i32> {
    cluster.describe(0)[0].replica_nodes.iter().map(|it| it.0).collect()
}

#[test]
fn nodes_that_join_take_their_share_of_replicas_and_leaders() {
    let mut cluster = with_wide_topic(Cluster::new(seed(), 5), 1);
    (1..5).for_each(|node| cluster.start(node));
    cluster.come_to_rest();
    assert_eq!(directories(&cluster), [6; 5]);
    let leaders = leaders(&mut cluster);
    assert!(
        (0..5).all(|node| (1..=3).contains(&leaders.iter().filter(|&&it| it == node).count())),
        "{leaders:?}"
    );
    assert_has_all_records(&mut cluster);
}

#[test]
fn replicas_spread_to_the_racks_that_join() {
    let mut cluster = Cluster::new(seed(), 5);
    cluster
        .nodes
        .iter_mut()
        .zip(["a", "a", "a", "b", "c"])
        .for_each(|(node, rack)| node.rack = Some(rack.into()));
    let mut cluster = with_wide_topic(cluster, 3);
    (3..5).for_each(|node| cluster.start(node));
    cluster.come_to_rest();
    let found = directories(&cluster);
    assert!(
        found[3..] == [10, 10] && found[..3].iter().all(|it| (3..=4).contains(it)),
        "{found:?}"
    );
}

#[test]
fn a_node_that_is_short_of_space_is_given_nothing_until_it_has_room() {
    let mut cluster = with_wide_topic(Cluster::new(seed(), 5), 3);
    cluster.start(3);
    cluster.come_to_rest();
    cluster.operate(drain(4, false), false).unwrap();
    cluster.come_to_rest();
    cluster.crash(3, Crash::Kill);
    let limits = Limits { disk_reserve_bytes: 10 << 20, ..tiny_limits() };
    cluster.nodes[3].world.state().disk.capacity_bytes = Some(19 << 20);
    cluster.nodes[3].start(1, limits).unwrap();
    cluster.pass(seconds(12));
    let (overview, planned) = cluster.operate(Some(Operation::Undrain(NodeId(4))), false).unwrap();
    assert!(overview.nodes[&NodeId(4)].is_short_of_space && planned.count == 0);

    cluster.nodes[3].world.state().disk.capacity_bytes = None;
    cluster.pass(seconds(12));
    cluster.come_to_rest();
    assert!(directories(&cluster)[3] >= 7);
}

#[test]
fn the_founder_is_drained_and_removed_and_may_not_come_back() {
    let mut cluster = with_wide_topic(Cluster::new(seed(), 4), 4);
    let before = directories(&cluster);
    let (overview, planned) = cluster.operate(drain(1, true), true).unwrap();
    let leaving = planned.moves.iter().filter(|it| it.from.contains(&NodeId(1))).count();
    assert_eq!((overview.nodes[&NodeId(1)].duty, leaving), (Duty::Active, before[0]));
    assert!(planned.moves.iter().all(|it| !it.to.contains(&NodeId(1))));
    cluster.come_to_rest();
    assert_eq!(directories(&cluster), before);

    cluster.operate(drain(1, false), false).unwrap();
    cluster.come_to_rest();
    assert_eq!(directories(&cluster), [0, 10, 10, 10]);
    cluster.operate(drain(1, true), false).unwrap();
    for _ in 0..2 {
        cluster.run_until(|it| it.nodes[0].broker.as_ref().unwrap().has_ended());
        assert!(
            cluster.nodes[0]
                .broker
                .as_ref()
                .unwrap()
                .expulsion()
                .unwrap()
                .contains("has been removed")
        );
        cluster.crash(0, Crash::Kill);
        cluster.start(0);
    }
    cluster.crash(0, Crash::Kill);

    cluster.crash(1, Crash::PowerCut);
    cluster.pass(seconds(2));
    assert_has_all_records(&mut cluster);
    assert_eq!(cluster.call(2, &create_request("u", 1, [])).topics[0].error_code, 0);
}

#[test]
fn a_drain_that_would_leave_two_nodes_is_refused_before_there_are_topics() {
    assert!(Harness::new(3).operate(drain(3, false), false).unwrap_err().contains("only 2 nodes"));
}

#[test]
fn a_drain_that_would_cost_a_copy_or_a_majority_is_refused() {
    let mut cluster = with_wide_topic(Cluster::new(seed(), 3), 3);
    let refusal = |cluster: &mut Harness, operation| cluster.operate(operation, false).unwrap_err();
    assert!(refusal(&mut cluster, drain(9, false)).contains("no node 9"));
    assert!(refusal(&mut cluster, drain(3, false)).contains("topic t has 3 replicas"));
    let shrink =
        |node| Some(Operation::Drain { node: NodeId(node), removes: true, allows_fewer: true });
    assert_eq!(reassign(&mut cluster, 0..1, Some(&[3])), Ok(()));
    cluster.come_to_rest();
    cluster.crash(2, Crash::Kill);
    cluster.pass(seconds(1));
    assert!(refusal(&mut cluster, shrink(2)).contains("no majority"));
    assert!(
        refusal(&mut cluster, shrink(3))
            .contains("most replicas of a partition of topic t are down")
    );

    cluster.start(2);
    cluster.pass(seconds(2));
    cluster.operate(shrink(3), false).unwrap();
    cluster.run_until(|it| it.nodes[2].broker.as_ref().unwrap().has_ended());
    cluster.crash(2, Crash::Kill);
    assert_eq!(directories(&cluster)[2], 0);
    cluster.pass(seconds(1));
    assert_has_all_records(&mut cluster);
}

#[test]
fn a_reassignment_is_listed_until_it_is_done_and_can_be_called_off() {
    let mut cluster = Harness::new(4);
    cluster.create("t", 2, &[("partition.groups", "1")]);
    let (code, message) = reassign(&mut cluster, 0..1, Some(&[4])).unwrap_err();
    assert!(code == Code::InvalidReplicaAssignment && message.contains("share a log"), "{message}");
    assert_eq!(reassign(&mut cluster, 0..2, None).unwrap_err().0, Code::NoReassignmentInProgress);
    assert_eq!(reassign(&mut cluster, 0..2, Some(&[1, 2, 3])), Ok(()));
    cluster.come_to_rest();
    assert_eq!(cluster.produce(0, b"first"), Ok(0));

    cluster.crash(3, Crash::Kill);
    assert_eq!(reassign(&mut cluster, 0..2, Some(&[4, 2])), Ok(()));
    cluster.pass(seconds(2));
    let listed =
        cluster.call(1, &ListPartitionReassignmentsRequest::default()).topics.remove(0).partitions;
    let lists = [&listed[1].replicas, &listed[1].adding_replicas, &listed[1].removing_replicas];
    assert_eq!(
        lists.map(|it| Vec::from_iter(it.iter().map(|it: &BrokerId| it.0))),
        [vec![4, 2, 1, 3], vec![4], vec![1, 3]]
    );
    assert_eq!(reassign(&mut cluster, 0..2, None), Ok(()));
    cluster.come_to_rest();
    assert_eq!(replicas(&mut cluster), [1, 2, 3]);

    cluster.start(3);
    assert_eq!(reassign(&mut cluster, 0..2, Some(&[4])), Ok(()));
    cluster.come_to_rest();
    assert_eq!(directories(&cluster), [0, 0, 0, 1]);
    assert_eq!(cluster.read(3, "t", 0), [(0, b"first".into())]);
    assert_eq!(cluster.call(1, &ListPartitionReassignmentsRequest::default()).topics, []);
}

#[test]
fn calling_a_move_off_keeps_three_replicas_although_a_former_node_was_replaced() {
    let mut cluster = Harness::new(5);
    cluster.create("t", 1, &[]);
    assert_eq!(reassign(&mut cluster, 0..1, Some(&[1, 2, 3])), Ok(()));
    cluster.come_to_rest();
    let [replaced, target] = [3, 4].map(|it| cluster.index_of(NodeId(it)).unwrap());
    cluster.crash(target, Crash::Kill);
    assert_eq!(reassign(&mut cluster, 0..1, Some(&[4, 2, 3])), Ok(()));
    cluster.crash(replaced, Crash::PowerCut);
    cluster.nodes[replaced].wipe();
    cluster.pass(seconds(1));
    cluster.start(replaced);
    cluster.run_until(|it| {
        it.nodes[0].catalog().unwrap().named("t").unwrap().replicas(0).contains(&NodeId(6))
    });

    assert_eq!(reassign(&mut cluster, 0..1, None), Ok(()));
    cluster.come_to_rest();
    assert_eq!(replicas(&mut cluster), [1, 2, 6]);
}

#[test]
fn a_draining_node_keeps_its_replica_while_a_successor_has_yet_to_register() {
    let mut cluster = Harness::new(4);
    cluster.create("t", 1, &[]);
    assert_eq!(reassign(&mut cluster, 0..1, Some(&[1, 2, 3])), Ok(()));
    cluster.come_to_rest();
    let replaced = cluster.index_of(NodeId(4)).unwrap();
    cluster.operate(drain(1, false), false).unwrap();
    cluster.crash(replaced, Crash::PowerCut);
    cluster.nodes[replaced].wipe();
    cluster.pass(seconds(5));
    while !cluster.join(replaced) {
        cluster.pass(ms(50));
    }

    cluster.pass(seconds(5));
    assert!(replicas(&mut cluster).contains(&1));
    cluster.start(replaced);
    cluster.run_until(|it| {
        !it.nodes[0].catalog().unwrap().named("t").unwrap().replicas(0).contains(&NodeId(1))
    });
    cluster.come_to_rest();
    assert_eq!(BTreeSet::from_iter(replicas(&mut cluster)), [2, 3, 5].into());
}

#[test]
fn a_successor_that_has_yet_to_register_is_not_removed_while_its_place_is_needed() {
    for nodes in [&[1, 2, 3][..], &[1, 2, 3, 4]] {
        let mut cluster = Harness::new(nodes.len());
        cluster.create("t", 1, &[]);
        assert_eq!(reassign(&mut cluster, 0..1, Some(nodes)), Ok(()));
        cluster.come_to_rest();
        let replaced = cluster.index_of(NodeId(3)).unwrap();
        cluster.crash(replaced, Crash::PowerCut);
        cluster.nodes[replaced].wipe();
        cluster.pass(seconds(5));
        while !cluster.join(replaced) {
            cluster.pass(ms(50));
        }
        let refusal = cluster.operate(drain(nodes.len() as u16 + 1, true), false).unwrap_err();
        assert!(format!("{refusal:?}").contains("nodes would be left"), "{refusal:?}");
        cluster.start(replaced);
        cluster.come_to_rest();
        assert_eq!(replicas(&mut cluster).len(), nodes.len());
    }
}

#[test]
fn a_replica_that_comes_back_at_once_survives_a_power_cut_at_any_moment() {
    for delay in 0..12 {
        let (mut cluster, _) = Harness::with_topic(&[]);
        assert_eq!(reassign(&mut cluster, 0..1, Some(&[1, 2, 3])), Ok(()));
        cluster.come_to_rest();
        (0..5).for_each(|it| assert_eq!(cluster.produce(0, b"old"), Ok(it)));
        assert_eq!(reassign(&mut cluster, 0..1, Some(&[1, 2])), Ok(()));
        cluster.run_until(|it| {
            it.nodes[2].catalog().unwrap().named("t").unwrap().replicas(0).len() == 2
        });
        assert_eq!(reassign(&mut cluster, 0..1, Some(&[3, 1, 2])), Ok(()));
        cluster.pass(ms(delay * delay));
        cluster.crash(2, Crash::PowerCut);
        cluster.start(2);
        assert!(cluster.nodes[2].broker.as_ref().unwrap().findings.is_empty());
        cluster.come_to_rest();
        assert_eq!(
            BTreeSet::from_iter(cluster.read(2, "t", 0).into_iter().map(|it| it.0)).len(),
            5
        );
    }
}

#[test]
fn a_node_that_a_replica_has_left_starts_after_a_power_cut_at_any_step_of_a_start() {
    at_every_step(|step| {
        let (mut cluster, _) = Harness::with_topic(&[]);
        assert_eq!(reassign(&mut cluster, 0..1, Some(&[1, 2])), Ok(()));
        cluster.run_until(|it| {
            it.nodes[2].catalog().unwrap().named("t").unwrap().replicas(0).len() == 2
        });
        cluster.crash(2, Crash::Kill);
        let world = cluster.nodes[2].world.clone();
        let stop_at = world.state().disk_steps + 3 * step;
        world.state().stop_at = Some(stop_at);
        let was_interrupted = cluster.nodes[2].start(1, tiny_limits()).is_err();
        cluster.crash(2, Crash::PowerCut);
        let findings =
            &cluster.nodes[2].start(1, tiny_limits()).map_err(|it| it.to_string())?.findings;
        assert_eq!(*findings, []);
        Ok(was_interrupted)
    })
    .unwrap();
}

#[test]
fn a_move_to_nodes_that_are_no_majority_waits_and_the_partition_goes_on() {
    let (mut cluster, _) = Harness::with_topic(&[]);
    cluster.crash(1, Crash::Kill);
    cluster.pass(seconds(2));
    assert_eq!(reassign(&mut cluster, 0..1, Some(&[1, 2])), Ok(()));
    cluster.pass(seconds(5));
    let leader = cluster.leader("t");
    assert_eq!(cluster.produce(leader, b"meanwhile"), Ok(0));
    cluster.start(1);
    cluster.come_to_rest();
    assert_eq!(directories(&cluster), [1, 1, 0]);
}

#[test]
fn a_drain_is_refused_while_no_node_can_take_the_replicas() {
    let mut cluster = with_wide_topic(Cluster::new(seed(), 4), 4);
    cluster.crash(3, Crash::Kill);
    cluster.pass(seconds(1));
    assert!(
        cluster.operate(drain(3, false), false).unwrap_err().contains("down or short of space")
    );
}
