//! Appends the protocol's primitive types to a vector.

use uuid::Uuid;

use super::MAX_STRING_BYTES;

/// The counterpart of [`Reader`](super::Reader). It allocates only if the vector has to grow.
#[derive(Debug)]
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    flexible: bool,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>, flexible: bool) -> Self {
        Self { out, flexible }
    }

    /// Where in the vector the next byte goes.
    pub fn position(&self) -> usize {
        self.out.len()
    }

    #[inline]
    pub fn i16(&mut self, value: i16) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    pub fn i32(&mut self, value: i32) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    pub fn i64(&mut self, value: i64) {
        self.out.extend_from_slice(&value.to_be_bytes());
    }

    pub fn uuid(&mut self, value: Uuid) {
        self.out.extend_from_slice(value.as_bytes());
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    /// Cuts text that is too long for the protocol, as a message that quotes a request can be.
    #[inline]
    pub fn string(&mut self, text: &str) {
        let len = text.floor_char_boundary(MAX_STRING_BYTES);
        if self.flexible {
            self.varint(len as u32 + 1);
        } else {
            self.i16(len as i16);
        }
        self.out.extend_from_slice(&text.as_bytes()[..len]);
    }

    pub fn nullable_string(&mut self, text: Option<&str>) {
        match text {
            Some(text) => self.string(text),
            None if self.flexible => self.varint(0),
            None => self.i16(-1),
        }
    }

    /// The length of an array or a byte string. The caller supplies the contents.
    #[inline]
    pub fn count(&mut self, count: usize) {
        let count = i32::try_from(count).expect("a response is smaller than 2 GiB");
        if self.flexible {
            self.varint(count as u32 + 1);
        } else {
            self.i32(count);
        }
    }

    pub fn nullable_count(&mut self, count: Option<usize>) {
        match count {
            Some(count) => self.count(count),
            None if self.flexible => self.varint(0),
            None => self.i32(-1),
        }
    }

    /// Ends a structure that has no tagged fields.
    #[inline]
    pub fn no_tags(&mut self) {
        if self.flexible {
            self.varint(0);
        }
    }

    /// Ends a structure of a flexible version with one tagged field.
    #[cold]
    pub fn one_tag(&mut self, tag: u32, write: impl FnOnce(&mut Writer)) {
        let mut field = Vec::new();
        write(&mut Writer::new(&mut field, true));
        [1, tag, field.len() as u32].into_iter().for_each(|it| self.varint(it));
        self.raw(&field);
    }

    fn varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::wire::Reader;

    #[test]
    fn overlong_text_is_cut_between_characters() {
        let text = "é".repeat(20_000);
        for flexible in [false, true] {
            let mut out = Vec::new();
            Writer::new(&mut out, flexible).string(&text);
            assert_eq!(Reader::new(&out, flexible).string(), Ok(&text[..32_766]));
        }
    }

    #[test]
    fn counts_read_back_on_both_sides_of_each_varint_width() {
        for count in [0, 126, 127, 16_382, 16_383, 2_097_150, 2_097_151] {
            let mut out = Vec::new();
            Writer::new(&mut out, true).count(count);
            out.resize(out.len() + count, 0);
            assert_eq!(Reader::new(&out, true).count(), Ok(count));
        }
    }
}
