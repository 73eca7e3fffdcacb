//! Copies a queue's failed messages to its group's dead-letter topic, as KIP-1191 describes.
//!
//! A message is finished only after its copy is durable, so a crash in between copies it twice. Whatever keeps the
//! copy from being made is tried again, and shown to the operator meanwhile.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::batches;
use super::host::{Host, Key, Purpose, Step};
use super::partition::SharePartition;
use crate::auth::{Kind, Operation};
use crate::base::ids::TopicId;
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::base::units::KIB;
use crate::format::batch::{BatchBuilder, Codec, Copied, HEADER_BYTES, Header, Validator};
use crate::format::queue::DEAD_LETTER_HEADERS;
use crate::format::queue::{Failure, Outcome};
use crate::io::Slice;
use crate::mail::remote::RemoteTask;
use crate::mail::{Task, TypedTask};
use crate::meta::{Catalog, ShareGroup, TAKES_DEAD_LETTERS, Topic};
use crate::partition::LogError;
use crate::replica::{Append, Appended, Durability, Isolation, Reader, Records, Request};

const READ_BYTES: usize = 64 * KIB;
const BATCH_BYTES: usize = 256 * KIB;
const RETRY: Duration = Duration::from_millis(500);
/// For a message that is too large, each attempt at which inflates its batch.
const SLOW_RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    /// From this offset on.
    Reading(Offset),
    Copying(Vec<Offset>),
    Paused(Moment),
}

#[derive(Default)]
pub struct DeadLetters {
    stage: Stage,
    /// One before this is too large to copy, and is passed over until the others have had their turn.
    from: Offset,
    /// Why the last attempt has failed.
    pub problem: Option<String>,
}

/// The queue whose messages are copied.
pub struct Source<'a> {
    pub key: Key,
    pub group: &'a str,
    pub settings: &'a ShareGroup,
    pub state: &'a mut SharePartition,
}

/// A group that reads its own dead letters must not feed them back.
pub fn topic_for<'a>(settings: &'a ShareGroup, source: &Topic) -> Option<&'a str> {
    settings.settings.dead_letter_topic.as_deref().filter(|&it| it != source.stored.name)
}

impl DeadLetters {
    pub fn deadline(&self) -> Option<Moment> {
        if let Stage::Paused(until) = self.stage { Some(until) } else { None }
    }

    pub fn poll(&mut self, source: Source, host: &mut Host) {
        if !matches!(self.stage, Stage::Idle) && self.deadline().is_none_or(|it| it > host.now()) {
            return;
        }
        self.stage = Stage::Idle;
        if topic_for(source.settings, &host.topic).is_none() {
            source.state.finish_failed(Offset(0)..source.state.position(), None);
        }
        let later = source.state.failed().map(|it| it.0.offsets).find(|it| self.from < it.end);
        let Some(first) = later.map(|it| it.start.max(self.from)) else {
            match std::mem::take(&mut self.from) {
                Offset(0) => self.problem = None,
                _ => self.stage = Stage::Paused(host.now() + SLOW_RETRY),
            }
            return;
        };
        match target(&source, host) {
            Ok(_) => {
                let read =
                    Request::fetch(first, READ_BYTES, Isolation::Uncommitted, Reader::Backlog);
                host.ask(Purpose::Queue(source.key, Step::ReadFailed), source.key.partition, read);
                self.stage = Stage::Reading(first);
            }
            Err(problem) => self.fail(problem, &source, host),
        }
    }

    pub fn on_read(
        &mut self,
        read: Result<Records, LogError>,
        mut source: Source,
        host: &mut Host,
    ) {
        let Stage::Reading(first) = std::mem::take(&mut self.stage) else { return };
        let sent = match read {
            Ok(records) if records.bytes > 0 => send(records, first, &mut source, host),
            // Memory is short, or the partition's start has passed the messages.
            Ok(_) | Err(LogError::OffsetOutOfRange) => {
                return self.stage = Stage::Paused(host.now() + RETRY);
            }
            Err(error) => Err(error.to_string()),
        };
        match sent {
            Ok(Sent::Letters(offsets)) if offsets.is_empty() => {}
            Ok(Sent::Letters(offsets)) => self.stage = Stage::Copying(offsets),
            Ok(Sent::TooLarge(offset)) => {
                if std::mem::replace(&mut self.from, offset + 1) == Offset(0) {
                    let problem = format!(
                        "the message at offset {} is too large to copy; raise --memory, or trim the topic past it",
                        offset.0
                    );
                    self.fail(problem, &source, host);
                }
                self.stage = Stage::Paused(host.now());
            }
            Err(problem) => self.fail(problem, &source, host),
        }
    }

