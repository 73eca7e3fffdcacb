//! Replicas that have moved away, and may come back while the journal or a checkpoint still has their old bytes.

use std::collections::BTreeMap;

use super::Engine;
use super::replication::JournalMark;
use crate::base::ids::LogId;
use crate::storage::{LogSpec, OpenLog};

/// Each with the log as it has come back, if it has.
#[derive(Default)]
pub struct Departed(BTreeMap<LogId, (JournalMark, Option<OpenLog>)>);

impl Departed {
    /// Gives the log back, unless it has to wait.
    pub fn hold(&mut self, open: OpenLog) -> Option<OpenLog> {
        let Some((_, held)) = self.0.get_mut(&open.spec.id) else { return Some(open) };
        *held = Some(open);
        None
    }

    pub fn held_spec(&mut self, log: LogId) -> Option<&mut LogSpec> {
        Some(&mut self.0.get_mut(&log)?.1.as_mut()?.spec)
    }

    pub fn drop_held(&mut self, log: LogId) {
        self.0.entry(log).and_modify(|it| it.1 = None);
    }
}

impl Engine {
    /// For a log that has been dropped, and still exists on other nodes.
    pub fn note_departure(&mut self, log: LogId) {
        let mark = self.forget_log(log);
        self.departed.0.insert(log, (mark, None));
    }

    #[inline]
    pub(super) fn open_returned_logs(&mut self) {
        if self.departed.0.is_empty() {
            return;
        }
        for (log, (mut mark, held)) in std::mem::take(&mut self.departed.0) {
            match self.is_past(&mut mark) {
                true => held.into_iter().for_each(|it| self.open_log(it)),
                false => _ = self.departed.0.insert(log, (mark, held)),
            }
        }
    }
}
