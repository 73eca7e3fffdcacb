//! Tells the operator of what cannot be read. Clients retry, and one line about each place is enough.

use std::collections::VecDeque;

use super::state::QueryState;
use crate::base::ids::FileId;
use crate::engine::replicas::Replicas;
use crate::format::layout::Layout;

const REMEMBERED: usize = 256;

/// What has been logged about some byte of a file.
#[derive(Clone, Copy, PartialEq)]
enum ReadError {
    Failure(u64),
    /// With the partition that has met it.
    Damage(u64, u32),
}

#[derive(Default)]
pub struct ReadErrors(VecDeque<(FileId, ReadError)>);

impl ReadErrors {
    /// Whether a failure to read this place has not been reported yet.
    pub fn of_failure(&mut self, file: FileId, at: u64) -> bool {
        self.is_first(file, ReadError::Failure(at))
    }

    pub fn of_damage(
        &mut self,
        partition: u32,
        state: &QueryState,
        file: FileId,
        at: u64,
        replicas: &mut Replicas,
        layout: &Layout,
    ) {
        let consequence = replicas.note_damage(file);
        let Some(replica) = replicas.get(file.log) else { return };
        if !self.is_first(file, ReadError::Damage(at, partition)) {
            return;
        }
        let offset = match state {
            QueryState::Probe(offset, _) => format!(" at offset {}", offset.0),
            QueryState::Read(read) => format!(" at offset {}", read.next_offset.0),
            _ => String::new(),
        };
        let (path, topic) = (layout.file(file), &replica.spec().topic);
        tracing::error!(
            "{path:?} of topic {topic} is damaged at byte {at}, which partition {partition} needs{offset}; {consequence}"
        );
    }

    fn is_first(&mut self, file: FileId, error: ReadError) -> bool {
        let is_first = !self.0.contains(&(file, error));
        if is_first {
            self.0.truncate(REMEMBERED - 1);
            self.0.push_front((file, error));
        }
        is_first
    }
}
