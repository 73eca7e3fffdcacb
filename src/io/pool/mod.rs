//! A driver's threads for the disk: for epoll, which cannot wait for a file, and for buffered I/O.
//!
//! Each kind of operation has a *lane*, with its own line and its own threads, so no number of cold
//! reads or opens keeps a commit waiting for a thread. The driver keeps the lines, and hands a thread
//! one operation at a time through a queue of its own, so it never waits for a lock.
//!
//! A lane starts with one thread, and grows to its bound as it finds them all busy. The threads have
//! the driver's CPUs and priority. Dropping the pool waits for all that it was given.

mod calls;

use std::collections::VecDeque;
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::{io, panic};

use rtrb::{Consumer, Producer, RingBuffer};

use super::flight::{Arguments, Flight};
use super::{Caching, Completion, File, FileOp, Op};
use crate::base::cpus;
use crate::base::units::KIB;

/// The lanes, and the most threads of each.
const COMMITS: usize = 0;
const READS: usize = 1;
const OPENS: usize = 2;
const MAX_THREADS: [usize; 3] = [16, 8, 4];
const STACK_BYTES: usize = 128 * KIB;

pub struct Pool {
    lanes: [Lane; 3],
    recipe: Recipe,
}

/// What every thread is made with.
#[derive(Clone)]
struct Recipe {
    name: String,
    cpus: Vec<usize>,
    caching: Caching,
    waker: Waker,
}

struct Lane {
    line: VecDeque<Flight>,
    workers: Vec<Worker>,
    max_threads: usize,
    /// Whether a file has only one operation of this lane under way at a time.
    takes_turns: bool,
}

struct Worker {
    jobs: Producer<Flight>,
    done: Consumer<Completion>,
    thread: JoinHandle<()>,
    is_busy: bool,
    /// What it is busy with, unless that is an open.
    file: Option<File>,
}

impl Pool {
    /// `waker` is woken whenever there is something to collect.
    pub fn new(cpus: &[usize], caching: Caching, waker: Waker) -> io::Result<Self> {
        let name = format!("disk-{}", thread::current().name().unwrap_or("driver"));
        let lanes = [COMMITS, READS, OPENS].map(|lane| Lane {
            line: VecDeque::new(),
            workers: Vec::new(),
            max_threads: MAX_THREADS[lane],
            takes_turns: lane == COMMITS && caching == Caching::Buffered,
        });
        let mut pool = Self { lanes, recipe: Recipe { name, cpus: cpus.into(), caching, waker } };
        for lane in &mut pool.lanes {
            lane.workers.push(Worker::spawn(pool.recipe.clone())?);
        }
        Ok(pool)
    }

    pub fn queue(&mut self, flight: Flight) {
        let lane = match flight.op {
            Op::File(_, FileOp::Write { .. } | FileOp::Sync | FileOp::Allocate { .. }) => COMMITS,
            Op::File(_, FileOp::Read { .. }) => READS,
            _ => OPENS,
        };
        self.lanes[lane].line.push_back(flight);
    }

    /// Gives the threads as much of what is queued as they can take.
    pub fn start(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.start(&self.recipe));
    }

    pub fn collect(&mut self, completions: &mut Vec<Completion>) {
        for worker in self.lanes.iter_mut().flat_map(|lane| &mut lane.workers) {
            if let Ok(completion) = worker.done.pop() {
                (worker.is_busy, worker.file) = (false, None);
                completions.push(completion);
            }
        }
        self.start();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for Worker { jobs, thread, .. } in self.lanes.iter_mut().flat_map(|it| it.workers.drain(..))
        {
            drop(jobs);
            thread.thread().unpark();
            _ = thread.join();
        }
        // A close that is still in line would leave its file open in a process that goes on.
        for flight in self.lanes.iter_mut().flat_map(|lane| lane.line.drain(..)) {
            calls::perform(flight, self.recipe.caching, &mut Arguments::default());
        }
    }
}

impl Lane {
    fn start(&mut self, recipe: &Recipe) {
        while let Some(place) = self.line.iter().position(|flight| self.may_start(flight))
            && let Some(idle) = self.find_idle(recipe)
        {
            let flight = self.line.remove(place).expect("it was found there");
            let worker = &mut self.workers[idle];
            (worker.is_busy, worker.file) = (true, file_of(&flight));
            assert!(worker.jobs.push(flight).is_ok(), "an idle thread has no job");
            worker.thread.thread().unpark();
        }
    }

