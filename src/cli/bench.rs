//! `keelmq bench`: turns flags into a run's settings, shows its progress and prints its report.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::broker::{BROKER_VARIABLE, Endpoint, parse_broker};
use super::security::SecurityArgs;
use super::{Outcome, text, wrong_usage};
use crate::base::cpus;
use crate::base::json::is_steering;
use crate::base::units::parse_duration;
use crate::client::Security;
use crate::io::bucket::Address;
use crate::perf::report::{self, grouped, micros, printable};
use crate::perf::{
    self, Phase, Progress, Report, SETTINGS, Settings, Spawn, TLS, TOPIC_CONFIG, Target, Workload,
};

/// An alias, because clap takes a field of type `Vec` for a flag with many values.
type Cpus = Vec<usize>;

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
    /// That broker's process, to report its CPU time and memory
    #[arg(long, value_name = "PID", requires = "broker", help_heading = "Broker")]
    broker_pid: Option<u32>,
    /// CPUs for the keelmq that is started [default: the first half]
    #[arg(long, value_name = "LIST", value_parser = cpus::parse_list)]
    #[arg(conflicts_with = "broker", help_heading = "Broker")]
    broker_cpus: Option<Cpus>,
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
    #[arg(conflicts_with_all = ["broker", "broker_cpus", "tier"])]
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
    let runs = [measure(&settings)?];
    match args.json {
        true => print(&format!("{}\n", serde_json::to_string_pretty(&runs[0])?))?,
        false => print(&report::table(&runs))?,
    }
    write_html(args.html.as_deref(), &runs)?;
    match runs[0].produce.as_ref().filter(|produce| produce.failed_requests > 0) {
        Some(produce) => {
            let names: Vec<_> = produce.errors.keys().map(String::as_str).collect();
            Err(format!("the broker refused requests with {}", names.join(", ")).into())
        }
        None => Ok(()),
    }
}

impl Args {
    fn settings(&self) -> Result<Settings, Box<dyn std::error::Error>> {
        let mut workload = Workload::load(&self.workload)?;
        self.overrides.apply(&mut workload)?;

        let allowed = cpus::allowed();
        let (target, broker_cpus) = match self.broker.clone() {
            Some(Endpoint { address, .. }) => {
                (workload.broker_memory_bytes, workload.broker_shards) = (None, None);
                let (pid, dir) = (self.broker_pid, self.dir.clone());
                let broker_cpus = pid.and_then(perf::cpus_of).unwrap_or_default();
                (Target::Outside { address, pid, dir }, broker_cpus)
            }
            None => {
                let cpus = match (&self.broker_cpus, &self.cpus) {
                    (Some(chosen), _) => chosen.clone(),
                    (None, Some(generator)) => others(&allowed, generator),
                    (None, None) => allowed[..allowed.len().div_ceil(2)].to_vec(),
                };
                let shards = workload.broker_shards.map_or(cpus.len(), |count| count as usize);
                let cpus: Cpus = cpus.into_iter().cycle().take(shards).collect();
                let (program, memory_bytes) =
                    (std::env::current_exe()?, workload.broker_memory_bytes);
                let spawn = Spawn {
                    program,
                    cpus: cpus.clone(),
                    memory_bytes,
                    tier: self.tier.as_ref().map(Address::to_string),
                    tls: workload.tls,
                };
                (Target::Own { spawn, dir: self.dir.clone().unwrap_or_else(|| ".".into()) }, cpus)
            }
        };
        Ok(Settings {
            label: self.label.clone().unwrap_or_else(|| workload.name.clone()),
            security: security_for(self.broker.as_ref(), &self.security, workload.tls)?,
            workload,
            target,
            cpus: self.cpus.clone().unwrap_or_else(|| others(&allowed, &broker_cpus)),
            timeout: self.timeout,
        })
    }
}

/// For a run on `broker`, or on one of its own, which takes no option but `--tls`, if it `has_tls`.
pub(super) fn security_for(
    broker: Option<&Endpoint>,
    options: &SecurityArgs,
    has_tls: bool,
) -> Result<Security, String> {
    if let Some(broker) = broker {
        return options.resolve(broker);
    }
    if options.has_flags(has_tls) {
        wrong_usage("the options for TLS and SASL need --broker");
    }
    // A forgotten variable must not send a flood to a broker that is in use.
    if std::env::var_os(BROKER_VARIABLE).is_some_and(|value| !value.is_empty()) {
        text::warn(&format!("starting a broker; to load ${BROKER_VARIABLE}, give it as --broker"));
    }
    Ok(Security::NONE)
}

/// The allowed CPUs that are not `taken`, or all of them if that leaves none.
pub(super) fn others(allowed: &[usize], taken: &[usize]) -> Cpus {
    let free: Cpus = allowed.iter().copied().filter(|cpu| !taken.contains(cpu)).collect();
    if free.is_empty() { allowed.to_vec() } else { free }
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = Some(parse_duration(text)?).filter(|timeout| timeout.as_secs() >= 1);
    timeout.ok_or_else(|| "expected at least 1s".to_owned())
}

/// A flag that the signals set which would otherwise end the process before it has cleaned up.
pub(super) fn catch_interrupts() -> std::io::Result<Arc<AtomicBool>> {
    let interrupt = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&interrupt))?;
    }
    Ok(interrupt)
}

