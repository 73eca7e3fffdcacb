//! Prometheus's text format, version 0.0.4, sent in pieces while it is written.

use std::fmt::{Display, Write};
use std::mem::take;

use tokio::sync::mpsc::Sender;

use crate::base::tally::{BOUNDS_BYTES, BOUNDS_US, Sizes, Times};
use crate::http::channel::Stopping;
use crate::http::reply::Piece;

/// A piece ends with the sample, or the histogram, that takes it to this size.
const PIECE_BYTES: usize = 8 << 10;

pub type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy)]
pub enum Type {
    Counter,
    Gauge,
    Histogram,
}

/// The reader has gone, or the broker is stopping.
pub struct Ended;

impl From<Stopping> for Ended {
    fn from(Stopping: Stopping) -> Self {
        Self
    }
}

pub struct Text {
    pieces: Sender<Piece>,
    text: String,
    family: &'static str,
}

impl Text {
    pub fn new(pieces: Sender<Piece>) -> Self {
        Self { pieces, text: String::new(), family: "" }
    }

    /// Starts the metric that the next samples belong to.
    pub fn family(&mut self, name: &'static str, kind: Type, help: &'static str) {
        let kind = match kind {
            Type::Counter => "counter",
            Type::Gauge => "gauge",
            Type::Histogram => "histogram",
        };
        self.family = name;
        _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    pub async fn sample(&mut self, labels: Labels<'_>, value: impl Display) -> Result<(), Ended> {
        self.line("", labels, None, value);
        self.spill().await
    }

    pub async fn times(&mut self, labels: Labels<'_>, times: &Times) -> Result<(), Ended> {
        let seconds = |us| us as f64 / 1e6;
        self.histogram(labels, &BOUNDS_US.map(seconds), times.counts(), seconds(times.sum_us()));
        self.spill().await
    }

    pub async fn sizes(&mut self, labels: Labels<'_>, sizes: &Sizes) -> Result<(), Ended> {
        let bounds = BOUNDS_BYTES.map(|bytes| bytes as f64);
        self.histogram(labels, &bounds, sizes.counts(), sizes.sum_bytes() as f64);
        self.spill().await
    }

    pub async fn finish(self) -> Result<(), Ended> {
        self.pieces.send(Piece::Last(self.text.into())).await.map_err(|_| Ended)
    }

    async fn spill(&mut self) -> Result<(), Ended> {
        if self.text.len() < PIECE_BYTES {
            return Ok(());
        }
        self.pieces.send(Piece::More(take(&mut self.text).into())).await.map_err(|_| Ended)
    }

    fn histogram(&mut self, labels: Labels, bounds: &[f64], counts: &[u64], sum: f64) {
        let mut total = 0;
        for (at, count) in counts.iter().enumerate() {
            total += count;
            let bound = bounds.get(at).map_or("+Inf".into(), f64::to_string);
            self.line("_bucket", labels, Some(("le", &bound)), total);
        }
        self.line("_sum", labels, None, sum);
        self.line("_count", labels, None, total);
    }

    fn line(
        &mut self,
        suffix: &str,
        labels: Labels,
        last: Option<(&str, &str)>,
        value: impl Display,
    ) {
        self.text.extend([self.family, suffix]);
        let mut before = "{";
        for (name, value) in labels.iter().copied().chain(last) {
            self.text.extend([std::mem::replace(&mut before, ","), name, "=\""]);
            escape(value, &mut self.text);
            self.text.push('"');
        }
        _ = writeln!(self.text, "{} {value}", if before == "{" { "" } else { "}" });
    }
}

/// The format has escapes only for a quote, a backslash and a line feed. So that no other control
/// character reaches a terminal, the value itself spells it `\u{1b}`; and so that two names never
/// give one value, it does the same for a backslash before `u{`.
fn escape(value: &str, out: &mut String) {
    for (at, character) in value.char_indices() {
        let mimics = character == '\\' && value[at + 1..].starts_with("u{");
        match character {
            '\n' => out.push_str("\\n"),
            _ if mimics || crate::base::json::is_control_or_bidi(character) => {
                _ = write!(out, "\\{}", character.escape_unicode())
            }
            '"' | '\\' => out.extend(['\\', character]),
            _ => out.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_on_its_line_and_distinct_from_its_imitation() {
        for (value, escaped) in [
            ("a\"} 1\nb\\", r#"a\"} 1\nb\\"#),
            ("\x1b\u{202e}é", r"\\u{1b}\\u{202e}é"),
            (r"\u{1b}", r"\\u{5c}u{1b}"),
        ] {
            let mut out = String::new();
            escape(value, &mut out);
            assert_eq!(out, escaped);
        }
    }
}
