//! keelmq's own request, v0: the queues that this node leads, as far as the client may describe their groups and topics.

use std::rc::Rc;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed};
use crate::auth::{Kind, Operation};
use crate::base::ids::ShardId;
use crate::kafka::authorize;
use crate::kafka::targets::visible_name;
use crate::kafka::wire::queues;
use crate::mail::{Outcomes, StatsRequest, Task};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let report = context.reserve_report(usize::MAX)?;
    let ask = |shard| context.tasks.push(Task::stats(ShardId(shard), StatsRequest::all_queues()));
    let handles = Vec::from_iter((0..kafka.shards as u16).map(ask));
    let gather = |outcomes: &mut Outcomes, context: &Context| {
        let all = handles.into_iter().flat_map(|handle| outcomes.take(handle).0);
        let visible =
            all.filter(|it| authorize::may(context, Operation::Describe, Kind::Group, &it.group));
        let rows = Vec::from_iter(
            visible.filter_map(|it| Some((visible_name(context, it.topic)?.to_string(), it))),
        );
        Rc::<[u8]>::from(queues::encode_response(&rows))
    };
    let describe = |bytes: &Rc<[u8]>| Encoder::own(Vec::new(), bytes, |&byte, out| out.push(byte));
    Ok(Streamed::single(request.version, gather, describe).charged_to(report).into())
}
