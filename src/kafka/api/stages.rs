//! keelmq's own request, v0: the time that produces have spent in each stage, on all shards.

use super::{Context, Kafka, Pending, Request, Violation};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::base::ids::ShardId;
use crate::base::stages::Stages;
use crate::kafka::{rights, wire};
use crate::shard::Task;

pub fn begin(kafka: &mut Kafka, _: &Request, context: &mut Context) -> Result<Pending, Violation> {
    if !rights::may(context, Operation::Describe, Kind::Cluster, CLUSTER) {
        return Ok(Pending::Other(Some(Box::new(|_, _, out| {
            out.extend(wire::stages::DENIED);
            Ok(())
        }))));
    }
    let shards = kafka.shards;
    context.tasks.extend((0..shards as u16).map(|shard| Task::Stages(ShardId(shard))));
    Ok(Pending::Other(Some(Box::new(move |outcomes, _, out| {
        let mut all = Stages::default();
        (0..shards).for_each(|_| all.add(&outcomes.next_stages()));
        wire::stages::encode(&all, out);
        Ok(())
    }))))
}
