//! `keelmq consume`: prints a topic's messages, one per line.
//!
//! A pipe or a file gets the bytes as they are; a terminal gets them escaped.

mod member;
mod outbox;
mod pipe;

use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use self::pipe::reader_has_left;
use super::broker::BrokerArgs;
use super::start::{Edge, Start};
use super::text::{parse_group, parse_separator, write_field, written};
use super::time::parse_time;
use super::{Outcome, json};
use crate::base::ids::TopicId;
use crate::base::message_id::MessageId;
use crate::base::position::Offset;
use crate::client::{ClientError, Cluster, Consumer, Cursor, Position, Topic};
use crate::format::batch::Record;

/// Between one look for new partitions and the next.
const RECOUNT_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The topic to read
    topic: String,

    /// Share the topic with this group's other members, and go on from its committed offsets
    #[arg(short, long, value_name = "GROUP", value_parser = parse_group)]
    #[arg(conflicts_with_all = ["offset", "since", "partition"])]
    group: Option<String>,

    /// Where to start in each partition, unless the group has an offset there [default: beginning]
    #[arg(long, value_name = "WHERE", group = "start", ignore_case = true)]
    from: Option<Edge>,

    /// Start at this offset; -N starts at the last N messages of each partition
    #[arg(short, long, value_name = "N", group = "start", allow_negative_numbers = true)]
    offset: Option<i64>,

    /// Start at a time: 2026-01-31T09:00:00Z, milliseconds since 1970, or -2h
    #[arg(long, value_name = "TIME", group = "start", allow_hyphen_values = true)]
    #[arg(value_parser = parse_time)]
    since: Option<i64>,

    /// Read only these partitions, such as 0,2 [default: all]
    #[arg(short, long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partition: Vec<i32>,

    /// Exit after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    max: Option<NonZeroU64>,

    /// Exit after the messages that are there now, instead of waiting for more
    #[arg(short, long)]
    exit_at_end: bool,

    /// Also show the messages of transactions that are open or were aborted
    #[arg(long)]
    uncommitted: bool,

    /// Print JSON Lines with every field, which `produce --json` reads back
    #[arg(long, conflicts_with_all = ["key_separator", "null", "show_id"])]
    json: bool,

    /// Start each line with the message's ID, which `find --id` takes, and a tab
    #[arg(long)]
    show_id: bool,

    /// Print each key before its value, with this between them; \t is a tab
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = parse_separator)]
    key_separator: Option<String>,

    /// Print this for a null key or value [default: nothing]
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,

    #[command(flatten)]
    broker: BrokerArgs,
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    cluster.reads_uncommitted = args.uncommitted;
    let topic = cluster.topic(&args.topic)?;
    match &args.group {
        Some(group) => member::run(&args, group, cluster, topic),
        None => run_alone(&args, cluster, topic),
    }
}

fn run_alone(args: &Args, mut cluster: Cluster, mut topic: Topic) -> Outcome {
    let start = Start { edge: args.from, offset: args.offset, time_ms: args.since };
    // Any later request may refresh `topic`, so its count does not say which partitions are being read.
    let mut known = topic.partitions().end;
    let spans = start.resolve(&mut cluster, &mut topic, &args.partition, args.exit_at_end)?;
    let cursors = spans.into_iter().map(|span| Cursor {
        partition: span.partition,
        offset: span.start,
        end_offset: if args.exit_at_end { span.latest } else { i64::MAX },
    });
    let printer = Printer::new(args, &topic);
    let mut consumer = Consumer::new(topic.clone(), cursors.collect());

    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut remaining = args.max.map_or(u64::MAX, NonZeroU64::get);
    let (follows_growth, mut counted_at) =
        (args.partition.is_empty() && !args.exit_at_end, Instant::now());
    loop {
        if follows_growth && counted_at.elapsed() >= RECOUNT_EVERY {
            known = add_new_partitions(&mut consumer, &mut cluster, &mut topic, known)?;
            counted_at = Instant::now();
        }
        let mut output = Ok(());
        let polled = consumer.poll(&mut cluster, |partition, record| {
            output = printer.print(&mut out, partition, record);
            remaining -= 1;
            if output.is_ok() && remaining > 0 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        let output = output.and_then(|()| out.flush());
        if polled.as_ref().is_err_and(|it| it.refusal() == Some(ResponseError::OffsetOutOfRange)) {
            // This says which offsets there are.
            start.resolve(&mut cluster, &mut topic, &args.partition, true)?;
        }
        if polled?.is_break() || output.is_err() || reader_has_left() {
            return written(output);
        }
    }
}

/// Reads the partitions after the first `known` too, from their start, since all that they hold is newer
/// than this command. Returns how many are read now.
fn add_new_partitions(
    consumer: &mut Consumer,
    cluster: &mut Cluster,
    topic: &mut Topic,
    known: i32,
) -> Result<i32, ClientError> {
    cluster.refresh(topic)?;
    let added = Vec::from_iter(known..topic.partitions().end);
    if !added.is_empty() {
        let starts = added.iter().zip(cluster.list_offsets(topic, &added, Position::Earliest)?);
        let cursor = |(&partition, offset)| Cursor { partition, offset, end_offset: i64::MAX };
        consumer.add(topic.clone(), starts.map(cursor));
    }
    Ok(known + added.len() as i32)
}

struct Printer<'a> {
    args: &'a Args,
    /// Old brokers have none.
    topic: Option<TopicId>,
    is_terminal: bool,
}

impl<'a> Printer<'a> {
    fn new(args: &'a Args, topic: &Topic) -> Self {
        let topic = (!topic.id.is_nil()).then_some(TopicId(topic.id));
        Self { args, topic, is_terminal: io::stdout().is_terminal() }
    }

    fn print(&self, out: &mut impl Write, partition: i32, record: &Record<'_>) -> io::Result<()> {
        let Self { args, topic, is_terminal } = *self;
        let offset = Offset(record.offset);
        let id = || topic.map(|topic| MessageId { topic, partition, offset }.to_string());
        if args.json {
            return json::write_record(out, id().as_deref(), partition, record);
        }
        let null = args.null.as_deref().unwrap_or_default().as_bytes();
        let mut write = |field: Option<&[u8]>, after: &str| {
            write_field(out, field.unwrap_or(null), after, is_terminal)
        };
        if args.show_id {
            write(id().as_deref().map(str::as_bytes), "\t")?;
        }
        if let Some(separator) = &args.key_separator {
            write(record.key, separator)?;
        }
        write(record.value, "\n")
    }
}
