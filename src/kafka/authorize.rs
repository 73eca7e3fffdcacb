//! What a request's client may do. Handlers ask before they look anything up, so that a refusal does not
//! tell whether the resource exists.

use kafka_protocol::ResponseError as Code;

use super::audit::actor;
use super::error::Refusal;
use crate::auth::{CLUSTER, Kind, Operation};
use crate::base::audit;
use crate::net::Context;

const NOT_ASKED: i32 = i32::MIN;

/// For what is left out of a reply, rather than refused.
pub fn may(context: &Context, operation: Operation, kind: Kind, name: &str) -> bool {
    context.catalog.access.allows(&context.client.principal, operation, kind, name)
}

/// The refusal does not give the name, which a client that has asked by id may not know.
pub fn require(
    context: &Context,
    operation: Operation,
    kind: Kind,
    name: &str,
) -> Result<(), Refusal> {
    if may(context, operation, kind, name) {
        return Ok(());
    }
    let user = &context.client.principal.user;
    // Most replies have only a code, and the operator needs to know which ACL is missing.
    audit::denial(
        actor(context),
        &operation.to_string(),
        &format!("{kind} {name}"),
        context.now.unix_ms,
    );
    let message = format!("user {user:?} is not allowed the operation {operation} on this {kind}");
    Err(Refusal::new(code(kind), message))
}

pub fn require_on_cluster(context: &Context, operation: Operation) -> Result<(), Refusal> {
    require(context, operation, Kind::Cluster, CLUSTER)
}

pub fn require_creation(context: &Context, topic: &str) -> Result<(), Refusal> {
    if may(context, Operation::Create, Kind::Cluster, CLUSTER) {
        return Ok(());
    }
    require(context, Operation::Create, Kind::Topic, topic)
}

/// Whether this is the code of a denial. One of a whole request goes before its parts' errors.
pub fn is_denial(error_code: i16) -> bool {
    Kind::ALL.iter().any(|&kind| code(kind).code() == error_code)
}

fn code(kind: Kind) -> Code {
    match kind {
        Kind::Topic => Code::TopicAuthorizationFailed,
        Kind::Group => Code::GroupAuthorizationFailed,
        Kind::Cluster => Code::ClusterAuthorizationFailed,
        Kind::TransactionalId => Code::TransactionalIdAuthorizationFailed,
    }
}

/// The value of a reply's `authorized_operations`: a bit for each, at its code.
pub fn operations(context: &Context, kind: Kind, name: &str, is_asked: bool) -> i32 {
    use Operation::*;
    let own: &[Operation] = match kind {
        _ if !is_asked => return NOT_ASKED,
        _ if !may(context, Describe, kind, name) => return 0,
        Kind::Cluster => &[Create, Alter, ClusterAction, IdempotentWrite],
        Kind::Group => &[Read, Delete],
        Kind::Topic => &[Read, Write, Create, Delete, Alter],
        Kind::TransactionalId => &[Write],
    };
    let all = own.iter().chain(&[Describe, DescribeConfigs, AlterConfigs]);
    all.filter(|&&it| may(context, it, kind, name)).fold(0, |set, it| set | 1 << it.code())
}
