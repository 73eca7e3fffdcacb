//! Reads the header `deliver-at`, which holds a record back from share groups. It streams, so it holds nothing else.

use super::record::{self, Input, Passing, Role, Slice};
use super::validate::body;
use super::{BatchError, BatchHeader, Codec, Validator};

/// Its value is milliseconds since 1970, as decimal text.
pub const DELIVER_AT: &str = "deliver-at";
/// A longer value is no time, however it is padded.
const MAX_VALUE_BYTES: usize = 32;
/// The year 5138. A larger number is in microseconds or nanoseconds by mistake, and would stop retention for good.
const FAR_UNIX_MS: u64 = 100_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliverAt {
    UnixMs(i64),
    Unreadable,
}

impl Validator {
    /// Gives `visit` the offset of each record that has the header. The last of several counts, as in Kafka.
    pub fn each_delay(
        &mut self,
        batch: &[u8],
        visit: impl FnMut(i64, DeliverAt),
    ) -> Result<(), BatchError> {
        let header = BatchHeader::parse(batch)?;
        match (header.codec()?, body(&header, batch)?) {
            (Codec::None, body) => scan(&header, &mut Slice::new(body), visit),
            (codec, body) => {
                self.decompressor.with_stream(codec, body, |it| scan(&header, it, visit))
            }
        }
    }
}

fn scan(
    header: &BatchHeader,
    input: &mut impl Passing,
    mut visit: impl FnMut(i64, DeliverAt),
) -> Result<(), BatchError> {
    for _ in 0..header.record_count {
        let mut finder = Finder { input, is_wanted: false, found: None };
        let record = record::parse(&mut finder, |(), _| {})?;
        let offset = header.base_offset.wrapping_add(record.offset_delta.into());
        finder.found.into_iter().for_each(|it| visit(offset, it));
    }
    Ok(())
}

/// One record, as it goes by.
struct Finder<'a, I> {
    input: &'a mut I,
    /// The header's value comes next, unless that is null.
    is_wanted: bool,
    found: Option<DeliverAt>,
}

impl<I: Passing> Finder<'_, I> {
    fn short_field<'b>(
        &mut self,
        length_bytes: usize,
        buffer: &'b mut [u8; MAX_VALUE_BYTES],
    ) -> Result<&'b [u8], BatchError> {
        let mut filled = 0;
        self.input.pass(length_bytes, |piece| {
            buffer[filled..filled + piece.len()].copy_from_slice(piece);
            filled += piece.len();
        })?;
        Ok(&buffer[..filled])
    }
}

impl<I: Passing> Input for Finder<'_, I> {
    type Field = ();

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        self.input.byte()
    }

    fn field(&mut self, role: Role, length_bytes: usize) -> Result<(), BatchError> {
        let (buffer, is_wanted) = (&mut [0; MAX_VALUE_BYTES], std::mem::take(&mut self.is_wanted));
        match role {
            Role::HeaderName if length_bytes == DELIVER_AT.len() => {
                self.is_wanted = self.short_field(length_bytes, buffer)? == DELIVER_AT.as_bytes();
                self.found = self.is_wanted.then_some(DeliverAt::Unreadable).or(self.found);
            }
            Role::HeaderValue if is_wanted && length_bytes <= MAX_VALUE_BYTES => {
                let text = str::from_utf8(self.short_field(length_bytes, buffer)?);
                let unix_ms = text
                    .ok()
                    .and_then(|it| it.trim().parse().ok())
                    .filter(|it: &i64| it.unsigned_abs() < FAR_UNIX_MS);
                self.found = Some(unix_ms.map_or(DeliverAt::Unreadable, DeliverAt::UnixMs));
            }
            _ => self.input.pass(length_bytes, |_| {})?,
        }
        Ok(())
    }

    fn position(&self) -> usize {
        self.input.position()
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        self.input.at_end()
    }
}

#[cfg(test)]
mod tests {
    use super::DeliverAt::{UnixMs, Unreadable};
    use super::*;
    use crate::format::batch::{BatchBuilder, Header};

    #[test]
    fn only_decimal_text_is_a_time_and_the_last_header_counts() {
        let header = |name: &'static str, value: Option<&'static [u8]>| Header {
            name: name.as_bytes(),
            value,
        };
        let at = |value: &'static [u8]| header(DELIVER_AT, Some(value));
        let cases = [
            (vec![at(b"1700000000000")], Some(UnixMs(1_700_000_000_000))),
            (vec![at(b" 12\r\n"), header("other", Some(b"5"))], Some(UnixMs(12))),
            (vec![at(b"soon"), at(b"-1")], Some(UnixMs(-1))),
            (vec![at(b"7"), at(b"1.5")], Some(Unreadable)),
            (vec![header(DELIVER_AT, None), header("", Some(b"5"))], Some(Unreadable)),
            (vec![at(b"1700000000000000")], Some(Unreadable)),
            (vec![at(b"")], Some(Unreadable)),
            (vec![at(b"9223372036854775807")], Some(Unreadable)),
            (vec![at(&[b'0'; 100_000])], Some(Unreadable)),
            (vec![at(&[0, 0, 1, 139, 207, 229, 104, 0])], Some(Unreadable)),
            (vec![header("deliver-by", Some(b"5"))], None),
            (vec![], None),
        ];
        for codec in Codec::ALL {
            let (mut builder, mut batch, mut found) =
                (BatchBuilder::new(codec), Vec::new(), Vec::new());
            cases.iter().for_each(|it| builder.push(0, None, Some(&[7; 30_000]), &it.0));
            builder.finish(None, &mut batch).unwrap();
            Validator::new().each_delay(&batch, |offset, it| found.push((offset, it))).unwrap();
            let expected = (0..).zip(&cases).filter_map(|(offset, it)| Some((offset, it.1?)));
            assert_eq!(found, Vec::from_iter(expected), "{codec}");
        }
    }
}
