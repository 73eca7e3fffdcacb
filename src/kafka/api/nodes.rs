//! keelmq's own request, v0: a cluster's nodes. Asking needs `Describe` on the cluster, and an operation `Alter`.

use std::rc::Rc;

use kafka_protocol::ResponseError as Code;

use super::{Context, Kafka, Pending, ProtocolError, Request};
use crate::auth::Operation;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::pending::{Encoder, Streamed};
use crate::kafka::wire::nodes;
use crate::mail::{Outcomes, Task};
use crate::meta::{NodeError, Overview, Planned};

pub fn begin(
    _: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let nodes::Request { operation, is_dry_run } = postcard::from_bytes(&request.body)?;
    let needed = if operation.is_some() { Operation::Alter } else { Operation::Describe };
    let allowed = authorize::require_on_cluster(context, needed);
    let report = allowed.is_ok().then(|| context.reserve_urgent_report(usize::MAX)).transpose()?;
    let operation = operation.filter(|_| context.catalog.cluster.is_some());
    let asked =
        allowed.map(|()| operation.map(|it| context.tasks.push(Task::operate(it, is_dry_run))));
    let answer = move |outcomes: &mut Outcomes, context: &Context| {
        let answer = asked.and_then(|handle| {
            let planned =
                handle.map_or(Ok(Planned::default()), |it| outcomes.take(it)).map_err(refusal)?;
            let alone = || {
                Refusal::new(
                    Code::InvalidRequest,
                    "this is a single node, and no member of a cluster",
                )
            };
            Ok((Overview::of(context.catalog).ok_or_else(alone)?, planned))
        });
        let (code, message) = Refusal::of(&answer);
        Rc::<[u8]>::from(nodes::encode_response(
            code,
            &answer.map_err(|_| message.unwrap_or_default().to_string()),
        ))
    };
    let response = Streamed::single(request.version, answer, |bytes| {
        Encoder::own(Vec::new(), bytes, |&byte, out| out.push(byte))
    });
    Ok(report.into_iter().fold(response, Streamed::charged_to).into())
}

fn refusal(error: NodeError) -> Refusal {
    Refusal::new(
        if error == NodeError::NoQuorum { Code::RequestTimedOut } else { Code::PolicyViolation },
        error,
    )
}
