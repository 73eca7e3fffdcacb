//! `keelmq consume --group`: prints the partitions that a group assigns, and commits as it goes.
//!
//! An offset is committed only after the [`OutputQueue`] has delivered every message before it. So a crash
//! or a closed pipe may repeat messages, but skips none.

use std::error::Error;
use std::io;
use std::num::NonZeroU64;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::output_queue::OutputQueue;
use super::{Args, Printer, reader_has_left};
use crate::cli::Outcome;
use crate::cli::held_back::{self, Watch};
use crate::cli::start::Edge;
use crate::cli::text::{warn, written};
use crate::client::{ClientError, Cluster, Consumer, Cursor, Member, Offsets, Position, Topic};

/// How often the member commits and sends a heartbeat.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The longest wait between looks at the clock and at signals.
const PAUSE_MS: u16 = 100;

struct Session<'a> {
    args: &'a Args,
    printer: Printer<'a>,
    cluster: Cluster,
    topic: Topic,
    /// How many partitions the topic had when the command started. `--from end` is only about those.
    first_count: i32,
    member: Member,
    output_queue: OutputQueue,
    /// The first failure of standard output.
    output: io::Result<()>,
    /// For each assigned partition, the offset after what is delivered.
    positions: Offsets,
    committed: Offsets,
    /// With `--exit-at-end`, where each partition ended at the start.
    ends: Option<Offsets>,
    /// How many more messages `--max` lets out.
    remaining: u64,
}

enum Next {
    Rejoin,
    Exit,
}

pub fn run(args: &Args, group: &str, mut cluster: Cluster, mut topic: Topic) -> Outcome {
    let interrupt = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupt))?;
    }
    cluster.stop_on(interrupt);
    let (first_count, mut ends) = (topic.partitions().end, None);
    if args.exit_at_end {
        let all: Vec<_> = topic.partitions().collect();
        ends = Some((0..).zip(cluster.list_offsets(&mut topic, &all, Position::Latest)?).collect());
    }
    let mut session = Session {
        args,
        printer: Printer::new(args, &topic),
        cluster,
        topic,
        first_count,
        member: Member::new(group, &args.topic),
        output_queue: OutputQueue::new(),
        output: Ok(()),
        positions: Offsets::new(),
        committed: Offsets::new(),
        ends,
        remaining: args.max.map_or(u64::MAX, NonZeroU64::get),
    };
    let followed = session.follow();
    let committed = session.drain_and_commit();
    session.member.leave(&mut session.cluster);
    followed?;
    if args.exit_at_end && session.remaining > 0 && !session.cluster.is_interrupted() {
        held_back::hint(
            &mut session.cluster,
            &mut session.topic,
            &Vec::from_iter(session.positions.into_keys()),
        );
    }
    committed.map_err(|error| not_committed(&error))?;
    written(session.output)
}

