//! The LZ4 frame, read one block at a time.
//!
//! `lz4_flex` has a frame reader, but it allocates for each frame and takes a missing end mark for
//! the end. Consumers do not, so a batch that it passed could stop them for good. Like Kafka, this
//! reader takes one frame of independent blocks. Its block decoder is the one in safe Rust, since the
//! bytes are a client's.

use bytes::Buf;
use twox_hash::XxHash32;

const MAGIC: u32 = 0x184d_2204;
/// Version 1, independent blocks, no dictionary.
const REQUIRED_FLAGS: u8 = 0b0110_0000;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
/// Set in a block's length when the block is not compressed.
const STORED: u32 = 1 << 31;

/// The unread part of a frame. Every method returns `None` if the frame is damaged.
pub(super) struct Frame<'a> {
    rest: &'a [u8],
    max_block_bytes: usize,
    block_checksums: bool,
    content_hash: Option<XxHash32>,
    /// What is left of the size that the frame declares, if it declares one.
    expected_bytes: Option<u64>,
}

impl<'a> Frame<'a> {
    pub fn open(mut rest: &'a [u8]) -> Option<Self> {
        require(rest.try_get_u32_le().ok()? == MAGIC)?;
        let descriptor = rest;
        let [flags, block_size] = rest.try_get_u16().ok()?.to_be_bytes();
        require(flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS)?;
        require(matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70))?;
        let expected_bytes =
            if flags & CONTENT_SIZE != 0 { Some(rest.try_get_u64_le().ok()?) } else { None };
        let descriptor = &descriptor[..descriptor.len() - rest.len()];
        require(rest.try_get_u8().ok()? == (XxHash32::oneshot(0, descriptor) >> 8) as u8)?;
        Some(Self {
            rest,
            max_block_bytes: 1 << (8 + 2 * (block_size >> 4)),
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
            expected_bytes: expected_bytes.filter(|&bytes| bytes != 0),
        })
    }

    /// Puts the next block at the start of `buffer`, and returns its size, or `Some(None)` at the end.
    pub fn next_block(
        &mut self,
        buffer: &mut Vec<u8>,
        limit_bytes: usize,
    ) -> Option<Option<usize>> {
        let length = self.rest.try_get_u32_le().ok()?;
        if length == 0 {
            return self.close().map(|()| None);
        }
        let block = self.rest.split_off(..(length & !STORED) as usize)?;
        require(block.len() <= self.max_block_bytes)?;
        if self.block_checksums {
            require(self.rest.try_get_u32_le().ok()? == XxHash32::oneshot(0, block))?;
        }
        let expand = |buffer: &mut [u8]| {
            if length & STORED == 0 {
                return lz4_flex::block::decompress_into(block, buffer).ok();
            }
            buffer.get_mut(..block.len())?.copy_from_slice(block);
            Some(block.len())
        };
        // Some clients always declare 4 MiB blocks, so grow only for a block that needs it.
        let size_bytes = match expand(buffer) {
            None if buffer.len() < self.max_block_bytes.min(limit_bytes) => {
                *buffer = vec![0; self.max_block_bytes.min(limit_bytes)];
                expand(buffer)?
            }
            outcome => outcome?,
        };
        require(size_bytes <= self.max_block_bytes)?;
        if let Some(hash) = &mut self.content_hash {
            std::hash::Hasher::write(hash, &buffer[..size_bytes]);
        }
        if let Some(expected) = &mut self.expected_bytes {
            *expected = expected.checked_sub(size_bytes as u64)?;
        }
        Some(Some(size_bytes))
    }

    fn close(&mut self) -> Option<()> {
        if let Some(hash) = &self.content_hash {
            require(self.rest.try_get_u32_le().ok()? == hash.finish_32())?;
        }
        require(self.rest.is_empty() && self.expected_bytes.unwrap_or(0) == 0)
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
