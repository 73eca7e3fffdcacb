//! The state of a cluster's partitions, as this node sees it.

use crate::meta::Catalog;

/// The broker's own partitions count too.
#[derive(Default)]
pub struct PartitionCounts {
    pub led_here: usize,
    pub leaderless: usize,
    /// With those that have no leader.
    pub under_replicated: usize,
    pub moving: usize,
}

impl PartitionCounts {
    /// `None` on a single node.
    pub fn of(catalog: &Catalog) -> Option<Self> {
        let (cluster, mut counts) = (catalog.cluster.as_ref()?, Self::default());
        for topic in catalog.stored_topics() {
            for group in topic.stored.groups.iter().map(|&it| usize::from(it)) {
                let (leader, assignment) =
                    (catalog.leader_of_group(topic, group), &topic.stored.assignments[group]);
                counts.moving += usize::from(!assignment.is_settled);
                counts.led_here += usize::from(leader.node == Some(cluster.node));
                counts.leaderless += usize::from(leader.node.is_none());
                counts.under_replicated += usize::from(
                    leader.node.is_none()
                        || assignment.count_in_sync(leader.in_sync) < assignment.wanted().len(),
                );
            }
        }
        Some(counts)
    }
}
