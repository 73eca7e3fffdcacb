//! Gathers a run's spikes, and has each explained by the flight recorder of the node that it waited for.
//!
//! A recorder is read only after a slow request, so a calm run is not disturbed. Each node has a thread for that, since
//! it may be the one that stands still.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Settings;
use super::generator::{CLIENT_ID, Clock, Slice, Stretch};
use crate::client::{Connection, Security};
use crate::trace::{Cause, Spike, Trace, Wait, explain};

/// A report has the longest so many.
pub const MAX_SPIKES: usize = 1000;
/// Of one node. Later spikes are left unexplained.
const MAX_EVENTS: usize = 200_000;
/// What the kernel has counted during a stall is in the recorder after so long.
const SETTLING: Duration = Duration::from_millis(150);
const MAX_TIMEOUT: Duration = Duration::from_secs(5);
/// A shard may have noted an event so long after the time that it has for its end.
const OVERLAP_US: i64 = 20_000;

struct Node {
    peers: Vec<SocketAddr>,
    /// Takes the time from which on events are needed.
    wants: Sender<i64>,
    reader: JoinHandle<Option<Trace>>,
}

pub struct SpikeLog {
    clock: Clock,
    /// When the measured time begins.
    start_ns: u64,
    nodes: Vec<Node>,
    /// In the order of their times.
    stretches: Vec<Stretch>,
    refused: Option<Stretch>,
    left_out: usize,
}

impl SpikeLog {
    pub fn new(settings: &Settings, addresses: &[&str], clock: Clock, warmup: Duration) -> Self {
        let start_reader = |&address: &&str| {
            let ((wants, wanted), peers) =
                (channel(), address.to_socket_addrs().into_iter().flatten().collect());
            let (address, security) = (address.to_owned(), settings.security.clone());
            let timeout = settings.timeout.min(MAX_TIMEOUT);
            let read = move || read_recorder(&address, &security, timeout, wanted);
            Some(Node {
                peers,
                wants,
                reader: thread::Builder::new().name("bench-trace".into()).spawn(read).ok()?,
            })
        };
        let nodes = addresses.iter().filter_map(start_reader).collect();
        Self {
            clock,
            start_ns: warmup.as_nanos() as u64,
            nodes,
            stretches: Vec::new(),
            refused: None,
            left_out: 0,
        }
    }

    pub fn add(&mut self, slice: &Slice) {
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
        self.nodes.iter().for_each(|it| _ = it.wants.send(self.clock.unix_us(since_ns)));
    }

    /// Returns the spikes, and how many shorter ones are left out. If a `change` of leader has ended the run, that is the last spike.
    pub fn finish(mut self, change: Option<&str>) -> (Vec<Spike>, usize) {
        let now_ns = self.clock.now_ns();
        let ending = Stretch {
            time: now_ns..now_ns,
            requests: 0,
            worst: now_ns..now_ns,
            peer: None,
            stalls: Vec::new(),
        };
        let election = change.map(|change| (change, self.refused.take().unwrap_or(ending)));
        election.iter().for_each(|it| self.want(it.1.time.start));
        // Every reader ends at once, before any is waited for.
        let readers = Vec::from_iter(
            std::mem::take(&mut self.nodes).into_iter().map(|it| (it.peers, it.reader)),
        );
        let is_lone = readers.len() == 1;
        let (peers, traces): (Vec<_>, Vec<_>) = readers
            .into_iter()
            .filter_map(|(peers, reader)| Some((peers, reader.join().ok()??)))
            .unzip();
        let explained = |stretch: &Stretch| {
            let node = peers
                .iter()
                .position(|it| is_lone || stretch.peer.is_some_and(|peer| it.contains(&peer)));
            let unix =
                |time: &Range<u64>| self.clock.unix_us(time.start)..self.clock.unix_us(time.end);
            let (stalls, time) =
                (Vec::from_iter(stretch.stalls.iter().map(unix)), unix(&stretch.time));
            let wait = Wait {
                time: unix(&stretch.worst),
                client_id: Some(CLIENT_ID),
                generator_stalls: Some(&stalls),
            };
            Spike {
                time_s: Some((stretch.time.start as f64 - self.start_ns as f64) / 1e9),
                unix_us: time.start,
                length_us: time.end.abs_diff(time.start),
                requests: stretch.requests,
                ..explain(&wait, node.map(|it| &traces[it]), &traces)
            }
        };
        let mut spikes = Vec::from_iter(self.stretches.iter().map(explained));
        spikes.extend(election.map(|(change, refused)| {
            let (spike, since_us) = (explained(&refused), self.clock.unix_us(refused.time.start));
            let recorded = crate::trace::spikes(&traces, Some(u64::MAX)).into_iter();
            let recorded = recorded.filter(|it| {
                it.cause == Cause::Election && it.unix_us + it.length_us as i64 >= since_us
            });
            let recorded =
                recorded.max_by_key(|it| it.length_us).into_iter().flat_map(|it| it.evidence);
            Spike {
                cause: Cause::Election,
                evidence: [change.into()].into_iter().chain(recorded).collect(),
                ..spike
            }
        }));
        (spikes, self.left_out)
    }
}

/// `None` if nothing was wanted, or the node has given nothing.
fn read_recorder(
    address: &str,
    security: &Security,
    timeout: Duration,
    wanted: Receiver<i64>,
) -> Option<Trace> {
    let (mut connection, mut all) = (None, None::<Trace>);
    while let Ok(first_us) = wanted.recv() {
        thread::sleep(SETTLING);
        let wanted_us = wanted.try_iter().fold(first_us, i64::min);
        let since_us = all
            .as_ref()
            .map_or(wanted_us, |it| wanted_us.max(it.now_us.saturating_sub(OVERLAP_US)));
        if all.as_ref().is_some_and(|it| it.events.len() >= MAX_EVENTS) {
            break;
        }
        connection = connection.or_else(|| Connection::connect(address, security, timeout).ok());
        match connection.as_mut().map(|it| it.trace(since_us)) {
            Some(Ok(Some(trace))) => all.get_or_insert_default().add(trace),
            Some(Ok(None)) => break,
            Some(Err(error)) if error.is_rejection() => break,
            // A node that does not answer fails the run by other means.
            Some(Err(_)) | None => connection = None,
        }
    }
    all
}
