//! Sizes and durations as people write them: `64MiB`, `1.5 GB`, `250ms`, `2h`.

use std::time::Duration;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Parses a size. `KB`, `MB`, … are powers of 1000; `KiB`, `MiB`, … and bare `K`, `M`, … of 1024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let scale = |unit: &str| {
        if matches!(unit, "" | "b") {
            return Some(1);
        }
        let power = "kmgt".find(unit.chars().next()?)? as u32 + 1;
        match &unit[1..] {
            "" | "i" | "ib" => Some(1024_u64.pow(power)),
            "b" => Some(1000_u64.pow(power)),
            _ => None,
        }
    };
    parse_scaled(text, scale)
        .ok_or_else(|| format!("{text:?} is not a size; write it like 512, 16KiB or 1.5GiB"))
}

/// Parses a duration, which needs a unit unless it is zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const SECOND: u64 = 1_000_000_000;
    let scale = |unit: &str| match unit {
        "" if text.trim() == "0" => Some(0),
        "ns" => Some(1),
        "us" | "µs" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" | "sec" => Some(SECOND),
        "m" | "min" => Some(60 * SECOND),
        "h" => Some(3_600 * SECOND),
        "d" => Some(86_400 * SECOND),
        _ => None,
    };
    parse_scaled(text, scale)
        .map(Duration::from_nanos)
        .ok_or_else(|| format!("{text:?} is not a duration; write it like 500us, 5ms, 30s or 2h"))
}

fn parse_scaled(text: &str, scale: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let scale = scale(unit.trim_start())?;
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(scale);
    }
    let value = (number.parse::<f64>().ok()? * scale as f64).round();
    (scale > 1 && value < u64::MAX as f64).then_some(value as u64)
}

/// Writes a size in binary units, with at most one decimal.
pub fn format_bytes(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let value = format!("{:.1}", bytes as f64 / 1024_f64.powi(power as i32));
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", value.trim_end_matches(".0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_any_letter_case_and_spacing() {
        for text in ["64MiB", "64 mib", " 64M ", "65536KiB", "67108864", "0.0625GiB"] {
            assert_eq!(parse_bytes(text), Ok(64 << 20), "{text}");
        }
        assert_eq!(parse_bytes("2kB"), Ok(2000));
        for text in ["", "MiB", "-1", "1.5", "1e3", "7 µB", "99999999TiB", "1..2K"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("2H"), Ok(Duration::from_secs(7200)));
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        assert!(parse_duration("5").is_err());
    }

    #[test]
    fn sizes_are_written_briefly() {
        let written = [0, 1000, 1536, 10 << 20].map(format_bytes);
        assert_eq!(written, ["0 B", "1000 B", "1.5 KiB", "10 MiB"]);
    }
}
