//! A cluster that loses a majority for good, and is told to go on with the rest.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    EndTxnRequest, FindCoordinatorRequest, GroupId, InitProducerIdRequest, InitProducerIdResponse,
    OffsetFetchRequest, TransactionalId, TxnOffsetCommitRequest,
};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::moves::with_wide_topic;
use super::traps::{coordinator, first_of};
use super::{Cluster, Harness};
use crate::base::ids::NodeId;
use crate::base::position::Offset;
use crate::format::batch::{BatchBuilder, Codec, Sequence};
use crate::format::manifest::SKIPPED_OFFSETS;
use crate::io::sim::Crash;
use crate::meta::{Fate, Internal, Operation, RecoveryPlan};
use crate::shard::simulation::seed;
use crate::simulation::broker::layout;
use crate::simulation::client::{
    batch_request, create_request, fetch_request, fetched, name, produce_request, produced,
};
use crate::simulation::site::{ms, seconds};

fn step(cluster: &mut Harness, agreed: Option<&RecoveryPlan>) -> Result<RecoveryPlan, String> {
    let operation = Operation::Recover(agreed.cloned().unwrap_or_default());
    Ok(cluster.operate(Some(operation), agreed.is_none())?.1.recovery.unwrap())
}

/// Does what the command does, and returns what it has said.
fn recover(cluster: &mut Harness) -> RecoveryPlan {
    let plan = step(cluster, None).unwrap();
    for _ in 0..40 {
        if !step(cluster, Some(&plan)).unwrap().has_work() {
            match plan.logs.iter().any(|it| it.fate == Fate::StaysOffline) {
                true => cluster.pass(seconds(8)),
                false => cluster.come_to_rest(),
            }
            return plan;
        }
        cluster.pass(ms(250));
    }
    panic!("the recovery does not end");
}

fn lose(cluster: &mut Harness, nodes: impl IntoIterator<Item = usize>) {
    nodes.into_iter().for_each(|node| cluster.crash(node, Crash::PowerCut));
    cluster.fabric.cuts.clear();
    cluster.pass(seconds(4));
}

fn leader_of(cluster: &mut Harness, informant: usize, partition: i32) -> usize {
    let id = cluster.describe(informant)[partition as usize].leader_id;
    cluster.index_of(NodeId(id.0 as u16)).unwrap()
}

/// The leader of "t", and a follower that is cut off from here on.
fn with_straggler(cluster: &mut Harness) -> (usize, usize) {
    let leader = cluster.leader("t");
    let straggler = Harness::others(leader)[0];
    cluster.pass(seconds(1));
    cluster.fabric.separate(straggler, Harness::others(straggler));
    cluster.pass(seconds(2));
    (leader, straggler)
}

#[test]
fn the_last_node_goes_on_at_new_offsets_and_epochs_and_the_lost_ones_are_fenced() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    let sequence = |base_sequence| {
        Some(Sequence { producer_id: 2 << 40 | 77, producer_epoch: 0, base_sequence })
    };
    assert_eq!(cluster.produce(leader, b"kept"), Ok(0));
    let (leader, last) = with_straggler(&mut cluster);
    assert_eq!(
        produced(
            &cluster.call(leader, &produce_request("t", 0, -1, &[b"lost".into()], sequence(0)))
        ),
        Ok(1)
    );
    assert_eq!(cluster.call(leader, &create_request("unknown", 1, [])).topics[0].error_code, 0);
    let old_epoch = cluster.describe(leader)[0].leader_epoch;
    lose(&mut cluster, Harness::others(last));

    let (plan, id) = (step(&mut cluster, None).unwrap(), cluster.nodes[last].id().unwrap());
    assert_eq!((plan.lost_nodes.len(), plan.metadata_from), (2, Some(id)));
    assert_eq!(plan.logs[0].fate, Fate::Continues { node: id, ends: vec![Offset(1)] });
    assert!(
        step(&mut cluster, Some(&RecoveryPlan::default()))
            .unwrap_err()
            .contains("more would be lost")
    );
    cluster.pass(seconds(2));
    assert!(cluster.produce(last, b"refused").is_err());

    assert_eq!(recover(&mut cluster), plan);
    assert!(cluster.describe(last)[0].leader_epoch > old_epoch);
    let next = 1 + SKIPPED_OFFSETS;
    assert_eq!(
        produced(&cluster.call(last, &produce_request("t", 0, -1, &[b"new".into()], sequence(1)))),
        Ok(next)
    );
    // A consumer that has read the lost record goes on from there.
    assert_eq!(
        fetched(&cluster.call(last, &fetch_request("t", 0, 2)), 2).records,
        [(next, b"new".into())]
    );

    for old in Harness::others(last) {
        cluster.start(old);
        cluster.run_until(|it| it.nodes[old].broker.as_ref().unwrap().has_ended());
        assert!(
            cluster.nodes[old].broker.as_ref().unwrap().expulsion().unwrap().contains("removed")
        );
        cluster.crash(old, Crash::Kill);
        cluster.nodes[old].wipe();
    }
    Harness::others(last).into_iter().for_each(|it| cluster.start(it));
    cluster.run_until(Cluster::is_whole);
    cluster.crash(last, Crash::PowerCut);
    cluster.pass(seconds(2));
    let leader = cluster.leader("t");
    assert_eq!(cluster.read(leader, "t", 0), [(0, b"kept".into()), (next, b"new".into())]);
}

