//! Follows this node's replica of the metadata group's log, as far as that is committed.

use std::mem::{replace, take};
use std::time::Duration;

use crate::base::ids::{LogId, Requester, Ticket};
use crate::base::position::Offset;
use crate::base::time::{Moment, Now};
use crate::base::units::KIB;
use crate::engine::Engine;
use crate::format::batch::{self, RecordReader};
use crate::format::metadata::Proposal;
use crate::mail::FIRST_SHARD;
use crate::partition::LogError;
use crate::replica::{Answer, Isolation, ReadRequest, Request};

const READ_BYTES: usize = 64 * KIB;
/// The pause after a read that has failed, or whose records could not be stored.
const RETRY: Duration = Duration::from_millis(250);
/// The part of the ticket of the reader's own requests.
pub const READER: u32 = u32::MAX;

#[derive(Default)]
pub struct LogReader {
    is_waiting: bool,
    has_grown: bool,
    /// The end of the last records that it has given out.
    given: Offset,
    retry_at: Option<Moment>,
    /// Each with its offset. One that cannot be decoded is `None`.
    records: Vec<(Offset, Option<Proposal>)>,
}

pub fn ticket(part: u32) -> Ticket {
    Ticket { shard: FIRST_SHARD, requester: Requester::MetadataGroup, round: 0, part }
}

impl LogReader {
    /// The records from `applied` on that have been read, if any. Otherwise it sees to it that there will be some.
    pub fn poll(
        &mut self,
        log: LogId,
        applied: Offset,
        engine: &mut Engine,
        now: Now,
    ) -> Vec<(Offset, Option<Proposal>)> {
        if replace(&mut self.given, applied) > applied {
            self.retry_at = Some(now.moment + RETRY);
        }

        if let Some(&(last, _)) = self.records.last() {
            self.given = last + 1;
        } else if !self.is_waiting && self.retry_at.is_none() {
            let request = match take(&mut self.has_grown) {
                true => Request::Query(ReadRequest::Read {
                    offset: applied,
                    limit_bytes: READ_BYTES,
                    isolation: Isolation::Uncommitted,
                }),
                false => Request::Watch(applied),
            };
            engine.submit(ticket(READER), log, 0, request, now);
            self.is_waiting = true;
        }
        take(&mut self.records)
    }

    pub fn on_answer(&mut self, answer: Result<Answer, LogError>, now: Moment) {
        self.is_waiting = false;
        match answer {
            Ok(Answer::Records(records)) => {
                let (bytes, mut reader) = (
                    Vec::from_iter(records.slices.iter().map(|it| &**it)).concat(),
                    RecordReader::new(),
                );
                for batch in batch::batches(&bytes).flatten() {
                    let value = reader.read(batch).ok().and_then(|mut it| it.next()?.ok()?.value);
                    self.records.push((
                        Offset(batch.header.base_offset),
                        value.and_then(|it| Proposal::decode(it).ok()),
                    ));
                }
            }
            Ok(_) => self.has_grown = true,
            Err(_) => self.retry_at = Some(now + RETRY),
        }
    }

    /// Call it in each turn, also while the reader is not polled.
    pub fn on_time(&mut self, now: Moment) {
        self.retry_at.take_if(|due| *due <= now);
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.retry_at
    }
}
