//! A setting as it is typed: `retention.ms=7d`, `retention.bytes=10GB`.

use std::time::Duration;

use super::text::parse_pair;
use crate::base::units::{parse_bytes, parse_duration};

/// `NAME=VALUE`, where a time or a size with a unit becomes the plain number that brokers take.
pub fn parse_setting(text: &str) -> Result<(String, String), String> {
    let (name, value) = parse_pair(text)?;
    let (name, has_unit) =
        (name.trim().to_string(), value.trim_end().ends_with(char::is_alphabetic));
    let number = match name.to_lowercase().rsplit('.').next() {
        Some("minutes") if has_unit => {
            parse_retention(&value).map_err(|it| format!("{name}: {it}"))?.as_secs().div_ceil(60)
        }
        Some("ms") if has_unit => {
            let time = parse_retention(&value).map_err(|it| format!("{name}: {it}"))?;
            (time.subsec_nanos() % 1_000_000 == 0)
                .then_some(time.as_millis() as u64)
                .ok_or(format!("{name} counts whole milliseconds"))?
        }
        Some("bytes") if has_unit => parse_bytes(&value).map_err(|it| format!("{name}: {it}"))?,
        _ => return Ok((name, value)),
    };
    Ok((name, number.to_string()))
}

/// A duration after which data may be deleted. `1M` is a month to some, and a minute to others.
pub fn parse_retention(text: &str) -> Result<Duration, String> {
    match text.trim_end().ends_with('M') {
        true => Err(format!("{text:?} is ambiguous; write minutes like 5m, and a month as 30d")),
        false => parse_duration(text),
    }
}

/// A sentence, if the settings of the brokers give topics a retention that is rarely meant.
pub fn hasty_retention<'a>(
    mut settings: impl Iterator<Item = (&'a String, &'a String)>,
) -> Option<String> {
    let ms = settings
        .find(|it| it.0 == "log.retention.ms")?
        .1
        .parse::<u64>()
        .ok()
        .filter(|&it| it < 60_000)?;
    Some(format!(
        "topics without a retention of their own lose every message once it is {ms} ms old"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_times_and_sizes_take_units() {
        let value = |text| parse_setting(text).map(|it| it.1);
        for (text, plain) in [
            ("retention.ms=7d", "604800000"),
            ("retention.ms=1.5 H", "5400000"),
            ("retention.ms=-1", "-1"),
            ("retention.bytes=10GB", "10000000000"),
            ("segment.bytes=1GiB", "1073741824"),
            ("RETENTION.MS=1m", "60000"),
            ("offsets.retention.minutes=1d", "1440"),
            ("index.headers=7d", "7d"),
        ] {
            assert_eq!(value(text).as_deref(), Ok(plain));
        }
        for text in [
            "retention.ms=10GB",
            "retention.bytes=7d",
            "retention.ms=1us",
            "retention.ms=1M",
            "retention.ms",
        ] {
            assert!(value(text).is_err(), "{text}");
        }
    }
}
