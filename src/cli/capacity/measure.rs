//! A test of a server or a cluster: turns flags into its settings, and shows its progress.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::args::Args;
use super::mix::Mix;
use crate::base::units::format_bytes;
use crate::cli::{interrupt, text};
use crate::client::Security;
use crate::perf::capacity::{
    self, Goal, Progress, RECORD_BYTES, Report, Settings, Subject, USUAL_REPLICAS, show,
};
use crate::perf::report::grouped;

const DEFAULT_SIZE_BYTES: u32 = 1024;
/// A topic's default limit on a batch, less the batch's header.
const MAX_BATCH_BYTES: u64 = 1_048_000;
/// A consumer checks each batch by a stamp of this size in its first value.
const STAMP_BYTES: u32 = 16;
/// A load for too many shards costs little, and one for too few leaves the others idle.
const RUNNING_SHARDS: usize = 8;
const MOST_RUNNING_SHARDS: usize = 256;

/// Checks what no single flag can show.
pub fn settings(
    args: &Args,
    mix: &Mix,
    (program, security): (PathBuf, Security),
    cpus: Vec<usize>,
) -> Result<Settings, String> {
    let half = cpus.len() / 2;
    let (subject, usual_shards, most_shards) = match (&args.dir, &args.broker) {
        (Some(dir), _) => {
            check_own_cluster(args)?;
            let usual = match args.nodes {
                1 => vec![1, half.max(2).min(cpus.len())],
                _ => vec![half.max(1)],
            };
            (Subject::Own { dir: dir.clone(), program, nodes: args.nodes }, usual, cpus.len())
        }
        (None, broker) => {
            let address = broker.as_ref().ok_or("give a directory, or --broker")?.address.clone();
            let pids = BTreeSet::from_iter(args.broker_pid.iter().copied()).into_iter().collect();
            (
                Subject::Running { address, security, pids },
                vec![RUNNING_SHARDS],
                MOST_RUNNING_SHARDS,
            )
        }
    };
    let counts = if args.shards.is_empty() { &usual_shards } else { &args.shards };
    let shard_counts = Vec::from_iter(BTreeSet::from_iter(counts.iter().copied()));
    if !shard_counts.iter().all(|count| (1..=most_shards).contains(count)) {
        let why = if args.dir.is_some() { ", the CPUs allowed" } else { "" };
        return Err(format!("--shards takes counts from 1 to {most_shards}{why}"));
    }
    Ok(Settings {
        subject,
        goal: goal(args, mix)?,
        cpus,
        shard_counts,
        trial: args.trial,
        sustain: args.duration,
        space_bytes: args.space,
        replicas: args.replicas,
        node_down: args.node_down.then_some(args.wait),
    })
}

fn check_own_cluster(&Args { nodes, replicas, node_down, .. }: &Args) -> Result<(), String> {
    match replicas.unwrap_or(nodes) {
        replicas if replicas > nodes => Err(format!("--replicas {replicas} needs as many --nodes")),
        ..USUAL_REPLICAS if node_down => {
            Err("--node-down needs at least three --nodes and --replicas".into())
        }
        _ => Ok(()),
    }
}

fn goal(args: &Args, mix: &Mix) -> Result<Goal, String> {
    let size_bytes = mix.size.unwrap_or(DEFAULT_SIZE_BYTES);
    let goal = Goal {
        p99_us: args.p99.as_micros() as u64,
        required_rate_per_s: args.require_rate,
        size_bytes,
        batch: mix.batch.unwrap_or(Goal::usual_batch(size_bytes)),
        producers: mix.producers,
        partitions: mix.partitions,
        consumers: mix.consumers.unwrap_or(0),
        cold_readers: mix.cold_readers.unwrap_or(0),
        backlog_bytes: mix.backlog.filter(|_| mix.cold_readers > Some(0)),
    };
    if u64::from(goal.batch) * u64::from(size_bytes + RECORD_BYTES) > MAX_BATCH_BYTES {
        Err("--batch messages of --size exceed the 1 MiB that a batch may hold".into())
    } else if goal.consumers > 0 && size_bytes < STAMP_BYTES {
        Err(format!("--consumers need a --size of at least {STAMP_BYTES} to check messages"))
    } else if mix.backlog.is_some() && mix.cold_readers.is_none() {
        Err("--backlog needs --cold-readers".into())
    } else {
        Ok(goal)
    }
}

