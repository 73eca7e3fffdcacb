//! `keelmq bench`: turns flags into a run's settings, shows its progress and prints its report.

mod overrides;
mod progress;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use self::overrides::Overrides;
use super::endpoint::{Endpoint, parse_broker};
use super::measuring::{
    check_writable, first_half, others, parse_threshold, print, save, security_for,
};
use super::security::SecurityArgs;
use super::{Outcome, interrupt};
use crate::base::cpus;
use crate::base::units::parse_duration;
use crate::io::bucket::Address;
use crate::perf::report;
use crate::perf::{self, Report, Settings, Spawn, Target, Workload, sweep};

// Aliases, because clap takes a field of type `Vec` for a flag with many values.
type Cpus = Vec<usize>;
type Rates = Vec<u64>;

/// Every node takes its own memory, so a slip of the finger must not start hundreds.
const MOST_NODES: i64 = 15;

#[derive(clap::Args)]
pub struct Args {
    /// A built-in workload (see --list) or a TOML file
    #[arg(default_value = "many-producers")]
    workload: String,
    /// List the built-in workloads
    #[arg(long, conflicts_with_all = ["workload", "broker", "compare", "json", "html"])]
    list: bool,

    /// The broker to measure [default: start a keelmq for this run]
    #[arg(short, long, value_name = "HOST:PORT", value_parser = parse_broker)]
    #[arg(help_heading = "Broker")]
    broker: Option<Endpoint>,
    /// That broker's process, to report its CPU time and memory; those of several are summed
    #[arg(long, value_name = "PID,...", value_delimiter = ',')]
    #[arg(requires = "broker", help_heading = "Broker")]
    broker_pid: Vec<u32>,
    /// Start a cluster of this many keelmq nodes on loopback, all on the same CPUs
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MOST_NODES))]
    #[arg(conflicts_with = "broker", help_heading = "Broker")]
    nodes: u16,
    /// CPUs for the keelmq that is started [default: the first half]
    #[arg(long, value_name = "LIST", value_parser = cpus::parse_list)]
    #[arg(conflicts_with = "broker", help_heading = "Broker")]
    broker_cpus: Option<Cpus>,
    /// Another build of keelmq to start [default: this one]
    #[arg(long, value_name = "FILE", conflicts_with = "broker", help_heading = "Broker")]
    broker_program: Option<PathBuf>,
    /// An unused prefix for the tier of the keelmq that is started; what it uploads stays there
    #[arg(long, value_name = "URL", conflicts_with = "broker", help_heading = "Broker")]
    tier: Option<Address>,
    /// Where to put scratch data [default: .]; with --broker, a directory on that broker's disk
    #[arg(long, help_heading = "Broker")]
    dir: Option<PathBuf>,
    /// How long to wait for the broker before giving up
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_timeout)]
    #[arg(help_heading = "Broker")]
    timeout: Duration,
    /// CPUs for the generator, one thread on each [default: those that the broker leaves]
    #[arg(long, value_name = "LIST", value_parser = cpus::parse_list)]
    cpus: Option<Cpus>,
    /// Make a run at each of these rates, or at ten from FROM to TO, and plot latency against load
    #[arg(long, value_name = "RATE,...|FROM..TO", value_parser = sweep::parse_rates)]
    #[arg(conflicts_with_all = ["rate", "compare", "list", "tier"])]
    sweep: Option<Rates>,
    /// The wait that counts as a spike, from 2ms on [default: 10 times the median, and at least 10ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_threshold, conflicts_with = "compare")]
    spike_threshold: Option<Duration>,

    /// Print the report as JSON, with the hardware and every setting
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Also write the report as a web page, with plots
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    html: Option<PathBuf>,
    /// The run's name in reports [default: the workload's]
    #[arg(long, value_name = "NAME", help_heading = "Output")]
    label: Option<String>,
    /// Measure nothing, but lay runs saved with --json side by side
    #[arg(long, value_name = "FILE", num_args = 1.., help_heading = "Output")]
    #[arg(conflicts_with_all = ["workload", "json", "label", "cpus", "dir", "timeout"])]
    #[arg(conflicts_with_all = ["broker", "nodes", "broker_cpus", "broker_program", "tier"])]
    compare: Vec<PathBuf>,

    // Before `security`, which takes `--tls` out of the matches.
    #[command(flatten)]
    overrides: Overrides,

    #[command(flatten)]
    security: SecurityArgs,
}

