//! Reads partitions backwards, for their newest messages.
//!
//! A page has an unbroken run from the end of each partition's stretch, so the next page goes on before the lowest
//! offsets, and none is passed over. For that, a message *ranks* no higher than any later one of its partition.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::client::ShardClient;
use super::find::{Find, MAX_ERRORS, MAX_PAGE_BYTES, MAX_TIME, MEMORY_RETRY};
use super::{FindError, Page, Query, Stretch, Uncommitted};
use crate::base::budget::Permit;
use crate::base::ids::Route;
use crate::base::limits::Limits;
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::format::batch::{BatchHeader, Copied, Validator};
use crate::format::keys::Hit;
use crate::partition::LogError;
use crate::replica::{Isolation, Request, Seek};
use crate::storage::Failure;

const ALL: Isolation = Isolation::Uncommitted;
/// So many offsets of a batch are looked at together.
const WINDOW: i64 = 4096;

pub async fn run(
    client: &ShardClient,
    find: &Find,
    stretches: &[Stretch],
    permit: Permit,
    limits: &Limits,
) -> Result<Page, FindError> {
    let deadline = client.now() + MAX_TIME;
    while !permit.others_hold_little() {
        if client.now() >= deadline {
            return Err(FindError::Busy);
        }
        client.sleep(MEMORY_RETRY).await;
    }
    let mut reader = Reader {
        client,
        query: &find.query,
        deadline,
        message_bytes: limits.request_bytes / 4,
        page_bytes: MAX_PAGE_BYTES.min(limits.request_bytes / 4),
        found: BTreeMap::new(),
        found_bytes: 0,
        floor: None,
        errors: Vec::new(),
        permit,
    };
    // For the page, and for what is copied from one batch.
    reader.permit.resize(2 * reader.page_bytes);
    let logs = BTreeMap::from_iter(find.logs.iter().map(|it| (it.log, it)));
    for (address, stretch) in stretches.iter().filter_map(|it| Some((logs.get(&it.log)?, it))) {
        match reader.read(address.route(stretch.partition), stretch.before).await {
            // Retention has overtaken it.
            Ok(true) | Err(Failure::Log(LogError::OffsetOutOfRange)) => {}
            Ok(false) => {
                reader.errors.push(format!(
                    "the time ran out at partition {}; choose one partition",
                    stretch.partition
                ));
                break;
            }
            Err(Failure::Log(LogError::UnknownPartition)) => return Err(FindError::UnknownTopic),
            Err(failure) => {
                reader.note(format!("partition {} could not be read: {failure}", stretch.partition))
            }
        }
    }
    let Reader { found, found_bytes, floor, errors, mut permit, .. } = reader;
    permit.resize(found_bytes);
    let uncommitted =
        found.iter().filter_map(|(hit, it)| Some(((hit.partition, hit.offset.0), it.1?))).collect();
    let messages = found.into_iter().rev().map(|(hit, it)| (hit.partition, it.0)).collect();
    Ok(Page { topic: find.topic, messages, uncommitted, next: floor, errors, permit })
}

struct Reader<'a> {
    client: &'a ShardClient,
    query: &'a Query,
    deadline: Moment,
    message_bytes: usize,
    page_bytes: usize,
    /// By rank.
    found: BTreeMap<Hit, (Copied, Option<Uncommitted>)>,
    found_bytes: usize,
    /// The highest rank for which the page has had no room.
    floor: Option<Hit>,
    errors: Vec<String>,
    permit: Permit,
}

