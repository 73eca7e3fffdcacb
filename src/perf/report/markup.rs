//! What the HTML page and its SVG charts share: escaping, and the colour of each run.

use super::text::printable;

/// How many colours `style.css` has for runs.
const COLOURS: usize = 8;

/// The class that gives a run its colour.
pub fn run_class(run: usize) -> String {
    format!("run{}", run % COLOURS)
}

/// `text`, safe as an element's content.
pub fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
