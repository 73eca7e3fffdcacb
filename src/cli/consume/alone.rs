//! `keelmq consume` without a group: reads one topic, or all that match a pattern.

use std::error::Error;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use regex_lite::Regex;

use super::{Args, Printer, reader_has_left};
use crate::cli::held_back::Watch;
use crate::cli::start::Start;
use crate::cli::text::{warn, written};
use crate::cli::time::now_ms;
use crate::cli::{Outcome, held_back, wrong_usage};
use crate::client::{ClientError, Cluster, Consumer, Cursor, Position, Topic};

/// How often it looks for new partitions and topics.
const RECOUNT_EVERY: Duration = Duration::from_secs(1);

struct Reader<'a> {
    topic: Topic,
    /// Any request may refresh `topic`, so its count does not say which partitions are being read.
    known: i32,
    consumer: Consumer,
    printer: Printer<'a>,
    watch: Watch,
    is_done: bool,
}

pub fn run(args: &Args, mut cluster: Cluster) -> Outcome {
    let compile =
        || Regex::new(&args.topic).and_then(|_| Regex::new(&format!("^(?:{})$", args.topic)));
    let pattern = args.regex.then(|| {
        compile().unwrap_or_else(|error| {
            wrong_usage(&format!("{:?} is no regular expression: {error}", args.topic))
        })
    });
    let topics = match &pattern {
        Some(pattern) => matching(&mut cluster, pattern)?,
        None => vec![cluster.topic(&args.topic)?],
    };
    let has_end = |now_ms| args.exit_at_end || args.until.is_some_and(|it| it < now_ms);
    let (mut is_ending, mut counted_at) = (has_end(now_ms()), Instant::now());
    if topics.is_empty() {
        let problem = format!("no topic's whole name matches {}", args.topic);
        if is_ending { Err(problem)? } else { warn(&format!("{problem}; waiting for one")) }
    }
    let start = Start { edge: args.from, offset: args.offset, time_ms: args.since };
    let mut readers = topics
        .into_iter()
        .map(|it| Reader::new(args, &start, it, is_ending, &mut cluster))
        .collect::<Result<Vec<_>, _>>()?;

    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut remaining = args.max.map_or(u64::MAX, NonZeroU64::get);
    while !is_ending || readers.iter().any(|it| !it.is_done) {
        if !is_ending && counted_at.elapsed() >= RECOUNT_EVERY {
            // The time is taken first, so that all that was there before `--until` is found.
            is_ending = has_end(now_ms());
            recount(args, pattern.as_ref(), &mut readers, &mut cluster)?;
            readers
                .iter_mut()
                .filter(|_| is_ending)
                .try_for_each(|it| it.set_ends(&mut cluster))?;
            counted_at = Instant::now();
        }
        // Only one fetch in each round waits, and none while any topic has messages.
        let mut may_wait = readers.iter().all(|it| it.is_done || it.consumer.is_idle());
        for reader in readers.iter_mut().filter(|it| !it.is_done) {
            if !std::mem::take(&mut may_wait) {
                reader.consumer.hurry();
            }
            let (mut output, mut is_late) = (Ok(()), Vec::new());
            let polled = reader.consumer.poll(&mut cluster, |partition, record| {
                if args.until.is_some_and(|it| record.timestamp_ms > it)
                    && !is_late.contains(&partition)
                {
                    is_late.push(partition);
                }
                if !is_late.contains(&partition) {
                    output = reader.printer.print(&mut out, partition, record);
                    remaining -= 1;
                }
                if output.is_ok() && remaining > 0 {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            });
            is_late.into_iter().for_each(|it| reader.consumer.end_at(it, 0));
            let output = output.and_then(|()| out.flush());
            reader.is_done = match polled {
                Err(error) if pattern.is_some() && error.is_gone() => true,
                Err(error) if error.refusal() == Some(ResponseError::OffsetOutOfRange) => {
                    // This says which offsets there are.
                    start.resolve(&mut cluster, &mut reader.topic, &args.partition, true)?;
                    return Err(error.into());
                }
                polled => polled?.is_break(),
            };
            if remaining == 0 || output.is_err() || reader_has_left() {
                return written(output);
            }
            reader.watch.poll(&mut cluster, &mut reader.topic, &reader.consumer);
        }
        if may_wait && !is_ending {
            std::thread::sleep(RECOUNT_EVERY);
        }
    }
    for Reader { mut topic, known, .. } in readers.into_iter().filter(|_| args.until.is_none()) {
        let partitions = if args.partition.is_empty() {
            Vec::from_iter(0..known)
        } else {
            args.partition.clone()
        };
        held_back::hint(&mut cluster, &mut topic, &partitions);
    }
    Ok(())
}

fn matching(cluster: &mut Cluster, pattern: &Regex) -> Result<Vec<Topic>, ClientError> {
    Ok(cluster
        .topics()?
        .into_iter()
        .filter(|it| !it.is_internal && pattern.is_match(&it.name))
        .collect())
}

/// New partitions and topics are read from their start, since all that they hold is newer than this command.
fn recount<'a>(
    args: &'a Args,
    pattern: Option<&Regex>,
    readers: &mut Vec<Reader<'a>>,
    cluster: &mut Cluster,
) -> Outcome {
    let Some(pattern) = pattern else {
        for reader in readers.iter_mut().filter(|_| args.partition.is_empty()) {
            cluster.refresh(&mut reader.topic)?;
            reader.add_new_partitions(cluster)?;
        }
        return Ok(());
    };
    let topics = match matching(cluster, pattern) {
        Err(error) if !error.is_rejection() => return Ok(()),
        topics => topics?,
    };
    for topic in topics {
        match readers.iter_mut().find(|it| (&it.topic.name, it.topic.id) == (&topic.name, topic.id))
        {
            Some(reader) => {
                reader.topic = topic;
                reader.add_new_partitions(cluster)?
            }
            None => readers.push(Reader::new(
                args,
                &Start { edge: None, offset: None, time_ms: None },
                topic,
                false,
                cluster,
            )?),
        }
    }
    Ok(())
}

