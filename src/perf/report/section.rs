//! A titled group of rows in a report, with a cell for each run.

use super::text::{grouped, significant};
use super::{Report, Throughput};

/// What stands in the cell of a run that lacks a figure which another run has.
const ABSENT: &str = "-";

pub struct Section<'a> {
    pub title: &'static str,
    /// Each row's name, and its cell for each run.
    pub rows: Vec<(&'static str, Vec<String>)>,
    runs: &'a [Report],
}

impl<'a> Section<'a> {
    pub(super) fn new(title: &'static str, runs: &'a [Report]) -> Self {
        Self { title, rows: Vec::new(), runs }
    }

    /// Adds a row, unless no run has anything to put in it.
    pub(super) fn text(
        mut self,
        name: &'static str,
        cell: impl Fn(&Report) -> Option<String>,
    ) -> Self {
        if self.runs.iter().any(|run| cell(run).is_some()) {
            let cells = self.runs.iter().map(|run| cell(run).unwrap_or_else(|| ABSENT.to_owned()));
            self.rows.push((name, cells.collect()));
        }
        self
    }

    /// Adds a row in which each later run also shows its ratio to the first.
    pub(super) fn figure(
        self,
        name: &'static str,
        format: fn(f64) -> String,
        value: impl Fn(&Report) -> Option<f64>,
    ) -> Self {
        let first = self.runs.first();
        self.text(name, |run| {
            let own = value(run)?;
            let base = first.filter(|first| !std::ptr::eq(*first, run)).and_then(&value);
            Some(match base.filter(|&base| base > 0.0) {
                Some(base) => format!("{} ({}×)", format(own), significant(own / base)),
                None => format(own),
            })
        })
    }

    pub(super) fn throughput(self, of: fn(&Report) -> Option<&Throughput>) -> Self {
        let megabytes = |bytes: f64| significant(bytes / 1e6);
        self.figure("messages/s", grouped, |run| Some(of(run)?.messages_per_s))
            .figure("MB/s", megabytes, |run| Some(of(run)?.bytes_per_s))
            .figure("requests/s", grouped, |run| Some(of(run)?.requests_per_s))
    }
}
