//! The connections' part of the flight recorder: their slowest requests, and what they have waited for.

use std::sync::Arc;
use std::time::Duration;

use super::TimedApi;
use super::timing::CallTiming;
use crate::base::ids::{LogId, ShardId};
use crate::base::time::Moment;
use crate::mail;
use crate::trace::{AppendPath, Client, Event, FLOOR, Request, Ring, Stage, What, micros};

/// The usual time is learned from one request in each of these.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
/// A client id is cut to this.
const ID_BYTES: usize = 96;

/// The oldest of some requests of one connection that have been answered together.
pub struct Sampled {
    pub api: TimedApi,
    pub timing: CallTiming,
    pub append: Option<AppendPath>,
}

/// An estimate that takes a step towards each sample. Its first steps are large.
#[derive(Default)]
struct Median {
    us: u32,
    samples: u32,
}

impl Median {
    fn add(&mut self, us: u32) {
        self.samples = (self.samples + 1).min(64);
        let step = self.us / self.samples + 1;
        self.us = match self.samples {
            1 => us,
            _ if us > self.us => self.us.saturating_add(step),
            _ => self.us.saturating_sub(step),
        };
    }
}

pub struct Recorder {
    shard: ShardId,
    requests: Ring<192>,
    memory_waits: Ring<32>,
    throttling: Ring<16>,
    sends: Ring<16>,
    next_sample: Moment,
    /// Of the time of a request.
    usual: Median,
}

impl Recorder {
    pub fn new(shard: ShardId) -> Self {
        let (requests, memory_waits, throttling, sends, next_sample) = Default::default();
        Self {
            shard,
            requests,
            memory_waits,
            throttling,
            sends,
            next_sample,
            usual: Median::default(),
        }
    }

    /// Whether it has to hear of a request that is about to be answered.
    #[inline]
    pub fn wants(&self, timing: &CallTiming, now: Moment) -> bool {
        (self.next_sample <= now || now - timing.arrival.since >= FLOOR) && !timing.has_polled
    }

    pub fn note_requests(
        &mut self,
        Sampled { api, timing, append }: Sampled,
        count: u32,
        client: &mail::Client,
        now: Moment,
    ) {
        let since = timing.arrival.since;
        if self.next_sample <= now {
            self.next_sample = now + SAMPLE_INTERVAL;
            self.usual.add(micros(now - since));
        }
        if now - since < FLOOR {
            return;
        }
        let is_alike = |it: &What| matches!(it, What::Request(it) if is_named(&it.client, client));
        let describe = || {
            What::Request(Box::new(Request {
                api: api.name.into(),
                client: name(client, timing.log.map(|it| it.1)),
                log_shard: timing.log.map_or(self.shard, |it| it.0).0,
                follower: append.and_then(|it| it.follower),
                path: timing.path(append, if api.reads { Stage::Read } else { Stage::Tasks }, now),
            }))
        };
        self.requests.offer(since, now, count, is_alike, describe);
    }

    pub fn note_memory_wait(&mut self, budget: &str, since: Moment, now: Moment) {
        self.memory_waits.note(since, now, || What::Memory(budget.into()));
    }

    pub fn note_throttling(&mut self, client: &mail::Client, since: Moment, now: Moment) {
        self.throttling.note(since, now, || What::Throttled(name(client, None).into()));
    }

    #[inline]
    pub fn note_send(&mut self, client: &mail::Client, since: Moment, now: Moment) {
        self.sends.note(since, now, || What::Send(name(client, None).into()));
    }

    /// It moves on while requests come.
    pub fn next_sample(&self) -> Moment {
        self.next_sample
    }

    pub fn usual_us(&self) -> u32 {
        self.usual.us
    }

    pub fn copy_events(&self, since_us: i64, out: &mut Vec<Event>) {
        self.requests.copy_to(since_us, out);
        self.memory_waits.copy_to(since_us, out);
        self.throttling.copy_to(since_us, out);
        self.sends.copy_to(since_us, out);
    }

    pub fn memory_bytes(&self) -> usize {
        self.requests.memory_bytes()
            + self.memory_waits.memory_bytes()
            + self.throttling.memory_bytes()
            + self.sends.memory_bytes()
    }
}

pub fn name(client: &mail::Client, log: Option<LogId>) -> Client {
    let id = String::from_utf8_lossy(short_id(client)).into();
    Client { user: Arc::clone(&client.principal.user), id, log, topic: None }
}

fn is_named(name: &Client, client: &mail::Client) -> bool {
    name.id.as_bytes() == short_id(client) && name.user == client.principal.user
}

fn short_id(client: &mail::Client) -> &[u8] {
    let id = client.quotas.raw_client_id();
    &id[..id.len().min(ID_BYTES)]
}
