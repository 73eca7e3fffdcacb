//! CreateAcls, v1 to v3. Each succeeds or fails by itself, and one that exists already succeeds.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::{
    Context, Kafka, Pending, ProtocolError, Request, USER, admit, ask, guard, invalid, parse_host,
};
use crate::auth::{Acl, Amendment, Kind, Operation, Pattern, Permission};
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let CreateAclsRequest { creations, .. } = request.decode(&guard::CREATE_ACLS, kafka)?;
    let admitted = admit(kafka, context, Operation::Alter);
    let asked = Vec::from_iter(creations.iter().map(|creation| {
        admitted
            .clone()
            .and_then(|()| interpret(creation))
            .map(|it| ask(context, Amendment::Grant(it)))
    }));
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        let results = asked.into_iter().map(|asked| {
            let (code, message) = Refusal::of(&answer(asked, outcomes));
            AclCreationResult::default().with_error_code(code).with_error_message(message)
        });
        CreateAclsResponse::default().with_results(results.collect())
    }))
}

fn interpret(it: &AclCreation) -> Result<Acl, Refusal> {
    let lacks = |what| move || invalid(format!("an ACL needs {what}"));
    Ok(Acl {
        user: it
            .principal
            .strip_prefix(USER)
            .ok_or_else(lacks("a principal like User:NAME"))?
            .into(),
        kind: Kind::from_code(it.resource_type)
            .ok_or_else(lacks("a topic, a group, a transactional id or the cluster"))?,
        pattern: Pattern::from_code(it.resource_pattern_type)
            .ok_or_else(lacks("a literal or a prefixed pattern"))?,
        name: it.resource_name.to_string(),
        host: parse_host(&it.host).ok_or_else(lacks("an IP address or * as its host"))?,
        operation: Operation::from_code(it.operation).ok_or_else(lacks("a known operation"))?,
        permission: Permission::from_code(it.permission_type)
            .ok_or_else(lacks("to allow or to deny"))?,
    })
}
