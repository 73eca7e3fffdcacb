//! The kinds of query, and what each has found so far.

use super::bytes::Bytes;
use super::read::Read;
use super::seek::Search;
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::Offset;
use crate::cache::{Cache, PageId, PageRequest};
use crate::io::Slice;
use crate::partition::LogError;
use crate::replica::{Answer, Backlog, BlockRead, Placement};
use crate::storage::{Interrupt, View};

/// A question, with as much of its answer as is known. The large ones are boxed, since a fetch may probe
/// thousands of partitions at once.
pub enum QueryState {
    Probe(Offset, Backlog),
    Place(Placement),
    Read(Box<Read>),
    Search(Box<Search>, Option<(Offset, i64)>),
    Block(BlockRead, Option<Slice>),
    Bytes(Box<Bytes>),
}

impl QueryState {
    pub fn reset_cursor(&mut self) {
        match self {
            Self::Probe(..) | Self::Place(_) | Self::Block(..) | Self::Bytes(_) => {}
            Self::Read(read) => read.reset_cursor(),
            Self::Search(search, _) => search.reset_cursor(),
        }
    }

    pub fn answer(
        self,
        outcome: Result<(), LogError>,
        cache: &mut Cache,
    ) -> Result<Answer, LogError> {
        match self {
            Self::Probe(_, backlog) => outcome.map(|()| Answer::Backlog(backlog)),
            Self::Place(placement) => outcome.map(|()| Answer::Placement(placement)),
            Self::Search(_, found) => outcome.map(|()| Answer::Found(found)),
            Self::Block(_, block) => {
                outcome.map(|()| Answer::Block(block.expect("it has been read")))
            }
            Self::Bytes(bytes) => outcome.map(|()| bytes.finish()),
            // What was read before a fault is good, and the next fetch meets the fault first.
            Self::Read(read) => match read.finish(cache) {
                records if records.bytes > 0 => Ok(Answer::Records(records)),
                records => outcome.map(|()| Answer::Records(records)),
            },
        }
    }
}

pub fn read_block(view: &mut View, read: BlockRead) -> Result<Slice, Interrupt> {
    let [at, end, file_bytes] =
        [read.number, read.number + 1, read.file_blocks].map(|it| it * BLOCK_BYTES as u64);
    let page = PageId::holding(view.id.file(read.file), at);
    let found =
        view.cache.read(page.file, at, BLOCK_BYTES).filter(|(block, _)| block.len() == BLOCK_BYTES);
    // A key's items may go on in the next block, which is not worth a second request.
    let mut want = PageRequest::new(page, end, file_bytes);
    want.followers = (end < file_bytes && PageId::holding(page.file, end) != page).into();
    let (block, _) = found.ok_or(Interrupt::Missing(want))?;
    if !read.is_shared {
        view.cache.demote(page);
    }
    Ok(block)
}
