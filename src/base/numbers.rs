//! Numbers and times, written for people.

/// A whole number with its thousands set apart.
pub fn grouped(number: f64) -> String {
    let mut digits = (number.round() as u64).to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// Microseconds, in the unit that suits them.
pub fn format_micros(us: f64) -> String {
    match us {
        ..999.5 => format!("{} µs", significant(us)),
        999.5..999_500.0 => format!("{} ms", significant(us / 1e3)),
        _ => format!("{} s", significant(us / 1e6)),
    }
}

/// About three significant digits, which is what the histograms keep, and no trailing zeros.
pub fn significant(number: f64) -> String {
    let decimals = match number {
        ..0.1 => 4,
        0.1..1.0 => 3,
        1.0..10.0 => 2,
        10.0..100.0 => 1,
        _ => return grouped(number),
    };
    format!("{number:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_written_for_people() {
        let counts = [0.0, 999.4, 1000.0, 123_456.0, 1_234_567.0].map(grouped);
        assert_eq!(counts, ["0", "999", "1,000", "123,456", "1,234,567"]);
        let times = [0.0, 0.25, 10.0, 999.0, 999.9, 12_340.0, 2_500_000.0].map(format_micros);
        assert_eq!(times, ["0 µs", "0.25 µs", "10 µs", "999 µs", "1 ms", "12.3 ms", "2.5 s"]);
    }
}
