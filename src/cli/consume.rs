//! `keelmq consume`: prints a topic's messages, one per line.
//!
//! A pipe or a file gets the bytes as they are; a terminal gets them escaped.

use std::error::Error;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::broker::BrokerArgs;
use super::text::{parse_separator, printable, written};
use super::time::parse_time;
use super::{Outcome, json};
use crate::client::{Cluster, Consumer, Cursor, Position, Topic};
use crate::format::batch::Record;

#[derive(clap::Args)]
pub struct Args {
    /// The topic to read
    topic: String,

    /// Where to start in each partition [default: beginning]
    #[arg(long, value_name = "WHERE", group = "start", ignore_case = true)]
    from: Option<Edge>,

    /// Start at this offset; -N starts N offsets before the end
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

    /// Print JSON Lines with every field, which `produce --json` reads back
    #[arg(long, conflicts_with_all = ["key_separator", "null"])]
    json: bool,

    /// Print each key before its value, with this between them; \t is a tab
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = parse_separator)]
    key_separator: Option<String>,

    /// Print this for a null key or value [default: nothing]
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Edge {
    #[value(alias = "earliest")]
    Beginning,
    #[value(alias = "latest")]
    End,
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    let mut topic = cluster.topic(&args.topic)?;
    let cursors = cursors(&args, &mut cluster, &mut topic)?;
    let mut consumer = Consumer::new(cluster, topic, cursors);

    let is_terminal = io::stdout().is_terminal();
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut remaining = args.max.map_or(u64::MAX, NonZeroU64::get);
    loop {
        let mut output = Ok(());
        let polled = consumer.poll(|partition, record| {
            output = match args.json {
                true => json::write_record(&mut out, partition, record),
                false => write_text(&mut out, record, &args, is_terminal),
            };
            remaining -= 1;
            if output.is_ok() && remaining > 0 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        let output = output.and_then(|()| out.flush());
        if polled?.is_break() || output.is_err() || reader_has_left() {
            return written(output);
        }
    }
}

/// Whether standard output is a pipe that nobody reads any more. Without this check, a consumer
/// behind `head` would linger until the next message came.
fn reader_has_left() -> bool {
    // With no events asked for, only an error or a hang-up counts as ready.
    poll(&mut [PollFd::new(io::stdout().as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}

/// Where to start and stop in each partition.
fn cursors(
    args: &Args,
    cluster: &mut Cluster,
    topic: &mut Topic,
) -> Result<Vec<Cursor>, Box<dyn Error>> {
    let mut partitions = args.partition.clone();
    if partitions.is_empty() {
        partitions.extend(topic.partitions());
    }
    partitions.sort_unstable();
    partitions.dedup();
    let mut offsets = |position| cluster.list_offsets(topic, &partitions, position);
    let earliest = offsets(Position::Earliest)?;
    // Asked before the time is, so that a message that arrives in between is not skipped.
    let latest = offsets(Position::Latest)?;
    let at_time = args.since.map(|time_ms| offsets(Position::Time(time_ms))).transpose()?;

    let cursor = |(index, &partition): (usize, &i32)| {
        let (earliest, latest): (i64, i64) = (earliest[index], latest[index]);
        let offset = match (args.offset, &at_time) {
            (Some(back @ ..0), _) => latest.saturating_add(back).max(earliest),
            (Some(offset), _) if (earliest..=latest).contains(&offset) => offset,
            (Some(offset), _) => {
                let range = format!("its earliest is {earliest} and its latest is {latest}");
                return Err(format!("partition {partition} has no offset {offset}: {range}").into());
            }
            (None, Some(found)) if found[index] >= 0 => found[index],
            (None, Some(_)) => latest,
            (None, None) if args.from == Some(Edge::End) => latest,
            (None, None) => earliest,
        };
        Ok(Cursor {
            partition,
            offset,
            end_offset: if args.exit_at_end { latest } else { i64::MAX },
        })
    };
    partitions.iter().enumerate().map(cursor).collect()
}

fn write_text(
    out: &mut impl Write,
    record: &Record<'_>,
    args: &Args,
    is_terminal: bool,
) -> io::Result<()> {
    let null = args.null.as_deref().unwrap_or_default().as_bytes();
    let mut write_field = |field: Option<&[u8]>, after: &str| {
        match field.unwrap_or(null) {
            bytes if is_terminal => out.write_all(printable(bytes).as_bytes())?,
            bytes => out.write_all(bytes)?,
        }
        out.write_all(after.as_bytes())
    };
    if let Some(separator) = &args.key_separator {
        write_field(record.key, separator)?;
    }
    write_field(record.value, "\n")
}
