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

use super::scram::{ITERATIONS, SALT_BYTES};
use super::{Credential, Inquiry, Mechanism, Policy, Principal};
use crate::io::process;

/// For a wrong password. Few may be authenticating at once, so this bounds how fast they can guess.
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
    inquiries: Sender<Inquiry>,
    waker: Waker,
    jobs: Sender<Job>,
    decoy_key: [u8; 32],
}

impl Verifier {
    /// The shard that `waker` wakes has to answer the inquiries.
    pub fn start(policy: Policy, waker: Waker) -> io::Result<(Self, Receiver<Inquiry>)> {
        let ((inquiries, for_shard), (jobs, queue)) = (mpsc::channel(), mpsc::channel::<Job>());
        thread::Builder::new().name("passwords".into()).spawn(move || {
            process::lower_priority();
            for job in queue.iter().filter(|job| !job.reply.is_closed()) {
                _ = job.reply.send(job.credential.is_of(&job.password));
            }
        })?;
        Ok((Self { policy, inquiries, waker, jobs, decoy_key: rand::random() }, for_shard))
    }

    /// For a client that has proved to be `user`, or that has not been asked.
    pub fn principal(&self, user: Option<&str>, host: Option<IpAddr>) -> Principal {
        self.policy.principal(user, host)
    }

    /// The user's for this mechanism or for any, or else a decoy. `None` if the broker has stopped.
    pub async fn credential(&self, user: &str, mechanism: Option<Mechanism>) -> Option<Credential> {
        let (reply, answer) = oneshot::channel();
        self.inquiries.send(Inquiry { user: user.into(), reply }).ok()?;
        self.waker.wake_by_ref();
        let stored = answer.await.ok()?;
        let found = stored.iter().find(|it| mechanism.is_none_or(|wanted| it.mechanism == wanted));
        let decoy = self.decoy(user, mechanism.unwrap_or(Mechanism::Sha256));
        Some(found.cloned().unwrap_or(decoy))
    }

    /// `None` if the broker has stopped.
    pub async fn is_password(&self, user: &str, password: &[u8]) -> Option<bool> {
        let (credential, (reply, answer)) =
            (self.credential(user, None).await?, oneshot::channel());
        self.jobs.send(Job { credential, password: password.into(), reply }).ok()?;
        answer.await.ok()
    }

    /// Its salt is the same at each attempt, and no password fits it.
    fn decoy(&self, user: &str, mechanism: Mechanism) -> Credential {
        let salt = mechanism.hmac(&self.decoy_key, user.as_bytes())[..SALT_BYTES].to_vec();
        Credential::of_salted(mechanism, ITERATIONS, &rand::random::<[u8; 32]>(), salt)
    }
}
