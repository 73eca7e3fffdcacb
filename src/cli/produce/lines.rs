//! Cuts input into lines, however it was saved, without ever reading unless told to.
//!
//! A line ends with LF or CRLF, or with the input; in input that has no LF at all, with CR. A
//! byte-order mark at the start is dropped, and if it announces UTF-16 the text becomes UTF-8. All
//! other bytes pass unchanged.
//!
//! `encoding_rs` is called directly. The reader of `encoding_rs_io` would wait for three bytes before
//! it gave out a short first line, and would replace damaged UTF-16 where this must stop.

use std::io::{self, BufRead, ErrorKind, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

const CHUNK_BYTES: usize = 256 << 10;
/// Keeps input that has no line breaks from filling the memory.
const MAX_LINE_BYTES: usize = 128 << 20;
const MAX_MARK_BYTES: usize = 3;

enum Decoding {
    /// The first bytes, which are too few to tell whether they are a byte-order mark.
    Undecided(Vec<u8>),
    Unchanged,
    Utf16(Decoder),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next<'a> {
    Line(&'a [u8]),
    /// No whole line is here yet: call [`Lines::fill`].
    NeedsInput,
    End,
    /// The next line cannot be read, for this reason.
    Bad(&'static str),
}

pub struct Lines {
    decoding: Decoding,
    chunk: Vec<u8>,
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
            decoding: Decoding::Undecided(Vec::new()),
            chunk: vec![0; CHUNK_BYTES],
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
            None if !self.at_end => return Next::NeedsInput,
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
        self.text.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);

        let head;
        let mut bytes = &self.chunk[..read_bytes];
        if let Decoding::Undecided(first) = &mut self.decoding {
            first.extend_from_slice(bytes);
            if first.len() < MAX_MARK_BYTES && !first.contains(&b'\n') && !self.at_end {
                return Ok(());
            }
            head = std::mem::take(first);
            let (encoding, mark_bytes) = Encoding::for_bom(&head).unwrap_or((UTF_8, 0));
            bytes = &head[mark_bytes..];
            self.decoding = match encoding == UTF_8 {
                true => Decoding::Unchanged,
                false => Decoding::Utf16(encoding.new_decoder_without_bom_handling()),
            };
        }
        if let Decoding::Utf16(decoder) = &mut self.decoding {
            let end = self.text.len();
            let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
            self.text.resize(end + room.expect("a chunk is far smaller than memory"), 0);
            let (result, _, written_bytes) = decoder.decode_to_utf8_without_replacement(
                bytes,
                &mut self.text[end..],
                self.at_end,
            );
            self.text.truncate(end + written_bytes);
            self.is_damaged = result != DecoderResult::InputEmpty;
        } else {
            self.text.extend_from_slice(bytes);
        }
        self.has_line_feed = self.has_line_feed || self.text[self.searched..].contains(&b'\n');
        if self.at_end && !self.has_line_feed {
            self.text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
            self.searched = 0;
        }
        Ok(())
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
                Next::NeedsInput => lines.fill(input.by_ref().take(step)).unwrap(),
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
    fn a_short_first_line_and_invalid_utf8_pass_at_once() {
        let mut lines = Lines::new();
        lines.fill(&b"\xff\n"[..]).unwrap();
        assert_eq!(lines.next(), Next::Line(b"\xff"));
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
