//! DescribeAcls, v1 to v3: those that pass a filter, by resource.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::filter::Filter;
use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, admit, guard, whom,
};
use crate::auth::{Acl, Kind, Operation, Pattern};
use crate::kafka::error::Refusal;
use crate::mail::Outcomes;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let asking: DescribeAclsRequest = request.decode(&guard::DESCRIBE_ACLS, kafka)?;
    let fields = DeleteAclsFilter::default()
        .with_resource_type_filter(asking.resource_type_filter)
        .with_resource_name_filter(asking.resource_name_filter)
        .with_pattern_type_filter(asking.pattern_type_filter)
        .with_principal_filter(asking.principal_filter)
        .with_host_filter(asking.host_filter)
        .with_operation(asking.operation)
        .with_permission_type(asking.permission_type);
    let filter = admit(kafka, context, Operation::Describe).and_then(|()| Filter::new(fields));
    let (code, message) = Refusal::of(&filter);
    let acls = context.catalog.access.acls().iter();
    let mut acls =
        Vec::from_iter(acls.filter(|acl| filter.as_ref().is_ok_and(|it| it.matches(acl))).cloned());
    request.keep(6 * size_of_val(&acls[..]));
    acls.sort_by(|a, b| resource_of(a).cmp(&resource_of(b)));
    let mut acls = acls.into_iter().peekable();
    let next = move |_: &mut Outcomes, _: &Context| {
        let first = Arc::clone(acls.peek()?);
        let is_alike = |acl: &Arc<Acl>| resource_of(acl) == resource_of(&first);
        Some(Rc::from_iter(std::iter::from_fn(|| acls.next_if(is_alike))))
    };
    let response =
        DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    let around = move |resources| response.clone().with_resources(resources);
    Ok(Streamed::array(request.version, next, describe, around).into())
}

fn resource_of(acl: &Acl) -> (Kind, Pattern, &str) {
    (acl.kind, acl.pattern, &acl.name)
}

/// The ACLs of one resource.
fn describe(acls: &Rc<[Arc<Acl>]>) -> Encoder<DescribeAclsResource> {
    let (kind, pattern, name) = resource_of(&acls[0]);
    let resource = DescribeAclsResource::default()
        .with_resource_type(kind.code())
        .with_pattern_type(pattern.code())
        .with_resource_name(name.to_string().into());
    Encoder::list(
        move |acls| resource.clone().with_acls(acls),
        acls,
        |acl| {
            let (principal, host) = whom(acl);
            AclDescription::default()
                .with_principal(principal)
                .with_host(host)
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission.code())
        },
    )
}
