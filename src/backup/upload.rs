//! Carries out an order: it reads this node's partitions as a consumer would, and writes them to one object.
//!
//! What it reads is recent, and so mostly comes from the shards' caches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use super::object::ObjectWriter;
use crate::base::ids::{LogId, Route};
use crate::base::position::Offset;
use crate::base::units::KIB;
use crate::format::backup::{Bounds, Fate, Frame, Key};
use crate::format::batch::{self, AbortedBatches};
use crate::format::queue::is_hidden;
use crate::format::time::Arrival;
use crate::job::Bucket;
use crate::mail::backup::{Order, Part, Written};
use crate::mail::{CallSender, StatsRequest, Task, Tasks};
use crate::meta::Catalog;
use crate::partition::LogError;
use crate::replica::{Isolation, Request, Seek};
use crate::storage::Failure;

const SYNCS_AT_ONCE: usize = 256;
const READ_BYTES: usize = 256 * KIB;
/// A shard that is short of memory gives no records. It is asked again so often, after this pause.
const ATTEMPTS: usize = 100;
const PAUSE: Duration = Duration::from_millis(20);

pub async fn run(
    bucket: &Bucket,
    calls: &CallSender,
    order: Order,
    window: usize,
) -> Result<Written, Failure> {
    let keys = order.parts.iter().filter(|it| it.from < it.bounds.end).map(|it| it.key).collect();
    let ((routes, unsynced), _) = calls.call(move |catalog, _| routes(catalog, &keys)).await?;
    let failures = sync(calls, unsynced).await?;
    let writer = ObjectWriter::new(bucket, order.object, window);
    let (mut uploader, mut extents) =
        (Uploader { bucket, calls, writer, arrival: order.arrival }, Vec::new());
    for part in order.parts {
        let copied = match failures.get(&part.key.log) {
            Some(error) => Err(error.to_string()),
            None => uploader.copy(part, routes.get(&part.key).copied()).await?,
        };
        extents
            .push(copied.map(|bounds| {
                (bounds, uploader.writer.end_extent(part.key, bounds, part.is_full))
            }));
        uploader.writer.skip_extent();
    }
    Ok(Written { object: uploader.writer.finish().await?.0, extents })
}

/// A record that a power cut takes is sent again, and a restore would then have it twice. Returns the logs that fail.
async fn sync(calls: &CallSender, logs: Vec<Route>) -> Result<BTreeMap<LogId, LogError>, Failure> {
    let mut failures = BTreeMap::new();
    for logs in logs.chunks(SYNCS_AT_ONCE).map(<[Route]>::to_vec) {
        let ask = |_: &Catalog, tasks: &mut Tasks| {
            Vec::from_iter(
                logs.into_iter().map(|it| (it.log, tasks.push(Task::log(it, Request::sync())))),
            )
        };
        let (asked, mut outcomes) = calls.call(ask).await?;
        failures.extend(
            asked.into_iter().filter_map(|(log, it)| Some((log, outcomes.take(it).err()?))),
        );
    }
    Ok(failures)
}

struct Uploader<'a> {
    bucket: &'a Bucket,
    calls: &'a CallSender,
    writer: ObjectWriter<'a>,
    arrival: Arrival,
}

