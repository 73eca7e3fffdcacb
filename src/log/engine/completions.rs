//! Hands each finished operation to the part that started it, and stops the logs that it failed.

use super::Engine;
use crate::base::ids::LogFile;
use crate::base::position::LogPosition;
use crate::base::time::Moment;
use crate::cache::Cache;
use crate::io::{Completion, DiskError, FileOp, Io, Op, Token, is_out_of_space};
use crate::log::LogError;
use crate::log::disk::{Done, Purpose};
use crate::log::journal::Event;
use crate::log::state::{Answers, Log};

impl Engine {
    pub fn handle(&mut self, completion: Completion, io: &mut dyn Io, now: Moment) {
        let key = match completion.token {
            Token::LogFile(key) => key,
            Token::Space => {
                return self.disk.space.handle(completion, self.cache.taken_bytes(), now);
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
        self.disk.handle(key, completion, &mut done);
        done.drain(..).for_each(|done| self.on_file(done, now));
        self.done = done;
    }

    fn on_journal(&mut self, event: Event, now: Moment) {
        self.disk.on_journal_progress();
        match &event {
            Event::Written => self.journal_sync_began = now,
            Event::Synced => self.tally.journal.syncs.record(now - self.journal_sync_began, 1),
            Event::Failed(error) => tracing::error!(
                "{error}; other logs commit to their own segments until the next start"
            ),
        }
        for (id, bytes) in self.journal.members() {
            let Some(log) = self.logs.mark_ready(*id).filter(|log| !log.has_failed) else {
                continue;
            };
            match &event {
                Event::Written => log.on_written(bytes.end, &mut self.answers),
                Event::Synced => log.on_synced(bytes.clone(), &mut self.answers),
                Event::Failed(error) => fail(log, error, &mut self.cache, &mut self.answers),
            }
        }
        if let Event::Synced = event {
            self.journal.dismiss_members();
        }
    }

    fn on_file(&mut self, mut done: Done, now: Moment) {
        if done.shortage().is_some()
            && !self.is_closing
            && self.logs.get(done.file.log).is_some_and(|log| !log.has_failed)
        {
            return self.disk.hold(done, now);
        }
        self.disk.recycle(&mut done.op);
        match done.purpose {
            Purpose::Load => self.queries.on_loaded(done, &mut self.cache, now),
            Purpose::Checkpoint => {
                let id = done.file.log;
                if let Err(error) = self.checkpointer.on_done(done)
                    && let Some(log) = self.logs.mark_ready(id)
                {
                    fail(log, &error, &mut self.cache, &mut self.answers);
                }
            }
            Purpose::Commit | Purpose::WriteBack => self.on_log_io(done, now),
        }
    }

    fn on_log_io(&mut self, Done { file, op, result, .. }: Done, now: Moment) {
        let Some(log) = self.logs.mark_ready(file.log).filter(|log| !log.has_failed) else {
            return;
        };
        match (file.file, op, result) {
            // Reserving space only saves time. If there is none, the write will say so.
            (_, FileOp::Allocate { .. } | FileOp::Truncate { .. }, _) => log.segments.on_resized(),
            (_, _, Err(error)) => fail(log, &error, &mut self.cache, &mut self.answers),
            (LogFile::Segment(segment), FileOp::Write { at, .. }, Ok(())) => {
                log.segments.on_written(LogPosition::start_of(segment) + at as usize);
                if let Some(end) = log.segments.written_commit() {
                    log.on_written(end, &mut self.answers);
                }
                self.cache.set_tail(file.log, log.tail.end(), log.spec.segment_bytes);
                log.tail.retire(file.log, log.segments.written(), &mut self.cache);
            }
            (LogFile::Segment(_), _, Ok(())) => {
                self.tally.direct.syncs.record(now - log.segments.sync_began, 1);
                if let Some(end) = log.segments.on_synced() {
                    log.on_synced(LogPosition::default()..end, &mut self.answers);
                }
            }
            (_, _, Ok(())) => {
                let slot = log.index_writer.on_written(&mut log.partitions, &mut self.cache);
                self.memory.note_index(log, slot);
            }
        }
    }
}

/// Overwriting the journal needs space where its blocks are shared with a snapshot or a reflink copy.
/// The write harms only its own blocks, so it can be made again. A sync never can.
fn lacks_space(Completion { op, result, .. }: &Completion) -> bool {
    result.as_ref().is_err_and(is_out_of_space) && matches!(op, Op::File(_, FileOp::Write { .. }))
}

fn fail(log: &mut Log, error: &DiskError, cache: &mut Cache, answers: &mut Answers) {
    if !log.has_failed {
        tracing::error!(
            "{error}; topic {} takes no writes to this log until the next start",
            log.spec.topic
        );
        log.stop(LogError::Storage, cache, answers);
    }
}