pub fn run(args: Args) -> Outcome {
    if args.list {
        return list();
    }
    if !args.compare.is_empty() {
        return compare(&args.compare, args.html.as_deref());
    }
    let settings = args.settings()?;
    if let Some(path) = &args.html {
        check_writable(path)?;
    }
    let (interrupt, bar) = (interrupt::catch()?, progress::bar(&settings.workload)?);
    if let Some(rates) = &args.sweep {
        let sweep = sweep::run(&settings, rates, &interrupt, &|rate, it| {
            progress::show(&bar, Some(rate), it)
        });
        bar.finish_and_clear();
        let sweep = sweep?;
        args.output(&sweep, || sweep.text(), || sweep.html())?;
        return sweep.runs.iter().try_for_each(check_refusals);
    }
    let outcome = perf::run(&settings, &interrupt, &|it| progress::show(&bar, None, it));
    bar.finish_and_clear();
    let output = |run| {
        let runs = std::slice::from_ref(run);
        args.output(run, || report::table(runs), || report::html(runs))
    };
    match &outcome {
        Ok(run) => output(run).and_then(|()| check_refusals(run)),
        Err(error @ perf::Error::LeaderChanged { report: Some(run), .. }) => {
            output(run).and(Err(error.to_string().into()))
        }
        Err(error) => Err(error.to_string().into()),
    }
}

fn check_refusals(run: &Report) -> Outcome {
    match run.produce.as_ref().filter(|produce| produce.failed_requests > 0) {
        Some(produce) => {
            let names: Vec<_> = produce.errors.keys().map(String::as_str).collect();
            Err(format!("the broker refused requests with {}", names.join(", ")).into())
        }
        None => Ok(()),
    }
}

impl Args {
    fn output(
        &self,
        json: &impl Serialize,
        text: impl Fn() -> String,
        html: impl Fn() -> String,
    ) -> Outcome {
        print(&if self.json { serde_json::to_string_pretty(json)? + "\n" } else { text() })?;
        self.html.iter().try_for_each(|path| save(path, &html()))
    }

    fn settings(&self) -> Result<Settings, Box<dyn std::error::Error>> {
        let mut workload = Workload::load(&self.workload)?;
        self.overrides.apply(&mut workload)?;

        let allowed = cpus::allowed();
        let (target, broker_cpus) = match self.broker.clone() {
            Some(Endpoint { address, .. }) => {
                (workload.broker_memory_bytes, workload.broker_shards) = (None, None);
                let (mut pids, mut seen) = (self.broker_pid.clone(), BTreeSet::new());
                pids.retain(|&pid| seen.insert(pid));
                let broker_cpus = perf::cpus_of(&pids);
                (Target::Outside { address, pids, dir: self.dir.clone() }, broker_cpus)
            }
            None => {
                let cpus = match (&self.broker_cpus, &self.cpus) {
                    (Some(chosen), _) => chosen.clone(),
                    (None, Some(generator)) => others(&allowed, generator),
                    (None, None) => first_half(&allowed).to_vec(),
                };
                let shards = workload.broker_shards.map_or(cpus.len(), |count| count as usize);
                let cpus: Cpus = cpus.into_iter().cycle().take(shards).collect();
                let spawn = Spawn {
                    program: self.broker_program.clone().map_or_else(std::env::current_exe, Ok)?,
                    cpus: cpus.clone(),
                    memory_bytes: workload.broker_memory_bytes,
                    tier: self.tier.as_ref().map(Address::to_string),
                    tls: workload.tls,
                };
                let dir = self.dir.clone().unwrap_or_else(|| ".".into());
                (Target::Own { spawn, nodes: self.nodes, dir }, cpus)
            }
        };
        Ok(Settings {
            label: self.label.clone().unwrap_or_else(|| workload.name.clone()),
            security: security_for(self.broker.as_ref(), &self.security, workload.tls)?,
            workload,
            target,
            cpus: self.cpus.clone().unwrap_or_else(|| others(&allowed, &broker_cpus)),
            timeout: self.timeout,
            spike_threshold: self.spike_threshold,
        })
    }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = Some(parse_duration(text)?).filter(|timeout| timeout.as_secs() >= 1);
    timeout.ok_or_else(|| "expected at least 1s".to_owned())
}

