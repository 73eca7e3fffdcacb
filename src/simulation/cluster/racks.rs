//! Consumers that read from a follower in their own rack.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};

use super::{Cluster, Harness, RACKS};
use crate::base::ids::NodeId;
use crate::shard::simulation::seed;
use crate::simulation::client::{fetch_request, fetched, produce_request, seek_request};
use crate::simulation::site::{ms, seconds};

/// With the leader of "t", which has one record, and a follower.
fn in_racks() -> (Harness, usize, usize) {
    let mut cluster = Cluster::new(seed(), 3);
    cluster.spread_over_racks();
    let mut cluster = Harness(cluster).started();
    cluster.create("t", 1, &[]);
    let leader = cluster.leader("t");
    assert_eq!(cluster.produce(leader, b"first"), Ok(0));
    (cluster, leader, Harness::others(leader)[0])
}

fn fetch_in(rack: &'static str, offset: i64) -> FetchRequest {
    fetch_request("t", 0, offset)
        .with_rack_id(rack.into())
        .with_min_bytes(1)
        .with_max_wait_ms(10_000)
}

/// The machine that the leader sends a consumer to, and the records that it gives.
fn ask_leader(cluster: &mut Harness, leader: usize, rack: &'static str) -> (Option<usize>, usize) {
    let response = cluster.call(leader, &fetch_in(rack, 0));
    let preferred = response.responses[0].partitions[0].preferred_read_replica.0;
    (
        u16::try_from(preferred).ok().and_then(|it| cluster.index_of(NodeId(it))),
        fetched(&response, 0).records.len(),
    )
}

#[test]
fn the_leader_names_the_follower_in_the_rack_and_that_gets_each_commit_at_once() {
    let (mut cluster, leader, follower) = in_racks();
    assert_eq!(ask_leader(&mut cluster, leader, RACKS[follower]), (Some(follower), 0));
    assert_eq!(ask_leader(&mut cluster, leader, RACKS[leader]), (None, 1));
    assert_eq!(ask_leader(&mut cluster, leader, "elsewhere"), (None, 1));
    assert_eq!(
        fetched(&cluster.call(follower, &fetch_in("", 0)), 0).error,
        Code::NotLeaderOrFollower.code()
    );

    let consumer = cluster.connect(follower);
    for offset in 1..10 {
        consumer.send(&fetch_in(RACKS[follower], offset));
        cluster.pass(ms(offset as u64 * 111));
        let began = cluster.now();
        assert_eq!(cluster.produce(leader, b"next"), Ok(offset));
        assert_eq!(
            fetched(&cluster.reply::<FetchRequest>(&consumer), offset).records,
            [(offset, b"next".into())]
        );
        assert!(cluster.now() - began < ms(20));
    }
}

#[test]
fn a_follower_shows_nothing_that_is_not_committed() {
    let (mut cluster, leader, follower) = in_racks();
    cluster.pass(seconds(1));
    cluster.fabric.cuts.extend(Harness::others(leader).map(|it| (it, leader)));
    cluster.connect(leader).send(&produce_request("t", 0, -1, &[b"in doubt".into()], None));
    cluster.pass(ms(50));
    let seen = fetched(&cluster.call(follower, &fetch_in(RACKS[follower], 0)), 0);
    assert_eq!((seen.end, seen.records.len()), (1, 1));
}

#[test]
fn a_follower_that_is_cut_off_sends_its_consumers_back() {
    let (mut cluster, leader, follower) = in_racks();
    let consumer = cluster.connect(follower);
    consumer.send(&fetch_in(RACKS[follower], 1));
    cluster.pass(seconds(2));
    assert!(!consumer.has_reply());
    cluster.fabric.separate(follower, Harness::others(follower));
    assert!(cluster.run_until(|_| consumer.has_reply()) < seconds(1));
    assert_eq!(
        fetched(&cluster.reply::<FetchRequest>(&consumer), 1).error,
        Code::NotLeaderOrFollower.code()
    );
    cluster.pass(seconds(1));
    assert_eq!(ask_leader(&mut cluster, leader, RACKS[follower]), (None, 1));
}

#[test]
fn a_leader_whose_sync_is_late_knows_the_offsets_that_a_follower_has_shown() {
    let (mut cluster, leader, follower) = in_racks();
    ask_leader(&mut cluster, leader, RACKS[follower]);
    cluster.pass(ms(200));
    cluster.nodes[leader].world.state().disk_is_busy = true;
    cluster.connect(leader).send(&produce_request("t", 0, -1, &[b"second".into()], None));
    assert_eq!(fetched(&cluster.call(follower, &fetch_in(RACKS[follower], 1)), 1).next, 2);

    let [fetcher, seeker] = [(); 2].map(|()| cluster.connect(leader));
    fetcher.send(&fetch_request("t", 0, 2));
    seeker.send(&seek_request("t", 0, -1));
    cluster.pass(ms(50));
    cluster.nodes[leader].world.state().disk_is_busy = false;
    assert_eq!(fetched(&cluster.reply::<FetchRequest>(&fetcher), 2).error, 0);
    assert_eq!(cluster.reply::<ListOffsetsRequest>(&seeker).topics[0].partitions[0].offset, 2);
}
