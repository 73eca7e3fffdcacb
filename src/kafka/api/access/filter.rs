//! Which ACLs a DescribeAcls or a DeleteAcls is about.

use std::net::IpAddr;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use super::{USER, invalid, parse_host};
use crate::auth::Acl;
use crate::kafka::error::Refusal;

const UNKNOWN: i8 = 0;
const ANY: i8 = 1;
/// As a pattern: every ACL that is about the resource of the filter's name.
const MATCH: i8 = 2;

pub struct Filter {
    fields: DeleteAclsFilter,
    host: Option<Option<IpAddr>>,
}

impl Filter {
    /// The two requests have the same fields.
    pub fn new(fields: DeleteAclsFilter) -> Result<Self, Refusal> {
        let DeleteAclsFilter { resource_type_filter, pattern_type_filter, .. } = fields;
        let codes =
            [resource_type_filter, pattern_type_filter, fields.operation, fields.permission_type];
        if codes.contains(&UNKNOWN) {
            return Err(invalid(
                "the filter has a resource type, pattern, operation or permission that is unknown",
            ));
        }
        Ok(Self { host: fields.host_filter.as_deref().and_then(parse_host), fields })
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let (it, passes) = (&self.fields, |wanted, code| wanted == ANY || wanted == code);
        let name = it.resource_name_filter.as_deref();
        let has_name = match it.pattern_type_filter {
            MATCH => name.is_none_or(|name| acl.covers(name)),
            wanted => {
                passes(wanted, acl.pattern.code()) && name.is_none_or(|name| name == acl.name)
            }
        };
        has_name
            && passes(it.resource_type_filter, acl.kind.code())
            && passes(it.operation, acl.operation.code())
            && passes(it.permission_type, acl.permission.code())
            && (it.host_filter.is_none() || self.host == Some(acl.host))
            && it
                .principal_filter
                .as_ref()
                .is_none_or(|it| it.strip_prefix(USER) == Some(&acl.user))
    }
}
