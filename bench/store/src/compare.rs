//! keelmq beside SQLite, redb and fio. They take turns in each round, each in a new directory.
//!
//! - Synced pushes of 1 KiB run for 2 s. SQLite (WAL, `synchronous=FULL`, one connection) and redb
//!   commit a transaction for each.
//! - A buffered bulk load writes 2 GiB through `extend`, including the last sync.
//! - Map reads make random hits for 2 s, among 100,000 keys of 16 bytes with values of 96.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use keelmq::store::{Durability, Raw, Store};
use tempfile::tempdir_in;

use crate::subjects::{ALL, Subject};
use crate::{ENTRY_BYTES, Result, check, value};

const DURATION: Duration = Duration::from_secs(2);
const BULK_BYTES: usize = 2 << 30;
const KEYS: u64 = 100_000;

type Workload = fn(&dyn Subject) -> Result<f64>;

const WORKLOADS: [(&str, Workload); 3] = [
    ("synced pushes/s, 64 threads", |it| pushes(it, 64)),
    ("synced pushes/s, 1 thread", |it| pushes(it, 1)),
    ("map reads/s, 1 thread", reads),
];

pub fn run(directory: &Path, rounds: u64) -> Result {
    // For each workload, each round's rates. keelmq's comes first.
    let mut rates = BTreeMap::<_, Vec<Vec<(&str, f64)>>>::new();
    for _ in 0..rounds {
        for (workload, measure) in WORKLOADS {
            let mut round = Vec::new();
            for (name, open) in ALL {
                let scratch = tempdir_in(directory)?;
                round.push((name, measure(&*open(scratch.path())?)?));
            }
            rates.entry(workload).or_default().push(round);
        }
        let keelmq = bulk(tempdir_in(directory)?.path())?;
        let round = vec![("keelmq", keelmq), ("fio", fio(tempdir_in(directory)?.path())?)];
        rates.entry("buffered bulk, MB/s").or_default().push(round);
    }
    for (workload, rounds) in rates {
        println!("{workload}");
        for (number, (name, _)) in rounds[0].iter().enumerate() {
            println!("  {name:8}{}", summary(rounds.iter().map(|round| round[number].1), 0));
        }
        let ratio = |round: &Vec<(_, f64)>| {
            round[0].1 / round[1..].iter().map(|it| it.1).fold(0.0, f64::max)
        };
        println!("  against the best other: {}", summary(rounds.iter().map(ratio), 2));
    }
    Ok(())
}

fn summary(figures: impl Iterator<Item = f64>, decimals: usize) -> String {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    let [low, median, high] = [0, figures.len() / 2, figures.len() - 1].map(|it| figures[it]);
    format!("{median:.decimals$} ({low:.decimals$} to {high:.decimals$})")
}

/// Has each thread call `work` until the time is up. Returns the calls, and their rate.
fn repeat(threads: usize, work: impl Fn() -> Result + Sync) -> Result<(u64, f64)> {
    let began = Instant::now();
    let count = || {
        let calls = std::iter::from_fn(|| (began.elapsed() < DURATION).then(&work));
        calls.map(|it| it.map(|()| 1)).sum::<Result<u64>>()
    };
    let calls = thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(count)));
        threads.into_iter().map(|it| it.join().expect("nothing panics")).sum::<Result<u64>>()
    })?;
    Ok((calls, calls as f64 / began.elapsed().as_secs_f64()))
}

fn pushes(subject: &dyn Subject, threads: usize) -> Result<f64> {
    let value = value(1, ENTRY_BYTES);
    let (calls, rate) = repeat(threads, || subject.push(&value))?;
    check(subject.pushed()? == calls, "the list's length").map(|()| rate)
}

fn reads(subject: &dyn Subject) -> Result<f64> {
    subject.load(&mut (0..KEYS).map(|it| (value(it, 16), value(it, 96))))?;
    let read = || {
        let number = rand::random_range(0..KEYS);
        check(subject.get(value(number, 16))? == Some(value(number, 96)), "a key's value")
    };
    Ok(repeat(1, read)?.1)
}

/// The time includes the last sync.
fn bulk(directory: &Path) -> Result<f64> {
    let (store, values) =
        (Store::open(directory)?, Vec::from_iter((0..256).map(|it| value(it, ENTRY_BYTES))));
    let list = store.list_with("list", Raw)?.with_durability(Durability::Buffered);
    let began = Instant::now();
    list.extend(values.iter().cycle().take(BULK_BYTES / ENTRY_BYTES))?;
    store.sync()?;
    let rate = BULK_BYTES as f64 / 1e6 / began.elapsed().as_secs_f64();
    check(list.len()? == BULK_BYTES / ENTRY_BYTES, "the list's length").map(|()| rate)
}

/// With libaio where io_uring is blocked. Either keeps several direct writes in flight.
fn fio(directory: &Path) -> Result<f64> {
    fio_with("io_uring", directory).or_else(|_| {
        eprintln!("fio failed with io_uring, so it is run with libaio");
        fio_with("libaio", directory)
    })
}

fn fio_with(engine: &str, directory: &Path) -> Result<f64> {
    const JOB: &str = "--name=data --rw=write --bs=1M --direct=1 --iodepth=8 --fdatasync=16";
    /// Counted from 0 in fio's terse format, version 3.
    const WRITE_KIB_PER_S: usize = 47;
    let mut command = Command::new("fio");
    command
        .args(JOB.split(' '))
        .arg(format!("--size={BULK_BYTES}"))
        .arg(format!("--ioengine={engine}"))
        .arg("--minimal")
        .current_dir(directory);
    let output = command.output().map_err(|it| format!("cannot run fio: {it}"))?;
    let output = String::from_utf8(
        output.status.success().then_some(output.stdout).ok_or("fio has failed")?,
    )?;
    let rate = output.split(';').nth(WRITE_KIB_PER_S).ok_or("fio has failed")?;
    Ok(rate.parse::<f64>()? * 1024.0 / 1e6)
}