#[test]
fn a_power_cut_at_any_moment_of_a_recovery_gives_no_offset_twice() {
    for delay in 0..24 {
        let (mut cluster, leader) = Harness::with_topic(&[]);
        assert_eq!(cluster.produce(leader, b"kept"), Ok(0));
        let (_, last) = with_straggler(&mut cluster);
        lose(&mut cluster, Harness::others(last));
        let plan = step(&mut cluster, None).unwrap();
        step(&mut cluster, Some(&plan)).unwrap();
        if delay % 2 == 1 {
            cluster.pass(ms(500));
            step(&mut cluster, Some(&plan)).unwrap();
        }
        (0..delay * 3).for_each(|_| cluster.advance(None));
        cluster.crash(last, Crash::PowerCut);
        cluster.start(last);
        cluster.pass(seconds(2));
        recover(&mut cluster);
        let offset = cluster.produce(last, b"new").unwrap();
        assert_eq!(offset / SKIPPED_OFFSETS, 1);
        cluster.crash(last, Crash::PowerCut);
        cluster.start(last);
        cluster.pass(seconds(2));
        assert_eq!(cluster.read(last, "t", 0), [(0, b"kept".into()), (offset, b"new".into())]);
    }
}

/// It loses two or three of five nodes, at a moment at which replicas may be moving, and then does so once more.
#[test]
fn each_partition_keeps_what_a_survivor_has_and_one_without_any_starts_empty() {
    let mut fates = BTreeSet::new();
    for round in 0..8 {
        let random = &mut SmallRng::seed_from_u64(seed().wrapping_add(round));
        let mut cluster = with_wide_topic(Cluster::new(random.random(), 5), 5);
        let mut kept = Vec::from_iter((0..10).map(|it| vec![(0, vec![it])]));
        for losses in 1..=2 {
            let mut nodes = [0, 1, 2, 3, 4];
            nodes.shuffle(random);
            let drain = Operation::Drain {
                node: cluster.nodes[nodes[random.random_range(0..5)]].id().unwrap(),
                removes: false,
                allows_fewer: false,
            };
            if losses == 2 {
                cluster.operate(Some(drain), false).unwrap();
                cluster.pass(ms(random.random_range(0..300)));
            }
            let (lost, left) = nodes.split_at(random.random_range(2..=3));
            lose(&mut cluster, lost.iter().copied());
            let plan = recover(&mut cluster);
            for log in &plan.logs {
                fates.insert((
                    matches!(log.fate, Fate::Continues { .. }),
                    plan.metadata_from.is_some(),
                ));
                kept[log.partitions[0] as usize]
                    .retain(|_| matches!(log.fate, Fate::Continues { .. }));
            }
            for (partition, kept) in (0..).zip(&mut kept) {
                let leader = leader_of(&mut cluster, left[0], partition);
                let offset = produced(
                    &cluster.call(leader, &produce_request("t", partition, -1, &[vec![]], None)),
                )
                .unwrap();
                let was_lost = plan.logs.iter().any(|it| it.partitions == [partition as u32]);
                assert_eq!(
                    offset >= losses * SKIPPED_OFFSETS,
                    was_lost,
                    "round {round}: {offset} in {partition} of {plan:?}"
                );
                kept.push((offset, vec![]));
                assert_eq!(&cluster.read(leader, "t", partition), kept);
            }
            for &node in lost {
                cluster.nodes[node].wipe();
                cluster.start(node);
            }
            cluster.run_until(Cluster::is_whole);
            cluster.come_to_rest();
        }
    }
    assert!(fates.len() >= 3, "{fates:?}");
}

