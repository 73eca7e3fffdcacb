//! Orders of events in which other brokers have gone wrong. Each is run as it is, and then with that bug planted.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    EndTxnRequest, FindCoordinatorRequest, GroupId, InitProducerIdRequest, InitProducerIdResponse,
    ListOffsetsRequest, OffsetFetchRequest, ShareFetchRequest, TransactionalId,
};

use super::Cluster;
use super::harness::Harness;
use crate::base::ids::NodeId;
use crate::base::planted::Bug;
use crate::format::batch::{BatchBuilder, Codec, Sequence};
use crate::io::sim::Crash;
use crate::meta::{Catalog, Internal};
use crate::simulation::client::{
    Client, batch_request, commit_request, fetch_request, name, produce_request, produced,
    seek_request,
};
use crate::simulation::share::{self, Session};
use crate::simulation::site::{ms, seconds};

#[track_caller]
pub fn holds_unless(bug: Bug, holds: fn() -> bool) {
    assert!(holds());
    bug.plant();
    assert!(!holds(), "{bug:?} is not caught");
}

/// Waits until one of `nodes` has that role, by its own account.
pub fn first_of(
    cluster: &mut Harness,
    nodes: &[usize],
    role: fn(&Catalog) -> Option<NodeId>,
) -> usize {
    let has_it = |catalog: &Catalog| role(catalog) == Some(catalog.own_node());
    let find = |it: &Cluster| {
        nodes.iter().copied().find(|&node| it.nodes[node].catalog().is_some_and(has_it))
    };
    cluster.run_until(|it| find(it).is_some());
    find(cluster).unwrap()
}

pub fn leader(catalog: &Catalog) -> Option<NodeId> {
    catalog.leader(catalog.named("t")?, 0).node
}

pub fn coordinator(catalog: &Catalog) -> Option<NodeId> {
    catalog.coordinator_node(Internal::Groups, "g")
}

fn epoch(cluster: &Harness, node: usize) -> i32 {
    cluster.nodes[node].catalog().unwrap().named("t").unwrap().leader_epoch(0)
}

/// Whether the reply to ListOffsets is a refusal, or has the one record that has been acknowledged.
fn is_current(cluster: &mut Harness, client: &Client) -> bool {
    let answer = &cluster.reply::<ListOffsetsRequest>(client).topics[0].partitions[0];
    answer.error_code != 0 || answer.offset == 1
}

#[test]
fn nothing_is_acknowledged_before_a_follower_has_synced_it() {
    holds_unless(Bug::UnsyncedConfirmation, || {
        let (mut cluster, leader) = Harness::with_topic(&[]);
        Harness::others(leader)
            .iter()
            .for_each(|&it| cluster.nodes[it].world.state().disk_is_busy = true);
        let client = cluster.connect(leader);
        client.send(&produce_request("t", 0, -1, &[vec![1]], None));
        cluster.pass(ms(200));
        !client.has_reply()
    });
}

#[test]
fn a_voter_that_is_restarted_elects_no_second_leader_for_the_epoch() {
    holds_unless(Bug::ForgottenVote, || {
        let (mut cluster, first) = Harness::with_topic(&[]);
        cluster.fabric.separate(first, Harness::others(first));
        let second = first_of(&mut cluster, &Harness::others(first), leader);
        let (voter, contested) = (3 - first - second, epoch(&cluster, second));
        cluster.crash(voter, Crash::PowerCut);
        cluster.fabric.cuts.clear();
        cluster.fabric.separate(second, [first, voter]);
        cluster.pass(seconds(3));
        cluster.start(voter);
        let third = first_of(&mut cluster, &[first, voter], leader);
        epoch(&cluster, third) > contested
    });
}

