//! One producing connection. It keeps up to `depth` requests in flight, each with one batch, and
//! writes to its partitions in turn. A refused request is counted and never retried.
//!
//! In an open loop a request's latency runs from when it was due, not from when it was sent, so a
//! stall shows in every request that it held up.

use std::collections::VecDeque;

use super::link::Link;
use super::payload::Stamp;
use super::plan::Acknowledged;
use super::wire::{self, ProduceTemplate};
use super::{Count, Mode, Partition, Plan, Tally};
use crate::client::{self, Acks};
use crate::format::batch::Sequence;
use crate::perf::Error;

/// A write gathers requests up to this size. Beyond it they would leave the CPU's cache unsent.
const WRITE_BYTES: usize = 256 << 10;
/// How long after the end an open loop still sends what was due before it.
const GRACE_NS: u64 = 1_000_000_000;
/// The most histogram entries spent on one connection's unsent requests.
const UNSENT_STEPS: u64 = 1000;

/// What this connection writes to one partition.
struct Stream {
    partition: Partition,
    template: ProduceTemplate,
    /// The stamp of the next batch, except for its time.
    stamp: Stamp,
    sequence: Option<Sequence>,
    acknowledged: Acknowledged,
}

pub struct Producer {
    pub link: Link,
    /// This producer's index among all producers.
    number: u32,
    streams: Vec<Stream>,
    /// Requests so far. A request's number is also its correlation id, and picks its stream.
    sent: u64,
    /// When each request in flight was due, oldest first.
    in_flight: VecDeque<u64>,
    waiting_since_ns: u64,
    /// Since when there has been room for a request. Lateness from then on is the generator's own.
    room_since_ns: u64,
}

impl Producer {
    /// `streams` gives each stream's id and partition. `sequence` makes the producer idempotent.
    pub fn new(
        socket: client::Stream,
        number: u32,
        streams: impl Iterator<Item = (u32, Partition)>,
        acks: Acks,
        sequence: Option<Sequence>,
    ) -> Result<Self, Error> {
        let streams = streams.map(|(stream, partition)| Stream {
            template: ProduceTemplate::new(&partition, acks),
            partition,
            stamp: Stamp { stream, ..Stamp::default() },
            sequence,
            acknowledged: Acknowledged::default(),
        });
        Ok(Self {
            link: Link::new(socket)?,
            number,
            streams: streams.collect(),
            sent: 0,
            in_flight: VecDeque::new(),
            waiting_since_ns: 0,
            room_since_ns: 0,
        })
    }

    /// Takes the replies that have arrived, and sends what is due and has room. `out` is scratch.
    pub fn advance(
        &mut self,
        plan: &Plan,
        now_ns: u64,
        tally: &mut Tally,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        loop {
            let correlation_id = self.oldest() as i32;
            let Some(reply) = self.link.next_reply()? else { break };
            let outcome = wire::read_produce(reply, correlation_id)?;
            self.complete(plan, now_ns, outcome.map(Some), tally)?;
        }
        if self.in_flight.is_empty() {
            self.waiting_since_ns = now_ns;
        }
        self.room_since_ns = self.room_since_ns.min(now_ns);

        while self.sendable(plan, now_ns).is_some() {
            out.clear();
            while let Some(due_ns) = self.sendable(plan, now_ns).filter(|_| out.len() < WRITE_BYTES)
            {
                self.write_request(plan, due_ns, out)?;
                if plan.schedule().is_some() {
                    let ready_ns = due_ns.max(self.room_since_ns);
                    tally.lag.record(ready_ns, now_ns, 1);
                    tally.delays.note_lateness(ready_ns, ready_ns, now_ns);
                }
            }
            self.link.send(out)?;
        }

        // Without acknowledgements, a request is complete when the socket has taken it.
        if plan.workload.acks == Acks::None && !self.link.is_backlogged() {
            while !self.in_flight.is_empty() {
                self.complete(plan, now_ns, Ok(None), tally)?;
            }
        }
        if !self.has_room(plan) {
            self.room_since_ns = u64::MAX;
        }
        Ok(())
    }

    fn has_room(&self, plan: &Plan) -> bool {
        self.in_flight.len() < plan.workload.depth as usize && !self.link.is_backlogged()
    }

    /// When the next request is due, if nothing but time stands in its way.
    pub fn next_send_ns(&self, plan: &Plan, now_ns: u64) -> Option<u64> {
        self.next_due_ns(plan, now_ns).filter(|_| self.has_room(plan))
    }

    /// When the next request was due, if it can be sent now.
    fn sendable(&self, plan: &Plan, now_ns: u64) -> Option<u64> {
        self.next_send_ns(plan, now_ns).filter(|&due_ns| due_ns <= now_ns)
    }