#[test]
fn a_node_that_waits_for_its_first_copy_starts_the_partition_empty() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    assert_eq!(cluster.produce(leader, b"lost"), Ok(0));
    cluster.crash(2, Crash::PowerCut);
    cluster.nodes[2].wipe();
    cluster.pass(seconds(1));
    cluster.start(2);
    cluster.run_until(|it| {
        it.nodes[2].catalog().unwrap().named("t").unwrap().replicas(0).contains(&NodeId(4))
    });
    lose(&mut cluster, [0, 1]);
    assert_eq!(recover(&mut cluster).logs[0].fate, Fate::StartsEmpty { node: NodeId(4) });
    assert_eq!(cluster.produce(2, b"new"), Ok(SKIPPED_OFFSETS));
    cluster.crash(2, Crash::PowerCut);
    cluster.start(2);
    cluster.pass(seconds(2));
    assert_eq!(cluster.read(2, "t", 0), [(SKIPPED_OFFSETS, b"new".into())]);
}

#[test]
fn the_files_of_a_damaged_last_replica_are_kept() {
    let (mut cluster, leader) = Harness::with_topic(&[]);
    assert_eq!(cluster.produce(leader, b"kept"), Ok(0));
    cluster.pass(seconds(40));
    let log = cluster.nodes[2].catalog().unwrap().named("t").unwrap().stored.logs[0];
    lose(&mut cluster, [0, 1, 2]);
    let segment = layout().file(log.segment(0));
    cluster.nodes[2].world.state().disk.edit(&segment, |bytes| bytes.truncate(10));
    cluster.start(2);
    cluster.pass(seconds(2));
    assert_eq!(recover(&mut cluster).logs[0].fate, Fate::StaysOffline);
    assert_eq!(step(&mut cluster, None).unwrap().logs[0].fate, Fate::StaysOffline);
    assert!(cluster.nodes[2].world.state().disk.files().contains(&segment));
}

/// Each of them moves batches past the gap, or ends in it.
#[test]
fn compaction_the_tier_and_a_trim_get_over_the_gap() {
    for settings in [("cleanup.policy", "compact"), ("local.retention.ms", "0")] {
        let cluster = Cluster::new(seed(), 3);
        cluster.share_bucket();
        let mut cluster = Harness(cluster).started();
        cluster.create("t", 1, &[settings, ("segment.ms", "1000"), ("segment.bytes", "16384")]);
        let mut written = Vec::new();
        let mut write = |cluster: &mut Harness, node| {
            for _ in 0..20 {
                let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
                builder.push(0, Some(&[written.len() as u8]), Some(&[7; 2000]), &[]);
                builder.finish(None, &mut batch).unwrap();
                written.push((
                    produced(&cluster.call(node, &batch_request("t", 0, -1, batch))).unwrap(),
                    vec![7; 2000],
                ));
            }
            (0..3).for_each(|_| cluster.pass(seconds(30)));
        };
        let leader = cluster.leader("t");
        write(&mut cluster, leader);
        lose(&mut cluster, [0, 1]);
        recover(&mut cluster);
        write(&mut cluster, 2);
        let log = cluster.nodes[2].catalog().unwrap().named("t").unwrap().stored.logs[0];
        let segments = (0..6).map(|it| layout().file(log.segment(it)));
        assert!(
            segments.into_iter().all(|it| !cluster.nodes[2]
                .world
                .state()
                .disk
                .files()
                .contains(&it)),
            "{settings:?}"
        );
        assert_eq!(cluster.read(2, "t", 0), written);
        if settings.0 != "cleanup.policy" {
            let partition = DeleteRecordsPartition::default().with_offset(1000);
            let topic =
                DeleteRecordsTopic::default().with_name(name("t")).with_partitions(vec![partition]);
            assert_eq!(
                cluster.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic])).topics
                    [0]
                .partitions[0]
                    .low_watermark,
                1000
            );
            cluster.pass(seconds(30));
            assert_eq!(
                fetched(&cluster.call(2, &fetch_request("t", 0, 1000)), 1000).records[0],
                written[20]
            );
        }
    }
}

#[test]
fn a_tiered_partition_without_a_replica_keeps_its_objects_and_stays_offline() {
    let cluster = Cluster::new(seed(), 3);
    cluster.share_bucket();
    let mut cluster = Harness(cluster).started();
    let mut create = create_request("t", 1, []);
    create.topics[0].replication_factor = 1;
    assert_eq!(cluster.call(0, &create).topics[0].error_code, 0);
    cluster.pass(seconds(1));
    let only = cluster.leader("t");
    lose(&mut cluster, [only]);
    assert_eq!(recover(&mut cluster).logs[0].fate, Fate::StaysOffline);
    assert_eq!(cluster.describe(Harness::others(only)[0])[0].leader_id.0, -1);
}

fn init(cluster: &mut Harness, id: &TransactionalId) -> InitProducerIdResponse {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(id.clone()))
        .with_transaction_timeout_ms(900_000);
    let catalog = cluster.nodes.iter().find_map(|it| it.catalog()).unwrap();
    let node =
        cluster.index_of(catalog.coordinator_node(Internal::Transactions, id).unwrap()).unwrap();
    cluster.call(node, &request)
}

