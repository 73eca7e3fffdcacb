//! Copies chosen records out of a stored batch. It streams, so it holds nothing else.

use super::decompress::Stream;
use super::record::{self, Input, Passing, Role};
use super::validate::body;
use super::{BatchError, BatchHeader, Validator};

/// A record that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Copied {
    pub offset: i64,
    pub unix_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// About what a field takes beside its bytes.
const FIELD_BYTES: usize = 48;

impl Copied {
    pub fn memory_bytes(&self) -> usize {
        let headers = self.headers.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]);
        let fields = headers.chain([self.key.as_ref(), self.value.as_ref()]);
        size_of::<Self>() + fields.flatten().map(|field| FIELD_BYTES + field.len()).sum::<usize>()
    }
}

impl Validator {
    /// Gives `visit` the records at `offsets`, which ascend; or the offset of one that would take
    /// more than `limit_bytes`.
    pub fn copy_records(
        &mut self,
        batch: &[u8],
        mut offsets: &[i64],
        limit_bytes: usize,
        mut visit: impl FnMut(Result<Copied, i64>),
    ) -> Result<(), BatchError> {
        let header = BatchHeader::parse(batch)?;
        self.decompressor.with_stream(header.codec()?, body(&header, batch)?, |stream| {
            for _ in 0..header.record_count {
                let base_offset = header.base_offset;
                let mut input =
                    Copier { stream, base_offset, offsets, room_bytes: None, limit_bytes };
                let mut headers = Vec::new();
                let record = record::parse(&mut input, |name, value| {
                    headers.extend(name.map(|name| (name, value.flatten())))
                })?;
                let offset = base_offset.wrapping_add(record.offset_delta.into());
                if offsets.binary_search(&offset).is_ok() {
                    let (key, value) = (record.key.flatten(), record.value.flatten());
                    let unix_ms = header.time_of(record.timestamp_delta);
                    let copied = Copied { offset, unix_ms, key, value, headers };
                    visit(input.room_bytes.map(|_| copied).ok_or(offset));
                }
                offsets = &offsets[offsets.partition_point(|&it| it <= offset)..];
                if offsets.is_empty() {
                    break;
                }
            }
            Ok(())
        })
    }
}

struct Copier<'a, 's> {
    stream: &'a mut Stream<'s>,
    base_offset: i64,
    offsets: &'a [i64],
    /// `None` while it only skips.
    room_bytes: Option<usize>,
    limit_bytes: usize,
}

impl Input for Copier<'_, '_> {
    type Field = Option<Vec<u8>>;

    fn byte(&mut self) -> Result<u8, BatchError> {
        self.stream.byte()
    }

    fn enter(&mut self, offset_delta: i32) {
        let offset = self.base_offset.wrapping_add(offset_delta.into());
        self.room_bytes = self.offsets.binary_search(&offset).ok().map(|_| self.limit_bytes);
    }

    fn field(&mut self, _: Role, length_bytes: usize) -> Result<Self::Field, BatchError> {
        self.room_bytes = self.room_bytes.and_then(|it| it.checked_sub(FIELD_BYTES + length_bytes));
        let mut copy = self.room_bytes.map(|_| Vec::with_capacity(length_bytes));
        self.stream.pass(length_bytes, |piece| copy.iter_mut().for_each(|it| it.extend(piece)))?;
        Ok(copy)
    }

    fn position(&self) -> usize {
        self.stream.position()
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        self.stream.at_end()
    }
}
