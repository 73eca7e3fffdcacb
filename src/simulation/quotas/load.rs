//! Clients that go as fast as the broker lets them.

use std::time::Duration;

use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use crate::base::time::Moment;
use crate::simulation::client::{
    Client, fetch_request, fetched, frame_as, produce_request, produced,
};
use crate::simulation::site::{Site, ms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// It waits for as long as `throttle_time_ms` says.
    Obedient,
    Heedless,
    /// It keeps five requests on their way.
    Pipelining,
    /// It connects anew for each request.
    Reconnecting,
    /// It also sends each request's size ahead of the rest.
    Hesitant,
}

impl Manner {
    pub const ALL: [Self; 5] =
        [Self::Obedient, Self::Heedless, Self::Pipelining, Self::Reconnecting, Self::Hesitant];
}

#[derive(Clone, Copy, Debug)]
pub enum Job {
    Produce {
        value_bytes: usize,
    },
    /// It reads the topic over and over.
    Fetch,
}

pub struct Load {
    client: Client,
    topic: &'static str,
    job: Job,
    manner: Manner,
    /// What it waits after each reply, at least.
    pub pause: Duration,
    due: Moment,
    asked: Moment,
    in_flight: usize,
    unsent: Vec<u8>,
    offset: i64,
    pub bytes: usize,
    pub replies: usize,
    pub throttled_replies: usize,
    pub longest_wait: Duration,
}

impl Load {
    pub fn new(client: Client, topic: &'static str, job: Job, manner: Manner) -> Self {
        let (pause, due, asked, in_flight, unsent, offset) = Default::default();
        let (bytes, replies, throttled_replies, longest_wait) = Default::default();
        Self {
            client,
            topic,
            job,
            manner,
            pause,
            due,
            asked,
            in_flight,
            unsent,
            offset,
            bytes,
            replies,
            throttled_replies,
            longest_wait,
        }
    }

    fn poll(&mut self, site: &Site) {
        let now = site.now();
        while let Some(throttle_ms) = self.take_reply() {
            (self.in_flight, self.replies) = (self.in_flight - 1, self.replies + 1);
            self.throttled_replies += usize::from(throttle_ms > 0);
            self.longest_wait = self.longest_wait.max(now - self.asked);
            let throttle = ms(if self.manner == Manner::Obedient { throttle_ms as u64 } else { 0 });
            self.due = now + self.pause.max(throttle);
            if matches!(self.manner, Manner::Reconnecting | Manner::Hesitant) {
                self.client.close();
                self.client = site.connect(self.client.id);
            }
        }
        let depth = if self.manner == Manner::Pipelining { 5 } else { 1 };
        if self.due <= now && self.unsent.is_empty() && self.in_flight < depth {
            (self.unsent, self.asked) = (self.frame(), now);
            self.in_flight += 1;
            if self.manner == Manner::Hesitant {
                site.world
                    .state()
                    .network
                    .send(self.client.socket, self.unsent.drain(..4).as_slice());
                self.due = now + ms(1);
            }
        }
        if self.due <= now {
            site.world.state().network.send(self.client.socket, &std::mem::take(&mut self.unsent));
        }
    }

    fn frame(&self) -> Vec<u8> {
        let (topic, id) = (self.topic, self.client.id);
        match self.job {
            Job::Produce { value_bytes } => {
                frame_as(&produce_request(topic, 0, -1, &[vec![1; value_bytes]], None), 12, id)
            }
            Job::Fetch => frame_as(&fetch_request(topic, 0, self.offset), 12, id),
        }
    }

    /// Returns its `throttle_time_ms`.
    fn take_reply(&mut self) -> Option<i32> {
        match self.job {
            Job::Produce { value_bytes } => {
                let reply = self.client.take_reply::<ProduceRequest>()?;
                produced(&reply).unwrap();
                self.bytes += value_bytes;
                Some(reply.throttle_time_ms)
            }
            Job::Fetch => {
                let reply = self.client.take_reply::<FetchRequest>()?;
                let read = fetched(&reply, 0);
                assert_eq!(read.error, 0);
                self.bytes += read.records.iter().map(|it| it.1.len()).sum::<usize>();
                self.offset = read.next % read.end;
                Some(reply.throttle_time_ms)
            }
        }
    }
}

/// Runs them for `time`. A client that has had `max_replies` stops, so that a broken quota fails quickly.
pub fn run(site: &mut Site, loads: &mut [Load], time: Duration, max_replies: usize) {
    let end = site.now() + time;
    while site.now() < end {
        loads.iter_mut().filter(|it| it.replies < max_replies).for_each(|it| it.poll(site));
        let dues = loads.iter().map(|it| it.due).filter(|&due| due > site.now());
        let alarm = dues.fold(end, Moment::min);
        site.broker.advance(Some(alarm));
    }
}
