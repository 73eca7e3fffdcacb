//! The values of the flags and of a mix file's keys.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::base::units::{parse_bytes, parse_duration};

const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn parse_time(text: &str, least: &str) -> Result<Duration, String> {
    let range = parse_duration(least)?..=MAX_TIME;
    let time = Some(parse_duration(text)?).filter(|time| range.contains(time));
    time.ok_or_else(|| format!("expected {least} to a year"))
}

pub fn parse_count(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let count = text.replace('_', "").parse().ok().filter(|count| range.contains(count));
    count
        .ok_or_else(|| format!("expected a whole number from {} to {}", range.start(), range.end()))
}

pub fn parse_rate(text: &str) -> Result<u64, String> {
    parse_count(text, 1..=1_000_000_000).map(u64::from)
}

pub fn parse_size(text: &str) -> Result<u32, String> {
    match parse_bytes(text)? {
        bytes @ ..=1_024_000 => Ok(bytes as u32),
        _ => Err("expected at most 1000KiB".into()),
    }
}

/// An amount of disk space. A bare small number is likely to have lost its unit.
pub fn parse_space(text: &str) -> Result<u64, String> {
    match parse_bytes(text)? {
        bytes @ 1_000_000.. => Ok(bytes),
        _ => Err("expected at least 1MB".into()),
    }
}

/// Gives a share of one.
pub fn parse_headroom(text: &str) -> Result<f64, String> {
    parse_count(text.trim_end_matches('%'), 0..=90).map(|percent| f64::from(percent) / 100.0)
}

/// Gives bytes a second. It insists on `bit`, because `10Gb` and `10GB` are too easily confused.
pub fn parse_link(text: &str) -> Result<f64, &'static str> {
    let text = text.to_lowercase();
    let bits = [("gbit", 1e9), ("mbit", 1e6)].into_iter().find_map(|(unit, scale)| {
        let number: f64 = text.trim_end_matches("/s").strip_suffix(unit)?.trim().parse().ok()?;
        Some(number * scale).filter(|bits| (1e6..=1e14).contains(bits))
    });
    bits.map(|bits| bits / 8.0).ok_or("write it like 500Mbit or 25Gbit")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_given_in_bits() {
        assert_eq!(["10Gbit", "2.5 gbit/s"].map(parse_link), [Ok(1.25e9), Ok(312.5e6)]);
        assert!(["10", "10GB", "0Gbit", "nanGbit"].iter().all(|text| parse_link(text).is_err()));
    }
}
