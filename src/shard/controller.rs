//! Carries out metadata commands, all that have gathered at a time, in an order that is safe:
//!
//! 1. *Persist*: make the new logs' directories, then store the changes. This is the commit.
//! 2. *Open* the new logs on their shards, so that no shard routes to a log that is not there.
//! 3. *Publish* the changes to every shard.
//! 4. *Drop* the deleted logs, and then *remove* their directories.
//!
//! Only then are the commands answered. After a crash, start-up removes what steps 1 and 4 left.

use std::mem::take;
use std::sync::Arc;

use super::Outcome;
use super::mail::Mail;
use crate::base::ids::{LogId, ShardId, Ticket};
use crate::format::layout::{Layout, METADATA};
use crate::io::{Completion, Io, PathOp, Script, Token};
use crate::log::OpenLog;
use crate::meta::{Command, MetaError, Persist, Summary, Update, Writer};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Idle,
    Persist,
    Open,
    Publish,
    Drop,
    Remove,
}

pub struct Controller {
    writer: Writer,
    layout: Layout,
    shards: usize,
    commands: Vec<(Ticket, Command)>,
    step: Step,
    script: Script,
    /// Completions and answers that the step waits for.
    awaited: usize,
    results: Vec<(Ticket, Result<Summary, MetaError>)>,
    updates: Vec<Update>,
    created: Vec<(ShardId, OpenLog)>,
    deleted: Vec<(ShardId, LogId)>,
    /// The file may or may not hold the last changes, so nothing can follow them.
    has_failed: bool,
}

impl Controller {
    pub fn new(writer: Writer, layout: Layout, shards: usize) -> Self {
        Self {
            writer,
            layout,
            shards,
            commands: Vec::new(),
            step: Step::Idle,
            script: Script::default(),
            awaited: 0,
            results: Vec::new(),
            updates: Vec::new(),
            created: Vec::new(),
            deleted: Vec::new(),
            has_failed: false,
        }
    }

    pub fn submit(&mut self, ticket: Ticket, command: Command) {
        self.commands.push((ticket, command));
    }

    pub fn handle(&mut self, completion: Completion) {
        self.script.handle(completion);
        self.awaited -= 1;
    }

    pub fn on_applied(&mut self) {
        self.awaited -= 1;
    }

    pub fn poll(&mut self, io: &mut dyn Io, outbox: &mut Vec<(ShardId, Mail)>) {
        while self.awaited == 0 && (self.step != Step::Idle || !self.commands.is_empty()) {
            if let Some(op) = self.script.next_op() {
                io.submit(Token::Script, op);
                self.awaited = 1;
            } else {
                self.step = self.take_next_step(outbox);
            }
        }
    }

    fn take_next_step(&mut self, outbox: &mut Vec<(ShardId, Mail)>) -> Step {
        let mut ask = |mail: Vec<(ShardId, Mail)>| {
            self.awaited = mail.len();
            outbox.extend(mail);
        };
        match (self.step, take(&mut self.script).finish()) {
            (Step::Idle, _) => self.decide(),
            (Step::Persist, Err(error)) => {
                tracing::error!(
                    "{error}; topics cannot be created or deleted until the next start"
                );
                self.has_failed = true;
                self.results.iter_mut().for_each(|(_, result)| *result = Err(MetaError::Storage));
                self.answer(outbox)
            }
            (Step::Persist, Ok(())) => {
                ask(self
                    .created
                    .drain(..)
                    .map(|(shard, log)| (shard, Mail::OpenLog(Box::new(log))))
                    .collect());
                Step::Open
            }
            (Step::Open, _) => {
                let updates: Arc<[Update]> = take(&mut self.updates).into();
                ask((0..self.shards as u16)
                    .map(|shard| (ShardId(shard), Mail::Publish(Arc::clone(&updates))))
                    .collect());
                Step::Publish
            }
            (Step::Publish, _) => {
                ask(self.deleted.iter().map(|&(shard, log)| (shard, Mail::DropLog(log))).collect());
                Step::Drop
            }
            (Step::Drop, _) if self.deleted.is_empty() => self.answer(outbox),
            (Step::Drop, _) => {
                self.deleted
                    .iter()
                    .for_each(|&(_, log)| self.script.path(self.layout.log(log), PathOp::Remove));
                self.script.path(self.layout.logs(), PathOp::SyncDirectory);
                Step::Remove
            }
            (Step::Remove, removed) => {
                match removed {
                    Ok(()) => {
                        self.deleted.iter().for_each(|(_, log)| _ = self.writer.doomed.remove(log))
                    }
                    Err(error) => tracing::warn!("{error}; the next start tries again"),
                }
                self.answer(outbox)
            }
        }
    }

    fn decide(&mut self) -> Step {
        for (ticket, command) in self.commands.drain(..) {
            let result = if self.has_failed {
                Err(MetaError::Storage)
            } else {
                self.writer.execute(command, &mut self.updates)
            };
            self.results.push((ticket, result));
        }
        if self.updates.is_empty() {
            return Step::Drop;
        }
        for update in &self.updates {
            match update {
                Update::Add(topic) => {
                    let create = |(shard, spec)| {
                        (shard, OpenLog::create(spec, &self.layout, &mut self.script))
                    };
                    self.created.extend(topic.logs().into_iter().map(create));
                }
                Update::Remove(topic) => self
                    .deleted
                    .extend(topic.logs().into_iter().map(|(shard, spec)| (shard, spec.id))),
            }
        }
        self.script.path(self.layout.logs(), PathOp::SyncDirectory);
        match self.writer.persist(&self.updates) {
            Persist::Append { at, bytes } => self.script.write(self.layout.metadata(), at, &bytes),
            Persist::Replace(bytes) => self.script.replace(self.layout.root(), METADATA, &bytes),
        }
        Step::Persist
    }

    fn answer(&mut self, outbox: &mut Vec<(ShardId, Mail)>) -> Step {
        outbox.extend(
            self.results.drain(..).map(|(ticket, result)| {
                (ticket.shard, Mail::Outcome(ticket, Outcome::Meta(result)))
            }),
        );
        self.updates.clear();
        self.created.clear();
        self.deleted.clear();
        Step::Idle
    }
}
