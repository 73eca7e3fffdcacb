//! What the parts of a check know of the log that is being checked.

use crate::base::position::LogPosition;
use crate::format::checkpoint::Checkpoint;
use crate::storage::LogSpec;
use crate::storage::recovery::{Files, Source};

/// A log as it is found.
pub struct StoredLog<'a, 'io> {
    pub spec: &'a LogSpec,
    pub files: Files,
    pub source: Source<'a, 'io>,
    /// The newer checkpoint. Without any, one that has the indexes rebuilt.
    pub saved: Checkpoint,
    /// How far a journal shows it to have been durable.
    pub journaled: LogPosition,
    /// Nothing says how the transactions that are open at its end have ended.
    pub distrusts_open_transactions: bool,
}
