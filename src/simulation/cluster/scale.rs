//! A large cluster in three racks: its balance, its traffic while idle, and how it gets over the loss of a rack.
//!
//! The simulated disks and links take no time, so the times are those of the timers and the throttles.

use std::time::Duration;

use super::{Cluster, Harness};
use crate::base::limits::Limits;
use crate::base::units::MIB;
use crate::io::sim::Crash;
use crate::meta::Catalog;
use crate::shard::simulation::seed;
use crate::simulation::client::create_request;
use crate::simulation::site::{ms, seconds};

const PARTITIONS_PER_TOPIC: usize = 100;
const IDLE: Duration = seconds(5);
const REBUILD_AFTER: Duration = seconds(20);

/// Returns how long it has taken until all running nodes have agreed.
fn await_all(cluster: &mut Harness, holds: impl Fn(&Catalog) -> bool) -> Duration {
    let began = cluster.now();
    while !cluster.nodes.iter().filter_map(|it| it.catalog()).all(&holds) {
        cluster.pass(ms(100));
        assert!(cluster.now() - began < seconds(600), "the cluster gets nowhere");
    }
    cluster.now() - began
}

fn is_led(catalog: &Catalog) -> bool {
    catalog.assignments().all(|it| it.1.node.is_some())
}

fn is_whole(catalog: &Catalog) -> bool {
    let cluster = catalog.cluster.as_ref().unwrap();
    catalog.assignments().all(|(it, leader)| {
        it.is_settled
            && leader.node.is_some()
            && it.count_in_sync(leader.in_sync) == 3
            && it.replicas.iter().all(|it| cluster.is_up(it.node))
    })
}

/// For each rack that runs, the fewest and the most that a node has of replicas, and then of leaders.
fn report_balance(cluster: &Harness, what: &str) -> Vec<[usize; 4]> {
    let catalog = cluster.nodes.iter().find_map(|it| it.catalog()).unwrap();
    let racks = super::RACKS.into_iter().filter_map(|rack| {
        let ids = cluster
            .nodes
            .iter()
            .filter(|it| it.rack.as_deref() == Some(rack))
            .filter_map(|it| it.id());
        let (replicas, leaders): (Vec<_>, Vec<_>) = ids
            .map(|id| {
                let replicas =
                    catalog.assignments().filter(|it| it.0.replica_on(id).is_some()).count();
                (replicas, catalog.assignments().filter(|it| it.1.node == Some(id)).count())
            })
            .unzip();
        let spread @ [a, b, c, d] = [
            *replicas.iter().min()?,
            *replicas.iter().max()?,
            *leaders.iter().min()?,
            *leaders.iter().max()?,
        ];
        println!(
            "{what}, rack {rack}: {a} to {b} replicas and {c} to {d} leaders on each of {} nodes",
            replicas.len()
        );
        Some(spread)
    });
    racks.collect()
}

fn lose_a_rack(nodes: usize, topics: usize) {
    let mut cluster = Harness(Cluster::new(seed(), nodes));
    cluster.spread_over_racks();
    for node in 0..nodes {
        cluster.nodes[node].rebuild_after = Some(REBUILD_AFTER);
        while !cluster.join(node) {
            cluster.advance(None);
        }
        let limits = Limits { journal_bytes: 4 * MIB, ..Limits::new(1024 * MIB, 16_384) };
        cluster.nodes[node].start(1, limits).unwrap();
        cluster.run_until(|it| {
            it.nodes[node].catalog().unwrap().cluster.as_ref().unwrap().has_caught_up
        });
    }
    cluster.run_until(Cluster::is_whole);
    for first in (0..topics).step_by(50) {
        let mut request = create_request("", PARTITIONS_PER_TOPIC as i32, []);
        let topic = |it| create_request(&format!("t{it}"), PARTITIONS_PER_TOPIC as i32, []).topics;
        request.topics = (first..topics.min(first + 50)).flat_map(topic).collect();
        assert!(cluster.call(0, &request).topics.iter().all(|it| it.error_code == 0));
    }
    await_all(&mut cluster, |it| it.topics().len() == topics && is_whole(it));
    cluster.come_to_rest();
    let logs = cluster.nodes[0].catalog().unwrap().assignments().count();
    println!("{nodes} nodes, {} partitions in {logs} logs", topics * PARTITIONS_PER_TOPIC);
    assert!(report_balance(&cluster, "at rest").iter().all(|it| it[1] - it[0] <= 1));

    let before = cluster.fabric.carried;
    cluster.pass(IDLE);
    let rate = |count: u64| count / IDLE.as_secs() / nodes as u64;
    let (packets, bytes) =
        (rate(cluster.fabric.carried.0 - before.0), rate(cluster.fabric.carried.1 - before.1));
    println!("idle: each node sends {packets} packets and {bytes} bytes a second");
    assert!(packets <= 11 * nodes as u64, "only the links' pings are left");

    let began = cluster.now();
    (0..nodes).step_by(super::RACKS.len()).for_each(|node| cluster.crash(node, Crash::PowerCut));
    await_all(&mut cluster, |it| {
        it.cluster.as_ref().unwrap().up.len() < nodes - nodes.div_ceil(3) && is_led(it)
    });
    println!("without a rack: all partitions have a leader after {:?}", cluster.now() - began);
    let Cluster { fabric, nodes: all, .. } = &mut cluster.0;
    fabric.drop_dark_links(all);
    await_all(&mut cluster, is_whole);
    println!(
        "they have three replicas in sync {:?} after --rebuild-after",
        cluster.now() - began - REBUILD_AFTER
    );
    cluster.come_to_rest();
    assert!(report_balance(&cluster, "rebuilt").iter().all(|it| it[1] - it[0] <= 1));
}

#[test]
fn a_cluster_of_nine_gets_over_the_loss_of_a_rack() {
    lose_a_rack(9, 5);
}

#[test]
#[ignore = "it is a benchmark, and takes minutes"]
fn a_cluster_of_fifty_gets_over_the_loss_of_a_rack() {
    lose_a_rack(50, 1000);
}
