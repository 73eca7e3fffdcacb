//! Cuts input into lines, however it was saved, without ever reading unless told to.
//!
//! A line ends with LF or CRLF, or with the input; in input that has no LF at all, with CR. A
//! byte-order mark at the start is dropped, and if it announces UTF-16 the text becomes UTF-8. All
//! other bytes pass unchanged.

use std::io::{self, BufRead, ErrorKind, Read};

const CHUNK_BYTES: usize = 256 << 10;
/// Keeps input that has no line breaks from filling the memory.
const MAX_LINE_BYTES: usize = 128 << 20;

#[derive(Clone, Copy)]
enum Encoding {
    Unknown,
    Bytes,
    Utf16(fn([u8; 2]) -> u16),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next<'a> {
    Line(&'a [u8]),
    /// No whole line is here yet: call [`Lines::fill`].
    Hungry,
    End,
    /// The next line cannot be read, for this reason.
    Bad(&'static str),
}

pub struct Lines {
    encoding: Encoding,
    chunk: Vec<u8>,
    /// Read, but too little to decode.
    undecoded: Vec<u8>,
    /// `text[start..]` has not been handed out, and `text[start..searched]` has no line break.
    text: Vec<u8>,
    start: usize,
    searched: usize,
    has_line_feed: bool,
    at_end: bool,
    is_damaged: bool,
}

impl Lines {
    pub fn new() -> Self {
        Self {
            encoding: Encoding::Unknown,
            chunk: vec![0; CHUNK_BYTES],
            undecoded: Vec::new(),
            text: Vec::new(),
            start: 0,
            searched: 0,
            has_line_feed: false,
            at_end: false,
            is_damaged: false,
        }
    }

    pub fn next(&mut self) -> Next<'_> {
        // Of the standard library's ways to find a byte, this is the vectorised one.
        self.searched += (&self.text[self.searched..]).skip_until(b'\n').unwrap_or(0);
        let line = &self.text[self.start..self.searched];
        let line = match line.strip_suffix(b"\n") {
            Some(line) => line,
            None if self.is_damaged => return Next::Bad("it is not valid UTF-16"),
            None if line.len() > MAX_LINE_BYTES => return Next::Bad("it is longer than 128 MiB"),
            None if !self.at_end => return Next::Hungry,
            None if line.is_empty() => return Next::End,
            None => line,
        };
        self.start = self.searched;
        Next::Line(line.strip_suffix(b"\r").unwrap_or(line))
    }

    /// Reads from `input` once.
    pub fn fill(&mut self, mut input: impl Read) -> io::Result<()> {
        let read_bytes = match input.read(&mut self.chunk) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        };
        self.at_end = read_bytes == 0;
        self.undecoded.extend_from_slice(&self.chunk[..read_bytes]);
        self.text.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);

        if let Encoding::Unknown = self.encoding {
            let (encoding, mark_bytes) = match self.undecoded[..] {
                [0xef, 0xbb, 0xbf, ..] => (Encoding::Bytes, 3),
                [0xff, 0xfe, ..] => (Encoding::Utf16(u16::from_le_bytes), 2),
                [0xfe, 0xff, ..] => (Encoding::Utf16(u16::from_be_bytes), 2),
                [0xef | 0xfe | 0xff] | [0xef, 0xbb] if !self.at_end => return Ok(()),
                _ => (Encoding::Bytes, 0),
            };
            self.encoding = encoding;
            self.undecoded.drain(..mark_bytes);
        }
        match self.encoding {
            Encoding::Utf16(unit) => self.decode_utf16(unit),
            _ => self.text.append(&mut self.undecoded),
        }
        self.has_line_feed = self.has_line_feed || self.text[self.searched..].contains(&b'\n');
        if self.at_end && !self.has_line_feed {
            self.text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
            self.searched = 0;
        }
        Ok(())
    }

    fn decode_utf16(&mut self, unit: fn([u8; 2]) -> u16) {
        let units = self.undecoded.as_chunks().0.iter().copied().map(unit);
        let mut used_bytes = 0;
        for character in char::decode_utf16(units).map_while(Result::ok) {
            self.text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            used_bytes += 2 * character.len_utf16();
        }
        self.undecoded.drain(..used_bytes);
        // Up to three bytes may be the start of a character.
        self.is_damaged = self.undecoded.len() > if self.at_end { 0 } else { 3 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines of `input` when it arrives `step` bytes at a time, then any problem.
    fn lines_of(mut input: &[u8], step: u64) -> Vec<String> {
        let (mut lines, mut found) = (Lines::new(), Vec::new());
        loop {
            match lines.next() {
                Next::Line(line) => found.push(String::from_utf8_lossy(line).into_owned()),
                Next::Hungry => lines.fill(input.by_ref().take(step)).unwrap(),
                Next::End => return found,
                Next::Bad(problem) => return [found, vec![problem.to_owned()]].concat(),
            }
        }
    }

    #[test]
    fn the_same_lines_come_however_the_text_is_saved_and_delivered() {
        let windows = "\u{feff}a\rb\r\n\r\né😀\r\n";
        let utf16 =
            |to_bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(to_bytes).collect();
        let files: [Vec<u8>; 4] = [
            "a\rb\n\né😀".into(),
            windows.into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            for step in [1, 2, 3, 100] {
                assert_eq!(lines_of(&file, step), ["a\rb", "", "é😀"], "{file:?} by {step}");
            }
        }
    }

    #[test]
    fn a_lone_cr_ends_lines_in_a_file_without_lf() {
        assert_eq!(lines_of(b"a\r\rb\r", 2), ["a", "", "b"]);
    }

    #[test]
    fn damaged_utf16_stops_at_its_line() {
        for file in [&b"\xff\xfea\0\n\0b"[..], b"\xff\xfea\0\n\0\x00\xd8b\0\n\0"] {
            assert_eq!(lines_of(file, 100), ["a", "it is not valid UTF-16"]);
        }
    }
}
