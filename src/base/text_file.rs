//! Reads text files as people save them: in UTF-8, or in the UTF-16 that Windows tools write.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// A device or a data file that is named by mistake is not read whole.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads all of `input`, and drops its byte-order mark. Invalid bytes become replacement characters,
/// which do no harm in a comment.
pub fn decode(input: &mut dyn Read) -> io::Result<String> {
    io::read_to_string(
        DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .strip_bom(true)
            .build(input),
    )
}

/// Reads a small file, and gives `\n` for every line end.
pub fn read(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_FILE_BYTES + 1);
    let text = decode(&mut file)?;
    if file.limit() == 0 {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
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
