//! `keelmq check`: a line for each finding as it is made, and then one that sums up.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use indicatif::{ProgressBar, ProgressStyle};

use super::Outcome;
use super::text::{announce, counted};
use crate::base::cpus;
use crate::base::units::format_bytes;
use crate::check::{self, Finding, Mode, Observer, Summary};
use crate::format::layout::Layout;
use crate::io::blocking_pool::{BlockingPool, Worker};
use crate::io::{Backend, Blocking, Caching, Driver, Io, Notifier, blocking_pool, lock};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Give up the records that are lost, and move the damaged files to DIR/damaged
    #[arg(long)]
    repair: bool,
    /// Print JSON Lines: an object for each finding, and one that sums up
    #[arg(long)]
    json: bool,
}

struct Printer {
    bar: ProgressBar,
    as_json: bool,
}

impl Observer for Printer {
    fn on_finding(&self, finding: &Finding) -> Result<(), String> {
        let shown = self.bar.suspend(|| announce(self.as_json, finding, &finding.to_string()));
        shown.map_err(|cause| cause.to_string())
    }

    fn on_progress(&self, done_bytes: u64, total_bytes: u64) {
        self.bar.set_length(total_bytes);
        self.bar.set_position(done_bytes);
    }
}

pub fn run(Args { directory, repair, json }: Args) -> Outcome {
    let lock = Arc::new(claim(&directory, repair)?);
    let (blocking_pool, worker) = blocking_pool::channel();
    let mut driver = blocking_driver(&blocking_pool, worker, Some(&lock))?;

    let style =
        ProgressStyle::with_template("checking {bar:24} {bytes} of {total_bytes}, {eta} left")?;
    let printer = Printer { bar: ProgressBar::new(0).with_style(style), as_json: json };
    let mode = if repair { Mode::Repair } else { Mode::Check };
    let summary =
        check::run(&Blocking::new(&mut *driver), &Layout::new(&directory), mode, &printer);
    printer.bar.finish_and_clear();
    let summary = summary?;
    announce(json, &summary, &sum_up(&summary, &directory))?;
    match (repair, summary.damage, summary.beyond_repair) {
        (_, 0, _) | (true, _, 0) => Ok(()),
        (false, _, 0) => {
            Err(format!("{directory:?} is damaged; --repair mends it as the findings say").into())
        }
        _ => Err(format!("{directory:?} has damage that is beyond repair").into()),
    }
}

/// A driver for a command that works on files without a broker.
pub fn blocking_driver(
    pool: &BlockingPool,
    worker: Worker,
    lock: Option<&Arc<File>>,
) -> Result<Box<dyn Io>, Box<dyn std::error::Error>> {
    thread::Builder::new().name("chores".into()).spawn(|| worker.run_alone())?;
    // These work everywhere, so nothing has to be written to find out what else would.
    let backend = Backend {
        driver: Driver::Epoll,
        caching: Caching::Buffered,
        has_durable_writes: false,
        refusal: None,
    };
    Ok(backend.driver(1, &cpus::allowed(), &Notifier::new()?, pool, lock)?)
}

fn claim(directory: &Path, repairs: bool) -> Result<File, Box<dyn std::error::Error>> {
    // Taking the lock would create it.
    let found =
        fs::metadata(directory).map_err(|cause| format!("cannot open {directory:?}: {cause}"))?;
    if !found.is_dir() {
        return Err(format!("{directory:?} is not a directory").into());
    }
    if repairs && fs::metadata("/proc/self").is_ok_and(|own| own.uid() != found.uid()) {
        let user = found.uid();
        return Err(format!("repair {directory:?} as its owner, user {user}, or the broker could not open the new files").into());
    }
    let lock = lock::lock_directory(directory)?;
    Ok(lock.ok_or_else(|| {
        format!("{directory:?} is in use by a broker or a store; stop that first")
    })?)
}

fn sum_up(summary: &Summary, directory: &Path) -> String {
    let checked =
        format!("checked {} in {}", format_bytes(summary.bytes), counted(summary.logs, "log"));
    let damage = match summary.damage {
        0 => "no damage".into(),
        count => format!("{} of damage", counted(count, "finding")),
    };
    let repaired = summary.set_aside.as_ref().map(|aside| {
        format!("; repaired, and the files that were replaced are in {:?}", directory.join(aside))
    });
    format!("{checked}: {damage}{}", repaired.unwrap_or_default())
}
