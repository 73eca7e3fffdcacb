//! A compressed body as a stream of pieces, in bounded memory and time.
//!
//! No size that the data claims is believed beyond the [`Limits`]. A stream that ends without an
//! error has had every byte of its input checked, trailers included.

use std::io::Read;

use bytes::Buf;
use flate2::bufread::MultiGzDecoder;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, DCtx, DParameter, InBuffer, OutBuffer, ResetDirective};

use super::codec::XERIAL_HEADER;
use super::record::{Input, Passing, Role};
use super::{BatchError, Codec, lz4};

/// What gzip and zstd yield at a time: little enough to stay in the CPU's cache, and for one slice of work.
const PIECE_BYTES: usize = 32 << 10;
/// The buffer kept between batches. It holds librdkafka's largest default batch as one block.
const KEPT_BUFFER_BYTES: usize = 1 << 20;
/// The zstd state kept between batches. It holds the 2 MiB window of the default level.
const KEPT_ZSTD_BYTES: usize = 3 << 20;
/// Snappy's densest element makes 64 bytes out of 3.
const SNAPPY_MAX_RATIO: usize = 22;
/// A zstd reader refuses a frame that declares a larger window, unless it is told otherwise.
const READABLE_WINDOW_BYTES: u64 = 1 << 27;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The most that is held at once: a snappy block, or zstd's window. A power of two.
    pub block_bytes: usize,
    /// The most that one body may expand to.
    pub total_bytes: usize,
}

/// What decompression reuses from batch to batch. It allocates nothing until it is needed.
pub(super) struct Decompressor {
    limits: Limits,
    buffer: Vec<u8>,
    zstd: Option<DCtx<'static>>,
    /// Of all bodies so far.
    pub expanded_bytes: usize,
}

impl Decompressor {
    pub fn new(limits: Limits) -> Self {
        Self { limits, buffer: Vec::new(), zstd: None, expanded_bytes: 0 }
    }

    pub fn memory_bytes(&self) -> usize {
        self.buffer.len() + self.zstd.as_ref().map_or(0, DCtx::sizeof)
    }

    /// Runs `read` on the decompressed form of `body`.
    pub fn with_stream<T>(
        &mut self,
        codec: Codec,
        body: &[u8],
        read: impl FnOnce(&mut Stream<'_>) -> Result<T, BatchError>,
    ) -> Result<T, BatchError> {
        self.with_observed_stream(codec, body, &|_| {}, read)
    }

    /// Like [`Self::with_stream`], and tells `on_piece` the size of each piece that it has decompressed.
    pub fn with_observed_stream<T>(
        &mut self,
        codec: Codec,
        body: &[u8],
        on_piece: &dyn Fn(usize),
        read: impl FnOnce(&mut Stream<'_>) -> Result<T, BatchError>,
    ) -> Result<T, BatchError> {
        let mut stream = self.open(codec, body, on_piece)?;
        let outcome = read(&mut stream);
        let expanded_bytes = stream.earlier_bytes + stream.filled;
        drop(stream);
        self.expanded_bytes += expanded_bytes;
        if let Err(BatchError::BadCompression(_) | BatchError::BlockTooLarge { .. }) = outcome {
            // The piece that failed may have filled the buffer first.
            self.expanded_bytes += self.buffer.len();
        }
        if self.buffer.len() > KEPT_BUFFER_BYTES {
            self.buffer = Vec::new();
        }
        self.zstd.take_if(|context| context.sizeof() > KEPT_ZSTD_BYTES);
        outcome
    }

    fn open<'a>(
        &'a mut self,
        codec: Codec,
        body: &'a [u8],
        on_piece: &'a dyn Fn(usize),
    ) -> Result<Stream<'a>, BatchError> {
        let damaged = BatchError::BadCompression(codec);
        let source = match codec {
            Codec::None => Source::Plain(body),
            // Its 40 KiB of state costs little beside inflating, and cannot outlive the input.
            Codec::Gzip => Source::Gzip(MultiGzDecoder::new(body)),
            Codec::Snappy if body.starts_with(&XERIAL_HEADER[..8]) => {
                let (header, blocks) = body.split_at_checked(XERIAL_HEADER.len()).ok_or(damaged)?;
                // Java's consumers refuse a version below 1.
                if (&header[8..]).get_i32() < 1 {
                    return Err(damaged);
                }
                Source::Xerial(blocks)
            }
            Codec::Snappy => Source::Snappy(Some(body)),
            Codec::Lz4 => Source::Lz4(lz4::Frame::open(body).ok_or(damaged)?),
            Codec::Zstd => {
                let (window_bytes, limit_bytes) =
                    (largest_window(body).ok_or(damaged)?, self.limits.block_bytes);
                if window_bytes > READABLE_WINDOW_BYTES.max(limit_bytes as u64) {
                    return Err(BatchError::BlockTooLarge { limit_bytes });
                }
                let context = self.zstd.get_or_insert_with(DCtx::create);
                let window = DParameter::WindowLogMax(limit_bytes.ilog2());
                context.reset(ResetDirective::SessionOnly).map_err(|_| damaged)?;
                context.set_parameter(window).map_err(|_| damaged)?;
                let (input, streams) = (InBuffer::around(body), window_bytes <= limit_bytes as u64);
                Source::Zstd(Zstd { context, input, streams, in_frame: true })
            }
        };
        // A look-up reads one small batch, and would spend most of its time on clearing more.
        let plain_bytes = body.len().next_power_of_two().min(PIECE_BYTES);
        let kept_bytes = KEPT_BUFFER_BYTES.min(self.limits.total_bytes.max(PIECE_BYTES));
        grow(&mut self.buffer, if codec == Codec::None { plain_bytes } else { kept_bytes });
        // A body that is not compressed does not expand, however large it is.
        let total_bytes =
            self.limits.total_bytes.max(if codec == Codec::None { body.len() } else { 0 });
        let (buffer, limits) = (&mut self.buffer, Limits { total_bytes, ..self.limits });
        Ok(Stream { source, buffer, limits, on_piece, at: 0, filled: 0, earlier_bytes: 0 })
    }
}

