//! Reads a small text file as people save it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A device or a data file that is named by mistake is not read whole.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads UTF-8, or the UTF-16 that Windows tools write, and gives `\n` for every line end. What is
/// neither becomes replacement characters, which do no harm in a comment.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// For TOML, which does not know the no-break spaces of pasted text.
pub fn read_toml(path: &Path) -> io::Result<String> {
    read(path).map(|text| text.replace('\u{a0}', " "))
}

/// The one line that a file has, beside blank ones. Spaces in it and around it count.
pub fn read_password(path: &Path) -> io::Result<String> {
    match Vec::from_iter(read(path)?.lines().filter(|line| !line.trim().is_empty()))[..] {
        [] => Err(io::Error::other("it is empty")),
        [line] if line.contains('\u{fffd}') => Err(io::Error::other("it is not UTF-8")),
        [password] => Ok(password.into()),
        _ => Err(io::Error::other("it has more than one line")),
    }
}

/// The number of the line that has the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
