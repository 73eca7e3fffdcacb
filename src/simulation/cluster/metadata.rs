//! The metadata's log stays short, and keeps what any member still needs.

use std::ops::Range;

use super::{Cluster, Harness};
use crate::io::sim::Crash;
use crate::simulation::broker::layout;
use crate::simulation::share::configure_request;
use crate::simulation::site::seconds;

const GROUP: &str = "g";

/// One record of the metadata for each number.
fn change(cluster: &mut Harness, numbers: Range<u32>) {
    for number in numbers {
        let setting = [("share.record.lock.duration.ms", &*(20_000 + number).to_string())];
        assert_eq!(cluster.call(0, &configure_request(GROUP, &setting)).responses[0].error_code, 0);
    }
    cluster.pass(seconds(50));
}

fn segment_bytes(cluster: &Cluster, node: usize) -> usize {
    let node = &cluster.nodes[node];
    let log = layout().log(node.catalog().unwrap().cluster.as_ref().unwrap().log);
    let disk = &node.world.state().disk;
    let files = disk.files().into_iter().filter(|it| it.starts_with(&log));
    let segments = files.filter(|it| it.extension().is_some_and(|it| it == "segment"));
    segments.map(|it| disk.used_bytes(&it)).sum()
}

fn assert_is_short_and_the_same(cluster: &Cluster) {
    let groups =
        |node: usize| Vec::from_iter(cluster.nodes[node].catalog().unwrap().share_groups.stored());
    for node in 0..3 {
        assert_eq!(groups(node), groups(0));
        assert!(segment_bytes(cluster, node) < 50_000, "{}", segment_bytes(cluster, node));
    }
}

#[test]
fn the_log_is_trimmed_once_every_member_has_applied_it_and_a_new_node_does_without_the_rest() {
    let (mut cluster, _) = Harness::with_topic(&[]);
    change(&mut cluster, 0..600);
    assert_is_short_and_the_same(&cluster);

    cluster.crash(2, Crash::PowerCut);
    change(&mut cluster, 600..1200);
    assert!(segment_bytes(&cluster, 0) > 80_000, "{}", segment_bytes(&cluster, 0));
    cluster.start(2);
    change(&mut cluster, 1200..1220);
    change(&mut cluster, 1220..1240);
    assert_is_short_and_the_same(&cluster);

    cluster.crash(1, Crash::PowerCut);
    cluster.nodes[1].wipe();
    cluster.start(1);
    cluster.run_until(Cluster::is_whole);
    change(&mut cluster, 1240..1260);
    (0..3).for_each(|node| cluster.crash(node, Crash::PowerCut));
    assert_is_short_and_the_same(&cluster.started());
}
