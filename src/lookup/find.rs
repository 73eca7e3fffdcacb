//! A query over all of a topic's logs. It goes in rounds, and nearly always needs only one:
//!
//! 1. *Gather* the newest candidates. Files are visited newest first, whichever shard has them, until
//!    there are enough and no other file could hold a newer one.
//! 2. *Verify* them against the log. If too few are real, the next round goes on below them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::candidates::Candidates;
use super::client::ShardClient;
use super::request::{IndexQuery, Request};
use super::search::Search;
use super::storage::Cached;
use super::{FindError, Page, Query, Target, Uncommitted};
use crate::base::budget::Permit;
use crate::base::ids::{LogAddress, LogId, Route, TopicId};
use crate::base::limits::Limits;
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::base::units::MIB;
use crate::format::batch::{self, Copied, Validator, hash_excess, hash_term};
use crate::format::keys::{Coverage, Hit};
use crate::partition::LogError;
use crate::storage::Failure;

/// How long a query waits for gaps to be backfilled, and how long before it starts no new round.
const BACKFILL_TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const MAX_TIME: Duration = Duration::from_secs(5);
pub(super) const MEMORY_RETRY: Duration = Duration::from_millis(5);
pub(super) const MAX_PAGE_BYTES: usize = 4 * MIB;
const MAX_CANDIDATES: usize = 4096;
pub(super) const MAX_ERRORS: usize = 16;
/// A walk of more blocks than this has the unsealed file compacted.
const LONG_CHAIN_BLOCKS: u64 = 64;

#[derive(Debug)]
pub struct Find {
    pub topic: TopicId,
    /// The logs that may have matches.
    pub logs: Vec<LogAddress>,
    pub query: Query,
}

pub async fn run(
    client: &ShardClient,
    find: Find,
    permit: Permit,
    limits: &Limits,
) -> Result<Page, FindError> {
    let mut errors = BTreeSet::new();
    for &address in &find.logs {
        if !client.await_acknowledged(address).await {
            errors.insert("a partition has changed its leader, so its newest messages may be missing; try again".into());
        }
    }
    let Query { target, unix_ms, after, .. } = &find.query;
    let until = Hit::after(*unix_ms.end());
    let (floor, ceiling) = (Hit::before(*unix_ms.start()), after.map_or(until, |it| it.min(until)));
    let mut finder = Finder {
        client,
        find: &find,
        began: client.now(),
        message_bytes: limits.request_bytes,
        page_bytes: MAX_PAGE_BYTES.min(limits.request_bytes / 4),
        found: BTreeMap::new(),
        found_bytes: 0,
        floor,
        is_cut: false,
        last_loaded: None,
        errors,
        permit,
    };
    let next = match target {
        Target::Key(key) => finder.by_term(&[], key, ceiling).await?,
        Target::Header { name, value } => finder.by_term(name, value, ceiling).await?,
        Target::Id(id) => {
            if let Some(&address) = find.logs.first() {
                finder
                    .load(address, id.partition as u32, &[id.offset.0], 0, |hit| hit < ceiling)
                    .await?;
            }
            None
        }
        Target::Newest(_) => unreachable!("that is no look-up"),
    };
    let Finder { found, errors, permit, .. } = finder;
    let uncommitted =
        found.iter().filter_map(|(hit, it)| Some(((hit.partition, hit.offset.0), it.1?))).collect();
    let messages = found.into_iter().rev().map(|(hit, it)| (hit.partition, it.0)).collect();
    Ok(Page {
        topic: find.topic,
        messages,
        uncommitted,
        next,
        errors: Vec::from_iter(errors),
        permit,
    })
}

struct Finder<'a> {
    client: &'a ShardClient,
    find: &'a Find,
    began: Moment,
    /// The most that one message may take, and that several may.
    message_bytes: usize,
    page_bytes: usize,
    found: BTreeMap<Hit, (Copied, Option<Uncommitted>)>,
    found_bytes: usize,
    /// Nothing at or below it is wanted. It rises when the page is *cut* for being full.
    floor: Hit,
    is_cut: bool,
    last_loaded: Option<Hit>,
    errors: BTreeSet<String>,
    permit: Permit,
}

