//! Measures the disk as a shard uses it, and through the same driver. A *commit* is `depth`
//! writes in flight together, and then one `fdatasync`.
//!
//! Small commits overwrite blocks that were written before, like the journal. Large ones go to
//! space that is freshly reserved, like a segment. Reads go to a file that has just been written,
//! past the kernel's cache.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rand::RngExt;

use super::report::{Pattern, Percentiles, Probe, ReadProbe, Report};
use super::scratch::Scratch;
use super::{Error, Progress, Test};
use crate::base::units::{KIB, MIB};
use crate::io::{
    Backend, Blocking, Completion, DirectBuffer, File, FileOp, Io, Notifier, Op, Open, ReadAt,
    Slice, Token, blocking_pool,
};
use crate::perf::generator::Micros;
use crate::perf::{self, check_interrupt, pin};

const BLOCK_SIZES: [usize; 3] = [4 * KIB, 64 * KIB, MIB];
const DEPTHS: [usize; 3] = [1, 4, 16];
/// From this size on, a shard commits to a segment and not to its journal.
const SEGMENT_COMMIT_BYTES: usize = 128 * KIB;
/// The largest commit, and the stretch that small commits go round in.
const NOISE_BYTES: usize = 16 * MIB;
const ALLOCATE_BYTES: u64 = 64 << 20;

/// As a shard loads a log beside appends and alone, and as it loads single blocks and pages.
const READS: [(Pattern, usize, usize); 4] = [
    (Pattern::Sequential, 128 * KIB, 1),
    (Pattern::Sequential, MIB, 4),
    (Pattern::Random, 4 * KIB, 1),
    (Pattern::Random, 16 * KIB, 16),
];
/// The space that the probes leave for the file system's own needs.
const SPARE_BYTES: u64 = 192 << 20;

/// Adds a probe of commits for each block size and depth, and then those of reads.
pub fn probe(
    test: &Test,
    scratch: &Scratch,
    backend: &Backend,
    report: &mut Report,
) -> Result<(), Error> {
    let cpu = &test.settings.cpus[..1];
    pin(cpu)?;
    let notifier = Notifier::new().map_err(perf::Error::system("set up a driver"))?;
    // The probes make no blocking calls, so nothing serves them.
    let mut io = backend.driver(1, cpu, &notifier, &blocking_pool::channel().0, None)?;
    // Some devices compress what they are given.
    let mut noise = DirectBuffer::padded(&vec![0; NOISE_BYTES]);
    rand::rng().fill(noise.contents_mut());

    for (block_bytes, depth) in BLOCK_SIZES.into_iter().flat_map(|b| DEPTHS.map(|d| (b, d))) {
        (test.progress)(Progress::Probing { block_bytes: block_bytes as u64, depth: depth as u32 });
        let measure = |file: &mut ProbeFile| file.measure(test, &noise, block_bytes, depth);
        report.disk.push(with_file(test, scratch, &mut *io, measure)?);
    }
    with_file(test, scratch, &mut *io, |file| {
        let file_bytes = file.fill(test, &noise)?;
        for (pattern, block_bytes, depth) in READS {
            let (block_bytes, depth) = (block_bytes as u64, depth as u32);
            (test.progress)(Progress::Probing { block_bytes, depth });
            report.disk_reads.push(file.read(test, file_bytes, pattern, block_bytes, depth)?);
        }
        Ok(())
    })
}

fn with_file<T>(
    test: &Test,
    scratch: &Scratch,
    io: &mut dyn Io,
    work: impl FnOnce(&mut ProbeFile) -> Result<T, Error>,
) -> Result<T, Error> {
    test.settle()?;
    let path = scratch.path().join("probe");
    let mut file = ProbeFile::create(io, path.clone())?;
    let outcome = work(&mut file);
    let closed = file.perform([FileOp::Close]);
    let outcome = outcome?;
    closed?;
    scratch.used_bytes();
    std::fs::remove_file(&path).map_err(Error::disk("remove", &path))?;
    Ok(outcome)
}

struct ProbeFile<'a> {
    io: &'a mut dyn Io,
    file: File,
    path: PathBuf,
    completions: Vec<Completion>,
}

impl<'a> ProbeFile<'a> {
    fn create(io: &'a mut dyn Io, path: PathBuf) -> Result<Self, Error> {
        let file = Blocking::new(io).path(&path, Open { create: true });
        let file = file.map_err(|error| Error::disk(error.verb, &path)(error.cause))?;
        Ok(Self { io, file, path, completions: Vec::new() })
    }

