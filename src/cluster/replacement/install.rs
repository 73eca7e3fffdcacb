//! The receiver's end of a copy.
//!
//! 1. *Receive* the files into `incoming/LOG.part`.
//! 2. *Commit*: silence the replica, add a checkpoint with its last vote, and rename the directory to
//!    `incoming/LOG`. From here on a start would finish the job.
//! 3. *Drop* the old log, and wait until the journal has none of its bytes, which a replay would write over the new.
//! 4. *Swap* the directories, and open the log again.

use std::mem::{discriminant, replace};
use std::path::PathBuf;

use crate::base::ids::{LogFile, LogId, NodeId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::time::Now;
use crate::engine::{Engine, JournalMark};
use crate::format::checkpoint::Checkpoint;
use crate::format::checksum::crc32c;
use crate::format::layout::{Layout, file_name, footer_group, parse_log_file};
use crate::format::manifest::Manifest;
use crate::format::mirrored::MANIFEST_FILES;
use crate::format::peer::{CopyPacket, CopyStep, Packet};
use crate::io::{
    Completion, FileOp, Io, Op, PathOp, Script, Token, is_out_of_descriptors, is_out_of_space,
};
use crate::replica::{Original, Readiness};
use crate::storage::{LogSpec, OpenLog};

/// A copy whose sender has been silent for so many ticks is given up.
const SILENT_TICKS: usize = 150;

enum Stage {
    Receiving,
    Committing(Box<Original>),
    Dropping(Box<Original>),
    Freeing(Box<Original>, JournalMark),
    Swapping(Box<Original>),
    Discarding,
    /// An operation has failed, and the next start takes it from there.
    Stuck,
    Over,
}

pub struct Install {
    pub sender: NodeId,
    pub attempt: u64,
    /// The replica is gone for a while, so changes to its settings are kept here.
    pub spec: LogSpec,
    /// Of the last step that it has taken.
    number: u32,
    stage: Stage,
    script: Option<Script>,
    is_in_flight: bool,
    /// An operation that has met a shortage. It is tried again at the next tick.
    held: Option<Op>,
    silent_ticks: usize,
    is_called_off: bool,
}

impl Install {
    pub fn begin(sender: NodeId, attempt: u64, spec: LogSpec, layout: &Layout) -> Self {
        let mut script = Script::default();
        script.path(layout.partial_replacement(spec.id), PathOp::Remove);
        script.path(layout.incoming(), PathOp::SyncDirectory);
        script.path(layout.partial_replacement(spec.id), PathOp::MakeDirectory);
        let script = Some(script);
        Self {
            sender,
            attempt,
            spec,
            number: 0,
            stage: Stage::Receiving,
            script,
            is_in_flight: false,
            held: None,
            silent_ticks: 0,
            is_called_off: false,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.stage, Stage::Over)
    }

    pub fn is_receiving(&self) -> bool {
        matches!(self.stage, Stage::Receiving)
    }

    /// For a copy that is still being received, or whose log has been deleted.
    pub fn call_off(&mut self) {
        self.is_called_off = true;
    }

    pub fn receive(
        &mut self,
        number: u32,
        step: CopyStep,
        payload: &[u8],
        engine: &mut Engine,
        now: Now,
    ) {
        if number != self.number + 1
            || !self.is_receiving()
            || self.script.is_some()
            || self.is_called_off
        {
            return;
        }
        let directory = engine.layout().partial_replacement(self.spec.id);
        (self.number, self.silent_ticks) = (number, 0);
        self.script = match step {
            CopyStep::Write { file, at, crc }
                if crc32c(payload) == crc && engine.has_room_for(self.spec.id, now.moment) =>
            {
                write(directory, &file, at, payload)
            }
            CopyStep::Finish { checkpoint_bytes } => {
                self.finish(payload, checkpoint_bytes as usize, engine, now)
            }
            _ => None,
        };
        if self.script.is_none() && !self.is_called_off {
            self.answer(false, engine);
        }
    }

    pub fn handle(&mut self, completion: Completion) {
        self.is_in_flight = false;
        // The sender tries again by itself while the replica is not yet silent.
        let may_wait = !self.is_receiving() && !self.is_called_off;
        let is_write = matches!(
            completion.op,
            Op::File(_, FileOp::Write { .. })
                | Op::Path(_, PathOp::Open { .. } | PathOp::Rename { .. })
        );
        match &completion.result {
            Err(error)
                if may_wait
                    && ((is_write && is_out_of_space(error)) || is_out_of_descriptors(error)) =>
            {
                self.held = Some(completion.op)
            }
            _ => self.script.as_mut().expect("the operation is its script's").handle(completion),
        }
    }

    pub fn tick(&mut self, key: usize, io: &mut dyn Io) {
        self.silent_ticks += usize::from(self.is_receiving() && self.script.is_none());
        self.is_called_off |= self.silent_ticks >= SILENT_TICKS;
        if let Some(op) = self.held.take() {
            self.is_in_flight = true;
            io.submit(Token::Replacement(key), op);
        }
    }

    /// `release` drops the log from all parts of the shard, and says whether they are done with it. Returns whether
    /// it has come to another stage.
    pub fn poll(
        &mut self,
        key: usize,
        engine: &mut Engine,
        release: &mut dyn FnMut(&mut Engine, LogId) -> bool,
        io: &mut dyn Io,
    ) -> bool {
        if self.is_in_flight || self.held.is_some() {
            return false;
        } else if let Some(op) = self.script.as_mut().and_then(Script::next_op) {
            self.is_in_flight = true;
            io.submit(Token::Replacement(key), op);
            return false;
        }
        let (log, before, ended) =
            (self.spec.id, discriminant(&self.stage), self.script.take().map(Script::finish));
        self.stage = match (replace(&mut self.stage, Stage::Over), ended) {
            (Stage::Discarding | Stage::Over, _) => Stage::Over,
            (Stage::Receiving, Some(Err(error))) => {
                tracing::warn!(
                    "{error}; the copy of a log of topic {} starts again",
                    self.spec.topic
                );
                self.answer(false, engine);
                self.discard(engine.layout())
            }
            _ if self.is_called_off => self.discard(engine.layout()),
            (_, Some(Err(error))) => {
                tracing::error!(
                    "{error}; a log of topic {} is out of use here until the next start",
                    self.spec.topic
                );
                Stage::Stuck
            }
            (Stage::Receiving, Some(Ok(()))) => {
                self.answer(true, engine);
                Stage::Receiving
            }
            (Stage::Committing(copy), _) => {
                self.answer(true, engine);
                Stage::Dropping(copy)
            }
            (Stage::Dropping(copy), _) => match release(engine, log) {
                true => Stage::Freeing(copy, engine.forget_log(log)),
                false => Stage::Dropping(copy),
            },
            (Stage::Freeing(copy, mut mark), _) => match engine.is_past(&mut mark) {
                true => self.swap(copy, engine.layout()),
                false => Stage::Freeing(copy, mark),
            },
            (Stage::Swapping(copy), _) => {
                engine.open_log(OpenLog::copied(self.spec.clone(), copy.checkpoint, copy.manifest));
                Stage::Over
            }
            (waiting @ (Stage::Receiving | Stage::Stuck), _) => waiting,
        };
        discriminant(&self.stage) != before
    }

    fn finish(
        &mut self,
        payload: &[u8],
        checkpoint_bytes: usize,
        engine: &mut Engine,
        now: Now,
    ) -> Option<Script> {
        let (log, (checkpoint, manifest)) =
            (self.spec.id, payload.split_at_checked(checkpoint_bytes)?);
        let (mut checkpoint, manifest) =
            (Checkpoint::decode(log, checkpoint).ok()?, Manifest::decode(log, manifest).ok()?);
        // The leader may know of partitions that this node has yet to hear of.
        let numbers = Vec::from_iter(checkpoint.partitions.iter().map(|it| it.number));
        if !self.spec.partitions.starts_with(&numbers)
            || manifest.partitions.len() > numbers.len()
            || checkpoint.end != checkpoint.end.block_start()
        {
            return None;
        }
        let consensus = checkpoint.consensus.as_deref_mut().filter(|it| it.pending.is_empty())?;
        match engine.step_group(log, now, |it, local, context| {
            it.prepare_replacement(consensus, local, context)
        })? {
            Readiness::Replace(vote) => consensus.vote = vote,
            Readiness::Refuse => return None,
            Readiness::HasIt => {
                self.answer(true, engine);
                self.is_called_off = true;
                return None;
            }
        }
        checkpoint.epoch = engine.epoch();
        let (layout, mut script) = (engine.layout(), Script::default());
        let directory = layout.partial_replacement(log);
        if manifest != Manifest::default() {
            MANIFEST_FILES
                .iter()
                .for_each(|name| script.write(directory.join(name), 0, &manifest.encode(log)));
        }
        script.write(directory.join(file_name(checkpoint.file())), 0, &checkpoint.encode(log));
        script.path(&directory, PathOp::SyncDirectory);
        script.path(directory, PathOp::Rename { to: layout.replacement(log) });
        script.path(layout.incoming(), PathOp::SyncDirectory);
        self.stage = Stage::Committing(Original { checkpoint, manifest }.into());
        Some(script)
    }

    fn swap(&mut self, copy: Box<Original>, layout: &Layout) -> Stage {
        let (log, script) = (self.spec.id, self.script.insert(Script::default()));
        script.path(layout.log(log), PathOp::Remove);
        script.path(layout.logs(), PathOp::SyncDirectory);
        script.path(layout.replacement(log), PathOp::Rename { to: layout.log(log) });
        script.path(layout.logs(), PathOp::SyncDirectory);
        script.path(layout.incoming(), PathOp::SyncDirectory);
        Stage::Swapping(copy)
    }

    /// A whole copy is called off only when its log has been deleted. The next start removes what this leaves.
    fn discard(&mut self, layout: &Layout) -> Stage {
        let script = self.script.insert(Script::default());
        script.path(layout.partial_replacement(self.spec.id), PathOp::Remove);
        script.path(layout.replacement(self.spec.id), PathOp::Remove);
        Stage::Discarding
    }

    fn answer(&mut self, is_done: bool, engine: &mut Engine) {
        self.is_called_off |= !is_done;
        let step = if is_done { CopyStep::Done } else { CopyStep::Failed };
        engine.peers().send(
            self.sender,
            &Packet::Copy(
                self.spec.id,
                CopyPacket { attempt: self.attempt, number: self.number, step },
            ),
        );
    }
}

/// `None` unless the name is that of a segment, a pack, a footer or an index, and the bytes are whole blocks.
fn write(directory: PathBuf, name: &str, at: u64, bytes: &[u8]) -> Option<Script> {
    let is_copied = |it: &LogFile| {
        matches!(
            it,
            LogFile::Segment(_)
                | LogFile::Pack(_)
                | LogFile::Footer(_)
                | LogFile::ChainFooter(_)
                | LogFile::Index { .. }
        )
    };
    let file = parse_log_file(name).filter(is_copied)?;
    let mut script = Script::default();
    let group = match file {
        LogFile::ChainFooter(number) if at == 0 => {
            Some(directory.join(file_name(footer_group(number))))
        }
        _ => None,
    };
    group.iter().for_each(|it| script.path(it, PathOp::MakeDirectory));
    script.write(directory.join(file_name(file)), at, bytes);
    group.iter().for_each(|it| script.path(it, PathOp::SyncDirectory));
    (at as usize | bytes.len()).is_multiple_of(BLOCK_BYTES).then_some(script)
}
