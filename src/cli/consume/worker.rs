//! `keelmq consume --queue`: prints the messages that a share group gives it, or runs a command for each.
//!
//! A message is accepted only once the [`OutputQueue`] has delivered it, or its command has succeeded. Until then its lock
//! is renewed. So a crash or a closed pipe may repeat a message, but loses none.

use std::error::Error;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::command::{Running, answer_for};
use super::output_queue::OutputQueue;
use super::{Args, Printer, reader_has_left};
use crate::cli::start::{Edge, Start};
use crate::cli::text::{counted, printable, warn, written};
use crate::cli::{Outcome, interrupt};
use crate::client::{
    Answer, ClientError, Cluster, Job, Offsets, Resource, Source, Topic, Wanted, Worker,
};

/// The longest wait between looks at the clock and at signals.
const PAUSE: Duration = Duration::from_millis(100);
const FETCH_WAIT: Duration = Duration::from_millis(300);
/// How long a slow reader may take over what has begun, after a signal.
const LINGER: Duration = Duration::from_secs(1);
const MAX_PRINTED: u64 = 500;

struct Session<'a> {
    args: &'a Args,
    group: &'a str,
    printer: Printer<'a>,
    cluster: Cluster,
    worker: Worker,
    /// The partitions and offsets of the messages that have no answer yet.
    held: Vec<(i32, i64)>,
    locked_at: Instant,
    /// How many more messages `--max` lets out.
    remaining: u64,
}

pub fn run(args: &Args, group: &str, mut cluster: Cluster, mut topic: Topic) -> Outcome {
    cluster.stop_on(interrupt::catch()?);
    choose_start(args, group, &mut cluster, &mut topic)?;
    let mut session = Session {
        args,
        group,
        printer: Printer::new(args, &topic).for_command(!args.command.is_empty()),
        cluster,
        worker: Worker::new(group, topic),
        held: Vec::new(),
        locked_at: Instant::now(),
        remaining: args.max.map_or(u64::MAX, NonZeroU64::get),
    };
    let worked = session.work();
    session.worker.leave(&mut session.cluster);
    session.report_refusals();
    worked
}

/// A group that has not read the topic starts at its beginning, unless `--from` or the group's own setting says otherwise.
fn choose_start(args: &Args, group: &str, cluster: &mut Cluster, topic: &mut Topic) -> Outcome {
    let is_set = |cluster: &mut Cluster| {
        // A worker may lack the right to read settings.
        let settings = cluster.settings(Resource::Group(group)).unwrap_or_default();
        settings.iter().any(|it| it.name == "share.auto.offset.reset" && it.source == Source::Group)
    };
    let start = Start { edge: args.from.or(Some(Edge::Beginning)), offset: None, time_ms: None };
    let offsets: Offsets = start
        .resolve(cluster, topic, &[], false)?
        .iter()
        .map(|it| (it.partition, it.start))
        .collect();
    if (args.from.is_none() && is_set(cluster))
        || cluster.share_progress(group)?.contains_key(&args.topic)
    {
        return Ok(());
    }
    match cluster.set_share_offsets(group, &args.topic, &offsets) {
        // Joining names a group of the wrong kind.
        Err(error) if error.refusal() == Some(ResponseError::GroupIdNotFound) => Ok(()),
        Err(error) if error.refusal() == Some(ResponseError::NonEmptyGroup) => {
            // Another worker has come first, unless the members read other topics.
            let is_safe = cluster.share_progress(group)?.contains_key(&args.topic)
                || args.from == Some(Edge::End) && !is_set(cluster)
                || !cluster.group(group)?.is_queue();
            is_safe.then_some(()).ok_or_else(|| format!(
                "group {group} has members, so its start in topic {} cannot be set; stop them, or run `keelmq queue alter {group} -c share.auto.offset.reset=earliest` and leave out --from",
                args.topic
            ).into())
        }
        other => Ok(other?),
    }
}

