//! Reads the protocol's primitive types from a slice, borrowing instead of copying.
//!
//! What a produce uses is always inlined. A `Result` that is returned through memory is written in pieces and read back
//! whole, which stalls the CPU for longer than the parsing takes.

use uuid::Uuid;

use super::{MAX_STRING_BYTES, Malformed};

/// A cursor over a message. In a *flexible* version lengths are varints and every structure ends
/// with tagged fields; in a classic one lengths have a fixed width and there are no tags.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    total_bytes: usize,
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self { rest: bytes, total_bytes: bytes.len(), flexible }
    }

    /// How many bytes have been read.
    pub fn position(&self) -> usize {
        self.total_bytes - self.rest.len()
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..len).ok_or(Malformed::Truncated)
    }

    pub fn i8(&mut self) -> Result<i8, Malformed> {
        self.fixed().map(i8::from_be_bytes)
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16, Malformed> {
        self.fixed().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn uuid(&mut self) -> Result<Uuid, Malformed> {
        self.fixed().map(Uuid::from_bytes)
    }

    #[inline(always)]
    pub fn string(&mut self) -> Result<&'a str, Malformed> {
        self.nullable_string()?.ok_or(Malformed::Null)
    }

    #[inline(always)]
    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, Malformed> {
        match self.length(|reader| reader.i16().map(i64::from))? {
            None => Ok(None),
            Some(len) if len > MAX_STRING_BYTES => Err(Malformed::Length(len as i64)),
            Some(len) => str::from_utf8(self.take(len)?).map(Some).map_err(|_| Malformed::Utf8),
        }
    }

    #[inline(always)]
    pub fn nullable_bytes(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        self.nullable_count()?.map(|len| self.take(len)).transpose()
    }

    /// The number of elements in the array that follows, never more than the bytes that are left.
    #[inline(always)]
    pub fn count(&mut self) -> Result<usize, Malformed> {
        self.nullable_count()?.ok_or(Malformed::Null)
    }

    #[inline(always)]
    pub fn nullable_count(&mut self) -> Result<Option<usize>, Malformed> {
        self.length(|reader| reader.i32().map(i64::from))
    }

    /// Skips the tagged fields that end a structure, and returns how many there were.
    #[inline(always)]
    pub fn skip_tags(&mut self) -> Result<usize, Malformed> {
        if !self.flexible {
            return Ok(0);
        }
        let count = self.varint()?;
        for _ in 0..count {
            let _tag = self.varint()?;
            let len = self.varint()?;
            self.take(len as usize)?;
        }
        Ok(count as usize)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Malformed::Varint);
            }
        }
        Err(Malformed::Varint)
    }

    /// Whatever a length counts takes at least a byte each, so the bytes that are left bound it.
    #[inline(always)]
    fn length(
        &mut self,
        classic: impl FnOnce(&mut Self) -> Result<i64, Malformed>,
    ) -> Result<Option<usize>, Malformed> {
        let len = if self.flexible { i64::from(self.varint()?) - 1 } else { classic(self)? };
        match usize::try_from(len) {
            Ok(len) if len <= self.rest.len() => Ok(Some(len)),
            _ if len == -1 => Ok(None),
            _ => Err(Malformed::Length(len)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classic(bytes: &[u8]) -> Reader<'_> {
        Reader::new(bytes, false)
    }

    fn flexible(bytes: &[u8]) -> Reader<'_> {
        Reader::new(bytes, true)
    }

    #[test]
    fn null_and_empty_differ() {
        assert_eq!(classic(&[0xff, 0xff]).nullable_string(), Ok(None));
        assert_eq!(classic(&[0, 0]).nullable_string(), Ok(Some("")));
        assert_eq!(flexible(&[0]).nullable_bytes(), Ok(None));
        assert_eq!(flexible(&[1]).nullable_bytes(), Ok(Some(&[][..])));
        assert_eq!(flexible(&[0]).string(), Err(Malformed::Null));
        assert_eq!(classic(&[0xff; 4]).count(), Err(Malformed::Null));
    }

    #[test]
    fn a_length_is_at_least_minus_one_and_at_most_the_bytes_left() {
        assert_eq!(classic(&[0xff, 0xfe]).nullable_string(), Err(Malformed::Length(-2)));
        assert_eq!(classic(&[0, 0, 0, 1, 9]).count(), Ok(1));
        assert_eq!(classic(&[0, 0, 0, 2, 9]).count(), Err(Malformed::Length(2)));
    }

    #[test]
    fn a_varint_has_at_most_32_bits() {
        assert_eq!(flexible(&[0xff, 0xff, 0xff, 0xff, 0x0f]).varint(), Ok(u32::MAX));
        assert_eq!(flexible(&[0xff, 0xff, 0xff, 0xff, 0x10]).varint(), Err(Malformed::Varint));
        assert_eq!(flexible(&[0x80; 6]).varint(), Err(Malformed::Varint));
        assert_eq!(flexible(&[0x80]).varint(), Err(Malformed::Truncated));
    }

    #[test]
    fn a_string_is_utf8_and_shorter_than_32_kib() {
        assert_eq!(flexible(&[2, 0xff]).string(), Err(Malformed::Utf8));
        let long = [&[0x81, 0x80, 0x02][..], &[b'a'; 32_768]].concat();
        assert_eq!(flexible(&long).string(), Err(Malformed::Length(32_768)));
    }
}
