//! An answer that is drawn from reports, for a terminal or as a web page. Whatever a saved report
//! holds stays text in both.

use std::fmt::Write;

use super::Table;
use super::html::tabulate;
use super::terminal::{table, wrapped};
use crate::perf::report::html::page;
use crate::perf::report::markup::escaped;

#[derive(Default)]
pub struct Page {
    pub(super) subject: String,
    /// The answer itself.
    pub(super) summary: Vec<String>,
    pub(super) tables: Vec<Table>,
    /// Headings with their items. One without items is not shown.
    pub(super) lists: Vec<(&'static str, Vec<String>)>,
    /// Markup, which only the web page has.
    pub(super) plots: String,
}

impl Page {
    fn lists(&self) -> impl Iterator<Item = &(&'static str, Vec<String>)> {
        self.lists.iter().filter(|(_, items)| !items.is_empty())
    }

    /// The answer comes last, where the eye rests.
    pub fn terminal(&self) -> String {
        let mut parts = Vec::from_iter(self.tables.iter().map(table));
        parts.extend(self.lists().map(|(heading, items)| {
            format!("{heading}\n{}", String::from_iter(items.iter().map(|it| wrapped("- ", it))))
        }));
        parts.push(self.summary.iter().map(|sentence| wrapped("", sentence)).collect());
        parts.join("\n")
    }

    pub fn html(&self) -> String {
        let mut body = format!("<p class=\"about\">{}</p>\n", escaped(&self.subject));
        for sentence in &self.summary {
            let _ = writeln!(body, "<p><strong>{}</strong></p>", escaped(sentence));
        }
        for (heading, items) in self.lists() {
            let items = items.iter().map(|item| format!("<li>{}</li>\n", escaped(item)));
            let _ = writeln!(body, "<h2>{heading}</h2>\n<ul>\n{}</ul>", String::from_iter(items));
        }
        let (plots, tables) = (&self.plots, String::from_iter(self.tables.iter().map(tabulate)));
        let _ = write!(
            body,
            "<div class=\"plots\">\n{plots}</div>\n<div class=\"tables\">\n{tables}</div>\n"
        );
        page("keelmq capacity", &escaped(&self.subject), &body)
    }
}
