//! Where the blocks of index files come from. The code that reads a file does not know where the file lies.

use super::catalog::IndexFile;
use super::client::ShardClient;
use crate::base::ids::{LogAddress, ShardId};
use crate::base::limits::BLOCK_BYTES;
use crate::format::envelope::HEADER_BYTES;
use crate::io::Slice;
use crate::job::Files;
use crate::partition::LogError;
use crate::replica::{BlockRead, Request};
use crate::storage::Failure;

pub trait Storage {
    /// A whole block, or less if the file ends early.
    async fn block(&mut self, file: &IndexFile, number: u64) -> Result<Slice, Failure>;

    /// The checked body of a block.
    async fn body(&mut self, file: &IndexFile, number: u64) -> Result<Slice, Failure> {
        let block = self.block(file, number).await?;
        let body = file.identity().open_block(number, &block).map_err(|_| damage(file, number))?;
        Ok(block.slice(HEADER_BYTES..HEADER_BYTES + body.len()))
    }
}

pub fn damage(file: &IndexFile, block: u64) -> Failure {
    Failure::Damaged { file: file.id(), at: block * BLOCK_BYTES as u64 }
}

/// For queries: through the page cache of the shard that has the log.
pub struct Cached<'a> {
    client: &'a ShardClient,
    pub shard: ShardId,
    /// How many blocks it has fetched.
    pub blocks: u64,
}

impl<'a> Cached<'a> {
    pub fn new(client: &'a ShardClient) -> Self {
        Self { client, shard: ShardId(0), blocks: 0 }
    }
}

impl Storage for Cached<'_> {
    async fn block(&mut self, file: &IndexFile, number: u64) -> Result<Slice, Failure> {
        self.blocks += 1;
        if self.blocks.is_multiple_of(32) {
            self.client.pause().await;
        }
        let read = BlockRead {
            file: file.source(number),
            number,
            file_blocks: file.source_blocks(number),
            is_shared: number < file.header.items_at(),
        };
        let route = LogAddress { shard: self.shard, log: file.log }.route(0);
        self.client.ask_log(route, Request::block(read)).await.map_err(|error| match error {
            LogError::Lost => damage(file, number),
            error => error.into(),
        })
    }
}

/// For compaction: straight from the files, many blocks at a time, and past every cache.
pub struct Streamed<'a> {
    files: &'a Files,
    /// The blocks that were read last, and the number of the first.
    window: Option<(u64, Slice)>,
}

impl<'a> Streamed<'a> {
    pub const WINDOW_BYTES: usize = 32 * BLOCK_BYTES;

    /// It reads the items of one file only.
    pub fn new(files: &'a Files) -> Self {
        Self { files, window: None }
    }
}

impl Storage for Streamed<'_> {
    async fn block(&mut self, file: &IndexFile, number: u64) -> Result<Slice, Failure> {
        let place = |(first, _): &(u64, Slice)| {
            number.checked_sub(*first).map(|it| it as usize * BLOCK_BYTES)
        };
        if self.window.as_ref().and_then(place).is_none_or(|at| at >= Self::WINDOW_BYTES) {
            self.window = None;
            let bytes =
                Self::WINDOW_BYTES.min((file.header.file_blocks() - number) as usize * BLOCK_BYTES);
            self.window = match self
                .files
                .read(file.source(number), number * BLOCK_BYTES as u64, bytes)
                .await
            {
                Err(Failure::Disk(error)) if error.is_not_found() => {
                    return Err(damage(file, number));
                }
                read => Some((number, read?.whole())),
            };
        }
        let window @ (_, blocks) = self.window.as_ref().expect("it has been read");
        let at = place(window).expect("it is in the window").min(blocks.len());
        Ok(blocks.slice(at..blocks.len().min(at + BLOCK_BYTES)))
    }
}
