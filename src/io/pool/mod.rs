//! A driver's threads for the disk: for epoll, which cannot wait for a file, and for buffered I/O.
//!
//! Each kind of operation has a *lane*, with its own queue and its own threads, so no number of cold
//! reads or opens keeps a commit waiting for a thread. The driver keeps the queues, and hands a thread
//! one operation at a time through a channel of its own, so it never waits for a lock.
//!
//! A lane starts with one thread, and grows to its bound as it finds them all busy. The threads have
//! the driver's CPUs and priority. Dropping the pool waits for all that it was given.
//!
//! The threads are named `disk-shard-N`. Under a limit on threads, the pool works with as many as
//! it gets.

mod calls;

use std::collections::VecDeque;
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::{io, panic};

use rtrb::{Consumer, Producer, RingBuffer};

use super::arguments::Arguments;
use super::call::{DiskCall, DiskOp};
use super::{Caching, Completion, File};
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
    config: ThreadConfig,
}

/// What every thread is made with.
#[derive(Clone)]
struct ThreadConfig {
    name: String,
    cpus: Vec<usize>,
    caching: Caching,
    waker: Waker,
}

struct Lane {
    queue: VecDeque<DiskCall>,
    workers: Vec<Worker>,
    max_threads: usize,
    /// Whether a file has only one operation of this lane under way at a time.
    is_serial_per_file: bool,
}

struct Worker {
    jobs: Producer<DiskCall>,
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
            queue: VecDeque::new(),
            workers: Vec::new(),
            max_threads: MAX_THREADS[lane],
            is_serial_per_file: lane == COMMITS && caching == Caching::Buffered,
        });
        let mut pool =
            Self { lanes, config: ThreadConfig { name, cpus: cpus.into(), caching, waker } };
        for lane in &mut pool.lanes {
            lane.workers.push(Worker::spawn(pool.config.clone())?);
        }
        Ok(pool)
    }

    pub fn queue(&mut self, call: DiskCall) {
        let lane = match call.op {
            DiskOp::Write { .. } | DiskOp::Sync(_) | DiskOp::Allocate { .. } => COMMITS,
            DiskOp::Read(..) => READS,
            DiskOp::Open { .. } | DiskOp::Close(_) => OPENS,
        };
        self.lanes[lane].queue.push_back(call);
    }

    /// Gives the threads as much of what is queued as they can take.
    pub fn start(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.start(&self.config));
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
        // A close that is still queued would leave its file open in a process that goes on.
        for call in self.lanes.iter_mut().flat_map(|lane| lane.queue.drain(..)) {
            calls::perform(call, self.config.caching, &mut Arguments::default());
        }
    }
}

impl Lane {
    fn start(&mut self, config: &ThreadConfig) {
        while let Some(place) = self.queue.iter().position(|call| self.may_start(call))
            && let Some(idle) = self.find_idle(config)
        {
            let call = self.queue.remove(place).expect("it was found there");
            let worker = &mut self.workers[idle];
            (worker.is_busy, worker.file) = (true, file_of(&call));
            assert!(worker.jobs.push(call).is_ok(), "an idle thread has no job");
            worker.thread.thread().unpark();
        }
    }

    fn may_start(&self, call: &DiskCall) -> bool {
        !self.is_serial_per_file || self.workers.iter().all(|worker| worker.file != file_of(call))
    }

    /// The first, so that a light load keeps to a few warm threads.
    fn find_idle(&mut self, config: &ThreadConfig) -> Option<usize> {
        let (idle, count) = (self.workers.iter().position(|it| !it.is_busy), self.workers.len());
        if idle.is_some() || count == self.max_threads {
            return idle;
        }
        match Worker::spawn(config.clone()) {
            Ok(worker) => self.workers.push(worker),
            // The system allows no more, and fewer are only slower.
            Err(_) => self.max_threads = count,
        }
        (count < self.workers.len()).then_some(count)
    }
}

fn file_of(call: &DiskCall) -> Option<File> {
    match call.op {
        DiskOp::Open { .. } => None,
        DiskOp::Read(file, _)
        | DiskOp::Write { file, .. }
        | DiskOp::Sync(file)
        | DiskOp::Allocate { file, .. }
        | DiskOp::Close(file) => Some(file),
    }
}

impl Worker {
    fn spawn(config: ThreadConfig) -> io::Result<Self> {
        let ((jobs, inbox), (outbox, done)) = (RingBuffer::new(1), RingBuffer::new(1));
        let builder = thread::Builder::new().name(config.name.clone()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || {
            // The driver would wait for ever.
            panic::catch_unwind(panic::AssertUnwindSafe(|| work(&config, inbox, outbox)))
                .unwrap_or_else(|_| std::process::abort())
        })?;
        Ok(Self { jobs, done, thread, is_busy: false, file: None })
    }
}

fn work(config: &ThreadConfig, mut jobs: Consumer<DiskCall>, mut done: Producer<Completion>) {
    // If the cpuset has lost these CPUs, the kernel has moved the driver too.
    _ = cpus::pin_thread(&config.cpus);
    let mut arguments = Arguments::default();
    loop {
        // Asked first, so that the last job is not missed.
        let is_stopping = jobs.is_abandoned();
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
        match jobs.pop() {
            Ok(call) => {
                let completion = calls::perform(call, config.caching, &mut arguments);
                assert!(done.push(completion).is_ok(), "the last was collected before this job");
                config.waker.wake_by_ref();
            }
            Err(_) if is_stopping => return,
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
    use crate::io::call::Call;
    use crate::io::{DirectBuffer, FileOp, Op, ReadAt, Token};

    fn call(file: &fs::File, op: FileOp) -> DiskCall {
        match Call::new(Token::Nobody, Op::File(File(file.as_raw_fd()), op)) {
            Call::Disk(call) => call,
            _ => panic!("the pool cannot perform this operation"),
        }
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
            pool.queue(call(&file, FileOp::Read(ReadAt::new(0, BLOCK_BYTES))));
        }
        pool.queue(call(&file, write(0)));
        pool.queue(call(&file, FileOp::Sync));
        pool.start();
        assert_eq!(busy(&pool), [2, MAX_THREADS[READS], 0]);
    }

    #[test]
    fn buffered_writes_take_turns_by_file_and_a_drop_waits_for_them_all() {
        let mut files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut pool =
            Pool::new(&cpus::allowed(), Caching::Buffered, Waker::noop().clone()).unwrap();
        for file in &files {
            (0..5).for_each(|block| pool.queue(call(file, write(block))));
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
