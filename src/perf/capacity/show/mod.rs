//! Reports and answers in words and rows. The terminal and the web page show the same ones, and each makes
//! the text safe for itself.

mod fleet;
mod html;
mod network;
mod page;
mod server;
mod sizing;
mod terminal;

pub use self::fleet::comparison;
pub use self::html::html;
pub use self::network::network;
pub use self::page::Page;
pub use self::server::line;
pub use self::sizing::{check, sizing};
pub use self::terminal::terminal;
use crate::perf::report::{micros, significant};

/// The first row holds the headings, and each row's first cell names it.
pub struct Table {
    title: String,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Nothing, if there are no rows.
    fn new<const COLUMNS: usize>(
        title: impl Into<String>,
        headings: [&str; COLUMNS],
        rows: impl Iterator<Item = [String; COLUMNS]>,
    ) -> Option<Self> {
        let rows: Vec<_> =
            [headings.map(String::from)].into_iter().chain(rows).map(Vec::from).collect();
        (rows.len() > 1).then(|| Self { title: title.into(), rows })
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn shards(count: usize) -> String {
    counted(count, "shard")
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Seconds, in the unit that suits them.
pub fn span(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{} s", significant(seconds)),
        120.0..7200.0 => format!("{} min", significant(seconds / 60.0)),
        7200.0..172_800.0 => format!("{} h", significant(seconds / 3600.0)),
        _ => format!("{} days", significant(seconds / 86_400.0)),
    }
}

fn latency(us: Option<u64>) -> String {
    us.map_or("-".into(), |us| micros(us as f64))
}
