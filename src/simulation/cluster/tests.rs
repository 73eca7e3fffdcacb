//! What a cluster does in one situation after another. The trials have it meet them all at once.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{BrokerId, ProduceRequest};

use super::Cluster;
use super::harness::Harness;
use crate::base::ids::NodeId;
use crate::io::sim::Crash;
use crate::shard::simulation::seed;
use crate::simulation::broker::{Broker, new_world, tiny_limits};
use crate::simulation::client::{Client, fetch_request, produce_request, produced};
use crate::simulation::site::{ms, seconds};

#[test]
fn a_sleeping_group_has_a_new_leader_within_a_second_of_a_power_cut() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    assert_eq!(cluster.produce(leader, b"first"), Ok(0));
    cluster.pass(seconds(5));
    let lost_at = cluster.now();
    cluster.crash(leader, Crash::PowerCut);
    let successor = cluster.leader("t");
    assert_eq!(cluster.produce(successor, b"second"), Ok(1));
    assert!(cluster.now() - lost_at < seconds(1));
    assert_eq!(cluster.read(successor, "t", 0), [(0, b"first".into()), (1, b"second".into())]);
}

#[test]
fn a_follower_names_the_leader_and_an_old_epoch_is_fenced() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    let (follower, before) = (Harness::others(leader)[0], cluster.describe(leader).remove(0));
    let mut response = cluster.call(follower, &produce_request("t", 0, -1, &[vec![1]], None));
    let refusal = response.responses[0].partition_responses.remove(0);
    assert_eq!(refusal.error_code, Code::NotLeaderOrFollower.code());
    assert_eq!(
        (refusal.current_leader.leader_id, refusal.current_leader.leader_epoch),
        (before.leader_id, before.leader_epoch)
    );
    assert_eq!(response.node_endpoints[0].port, leader as i32 + 1);

    cluster.crash(leader, Crash::Kill);
    let (successor, mut fetch) = (cluster.leader("t"), fetch_request("t", 0, 0));
    fetch.topics[0].partitions[0].current_leader_epoch = before.leader_epoch;
    assert_eq!(
        cluster.call(successor, &fetch).responses[0].partitions[0].error_code,
        Code::FencedLeaderEpoch.code()
    );
}

#[test]
fn a_leader_without_a_majority_acknowledges_and_shows_nothing() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    cluster.fabric.separate(leader, Harness::others(leader));
    let client = cluster.connect(leader);
    client.send(&produce_request("t", 0, -1, &[b"in doubt".into()], None));
    cluster.pass(ms(100));
    assert_eq!(cluster.read(leader, "t", 0), []);
    assert_eq!(
        produced(&cluster.reply::<ProduceRequest>(&client)),
        Err(Code::RequestTimedOut.code())
    );

    let successor = cluster.leader("t");
    assert_eq!(cluster.produce(successor, b"kept"), Ok(0));
    cluster.fabric.cuts.clear();
    cluster.pass(seconds(10));
    assert_eq!(cluster.leader("t"), leader, "the preferred leader gets its log back");
    assert_eq!(cluster.read(leader, "t", 0), [(0, b"kept".into())]);
}

#[test]
fn min_insync_replicas_refuses_acks_all_while_too_few_are_in_sync() {
    let (mut cluster, leader) = Harness::with_topic(&[("min.insync.replicas", "3")]);
    assert_eq!(cluster.produce(leader, b"on three"), Ok(0));
    cluster.crash(Harness::others(leader)[0], Crash::Kill);
    cluster.pass(ms(200));
    assert_eq!(cluster.describe(leader)[0].isr_nodes.len(), 2);
    assert_eq!(cluster.produce(leader, b"on two"), Err(Code::NotEnoughReplicas.code()));
    cluster.start(Harness::others(leader)[0]);
    cluster.run_until(Cluster::is_whole);
    assert_eq!(cluster.produce(leader, b"on three again"), Ok(1));
}

#[test]
fn a_slow_follower_delays_no_acknowledgement_and_catches_up_from_the_log() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    let [slow, quick] = Harness::others(leader);
    cluster.nodes[slow].world.state().disk_is_busy = true;
    cluster.nodes[slow].world.state().disk.history.clear();
    for offset in 0..300 {
        let began = cluster.now();
        assert_eq!(cluster.produce(leader, &[offset as u8; 3000]), Ok(offset));
        assert!(cluster.now() - began < ms(20));
    }
    cluster.nodes[slow].world.state().disk_is_busy = false;
    cluster.crash(quick, Crash::PowerCut);
    assert_eq!(cluster.produce(leader, b"last"), Ok(300));
    assert!(
        !cluster.nodes[slow]
            .world
            .state()
            .disk
            .history
            .iter()
            .any(|(_, it)| it.extension().is_some_and(|it| it == "part")),
        "it has needed no copy"
    );
}

#[test]
fn a_leader_whose_disk_stalls_hands_over() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    cluster.nodes[leader].world.state().disk_is_busy = true;
    let began = cluster.now();
    assert_eq!(cluster.produce(leader, b"with the followers"), Err(Code::RequestTimedOut.code()));
    let successor = cluster.leader("t");
    assert_ne!(successor, leader);
    assert_eq!(cluster.produce(successor, b"next"), Ok(1));
    assert!(cluster.now() - began < seconds(1));
}