impl<'a> Reader<'a> {
    fn new(
        args: &'a Args,
        start: &Start,
        mut topic: Topic,
        has_end: bool,
        cluster: &mut Cluster,
    ) -> Result<Self, Box<dyn Error>> {
        let known = topic.partitions().end;
        let spans = start.resolve(cluster, &mut topic, &args.partition, has_end)?.into_iter();
        let cursors = spans.map(|it| Cursor {
            partition: it.partition,
            offset: it.start,
            end_offset: if has_end { it.latest } else { i64::MAX },
        });
        let (consumer, printer) =
            (Consumer::new(topic.clone(), cursors.collect()), Printer::new(args, &topic));
        Ok(Self { topic, known, consumer, printer, watch: Watch::default(), is_done: false })
    }

    fn add_new_partitions(&mut self, cluster: &mut Cluster) -> Result<(), ClientError> {
        let added = Vec::from_iter(self.known..self.topic.partitions().end);
        if !added.is_empty() {
            let starts = added.iter().zip(cluster.list_offsets(
                &mut self.topic,
                &added,
                Position::Earliest,
            )?);
            let cursor = |(&partition, offset)| Cursor { partition, offset, end_offset: i64::MAX };
            self.consumer.add(self.topic.clone(), starts.map(cursor));
            (self.known, self.is_done) = (self.known + added.len() as i32, false);
        }
        Ok(())
    }

    fn set_ends(&mut self, cluster: &mut Cluster) -> Result<(), ClientError> {
        let partitions = Vec::from_iter(
            self.consumer.cursors().iter().filter(|_| !self.is_done).map(|it| it.partition),
        );
        let ends = cluster.list_offsets(&mut self.topic, &partitions, Position::Latest)?;
        partitions
            .into_iter()
            .zip(ends)
            .for_each(|(partition, end)| self.consumer.end_at(partition, end));
        Ok(())
    }
}