impl Finder<'_> {
    /// Returns where the next page starts.
    async fn by_term(
        &mut self,
        name: &[u8],
        value: &[u8],
        mut ceiling: Hit,
    ) -> Result<Option<Hit>, FindError> {
        let max = self.find.query.max;
        let mut limit = max.min(MAX_CANDIDATES);
        loop {
            let best = Candidates::new(self.floor, ceiling, limit);
            let mut gathered = self.gather(name, |log| hash_term(log, name, value), best).await?;
            // A message with more headers than the index takes may have this one among the rest.
            if let Some((best, _)) = gathered.take_if(|_| !name.is_empty()) {
                gathered = self.gather(name, hash_excess, best).await?;
            }
            let Some((best, needed)) = gathered else { continue };
            self.verify(&best.hits, &needed).await?;
            if self.is_cut || self.found.len() >= max {
                // Candidates are loaded newest first, so none above the last is left.
                let above_floor = self.last_loaded.filter(|&hit| hit > self.floor);
                return Ok(self.found.keys().next().copied().or(above_floor));
            }
            if !best.is_full() {
                return Ok(None);
            }
            (ceiling, limit) = (best.floor(), (2 * limit).clamp(16, MAX_CANDIDATES));
            if self.client.now() - self.began >= MAX_TIME {
                return Ok(Some(ceiling));
            }
        }
    }

    /// Also returns what each log serves. `None` if it has found damage, and has time to try again.
    async fn gather(
        &mut self,
        name: &[u8],
        hash_in: impl Fn(LogId) -> u64,
        mut best: Candidates,
    ) -> Result<Option<(Candidates, Vec<Coverage>)>, FindError> {
        let (mut views, mut errors) = (Vec::new(), Vec::new());
        for &address @ LogAddress { log, .. } in &self.find.logs {
            let hash = hash_in(log);
            let query = IndexQuery { log, name: name.into(), hash, best, timeout: self.timeout() };
            let mut view = self
                .client
                .ask_index(address, Request::Query(query))
                .await
                .ok_or(FindError::UnknownTopic)?;
            best = std::mem::replace(&mut view.best, Candidates::new(self.floor, self.floor, 0));
            errors.append(&mut view.errors);
            views.push((address, hash, view));
        }
        let mut files = Vec::new();
        for source @ (.., view) in &views {
            files.extend(view.chains.iter().map(|(file, link)| (source, file, Some(*link))));
            files.extend(view.catalog.files().iter().map(|file| (source, file, None)));
        }
        files.retain(|(_, file, _)| file.header.items > 0 && file.header.oldest < best.ceiling);
        files.sort_by_key(|(_, file, _)| Reverse(file.header.newest));

        let (mut storage, mut has_damage) = (Cached::new(self.client), false);
        for ((address, hash, view), file, head) in files {
            if file.header.newest <= best.floor() {
                break;
            }
            let blocks_before = storage.blocks;
            storage.shard = address.shard;
            let search = Search {
                storage: &mut storage,
                file,
                hash: *hash,
                needed: &view.needed,
                best: &mut best,
            };
            match search.run(head).await {
                Ok(()) => {}
                Err(Failure::Log(LogError::UnknownPartition)) => {
                    return Err(FindError::UnknownTopic);
                }
                Err(Failure::Damaged { file, .. }) => {
                    self.client.ask_index(*address, Request::Discard(file.file)).await;
                    errors.push(
                        "an index file is damaged, and is being made again; try again".into(),
                    );
                    has_damage = true;
                }
                Err(failure) => errors.push(format!("an index file could not be read: {failure}")),
            }
            if head.is_some() && storage.blocks - blocks_before > LONG_CHAIN_BLOCKS {
                self.client.ask_index(*address, Request::Seal).await;
            }
        }
        if has_damage && !self.timeout().is_zero() {
            return Ok(None);
        }
        errors.into_iter().for_each(|error| self.note(error));
        Ok(Some((best, views.into_iter().map(|(.., view)| view.needed).collect())))
    }

    /// Each batch is read once, for all the candidates in it.
    async fn verify(&mut self, hits: &BTreeSet<Hit>, needed: &[Coverage]) -> Result<(), FindError> {
        let mut unread = BTreeMap::<u32, Vec<i64>>::new();
        hits.iter().for_each(|hit| unread.entry(hit.partition).or_default().push(hit.offset.0));
        unread.values_mut().for_each(|offsets| offsets.sort_unstable());
        for hit in hits.iter().rev() {
            let is_too_old = self.found.len() >= self.find.query.max
                && self.found.keys().next().is_some_and(|oldest| hit < oldest);
            if *hit <= self.floor || is_too_old {
                break;
            }
            let offsets = unread.get_mut(&hit.partition).expect("it has been listed");
            let Ok(nth) = offsets.binary_search(&hit.offset.0) else { continue };
            let log = needed.iter().position(|it| it.contains(hit.partition, hit.offset));
            // It may have expired since it was gathered.
            let Some(address) = log.map(|log| self.find.logs[log]) else { continue };
            let is_full = self.found_bytes >= self.page_bytes
                && self.found.keys().next().is_some_and(|oldest| hit < oldest);
            let read = match is_full {
                true => None,
                false => {
                    self.load(address, hit.partition, offsets, nth, |it| hits.contains(&it)).await?
                }
            };
            let Some(read) = read else {
                self.cut_at(*hit);
                break;
            };
            offsets.drain(read);
            self.last_loaded = Some(*hit);
        }
        Ok(())
    }

    /// Reads the batch of the `nth` of `offsets`, and keeps those of its records that match and that
    /// `accepts`. Returns which of `offsets` that has dealt with, or `None` if the page has to end for
    /// lack of memory.
    async fn load(
        &mut self,
        address: LogAddress,
        partition: u32,
        offsets: &[i64],
        nth: usize,
        accepts: impl Fn(Hit) -> bool,
    ) -> Result<Option<Range<usize>>, FindError> {
        let limit_bytes = self.message_bytes;
        let (offset, mut dealt_with) = (offsets[nth], nth..nth + 1);
        // Nothing is awaited between the last check and the charge for what is copied. A query that holds
        // messages never waits, so those that do wait always get their turn.
        let read = loop {
            if self.permit.others_hold_little() {
                let read = self.read(address.route(partition), Offset(offset)).await;
                if self.permit.others_hold_little() {
                    break read;
                }
            }
            if !self.found.is_empty() {
                return Ok(None);
            }
            if self.client.now() - self.began >= MAX_TIME {
                return Err(FindError::Busy);
            }
            self.client.sleep(MEMORY_RETRY).await;
        };
        let copied = read.and_then(|(bytes, is_shown, uncommitted)| {
            let Some(batch) = batch::batches(&bytes).next().transpose()? else { return Ok(()) };
            let [start, end] = [batch.header.base_offset, batch.next_offset()]
                .map(|it| offsets.partition_point(|&at| at < it));
            dealt_with = start.min(nth)..end.max(nth + 1);
            if !is_shown {
                return Ok(());
            }
            let offer = |copied| self.offer(partition, copied, uncommitted, &accepts);
            Ok(Validator::new().copy_records(&bytes, &offsets[start..end], limit_bytes, offer)?)
        });
        match copied {
            Ok(()) | Err(Failure::Log(LogError::OffsetOutOfRange)) => {}
            Err(Failure::Log(LogError::UnknownPartition)) => return Err(FindError::UnknownTopic),
            Err(failure) => self.note(format!(
                "offset {offset} of partition {partition} could not be read: {failure}"
            )),
        }
        self.client.pause().await;
        Ok(Some(dealt_with))
    }

    /// The first batch that ends after `offset`, and whether the query may see its records.
    async fn read(
        &self,
        route: Route,
        offset: Offset,
    ) -> Result<(Vec<u8>, bool, Option<Uncommitted>), Failure> {
        let header = |bytes: &[u8]| {
            batch::batches(bytes).next().transpose().map(|it| it.map(|batch| batch.header))
        };
        let mut bytes = self.client.read(route, offset, 0).await?;
        if !self.find.query.is_uncommitted
            && header(&bytes)?.is_some_and(|it| it.is_transactional())
        {
            // The records and the verdict come from one read. Compaction may remove an aborted batch
            // between two, and the second would then tell of the batch after it.
            drop(bytes);
            bytes = self.client.read_committed(route, offset).await?;
        }
        let shown = header(&bytes)?.filter(|it| !it.is_control());
        let uncommitted = match shown.filter(|_| self.find.query.is_uncommitted) {
            Some(header) => self.client.uncommitted(route, &header).await?,
            None => None,
        };
        Ok((bytes, shown.is_some(), uncommitted))
    }

    /// Takes a record of a batch, or the offset of one that is too large to copy.
    fn offer(
        &mut self,
        partition: u32,
        copied: Result<Copied, i64>,
        uncommitted: Option<Uncommitted>,
        accepts: impl Fn(Hit) -> bool,
    ) {
        match copied {
            Ok(message) => {
                let hit =
                    Hit { unix_ms: message.unix_ms, offset: Offset(message.offset), partition };
                if accepts(hit) && self.matches(&message) {
                    self.keep(hit, message, uncommitted);
                }
            }
            Err(offset) => self.note(format!(
                "offset {offset} of partition {partition} is too large for the broker's --memory; \
                 consume it instead"
            )),
        }
    }

    fn matches(&self, message: &Copied) -> bool {
        match &self.find.query.target {
            Target::Key(key) => message.key.as_ref() == Some(key),
            Target::Header { name, value } => {
                message.headers.iter().any(|it| it.0 == *name && it.1.as_ref() == Some(value))
            }
            Target::Id(_) | Target::Newest(_) => true,
        }
    }

    fn keep(&mut self, hit: Hit, message: Copied, uncommitted: Option<Uncommitted>) {
        if hit <= self.floor {
            return;
        }
        self.found_bytes += message.memory_bytes();
        self.found.insert(hit, (message, uncommitted));
        while self.found.len() > self.find.query.max
            || (self.found.len() > 1 && self.found_bytes > self.page_bytes)
        {
            let (oldest, (message, _)) = self.found.pop_first().expect("there are several");
            self.found_bytes -= message.memory_bytes();
            (self.floor, self.is_cut) = (oldest, true);
        }
        self.permit.resize(self.found_bytes);
    }

    /// Ends the page above a candidate that has not been loaded.
    fn cut_at(&mut self, hit: Hit) {
        self.found.retain(|&found, _| found > hit);
        self.found_bytes = self.found.values().map(|it| it.0.memory_bytes()).sum();
        self.permit.resize(self.found_bytes);
        (self.floor, self.is_cut) = (hit, true);
    }

    fn note(&mut self, error: String) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.insert(error);
        }
    }

    fn timeout(&self) -> Duration {
        self.began + BACKFILL_TIMEOUT - self.client.now()
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::base::budget::Budget;
    use crate::base::ids::{Requester, ShardId, Ticket};
    use crate::base::message_id::MessageId;
    use crate::format::batch::{BatchBuilder, Codec, Sequence};
    use crate::io::Slice;
    use crate::io::sim::World;
    use crate::lookup::routines::{Done, Routines};
    use crate::lookup::{Ask, Reply};
    use crate::replica::{self, Answer, Isolation, ReadRequest, Records};

    fn transactional_batch(offset: i64) -> Answer {
        let (mut builder, mut bytes) =
            (BatchBuilder::new(Codec::None).transactional(true), Vec::new());
        builder.push(0, Some(b"key"), None, &[]);
        let sequence = Sequence { producer_id: 1, producer_epoch: 0, base_sequence: 0 };
        builder.finish(Some(sequence), &mut bytes).unwrap();
        bytes[..8].copy_from_slice(&offset.to_be_bytes());
        let (slices, permit) = (vec![Slice::copy_of(&bytes)], Budget::new(0).permit());
        let bytes = bytes.len();
        Answer::Records(Records { slices, bytes, messages: 1, aborted: Vec::new(), permit })
    }

    /// How many messages a look-up of offset 0 finds, if a consumer of committed records gets the
    /// batch at `committed_offset` first.
    fn found_if_committed_from(committed_offset: i64) -> usize {
        let (topic, shard) = (TopicId(Uuid::nil()), ShardId(0));
        let target = Target::Id(MessageId { topic, partition: 0, offset: Offset(0) });
        let query = Query { target, unix_ms: 0..=0, after: None, max: 1, is_uncommitted: false };
        let find = Find { topic, logs: vec![LogAddress { shard, log: LogId(Uuid::nil()) }], query };
        let ticket = Ticket { shard, requester: Requester::Service, round: 0, part: 0 };
        let (mut routines, mut io) = (Routines::new(), World::new(0).driver());
        routines.start(async move |client| {
            let (permit, limits) = (Budget::new(MIB).permit(), Limits::new(16 * MIB, 64));
            Done::Found(ticket, Box::new(run(client, find, permit, &limits).await))
        });
        for ms in 0..100 {
            let now = Moment::default() + Duration::from_millis(ms);
            if let Some(Done::Found(_, page)) = routines.next_done(&mut io, now) {
                return page.unwrap().messages.len();
            }
            for (key, ask) in Vec::from_iter(routines.asks()) {
                let answer = match ask {
                    Ask::Log(_, replica::Request::Query(ReadRequest::Read { isolation, .. })) => {
                        let is_later = isolation == Isolation::Committed;
                        transactional_batch(if is_later { committed_offset } else { 0 })
                    }
                    _ => Answer::Passed,
                };
                routines.reply(key, Reply::Log(Ok(answer)));
            }
        }
        panic!("the look-up does not end");
    }

    #[test]
    fn an_aborted_record_that_compaction_removes_between_two_reads_is_not_shown() {
        assert_eq!([0, 2].map(found_if_committed_from), [1, 0]);
    }
}
