//! One consuming connection. It keeps one fetch in flight for all of its partitions, checks every
//! message, and is not done until it has read all that the producers were told is there.

use super::checker::Checker;
use super::link::Link;
use super::{AckTotals, Mode, Partition, Payload, Plan, Tally, wire};
use crate::client::{self, Acks};
use crate::format::batch::{RecordReader, batches};
use crate::perf::Error;
use crate::perf::error::Mismatch;

/// How far one partition has been read.
struct Cursor {
    partition: Partition,
    offset: i64,
    messages: u64,
    checker: Checker,
    /// Whether each message's offset has to be its place among those written.
    checks_offsets: bool,
}

pub struct Consumer {
    pub link: Link,
    /// In the order of topic and index.
    cursors: Vec<Cursor>,
    reader: RecordReader,
    correlation_id: i32,
    /// When the fetch in flight was sent.
    asked_ns: Option<u64>,
    /// The last time that messages came, or that none had to.
    progress_ns: u64,
}

impl Consumer {
    /// `partitions` gives each partition with the streams that write to it.
    pub fn new<'a>(
        socket: client::Stream,
        partitions: impl Iterator<Item = (Partition, &'a [u32])>,
    ) -> Result<Self, Error> {
        let cursor = |(partition, streams)| Cursor {
            partition,
            offset: 0,
            messages: 0,
            checker: Checker::new(streams),
            checks_offsets: false,
        };
        let mut cursors: Vec<_> = partitions.map(cursor).collect();
        cursors.sort_by(|a, b| a.name().cmp(&b.name()));
        Ok(Self {
            link: Link::new(socket)?,
            cursors,
            reader: RecordReader::new(),
            correlation_id: 0,
            asked_ns: None,
            progress_ns: 0,
        })
    }

    /// Starts each partition after the messages that compaction removes. The rest has no gaps.
    pub fn skip_replaced(&mut self, payload: &Payload, ack_totals: &AckTotals) {
        for cursor in &mut self.cursors {
            let written = ack_totals.total(&cursor.partition).unwrap_or_default();
            cursor.messages = payload.replaced(written.messages);
            cursor.offset = cursor.messages as i64;
            cursor.checker.skip(payload, cursor.messages);
            cursor.checks_offsets = true;
        }
    }

    /// Checks the reply if it has arrived, and asks for more. `out` is scratch.
    pub fn advance(
        &mut self,
        plan: &Plan,
        now_ns: u64,
        tally: &mut Tally,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        while let Some(reply) = self.link.next_reply()? {
            let asked_ns = self.asked_ns.take().ok_or(Error::BadReply("nothing asked for it"))?;
            let before = tally.consumed.messages;
            wire::read_fetch(reply, self.correlation_id, |topic, index, records| {
                let at = self.cursors.binary_search_by(|cursor| cursor.name().cmp(&(topic, index)));
                let at = at.map_err(|_| Error::BadReply("it names a partition not asked for"))?;
                tally.fetched_bytes += records.len() as u64;
                self.cursors[at].read(plan, records, &mut self.reader, now_ns, tally)
            })?;
            if tally.consumed.messages > before {
                tally.consumed.requests += 1;
                self.progress_ns = now_ns;
                if plan.mode != Mode::Live {
                    tally.fetch.record(asked_ns, now_ns, 1);
                    tally.delays.note(asked_ns, now_ns, self.link.peer);
                }
            }
        }
        if self.asked_ns.is_none() {
            self.fetch(plan, out)?;
        }
        Ok(())
    }

