//! What the caller of a check chooses, and what it is told.

use super::Finding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Check,
    Repair,
}

pub trait Observer {
    /// It is called before anything is done about the finding. An error calls a repair off.
    fn on_finding(&self, finding: &Finding) -> Result<(), String>;
    fn on_progress(&self, done_bytes: u64, total_bytes: u64);
}

#[derive(Debug, Default, serde::Serialize)]
pub struct Summary {
    pub logs: u64,
    pub bytes: u64,
    /// Findings other than notes, and how many of them cannot be repaired.
    pub damage: u64,
    pub beyond_repair: u64,
    /// Where a repair has put the files that it replaced, within the directory.
    pub set_aside: Option<String>,
}
