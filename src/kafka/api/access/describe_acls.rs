//! DescribeAcls, v1 to v3: those that pass a filter, by resource.

use std::collections::BTreeMap;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

use super::filter::Filter;
use super::{Context, Kafka, Pending, ProtocolError, Request, admit, guard, whom};
use crate::auth::Operation;
use crate::kafka::error::Refusal;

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
    Ok(Pending::after_tasks(request.version, move |_, context| {
        let mut resources = BTreeMap::<_, Vec<_>>::new();
        for acl in context.catalog.access.acls() {
            if filter.as_ref().is_ok_and(|filter| filter.matches(acl)) {
                let (principal, host) = whom(acl);
                resources.entry((acl.kind, acl.pattern, &acl.name)).or_default().push(
                    AclDescription::default()
                        .with_principal(principal)
                        .with_host(host)
                        .with_operation(acl.operation.code())
                        .with_permission_type(acl.permission.code()),
                );
            }
        }
        let resources = resources.into_iter().map(|((kind, pattern, name), acls)| {
            DescribeAclsResource::default()
                .with_resource_type(kind.code())
                .with_pattern_type(pattern.code())
                .with_resource_name(name.clone().into())
                .with_acls(acls)
        });
        let (code, message) = Refusal::of(&filter);
        DescribeAclsResponse::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_resources(resources.collect())
    }))
}