    fn fetch(&mut self, plan: &Plan, out: &mut Vec<u8>) -> Result<(), Error> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        // A full reply leaves out the partitions that come last, so they take turns to come first.
        let first = self.correlation_id as u32 as usize % self.cursors.len();
        let (back, front) = self.cursors.split_at(first);
        let same_topic = |a: &Cursor, b: &Cursor| a.partition.topic == b.partition.topic;
        let wanted = front.chunk_by(same_topic).chain(back.chunk_by(same_topic)).map(|cursors| {
            let offsets = cursors.iter().map(|cursor| (cursor.partition.index, cursor.offset));
            (cursors[0].partition.topic.as_str(), offsets)
        });
        out.clear();
        wire::write_fetch(self.correlation_id, plan.workload.fetch_size_bytes, wanted, out);
        // Checking the last reply took a while, which is not the broker's time.
        self.asked_ns = Some(plan.clock.now_ns());
        self.link.send(out)
    }

    pub fn check_liveness(&mut self, plan: &Plan, now_ns: u64) -> Result<(), Error> {
        if self.asked_ns.is_some_and(|asked_ns| plan.is_overdue(asked_ns, now_ns)) {
            return Err(Error::Silent(plan.timeout));
        }
        let behind = self.cursors.iter().find_map(|cursor| Some((cursor, cursor.unread(plan)?)));
        match behind {
            None => self.progress_ns = now_ns,
            Some((cursor, unread)) if plan.is_overdue(self.progress_ns, now_ns) => {
                return Err(Error::Lost {
                    partition: cursor.partition.to_string(),
                    messages: unread,
                });
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Whether, now that the time is up, nothing is left to read.
    pub fn is_done(&self, plan: &Plan) -> Result<bool, Error> {
        for cursor in &self.cursors {
            if plan.mode != Mode::Replay && !cursor.is_at_end(plan)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Cursor {
    fn name(&self) -> (&[u8], i32) {
        (self.partition.topic.as_bytes(), self.partition.index)
    }

    fn read(
        &mut self,
        plan: &Plan,
        records: &[u8],
        reader: &mut RecordReader,
        now_ns: u64,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        self.check(plan, records, reader, now_ns, tally).map_err(|mismatch| Error::Corrupt {
            partition: self.partition.to_string(),
            offset: self.offset,
            mismatch,
        })?;
        if plan.mode == Mode::Replay && self.is_at_end(plan)? {
            (self.offset, self.messages) = (0, 0);
            self.checker.rewind();
        }
        Ok(())
    }

    fn check(
        &mut self,
        plan: &Plan,
        records: &[u8],
        reader: &mut RecordReader,
        now_ns: u64,
        tally: &mut Tally,
    ) -> Result<(), Mismatch> {
        for batch in batches(records) {
            for record in reader.read(batch?)? {
                let record = record?;
                // A broker that merges batches may start before the offset asked for.
                if record.offset < self.offset {
                    continue;
                }
                if self.checks_offsets && record.offset != self.offset {
                    return Err(Mismatch::Moved);
                }
                let batch_due_ns = self.checker.check(plan.payload, &record)?;
                if let Some(due_ns) = batch_due_ns.filter(|_| plan.mode == Mode::Live) {
                    tally.end_to_end.record(due_ns, now_ns, 1);
                }
                self.offset = record.offset.saturating_add(1);
                self.messages += 1;
                tally.consumed.messages += 1;
            }
        }
        Ok(())
    }

    /// How many acknowledged messages are known to be still unread, if any.
    fn unread(&self, plan: &Plan) -> Option<u64> {
        let written = plan.ack_totals.total(&self.partition)?;
        (self.offset < written.end_offset || self.messages < written.messages)
            .then(|| written.messages.saturating_sub(self.messages).max(1))
    }

    /// Whether the producers have finished, and all that they wrote has been read.
    fn is_at_end(&self, plan: &Plan) -> Result<bool, Error> {
        let Some(written) = plan.ack_totals.total(&self.partition) else { return Ok(false) };
        match self.unread(plan) {
            None => Ok(true),
            // Without acknowledgements nobody knows the last offset, so only waiting can tell.
            Some(_) if self.offset < written.end_offset || plan.workload.acks == Acks::None => {
                Ok(false)
            }
            Some(messages) => Err(Error::Lost { partition: self.partition.to_string(), messages }),
        }
    }
}
