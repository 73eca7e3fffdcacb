//! Compresses a body, in the form of each codec that every Kafka client reads.

use std::io::{self, BufWriter, Write};

use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use super::codec::XERIAL_HEADER;
use super::{BatchError, Codec};

const BLOCK_BYTES: usize = 32 << 10;
/// Half of the default, which halves the memory that a stream of unknown length takes.
const ZSTD_WINDOW_LOG: u32 = 20;

/// Appends `records` to `out`.
pub(super) fn compress(codec: Codec, records: &[u8], out: &mut Vec<u8>) -> Result<(), BatchError> {
    match codec {
        Codec::None => out.write_all(records),
        Codec::Zstd => zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL)
            .and_then(|frame| out.write_all(&frame)),
        _ => compress_stream(codec, out, |sink| sink.write_all(records)),
    }
    .map_err(|_| BatchError::CompressionFailed(codec))
}

/// Appends to `out` what `fill` writes, which may come a byte at a time.
pub(super) fn compress_stream(
    codec: Codec,
    out: &mut impl Write,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    match codec {
        Codec::None => fill(out),
        Codec::Gzip => {
            let encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
            buffered(encoder, fill)?.finish().map(drop)
        }
        Codec::Snappy => {
            out.write_all(XERIAL_HEADER)?;
            buffered(Xerial { encoder: snap::raw::Encoder::new(), out }, fill).map(drop)
        }
        Codec::Lz4 => {
            let info = FrameInfo::new().block_size(BlockSize::Max64KB);
            let mut encoder = FrameEncoder::with_frame_info(info, out);
            fill(&mut encoder)?;
            Ok(encoder.try_finish()?)
        }
        Codec::Zstd => {
            let mut encoder = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
            encoder.window_log(ZSTD_WINDOW_LOG)?;
            buffered(encoder, fill)?.finish().map(drop)
        }
    }
}

fn buffered<W: Write>(
    encoder: W,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<W> {
    let mut buffer = BufWriter::with_capacity(BLOCK_BYTES, encoder);
    fill(&mut buffer)?;
    Ok(buffer.into_inner()?)
}

/// Makes a snappy block, behind its length, of each write.
struct Xerial<W> {
    encoder: snap::raw::Encoder,
    out: W,
}

impl<W: Write> Write for Xerial<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let block = &bytes[..bytes.len().min(BLOCK_BYTES)];
        let compressed = self.encoder.compress_vec(block)?;
        self.out.write_all(&(compressed.len() as u32).to_be_bytes())?;
        self.out.write_all(&compressed)?;
        Ok(block.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
