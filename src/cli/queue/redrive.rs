//! `keelmq queue redrive`: writes a share group's dead letters to their topics again, as new messages.
//!
//! A consumer group's offsets say how far that has got. They are committed after the messages are stored, so a run that
//! is cut short may repeat some. A letter that cannot be sent stops the run, and the next begins with it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::num::NonZeroU64;
use std::ops::ControlFlow;

use kafka_protocol::ResponseError;

use crate::base::units::KIB;
use crate::cli::Outcome;
use crate::cli::broker::BrokerArgs;
use crate::cli::text::{announce, counted, parse_group, warn};
use crate::cli::time::now_ms;
use crate::client::{
    Acks, Cluster, Consumer, Cursor, Message, Offsets, Position, Producer, ProducerOptions,
    Resource,
};
use crate::format::batch::{Codec, DELIVER_AT, Header, Record};
use crate::format::queue::DEAD_LETTER_HEADERS;
use crate::meta::DEAD_LETTER_TOPIC;

const OPTIONS: ProducerOptions = ProducerOptions {
    acks: Acks::All,
    codec: Codec::None,
    idempotent: true,
    batch_bytes: 64 * KIB,
    transaction_timeout: None,
};
/// No later run could send such a letter, so it stops none.
const GONE: &str = "it is no copy, and the original is gone";

/// Gives the reason if the letter cannot be sent.
type Attempt = Result<Option<&'static str>, Box<dyn Error>>;

#[derive(clap::Args)]
pub struct Args {
    /// The group's name
    #[arg(value_parser = parse_group)]
    group: String,

    /// Send at most this many, the oldest of each partition first
    #[arg(short = 'n', long, value_name = "N")]
    max: Option<NonZeroU64>,

    /// Pass over those that cannot be sent, for good, instead of stopping at the first
    #[arg(long)]
    skip: bool,

    /// Count them, and send nothing
    #[arg(long)]
    dry_run: bool,
}

/// Where a dead letter has come from.
struct Origin<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
}

impl<'a> Origin<'a> {
    /// `None` unless the letter is the group's. The broker's headers come after any that the message had.
    fn of(letter: &Record<'a>, group: &str) -> Option<Self> {
        let field = |name: &str| {
            let is_named = |it: &&Header| {
                it.name.strip_prefix(DEAD_LETTER_HEADERS.as_bytes()) == Some(name.as_bytes())
            };
            str::from_utf8(letter.headers.iter().rfind(is_named)?.value?).ok()
        };
        field("group").filter(|&it| it == group)?;
        Some(Self {
            topic: field("topic")?,
            partition: field("partition")?.parse().ok()?,
            offset: field("offset")?.parse().ok()?,
        })
    }
}

fn own_headers<'a>(record: &Record<'a>) -> Vec<Header<'a>> {
    let is_own = |it: &&Header| {
        !it.name.starts_with(DEAD_LETTER_HEADERS.as_bytes()) && it.name != DELIVER_AT.as_bytes()
    };
    record.headers.iter().filter(is_own).copied().collect()
}

struct Sender<'a> {
    broker: &'a BrokerArgs,
    args: &'a Args,
    /// Those that the group reads. Whoever can write a dead letter must not choose where this user writes.
    topics: BTreeSet<String>,
    producers: BTreeMap<String, Producer>,
    /// For reading originals.
    cluster: Cluster,
    sent: u64,
    skipped: u64,
}

pub fn run(cluster: &mut Cluster, broker: &BrokerArgs, args: &Args, as_json: bool) -> Outcome {
    let Args { group, dry_run, .. } = args;
    let setting = cluster
        .settings(Resource::Group(group))?
        .into_iter()
        .find(|it| it.name == DEAD_LETTER_TOPIC);
    let name = setting.and_then(|it| it.value).filter(|it| !it.is_empty());
    let name = name.ok_or_else(|| {
        format!("group {group} has no dead-letter topic; {DEAD_LETTER_TOPIC} names one")
    })?;
    let (mut topic, bookmark) = (cluster.topic(&name)?, format!("{group}.redrive"));
    let partitions = Vec::from_iter(topic.partitions());
    let starts = cluster.list_offsets(&mut topic, &partitions, Position::Earliest)?;
    let ends = cluster.list_offsets(&mut topic, &partitions, Position::Latest)?;
    let done = cluster.committed(&bookmark)?.remove(&name).unwrap_or_default();
    let cursors =
        partitions.iter().zip(starts).zip(ends).map(|((&partition, start), end_offset)| Cursor {
            partition,
            offset: done.get(&partition).map_or(start, |&it| it.max(start)),
            end_offset,
        });
    let mut consumer = Consumer::new(topic.clone(), cursors.collect());
    let topics = cluster.share_progress(group)?.into_keys().collect();
    let mut sender = Sender {
        broker,
        args,
        topics,
        producers: BTreeMap::new(),
        cluster: broker.connect()?,
        sent: 0,
        skipped: 0,
    };
    let mut flow = ControlFlow::Continue(());
    while flow.is_continue() {
        let (mut taken, mut last) = (Ok(None), (0, 0));
        flow = consumer.poll(cluster, |partition, letter| {
            (taken, last) = (sender.take(letter), (partition, letter.offset));
            match matches!(taken, Ok(None)) && args.max.is_none_or(|max| sender.sent < max.get()) {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            }
        })?;
        let obstacle = taken?;
        sender.producers.values_mut().try_for_each(Producer::flush)?;
        let offsets = consumer.cursors().iter().map(|it| (it.partition, it.offset));
        let offsets = Offsets::from_iter(offsets.chain(obstacle.is_some().then_some(last)));
        if !dry_run {
            cluster.set_offsets(&bookmark, &name, &offsets)?;
        }
        if let Some(obstacle) = obstacle {
            return Err(format!(
                "stopped after {} at {obstacle}; --skip passes over it",
                counted(sender.sent, "dead letter")
            )
            .into());
        }
    }
    let Sender { sent, skipped, .. } = sender;
    let verb = if *dry_run { "Nothing was changed. This would send" } else { "Sent" };
    let object =
        serde_json::json!({ "group": group, "dry_run": dry_run, "sent": sent, "skipped": skipped });
    announce(
        as_json,
        &object,
        &format!("{verb} {} of group {group} back.", counted(sent, "dead letter")),
    )
}