    /// When the next request is due, unless there will be none.
    fn next_due_ns(&self, plan: &Plan, now_ns: u64) -> Option<u64> {
        match (plan.mode, plan.schedule()) {
            (Mode::Preload { batches }, _) => {
                // Its streams' ids rise, so once one has had its share, the rest have too.
                let own = self.streams.len() as u64;
                let stream = self.streams[(self.sent % own) as usize].stamp.stream;
                let place = self.sent / own * plan.payload.streams() + u64::from(stream);
                (place < batches).then_some(now_ns)
            }
            (_, None) => (now_ns < plan.end_ns()).then_some(now_ns),
            (_, Some(schedule)) => {
                let due_ns = schedule.due_ns(self.number, self.sent);
                (due_ns < plan.end_ns() && now_ns < plan.end_ns() + GRACE_NS).then_some(due_ns)
            }
        }
    }

    fn write_request(&mut self, plan: &Plan, due_ns: u64, out: &mut Vec<u8>) -> Result<(), Error> {
        let correlation_id = self.sent as i32;
        let stream = self.stream_of(self.sent);
        let (stamp, timestamp_ms) = (Stamp { due_ns, ..stream.stamp }, plan.clock.unix_ms(due_ns));
        let batch = |out: &mut _| plan.payload.write(stamp, timestamp_ms, stream.sequence, out);
        stream.template.write(correlation_id, out, batch)?;
        stream.stamp.number = stamp.number.wrapping_add(1);
        if let Some(sequence) = &mut stream.sequence {
            sequence.advance(plan.workload.batch as i32);
        }
        self.sent += 1;
        self.in_flight.push_back(due_ns);
        Ok(())
    }

    /// Ends the oldest request, with its base offset if it was acknowledged, or an error code.
    fn complete(
        &mut self,
        plan: &Plan,
        now_ns: u64,
        outcome: Result<Option<i64>, i16>,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        let request = self.oldest();
        let due_ns = self.in_flight.pop_front().ok_or(Error::BadReply("nothing asked for it"))?;
        self.waiting_since_ns = now_ns;
        let base_offset = match outcome {
            Ok(base_offset) => base_offset,
            Err(code) => {
                *tally.errors.entry(code).or_default() += 1;
                tally.delays.note_refusal(due_ns, now_ns, self.link.peer);
                return Ok(());
            }
        };
        let batch = plan.workload.batch;
        let acknowledged = &mut self.stream_of(request).acknowledged;
        acknowledged.messages += u64::from(batch);
        acknowledged.end_offset =
            base_offset.unwrap_or(acknowledged.end_offset).saturating_add(batch.into());
        tally.produced += Count { requests: 1, messages: batch.into() };
        if base_offset.is_some() {
            tally.ack.record(due_ns, now_ns, 1);
            tally.delays.note(due_ns, now_ns, self.link.peer);
        }
        Ok(())
    }

    fn oldest(&self) -> u64 {
        self.sent - self.in_flight.len() as u64
    }

    fn stream_of(&mut self, request: u64) -> &mut Stream {
        let index = request % self.streams.len() as u64;
        &mut self.streams[index as usize]
    }

    pub fn check_liveness(&self, plan: &Plan, now_ns: u64) -> Result<(), Error> {
        if !self.in_flight.is_empty() && plan.is_overdue(self.waiting_since_ns, now_ns) {
            return Err(Error::Silent(plan.timeout));
        }
        Ok(())
    }

    pub fn is_done(&self, plan: &Plan, now_ns: u64) -> bool {
        self.in_flight.is_empty() && self.next_due_ns(plan, now_ns).is_none()
    }

    /// Adds this producer's counts to the shared totals. Requests that were never sent enter the
    /// histogram with the time that they have waited so far: leaving them out would flatter an
    /// overloaded broker.
    pub fn finish(&self, plan: &Plan, now_ns: u64, tally: &mut Tally) {
        plan.ack_totals
            .post(self.streams.iter().map(|stream| (&stream.partition, stream.acknowledged)));
        let Some(schedule) = plan.schedule() else { return };
        let rounds = schedule.rounds_before(self.number, plan.end_ns());
        let unsent = rounds.saturating_sub(self.sent);
        tally.unsent_messages += unsent * u64::from(plan.workload.batch);
        if plan.workload.acks != Acks::None {
            let step = unsent.div_ceil(UNSENT_STEPS).max(1);
            for round in (self.sent..rounds).step_by(step as usize) {
                let due_ns = schedule.due_ns(self.number, round);
                tally.ack.record(due_ns, now_ns, step.min(rounds - round));
            }
        }
    }
}
