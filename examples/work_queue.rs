//! A work queue in which every job is done exactly once, however often the process is killed.
//!
//! ```sh
//! cargo run --example work_queue -- DIRECTORY [WORD]...
//! ```
//!
//! It queues the words, has four workers count them, and prints the counts of all runs so far.

use std::thread;
use std::time::Duration;

use keelmq::store::{Error, List, Map, Result, Store};

const WORKERS: usize = 4;
/// A worker stops once the queue has been empty for this long.
const PATIENCE: Duration = Duration::from_millis(200);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let store = Store::open(arguments.next().ok_or("usage: work_queue DIRECTORY [WORD]...")?)?;
    let (jobs, counts) = (store.list::<String>("jobs")?, store.map::<String, u64>("counts")?);

    thread::scope(|scope| {
        let workers = [(); WORKERS].map(|()| scope.spawn(|| work(&store, &jobs, &counts)));
        jobs.extend(arguments)?;
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })?;

    for pair in counts.iter()? {
        let (word, count) = pair?;
        println!("{count} {word}");
    }
    Ok(store.close()?)
}

fn work(store: &Store, jobs: &List<String>, counts: &Map<String, u64>) -> Result<()> {
    loop {
        // The pop and the count are committed together. Otherwise the job goes back in the queue.
        let txn = store.begin()?;
        let Some(word) = jobs.enlist(&txn).pop_front_timeout(PATIENCE)? else { return Ok(()) };
        let counts = counts.enlist(&txn);
        match counts.insert(&word, &(counts.get(&word)?.unwrap_or(0) + 1)) {
            Ok(_) => txn.commit()?,
            // Another worker is counting the same word.
            Err(Error::Conflict) => txn.abort(),
            Err(error) => return Err(error),
        }
    }
}