    /// Commits at least once, and then until the time is up or the space is full.
    fn measure(
        &mut self,
        test: &Test,
        noise: &DirectBuffer,
        block_bytes: usize,
        depth: usize,
    ) -> Result<Probe, Error> {
        let commit_bytes = block_bytes * depth;
        let overwrites = commit_bytes < SEGMENT_COMMIT_BYTES;
        if overwrites {
            self.perform([write(0, noise.whole())])?;
            self.perform([FileOp::Sync])?;
        }
        let (mut commit, mut sync) = (Micros::default(), Micros::default());
        let (mut written_bytes, mut reserved_bytes) = (0, 0);
        let started = Instant::now();
        let now_ns = || started.elapsed().as_nanos() as u64;
        while written_bytes == 0 || started.elapsed() < test.settings.trial / 2 {
            check_interrupt(test.interrupt)?;
            if !overwrites && written_bytes == reserved_bytes {
                reserved_bytes += ALLOCATE_BYTES;
                if reserved_bytes > test.space_bytes - SPARE_BYTES {
                    break;
                }
                // Reserving only saves time. If there is no space, the write says so.
                _ = self.perform([FileOp::Allocate { at: written_bytes, bytes: ALLOCATE_BYTES }]);
            }
            let from = (written_bytes % NOISE_BYTES as u64) as usize;
            let at = if overwrites { from as u64 } else { written_bytes };
            let begun_ns = now_ns();
            self.perform((0..commit_bytes).step_by(block_bytes).map(|skip| {
                write(at + skip as u64, noise.slice(from + skip..from + skip + block_bytes))
            }))?;
            let written_ns = now_ns();
            self.perform([FileOp::Sync])?;
            let synced_ns = now_ns();
            commit.record(begun_ns, synced_ns, 1);
            sync.record(written_ns, synced_ns, 1);
            written_bytes += commit_bytes as u64;
        }
        let bytes_per_s =
            written_bytes as f64 / started.elapsed().max(Duration::from_nanos(1)).as_secs_f64();
        Ok(Probe {
            block_bytes: block_bytes as u64,
            depth: depth as u32,
            commits: commit.0.len(),
            commits_per_s: bytes_per_s / commit_bytes as f64,
            bytes_per_s,
            commit: Percentiles::of(&commit.0),
            sync: Percentiles::of(&sync.0),
        })
    }

    /// Writes for the time of a trial, or until the space is full. Returns the file's size.
    fn fill(&mut self, test: &Test, noise: &DirectBuffer) -> Result<u64, Error> {
        let (started, mut bytes) = (Instant::now(), 0);
        let has_room = |bytes| bytes + NOISE_BYTES as u64 <= test.space_bytes - SPARE_BYTES;
        while bytes == 0 || started.elapsed() < test.settings.trial && has_room(bytes) {
            check_interrupt(test.interrupt)?;
            self.perform([write(bytes, noise.whole())])?;
            bytes += NOISE_BYTES as u64;
        }
        self.perform([FileOp::Sync]).map(|()| bytes)
    }

    /// Keeps `depth` reads in flight until the time is up, and waits for the last of them.
    fn read(
        &mut self,
        test: &Test,
        file_bytes: u64,
        pattern: Pattern,
        block_bytes: u64,
        depth: u32,
    ) -> Result<ReadProbe, Error> {
        let blocks = file_bytes / block_bytes;
        let mut places = (0..).map(|number| match pattern {
            Pattern::Sequential => number % blocks * block_bytes,
            Pattern::Random => rand::random_range(0..blocks) * block_bytes,
        });
        let read = |slot| (slot, ReadAt::new(0, block_bytes as usize));
        let mut idle = Vec::from_iter((0..depth as usize).map(read));
        let (started, mut latency, mut outcome) = (Instant::now(), Micros::default(), Ok(()));
        let (mut begun, mut in_flight) = (vec![started; idle.len()], 0);
        loop {
            let has_time = latency.0.is_empty() || started.elapsed() < test.settings.trial / 2;
            outcome = outcome.and_then(|()| Ok(check_interrupt(test.interrupt)?));
            if has_time && outcome.is_ok() {
                for ((slot, mut read), at) in idle.drain(..).zip(&mut places) {
                    read.into[0].truncate(0);
                    (read.at, begun[slot]) = (at, Instant::now());
                    self.io.submit(Token::Routine(slot), Op::File(self.file, FileOp::Read(read)));
                    in_flight += 1;
                }
            }
            if in_flight == 0 {
                break;
            }
            self.io.wait(None, &mut self.completions);
            for completion in self.completions.drain(..) {
                let (Token::Routine(slot), (FileOp::Read(read), result)) =
                    (completion.token, completion.into_file_op())
                else {
                    unreachable!("only reads are in flight");
                };
                latency.record_one(begun[slot].elapsed());
                outcome = outcome.and(result.map_err(Error::disk("read", &self.path)));
                idle.push((slot, read));
                in_flight -= 1;
            }
        }
        let reads_per_s = latency.0.len() as f64 / started.elapsed().as_secs_f64();
        outcome.map(|()| ReadProbe {
            pattern,
            block_bytes,
            depth,
            reads: latency.0.len(),
            reads_per_s,
            bytes_per_s: reads_per_s * block_bytes as f64,
            latency: Percentiles::of(&latency.0),
        })
    }

    /// Starts `ops` together, and waits for them all.
    fn perform(&mut self, ops: impl IntoIterator<Item = FileOp>) -> Result<(), Error> {
        let mut count = 0;
        for op in ops {
            self.io.submit(Token::Script, Op::File(self.file, op));
            count += 1;
        }
        while self.completions.len() < count {
            self.io.wait(None, &mut self.completions);
        }
        let mut done = self.completions.drain(..).map(Completion::into_file_op);
        done.try_for_each(|(op, result)| result.map_err(Error::disk(op.verb(), &self.path)))
    }
}

fn write(at: u64, bytes: Slice) -> FileOp {
    FileOp::Write { at, from: vec![bytes] }
}
