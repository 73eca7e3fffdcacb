//! keelmq's own request, v0: the time that produces have spent in each stage, on all shards.

use super::{Context, Kafka, Pending, ProtocolError, Request};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::base::ids::ShardId;
use crate::base::stages::Stages;
use crate::kafka::{authorize, wire};
use crate::mail::Task;

pub fn begin(
    kafka: &mut Kafka,
    _: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    if !authorize::may(context, Operation::Describe, Kind::Cluster, CLUSTER) {
        return Ok(Pending::Other(Some(Box::new(|_, _, out| {
            out.extend(wire::stages::DENIED);
            Ok(())
        }))));
    }
    let shards = (0..kafka.shards as u16).map(ShardId);
    let handles = Vec::from_iter(shards.map(|shard| context.tasks.push(Task::stages(shard))));
    Ok(Pending::Other(Some(Box::new(move |outcomes, _, out| {
        let mut all = Stages::default();
        handles.into_iter().for_each(|handle| all.add(outcomes.take(handle).as_ref()));
        wire::stages::encode(&all, out);
        Ok(())
    }))))
}
