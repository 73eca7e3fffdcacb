//! `keelmq consume`: prints a topic's messages, one per line.
//!
//! A pipe or a file gets the bytes as they are; a terminal gets them escaped.

mod args;
mod command;
mod member;
mod output_queue;
mod pipe;
mod printer;
mod worker;

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

pub use self::args::Args;
use self::pipe::reader_has_left;
use self::printer::Printer;
use super::Outcome;
use super::start::Start;
use super::text::written;
use crate::client::{ClientError, Cluster, Consumer, Cursor, Position, Topic};

/// How often the consumer looks for new partitions.
const RECOUNT_EVERY: Duration = Duration::from_secs(1);

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    cluster.reads_uncommitted = args.uncommitted;
    let topic = cluster.topic(&args.topic)?;
    match (&args.group, &args.queue) {
        (Some(group), _) => member::run(&args, group, cluster, topic),
        (None, Some(group)) => worker::run(&args, group, cluster, topic),
        (None, None) => run_alone(&args, cluster, topic),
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