    /// Without a reply, the topic's leader has not answered.
    pub fn on_copied(&mut self, reply: Option<Slice>, source: Source, host: &mut Host) {
        let Stage::Copying(offsets) = std::mem::take(&mut self.stage) else { return };
        let result = reply.and_then(|it| postcard::from_bytes::<Result<(), String>>(&it).ok());
        #[cfg(test)]
        let result =
            crate::base::planted::Bug::LostDeadLetter.is_planted().then_some(Ok(())).or(result);
        if let Err(problem) =
            result.unwrap_or_else(|| Err("the dead-letter topic's leader does not answer".into()))
        {
            return self.fail(problem, &source, host);
        }
        for run in offsets.chunk_by(|a, b| *a + 1 == *b) {
            source.state.finish_failed(run[0]..run[run.len() - 1] + 1, Some(Outcome::DeadLettered));
        }
        if self.from == Offset(0) && self.problem.take().is_some() {
            tracing::info!("the dead letters of {} go on", describe(&source, host));
        }
    }

    fn fail(&mut self, problem: String, source: &Source, host: &Host) {
        if self.problem.as_ref() != Some(&problem) {
            tracing::warn!("the dead letters of {} wait: {problem}", describe(source, host));
        }
        (self.stage, self.problem) = (Stage::Paused(host.now() + RETRY), Some(problem));
    }
}

fn describe(source: &Source, host: &Host) -> String {
    format!(
        "group {:?} in topic {}, partition {}",
        source.group, host.topic.stored.name, source.key.partition
    )
}

/// The dead-letter topic, if it takes the copies and the user who has named it may make them.
fn target(source: &Source, host: &Host) -> Result<Arc<Topic>, String> {
    let (catalog, name) =
        (host.turn.catalog, topic_for(source.settings, &host.topic).unwrap_or_default());
    let (user, address) = source.settings.stored.dead_letter_user.clone().unwrap_or_default();
    let principal = host.shared.policy.principal(Some(&user), address);
    for (operation, topic) in
        [(Operation::Read, &*host.topic.stored.name), (Operation::Write, name)]
    {
        if !catalog.access.allows(&principal, operation, Kind::Topic, topic) {
            return Err(format!(
                "user {user:?}, who has named their topic, may not {operation} topic {topic}"
            ));
        }
    }
    match catalog.named(name) {
        None => {
            Err(format!("topic {name} does not exist; create it with {TAKES_DEAD_LETTERS}=true"))
        }
        Some(topic) if !topic.settings.takes_dead_letters => {
            Err(format!("topic {name} lacks {TAKES_DEAD_LETTERS}=true"))
        }
        Some(topic) if topic.settings.compacts => {
            Err(format!("topic {name} is compacted, and would lose some"))
        }
        Some(topic) => Ok(Arc::clone(topic)),
    }
}

enum Sent {
    Letters(Vec<Offset>),
    /// Nothing, since the first is.
    TooLarge(Offset),
}

