//! Text on its way in from the command line and out to a terminal or a pipe.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use super::{Outcome, json};
use crate::base::json::is_control_or_bidi;

/// `bytes` in a form that cannot steer a terminal: control characters other than tab, marks that
/// reverse the direction of text, and bytes that are not UTF-8 become escapes.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_control_or_bidi(character) && character != '\t' {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Writes a message's field and what follows it. Only a terminal gets the bytes escaped.
pub fn write_field(
    out: &mut impl Write,
    bytes: &[u8],
    after: &str,
    is_terminal: bool,
) -> io::Result<()> {
    match is_terminal {
        true => out.write_all(printable(bytes).as_bytes())?,
        false => out.write_all(bytes)?,
    }
    out.write_all(after.as_bytes())
}

/// Writes a command's report to standard output.
pub fn report(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Outcome {
    let mut out = io::BufWriter::new(io::stdout().lock());
    written(write(&mut out).and_then(|()| out.flush()))
}

/// Reports something done, as an object or as a sentence.
pub fn announce(as_json: bool, object: &impl Serialize, sentence: &str) -> Outcome {
    announce_lines(as_json, object, &[sentence])
}

/// The same in several lines. A line break within one is escaped, since it may be part of a name.
pub fn announce_lines(
    as_json: bool,
    object: &impl Serialize,
    lines: &[impl AsRef<str>],
) -> Outcome {
    report(|out| match as_json {
        true => json::write_line(out, object),
        false => {
            lines.iter().try_for_each(|it| writeln!(out, "{}", printable(it.as_ref().as_bytes())))
        }
    })
}

/// The start of a sentence about what is done, or would be: "Deleted", or "Nothing was changed. This would delete".
pub fn deed(is_dry_run: bool, verb: &str, past: &str) -> String {
    if is_dry_run { format!("Nothing was changed. This would {verb}") } else { past.into() }
}

/// Does `work` for each name. One that fails keeps none of the others from being tried.
pub fn for_each(names: &[String], mut work: impl FnMut(&str) -> Outcome) -> Outcome {
    let failures = names.iter().filter_map(|name| work(name).err());
    failures
        .reduce(|earlier, next| {
            warn(&earlier.to_string());
            next
        })
        .map_or(Ok(()), Err)
}

/// Such as `1h 2m 3s`.
pub fn age(ms: i64) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(ms.max(0) / 1000))
}

/// Writes one line to standard error.
pub fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "keelmq: {}", printable(message.as_bytes()));
}

/// Judges a write to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn written(result: io::Result<()>) -> Outcome {
    match result {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// "1 message", "2 messages".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("expected NAME=VALUE"),
    }
}

pub fn parse_group(text: &str) -> Result<String, &'static str> {
    let fits = (1..=i16::MAX as usize).contains(&text.len());
    fits.then(|| text.to_owned()).ok_or("a group's name has 1 to 32767 bytes")
}

/// A tab is hard to type in a shell, so `\t` stands for one.
pub fn parse_separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('\n') {
        return Err("a separator cannot be empty or hold a line break");
    }
    Ok(text.replace("\\t", "\t"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_steers_a_terminal_is_left_raw() {
        let bytes = ["é\t\x1b[2J\r\n\u{9b}\u{202e}".as_bytes(), b"\xff"].concat();
        assert_eq!(printable(&bytes), "é\t\\u{1b}[2J\\r\\n\\u{9b}\\u{202e}\\xff");
    }
}
