//! Hands each finished operation to the part that started it, and stops the logs that it failed.

use super::Engine;
use crate::base::ids::LogFile;
use crate::base::time::Moment;
use crate::cache::Cache;
use crate::io::{Completion, DiskError, FileOp, Io, Op, Token, is_out_of_space};
use crate::partition::LogError;
use crate::replica::{Answers, Replica};
use crate::storage::{Done, Purpose, RoundEvent};

impl Engine {
    pub fn handle(&mut self, completion: Completion, io: &mut dyn Io, now: Moment) {
        let key = match completion.token {
            Token::LogFile(key) => key,
            Token::Space => {
                return self.disk.on_space_measured(completion, self.cache.taken_bytes(), now);
            }
            _ if lacks_space(&completion) && !self.is_closing && !self.journal.has_failed() => {
                return self.disk.hold_journal_write(completion.op);
            }
            _ => {
                let event = self.journal.handle(completion, io);
                return event.into_iter().for_each(|event| self.on_journal(event, now));
            }
        };
        let mut done = std::mem::take(&mut self.done);
        self.disk.handle(key, completion, now, &mut done);
        done.drain(..).for_each(|done| self.on_file(done, now));
        self.done = done;
    }

    fn on_journal(&mut self, event: RoundEvent, now: Moment) {
        self.disk.on_journal_progress();
        match &event {
            RoundEvent::Written => self.rounds.on_written(now),
            RoundEvent::Synced => {
                self.rounds.on_synced(&self.disk, &mut self.tally, &mut self.recorder, now)
            }
            RoundEvent::Failed(error) => tracing::error!(
                "{error}; other logs commit to their own segments until the next start"
            ),
        }
        for (id, bytes) in self.journal.members() {
            let Some(replica) = self.replicas.change(*id).filter(|replica| !replica.has_failed())
            else {
                continue;
            };
            match &event {
                RoundEvent::Written => replica.on_round_written(bytes.end, now, &mut self.answers),
                RoundEvent::Synced => {
                    replica.on_round_synced(bytes.clone(), now, &mut self.answers)
                }
                RoundEvent::Failed(error) => {
                    fail(replica, error, &mut self.cache, &mut self.answers)
                }
            }
        }
        if let RoundEvent::Synced = event {
            self.journal.clear_members();
        }
    }

    fn on_file(&mut self, mut done: Done, now: Moment) {
        if done.shortage().is_some()
            && !self.is_closing
            && self.replicas.get(done.file.log).is_some_and(|replica| !replica.has_failed())
        {
            return self.disk.hold(done, now);
        }
        self.disk.recycle(&mut done.op);
        match done.purpose {
            Purpose::Load => {
                let was_removed = done.result.as_ref().is_err_and(DiskError::is_not_found)
                    && self.is_obsolete(done.file);
                self.queries.on_loaded(done, was_removed, &mut self.cache, now)
            }
            Purpose::Checkpoint => {
                let id = done.file.log;
                if let Err(error) = self.checkpointer.on_done(done)
                    && let Some(replica) = self.replicas.change(id)
                {
                    fail(replica, &error, &mut self.cache, &mut self.answers);
                }
            }
            Purpose::Commit | Purpose::WriteBack => self.on_log_io(done, now),
        }
    }

    fn on_log_io(&mut self, Done { file, op, result, .. }: Done, now: Moment) {
        let Some(replica) = self.replicas.change(file.log).filter(|replica| !replica.has_failed())
        else {
            return;
        };
        // Reserving space only saves time. If there is none, the write will say so.
        let is_resize = matches!(op, FileOp::Allocate { .. } | FileOp::Truncate { .. });
        let Self { cache, answers, tally, .. } = self;
        match (file.file, result) {
            (_, Err(error)) if !is_resize => fail(replica, &error, cache, answers),
            (LogFile::Segment(segment), _) => {
                replica.on_segment_done(segment, &op, cache, &mut tally.direct.syncs, now, answers)
            }
            _ => {
                let slot = replica.on_index_written(cache);
                self.memory.note_index(replica, slot);
            }
        }
    }
}

/// Overwriting the journal needs space where its blocks are shared with a snapshot or a reflink copy.
/// The write harms only its own blocks, so it can be made again. A sync never can.
fn lacks_space(Completion { op, result, .. }: &Completion) -> bool {
    result.as_ref().is_err_and(is_out_of_space)
        && matches!(op, Op::File(_, FileOp::Write { .. } | FileOp::DurableWrite { .. }))
}

fn fail(replica: &mut Replica, error: &DiskError, cache: &mut Cache, answers: &mut Answers) {
    if !replica.has_failed() {
        tracing::error!(
            "{error}; topic {} takes no writes to this log until the next start",
            replica.spec().topic
        );
        replica.fail(LogError::Storage, cache, answers);
    }
}