impl Sender<'_> {
    /// Gives what keeps the run from going on.
    fn take(&mut self, letter: &Record) -> Result<Option<String>, Box<dyn Error>> {
        let Some(origin) = Origin::of(letter, &self.args.group) else { return Ok(None) };
        let is_copy =
            letter.key.is_some() || letter.value.is_some() || !own_headers(letter).is_empty();
        let problem = match () {
            () if !self.topics.contains(origin.topic) => Some("the group does not read that topic"),
            () if is_copy => self.send(&origin, letter)?,
            () => self.send_original(&origin)?,
        };
        let Some(problem) = problem else { return Ok(None) };
        let obstacle = format!(
            "the dead letter at offset {}, from topic {}: {problem}",
            letter.offset, origin.topic
        );
        if !self.args.skip && problem != GONE {
            return Ok(Some(obstacle));
        }
        warn(&format!("skipped {obstacle}"));
        self.skipped += 1;
        Ok(None)
    }

    fn send_original(&mut self, origin: &Origin) -> Attempt {
        let Origin { partition, offset, .. } = *origin;
        let mut topic = self.cluster.topic(origin.topic)?;
        let mut bound =
            |at| self.cluster.list_offsets(&mut topic, &[partition], at).map(|it| it[0]);
        if !(bound(Position::Earliest)?..bound(Position::Latest)?).contains(&offset) {
            return Ok(Some(GONE));
        }
        let (mut consumer, mut found) = (
            Consumer::new(topic, vec![Cursor { partition, offset, end_offset: offset + 1 }]),
            None,
        );
        let owned = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
        let mut keep = |_, it: &Record| {
            found = Some((
                owned(it.key),
                owned(it.value),
                Vec::from_iter(it.headers.iter().map(|it| (it.name.to_vec(), owned(it.value)))),
            ));
            ControlFlow::Break(())
        };
        while consumer.poll(&mut self.cluster, &mut keep)?.is_continue() {}
        let Some((key, value, headers)) = &found else { return Ok(Some(GONE)) };
        let headers =
            headers.iter().map(|(name, value)| Header { name, value: value.as_deref() }).collect();
        self.send(
            origin,
            &Record {
                offset,
                timestamp_ms: 0,
                key: key.as_deref(),
                value: value.as_deref(),
                headers,
            },
        )
    }

    fn send(&mut self, origin: &Origin, record: &Record) -> Attempt {
        if !self.args.dry_run {
            let producer = match self.producers.entry(origin.topic.into()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    entry.insert(Producer::new(self.broker.connect()?, origin.topic, OPTIONS)?)
                }
            };
            let partition =
                Some(origin.partition).filter(|it| producer.topic().partitions().contains(it));
            let (key, value, headers) = (record.key, record.value, &own_headers(record));
            let message =
                Message { tag: self.sent, partition, timestamp_ms: now_ms(), key, value, headers };
            let fields = headers.iter().map(|it| it.value).chain([key, value]).flatten();
            if fields.map(<[u8]>::len).sum::<usize>() <= OPTIONS.batch_bytes {
                producer.push(&message)?;
            } else {
                producer.flush()?;
                if !self.send_large(origin.topic, &message)? {
                    return Ok(Some("it is larger than that topic's max.message.bytes"));
                }
            }
        }
        self.sent += 1;
        Ok(None)
    }

    /// The topic may have taken it only because it was compressed. Returns whether it has fitted.
    fn send_large(&self, topic: &str, message: &Message) -> Result<bool, Box<dyn Error>> {
        for codec in [Codec::None, Codec::Zstd] {
            let mut producer =
                Producer::new(self.broker.connect()?, topic, ProducerOptions { codec, ..OPTIONS })?;
            match producer.push(message).and_then(|()| producer.flush()) {
                Err(error) if error.refusal() == Some(ResponseError::MessageTooLarge) => {}
                sent => return Ok(sent.map(|()| true)?),
            }
        }
        Ok(false)
    }
}