    fn may_start(&self, flight: &Flight) -> bool {
        !self.takes_turns || self.workers.iter().all(|worker| worker.file != file_of(flight))
    }

    /// The first, so that a light load keeps to a few warm threads.
    fn find_idle(&mut self, recipe: &Recipe) -> Option<usize> {
        let (idle, count) = (self.workers.iter().position(|it| !it.is_busy), self.workers.len());
        if idle.is_some() || count == self.max_threads {
            return idle;
        }
        match Worker::spawn(recipe.clone()) {
            Ok(worker) => self.workers.push(worker),
            // The system allows no more, and fewer are only slower.
            Err(_) => self.max_threads = count,
        }
        (count < self.workers.len()).then_some(count)
    }
}

fn file_of(flight: &Flight) -> Option<File> {
    if let Op::File(file, _) = flight.op { Some(file) } else { None }
}

impl Worker {
    fn spawn(recipe: Recipe) -> io::Result<Self> {
        let ((jobs, inbox), (outbox, done)) = (RingBuffer::new(1), RingBuffer::new(1));
        let builder = thread::Builder::new().name(recipe.name.clone()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || {
            // The driver would wait for ever.
            panic::catch_unwind(panic::AssertUnwindSafe(|| work(&recipe, inbox, outbox)))
                .unwrap_or_else(|_| std::process::abort())
        })?;
        Ok(Self { jobs, done, thread, is_busy: false, file: None })
    }
}

fn work(recipe: &Recipe, mut jobs: Consumer<Flight>, mut done: Producer<Completion>) {
    // If the cpuset has lost these CPUs, the kernel has moved the driver too.
    _ = cpus::pin_thread(&recipe.cpus);
    let mut arguments = Arguments::default();
    loop {
        // Asked first, so that the last job is not missed.
        let is_dismissed = jobs.is_abandoned();
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        match jobs.pop() {
            Ok(flight) => {
                let completion = calls::perform(flight, recipe.caching, &mut arguments);
                assert!(done.push(completion).is_ok(), "the last was collected before this job");
                recipe.waker.wake_by_ref();
            }
            Err(_) if is_dismissed => return,
            Err(_) => thread::park(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Read;
    use std::os::fd::AsRawFd;

    use super::*;
    use crate::base::limits::BLOCK_BYTES;
    use crate::io::{DirectBuffer, Token};

    fn flight(file: &fs::File, op: FileOp) -> Flight {
        Flight::new(Token::Nobody, Op::File(File(file.as_raw_fd()), op))
    }

    fn write(block: usize) -> FileOp {
        let from = vec![DirectBuffer::padded(&[block as u8; BLOCK_BYTES]).whole()];
        FileOp::Write { at: (block * BLOCK_BYTES) as u64, from }
    }

    fn busy(pool: &Pool) -> [usize; 3] {
        pool.lanes.each_ref().map(|lane| lane.workers.iter().filter(|it| it.is_busy).count())
    }

    #[test]
    fn a_commit_gets_a_thread_however_many_reads_are_waiting() {
        let file = tempfile::tempfile().unwrap();
        let mut pool = Pool::new(&cpus::allowed(), Caching::Direct, Waker::noop().clone()).unwrap();
        for _ in 0..100 {
            let into = vec![DirectBuffer::new(BLOCK_BYTES)];
            pool.queue(flight(&file, FileOp::Read { at: 0, bytes: BLOCK_BYTES, into }));
        }
        pool.queue(flight(&file, write(0)));
        pool.queue(flight(&file, FileOp::Sync));
        pool.start();
        assert_eq!(busy(&pool), [2, MAX_THREADS[READS], 0]);
    }

    #[test]
    fn buffered_writes_take_turns_by_file_and_a_drop_waits_for_them_all() {
        let mut files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut pool =
            Pool::new(&cpus::allowed(), Caching::Buffered, Waker::noop().clone()).unwrap();
        for file in &files {
            (0..5).for_each(|block| pool.queue(flight(file, write(block))));
        }
        pool.start();
        assert_eq!(busy(&pool), [2, 0, 0]);
        drop(pool);
        for file in &mut files {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).unwrap();
            assert!(bytes == [0, 1, 2, 3, 4].map(|byte| [byte; BLOCK_BYTES]).concat());
        }
    }
}
