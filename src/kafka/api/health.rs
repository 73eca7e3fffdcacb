//! keelmq's own request, v0: what is wrong with this node. It needs `Describe` on the cluster.

use std::rc::Rc;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed};
use crate::auth::Operation;
use crate::health::Inspection;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::wire::health;
use crate::mail::Outcomes;

pub fn begin(
    _: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let allowed = authorize::require_on_cluster(context, Operation::Describe);
    let report = allowed.is_ok().then(|| context.reserve_urgent_report(usize::MAX)).transpose()?;
    let asked = allowed.map(|()| Inspection::ask(context.catalog, context.tasks));
    let gather = |outcomes: &mut Outcomes, context: &Context| {
        let problems = asked.map(|it| {
            it.problems(outcomes, context.catalog, &context.client.principal, context.now.unix_ms)
        });
        Rc::<[u8]>::from(health::encode_response(
            Refusal::of(&problems).0,
            &problems.unwrap_or_default(),
        ))
    };
    let response = Streamed::single(request.version, gather, |bytes| {
        Encoder::own(Vec::new(), bytes, |&byte, out| out.push(byte))
    });
    Ok(report.into_iter().fold(response, Streamed::charged_to).into())
}
