//! `keelmq produce`: sends each line of its input as a message.
//!
//! Lines are batched for as long as more are ready, and sent as soon as none is, so a file goes at
//! full speed and a typed line goes at once. A bad line stops the run: every line before it is
//! sent, and none after it. In a transaction, none of them then counts.

mod lines;
mod summary;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use nix::poll::{PollFd, PollFlags, poll};

use self::lines::{Lines, Next};
use self::summary::Summary;
use super::broker::BrokerArgs;
use super::json::{self, Given};
use super::text::{parse_pair, parse_separator, printable, report, warn};
use super::{Outcome, interrupt, time, wrong_usage};
use crate::base::units::{MIB, parse_bytes, parse_duration};
use crate::client::{Acks, ClientError, Message, Producer, ProducerOptions, Tally};
use crate::format::batch::{Codec, DELIVER_AT, Header};

/// How long the input may pause before the wait for it gives way to the wait for acknowledgements.
const PAUSE_MS: u8 = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The topic to write to; the broker creates it if it is set to
    topic: String,

    /// The file to read [default: standard input]
    file: Option<PathBuf>,

    /// Read JSON Lines as `consume --json` prints them, and report in JSON
    #[arg(long)]
    json: bool,

    /// What a line is, whatever the report's form [default: json with --json, else text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    input: Option<Format>,

    /// The key for every message that has none of its own
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,

    /// Split each text line into key and value at the first of these; \t is a tab
    #[arg(short = 'K', long, value_name = "TEXT", value_parser = parse_separator)]
    key_separator: Option<String>,

    /// In a text line, a key or value that is exactly this is null
    #[arg(long, value_name = "TEXT")]
    null: Option<String>,

    /// Send blank text lines too, instead of skipping them
    #[arg(long)]
    keep_blank: bool,

    /// A header to add to every message; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = parse_pair)]
    header: Vec<(String, String)>,

    /// Keep each message from queues for this long, such as 10m; other consumers see it at once
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,

    /// Send everything to this partition [default: by the key's hash]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Ignore the partitions that JSON lines name, and choose anew
    #[arg(long, conflicts_with = "partition")]
    repartition: bool,

    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC", default_value_t = Codec::None)]
    compression: Codec,

    /// What the broker does before it answers: all, 1 or 0. Only all is idempotent
    #[arg(long, default_value = "all", allow_negative_numbers = true)]
    acks: Acks,

    /// Do not number the batches; one whose fate is unknown then stops the run
    #[arg(long)]
    no_idempotence: bool,

    /// The most to put in one request, before compression
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = parse_batch_size)]
    batch_size: usize,

    /// Write the whole input or, after any failure or Ctrl-C, none of it
    #[arg(long, conflicts_with_all = ["acks", "no_idempotence"])]
    transaction: bool,

    /// How long that may take; consumers of the topic wait meanwhile
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration, requires = "transaction")]
    transaction_timeout: Duration,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

fn parse_batch_size(text: &str) -> Result<usize, String> {
    let size_bytes = usize::try_from(parse_bytes(text)?).ok();
    size_bytes.filter(|&size| size <= 64 * MIB).ok_or("it must be at most 64MiB".into())
}

impl Args {
    fn reads_json(&self) -> bool {
        self.input.map_or(self.json, |format| format == Format::Json)
    }

    /// Refuses an option that would have no effect on the input's format.
    fn check_usage(&self) {
        let has_text_option =
            self.key_separator.is_some() || self.null.is_some() || self.keep_blank;
        if self.reads_json() && has_text_option {
            wrong_usage("--key-separator, --null and --keep-blank need text input");
        }
        if !self.reads_json() && self.repartition {
            wrong_usage("--repartition needs JSON input");
        }
    }

    fn producer_options(&self) -> ProducerOptions {
        ProducerOptions {
            acks: self.acks,
            codec: self.compression,
            idempotent: self.acks == Acks::All && !self.no_idempotence,
            batch_bytes: self.batch_size,
            transaction_timeout: self.transaction.then_some(self.transaction_timeout),
        }
    }

    fn open_input(&self) -> Result<File, String> {
        let Some(path) = self.file.as_ref().filter(|path| path.as_os_str() != "-") else {
            let input = io::stdin().as_fd().try_clone_to_owned();
            return input.map(File::from).map_err(|e| format!("cannot read standard input: {e}"));
        };
        let file = match path.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false => File::open(path),
        };
        file.map_err(|error| format!("cannot read {}: {error}", path.display()))
    }
}

/// Why a run ends early.
enum Stop {
    /// The current line is at fault, and the producer is sound.
    Line(String),
    Broker(ClientError),
}

impl From<ClientError> for Stop {
    fn from(error: ClientError) -> Self {
        Self::Broker(error)
    }
}

pub fn run(args: Args) -> Outcome {
    args.check_usage();
    let input = args.open_input()?;
    let mut cluster = args.broker.connect()?;
    let is_new = cluster.topic(&args.topic).is_err_and(|it| it.is_unknown_topic());
    let mut producer = Producer::new(cluster, &args.topic, args.producer_options())?;
    if is_new {
        warn(&format!("topic {} did not exist, so it has been created", args.topic));
    }
    if let Some(partition) = args.partition {
        producer.topic().check_partition(partition)?;
    }
    if input.is_terminal() {
        let _ = writeln!(io::stderr(), "Type one message per line. Ctrl-D ends.");
    }

    // A transaction that is left open holds up consumers until it times out.
    let interrupt = if args.transaction { interrupt::catch()? } else { Arc::default() };

    let mut line_number = 1;
    let pumped = pump(&args, &input, &mut producer, &mut line_number, &interrupt);
    let summary = match args.transaction {
        true => conclude(&args, producer, pumped, line_number),
        false => {
            let error = pumped.err().map(|stop| match stop {
                Stop::Broker(error) => explain(&error),
                Stop::Line(problem) => match producer.flush() {
                    Ok(()) => format!("line {line_number}: {problem}"),
                    Err(error) => {
                        format!("{}. Also, line {line_number}: {problem}", explain(&error))
                    }
                },
            });
            Summary::new(&args.topic, &producer.tally(), error.map(|e| (e, line_number)))
        }
    };
    if args.json {
        report(|out| json::write_line(out, &summary))?;
    }
    match (summary.is_failure(), args.json) {
        (true, _) => Err(summary.sentences().into()),
        (false, true) => Ok(()),
        (false, false) => {
            report(|out| writeln!(out, "{}", printable(summary.sentences().as_bytes())))
        }
    }
}

