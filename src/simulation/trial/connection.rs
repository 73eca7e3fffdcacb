//! A client's connection, which may be lost at any time and is then made anew.

use std::any::type_name;
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::Request;

use super::context::{Partition, TrialContext};
use super::routing::{self, Destination};
use crate::simulation::client::Client;
use crate::simulation::client::version;
use kafka_protocol::messages::ApiKey;

/// What a broker in trouble may answer to anything.
const PASSING: [Code; 6] = [
    Code::NotEnoughReplicas,
    Code::KafkaStorageError,
    Code::NotLeaderOrFollower,
    Code::CoordinatorNotAvailable,
    Code::CoordinatorLoadInProgress,
    Code::ConcurrentTransactions,
];

/// And what a member of a cluster may.
const PASSING_IN_CLUSTER: [Code; 4] = [
    Code::NotCoordinator,
    Code::LeaderNotAvailable,
    Code::RequestTimedOut,
    Code::NotEnoughReplicasAfterAppend,
];

pub struct Connection {
    pub context: Rc<TrialContext>,
    /// For each machine, with the life of the broker that it leads to.
    open: BTreeMap<usize, (u64, Client)>,
    /// The requests that await their replies: where each has gone, why, and about which topic.
    sent: VecDeque<(usize, Destination, Option<String>)>,
    /// It speaks as a producer from before KIP-890.
    pub is_old: bool,
    /// Some request has had no reply, and may yet arrive.
    pub has_strays: bool,
    /// That of the last reply.
    topic: Option<String>,
}

impl Connection {
    pub fn new(context: &Rc<TrialContext>) -> Self {
        Self {
            context: Rc::clone(context),
            open: BTreeMap::new(),
            sent: VecDeque::new(),
            is_old: false,
            has_strays: false,
            topic: None,
        }
    }

    /// The error in the last reply, unless it is one that passes. `None` is worth a retry.
    pub fn outcome(&self, code: i16) -> Option<Result<(), Code>> {
        let exists =
            || self.context.topics.borrow().iter().any(|it| Some(&it.topic) == self.topic.as_ref());
        match Code::try_from_code(code) {
            Some(code) if PASSING.contains(&code) => None,
            Some(code) if self.context.cluster.is_some() && PASSING_IN_CLUSTER.contains(&code) => {
                None
            }
            // The node has yet to hear of it.
            Some(Code::UnknownTopicOrPartition) if self.context.cluster.is_some() && exists() => {
                None
            }
            code => Some(code.map_or(Ok(()), Err)),
        }
    }

    /// Requests for one destination go one way for as long as any of them is in flight.
    pub fn send(&mut self, request: &(impl Request + 'static)) {
        let (destination, topic) = routing::classify(request);
        let same = self.sent.iter().find(|it| it.1 == destination);
        let index = same.map_or_else(|| routing::choose(&destination, &self.context), |it| it.0);
        self.send_to(index, request, destination, topic);
    }

    /// For a request that has to go to one machine, whatever it is about.
    pub async fn call_at<R: Request>(
        &mut self,
        index: usize,
        request: &R,
        topic: &str,
    ) -> Option<R::Response> {
        self.send_to(index, request, Destination::Any, Some(topic.into()));
        self.reply::<R>().await
    }

    fn version<R: Request>(&self) -> i16 {
        match ApiKey::try_from(R::KEY).unwrap() {
            ApiKey::AddPartitionsToTxn | ApiKey::AddOffsetsToTxn => 3,
            ApiKey::EndTxn | ApiKey::TxnOffsetCommit if self.is_old => 3,
            ApiKey::Produce if self.is_old => 9,
            _ => version::<R>(),
        }
    }

    fn send_to<R: Request>(
        &mut self,
        index: usize,
        request: &R,
        destination: Destination,
        topic: Option<String>,
    ) {
        let version = self.version::<R>();
        self.sent.push_back((index, destination, topic));
        let Some((world, life)) = self.context.machine(index) else { return };
        self.open.retain(|&at, (own, _)| at != index || *own == life);
        self.open
            .entry(index)
            .or_insert_with(|| (life, Client::connect(world)))
            .1
            .send_as(request, version);
    }

    /// `None` if the connection is lost or the client tires of it. The request may yet take effect.
    pub async fn reply<R: Request>(&mut self) -> Option<R::Response> {
        let (index, _, topic) = self.sent.pop_front()?;
        self.topic = topic;
        let (context, open) = (&self.context, self.open.get(&index));
        let client = || {
            open.filter(|(life, _)| context.machine(index).is_some_and(|it| it.1 == *life))
                .map(|it| &it.1)
        };
        let is_hasty = !context.is_calm.get() && context.one_in(10);
        let patience_ms = match () {
            _ if is_hasty => 1 << context.within(0..10),
            // Another node may have taken over meanwhile.
            _ if context.cluster.is_some() && !context.is_calm.get() => 1 << context.within(8..13),
            _ => 20_000,
        };
        context
            .wait(Duration::from_millis(patience_ms), || {
                client().is_none_or(|it| it.has_reply() || it.has_ended())
            })
            .await;
        let reply = client().and_then(|it| it.take_reply_as::<R>(self.version::<R>()));
        if reply.is_none() {
            tracing::debug!("a client gives up on {}", type_name::<R>());
            self.has_strays = true;
            self.hang_up();
        }
        reply
    }

    pub fn hang_up(&mut self) {
        self.sent.clear();
        for (index, (life, client)) in std::mem::take(&mut self.open) {
            if self.context.machine(index).is_some_and(|it| it.1 == life) {
                client.close();
            }
        }
    }

    pub async fn call<R: Request + 'static>(&mut self, request: &R) -> Option<R::Response> {
        self.send(request);
        self.reply::<R>().await
    }

    /// Asks until the answer is final. `code` finds the error in it.
    pub async fn call_until_final<R: Request + 'static>(
        &mut self,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, Code> {
        loop {
            if let Some(response) = self.call(request).await
                && let Some(outcome) = self.outcome(code(&response))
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
