//! `keelmq bench-clients`: runs one scenario, and prints what it cost the broker.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use serde_json::{Map, Value};

use super::endpoint::{Endpoint, parse_broker};
use super::measuring::{first_half, others, print, security_for};
use super::security::SecurityArgs;
use super::{Outcome, interrupt, wrong_usage};
use crate::base::cpus;
use crate::base::units::{format_bytes, parse_bytes, parse_duration};
use crate::perf::clients::{Commits, Figures, Idle, Members, Setup, Transactions};
use crate::perf::report::{aligned, micros, significant};
use crate::perf::{Spawn, Target, cpus_of};

const MOST: i64 = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    scenario: Scenario,
    /// The broker to measure [default: start a keelmq for each run]
    #[arg(short, long, global = true, value_name = "HOST:PORT", value_parser = parse_broker)]
    #[arg(conflicts_with_all = ["broker_memory", "broker_shards", "dir"])]
    broker: Option<Endpoint>,
    /// That broker's process, to report its CPU time and memory
    #[arg(long, global = true, value_name = "PID")]
    broker_pid: Option<u32>,
    /// The broker's --memory
    #[arg(long, global = true, value_name = "SIZE", default_value = "128MiB", value_parser = parse_bytes)]
    broker_memory: u64,
    /// The broker's shards, which take the first half of the CPUs in turn
    #[arg(long, global = true, value_name = "N", default_value = "2", value_parser = value_parser!(u16).range(1..))]
    broker_shards: u16,
    /// Where to put scratch data
    #[arg(long, global = true, default_value = ".")]
    dir: PathBuf,
    /// Print the figures as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    security: SecurityArgs,
}

#[derive(clap::Subcommand)]
enum Scenario {
    /// Many groups commit on a schedule, and then find their offsets after a kill
    Commits {
        /// How many groups, each of one member
        #[arg(long, value_name = "N", default_value = "1000", value_parser = value_parser!(u32).range(1..=MOST))]
        groups: u32,
        /// Commits a second in each group
        #[arg(long, value_name = "N", default_value = "10", value_parser = value_parser!(u32).range(1..=MOST))]
        rate: u32,
        /// Partitions in each commit
        #[arg(long, value_name = "N", default_value = "4", value_parser = value_parser!(u32).range(1..=MOST))]
        partitions: u32,
        /// The measured time
        #[arg(long, default_value = "1m", value_parser = parse_time)]
        duration: Duration,
    },
    /// Producers commit one 1 KiB message after another: one without transactions, one with, and many
    Transactions {
        /// How many in the last run
        #[arg(long, value_name = "N", default_value = "64", value_parser = value_parser!(u32).range(1..=MOST))]
        producers: u32,
        /// Partitions, of which each producer writes to one
        #[arg(long, value_name = "N", default_value = "16", value_parser = value_parser!(u32).range(1..=MOST))]
        partitions: u32,
        /// The measured time of each of the three runs
        #[arg(long, default_value = "5s", value_parser = parse_time)]
        duration: Duration,
    },
    /// One large group starts, loses a member and gains one, in each protocol
    Members {
        /// How many members
        #[arg(long, value_name = "N", default_value = "200", value_parser = value_parser!(u32).range(2..=MOST))]
        members: u32,
        /// Partitions that they share
        #[arg(long, value_name = "N", default_value = "1000", value_parser = value_parser!(u32).range(1..=MOST))]
        partitions: u32,
    },
    /// One consumer follows many idle partitions, with a fetch session and without
    Idle {
        /// Partitions that it follows
        #[arg(long, value_name = "N", default_value = "5000", value_parser = value_parser!(u32).range(1..=MOST))]
        partitions: u32,
        /// How many of them get messages
        #[arg(long, value_name = "N", default_value = "10", value_parser = value_parser!(u32).range(1..=MOST))]
        active: u32,
        /// Messages a second, over all of those
        #[arg(long, value_name = "N", default_value = "100", value_parser = value_parser!(u32).range(1..=MOST))]
        rate: u32,
        /// The measured time of each of the three runs
        #[arg(long, default_value = "10s", value_parser = parse_time)]
        duration: Duration,
    },
}

pub fn run(args: Args) -> Outcome {
    let security = security_for(args.broker.as_ref(), &args.security, false)?;
    let (allowed, interrupt) = (cpus::allowed(), interrupt::catch()?);
    let (broker_cpus, target) = match (args.broker, args.broker_pid) {
        (Some(Endpoint { address, .. }), pid) => {
            let pids = Vec::from_iter(pid);
            (cpus_of(&pids), Target::Outside { address, pids, dir: None })
        }
        (None, Some(_)) => wrong_usage("--broker-pid needs --broker"),
        (None, None) => {
            let half = first_half(&allowed);
            let spawn = Spawn {
                program: std::env::current_exe()?,
                cpus: half.iter().copied().cycle().take(args.broker_shards.into()).collect(),
                memory_bytes: Some(args.broker_memory),
                ..Spawn::default()
            };
            (spawn.cpus.clone(), Target::Own { spawn, nodes: 1, dir: args.dir })
        }
    };
    let setup =
        Setup { cpus: others(&allowed, &broker_cpus), target, security, interrupt: &interrupt };
    let runs = match args.scenario {
        Scenario::Commits { groups, rate, partitions, duration } => {
            Commits { groups, rate_per_s: rate, partitions, duration }.run(&setup)
        }
        Scenario::Transactions { producers, partitions, duration } => {
            Transactions { producers, partitions, duration }.run(&setup)
        }
        Scenario::Members { members, partitions } => Members { members, partitions }.run(&setup),
        Scenario::Idle { partitions, active, rate, duration } => {
            Idle { partitions, active, rate_per_s: rate, duration }.run(&setup)
        }
    }?;
    print(&if args.json { format!("{:#}\n", json(&runs)) } else { table(&runs) })
}

fn parse_time(text: &str) -> Result<Duration, String> {
    let time = Some(parse_duration(text)?).filter(|time| (1..=86_400).contains(&time.as_secs()));
    time.ok_or_else(|| "expected from 1s to a day".to_owned())
}

fn json(runs: &[Figures]) -> Value {
    let object = |run: &Figures| Value::from_iter(run.values.iter().copied());
    runs.iter().map(|run| (run.label.into(), object(run))).collect::<Map<_, _>>().into()
}

fn shown(name: &str, value: f64) -> String {
    match name.rsplit('_').next() {
        Some("bytes") => format_bytes(value as u64),
        Some("us") => micros(value),
        _ => significant(value),
    }
}

/// A column for each run. The first has every figure.
fn table(runs: &[Figures]) -> String {
    let mut lines = vec![(String::new(), runs.iter().map(|run| run.label.into()).collect())];
    for &(name, _) in runs.iter().take(1).flat_map(|run| &run.values) {
        let cell = |run: &Figures| {
            run.values
                .iter()
                .find(|it| it.0 == name && !it.1.is_nan())
                .map_or("-".into(), |it| shown(name, it.1))
        };
        lines.push((name.into(), runs.iter().map(cell).collect()));
    }
    aligned(&lines)
}
