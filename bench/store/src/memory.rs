//! A large container is written, reopened and read, by a store with the default memory.
//!
//! The reading iterates over everything, and makes 100,000 single calls of each kind.

use std::path::Path;
use std::time::Instant;

use keelmq::store::{Durability, Raw, Store};
use tempfile::tempdir_in;

use crate::{ENTRY_BYTES, Result, check, value};

const SAMPLES: u64 = 100_000;

pub fn list(directory: &Path, entries: u64) -> Result {
    let scratch = tempdir_in(directory)?;
    let open = || -> Result<_> {
        let list = Store::open(&scratch)?.list_with("list", Raw)?;
        Ok(list.with_durability(Durability::Buffered))
    };
    let entry = |number| value(number, ENTRY_BYTES);
    phase("write", entries, || Ok(open()?.extend((0..entries).map(entry))?))?;
    let list = phase("reopen", 1, open)?;
    phase("iterate", entries, || {
        let right =
            list.iter()?.zip(0..).filter(|(it, n)| it.as_ref().is_ok_and(|it| it.1 == entry(*n)));
        check(right.count() as u64 == entries, "the entries")
    })?;
    phase("read at random", SAMPLES, || {
        sample(entries, |it| check(list.nth(it as usize)? == Some(entry(it)), "an entry"))
    })?;
    let popped = SAMPLES.min(entries);
    phase("pop", popped, || {
        (0..popped).try_for_each(|it| check(list.pop_front()? == Some(entry(it)), "a pop"))
    })
}

pub fn map(directory: &Path, keys: u64) -> Result {
    let scratch = tempdir_in(directory)?;
    let open = || -> Result<_> { Ok(Store::open(&scratch)?.map_with("map", Raw, Raw)?) };
    let pair = |number| (value(number, 16), value(number, 96));
    phase("write", keys, || Ok(open()?.extend((0..keys).map(pair))?))?;
    let map = phase("reopen", 1, open)?;
    phase("iterate", keys, || {
        let right =
            map.iter()?.filter(|it| it.as_ref().is_ok_and(|(key, value)| value.starts_with(key)));
        check(right.count() as u64 == keys && map.len()? as u64 == keys, "the pairs")
    })?;
    phase("read at random", SAMPLES, || {
        sample(keys, |it| check(map.get(&pair(it).0)? == Some(pair(it).1), "a key's value"))
    })?;
    phase("miss", SAMPLES, || {
        sample(keys, |it| check(!map.contains_key(&pair(keys + it).0)?, "a miss"))
    })
}

fn sample(below: u64, read: impl Fn(u64) -> Result) -> Result {
    (0..SAMPLES).try_for_each(|_| read(rand::random_range(0..below)))
}

fn phase<T>(name: &str, count: u64, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    let outcome = work()?;
    let (seconds, status) =
        (began.elapsed().as_secs_f64(), std::fs::read_to_string("/proc/self/status")?);
    let peak = status.lines().find_map(|it| it.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak_mib = peak.ok_or("the kernel gives no peak RSS")?.trim().parse::<f64>()? / 1024.0;
    println!(
        "{name:16}{seconds:8.2} s{:12.0}/s   peak RSS so far {peak_mib:.1} MiB",
        count as f64 / seconds
    );
    Ok(outcome)
}