/// Makes the test. If standard error is a terminal, it shows each trial and what is under way.
pub fn run(settings: &Settings) -> Result<Report, Box<dyn std::error::Error>> {
    let interrupt = interrupt::catch()?;
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")?;
    let bar = ProgressBar::new_spinner().with_style(style);
    bar.enable_steady_tick(Duration::from_millis(250));
    let outcome = capacity::run(settings, &interrupt, &|progress| tell(&bar, progress));
    bar.finish_and_clear();
    Ok(outcome?)
}

fn tell(bar: &ProgressBar, progress: Progress) {
    match progress {
        Progress::Probing { block_bytes, depth } => {
            bar.set_message(format!("probing the disk: {} × {depth}", format_bytes(block_bytes)));
        }
        Progress::WritingBacklog { bytes } => {
            bar.set_message(format!("writing {} for the cold readers", format_bytes(bytes)));
        }
        // This is said even where standard error is no terminal, because a script may be waiting.
        Progress::AskingForStop { wait } => bar.suspend(|| {
            let wait = show::span(wait.as_secs_f64());
            text::warn(&format!("stop one node now; the test waits {wait} for that"));
        }),
        Progress::AwaitingLoss => bar.set_message("waiting until the cluster has lost a node"),
        Progress::Trying { shards, rate_per_s } => {
            let (shards, rate) = (show::shards(shards), grouped(rate_per_s as f64));
            bar.set_message(format!("trying {rate}/s on {shards}"));
        }
        Progress::Tried { shards, trial } => {
            bar.println(format!("{:9} {}", show::shards(shards), show::line(trial)));
        }
        Progress::Sustaining { rate_per_s, left, last } => {
            let first = || format!("offering {}/s", grouped(rate_per_s as f64));
            let left = show::span(left.as_secs_f64().ceil());
            bar.set_message(format!("{left} left; {}", last.map_or_else(first, show::line)));
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Capacity {
        #[command(flatten)]
        args: Args,
    }

    fn settings(flags: &str, cpu_count: usize) -> Result<Settings, String> {
        let line = ["capacity", "dir"].into_iter().chain(flags.split_whitespace());
        let args = Capacity::try_parse_from(line).map_err(|error| error.to_string())?.args;
        let means = ("keelmq".into(), Security::NONE);
        super::settings(&args, &args.mix, means, (0..cpu_count).collect())
    }

    #[test]
    fn the_search_uses_one_shard_and_then_as_many_as_the_cpus_allow() {
        let counts = |flags, cpu_count| settings(flags, cpu_count).unwrap().shard_counts;
        assert_eq!(
            [1, 2, 3, 16].map(|cpus| counts("", cpus)),
            [&[1][..], &[1, 2], &[1, 2], &[1, 8]]
        );
        assert_eq!(counts("--shards 4,1,4", 4), [1, 4]);
    }

    #[test]
    fn the_default_batch_follows_the_size() {
        let batch = |size| settings(&format!("--size {size}"), 1).unwrap().goal.batch;
        assert_eq!(["0", "100", "1KiB", "1000KiB"].map(batch), [1024, 163, 16, 1]);
    }

    #[test]
    fn a_value_that_cannot_work_is_refused_by_name() {
        for flag in [
            "--p99 5",
            "--p99 0",
            "--require-rate 0",
            "--shards 0",
            "--shards 3",
            "--size 1MiB",
            "--batch 2000",
            "--trial 1ms",
            "--consumers 1 --size 8",
            "--backlog 1GiB",
            "--replicas 3",
            "--node-down",
            "--node-down --nodes 3 --replicas 2",
            "--broker 127.0.0.1:1",
            "--compare a.json",
            "--rate 1000",
            "--retention 1d",
        ] {
            let name = flag.split(' ').next().unwrap();
            assert!(settings(flag, 2).unwrap_err().contains(name), "{flag}");
        }
    }
}
