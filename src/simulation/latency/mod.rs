//! A flat p99, in simulated time: paced commits, short turns and a fairly shared disk.

mod disk;
mod pacing;
mod recorder;
mod turns;

use std::collections::VecDeque;
use std::time::Duration;

use super::broker::Broker;
use super::client::{Client, frame, produce_request};
use crate::base::time::Moment;
use crate::io::sim::World;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

/// When a producer sends.
#[derive(Clone, Copy)]
enum Rhythm {
    /// At even intervals, whatever the broker does.
    Every(Duration),
    /// Whenever fewer than this many requests are in flight.
    Depth(usize),
}

struct Producer {
    client: Client,
    request: Vec<u8>,
    rhythm: Rhythm,
    next_due: Moment,
    in_flight: VecDeque<Moment>,
    /// Of the last run.
    latencies: Vec<Duration>,
}

impl Producer {
    fn new(world: &World, topic: &str, value_bytes: usize, rhythm: Rhythm) -> Self {
        let request = frame(&produce_request(topic, 0, -1, &[vec![7; value_bytes]], None));
        let (client, next_due) = (Client::connect(world), world.state().now);
        Self {
            client,
            request,
            rhythm,
            next_due,
            in_flight: VecDeque::new(),
            latencies: Vec::new(),
        }
    }

    /// Returns when it next has something to send by itself.
    fn act(&mut self, world: &World) -> Option<Moment> {
        let now = world.state().now;
        while let Some(reply) = self.client.take_reply::<kafka_protocol::messages::ProduceRequest>()
        {
            assert!(super::client::produced(&reply).is_ok());
            self.latencies.push(now - self.in_flight.pop_front().unwrap());
        }
        loop {
            match self.rhythm {
                Rhythm::Every(interval) if self.next_due <= now => {
                    self.in_flight.push_back(self.next_due);
                    self.next_due = self.next_due + interval;
                }
                Rhythm::Every(_) => return Some(self.next_due),
                Rhythm::Depth(depth) if self.in_flight.len() < depth => {
                    self.in_flight.push_back(now)
                }
                Rhythm::Depth(_) => return None,
            }
            world.state().network.send(self.client.socket, &self.request);
        }
    }

    fn percentile(&mut self, percent: usize) -> Duration {
        self.latencies.sort_unstable();
        self.latencies[self.latencies.len() * percent / 100]
    }
}

fn run(broker: &mut Broker, producers: &mut [Producer], length: Duration) {
    let world = broker.world.clone();
    let end = world.state().now + length;
    producers.iter_mut().for_each(|producer| producer.latencies.clear());
    while world.state().now < end {
        let alarm = producers.iter_mut().filter_map(|producer| producer.act(&world)).min();
        broker.advance(alarm);
    }
}
