//! A client's connection, which may be lost at any time and is then made anew.

use std::any::type_name;
use std::fmt::Debug;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::Request;

use super::context::{Partition, TrialContext};
use crate::simulation::client::Client;

/// What a broker in trouble may answer to anything.
const PASSING: [Code; 6] = [
    Code::NotEnoughReplicas,
    Code::KafkaStorageError,
    Code::NotLeaderOrFollower,
    Code::CoordinatorNotAvailable,
    Code::CoordinatorLoadInProgress,
    Code::ConcurrentTransactions,
];

pub struct Connection {
    pub context: Rc<TrialContext>,
    /// With the life of the broker that it leads to.
    open: Option<(u64, Client)>,
}

/// The error in a reply, unless it is one that passes. `None` is worth a retry.
pub fn outcome(code: i16) -> Option<Result<(), Code>> {
    match Code::try_from_code(code) {
        Some(code) if PASSING.contains(&code) => None,
        code => Some(code.map_or(Ok(()), Err)),
    }
}

impl Connection {
    pub fn new(context: &Rc<TrialContext>) -> Self {
        Self { context: Rc::clone(context), open: None }
    }

    pub fn send(&mut self, request: &impl Request) {
        let (broker_starts, world) = (self.context.broker_starts.get(), &self.context.world);
        self.open.take_if(|(own, _)| *own != broker_starts);
        self.open.get_or_insert_with(|| (broker_starts, Client::connect(world))).1.send(request);
    }

    /// `None` if the connection is lost or the client tires of it. The request may yet take effect.
    pub async fn reply<R: Request>(&mut self) -> Option<R::Response> {
        let (context, (broker_starts, client)) = (&self.context, self.open.as_ref()?);
        let is_stale = || context.broker_starts.get() != *broker_starts;
        let has_ended = || context.world.state().network.has_ended(client.socket);
        let is_hasty = !context.is_calm.get() && context.one_in(10);
        let patience =
            Duration::from_millis(if is_hasty { 1 << context.within(0..10) } else { 20_000 });
        context.wait(patience, || is_stale() || client.has_reply() || has_ended()).await;
        let reply = if is_stale() { None } else { client.take_reply::<R>() };
        if reply.is_none() {
            tracing::debug!("a client gives up on {}", type_name::<R>());
            self.hang_up();
        }
        reply
    }

    pub fn hang_up(&mut self) {
        if let Some((_, client)) = self
            .open
            .take()
            .filter(|(broker_starts, _)| *broker_starts == self.context.broker_starts.get())
        {
            self.context.world.state().network.close(client.socket);
        }
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> Option<R::Response> {
        self.send(request);
        self.reply::<R>().await
    }

    /// Asks until the answer is final. `code` finds the error in it.
    pub async fn call_until_final<R: Request>(
        &mut self,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, Code> {
        loop {
            if let Some(response) = self.call(request).await
                && let Some(outcome) = outcome(code(&response))
            {
                return outcome.map(|()| response);
            }
            self.context.back_off().await;
        }
    }

    /// Notes an error that only the deletion of the partition's topic can explain.
    pub fn note_unexpected(&self, request: &str, partition: &Partition, code: impl Debug) {
        if self.context.exists(&partition.topic) {
            let Partition { topic, index } = partition;
            self.context.fail(format!("{request} for {}/{index} got {code:?}", topic.topic));
        }
    }
}
