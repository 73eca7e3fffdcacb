//! AlterUserScramCredentials, v0. A user's changes are made all or none. The client has salted the
//! password already, so the broker never sees it and has nothing slow to do.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion as Upsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
};

use super::{Context, Kafka, Pending, ProtocolError, Request, admit, ask, guard, repeated};
use crate::auth::{Amendment, Credential, Mechanism, Operation};
use crate::kafka::error::Refusal;
use crate::kafka::submitted::answer;

/// A mechanism's code, and its new password unless that is to go.
type Edit<'a> = (i8, Option<&'a Upsertion>);

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let AlterUserScramCredentialsRequest { deletions, upsertions, .. } =
        request.decode(&guard::ALTER_USER_SCRAM_CREDENTIALS, kafka)?;
    let mut users = BTreeMap::<_, Vec<Edit>>::new();
    deletions.iter().for_each(|it| users.entry(&it.name).or_default().push((it.mechanism, None)));
    upsertions
        .iter()
        .for_each(|it| users.entry(&it.name).or_default().push((it.mechanism, Some(it))));
    let admitted = admit(kafka, context, Operation::Alter);
    let asked = Vec::from_iter(users.into_iter().map(|(user, edits)| {
        let amendment = admitted.clone().and_then(|()| interpret(user, &edits));
        (user.clone(), amendment.map(|amendment| ask(context, amendment)))
    }));
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        let results = asked.into_iter().map(|(user, asked)| {
            let (code, message) = Refusal::of(&answer(asked, outcomes));
            AlterUserScramCredentialsResult::default()
                .with_user(user)
                .with_error_code(code)
                .with_error_message(message)
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }))
}

fn interpret(user: &str, edits: &[Edit]) -> Result<Amendment, Refusal> {
    if !repeated(edits.iter().map(|(code, _)| code)).is_empty() {
        return Err(Refusal::new(Code::DuplicateResource, "a mechanism is named twice"));
    }
    let (mut set, mut removed) = (Vec::new(), Vec::new());
    for &(code, upsertion) in edits {
        let mechanism = Mechanism::from_code(code).ok_or_else(|| {
            Refusal::new(
                Code::UnsupportedSaslMechanism,
                "there are SCRAM-SHA-256 and SCRAM-SHA-512",
            )
        })?;
        match upsertion {
            None => removed.push(mechanism),
            Some(it) if it.salted_password.len() == mechanism.key_bytes() => {
                set.push(Credential::of_salted(
                    mechanism,
                    it.iterations as u32,
                    &it.salted_password,
                    it.salt.to_vec(),
                ))
            }
            Some(_) => {
                let message =
                    format!("a salted password of {mechanism} has {} bytes", mechanism.key_bytes());
                return Err(Refusal::new(Code::UnacceptableCredential, message));
            }
        }
    }
    Ok(Amendment::Passwords { user: user.into(), set, removed })
}
