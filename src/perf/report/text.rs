//! Names and columns, written for people.

use crate::base::json::is_control_or_bidi;
pub use crate::base::numbers::{format_micros as micros, grouped, significant};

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
