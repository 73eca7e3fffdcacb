//! Columns that fit what they hold: text on the left, escaped, and numbers on the right.

use std::io::{self, Write};

use super::text::printable;

pub struct Table<const N: usize> {
    headings: [&'static str; N],
    rows: Vec<[Cell; N]>,
}

pub struct Cell {
    text: String,
    is_number: bool,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&'static str; N]) -> Self {
        Self { headings, rows: Vec::new() }
    }

    pub fn push(&mut self, row: [Cell; N]) {
        self.rows.push(row);
    }

    /// Writes nothing if there are no rows.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let headings = self.headings.map(Cell::from);
        let rows = || [&headings].into_iter().chain(&self.rows);
        let columns: [_; N] = std::array::from_fn(|column| {
            let width = rows().map(|row| row[column].text.chars().count()).max().unwrap_or(0);
            (width, rows().any(|row| row[column].is_number))
        });
        for row in rows() {
            let mut line = String::new();
            for (Cell { text, .. }, (width, is_number)) in row.iter().zip(columns) {
                let padding = " ".repeat(width - text.chars().count());
                line.extend(if is_number {
                    [&*padding, text, "  "]
                } else {
                    [text, &*padding, "  "]
                });
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    /// Like [`Self::write`], after a blank line.
    pub fn write_below(&self, out: &mut dyn Write) -> io::Result<()> {
        if !self.rows.is_empty() {
            writeln!(out)?;
        }
        self.write(out)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self { text: printable(text.as_bytes()).replace('\t', "\\t"), is_number: false }
    }
}

impl From<&String> for Cell {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self { text: number.to_string(), is_number: true }
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or_else(|| "-".into(), T::into)
    }
}
