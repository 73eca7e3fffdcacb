//! What compaction does with a stored batch: it hashes the keys, and leaves some records out.
//!
//! Both stream, so neither holds a decompressed batch. A record that stays keeps every byte, and
//! the batch keeps its offsets, its producer and its codec.

use std::hash::Hasher;
use std::io::{self, Write};
use std::ops::Range;

use siphasher::sip128::{Hasher128, SipHasher13};

use super::compress::compress_stream;
use super::decompress::Stream;
use super::header::{CODEC_MASK, PREFIX_BYTES};
use super::record::{self, Input, Passing, Role};
use super::validate::body;
use super::{BatchError, BatchHeader, Codec, HEADER_BYTES, Validator};
use crate::base::limits::BLOCK_BYTES;

pub struct Key {
    pub hash: u128,
    pub is_tombstone: bool,
}

impl Validator {
    /// Gives `visit` the key of each of the records with `numbers`, which count from the batch's
    /// first. Nobody who lacks `secret` can make two keys with one hash.
    pub fn each_key(
        &mut self,
        batch: &[u8],
        numbers: Range<i32>,
        secret: &[u8; 16],
        mut visit: impl FnMut(i32, Key),
    ) -> Result<(), BatchError> {
        let (header, blank) = (BatchHeader::parse(batch)?, SipHasher13::new_with_key(secret));
        self.decompressor.with_stream(header.codec()?, body(&header, batch)?, |stream| {
            for number in 0..numbers.end.min(header.record_count) {
                let mut hasher = blank;
                let mut input = Tap::new(stream, |role, bytes| {
                    if role == Some(Role::Key) {
                        hasher.write(bytes);
                    }
                });
                let record = record::parse(&mut input, |_, _| {})?;
                if number >= numbers.start && record.key.is_some() {
                    let hash = hasher.finish128().as_u128();
                    visit(number, Key { hash, is_tombstone: record.value.is_none() });
                }
            }
            Ok(())
        })
    }

    /// Replaces `out` with the batch as it is with only the records that `keeps` picks by number.
    /// It is [`BatchError::TooLong`] if they compress so much worse here that it would double.
    pub fn thin(
        &mut self,
        batch: &[u8],
        keeps: impl Fn(i32) -> bool,
        out: &mut Vec<u8>,
    ) -> Result<BatchHeader, BatchError> {
        let original = BatchHeader::parse(batch)?;
        let record_count = (0..original.record_count).filter(|&n| keeps(n)).count() as i32;
        let mut header = BatchHeader { record_count, max_timestamp: -1, ..original };
        out.clear();
        out.extend_from_slice(&[0; HEADER_BYTES]);
        if record_count == 0 {
            header.attributes &= !CODEC_MASK;
        } else {
            let codec = original.codec()?;
            header.max_timestamp =
                self.decompressor.with_stream(codec, body(&original, batch)?, |stream| {
                    let limit_bytes = 2 * batch.len() + BLOCK_BYTES;
                    copy_records(stream, &original, codec, keeps, Capped { out, limit_bytes })
                })?;
        }
        header.length = (out.len() - PREFIX_BYTES).try_into().map_err(|_| BatchError::TooLong)?;
        header.seal(&out[HEADER_BYTES..]);
        out[..HEADER_BYTES].copy_from_slice(&header.encode());
        Ok(header)
    }
}

/// Returns the greatest time among the records that are kept.
fn copy_records(
    stream: &mut Stream,
    header: &BatchHeader,
    codec: Codec,
    keeps: impl Fn(i32) -> bool,
    mut out: Capped,
) -> Result<i64, BatchError> {
    let mut max_timestamp = Ok(-1);
    let compressed = compress_stream(codec, &mut out, |sink| {
        let mut written = Ok(());
        max_timestamp = (0..header.record_count).try_fold(-1, |max_timestamp, number| {
            if !keeps(number) {
                return record::parse(stream, |_, _| {}).map(|_| max_timestamp);
            }
            let mut input = Tap::new(stream, |_, bytes| {
                if written.is_ok() {
                    written = sink.write_all(bytes);
                }
            });
            let record = record::parse(&mut input, |_, _| {})?;
            Ok(header.time_of(record.timestamp_delta).max(max_timestamp))
        });
        written
    });
    match compressed {
        Ok(()) => max_timestamp,
        Err(_) if out.limit_bytes == 0 => Err(BatchError::TooLong),
        Err(_) => Err(BatchError::CompressionFailed(codec)),
    }
}

