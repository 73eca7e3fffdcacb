//! Creates, lists and deletes ACLs.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::directory::BOOTSTRAP;
use super::{ClientError, Cluster};

/// In a filter, for any of the codes.
const ANY: i8 = 1;

/// One ACL. It keeps Kafka's codes, because another broker may have kinds that keelmq lacks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub principal: String,
    pub kind: i8,
    pub name: String,
    pub pattern: i8,
    pub permission: i8,
    pub operation: i8,
    pub host: String,
}

fn subject() -> String {
    "ACLs".into()
}

impl Cluster {
    /// Every ACL, in order.
    pub fn acls(&mut self) -> Result<Vec<Acl>, ClientError> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let reply = self.with_retries(|cluster| cluster.call(BOOTSTRAP, &request))?;
        ClientError::check(reply.error_code, reply.error_message.as_ref(), subject)?;
        let acls = reply.resources.iter().flat_map(|resource| {
            resource.acls.iter().map(|it| Acl {
                principal: it.principal.to_string(),
                kind: resource.resource_type,
                name: resource.resource_name.to_string(),
                pattern: resource.pattern_type,
                permission: it.permission_type,
                operation: it.operation,
                host: it.host.to_string(),
            })
        });
        let mut acls: Vec<_> = acls.collect();
        acls.sort();
        Ok(acls)
    }

    /// Creating an ACL that exists already is no error.
    pub fn create_acls(&mut self, acls: &[Acl]) -> Result<(), ClientError> {
        let creations = acls.iter().cloned().map(|acl| {
            AclCreation::default()
                .with_resource_type(acl.kind)
                .with_resource_name(acl.name.into())
                .with_resource_pattern_type(acl.pattern)
                .with_principal(acl.principal.into())
                .with_host(acl.host.into())
                .with_operation(acl.operation)
                .with_permission_type(acl.permission)
        });
        let request = CreateAclsRequest::default().with_creations(creations.collect());
        let results = self.with_retries(|cluster| cluster.call(BOOTSTRAP, &request))?.results;
        for result in &results {
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
        }
        check_count(results.len(), acls)
    }

    /// Deletes exactly these ACLs. An ACL that does not exist is no error.
    pub fn delete_acls(&mut self, acls: &[Acl]) -> Result<(), ClientError> {
        let filters = acls.iter().cloned().map(|acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.kind)
                .with_resource_name_filter(Some(acl.name.into()))
                .with_pattern_type_filter(acl.pattern)
                .with_principal_filter(Some(acl.principal.into()))
                .with_host_filter(Some(acl.host.into()))
                .with_operation(acl.operation)
                .with_permission_type(acl.permission)
        });
        let request = DeleteAclsRequest::default().with_filters(filters.collect());
        let results =
            self.with_retries(|cluster| cluster.call(BOOTSTRAP, &request))?.filter_results;
        for result in &results {
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
            for it in &result.matching_acls {
                ClientError::check(it.error_code, it.error_message.as_ref(), subject)?;
            }
        }
        check_count(results.len(), acls)
    }
}

fn check_count(results: usize, acls: &[Acl]) -> Result<(), ClientError> {
    let incomplete = || ClientError::Incomplete { subject: "some of the ACLs".into() };
    (results == acls.len()).then_some(()).ok_or_else(incomplete)
}