impl Reader<'_> {
    /// Returns false if the time has run out.
    async fn read(&mut self, route: Route, before: Offset) -> Result<bool, Failure> {
        let (mut left, mut rank_ms) = (self.offsets(route, before).await?, i64::MAX);
        while !left.is_empty() {
            self.client.pause().await;
            if self.client.now() >= self.deadline {
                return Ok(false);
            }
            let Some((header, bytes)) = self.last_batch(route, left.clone()).await? else { break };
            let end = left.end.min(header.offsets().end);
            let start = left.start.max(header.offsets().start).max(if header.record_count > 0 {
                end + -WINDOW
            } else {
                Offset(0)
            });
            left.end = start;
            if header.is_control() || header.record_count == 0 {
                continue;
            } else if self.floor.is_some_and(|it| it.unix_ms > header.max_timestamp.min(rank_ms)) {
                break;
            }
            let uncommitted = self.client.uncommitted(route, &header).await?;
            if uncommitted.is_some() && !self.query.is_uncommitted {
                continue;
            }
            let (copies, first_left) = self.copy_last(&bytes, route.partition, start..end)?;
            left.end = first_left.unwrap_or(start);
            for message in copies.into_iter().rev() {
                rank_ms = rank_ms.min(message.unix_ms);
                let rank = Hit {
                    unix_ms: rank_ms,
                    offset: Offset(message.offset),
                    partition: route.partition,
                };
                if !self.keep(rank, message, uncommitted) {
                    return Ok(true);
                }
            }
        }
        Ok(true)
    }

    /// From the first message at the query's earliest time, up to the first after its latest.
    async fn offsets(&self, route: Route, before: Offset) -> Result<Range<Offset>, LogError> {
        let seek = async |seek| {
            Ok(self.client.ask_log(route, Request::seek(seek, ALL)).await?.map(|it| it.0))
        };
        let (since, until) = (*self.query.unix_ms.start(), *self.query.unix_ms.end());
        let start =
            seek(if since > 0 { Seek::Time { unix_ms: since } } else { Seek::Earliest }).await?;
        let later = if until < i64::MAX {
            seek(Seek::Time { unix_ms: (until + 1).max(0) }).await?
        } else {
            None
        };
        let end = if later.is_some() { later } else { seek(Seek::Latest).await? };
        Ok(start.zip(end).map_or(Offset(0)..Offset(0), |(start, end)| start..end.min(before)))
    }

    /// The last batch that begins before the end of `offsets` and ends after their start. A read finds only the batch at or
    /// after an offset, so a gap is crossed in steps that double, and then halve.
    async fn last_batch(
        &self,
        route: Route,
        offsets: Range<Offset>,
    ) -> Result<Option<(BatchHeader, Vec<u8>)>, Failure> {
        let (Range { start: mut low, end: mut high }, mut step, mut found) =
            (offsets.clone(), 1, None);
        while low < high {
            let at = if found.is_some() { low + (high - low) / 2 } else { low.max(high + -step) };
            let bytes = self.client.read(route, at, 0).await?;
            match (!bytes.is_empty()).then(|| BatchHeader::parse(&bytes)).transpose()? {
                Some(header) if header.offsets().start < offsets.end => {
                    (low, found) = (header.offsets().end, Some((header, bytes)))
                }
                _ => (high, step) = (at, 2 * step),
            }
        }
        Ok(found)
    }

    /// As many of the last records as a page takes, and one more. Also gives the first of their offsets, if others are left.
    fn copy_last(
        &mut self,
        batch: &[u8],
        partition: u32,
        offsets: Range<Offset>,
    ) -> Result<(VecDeque<Copied>, Option<Offset>), Failure> {
        let (mut copies, mut bytes, mut has_more) = (VecDeque::new(), 0, false);
        let offsets = Vec::from_iter(offsets.start.0..offsets.end.0);
        Validator::new().copy_records(batch, &offsets, self.message_bytes, |copied| match copied {
            Ok(message) => {
                bytes += copies.push_back_mut(message).memory_bytes();
                while copies.len() > self.query.max + 1 || (copies.len() > 1 && bytes > self.page_bytes) {
                    (bytes, has_more) = (bytes - copies.pop_front().map_or(0, |it| it.memory_bytes()), true);
                }
            }
            Err(offset) => self.note(format!("offset {offset} of partition {partition} is too large for the broker's --memory; consume it instead")),
        })?;
        let first = copies.front().filter(|_| has_more).map(|it| Offset(it.offset));
        Ok((copies, first))
    }

    /// Returns whether the page may have room for a lower rank.
    fn keep(&mut self, rank: Hit, message: Copied, uncommitted: Option<Uncommitted>) -> bool {
        if Some(rank) > self.floor {
            self.found_bytes += message.memory_bytes();
            self.found.insert(rank, (message, uncommitted));
        }
        while self.found.len() > self.query.max
            || (self.found.len() > 1 && self.found_bytes > self.page_bytes)
        {
            let (lowest, (message, _)) = self.found.pop_first().expect("there are several");
            (self.found_bytes, self.floor) =
                (self.found_bytes - message.memory_bytes(), Some(lowest));
        }
        Some(rank) > self.floor
    }

    fn note(&mut self, error: String) {
        self.errors.extend((self.errors.len() < MAX_ERRORS).then_some(error));
    }
}