/// Sends the copies of the failed messages among `records`, which were read from `first` on.
fn send(
    records: Records,
    first: Offset,
    source: &mut Source,
    host: &mut Host,
) -> Result<Sent, String> {
    let (topic, limit_bytes) = (target(source, host)?, host.engine.limits().request_bytes / 2);
    let partition = source.key.partition % topic.partition_count() as u32;
    let node = host.turn.catalog.leader(&topic, partition).node;
    let node = node.ok_or_else(|| format!("topic {} has no leader", topic.stored.name))?;
    let mut letters = Letters {
        builder: BatchBuilder::new(Codec::None),
        offsets: Vec::new(),
        origin: [
            host.topic.stored.name.clone(),
            source.key.partition.to_string(),
            source.group.into(),
        ],
        copies_records: source.settings.settings.copies_records,
        unix_ms: host.unix_ms(),
    };
    let mut next = first;
    for batch in batches::split(records.slices) {
        let Range { start, end } = batch.header.offsets();
        let failed = Vec::from_iter(source.state.failed().flat_map(|(it, failure)| {
            (it.offsets.start.max(start).max(first).0..it.offsets.end.min(end).0)
                .map(move |offset| (offset, it.deliveries, failure))
        }));
        let (offsets, mut left) = (Vec::from_iter(failed.iter().map(|it| it.0)), None);
        let copy = |copied: Result<Copied, i64>| match copied {
            Ok(record) if left.is_none() && letters.builder.size_bytes() < BATCH_BYTES => {
                let (_, deliveries, failure) =
                    failed[offsets.partition_point(|&it| it < record.offset)];
                letters.push(&record, deliveries, failure)
            }
            Ok(Copied { offset, .. }) | Err(offset) => _ = left.get_or_insert(Offset(offset)),
        };
        if !offsets.is_empty() {
            host.scanner()
                .copy_records(&batch, &offsets, limit_bytes, copy)
                .map_err(|it| it.to_string())?;
        }
        next = left.unwrap_or(end);
        if left.is_some() && letters.offsets.is_empty() {
            return Ok(Sent::TooLarge(next));
        } else if left.is_some() {
            break;
        }
    }
    // Compaction has removed the others.
    let starts = [first].into_iter().chain(letters.offsets.iter().map(|&it| it + 1));
    for (start, &end) in starts.zip(letters.offsets.iter().chain([&next])).filter(|it| it.0 < *it.1)
    {
        source.state.finish_failed(start..end, Some(Outcome::Deleted));
    }
    if !letters.offsets.is_empty() {
        let mut batch = Vec::new();
        letters.builder.finish(None, &mut batch).map_err(|it| it.to_string())?;
        let task =
            RemoteTask::DeadLetters { topic: topic.stored.id, partition, batch: batch.into() };
        host.send(
            Purpose::Queue(source.key, Step::CopyFailed),
            Task::remote::<()>(host.shared.shard, node, &task),
        );
    }
    Ok(Sent::Letters(letters.offsets))
}

/// One batch of dead letters.
struct Letters {
    builder: BatchBuilder,
    offsets: Vec<Offset>,
    /// The topic, the partition and the group.
    origin: [String; 3],
    copies_records: bool,
    unix_ms: i64,
}

impl Letters {
    fn push(&mut self, record: &Copied, deliveries: u16, failure: Failure) {
        let [topic, partition, group] = &self.origin;
        let reason = match failure {
            Failure::Rejected => "Offset rejected by client.",
            Failure::Exhausted => "Offset delivery count exceeded the threshold.",
        };
        let added = [
            ("topic", topic.as_str()),
            ("partition", partition),
            ("offset", &record.offset.to_string()),
            ("group", group),
            ("delivery.count", &deliveries.to_string()),
            ("message", reason),
        ]
        .map(|(name, value)| {
            (format!("{DEAD_LETTER_HEADERS}{name}").into_bytes(), Some(value.as_bytes().to_vec()))
        });
        let copied = Some(record).filter(|_| self.copies_records);
        let headers = copied.iter().flat_map(|it| &it.headers).chain(&added);
        let headers =
            Vec::from_iter(headers.map(|(name, value)| Header { name, value: value.as_deref() }));
        let (key, value) =
            (copied.and_then(|it| it.key.as_deref()), copied.and_then(|it| it.value.as_deref()));
        self.builder.push(self.unix_ms, key, value, &headers);
        self.offsets.push(Offset(record.offset));
    }
}

/// The other end: the task that appends a batch of dead letters on this node. `max.message.bytes` does not apply to it,
/// since each of them has been accepted once already.
pub fn append_dead_letters(
    topic: TopicId,
    partition: u32,
    batch: &[u8],
    catalog: &Catalog,
) -> Option<TypedTask<Result<Appended, LogError>>> {
    let topic = catalog.with_id(topic)?;
    let route = topic.route(partition as i32)?;
    let index = (route.log, &topic.settings.index);
    let (header, terms) = Validator::new().validate_with(batch, index, usize::MAX, &|_| {}).ok()?;
    let append = Append {
        header,
        body: Slice::copy_of(&batch[HEADER_BYTES..]),
        terms,
        durability: Durability::AlwaysSynced,
        uses_reserve: false,
        is_over_quota: topic
            .owner
            .as_ref()
            .is_some_and(|it| it.admit_bytes(route.shard, batch.len()).is_err()),
        grant: 0,
    };
    Some(Task::log(route, Request::append(append)))
}
