//! An external merge sort of rows of `N` numbers, in a fixed amount of memory. Rows that fit in it
//! never reach the disk. Others go to a scratch file in sorted *runs*, which are then merged.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::mem::take;
use std::ops::Range;

use crate::base::ids::LogFile;
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::KIB;
use crate::format::scratch::Chunk;
use crate::io::DirectBuffer;
use crate::job::Files;
use crate::storage::Failure;

#[derive(Clone, Copy)]
struct Scratch<'a> {
    files: &'a Files,
    number: u32,
    chunk_bytes: usize,
}

impl Scratch<'_> {
    fn file(self) -> LogFile {
        LogFile::Scratch(self.number)
    }

    fn chunk(self, number: u64) -> Chunk {
        Chunk { log: self.files.log, file: self.number, at: number * self.chunk_bytes as u64 }
    }

    async fn write(self, number: u64, numbers: &[u64]) -> Result<(), Failure> {
        if number == 0 {
            self.files.create(self.file()).await?;
        }
        let chunk = self.chunk(number);
        let mut buffer = DirectBuffer::padded(&chunk.encode(numbers));
        self.files.write(self.file(), chunk.at, &mut buffer).await
    }

    async fn read(self, number: u64) -> Result<Vec<u64>, Failure> {
        let chunk @ Chunk { at, log, .. } = self.chunk(number);
        chunk
            .decode(&self.files.read(self.file(), at, self.chunk_bytes).await?)
            .map_err(|_| Failure::Damaged { file: log.file(self.file()), at })
    }
}

pub struct Sorter<'a, const N: usize> {
    scratch: Scratch<'a>,
    memory_bytes: usize,
    rows: Vec<[u64; N]>,
    /// Each as the numbers of its chunks. The last one ends the file.
    runs: VecDeque<Range<u64>>,
}

impl<'a, const N: usize> Sorter<'a, N> {
    /// `number` is that of its scratch file.
    pub fn new(files: &'a Files, number: u32, memory_bytes: usize) -> Self {
        let chunk_bytes = (memory_bytes / 32).next_multiple_of(BLOCK_BYTES).min(128 * KIB);
        Self {
            scratch: Scratch { files, number, chunk_bytes },
            memory_bytes,
            rows: Vec::with_capacity(memory_bytes / size_of::<[u64; N]>()),
            runs: VecDeque::new(),
        }
    }

    /// Returns how many rows may be pushed, which is at least one.
    pub async fn make_room(&mut self) -> Result<usize, Failure> {
        if self.rows.len() == self.rows.capacity() {
            Box::pin(self.spill()).await?;
        }
        Ok(self.rows.capacity() - self.rows.len())
    }

    pub fn push(&mut self, row: [u64; N]) {
        assert!(self.rows.len() < self.rows.capacity(), "room has been made");
        self.rows.push(row);
    }

    pub async fn finish(mut self) -> Result<Sorted<'a, N>, Failure> {
        if self.runs.is_empty() {
            self.rows.sort_unstable();
            let run = Run { numbers: self.rows.into_flattened(), taken: 0, chunks: 0..0 };
            return Sorted::new(self.scratch, vec![run]).await;
        }
        self.spill().await?;
        self.rows = Vec::new();
        let fan_in = (self.memory_bytes / self.scratch.chunk_bytes).max(2);
        loop {
            let start = self.end();
            let runs = self.runs.drain(..fan_in.min(self.runs.len()));
            let runs = runs.map(|chunks| Run { numbers: Vec::new(), taken: 0, chunks }).collect();
            let mut sorted = Sorted::new(self.scratch, runs).await?;
            if self.runs.is_empty() {
                return Ok(sorted);
            }
            let (mut end, mut rows) = (start, Vec::new());
            while let Some(row) = sorted.next().await? {
                rows.push(row);
                if rows.len() == self.rows_per_chunk() || sorted.peek().is_none() {
                    self.scratch.write(end, take(&mut rows).as_flattened()).await?;
                    end += 1;
                }
            }
            self.runs.push_back(start..end);
        }
    }

    async fn spill(&mut self) -> Result<(), Failure> {
        self.rows.sort_unstable();
        let mut run = self.end()..self.end();
        for rows in self.rows.chunks(self.rows_per_chunk()) {
            self.scratch.write(run.end, rows.as_flattened()).await?;
            run.end += 1;
        }
        self.runs.push_back(run);
        self.rows.clear();
        Ok(())
    }

    fn end(&self) -> u64 {
        self.runs.back().map_or(0, |run| run.end)
    }

    fn rows_per_chunk(&self) -> usize {
        Chunk::numbers_in(self.scratch.chunk_bytes) / N
    }
}

/// The part of a run that is in memory, and the chunks after it.
struct Run {
    numbers: Vec<u64>,
    taken: usize,
    chunks: Range<u64>,
}

pub struct Sorted<'a, const N: usize> {
    scratch: Scratch<'a>,
    runs: Vec<Run>,
    /// The least row of each run that has any left.
    heads: BinaryHeap<Reverse<([u64; N], usize)>>,
}

impl<'a, const N: usize> Sorted<'a, N> {
    async fn new(scratch: Scratch<'a>, runs: Vec<Run>) -> Result<Self, Failure> {
        let mut sorted = Self { scratch, runs, heads: BinaryHeap::new() };
        for run in 0..sorted.runs.len() {
            sorted.advance(run).await?;
        }
        Ok(sorted)
    }

    pub fn peek(&self) -> Option<[u64; N]> {
        self.heads.peek().map(|Reverse((row, _))| *row)
    }

    pub async fn next(&mut self) -> Result<Option<[u64; N]>, Failure> {
        let Some(Reverse((row, run))) = self.heads.pop() else { return Ok(None) };
        self.advance(run).await?;
        Ok(Some(row))
    }

    async fn advance(&mut self, number: usize) -> Result<(), Failure> {
        let run = &mut self.runs[number];
        if run.taken == run.numbers.len()
            && let Some(chunk) = run.chunks.next()
        {
            (run.numbers, run.taken) = (Box::pin(self.scratch.read(chunk)).await?, 0);
        }
        if let Some(&row) = run.numbers[run.taken..].first_chunk() {
            self.heads.push(Reverse((row, number)));
            run.taken += N;
        }
        Ok(())
    }
}
