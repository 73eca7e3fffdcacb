//! DescribeUserScramCredentials, v0: each user's mechanisms and iterations, and nothing secret. A
//! request that names nobody is about all.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult as Described,
};
use kafka_protocol::messages::{
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, repeated};
use crate::auth::{Credential, Operation};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeUserScramCredentialsRequest { users, .. } =
        request.decode(&guard::DESCRIBE_USER_SCRAM_CREDENTIALS, kafka)?;
    // Also where nobody authenticates, since `kafka-configs.sh` asks for these with a user's quotas.
    let admitted = authorize::require_on_cluster(context, Operation::Describe);
    let access = &context.catalog.access;
    let named = || users.iter().flatten().map(|user| Arc::<str>::from(user.name.as_str()));
    let (mut names, twice) = (Vec::from_iter(BTreeSet::from_iter(named())), repeated(named()));
    if admitted.is_err() {
        names.clear();
    } else if names.is_empty() {
        names.extend(access.users().keys().cloned());
    }
    request.keep(size_of_val(&names[..]));
    let (code, message) = Refusal::of(&admitted);
    let response = DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_error_message(message);
    Ok(Streamed::array_of(
        request.version,
        names,
        move |name, _, context| {
            let found = match context.catalog.access.users().get(&name) {
                _ if twice.contains(&name) => {
                    Err((Code::DuplicateResource, "the user is named twice"))
                }
                found => found.cloned().ok_or((Code::ResourceNotFound, "there is no such user")),
            };
            (name, found)
        },
        |(name, found)| {
            let found = found.as_ref().map_err(|&(code, message)| Refusal::new(code, message));
            let (code, message) = Refusal::of(&found);
            let user = Described::default()
                .with_user(name.to_string().into())
                .with_error_code(code)
                .with_error_message(message);
            let credentials = found.iter().flat_map(|it| it.iter()).map(describe);
            Encoder::whole(user.with_credential_infos(credentials.collect()))
        },
        move |results| response.clone().with_results(results),
    )
    .into())
}

fn describe(credential: &Credential) -> CredentialInfo {
    CredentialInfo::default()
        .with_mechanism(credential.mechanism.code())
        .with_iterations(credential.iterations as i32)
}