#[test]
fn a_leader_that_has_been_paused_gives_no_old_end() {
    holds_unless(Bug::StaleListOffsets, || {
        let (mut cluster, old) = Harness::with_topic(&[]);
        cluster.set_paused(old, true);
        cluster.fabric.separate(old, Harness::others(old));
        let new = first_of(&mut cluster, &Harness::others(old), leader);
        assert_eq!(cluster.produce(new, b"new"), Ok(0));
        let client = cluster.connect(old);
        client.send(&seek_request("t", 0, -1));
        cluster.set_paused(old, false);
        is_current(&mut cluster, &client)
    });
}

#[test]
fn a_late_answer_to_an_earlier_round_confirms_no_later_read() {
    holds_unless(Bug::JoinsEarlierRound, || {
        let (mut cluster, old) = Harness::with_topic(&[]);
        let (others, [early, late]) =
            (Harness::others(old), [(); 2].map(|()| cluster.connect(old)));
        cluster.fabric.cuts.extend(others.map(|it| (it, old)));
        early.send(&seek_request("t", 0, -1));
        cluster.pass(ms(20));
        cluster.set_paused(old, true);
        cluster.fabric.separate(old, others);
        let new = first_of(&mut cluster, &others, leader);
        assert_eq!(cluster.produce(new, b"new"), Ok(0));
        late.send(&seek_request("t", 0, -1));
        cluster.set_paused(old, false);
        cluster.pass(ms(20));
        cluster.fabric.cuts.remove(&(3 - old - new, old));
        is_current(&mut cluster, &late)
    });
}

#[test]
fn a_coordinator_that_has_been_paused_gives_no_old_offset() {
    holds_unless(Bug::StaleCoordinator, || {
        let (mut cluster, _) = Harness::with_topic(&[]);
        let commit = |cluster: &mut Harness, nodes: &[usize], offset| {
            let node = first_of(cluster, nodes, coordinator);
            let response = cluster.call(node, &commit_request("g", "t", 1, offset, 0));
            assert_eq!(response.topics[0].partitions[0].error_code, 0);
            node
        };
        cluster.call(0, &FindCoordinatorRequest::default());
        let old = commit(&mut cluster, &[0, 1, 2], 1);
        cluster.run_until(Cluster::is_whole);
        cluster.set_paused(old, true);
        cluster.fabric.separate(old, Harness::others(old));
        commit(&mut cluster, &Harness::others(old), 2);
        cluster.set_paused(old, false);
        let topic =
            OffsetFetchRequestTopic::default().with_name(name("t")).with_partition_indexes(vec![0]);
        let fetch = OffsetFetchRequest::default()
            .with_group_id(GroupId("g".into()))
            .with_topics(Some(vec![topic]));
        cluster.call(old, &fetch).error_code != 0
    });
}

#[test]
fn a_second_batch_does_not_overtake_a_first_that_went_to_the_former_leader() {
    holds_unless(Bug::AnyFirstSequence, || {
        let (mut cluster, leader) = Harness::with_topic(&[]);
        let results = [1, 0, 1].map(|base_sequence| {
            let sequence = Sequence { producer_id: 1 << 50, producer_epoch: 0, base_sequence };
            produced(
                &cluster.call(leader, &produce_request("t", 0, -1, &[vec![1]], Some(sequence))),
            )
        });
        matches!(results, [Err(_), Ok(0), Ok(1)])
    });
}

