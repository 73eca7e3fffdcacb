//! One record inside a batch's body. Numbers are zigzag varints, and a length of -1 means null.
//!
//! ```text
//! length, attributes (one unused byte), timestamp delta, offset delta,
//! key length, key, value length, value,
//! header count, { name length, name, value length, value }...
//! ```
//!
//! There is one parser. It is generic over its [`Input`], so that it compiles to a tight loop over
//! a slice and also runs over a stream that never holds a whole record.

use super::BatchError;

/// One of a record's headers. Names may repeat, and their order is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Key,
    Value,
    HeaderName,
    HeaderValue,
}

/// A batch's body, after any decompression.
pub(super) trait Input {
    /// What reading a key, value or header gives: its bytes, or nothing if they are only skipped.
    type Field;

    fn byte(&mut self) -> Result<u8, BatchError>;
    /// Says whose fields come next.
    fn enter(&mut self, _offset_delta: i32) {}
    fn field(&mut self, role: Role, length_bytes: usize) -> Result<Self::Field, BatchError>;
    /// How many bytes have been read.
    fn position(&self) -> usize;
    fn at_end(&mut self) -> Result<bool, BatchError>;
}

/// An input whose fields can be looked at as they go by.
pub(super) trait Passing: Input {
    /// Reads a field, and gives it to `sink` a piece at a time.
    fn pass(&mut self, length_bytes: usize, sink: impl FnMut(&[u8])) -> Result<(), BatchError>;
}

/// A body that is all in memory.
pub(super) struct Slice<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Slice<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }
}

impl<'a> Input for Slice<'a> {
    type Field = &'a [u8];

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let byte = *self.bytes.get(self.position).ok_or(BatchError::MissingRecords)?;
        self.position += 1;
        Ok(byte)
    }

    #[inline(always)]
    fn field(&mut self, _: Role, length_bytes: usize) -> Result<&'a [u8], BatchError> {
        let end = self.position + length_bytes;
        let field = self.bytes.get(self.position..end).ok_or(BatchError::MissingRecords)?;
        self.position = end;
        Ok(field)
    }

    fn position(&self) -> usize {
        self.position
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        Ok(self.position == self.bytes.len())
    }
}

impl Passing for Slice<'_> {
    #[inline(always)]
    fn pass(&mut self, length_bytes: usize, sink: impl FnMut(&[u8])) -> Result<(), BatchError> {
        self.field(Role::Value, length_bytes).map(sink)
    }
}

/// A record as it is stored: relative to its batch's base offset and base timestamp.
pub(super) struct Parsed<Field> {
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<Field>,
    pub value: Option<Field>,
}

/// Reads the next record, and passes each header's name and value to `on_header`.
#[inline(always)]
pub(super) fn parse<I: Input>(
    input: &mut I,
    mut on_header: impl FnMut(I::Field, Option<I::Field>),
) -> Result<Parsed<I::Field>, BatchError> {
    let length_bytes = count(input)?;
    let end = input.position() + length_bytes;
    input.byte()?;
    let timestamp_delta = varint::<10>(input)?;
    let offset_delta = varint32(input)?;
    input.enter(offset_delta);
    let key = nullable(input, Role::Key)?;
    let value = nullable(input, Role::Value)?;
    for _ in 0..count(input)? {
        let name = nullable(input, Role::HeaderName)?.ok_or(BatchError::BadField)?;
        on_header(name, nullable(input, Role::HeaderValue)?);
    }
    if input.position() != end {
        return Err(BatchError::BadRecordLength);
    }
    Ok(Parsed { timestamp_delta, offset_delta, key, value })
}

#[inline(always)]
fn nullable<I: Input>(input: &mut I, role: Role) -> Result<Option<I::Field>, BatchError> {
    match varint32(input)? {
        length @ 0.. => input.field(role, length as usize).map(Some),
        -1 => Ok(None),
        _ => Err(BatchError::BadField),
    }
}

#[inline(always)]
fn count(input: &mut impl Input) -> Result<usize, BatchError> {
    usize::try_from(varint32(input)?).map_err(|_| BatchError::BadField)
}

#[inline(always)]
fn varint32(input: &mut impl Input) -> Result<i32, BatchError> {
    i32::try_from(varint::<5>(input)?).map_err(|_| BatchError::BadField)
}

#[inline(always)]
fn varint<const MAX_BYTES: u32>(input: &mut impl Input) -> Result<i64, BatchError> {
    let mut zigzag = 0;
    for index in 0..MAX_BYTES {
        let byte = input.byte()?;
        zigzag |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    Err(BatchError::BadField)
}

/// Appends a record to `out`.
pub(super) fn encode(record: &Parsed<&[u8]>, headers: &[Header<'_>], out: &mut Vec<u8>) {
    let header_bytes =
        |header: &Header<'_>| field_bytes(Some(header.name)) + field_bytes(header.value);
    let length_bytes = 1
        + varint_bytes(record.timestamp_delta)
        + varint_bytes(record.offset_delta.into())
        + field_bytes(record.key)
        + field_bytes(record.value)
        + varint_bytes(headers.len() as i64)
        + headers.iter().map(header_bytes).sum::<usize>();
    put_varint(length_bytes as i64, out);
    out.push(0);
    put_varint(record.timestamp_delta, out);
    put_varint(record.offset_delta.into(), out);
    put_field(record.key, out);
    put_field(record.value, out);
    put_varint(headers.len() as i64, out);
    for header in headers {
        put_field(Some(header.name), out);
        put_field(header.value, out);
    }
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn varint_bytes(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn field_bytes(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint_bytes(bytes.len() as i64) + bytes.len())
}

fn put_varint(number: i64, out: &mut Vec<u8>) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn put_field(field: Option<&[u8]>, out: &mut Vec<u8>) {
    put_varint(field.map_or(-1, |bytes| bytes.len() as i64), out);
    out.extend_from_slice(field.unwrap_or_default());
}
