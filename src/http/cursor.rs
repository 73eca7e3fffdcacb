//! A place in a look-up's results, as text for a URL. The broker keeps nothing for it, so it
//! outlives a restart.
//!
//! ```text
//! base64url( unix_ms i64 | offset i64 | partition u32 | CRC-32C u32 )
//! ```
//!
//! The checksum also covers the topic's name and the target. It catches mistakes; a forged cursor
//! gives nothing that `until` would not.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use bytes::{Buf, BufMut};

use crate::base::position::Offset;
use crate::format::checksum::crc32c;
use crate::format::keys::Hit;
use crate::lookup::Target;

const CURSOR_BYTES: usize = 24;

/// Makes and reads the cursors of one look-up.
pub struct CursorCodec(u32);

impl CursorCodec {
    pub fn new(topic: &str, target: &Target) -> Self {
        let subject = |fields: &[&[u8]]| {
            let mut bytes = Vec::new();
            for field in [topic.as_bytes()].iter().chain(fields) {
                bytes.put_u32(field.len() as u32);
                bytes.put_slice(field);
            }
            Self(crc32c(&bytes))
        };
        match target {
            Target::Key(key) => subject(&[b"key", key]),
            Target::Header { name, value } => subject(&[b"header", name, value]),
            Target::Id(id) => subject(&[b"id", id.to_string().as_bytes()]),
            Target::Newest(_) => subject(&[]),
        }
    }

    pub fn encode(&self, hit: Hit) -> String {
        let mut bytes = Vec::with_capacity(CURSOR_BYTES);
        bytes.put_i64(hit.unix_ms);
        bytes.put_i64(hit.offset.0);
        bytes.put_u32(hit.partition);
        bytes.put_u32(crc32c(&bytes) ^ self.0);
        BASE64.encode(bytes)
    }

    pub fn decode(&self, text: &[u8]) -> Option<Hit> {
        let bytes = BASE64.decode(text).ok().filter(|bytes| bytes.len() == CURSOR_BYTES)?;
        let mut bytes = &bytes[..];
        let (unix_ms, offset) = (bytes.get_i64(), Offset(bytes.get_i64()));
        let hit = Hit { unix_ms, offset, partition: bytes.get_u32() };
        (self.encode(hit).as_bytes() == text).then_some(hit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_reads_back_only_whole_and_for_its_own_look_up() {
        let header =
            |name: &str, value: &str| Target::Header { name: name.into(), value: value.into() };
        let codec = CursorCodec::new("t", &header("a", "bc"));
        let hit = Hit { unix_ms: -1, offset: Offset(1 << 40), partition: 7 };
        let text = codec.encode(hit).into_bytes();
        assert_eq!(codec.decode(&text), Some(hit));
        for at in 0..text.len() {
            let mut changed = text.clone();
            changed[at] = if text[at] == b'A' { b'B' } else { b'A' };
            assert_eq!((codec.decode(&text[..at]), codec.decode(&changed)), (None, None));
        }
        for (topic, target) in
            [("u", header("a", "bc")), ("t", header("ab", "c")), ("t", Target::Key("abc".into()))]
        {
            assert_eq!(CursorCodec::new(topic, &target).decode(&text), None);
        }
    }
}