#[test]
fn a_leader_that_is_stopped_hands_over_at_once_and_leaves_no_batch_in_doubt() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    let client = cluster.connect(leader);
    (0..5).for_each(|_| client.send(&produce_request("t", 0, -1, &[vec![1]], None)));
    cluster.run_until(|_| client.has_reply());
    let began = cluster.now();
    cluster.nodes[leader].broker.as_ref().unwrap().request_stop();
    let results = [(); 5].map(|()| produced(&cluster.reply::<ProduceRequest>(&client)));
    assert!(
        results.iter().flat_map(|it| it.err()).all(|it| it == Code::NotLeaderOrFollower.code())
    );
    cluster.run_until(|it| it.nodes[leader].broker.as_ref().unwrap().has_ended());
    let successor = cluster.leader("t");
    assert_eq!(cluster.produce(successor, b"next"), Ok(results.iter().flatten().count() as i64));
    assert!(cluster.now() - began < ms(100));
}

#[test]
fn idle_topics_add_nothing_to_the_work_of_a_node() {
    let mut cluster = Harness::new(3);
    let turns_in_ten_seconds = |cluster: &mut Harness| {
        let turns = |it: &Cluster| it.nodes[0].broker.as_ref().unwrap().turns[0];
        cluster.pass(seconds(40));
        let before = turns(cluster);
        cluster.pass(seconds(10));
        turns(cluster) - before
    };
    let without = turns_in_ten_seconds(&mut cluster);
    (0..20).for_each(|topic| cluster.create(&topic.to_string(), 1, &[]));
    assert!(turns_in_ten_seconds(&mut cluster) < without + without / 10);
}

#[test]
fn replicas_are_spread_over_racks_and_leaders_over_nodes() {
    let mut cluster = Cluster::new(1, 5);
    cluster
        .nodes
        .iter_mut()
        .zip(["a", "a", "b", "b", "c"])
        .for_each(|(node, rack)| node.rack = Some(rack.into()));
    let mut cluster = Harness(cluster).started();
    cluster.create("t", 10, &[("partition.groups", "10")]);
    let mut led = BTreeMap::<_, usize>::new();
    for partition in cluster.describe(0) {
        let rack =
            |id: &BrokerId| &cluster.nodes[cluster.index_of(NodeId(id.0 as u16)).unwrap()].rack;
        assert_eq!(BTreeSet::from_iter(partition.replica_nodes.iter().map(rack)).len(), 3);
        *led.entry(partition.leader_id).or_default() += 1;
    }
    assert_eq!(Vec::from_iter(led.into_values()), [2; 5]);
}

#[test]
fn the_records_of_a_single_node_outlive_it_once_it_has_founded_a_cluster() {
    let world = crate::simulation::broker::new_world(1);
    let (mut broker, client) =
        (Broker::start(&world, 2, tiny_limits()).unwrap(), Client::connect(&world));
    assert_eq!(client.create(&mut broker, "t", 1, &[("segment.bytes", "16384")]), Some(0));
    let records = Vec::from_iter(
        (0..40)
            .map(|it| vec![it; 2000])
            .map(|it| (client.produce(&mut broker, "t", &it).unwrap(), it)),
    );
    drop(broker);
    world.crash(Crash::PowerCut);

    let mut cluster = Cluster::new(1, 3);
    cluster.nodes[0].world = world;
    cluster.nodes[0].found();
    let mut cluster = Harness(cluster).started();
    cluster.crash(0, Crash::PowerCut);
    let leader = cluster.leader("t");
    assert_eq!(cluster.produce(leader, b"next"), Ok(40));
    assert_eq!(cluster.read(leader, "t", 0)[..40], records);
}

#[test]
fn a_directory_from_before_the_last_start_is_expelled() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    let node = Harness::others(leader)[0];
    let backup = cluster.nodes[node].world.state().disk.snapshot();
    cluster.crash(node, Crash::Kill);
    cluster.start(node);
    cluster.pass(seconds(3));
    assert_eq!(cluster.produce(leader, b"after the backup"), Ok(0));

    cluster.crash(node, Crash::PowerCut);
    cluster.nodes[node].world.state().disk = backup;
    cluster.start(node);
    cluster.run_until(|it| it.nodes[node].broker.as_ref().unwrap().has_ended());
    assert!(
        cluster.nodes[node].broker.as_ref().unwrap().expulsion().unwrap().contains("an old copy")
    );
    assert_eq!(cluster.produce(leader, b"unharmed"), Ok(1));
}

#[test]
fn founding_skips_the_offsets_of_an_async_topic_only_after_a_crash() {
    for (is_clean, next_offset) in [(true, 1), (false, 1 + (1 << 20))] {
        let mut cluster = Harness(Cluster::new(seed(), 1));
        let world = new_world(seed());
        let (mut broker, client) =
            (Broker::start(&world, 1, tiny_limits()).unwrap(), Client::connect(&world));
        assert_eq!(client.create(&mut broker, "t", 1, &[("flush.mode", "async")]), Some(0));
        assert_eq!(client.produce(&mut broker, "t", b"before"), Ok(0));
        assert!(if is_clean { broker.stop() } else { broker.idle(seconds(2)) });
        world.crash(Crash::Kill);
        cluster.nodes[0].world = world;
        cluster.nodes[0].found();
        assert_eq!(cluster.started().produce(0, b"after"), Ok(next_offset));
    }
}
