//! `keelmq capacity`: turns flags into a test's settings, shows its progress and prints its report.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::measuring::{check_writable, print, save};
use super::{Outcome, interrupt, wrong_usage};
use crate::base::cpus;
use crate::base::units::{format_bytes, parse_bytes, parse_duration};
use crate::perf::capacity::{self, Goal, Progress, Report, Settings, show};
use crate::perf::report::grouped;

/// What a Kafka producer gathers in one batch by default.
const DEFAULT_BATCH_BYTES: u32 = 16 << 10;
/// A topic's default limit on a batch, less the batch's header.
const MAX_BATCH_BYTES: u64 = 1_048_000;
/// The most that a record's framing takes.
const RECORD_BYTES: u32 = 16;
const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Args)]
pub struct Args {
    /// A directory on the disk to be tested; only scratch files of the test's own are touched
    dir: PathBuf,

    /// The most that 99% of acknowledgements may take
    #[arg(long, value_name = "DURATION", default_value = "10ms", help_heading = "Goal")]
    #[arg(value_parser = |text: &str| parse_time(text, "1us"))]
    p99: Duration,
    /// Exit with status 1 unless the server carries this many messages a second
    #[arg(long, value_name = "N", value_parser = parse_rate, help_heading = "Goal")]
    require_rate: Option<u64>,
    /// After the search, hold the required rate or 80% of the highest this long, and plot the drift
    #[arg(long, value_name = "DURATION", help_heading = "Goal")]
    #[arg(value_parser = |text: &str| parse_time(text, "10ms"))]
    duration: Option<Duration>,

    /// Bytes in each message's value
    #[arg(long, default_value = "1KiB", value_parser = parse_size, help_heading = "Load")]
    size: u32,
    /// Messages in each request [default: as many as make 16KiB]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(help_heading = "Load")]
    batch: Option<u32>,
    /// The counts of shards to search with, such as 1,4,8 [default: 1, and half of the CPUs]
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', help_heading = "Load")]
    shards: Vec<usize>,
    /// How long each rate is measured; each probe of the disk takes half of it
    #[arg(long, value_name = "DURATION", default_value = "1.5s", help_heading = "Load")]
    #[arg(value_parser = |text: &str| parse_time(text, "10ms"))]
    trial: Duration,
    /// The most disk space to use at once [default: 32GiB of messages, at most half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = "Load")]
    space: Option<u64>,

    /// Print the report as JSON, with every probe and trial
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Also write the report as a web page, with plots
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    html: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    let settings = args
        .settings(std::env::current_exe()?, cpus::allowed())
        .unwrap_or_else(|problem| wrong_usage(&problem));
    if let Some(path) = &args.html {
        check_writable(path)?;
    }
    let report = measure(&settings)?;
    // Hours of measurement must reach the one output even if the other fails.
    let saved = args.html.as_deref().map_or(Ok(()), |path| save(path, &show::html(&report)));
    match args.json {
        true => print(&format!("{}\n", serde_json::to_string_pretty(&report)?))?,
        false => print(&show::terminal(&report))?,
    }
    let refusal = report.acceptance.filter(|it| !it.passed).map(|it| it.reason);
    report.error.or(refusal).map_or(saved, |failure| Err(failure.into()))
}

impl Args {
    /// Checks what no single flag can show.
    fn settings(&self, program: PathBuf, cpus: Vec<usize>) -> Result<Settings, String> {
        let batch =
            self.batch.unwrap_or((DEFAULT_BATCH_BYTES / self.size.max(RECORD_BYTES)).max(1));
        if u64::from(batch) * u64::from(self.size + RECORD_BYTES) > MAX_BATCH_BYTES {
            return Err("--batch messages of --size exceed the 1 MiB that a batch may hold".into());
        }
        let mut shard_counts = match self.shards.is_empty() {
            true => vec![1, (cpus.len() / 2).max(2).min(cpus.len())],
            false => self.shards.clone(),
        };
        shard_counts.sort_unstable();
        shard_counts.dedup();
        if !shard_counts.iter().all(|count| (1..=cpus.len()).contains(count)) {
            return Err(format!(
                "--shards takes counts from 1 to {}, the CPUs allowed",
                cpus.len()
            ));
        }
        Ok(Settings {
            dir: self.dir.clone(),
            program,
            goal: Goal {
                p99_us: self.p99.as_micros() as u64,
                required_rate_per_s: self.require_rate,
                size_bytes: self.size,
                batch,
            },
            cpus,
            shard_counts,
            trial: self.trial,
            sustain: self.duration,
            space_bytes: self.space,
        })
    }
}

fn parse_time(text: &str, least: &str) -> Result<Duration, String> {
    let range = parse_duration(least)?..=MAX_TIME;
    let time = Some(parse_duration(text)?).filter(|time| range.contains(time));
    time.ok_or_else(|| format!("expected {least} to a year"))
}

fn parse_rate(text: &str) -> Result<u64, &'static str> {
    let rate = text.replace('_', "").parse().ok().filter(|rate| (1..=1_000_000_000).contains(rate));
    rate.ok_or("expected a whole number from 1 to 1000000000")
}

fn parse_size(text: &str) -> Result<u32, String> {
    match parse_bytes(text)? {
        bytes @ ..=1_024_000 => Ok(bytes as u32),
        _ => Err("expected at most 1000KiB".into()),
    }
}

/// Makes the test. If standard error is a terminal, it shows each trial and what is under way.
fn measure(settings: &Settings) -> Result<Report, Box<dyn std::error::Error>> {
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
        args.settings("keelmq".into(), (0..cpu_count).collect())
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
        ] {
            let name = flag.split(' ').next().unwrap();
            assert!(settings(flag, 2).unwrap_err().contains(name), "{flag}");
        }
    }
}
