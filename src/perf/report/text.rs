//! Numbers, names and columns, written for people.

use crate::base::json::is_control_or_bidi;

/// Lines of a name and its cells, with the names set to the left and each column to the right.
pub fn aligned(lines: &[(String, Vec<String>)]) -> String {
    let columns = lines.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0);
    let width = |text: &String| text.chars().count();
    let name_width = lines.iter().map(|(name, _)| width(name)).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns)
        .map(|column| lines.iter().filter_map(|(_, cells)| cells.get(column)).map(width).max())
        .map(Option::unwrap_or_default)
        .collect();
    let mut out = String::new();
    for (name, cells) in lines {
        out += name;
        let mut padding = name_width - width(name);
        for (cell, column_width) in cells.iter().zip(&widths) {
            out.extend(std::iter::repeat_n(' ', padding + 3 + column_width - width(cell)));
            out += cell;
            padding = 0;
        }
        out.push('\n');
    }
    out
}

/// `text` without the control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(is_control_or_bidi, "\u{fffd}")
}

/// A whole number with its thousands set apart.
pub fn grouped(number: f64) -> String {
    let mut digits = (number.round() as u64).to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// Microseconds, in the unit that suits them.
pub fn micros(us: f64) -> String {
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
        let times = [0.0, 0.25, 10.0, 999.0, 999.9, 12_340.0, 2_500_000.0].map(micros);
        assert_eq!(times, ["0 µs", "0.25 µs", "10 µs", "999 µs", "1 ms", "12.3 ms", "2.5 s"]);
    }
}