struct Capped<'a> {
    out: &'a mut Vec<u8>,
    /// Zero once it has been reached.
    limit_bytes: usize,
}

impl Write for Capped<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.out.len() + bytes.len() > self.limit_bytes {
            self.limit_bytes = 0;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Shows every byte of one record to `sink`, with the role of the field that it is part of.
struct Tap<'a, 's, Sink> {
    stream: &'a mut Stream<'s>,
    sink: Sink,
}

impl<'a, 's, Sink: FnMut(Option<Role>, &[u8])> Tap<'a, 's, Sink> {
    fn new(stream: &'a mut Stream<'s>, sink: Sink) -> Self {
        Self { stream, sink }
    }
}

impl<Sink: FnMut(Option<Role>, &[u8])> Input for Tap<'_, '_, Sink> {
    type Field = ();

    fn byte(&mut self) -> Result<u8, BatchError> {
        self.stream.byte().inspect(|&byte| (self.sink)(None, &[byte]))
    }

    fn field(&mut self, role: Role, length_bytes: usize) -> Result<(), BatchError> {
        self.stream.pass(length_bytes, |piece| (self.sink)(Some(role), piece))
    }

    fn position(&self) -> usize {
        self.stream.position()
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        self.stream.at_end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::batch::{BatchBuilder, Header, RecordReader, batches};

    /// Its keys repeat every third record, and straddle the pieces of any codec.
    fn batch(codec: Codec) -> Vec<u8> {
        let (mut builder, mut batch) = (BatchBuilder::new(codec), Vec::new());
        for n in 0..9_u8 {
            let (key, value) = (vec![n % 3; 50_000], vec![n; 999]);
            let headers = [Header { name: b"h", value: Some(&[n]) }];
            builder.push(100 - i64::from(n), Some(&key), (n != 4).then_some(&value), &headers);
        }
        builder.finish(None, &mut batch).unwrap();
        batch
    }

    #[test]
    fn equal_keys_have_equal_hashes_in_every_codec() {
        let keys = |codec| {
            let mut keys = Vec::new();
            let note = |n, key: Key| keys.push((n, key.hash, key.is_tombstone));
            Validator::new().each_key(&batch(codec), 1..5, &[7; 16], note).unwrap();
            keys
        };
        let [(1, a, false), (2, b, false), (3, _, false), (4, c, true)] = keys(Codec::None)[..]
        else {
            panic!("{:?}", keys(Codec::None))
        };
        assert!(a == c && a != b);
        assert!(Codec::ALL.into_iter().all(|codec| keys(codec) == keys(Codec::None)));
    }

    #[test]
    fn the_records_that_stay_are_unchanged_in_every_codec() {
        let read = |batch: &[u8]| -> Vec<String> {
            let (mut reader, batch) = (RecordReader::new(), batches(batch).next().unwrap());
            reader.read(batch.unwrap()).unwrap().map(|it| format!("{:?}", it.unwrap())).collect()
        };
        for codec in Codec::ALL {
            let (batch, mut out) = (batch(codec), Vec::new());
            let header = Validator::new().thin(&batch, |n| n == 2 || n == 4, &mut out).unwrap();
            let all = read(&batch);
            assert!(read(&out) == [&*all[2], &*all[4]], "{codec}");
            assert_eq!((header.codec(), header.last_offset_delta), (Ok(codec), 8));
            assert_eq!(header.max_timestamp, 98);

            Validator::new().thin(&batch, |_| false, &mut out).unwrap();
            assert!(out.len() == HEADER_BYTES && read(&out).is_empty());
        }
    }
}