/// Makes `buffer` at least this long. Fresh zeroed pages take no memory until they are written.
fn grow(buffer: &mut Vec<u8>, size_bytes: usize) {
    if buffer.len() < size_bytes {
        *buffer = Vec::new();
        *buffer = vec![0; size_bytes];
    }
}

/// The input that is still compressed.
enum Source<'a> {
    Plain(&'a [u8]),
    Gzip(MultiGzDecoder<&'a [u8]>),
    /// One bare block, as librdkafka sends.
    Snappy(Option<&'a [u8]>),
    /// Snappy blocks, each behind its length, as Java clients send.
    Xerial(&'a [u8]),
    Lz4(lz4::Frame<'a>),
    Zstd(Zstd<'a>),
    Finished,
}

/// The size of the piece that now starts the buffer, or `None` at the end of the input.
type Piece = Result<Option<usize>, BatchError>;

impl Source<'_> {
    fn next_piece(&mut self, buffer: &mut Vec<u8>, limits: Limits) -> Piece {
        let (damaged, limit_bytes) = (BatchError::BadCompression, limits.block_bytes);
        let room_bytes = buffer.len().min(PIECE_BYTES);
        let mut read = |reader: &mut dyn Read, codec| match reader.read(&mut buffer[..room_bytes]) {
            Ok(size_bytes) => Ok((size_bytes > 0).then_some(size_bytes)),
            Err(_) => Err(damaged(codec)),
        };
        match self {
            Self::Finished | Self::Snappy(None) | Self::Xerial([]) => Ok(None),
            Self::Plain(rest) => read(rest, Codec::None),
            Self::Gzip(decoder) => read(decoder, Codec::Gzip),
            Self::Snappy(block) => snappy(block.take(), buffer, limit_bytes),
            Self::Xerial(rest) => {
                let length = rest.try_get_u32().ok();
                let block = length.and_then(|length| rest.split_off(..length as usize));
                snappy(block, buffer, limit_bytes)
            }
            Self::Lz4(frame) => {
                frame.next_block(buffer, limits.total_bytes).ok_or(damaged(Codec::Lz4))
            }
            Self::Zstd(zstd) => zstd.next_piece(buffer, limit_bytes),
        }
    }
}

fn snappy(block: Option<&[u8]>, buffer: &mut Vec<u8>, limit_bytes: usize) -> Piece {
    let damaged = BatchError::BadCompression(Codec::Snappy);
    let block = block.ok_or(damaged)?;
    let claimed_bytes = snap::raw::decompress_len(block).map_err(|_| damaged)?;
    if claimed_bytes > block.len() * SNAPPY_MAX_RATIO {
        return Err(damaged);
    }
    if claimed_bytes > limit_bytes {
        return Err(BatchError::BlockTooLarge { limit_bytes });
    }
    grow(buffer, claimed_bytes);
    snap::raw::Decoder::new().decompress(block, buffer).map(Some).map_err(|_| damaged)
}

struct Zstd<'a> {
    context: &'a mut DCtx<'static>,
    input: InBuffer<'a>,
    /// Whether the window of every frame may be held.
    streams: bool,
    in_frame: bool,
}

impl Zstd<'_> {
    const DAMAGED: BatchError = BatchError::BadCompression(Codec::Zstd);

    fn next_piece(&mut self, buffer: &mut Vec<u8>, limit_bytes: usize) -> Piece {
        let start = self.input.pos();
        if start == self.input.src.len() && !self.in_frame {
            return Ok(None);
        }
        if !self.streams {
            return self.all_at_once(buffer, limit_bytes);
        }
        let mut output = OutBuffer::around(&mut buffer[..PIECE_BYTES]);
        match self.context.decompress_stream(&mut output, &mut self.input) {
            Ok(_) if output.pos() == 0 && self.input.pos() == start => Err(Self::DAMAGED),
            Ok(hint) => {
                self.in_frame = hint != 0;
                Ok(Some(output.pos()))
            }
            Err(_) => Err(Self::DAMAGED),
        }
    }

    /// At levels 20 to 22 a streaming client declares a window of up to 128 MiB, however little it
    /// then writes. Decompressing in one step needs no window, only room for the result.
    fn all_at_once(&mut self, buffer: &mut Vec<u8>, limit_bytes: usize) -> Piece {
        self.input.set_pos(self.input.src.len());
        self.in_frame = false;
        loop {
            match self.context.decompress(&mut buffer[..], self.input.src) {
                Ok(size_bytes) => return Ok(Some(size_bytes)),
                Err(code) if !is(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall) => {
                    return Err(Self::DAMAGED);
                }
                Err(_) if buffer.len() < limit_bytes => grow(buffer, limit_bytes),
                Err(_) => return Err(BatchError::BlockTooLarge { limit_bytes }),
            }
        }
    }
}

/// The largest window that any of the frames declares (RFC 8878, 3.1.1.1). `None` unless all are whole.
fn largest_window(mut frames: &[u8]) -> Option<u64> {
    const SINGLE_SEGMENT: u8 = 1 << 5;
    let mut largest_bytes = 0;
    while !frames.is_empty() {
        let frame = frames.split_off(..zstd_safe::find_frame_compressed_size(frames).ok()?)?;
        largest_bytes = largest_bytes.max(match *frame {
            [0x28, 0xb5, 0x2f, 0xfd, flags, window, ..] if flags & SINGLE_SEGMENT == 0 => {
                u64::from(8 + (window & 7)) << (7 + (window >> 3))
            }
            // That of a skippable frame is zero.
            _ => zstd_safe::get_frame_content_size(frame).ok()??,
        });
    }
    Some(largest_bytes)
}

/// zstd returns an error as its number, negated.
fn is(code: usize, error: ZSTD_ErrorCode) -> bool {
    code.wrapping_neg() == error as usize
}

/// A body that is being decompressed.
pub(super) struct Stream<'a> {
    source: Source<'a>,
    buffer: &'a mut Vec<u8>,
    limits: Limits,
    on_piece: &'a dyn Fn(usize),
    /// `buffer[at..filled]` is unread.
    at: usize,
    filled: usize,
    /// The size of all pieces before the one in the buffer.
    earlier_bytes: usize,
}

impl Stream<'_> {
    pub fn read_to_end(&mut self, out: &mut Vec<u8>) -> Result<(), BatchError> {
        while !self.at_end()? {
            out.extend_from_slice(&self.buffer[self.at..self.filled]);
            self.at = self.filled;
        }
        Ok(())
    }

    /// Replaces the buffer's piece, which has been read. Returns whether there was another.
    #[cold]
    fn refill(&mut self) -> Result<bool, BatchError> {
        while self.at == self.filled {
            let Some(size_bytes) = self.source.next_piece(self.buffer, self.limits)? else {
                self.source = Source::Finished;
                return Ok(false);
            };
            self.earlier_bytes += self.filled;
            (self.at, self.filled) = (0, size_bytes);
            self.check_room(size_bytes)?;
            #[cfg(test)]
            crate::base::work::DECOMPRESSED_BYTES
                .set(crate::base::work::DECOMPRESSED_BYTES.get() + size_bytes);
            (self.on_piece)(size_bytes);
        }
        Ok(true)
    }

    fn check_room(&self, more_bytes: usize) -> Result<(), BatchError> {
        let limit_bytes = self.limits.total_bytes;
        if self.position() + more_bytes > limit_bytes {
            return Err(BatchError::ExpandsTooFar { limit_bytes });
        }
        Ok(())
    }
}