/// Ends the transaction. `line_number` follows the last line that was taken.
fn conclude(
    args: &Args,
    mut producer: Producer,
    pumped: Result<(), Stop>,
    line_number: u64,
) -> Summary<'_> {
    let ended = producer.end_transaction(pumped.is_ok());
    let error = match (pumped, ended) {
        (Ok(()), Ok(())) => return Summary::new(&args.topic, &producer.tally(), None),
        (Ok(()), Err(error)) => {
            return Summary::of_failed_commit(&args.topic, explain(&error), line_number);
        }
        (Err(Stop::Line(problem)), _) => format!("line {line_number}: {problem}"),
        (Err(Stop::Broker(error)), _) => explain(&error),
    };
    Summary::new(&args.topic, &Tally::default(), Some((error, 1)))
}

fn explain(error: &ClientError) -> String {
    match error.refusal() {
        Some(ResponseError::MessageTooLarge) => {
            format!("{error}. Raise max.message.bytes, or for small messages lower --batch-size")
        }
        _ => error.to_string(),
    }
}

/// Sends the whole input. `line_number` follows the first line that the producer has not taken.
fn pump(
    args: &Args,
    input: &File,
    producer: &mut Producer,
    line_number: &mut u64,
    interrupt: &AtomicBool,
) -> Result<(), Stop> {
    let is_ready = |wait_ms: u8| {
        poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], wait_ms).is_ok_and(|n| n > 0)
    };
    let is_interrupted = || interrupt.load(Ordering::Relaxed);
    let mut lines = Lines::new();
    let mut now_ms = 0;
    loop {
        match lines.next() {
            Next::Line(line) => {
                if args.keep_blank || !line.trim_ascii().is_empty() {
                    send_line(args, line, *line_number, now_ms, producer)?;
                }
                *line_number += 1;
            }
            Next::NeedsInput => {
                if !is_ready(0) {
                    producer.dispatch()?;
                    if !is_ready(PAUSE_MS) {
                        producer.flush()?;
                    }
                }
                while args.transaction && !is_interrupted() && !is_ready(100) {}
                if is_interrupted() {
                    return Err(Stop::Line("interrupted".into()));
                }
                lines
                    .fill(input)
                    .map_err(|error| Stop::Line(format!("cannot read it: {error}")))?;
                now_ms = time::now_ms();
            }
            // Ctrl-C also ends the program that writes to a pipe.
            Next::End if is_interrupted() => return Err(Stop::Line("interrupted".into())),
            Next::End => return Ok(producer.flush()?),
            Next::Bad(problem) => return Err(Stop::Line(problem.to_owned())),
        }
    }
}

fn send_line(
    args: &Args,
    line: &[u8],
    line_number: u64,
    now_ms: i64,
    producer: &mut Producer,
) -> Result<(), Stop> {
    let given = match args.reads_json() {
        true => json::parse(line).map_err(Stop::Line)?,
        false => Given::default(),
    };
    let (key, value) = match args.reads_json() {
        true => (given.key.as_deref(), given.value.as_deref()),
        false => split_text(args, line)?,
    };
    let partition = args.partition.or(given.partition.filter(|_| !args.repartition));
    if let Some(Err(error)) = partition.map(|partition| producer.topic().check_partition(partition))
    {
        return Err(Stop::Line(format!("{error}; --repartition ignores the input's partitions")));
    }
    let own = given.headers.iter().map(|(name, value)| Header { name, value: value.as_deref() });
    let added = (args.header.iter())
        .map(|(name, value)| Header { name: name.as_bytes(), value: Some(value.as_bytes()) });
    let due = args.delay.map(|delay| {
        now_ms.saturating_add(delay.as_millis().try_into().unwrap_or(i64::MAX)).to_string()
    });
    let added = added.chain(
        due.as_ref().map(|due| Header { name: DELIVER_AT.as_bytes(), value: Some(due.as_bytes()) }),
    );
    Ok(producer.push(&Message {
        tag: line_number,
        partition,
        timestamp_ms: given.timestamp_ms.unwrap_or(now_ms),
        key: key.or(args.key.as_deref().map(str::as_bytes)),
        value,
        headers: &own.chain(added).collect::<Vec<_>>(),
    })?)
}

type Field<'a> = Option<&'a [u8]>;

/// A text line's key and value.
fn split_text<'a>(args: &Args, line: &'a [u8]) -> Result<(Field<'a>, Field<'a>), Stop> {
    let null = args.null.as_deref().map(str::as_bytes);
    let field = |bytes: &'a [u8]| Some(bytes).filter(|&bytes| Some(bytes) != null);
    let Some(separator) = &args.key_separator else { return Ok((None, field(line))) };
    match line.windows(separator.len()).position(|window| window == separator.as_bytes()) {
        Some(at) => Ok((field(&line[..at]), field(&line[at + separator.len()..]))),
        None => Err(Stop::Line(format!("it has no {separator:?} between a key and a value"))),
    }
}
