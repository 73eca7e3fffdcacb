//! DeleteAcls, v1 to v3. An ACL is reported once, under the first filter that it passes.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};

use super::filter::Filter;
use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, admit, ask, guard, invalid,
    whom,
};
use crate::auth::{Acl, Amendment, Operation};
use crate::kafka::error::Refusal;

/// Each is compared with every ACL, on the shard.
const MAX_FILTERS: usize = 1000;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DeleteAclsRequest { filters, .. } = request.decode(&guard::DELETE_ACLS, kafka)?;
    let admitted = admit(kafka, context, Operation::Alter).and_then(|()| match filters.len() {
        ..=MAX_FILTERS => Ok(()),
        _ => Err(invalid(format!("a request has {MAX_FILTERS} filters at most"))),
    });
    let mut left =
        admitted.as_ref().map_or(Vec::new(), |()| context.catalog.access.acls().to_vec());
    request.keep(4 * size_of_val(&left[..]));
    let asked = Vec::from_iter(filters.into_iter().map(|fields| {
        let filter = admitted.clone().and_then(|()| Filter::new(fields))?;
        let matched = Vec::from_iter(left.extract_if(.., |acl| filter.matches(acl)));
        Ok((ask(context, Amendment::Revoke(matched.clone())), matched))
    }));
    Ok(Streamed::array_of(
        request.version,
        asked,
        |asked: Result<_, Refusal>, outcomes, _| {
            asked.and_then(|(handle, matched)| {
                Ok(outcomes.take(handle).map(|()| Rc::from(matched))?)
            })
        },
        |deleted: &Result<Rc<[Arc<Acl>]>, Refusal>| {
            let (code, message) = Refusal::of(deleted);
            let result =
                DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
            let Ok(acls) = deleted else { return Encoder::whole(result) };
            Encoder::list(move |all| result.clone().with_matching_acls(all), acls, describe)
        },
        |results| DeleteAclsResponse::default().with_filter_results(results),
    )
    .into())
}

fn describe(acl: &Arc<Acl>) -> DeleteAclsMatchingAcl {
    let (principal, host) = whom(acl);
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind.code())
        .with_resource_name(acl.name.clone().into())
        .with_pattern_type(acl.pattern.code())
        .with_principal(principal)
        .with_host(host)
        .with_operation(acl.operation.code())
        .with_permission_type(acl.permission.code())
}
