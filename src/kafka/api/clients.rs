//! keelmq's own request, v0: the connections of all shards. It needs `Describe` on the cluster.

use std::rc::Rc;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed};
use crate::auth::Operation;
use crate::base::ids::ShardId;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::wire::clients;
use crate::mail::{Outcomes, StatsRequest, Task};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let (error_code, _) = Refusal::of(&authorize::require_on_cluster(context, Operation::Describe));
    let report =
        (error_code == 0).then(|| context.reserve_urgent_report(usize::MAX)).transpose()?;
    let shards = (0..kafka.shards as u16).filter(|_| error_code == 0);
    let ask = |shard| context.tasks.push(Task::stats(ShardId(shard), StatsRequest::clients()));
    let handles = Vec::from_iter(shards.map(ask));
    let gather = |outcomes: &mut Outcomes, _: &Context| {
        Rc::from_iter(handles.into_iter().flat_map(|handle| outcomes.take(handle).0))
    };
    let describe = move |all: &Rc<[_]>| {
        let mut head = Vec::new();
        clients::encode_head(error_code, all.len(), &mut head);
        Encoder::own(head, all, clients::encode)
    };
    let response = Streamed::single(request.version, gather, describe);
    Ok(report.into_iter().fold(response, Streamed::charged_to).into())
}
