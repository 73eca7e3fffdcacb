//! Says when an open transaction keeps readers from the end of a partition.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::text::{age, counted, warn};
use super::time::now_ms;
use crate::client::{ClientError, Cluster, Consumer, Position, Topic};

/// So many partitions are looked into.
const PARTITIONS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(3);

/// Writes a line to standard error for each such transaction. It is only a hint, so a failure to find out is passed over.
pub fn hint(cluster: &mut Cluster, topic: &mut Topic, partitions: &[i32]) {
    find(cluster, topic, partitions).unwrap_or_default().iter().for_each(|it| warn(it));
}

/// Gives a consumer that waits the hint, once for each time that it is held back for long.
#[derive(Default)]
pub struct Watch {
    since: Option<Instant>,
    has_told: bool,
}

impl Watch {
    pub fn poll(&mut self, cluster: &mut Cluster, topic: &mut Topic, consumer: &Consumer) {
        if consumer.held_partitions().is_empty() {
            *self = Self::default();
        } else if self.since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE
            && !self.has_told
        {
            self.has_told = true;
            hint(cluster, topic, consumer.held_partitions());
        }
    }
}

fn find(
    cluster: &mut Cluster,
    topic: &mut Topic,
    partitions: &[i32],
) -> Result<Vec<String>, ClientError> {
    // The end is asked for first, so that new messages do not pass for held ones.
    let ends = cluster.list_offsets(topic, partitions, Position::End)?;
    let stable = cluster.list_offsets(topic, partitions, Position::Latest)?;
    let held = partitions
        .iter()
        .zip(stable.into_iter().zip(ends))
        .filter(|(_, (stable, end))| stable < end);
    let mut by_producer = BTreeMap::new();
    for (&partition, offsets) in held.take(PARTITIONS) {
        by_producer
            .entry(cluster.first_open_producer(topic, partition).ok().flatten())
            .or_insert((partition, offsets));
    }
    let open = if by_producer.is_empty() {
        Vec::new()
    } else {
        cluster.transactions(true).unwrap_or_default()
    };
    let hints = by_producer.into_iter().map(|(producer, (partition, (stable, end)))| {
        let holder = match open.iter().find(|it| Some(it.producer_id) == producer) {
            Some(it) => format!("transaction {}, which has been open for {},", it.transactional_id, age(it.began.map_or(0, |it| now_ms() - it))),
            None => "an open transaction".into(),
        };
        let offsets = counted((end - stable) as u64, "offset");
        format!("{holder} holds readers of {} back at offset {stable}, {offsets} before the end; see `keelmq txn list`", topic.describe(partition))
    });
    Ok(hints.collect())
}