/// Makes the run, with a progress bar if standard error is a terminal.
fn measure(settings: &Settings) -> Result<Report, Box<dyn std::error::Error>> {
    let interrupt = catch_interrupts()?;
    let total = settings.workload.warmup + settings.workload.duration;
    let style = ProgressStyle::with_template(match settings.workload.messages {
        Some(_) => "{prefix:10} {elapsed:4} {wide_msg}",
        None => "{prefix:10} {bar:24} {wide_msg}",
    })?;
    let bar = ProgressBar::new(total.as_millis() as u64).with_style(style);
    bar.set_prefix("setting up");
    let outcome = perf::run(settings, &interrupt, &|progress| show(&bar, progress));
    bar.finish_and_clear();
    Ok(outcome?)
}

fn show(bar: &ProgressBar, progress: Progress) {
    bar.set_prefix(match progress.phase {
        Phase::Preload => "preloading",
        Phase::Compaction => "compacting",
        Phase::Lookup => "looking up",
        Phase::ReadBack => "reading",
        Phase::Warmup => "warming up",
        Phase::Measure => "measuring",
        Phase::Drain => "finishing",
    });
    if progress.phase != Phase::Preload {
        bar.set_position(progress.elapsed.as_millis() as u64);
    }
    let count = |count: f64, what| (count > 0.0).then(|| format!("{} {what}", grouped(count)));
    let parts = [
        count(progress.produced_per_s, "produced/s"),
        count(progress.consumed_per_s, "consumed/s"),
        progress.p99_us.map(|us| format!("p99 {}", micros(us as f64))),
        count(progress.failed_requests as f64, "failed"),
    ];
    bar.set_message(parts.into_iter().flatten().collect::<Vec<_>>().join("  "));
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
    write_html(html, &runs)
}

/// Finds a wrong path before the run and not after it.
pub(super) fn check_writable(path: &Path) -> Outcome {
    let outcome = match path.exists() {
        true => std::fs::File::options().append(true).open(path).map(drop),
        false => std::fs::File::create_new(path).and_then(|_| std::fs::remove_file(path)),
    };
    outcome.map_err(|error| cannot_write(path, error))
}

fn write_html(path: Option<&Path>, runs: &[Report]) -> Outcome {
    let Some(path) = path else { return Ok(()) };
    std::fs::write(path, report::html(runs)).map_err(|error| cannot_write(path, error))
}

pub(super) fn cannot_write(path: &Path, error: std::io::Error) -> Box<dyn std::error::Error> {
    format!("cannot write {path:?}: {error}").into()
}

/// Prints a table or JSON. In JSON, whatever steers a terminal is in a string, and is escaped as there.
pub(super) fn print(report: &str) -> Outcome {
    text::report(|out| {
        report.chars().try_for_each(|character| match character {
            _ if character == '\n' || !is_steering(character) => write!(out, "{character}"),
            _ => write!(out, "\\u{:04x}", u32::from(character)),
        })
    })
}

/// A flag for each of a workload's [`SETTINGS`], and the values given for each.
struct Overrides(Vec<Vec<String>>);

impl Overrides {
    fn apply(&self, workload: &mut Workload) -> Result<(), String> {
        let original = workload.clone();
        for (setting, values) in SETTINGS.iter().zip(&self.0) {
            values.iter().try_for_each(|value| (setting.apply)(workload, value))?;
        }
        // The description may name figures that no longer hold.
        let Workload { warmup, duration, broker_memory_bytes, broker_shards, .. } = *workload;
        if *workload
            != (Workload { warmup, duration, broker_memory_bytes, broker_shards, ..original })
        {
            workload.description.clear();
        }
        Ok(())
    }
}

impl clap::Args for Overrides {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().filter(|setting| setting.name != TLS).map(|setting| {
            let check = |text: &str| match (setting.apply)(&mut Workload::default(), text) {
                Ok(()) => Ok(text.to_owned()),
                Err(problem) => Err(printable(&problem)),
            };
            let flag = Arg::new(setting.name)
                .long(setting.name)
                .value_name(setting.value_name)
                .help(setting.help)
                .help_heading("Overrides of the workload")
                .conflicts_with("compare")
                .allow_negative_numbers(true)
                .value_parser(check);
            match setting.name {
                TOPIC_CONFIG => flag.action(ArgAction::Append),
                "broker-memory" | "broker-shards" => {
                    flag.conflicts_with("broker").help_heading("Broker")
                }
                "compressible" | "idempotent" | "restart" => {
                    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
                }
                _ => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |name| match name {
            // Its variable is for the user's real broker.
            TLS if matches.value_source(TLS) == Some(ValueSource::CommandLine) => {
                vec!["true".into()]
            }
            TLS => Vec::new(),
            _ => matches.get_many(name).into_iter().flatten().cloned().collect(),
        };
        Ok(Self(SETTINGS.iter().map(|setting| values(setting.name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|overrides| *self = overrides)
    }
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
    fn a_bare_host_gets_the_usual_port() {
        let target = settings("bench --broker localhost").target;
        assert!(matches!(target, Target::Outside { address, .. } if address == "localhost:9092"));
    }

    #[test]
    fn a_wrong_value_or_a_flag_that_would_do_nothing_is_wrong_usage() {
        for line in [
            "bench --depth 0",
            "bench --broker-pid 1",
            "bench --broker 127.0.0.1:1 --broker-memory 1GiB",
            "bench --compare a.json --rate 5",
        ] {
            let error = Bench::try_parse_from(line.split(' ')).err().unwrap();
            assert_eq!(error.exit_code(), 2, "{line}");
        }
    }
}