impl Session<'_> {
    fn work(&mut self) -> Outcome {
        let mut is_idle = false;
        while self.remaining > 0
            && !self.cluster.is_interrupted()
            && !(is_idle && self.is_done()?)
        {
            let before = self.remaining;
            if self.args.command.is_empty() {
                let output = self.print()?;
                if output.is_err() || reader_has_left() {
                    return written(output);
                }
            } else {
                self.execute()?;
            }
            is_idle = self.remaining == before;
            self.report_refusals();
        }
        Ok(())
    }

    fn is_done(&mut self) -> Result<bool, ClientError> {
        if !self.args.exit_at_end || !self.worker.is_assigned() {
            return Ok(false);
        }
        let progress =
            self.cluster.share_progress(self.group)?.remove(&self.args.topic).unwrap_or_default();
        let mut partitions = self.cluster.topic(&self.args.topic)?.partitions();
        Ok(partitions.all(|it| progress.get(&it).is_some_and(|it| it.lag.unwrap_or(0) == 0)))
    }

    fn fetch(
        &mut self,
        most: u64,
        mut visit: impl FnMut(&Printer, &Job),
    ) -> Result<(), ClientError> {
        let wanted =
            Wanted { messages: most.min(self.remaining) as u32, is_strict: true, wait: FETCH_WAIT };
        self.worker.fetch(&mut self.cluster, wanted, |job| {
            // A broker before Kafka 4.2 gives whole batches.
            if self.held.len() < wanted.messages as usize {
                visit(&self.printer, &job);
            }
            self.held.push((job.partition, job.record.offset));
        })?;
        for (partition, offset) in
            self.held.split_off(self.held.len().min(wanted.messages as usize))
        {
            self.worker.answer(partition, offset, Answer::Release);
        }
        (self.remaining, self.locked_at) =
            (self.remaining - self.held.len() as u64, Instant::now());
        Ok(())
    }

    /// Returns what has become of standard output.
    fn print(&mut self) -> Result<std::io::Result<()>, ClientError> {
        let (mut queue, mut output, mut delivered) = (OutputQueue::new(), Ok(()), Offsets::new());
        self.fetch(MAX_PRINTED, |printer, job| {
            if output.is_ok() {
                output = queue.push(job.partition, job.record.offset, |out| {
                    printer.print(out, job.partition, job.record)
                });
            }
        })?;
        let mut interrupted_at = None;
        while output.is_ok()
            && !queue.is_empty()
            && interrupted_at.is_none_or(|it: Instant| it.elapsed() < LINGER)
        {
            if interrupted_at.is_none() && self.cluster.is_interrupted() {
                interrupted_at = Some(Instant::now());
                queue.cut_short();
            }
            output = queue.write(PAUSE.as_millis() as u16, &mut delivered).map(drop);
            let is_delivered = |(partition, offset): &mut (i32, i64)| {
                delivered.get(partition).is_some_and(|end| *offset < *end)
            };
            self.held.extract_if(.., is_delivered).for_each(|(partition, offset)| {
                self.worker.answer(partition, offset, Answer::Accept)
            });
            self.hold_on()?;
        }
        Ok(output)
    }

    fn execute(&mut self) -> Result<(), Box<dyn Error>> {
        let (args, mut started) = (self.args, None);
        self.fetch(1, |printer, job| {
            let mut input = Vec::new();
            let printed = printer.print(&mut input, job.partition, job.record);
            started =
                Some(printed.and_then(|()| Running::start(&args.command, &args.topic, job, input)));
        })?;
        let Some(started) = started else { return Ok(()) };
        let running = started.map_err(|error| {
            format!("cannot run {}: {error}", printable(args.command[0].as_encoded_bytes()))
        })?;
        let mut failure = None;
        let status = loop {
            match running.wait(PAUSE) {
                Some(status) => break status?,
                None if failure.is_none() => failure = self.hold_on().err(),
                None => {}
            }
        };
        for (partition, offset) in self.held.drain(..) {
            let answer = answer_for(status);
            if answer != Answer::Accept {
                let verb = if answer == Answer::Reject { "rejected" } else { "released" };
                warn(&format!(
                    "{verb} offset {offset} of partition {partition}, whose command ended with {status}"
                ));
            }
            self.worker.answer(partition, offset, answer);
        }
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Stays in the group, and keeps its locks.
    fn hold_on(&mut self) -> Result<(), ClientError> {
        if !self.held.is_empty() && self.locked_at.elapsed() > self.worker.lock() / 3 {
            self.held.iter().for_each(|&(partition, offset)| {
                self.worker.answer(partition, offset, Answer::Renew)
            });
            self.locked_at = Instant::now();
            self.worker.commit(&mut self.cluster);
        }
        self.worker.keep_alive(&mut self.cluster)
    }

    fn report_refusals(&mut self) {
        let receipts = self.worker.take_receipts();
        if let Some(why) = receipts.last_refusal {
            warn(&format!(
                "{} not confirmed, so a message may come again: {why}",
                counted(receipts.refused, "answer")
            ));
        }
    }
}
