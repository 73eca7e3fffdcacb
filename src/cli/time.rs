//! Points in time, as people type them.

use jiff::civil::DateTime;
use jiff::{Span, SpanRelativeTo, Timestamp};

/// As milliseconds, numbers below this lie before March 1973. As seconds, they reach the year 5138.
pub const LOOKS_LIKE_SECONDS: std::ops::Range<i64> = 1..100_000_000_000;

pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Reads RFC 3339, milliseconds since 1970, or a time before now such as `-2h`.
pub fn parse_time(text: &str) -> Result<i64, String> {
    parse_at(text.trim(), now_ms())
}

fn parse_at(text: &str, now_ms: i64) -> Result<i64, String> {
    if let Ok(time_ms @ 0..) = text.parse::<i64>() {
        if LOOKS_LIKE_SECONDS.contains(&time_ms) {
            return Err(format!(
                "a number is milliseconds since 1970; for seconds, write {text}000"
            ));
        }
        return Ok(time_ms);
    }
    if let Ok(span) = text.to_lowercase().parse::<Span>() {
        let duration = span.to_duration(SpanRelativeTo::days_are_24_hours());
        let duration = duration.map_err(|_| "months and years vary in length; give days")?;
        return Ok(now_ms.saturating_sub(duration.as_millis().abs() as i64).max(0));
    }
    parse_rfc3339(text).map_err(|problem| format!("{problem}, milliseconds since 1970, or -2h"))
}

/// A time without a zone is refused: either guess would silently be hours off for someone.
pub fn parse_rfc3339(text: &str) -> Result<i64, &'static str> {
    match text.parse::<Timestamp>() {
        Ok(time) => Ok(time.as_millisecond()),
        Err(_) if text.parse::<DateTime>().is_ok() => {
            Err("the time has no zone; give one as in 2026-01-31T09:00:00Z")
        }
        Err(_) => Err("expected a time such as 2026-01-31T09:00:00Z"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: i64 = 1_769_850_000_000;

    #[test]
    fn every_spelling_of_a_time_gives_the_same_instant() {
        for text in ["2026-01-31T09:00:00Z", "2026-01-31 10:00:00+01:00", "1769850000000", "-0s"] {
            assert_eq!(parse_at(text, NOW_MS), Ok(NOW_MS), "{text}");
        }
        for text in ["-36h", "36H", "-1d12h", "36 hours ago"] {
            assert_eq!(parse_at(text, NOW_MS), Ok(NOW_MS - 36 * 3_600_000), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_time_is_refused() {
        for text in ["1769850000", "2026-01-31", "2026-01-31T09:00:00", "-5", "-1mo", "01/02/2026"]
        {
            assert!(parse_at(text, NOW_MS).is_err(), "{text}");
        }
    }
}