impl Session<'_> {
    /// Reads one assignment after another, until it is time to exit.
    fn follow(&mut self) -> Outcome {
        while let Some(partitions) = self.member.join(&mut self.cluster)? {
            self.committed = self.member.committed(&mut self.cluster)?;
            let consumer = self.seek(&partitions, &self.committed.clone())?;
            if let Next::Exit = self.read(consumer)? {
                break;
            }
            match self.drain_and_commit() {
                Err(error) if error.is_rebalance() => warn(&not_committed(&error)),
                other => other?,
            }
            self.output_queue.revoke_partitions();
            self.positions.clear();
        }
        Ok(())
    }

    /// Starts each partition at its offset in `wanted`, if there is one and the partition has it.
    fn seek(&mut self, partitions: &[i32], wanted: &Offsets) -> Result<Consumer, ClientError> {
        // The assignment may name partitions that are new.
        self.cluster.refresh(&mut self.topic)?;
        let mut offsets = |at| self.cluster.list_offsets(&mut self.topic, partitions, at);
        let (earliest, latest) = (offsets(Position::Earliest)?, offsets(Position::Latest)?);
        let end = offsets(Position::End)?;
        let from_end = self.args.from == Some(Edge::End);

        let mut cursors = Vec::new();
        for (index, &partition) in partitions.iter().enumerate() {
            let wanted = wanted.get(&partition).copied();
            let offset = match wanted {
                Some(wanted) if wanted <= end[index] => wanted.max(earliest[index]),
                // All that a new partition holds is newer than the end at which this command started.
                None if partition >= self.first_count => earliest[index],
                _ if from_end => latest[index],
                _ => earliest[index],
            };
            if let Some(wanted) = wanted.filter(|&wanted| wanted != offset) {
                warn(&format!(
                    "partition {partition} has no offset {wanted}; going on from {offset}"
                ));
            }
            let end_offset = match &self.ends {
                Some(ends) => ends.get(&partition).copied().unwrap_or(0),
                None => i64::MAX,
            };
            cursors.push(Cursor { partition, offset, end_offset });
        }
        self.positions = cursors.iter().map(|it| (it.partition, it.offset)).collect();
        Ok(Consumer::new(self.topic.clone(), cursors))
    }

    fn read(&mut self, mut consumer: Consumer) -> Result<Next, Box<dyn Error>> {
        let (mut heartbeat_at, mut watch) = (Instant::now(), Watch::default());
        loop {
            if self.output_queue.is_empty() {
                // This also passes what a fetch holds besides messages, such as markers.
                self.positions
                    .extend(consumer.cursors().iter().map(|it| (it.partition, it.offset)));
                let is_at_end = consumer.cursors().iter().all(|it| it.offset >= it.end_offset);
                if self.remaining == 0 || (is_at_end && self.args.exit_at_end) || reader_has_left()
                {
                    return Ok(Next::Exit);
                }
            }
            if self.output.is_err() || self.cluster.is_interrupted() {
                return Ok(Next::Exit);
            }
            if heartbeat_at.elapsed() >= HEARTBEAT_INTERVAL {
                heartbeat_at = Instant::now();
                if !self.heartbeat()? {
                    return Ok(Next::Rejoin);
                }
            }
            if !self.output_queue.is_empty() {
                self.write();
            } else if self.positions.is_empty() {
                std::thread::sleep(Duration::from_millis(PAUSE_MS.into()));
            } else {
                self.fetch(&mut consumer)?;
                watch.poll(&mut self.cluster, &mut self.topic, &consumer);
            }
        }
    }

    /// Whether the assignment still holds.
    fn heartbeat(&mut self) -> Result<bool, ClientError> {
        match self.commit() {
            Ok(()) => self.member.heartbeat(&mut self.cluster),
            Err(error) if error.is_rebalance() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Fills the output queue, which is empty.
    fn fetch(&mut self, consumer: &mut Consumer) -> Result<(), ClientError> {
        let mut room = self.remaining;
        let polled = consumer.poll(&mut self.cluster, |partition, record| {
            let print = |out: &mut Vec<u8>| self.printer.print(out, partition, record);
            self.output = self.output_queue.push(partition, record.offset, print);
            room -= 1;
            match self.output.is_err() || room == 0 || self.output_queue.is_full() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        match polled {
            // Retention has overtaken this reader.
            Err(error) if error.refusal() == Some(ResponseError::OffsetOutOfRange) => {
                let before = self.positions.clone();
                *consumer = self.seek(&before.keys().copied().collect::<Vec<_>>(), &before)?;
                if self.positions == before { Err(error) } else { Ok(()) }
            }
            polled => polled.map(drop),
        }
    }

    fn write(&mut self) {
        match self.output_queue.write(PAUSE_MS, &mut self.positions) {
            Ok(count) => self.remaining -= count,
            Err(error) => self.output = Err(error),
        }
    }

    /// Stops at the end of a message, if the reader takes the rest of it soon, and commits.
    fn drain_and_commit(&mut self) -> Result<(), ClientError> {
        self.output_queue.cut_short();
        let began_at = Instant::now();
        while !self.output_queue.is_empty()
            && self.output.is_ok()
            && began_at.elapsed() < HEARTBEAT_INTERVAL
        {
            self.write();
        }
        self.output_queue.keep_only_begun();
        self.commit()
    }

    fn commit(&mut self) -> Result<(), ClientError> {
        let mut moved = self.positions.clone();
        moved.retain(|partition, offset| self.committed.get(partition) != Some(offset));
        if !moved.is_empty() {
            self.member.commit(&mut self.cluster, &moved)?;
            self.committed.extend(moved);
        }
        Ok(())
    }
}

fn not_committed(error: &ClientError) -> String {
    let cause = match error.is_rebalance() {
        true => "the group went on without this member".to_owned(),
        false => error.to_string(),
    };
    format!("the last messages were not committed, and will be read again: {cause}")
}
