//! Measures the disk as a shard uses it, and through the same driver. A *commit* is `depth`
//! writes in flight together, and then one `fdatasync`.
//!
//! Small commits overwrite blocks that were written before, like the journal. Large ones go to
//! space that is freshly reserved, like a segment.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rand::RngExt;

use super::report::{Percentiles, Probe};
use super::{Error, Progress, Test};
use crate::base::units::{KIB, MIB};
use crate::io::{
    Backend, Blocking, Completion, DirectBuffer, File, FileOp, Io, Notifier, Op, Open, Slice,
    Token, blocking_pool,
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

/// Appends a probe for each block size and depth.
pub fn probe(test: &Test, backend: &Backend, probes: &mut Vec<Probe>) -> Result<(), Error> {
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
        test.settle()?;
        let path = test.scratch.path().join("probe");
        let mut file = ProbeFile::create(&mut *io, path.clone())?;
        let outcome = file.measure(test, &noise, block_bytes, depth);
        let closed = file.perform([FileOp::Close]);
        probes.push(outcome?);
        closed?;
        test.scratch.used_bytes();
        std::fs::remove_file(&path).map_err(Error::disk("remove", &path))?;
    }
    Ok(())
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
                if reserved_bytes > test.scratch.room_bytes(1) {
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