impl Uploader<'_> {
    /// Returns the extent's bounds. `Ok(Err(_))` says why this one partition cannot be read.
    async fn copy(
        &mut self,
        part: Part,
        route: Option<Route>,
    ) -> Result<Result<Bounds, String>, Failure> {
        let (mut bounds, mut next, mut attempts) = (part.bounds, part.from, 0);
        if next >= part.bounds.end {
            return Ok(Ok(bounds));
        }
        let Some(route) = route else {
            return Ok(Err("it is no longer on its node".into()));
        };
        while next < part.bounds.end {
            // What has been decided since the cut must not show.
            let (isolation, end) = match next < part.stable {
                true => (Isolation::Committed, part.stable),
                false => (Isolation::Uncommitted, part.bounds.end),
            };
            let read = Task::log(route, Request::read(next, READ_BYTES, isolation));
            let reached = match self.calls.run(read).await? {
                Ok(records) => {
                    let bytes = Vec::from_iter(records.slices.iter().map(|it| &**it)).concat();
                    let fates = (isolation == Isolation::Committed)
                        .then(|| AbortedBatches::new(&records.aborted));
                    drop(records);
                    self.push(part.key, &bytes, next..end, fates).await?
                }
                // What is left of the queues' state would make no sense without its start.
                Err(LogError::OffsetOutOfRange) if is_hidden(route.partition) => {
                    return Ok(Err("the state of its share groups has moved on meanwhile".into()));
                }
                // Retention or a trim has overtaken it. What it has of the older records would end in a gap.
                Err(LogError::OffsetOutOfRange) => match self
                    .calls
                    .run(Task::log(route, Request::seek(Seek::Earliest, isolation)))
                    .await?
                {
                    Ok(start) => {
                        let start = start.map_or(next, |it| it.0);
                        bounds.start = bounds.start.max(start.min(bounds.end));
                        start
                    }
                    Err(error) => return Ok(Err(error.to_string())),
                },
                Err(error) => return Ok(Err(error.to_string())),
            };
            // A restore leaves offsets at the end that no batch stands for.
            if reached == next
                && let Ok(rest) =
                    self.calls.run(Task::log(route, Request::probe(next, isolation))).await?
                && rest.bytes == 0
                && (if isolation == Isolation::Committed { rest.stable } else { rest.end }) >= end
            {
                next = end;
                continue;
            }
            attempts = if reached > next { 0 } else { attempts + 1 };
            match attempts {
                0 => next = reached,
                ATTEMPTS.. => return Ok(Err("its shard gives no records".into())),
                _ => self.bucket.reactor().sleep(PAUSE).await,
            }
        }
        Ok(self
            .is_unchanged(part, route)
            .await?
            .then_some(bounds)
            .ok_or_else(|| "it was compacted meanwhile".into()))
    }

    /// Returns the offset from which to go on.
    async fn push(
        &mut self,
        key: Key,
        bytes: &[u8],
        offsets: Range<Offset>,
        mut fates: Option<AbortedBatches>,
    ) -> Result<Offset, Failure> {
        let (mut next, mut rest) = (offsets.start, bytes);
        for batch in batch::batches(bytes) {
            let header = batch?.header;
            let batch = rest.split_off(..header.total_bytes()).expect("the batch is whole");
            if header.base_offset >= offsets.end.0 {
                return Ok(offsets.end);
            }
            let fate = match &mut fates {
                Some(fates) => fates.follow(&header).map_or(Fate::Counts, Fate::Aborted),
                None if header.is_transactional() && !header.is_control() => Fate::Undecided,
                None => Fate::Counts,
            };
            let frame = Frame { arrival: self.arrival, fate, header, batch };
            next = next.max(frame.next_offset());
            if header.record_count > 0 {
                self.writer.push(key, frame).await?;
            }
        }
        Ok(next)
    }

    /// Compaction may have removed a record for the sake of one beyond the cut, or a tombstone whose value has been read.
    async fn is_unchanged(&self, part: Part, route: Route) -> Result<bool, Failure> {
        if part.generation.is_none() {
            return Ok(true);
        }
        let survey = self
            .calls
            .run(Task::stats(route.shard, StatsRequest::survey(Some(route.log))))
            .await?
            .0;
        Ok(survey.logs.into_iter().filter_map(|it| it.state).any(|state| {
            state.generation == part.generation
                || state
                    .partitions
                    .iter()
                    .any(|it| it.number == route.partition && it.compacted <= part.from)
        }))
    }
}

/// The partitions' routes, and one for each of their logs whose readers see records before they are synced.
fn routes(catalog: &Catalog, keys: &BTreeSet<Key>) -> (BTreeMap<Key, Route>, Vec<Route>) {
    let (mut routes, mut unsynced) = (BTreeMap::new(), BTreeMap::new());
    for topic in catalog.stored_topics() {
        let is_async = topic.settings.is_async && catalog.cluster.is_none();
        for route in topic.stored_routes() {
            let key = Key { log: route.log, partition: route.partition };
            if keys.contains(&key) {
                routes.insert(key, route);
                unsynced.extend(is_async.then_some((route.log, route)));
            }
        }
    }
    (routes, unsynced.into_values().collect())
}