/// A client from before KIP-890 keeps its epoch, so only the marker's number tells one transaction from the next.
#[test]
fn a_delayed_marker_does_not_end_the_next_transaction() {
    holds_unless(Bug::UnnumberedMarkers, || {
        let (mut cluster, leader) = Harness::with_topic(&[]);
        cluster.call(0, &FindCoordinatorRequest::default().with_key_type(1));
        cluster.pass(seconds(1));
        let coordinator_of = |id: &str| {
            let catalog = cluster.nodes[leader].catalog()?;
            cluster.index_of(catalog.coordinator_node(Internal::Transactions, id)?)
        };
        let mut ids =
            ["a", "b", "c", "d", "e"].into_iter().map(|id| (id, coordinator_of(id).unwrap()));
        let (id, coordinator) = ids.find(|it| it.1 != leader).unwrap();
        let id = TransactionalId(id.into());
        let init = InitProducerIdRequest::default()
            .with_transactional_id(Some(id.clone()))
            .with_transaction_timeout_ms(60_000);
        let InitProducerIdResponse { producer_id, producer_epoch, .. } =
            cluster.call(coordinator, &init);
        let write = |cluster: &mut Harness, base_sequence| {
            let (mut builder, mut batch) =
                (BatchBuilder::new(Codec::None).transactional(true), Vec::new());
            builder.push(0, None, Some(b"value"), &[]);
            let sequence = Sequence { producer_id: producer_id.0, producer_epoch, base_sequence };
            builder.finish(Some(sequence), &mut batch).unwrap();
            let request = batch_request("t", 0, -1, batch).with_transactional_id(Some(id.clone()));
            produced(&cluster.call(leader, &request)).unwrap()
        };
        write(&mut cluster, 0);
        cluster.fabric.records_calls = true;
        let commit = EndTxnRequest::default()
            .with_transactional_id(id.clone())
            .with_producer_id(producer_id)
            .with_producer_epoch(producer_epoch)
            .with_committed(true);
        assert_eq!(cluster.call_as(coordinator, &commit, 4).error_code, 0);
        let open = write(&mut cluster, 1);
        cluster.fabric.records_calls = false;
        cluster.pass(seconds(1));
        let response = cluster.call(leader, &fetch_request("t", 0, 0));
        response.responses[0].partitions[0].last_stable_offset == open
    });
}

#[test]
fn a_deposed_leader_delivers_nothing_that_its_successor_has_seen_accepted() {
    holds_unless(Bug::StaleDelivery, || {
        let (mut cluster, old) = Harness::with_topic(&[]);
        cluster
            .call(old, &share::configure_request("g", &[("share.auto.offset.reset", "earliest")]));
        cluster.call(old, &FindCoordinatorRequest::default().with_key("g".into()));
        cluster.pass(seconds(2));
        let node = first_of(&mut cluster, &[0, 1, 2], coordinator);
        let topic =
            share::assigned_topic(&cluster.call(node, &share::join_request("g", 0, "t"))).unwrap();
        cluster.produce(old, b"job").unwrap();
        let (stale, mut session) = (cluster.connect(old), Session::new("g", 1, topic));
        let acquired =
            |it| share::partitions(it).map(|it| it.acquired_records.len()).sum::<usize>();
        // The release leaves the message ready, and the queue loaded.
        stale.send(&session.fetch(0, &[], 1).with_min_bytes(1).with_max_wait_ms(2000));
        assert_eq!(acquired(cluster.reply::<ShareFetchRequest>(&stale)), 1);
        stale.send(&session.fetch(0, &[(0, share::RELEASE)], 0));
        cluster.reply::<ShareFetchRequest>(&stale);

        cluster.set_paused(old, true);
        cluster.fabric.separate(old, Harness::others(old));
        let new = first_of(&mut cluster, &Harness::others(old), leader);
        cluster.pass(seconds(1));
        let (client, mut other) = (cluster.connect(new), Session::new("g", 2, topic));
        client.send(&other.fetch(0, &[], 1).with_min_bytes(1).with_max_wait_ms(2000));
        assert_eq!(acquired(cluster.reply::<ShareFetchRequest>(&client)), 1);
        client.send(&other.fetch(0, &[(0, share::ACCEPT)], 0));
        assert_eq!(
            cluster.reply::<ShareFetchRequest>(&client).responses[0].partitions[0]
                .acknowledge_error_code,
            0
        );
        stale.send(&session.fetch(0, &[], 1));
        cluster.set_paused(old, false);
        acquired(cluster.reply::<ShareFetchRequest>(&stale)) == 0
    });
}
