//! Gathers a run's spikes, and has each explained by the flight recorder of the node that it waited for.
//!
//! A recorder is read only after a slow request, so a calm run is not disturbed.
//!
//! A report lists up to 1,000 spikes. For other brokers than keelmq, the cause is `generator` or
//! `unexplained`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Range;
use std::time::Duration;

use super::Settings;
use super::generator::{CLIENT_ID, Clock, Slice, Stretch, TICK};
use super::topics::Topics;
use super::trace_reader::TraceReader;
use crate::trace::{Cause, Client, Spike, Trace, Wait, What, explain, of_election};

/// A report has the longest so many.
pub const MAX_SPIKES: usize = 1000;

struct Node {
    peers: Vec<SocketAddr>,
    reader: TraceReader,
}

pub struct SpikeLog {
    clock: Clock,
    /// When the measured time begins.
    start_ns: u64,
    /// When the last slice ended.
    end_ns: u64,
    /// What the names of the run's topics begin with. Another run has the same client id.
    topic_prefix: String,
    nodes: Vec<Node>,
    /// In the order of their times.
    stretches: Vec<Stretch>,
    refused: Option<Stretch>,
    left_out: usize,
}

impl SpikeLog {
    pub fn new(settings: &Settings, topics: &Topics, clock: Clock, warmup: Duration) -> Self {
        let start_reader = |address: &str| {
            let reader = TraceReader::start(address, &settings.security, settings.timeout).ok()?;
            Some(Node { peers: address.to_socket_addrs().into_iter().flatten().collect(), reader })
        };
        Self {
            clock,
            start_ns: warmup.as_nanos() as u64,
            end_ns: 0,
            topic_prefix: topics.prefix().into(),
            nodes: topics.addresses().into_iter().filter_map(start_reader).collect(),
            stretches: Vec::new(),
            refused: None,
            left_out: 0,
        }
    }

    pub fn add(&mut self, slice: &Slice) {
        self.end_ns = slice.end.as_nanos() as u64;
        for stretch in &slice.refused {
            match &mut self.refused {
                Some(earlier) => earlier.join(stretch.clone()),
                None => self.refused = Some(stretch.clone()),
            }
        }
        for mut stretch in slice.slow.iter().filter(|it| it.time.end > self.start_ns).cloned() {
            self.want(stretch.time.start);
            let first = self.stretches.partition_point(|it| {
                it.time.start < stretch.time.start && !it.adjoins(&stretch.time)
            });
            while self.stretches.get(first).is_some_and(|it| it.adjoins(&stretch.time)) {
                stretch.join(self.stretches.remove(first));
            }
            self.stretches.insert(first, stretch);
        }
        while self.stretches.len() > MAX_SPIKES {
            let shortest =
                (0..self.stretches.len()).min_by_key(|&it| self.stretches[it].worst_ns());
            self.stretches.remove(shortest.unwrap_or(0));
            self.left_out += 1;
        }
    }

    fn want(&self, since_ns: u64) {
        self.nodes.iter().for_each(|it| it.reader.want(self.clock.unix_us(since_ns)));
    }

    /// Returns the spikes, and how many shorter ones are left out. If a `change` of leader has ended the run, that is the last spike.
    pub fn finish(mut self, change: Option<&str>) -> (Vec<Spike>, usize) {
        // A leader that closes its connections refuses nothing. It has then gone in the last slice, or after it.
        let since_ns = self
            .refused
            .as_ref()
            .map_or(self.end_ns.saturating_sub(TICK.as_nanos() as u64), |it| it.time.start);
        change.iter().for_each(|_| self.want(since_ns));
        let (nodes, mut peers, mut traces) =
            (std::mem::take(&mut self.nodes), Vec::new(), Vec::new());
        let is_lone = nodes.len() == 1;
        for Node { peers: own, reader } in nodes {
            if let Some(trace) = reader.finish() {
                peers.push(own);
                traces.push(trace);
            }
        }
        let explained = |stretch: &Stretch| {
            let node = peers
                .iter()
                .position(|it| is_lone || stretch.peer.is_some_and(|peer| it.contains(&peer)));
            self.spike_of(stretch, node.map(|it| &traces[it]), &traces)
        };
        let mut spikes = Vec::from_iter(self.stretches.iter().map(explained));
        spikes.extend(
            change.map(|it| {
                self.election(it, self.refused.as_ref().map(explained), since_ns, &traces)
            }),
        );
        let start_us = self.clock.unix_us(self.start_ns);
        spikes.iter_mut().for_each(|it| it.time_s = Some((it.unix_us - start_us) as f64 / 1e6));
        (spikes, self.left_out)
    }

    fn spike_of(&self, stretch: &Stretch, trace: Option<&Trace>, all: &[Trace]) -> Spike {
        let unix = |time: &Range<u64>| self.clock.unix_us(time.start)..self.clock.unix_us(time.end);
        let (stalls, time) = (Vec::from_iter(stretch.stalls.iter().map(unix)), unix(&stretch.time));
        let is_own_topic = &|topic: &str| topic.starts_with(&self.topic_prefix);
        let is_own =
            &|it: &Client| &*it.id == CLIENT_ID && it.topic.as_deref().is_none_or(is_own_topic);
        let wait = Wait {
            time: unix(&stretch.worst),
            is_own,
            is_own_topic,
            is_of_client: true,
            generator_stalls: &stalls,
        };
        Spike {
            unix_us: time.start,
            length_us: time.end.abs_diff(time.start),
            requests: stretch.requests,
            ..explain(&wait, trace, all)
        }
    }

    /// It has the time of the requests that were `refused`, or else that of the election as a node has recorded it.
    fn election(
        &self,
        change: &str,
        refused: Option<Spike>,
        since_ns: u64,
        traces: &[Trace],
    ) -> Spike {
        let since_us = self.clock.unix_us(since_ns);
        let recorded =
            traces.iter().flat_map(|it| &it.events).filter_map(|event| match &event.what {
                What::Election { leader, topic }
                    if topic.starts_with(&self.topic_prefix) && event.end_us() >= since_us =>
                {
                    Some((event, of_election(event, *leader, topic)))
                }
                _ => None,
            });
        let (event, sentence) = recorded.max_by_key(|it| it.0.length_us).unzip();
        let (unix_us, length_us) = event
            .map_or((self.clock.unix_us(self.end_ns), 0), |it| (it.start_us, it.length_us.into()));
        let spike = refused.unwrap_or(Spike { unix_us, length_us, ..Spike::default() });
        // The refused requests may have waited for what has led to the election.
        let before = spike
            .evidence
            .iter()
            .filter(|_| ![Cause::Election, Cause::Unexplained].contains(&spike.cause));
        let evidence = [change.into()].into_iter().chain(sentence).chain(before.cloned()).collect();
        Spike { cause: Cause::Election, evidence, ..spike }
    }
}
