//! Tells the operator of what cannot be read. Clients retry, and one line about each place is enough.

use std::collections::VecDeque;

use super::read::Read;
use super::task::Task;
use crate::base::ids::FileId;
use crate::engine::replicas::Replicas;
use crate::format::layout::Layout;

const REMEMBERED: usize = 256;

/// What has been said of some byte of a file.
#[derive(Clone, Copy, PartialEq)]
enum Complaint {
    Failure(u64),
    /// With the partition that has met it.
    Damage(u64, u32),
}

#[derive(Default)]
pub struct Complaints(VecDeque<(FileId, Complaint)>);

impl Complaints {
    /// Whether a failure to read this place is news.
    pub fn of_failure(&mut self, file: FileId, at: u64) -> bool {
        self.is_first(file, Complaint::Failure(at))
    }

    pub fn of_damage(
        &mut self,
        partition: u32,
        task: &Task,
        file: FileId,
        at: u64,
        replicas: &mut Replicas,
        layout: &Layout,
    ) {
        let consequence = replicas.note_damage(file);
        let Some(replica) = replicas.get(file.log) else { return };
        if !self.is_first(file, Complaint::Damage(at, partition)) {
            return;
        }
        let offset = match task {
            Task::Probe(offset, _) | Task::Read(Read { next_offset: offset, .. }) => {
                format!(" at offset {}", offset.0)
            }
            _ => String::new(),
        };
        let (path, topic) = (layout.file(file), &replica.spec().topic);
        tracing::error!(
            "{path:?} of topic {topic} is damaged at byte {at}, which partition {partition} needs{offset}; {consequence}"
        );
    }

    fn is_first(&mut self, file: FileId, complaint: Complaint) -> bool {
        let is_first = !self.0.contains(&(file, complaint));
        if is_first {
            self.0.truncate(REMEMBERED - 1);
            self.0.push_front((file, complaint));
        }
        is_first
    }
}