fn write(
    cluster: &mut Harness,
    id: &TransactionalId,
    producer: &InitProducerIdResponse,
    base_sequence: i32,
) -> Result<i64, i16> {
    let (mut builder, mut batch) = (BatchBuilder::new(Codec::None).transactional(true), Vec::new());
    builder.push(0, None, Some(b"value"), &[]);
    let sequence = Sequence {
        producer_id: producer.producer_id.0,
        producer_epoch: producer.producer_epoch,
        base_sequence,
    };
    builder.finish(Some(sequence), &mut batch).unwrap();
    let leader = cluster.leader("t");
    produced(
        &cluster.call(
            leader,
            &batch_request("t", 0, -1, batch).with_transactional_id(Some(id.clone())),
        ),
    )
}

/// Whether the partition, and the group's offsets, hold readers back.
fn are_unstable(cluster: &mut Harness, nodes: &[usize]) -> [bool; 2] {
    let leader = cluster.leader("t");
    let partition =
        cluster.call(leader, &fetch_request("t", 0, 0)).responses.remove(0).partitions.remove(0);
    let fetch = OffsetFetchRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_topics(None)
        .with_require_stable(true);
    let node = first_of(cluster, nodes, coordinator);
    let offsets = cluster.call_as(node, &fetch, 7).topics;
    [
        partition.last_stable_offset < partition.high_watermark,
        offsets.iter().any(|it| it.partitions[0].error_code == Code::UnstableOffsetCommit.code()),
    ]
}

/// The survivor has the transaction's writes. With `knows_it` it has the coordinator's record too.
#[test]
fn no_transaction_hangs_and_its_producer_starts_afresh() {
    for knows_it in [true, false] {
        let mut cluster = Harness::new(4);
        cluster.create("t", 1, &[]);
        (0..2).for_each(|kind| {
            _ = cluster.call(0, &FindCoordinatorRequest::default().with_key_type(kind))
        });
        cluster.come_to_rest();
        let (all, catalog) = ([0, 1, 2, 3], cluster.nodes[0].catalog().unwrap());
        let replicas = |kind, key: &str| {
            let (topic, group) =
                catalog.find_log(catalog.coordinator_of(kind, key).unwrap().log).unwrap();
            topic.stored.assignments[group].wanted_nodes()
        };
        let last = replicas(Internal::Groups, "g")
            .into_iter()
            .find(|it| catalog.named("t").unwrap().replicas(0).contains(it))
            .unwrap();
        let is_fit = |id: &String| replicas(Internal::Transactions, id).contains(&last) == knows_it;
        let id = &TransactionalId((0..100).map(|it| it.to_string()).find(is_fit).unwrap().into());
        let last = cluster.index_of(last).unwrap();

        let old = init(&mut cluster, id);
        write(&mut cluster, id, &old, 0).unwrap();
        let staged = TxnOffsetCommitRequestTopic::default()
            .with_name(name("t"))
            .with_partitions(vec![TxnOffsetCommitRequestPartition::default()]);
        let stage = TxnOffsetCommitRequest::default()
            .with_transactional_id(id.clone())
            .with_group_id(GroupId("g".into()))
            .with_producer_id(old.producer_id)
            .with_producer_epoch(old.producer_epoch)
            .with_topics(vec![staged]);
        let node = first_of(&mut cluster, &all, coordinator);
        assert_eq!(cluster.call(node, &stage).topics[0].partitions[0].error_code, 0);
        assert_eq!(are_unstable(&mut cluster, &all), [true; 2]);
        cluster.pass(seconds(1));

        lose(&mut cluster, all.into_iter().filter(|&it| it != last));
        recover(&mut cluster);
        assert_eq!(are_unstable(&mut cluster, &[last]), [!knows_it; 2]);
        cluster.pass(seconds(35));
        assert_eq!(are_unstable(&mut cluster, &[last]), [false; 2]);

        let commit = |it: &InitProducerIdResponse| {
            EndTxnRequest::default()
                .with_transactional_id(id.clone())
                .with_producer_id(it.producer_id)
                .with_producer_epoch(it.producer_epoch)
                .with_committed(true)
        };
        assert!(write(&mut cluster, id, &old, 1).is_err());
        assert_ne!(cluster.call(last, &commit(&old)).error_code, 0);
        let new = init(&mut cluster, id);
        assert!(new.producer_id.0 >> 40 > 1000);
        write(&mut cluster, id, &new, 0).unwrap();
        cluster.pass(seconds(35));
        assert_eq!(are_unstable(&mut cluster, &[last]), [true, false]);
        assert_eq!(cluster.call(last, &commit(&new)).error_code, 0);
        assert_eq!(are_unstable(&mut cluster, &[last]), [false; 2]);
    }
}
