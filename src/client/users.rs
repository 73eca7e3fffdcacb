//! Users and their SCRAM credentials. A password is salted here, and never sent.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::describe_user_scram_credentials_request::UserName;
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};

use super::directory::BOOTSTRAP;
use super::error::only;
use super::scram::Salted;
use super::{ClientError, Cluster, Password};
use crate::auth::scram::{Mechanism, SALT_BYTES};

pub struct User {
    pub name: String,
    /// Each mechanism that has a credential, with its iterations.
    pub credentials: Vec<(Mechanism, u32)>,
}

impl Cluster {
    /// The user of that name if there is one, or without a name every user, in order.
    pub fn users(&mut self, name: Option<&str>) -> Result<Vec<User>, ClientError> {
        let wanted = name.map(|name| vec![UserName::default().with_name(name.to_owned().into())]);
        let request = DescribeUserScramCredentialsRequest::default().with_users(wanted);
        let reply = self.with_retries(|cluster| cluster.call(BOOTSTRAP, &request))?;
        ClientError::check(reply.error_code, reply.error_message.as_ref(), || "users".into())?;
        let mut users = Vec::new();
        for found in reply.results {
            if found.error_code == ResponseError::ResourceNotFound.code() {
                continue;
            }
            let subject = || format!("user {}", found.user);
            ClientError::check(found.error_code, found.error_message.as_ref(), subject)?;
            let credentials = Mechanism::ALL.iter().filter_map(|&mechanism| {
                let mut infos = found.credential_infos.iter();
                let info = infos.find(|it| it.mechanism == mechanism.code())?;
                Some((mechanism, info.iterations.try_into().ok()?))
            });
            users.push(User { name: found.user.to_string(), credentials: credentials.collect() });
        }
        users.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(users)
    }

    pub fn set_credential(
        &mut self,
        user: &str,
        mechanism: Mechanism,
        password: &Password,
        iterations: u32,
    ) -> Result<(), ClientError> {
        let salt = rand::random::<[u8; SALT_BYTES]>().into();
        let Salted { salt, key, .. } = Salted::new(mechanism, password, salt, iterations);
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(user.to_owned().into())
            .with_mechanism(mechanism.code())
            .with_iterations(iterations as i32)
            .with_salt(salt.into())
            .with_salted_password(key.into());
        let request = AlterUserScramCredentialsRequest::default();
        self.alter_user(user, &request.with_upsertions(vec![upsertion]))
    }

    /// A user exists for as long as it has a credential.
    pub fn delete_credential(
        &mut self,
        user: &str,
        mechanism: Mechanism,
    ) -> Result<(), ClientError> {
        let deletion = ScramCredentialDeletion::default()
            .with_name(user.to_owned().into())
            .with_mechanism(mechanism.code());
        let request = AlterUserScramCredentialsRequest::default();
        self.alter_user(user, &request.with_deletions(vec![deletion]))
    }

    /// Kafka takes one change to a user in a request. Any broker passes it to the controller, and
    /// the open connection needs no new login, for which the password may just have changed.
    fn alter_user(
        &mut self,
        user: &str,
        request: &AlterUserScramCredentialsRequest,
    ) -> Result<(), ClientError> {
        let subject = || format!("user {user}");
        let result = only(self.call(BOOTSTRAP, request)?.results, subject)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), subject)
    }
}
