//! What all of keelmq's JSON agrees on: how bytes are spelled, and that it is safe in a terminal.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize, Serializer};

pub fn write(out: &mut (impl Write + ?Sized), value: &(impl Serialize + ?Sized)) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, TerminalSafe))?)
}

/// Whether it is a control character, or a mark that reverses the direction of text.
pub fn is_control_or_bidi(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// JSON requires escapes only below U+0020.
struct TerminalSafe;

impl serde_json::ser::Formatter for TerminalSafe {
    fn write_string_fragment<W>(&mut self, out: &mut W, fragment: &str) -> io::Result<()>
    where
        W: Write + ?Sized,
    {
        let mut done = 0;
        if fragment.bytes().fold(0, u8::max) >= 0x7f {
            for (at, character) in fragment.char_indices().filter(|&(_, c)| is_control_or_bidi(c)) {
                write!(out, "{}\\u{:04x}", &fragment[done..at], u32::from(character))?;
                done = at + character.len_utf8();
            }
        }
        out.write_all(&fragment.as_bytes()[done..])
    }
}

/// Bytes as a string when they are UTF-8, and as `{"base64": "…"}` when they are not.
pub struct Shown<'a>(pub &'a [u8]);

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", BASE64.encode(self.0))]),
        }
    }
}

/// The bytes of a [`Shown`].
#[derive(Debug, Deserialize)]
#[serde(try_from = "Spelling")]
pub struct Decoded(pub Vec<u8>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Binary { base64: String },
}

impl TryFrom<Spelling> for Decoded {
    type Error = base64::DecodeError;

    fn try_from(spelling: Spelling) -> Result<Self, Self::Error> {
        match spelling {
            Spelling::Text(text) => Ok(Self(text.into_bytes())),
            Spelling::Binary { base64 } => BASE64.decode(base64).map(Self),
        }
    }
}
