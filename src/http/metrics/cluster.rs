//! The metrics of a cluster's member. They are of the whole cluster as this node sees it, apart from the elections
//! and the lag.

use super::text::{Ended, Text, Type};
use crate::health::PartitionCounts;
use crate::meta::Catalog;

pub struct Health {
    nodes: usize,
    nodes_up: usize,
    has_quorum: bool,
    partitions: PartitionCounts,
}

impl Health {
    /// `None` on a single node.
    pub fn of(catalog: &Catalog) -> Option<Self> {
        let cluster = catalog.cluster.as_ref()?;
        Some(Self {
            nodes: cluster.members().count(),
            nodes_up: cluster.members().filter(|it| cluster.is_up(it.id)).count(),
            has_quorum: cluster.has_quorum(),
            partitions: PartitionCounts::of(catalog)?,
        })
    }

    pub async fn write(
        self,
        text: &mut Text,
        elections: u64,
        lag_entries: u64,
    ) -> Result<(), Ended> {
        #[rustfmt::skip]
        let gauges = [
            ("keelmq_cluster_nodes", "The cluster's nodes.", self.nodes),
            ("keelmq_cluster_nodes_up", "The nodes that this one reaches, itself included.", self.nodes_up),
            ("keelmq_cluster_has_quorum", "1 if this node reaches the metadata's leader.", self.has_quorum.into()),
            ("keelmq_led_partitions", "Partitions that this node leads.", self.partitions.led_here),
            ("keelmq_leaderless_partitions", "Partitions that have no leader which this node reaches.", self.partitions.leaderless),
            ("keelmq_under_replicated_partitions", "Partitions that have a replica out of sync, or no leader.", self.partitions.under_replicated),
            ("keelmq_moving_partitions", "Partitions whose replicas are being moved, added or replaced.", self.partitions.moving),
        ];
        for (name, help, value) in gauges {
            text.family(name, Type::Gauge, help);
            text.sample(&[], value).await?;
        }
        let help = "Committed batches that the slowest follower lacks, summed over the logs that this node leads.";
        text.family("keelmq_replication_lag_batches", Type::Gauge, help);
        text.sample(&[], lag_entries).await?;
        text.family(
            "keelmq_elections_won_total",
            Type::Counter,
            "How often this node has become the leader of a log.",
        );
        text.sample(&[], elections).await
    }
}
