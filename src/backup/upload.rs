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
use crate::format::backup::{Fate, Frame, Key};
use crate::format::batch::{self, AbortedBatches};
use crate::format::queue::is_hidden;
use crate::format::time::Arrival;
use crate::job::Bucket;
use crate::mail::backup::{Order, Part, Written};
use crate::mail::{CallSender, StatsRequest, Task};
use crate::meta::Catalog;
use crate::partition::LogError;
use crate::replica::{Isolation, Request, Seek};
use crate::storage::Failure;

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
    let keys = order.parts.iter().map(|it| it.key).collect();
    let (sources, _) = calls.call(move |catalog, _| sources(catalog, &keys)).await?;
    let writer = ObjectWriter::new(bucket, order.object, window);
    let mut uploader = Uploader { bucket, calls, writer, arrival: order.arrival, synced: None };
    let mut extents = Vec::new();
    for part in order.parts {
        let copied = uploader.copy(part, sources.get(&part.key).copied()).await?;
        extents
            .push(copied.map(|()| uploader.writer.end_extent(part.key, part.bounds, part.is_full)));
        uploader.writer.skip_extent();
    }
    Ok(Written { object: uploader.writer.finish().await?.0, extents })
}

struct Uploader<'a> {
    bucket: &'a Bucket,
    calls: &'a CallSender,
    writer: ObjectWriter<'a>,
    arrival: Arrival,
    /// The last log that has been synced since the cut.
    synced: Option<LogId>,
}

impl Uploader<'_> {
    /// `Ok(Err(_))` says why this one partition cannot be read.
    async fn copy(
        &mut self,
        part: Part,
        source: Option<Source>,
    ) -> Result<Result<(), String>, Failure> {
        let (mut next, mut attempts) = (part.from, 0);
        if next >= part.bounds.end {
            return Ok(Ok(()));
        }
        let Some(Source { route, is_async }) = source else {
            return Ok(Err("it is no longer on its node".into()));
        };
        // A record that a power cut takes is sent again, and a restore would then have it twice.
        if is_async && self.synced != Some(route.log) {
            if let Err(error) = self.calls.run(Task::log(route, Request::sync())).await? {
                return Ok(Err(error.to_string()));
            }
            self.synced = Some(route.log);
        }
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
                // Retention has overtaken it.
                Err(LogError::OffsetOutOfRange) => match self
                    .calls
                    .run(Task::log(route, Request::seek(Seek::Earliest, isolation)))
                    .await?
                {
                    Ok(start) => start.map_or(next, |it| it.0),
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
            .then_some(())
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

#[derive(Clone, Copy)]
struct Source {
    route: Route,
    /// Readers see its records before they are synced.
    is_async: bool,
}

fn sources(catalog: &Catalog, keys: &BTreeSet<Key>) -> BTreeMap<Key, Source> {
    let all = catalog.stored_topics().flat_map(|topic| {
        topic.stored_routes().map(|route| Source { route, is_async: topic.settings.is_async })
    });
    all.map(|it| (Key { log: it.route.log, partition: it.route.partition }, it))
        .filter(|it| keys.contains(&it.0))
        .collect()
}