fn list() -> Outcome {
    for name in Workload::built_in_names() {
        print(&format!("{name:26}{}\n", Workload::load(name)?.description))?;
    }
    Ok(())
}

fn compare(paths: &[PathBuf], html: Option<&Path>) -> Outcome {
    let mut runs = paths.iter().map(|path| Report::read(path)).collect::<Result<Vec<_>, _>>()?;
    // Runs of one workload have the same label unless told otherwise; their files tell them apart.
    let labels: Vec<_> = runs.iter().map(|run| run.label.clone()).collect();
    for (run, path) in runs.iter_mut().zip(paths) {
        if labels.iter().filter(|&label| *label == run.label).count() > 1 {
            run.label = path.with_extension("").display().to_string();
        }
    }
    print(&report::table(&runs))?;
    html.map_or(Ok(()), |path| save(path, &report::html(&runs)))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Bench {
        #[command(flatten)]
        args: Args,
    }

    fn settings(line: &str) -> Settings {
        Bench::try_parse_from(line.split(' ')).unwrap().args.settings().unwrap()
    }

    #[test]
    fn flags_override_the_workload_and_leave_the_rest() {
        let line = "bench --idempotent async-batches --size 2KiB --acks -1 \
                    --topic-config flush.mode= --topic-config flush.messages=1";
        let expected = Workload {
            description: String::new(),
            size_bytes: 2048,
            idempotent: true,
            topic_config: [("flush.messages".into(), "1".into())].into(),
            ..Workload::load("async-batches").unwrap()
        };
        assert_eq!(settings(line).workload, expected);
    }

    #[test]
    fn the_broker_and_the_generator_split_the_cpus() {
        let Settings { target: Target::Own { spawn, .. }, cpus, .. } = settings("bench") else {
            panic!("without --broker, the run starts its own");
        };
        match &cpus::allowed()[..] {
            [only] => assert_eq!((spawn.cpus, cpus), (vec![*only], vec![*only])),
            allowed => assert_eq!([spawn.cpus, cpus].concat(), allowed),
        }
    }

    #[test]
    fn a_workload_sizes_its_broker_unless_a_flag_does() {
        let spawn = |line| match settings(line).target {
            Target::Own { spawn, .. } => (spawn.cpus, spawn.memory_bytes),
            Target::Outside { .. } => panic!("without --broker, the run starts its own"),
        };
        assert_eq!(spawn("bench backlog --broker-cpus 3"), (vec![3, 3], Some(64 << 20)));
        assert_eq!(
            spawn("bench backlog --broker-cpus 3-5 --broker-shards 1 --broker-memory 32MiB"),
            (vec![3], Some(32 << 20))
        );
    }

    #[test]
    fn the_workload_or_the_flag_gives_tls_to_a_broker_that_the_run_starts() {
        for (line, tls) in [("bench", false), ("bench tls-batches", true), ("bench --tls", true)] {
            let Settings { target, workload, .. } = settings(line);
            assert!(matches!(target, Target::Own { spawn, .. } if spawn.tls == tls), "{line}");
            assert_eq!(workload.tls, tls, "{line}");
        }
    }

    #[test]
    fn a_process_that_is_named_twice_counts_once() {
        let target = settings("bench --broker localhost --broker-pid 3,1 --broker-pid 3").target;
        assert!(matches!(target, Target::Outside { pids, .. } if pids == [3, 1]));
    }

    #[test]
    fn a_bare_host_gets_the_usual_port() {
        let target = settings("bench --broker localhost").target;
        assert!(matches!(target, Target::Outside { address, .. } if address == "localhost:9092"));
    }

    #[test]
    fn a_wrong_value_or_a_flag_that_would_do_nothing_is_wrong_usage() {
        for line in [
            "bench --depth 0",
            "bench --broker-pid 1",
            "bench --nodes 0",
            "bench --broker 127.0.0.1:1 --nodes 3",
            "bench --broker 127.0.0.1:1 --broker-memory 1GiB",
            "bench --compare a.json --rate 5",
        ] {
            let error = Bench::try_parse_from(line.split(' ')).err().unwrap();
            assert_eq!(error.exit_code(), 2, "{line}");
        }
    }
}
