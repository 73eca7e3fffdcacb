//! keelmq's own request, v0: the state of the backup, from whichever node leads that. It needs `Describe` on the cluster.

use std::rc::Rc;

use kafka_protocol::ResponseError as Code;

use super::{Context, Kafka, Pending, ProtocolError, Request};
use crate::auth::Operation;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::pending::{Encoder, Streamed};
use crate::kafka::wire::backup::{self, Report};
use crate::mail::backup::Status;
use crate::mail::remote::RemoteTask;
use crate::mail::{FIRST_SHARD, Outcomes, Task};

pub fn begin(
    _: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let leader = context.catalog.cluster.as_ref().and_then(|it| it.metadata_leader().node);
    let task = Task::remote::<Option<Status>>(
        FIRST_SHARD,
        leader.unwrap_or(context.catalog.own_node()),
        &RemoteTask::BackupStatus,
    );
    let asked = authorize::require_on_cluster(context, Operation::Describe)
        .map(|()| context.tasks.push(task));
    let answer = move |outcomes: &mut Outcomes, context: &Context| {
        let no_backup = || match context.catalog.cluster {
            Some(_) => "no node leads a backup: the nodes have no --tier, or no quorum",
            None => "this broker has no backup: it has no --tier, or is a drill",
        };
        let status = asked.and_then(|it| {
            outcomes
                .take(it)
                .0
                .flatten()
                .ok_or_else(|| Refusal::new(Code::InvalidRequest, no_backup()))
        });
        let report = status.map(|status| {
            let topics =
                context.catalog.topics().filter(|it| it.settings.lifecycle().is_backed_up).count();
            Report { status, topics, topics_left_out: context.catalog.topics().len() - topics }
        });
        let (code, message) = Refusal::of(&report);
        Rc::<[u8]>::from(backup::encode_response(
            code,
            &report.map_err(|_| message.unwrap_or_default().to_string()),
        ))
    };
    Ok(Streamed::single(request.version, answer, |bytes| {
        Encoder::own(Vec::new(), bytes, |&byte, out| out.push(byte))
    })
    .into())
}
