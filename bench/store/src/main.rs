//! Measures the embedded store. `compare.rs` and `memory.rs` say what each figure is.

mod compare;
mod memory;
mod subjects;

use std::path::Path;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str =
    "usage: store-bench compare DIRECTORY [ROUNDS] | (list | map) DIRECTORY [ENTRIES]";
const ENTRY_BYTES: usize = 1024;

fn main() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let ([mode, directory], count) = match &arguments[..] {
        [mode, directory] => ([mode, directory], None),
        [mode, directory, count] => {
            ([mode, directory], Some(count.parse::<std::num::NonZero<u64>>()?.get()))
        }
        _ => return Err(USAGE.into()),
    };
    let directory = Path::new(directory);
    match mode.as_str() {
        "compare" => compare::run(directory, count.unwrap_or(5)),
        "list" => memory::list(directory, count.unwrap_or(10_000_000)),
        "map" => memory::map(directory, count.unwrap_or(10_000_000)),
        _ => Err(USAGE.into()),
    }
}

/// A value that says which it is, and that nothing below can compress.
fn value(number: u64, bytes: usize) -> Vec<u8> {
    let words =
        (0..bytes as u64 / 8).map(|it| (number << 8 | it).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    Vec::from_iter(words.map(u64::to_le_bytes)).into_flattened()
}

fn check(is_right: bool, what: &str) -> Result {
    if is_right { Ok(()) } else { Err(format!("wrong result: {what}").into()) }
}