impl Passing for Stream<'_> {
    #[inline(always)]
    fn pass(
        &mut self,
        mut length_bytes: usize,
        mut sink: impl FnMut(&[u8]),
    ) -> Result<(), BatchError> {
        while length_bytes > self.filled - self.at {
            // A huge field is refused on its word, before any of it is decompressed.
            self.check_room(length_bytes)?;
            sink(&self.buffer[self.at..self.filled]);
            length_bytes -= self.filled - self.at;
            self.at = self.filled;
            if !self.refill()? {
                return Err(BatchError::MissingRecords);
            }
        }
        sink(&self.buffer[self.at..self.at + length_bytes]);
        self.at += length_bytes;
        Ok(())
    }
}

impl Input for Stream<'_> {
    type Field = ();

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        if self.at_end()? {
            return Err(BatchError::MissingRecords);
        }
        self.at += 1;
        Ok(self.buffer[self.at - 1])
    }

    #[inline(always)]
    fn field(&mut self, _: Role, length_bytes: usize) -> Result<(), BatchError> {
        self.pass(length_bytes, |_| {})
    }

    fn position(&self) -> usize {
        self.earlier_bytes + self.at
    }

    #[inline(always)]
    fn at_end(&mut self) -> Result<bool, BatchError> {
        Ok(self.at == self.filled && !self.refill()?)
    }
}
