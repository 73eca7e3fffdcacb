//! Checks passwords for the threads that receive clients.
//!
//! A shard only hands out the stored credentials. Hashing runs on one thread of low priority. A user
//! that does not exist gets a decoy, so that it is answered like one that does, and as slowly.

use std::net::IpAddr;
use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;
use std::time::Duration;
use std::{io, thread};

use tokio::sync::oneshot;

use super::{Account, Credential, CredentialsRequest, Mechanism, Policy, Principal, UserId};
use crate::io::process;

/// From a login's start until a wrong password is refused. Few may be authenticating at once, so this
/// bounds how fast they can guess. It also hides how long the hash took, which differs between users.
pub const PENALTY: Duration = Duration::from_millis(100);

struct Job {
    credential: Credential,
    password: Vec<u8>,
    reply: oneshot::Sender<bool>,
}

/// A caller waits for its answer before it asks again, so the callers bound its queues.
#[derive(Clone)]
pub struct Verifier {
    policy: Policy,
    inquiries: Sender<CredentialsRequest>,
    waker: Waker,
    jobs: Sender<Job>,
}

impl Verifier {
    /// The shard that `waker` wakes has to answer the inquiries.
    pub fn start(policy: Policy, waker: Waker) -> io::Result<(Self, Receiver<CredentialsRequest>)> {
        let ((inquiries, for_shard), (jobs, queue)) = (mpsc::channel(), mpsc::channel::<Job>());
        thread::Builder::new().name("passwords".into()).spawn(move || {
            process::lower_priority();
            for job in queue.iter().filter(|job| !job.reply.is_closed()) {
                _ = job.reply.send(job.credential.is_of(&job.password));
            }
        })?;
        Ok((Self { policy, inquiries, waker, jobs }, for_shard))
    }

    /// The principal of a client that has authenticated as `user`, or of an anonymous client.
    pub fn principal(&self, user: Option<&str>, host: Option<IpAddr>) -> Principal {
        self.policy.principal(user, host)
    }

    /// The principal of a client that has given a user's password.
    pub fn logged_in(&self, user: &str, id: UserId, host: Option<IpAddr>) -> Principal {
        Principal { id: Some(id), ..self.principal(Some(user), host) }
    }

    /// The user's credential for this mechanism or for any, or else a decoy. `None` if the broker
    /// has stopped.
    pub async fn credential(&self, user: &str, mechanism: Option<Mechanism>) -> Option<Credential> {
        let Account { credentials, decoys, .. } = self.account(user).await?;
        let fits = |it: &&Credential| mechanism.is_none_or(|wanted| it.mechanism == wanted);
        // The decoy is made for a real user too, so that both answers take as long.
        let decoy =
            decoys.decoy_credential(user, &credentials, mechanism.unwrap_or(Mechanism::Sha256));
        Some(credentials.iter().find(fits).cloned().unwrap_or(decoy))
    }

    /// `None` if the broker has stopped.
    pub async fn is_password(&self, credential: &Credential, password: &[u8]) -> Option<bool> {
        let (reply, answer) = oneshot::channel();
        self.jobs
            .send(Job { credential: credential.clone(), password: password.into(), reply })
            .ok()?;
        answer.await.ok()
    }

    /// The user's id, if it still has the credential that a client has just proved to know. It may have
    /// been deleted or changed while the client or the hash took its time. The outer `None` means that
    /// the broker has stopped.
    pub async fn confirm(&self, user: &str, proved: &Credential) -> Option<Option<UserId>> {
        let Account { id, credentials, .. } = self.account(user).await?;
        Some(id.filter(|_| credentials.contains(proved)))
    }

    /// The name, if it is a user's. It is for the audit log, and must not reach the client.
    pub async fn known<'a>(&self, user: &'a str) -> Option<&'a str> {
        self.account(user).await?.id.map(|_| user)
    }

    async fn account(&self, user: &str) -> Option<Account> {
        let (reply, answer) = oneshot::channel();
        self.inquiries.send(CredentialsRequest { user: user.into(), reply }).ok()?;
        self.waker.wake_by_ref();
        answer.await.ok()
    }
}
