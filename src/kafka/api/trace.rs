//! keelmq's own request, v0: the flight recorder's events. It needs `Describe` on the cluster.

use std::rc::Rc;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed};
use crate::auth::Operation;
use crate::health::TraceRequest;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::wire::trace;
use crate::mail::Outcomes;

pub fn begin(
    _: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let since_us = trace::decode_request(&request.body)?;
    let allowed = authorize::require_on_cluster(context, Operation::Describe);
    let report = allowed.is_ok().then(|| context.reserve_urgent_report(usize::MAX)).transpose()?;
    let asked = allowed.map(|()| TraceRequest::ask(since_us, context.catalog, context.tasks));
    let gather = |outcomes: &mut Outcomes, context: &Context| {
        let found = asked.map(|it| it.gather(outcomes, context.catalog, &context.client.principal));
        let (error_code, found) = (Refusal::of(&found).0, found.unwrap_or_default());
        (trace::encode_head(error_code, &found), Rc::from(found.events))
    };
    let response = Streamed::single(request.version, gather, |(head, events)| {
        Encoder::own(head.clone(), events, trace::encode)
    });
    Ok(report.into_iter().fold(response, Streamed::charged_to).into())
}
