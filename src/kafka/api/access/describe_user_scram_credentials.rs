//! DescribeUserScramCredentials, v0: each user's mechanisms and iterations, and nothing secret. A
//! request that names nobody is about all.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as Described,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use super::{Context, Kafka, Pending, ProtocolError, Request, admit, guard, repeated};
use crate::auth::{Credential, Operation};
use crate::kafka::error::Refusal;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeUserScramCredentialsRequest { users, .. } =
        request.decode(&guard::DESCRIBE_USER_SCRAM_CREDENTIALS, kafka)?;
    let (admitted, access) = (admit(kafka, context, Operation::Describe), &context.catalog.access);
    let named = || users.iter().flatten().map(|user| user.name.as_str());
    let (mut names, twice) = (BTreeSet::from_iter(named()), repeated(named()));
    if names.is_empty() {
        names.extend(access.users().keys().map(|name| &**name));
    }
    let results = names.into_iter().filter(|_| admitted.is_ok()).map(|name| {
        let found = match access.users().get(name) {
            _ if twice.contains(name) => {
                Err(Refusal::new(Code::DuplicateResource, "the user is named twice"))
            }
            found => {
                found.ok_or_else(|| Refusal::new(Code::ResourceNotFound, "there is no such user"))
            }
        };
        let (code, message) = Refusal::of(&found);
        Described::default()
            .with_user(name.to_string().into())
            .with_error_code(code)
            .with_error_message(message)
            .with_credential_infos(found.iter().flat_map(|it| it.iter()).map(describe).collect())
    });
    let (code, message) = Refusal::of(&admitted);
    let response = DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect());
    Ok(Pending::reply(request.version, response))
}

fn describe(credential: &Credential) -> CredentialInfo {
    CredentialInfo::default()
        .with_mechanism(credential.mechanism.code())
        .with_iterations(credential.iterations as i32)
}
