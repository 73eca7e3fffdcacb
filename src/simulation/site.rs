//! A broker with its operator, for tests in which several clients meet.

use std::time::Duration;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::broker::{Broker, new_world};
use super::client::{Client, commit_request, name};
use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::io::sim::{Crash, World};
use crate::shard::simulation::seed;

/// The kinds of an entity's parts, each with its name, or with none for the default.
pub type Parts<'a> = &'a [(&'static str, Option<&'static str>)];

pub struct Site {
    pub world: World,
    pub broker: Broker,
    /// It is a named administrator, and no test gives it a quota.
    pub operator: Client,
    shards: usize,
    limits: Limits,
}

impl Site {
    /// It has the topics "0" and "1", which two shards have one each.
    pub fn new(shards: usize, limits: Limits) -> Self {
        let mut site = Self::on(new_world(seed()), shards, limits);
        for topic in ["0", "1"] {
            assert_eq!(site.operator.create(&mut site.broker, topic, 1, &[]), Some(0));
        }
        site
    }

    pub fn on(world: World, shards: usize, limits: Limits) -> Self {
        let broker = Broker::start(&world, shards, limits).unwrap();
        let mut site = Self { operator: Client::connect(&world), world, broker, shards, limits };
        site.operator.call(&mut site.broker, &ApiVersionsRequest::default()).unwrap();
        site.broker.log_in_newest("operator");
        site
    }

    pub fn cut_power(self) -> Self {
        let Self { world, broker, shards, limits, .. } = self;
        drop(broker);
        world.crash(Crash::PowerCut);
        Self::on(world, shards, limits)
    }

    pub fn now(&self) -> Moment {
        self.world.state().now
    }

    /// Lets just that much time pass.
    pub fn pass(&mut self, time: Duration) {
        let until = self.now() + time;
        while self.now() < until {
            self.broker.advance(Some(until));
        }
    }

    /// An anonymous connection with this client id.
    pub fn connect(&self, id: &'static str) -> Client {
        let mut client = Client::connect(&self.world);
        client.id = id;
        client
    }

    pub fn log_in(&mut self, user: &str) -> Client {
        let client = self.connect("");
        self.call(&client, &ApiVersionsRequest::default());
        self.broker.log_in_newest(user);
        client
    }

    pub fn call<R: Request>(&mut self, client: &Client, request: &R) -> R::Response {
        client.call(&mut self.broker, request).unwrap()
    }

    pub fn operate<R: Request>(&mut self, request: &R) -> R::Response {
        self.operator.call(&mut self.broker, request).unwrap()
    }

    /// The reply, and how long it has taken.
    pub fn time<R: Request>(&mut self, client: &Client, request: &R) -> (R::Response, Duration) {
        let began = self.now();
        (self.call(client, request), self.now() - began)
    }

    /// Whether a request gets a reply, and not the end of the connection.
    pub fn serves(&mut self, client: &Client) -> bool {
        client.send(&ApiVersionsRequest::default());
        assert!(self.broker.run_until(|_| client.has_reply() || client.has_ended()));
        client.take_reply::<ApiVersionsRequest>().is_some()
    }

    /// Without a value it removes the quota.
    pub fn set_quota(&mut self, parts: Parts, key: &'static str, value: impl Into<Option<f64>>) {
        let entries = vec![quota_entry(parts, key, value.into())];
        let reply = self.operate(&AlterClientQuotasRequest::default().with_entries(entries));
        assert_eq!(reply.entries[0].error_code, 0, "{reply:?}");
    }

    pub fn delete_topic(&mut self, topic: &str) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![name(topic)]);
        assert_eq!(self.operate(&request).responses[0].error_code, 0);
    }

    /// Commits one offset, and returns the error code.
    pub fn commit(
        &mut self,
        client: &Client,
        group: &str,
        topic: &str,
        metadata_bytes: usize,
    ) -> i16 {
        self.operate(&FindCoordinatorRequest::default());
        let request = commit_request(group, topic, 1, 7, metadata_bytes);
        self.call(client, &request).topics[0].partitions[0].error_code
    }
}

pub fn quota_entry(parts: Parts, key: &'static str, value: Option<f64>) -> EntryData {
    let part = |&(kind, name): &(&'static str, Option<&'static str>)| {
        EntityData::default().with_entity_type(kind.into()).with_entity_name(name.map(Into::into))
    };
    let op = OpData::default().with_key(key.into()).with_remove(value.is_none());
    EntryData::default()
        .with_entity(parts.iter().map(part).collect())
        .with_ops(vec![op.with_value(value.unwrap_or_default())])
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
