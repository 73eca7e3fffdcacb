//! Carries out metadata commands, all that have gathered at a time, in an order that is safe:
//!
//! 1. *Prepare* the new logs' directories.
//! 2. *Persist* the changes. This is the commit.
//! 3. *Open* the new logs and alter the others, so that no shard routes to what is not there.
//! 4. *Publish* the changes to every shard.
//! 5. *Drop* the logs that are deleted or have moved away, and then *remove* their directories.
//!
//! Only then are the commands answered. After a crash, start-up removes what steps 1 and 5 left.
//!
//! On a member of a cluster the metadata group has committed the updates before step 1, and answers the commands.
//! A batch that is refused there is tried again.
//!
//! A failure before any metadata is written refuses the batch and undoes it. A later one leaves the
//! file in doubt, and every command is refused until the next start. A lack of space is no such
//! failure: the operation waits, and is tried again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use crate::auth::{AccessError, Amendment};
use crate::base::ids::{LogId, NodeId, ShardId, Ticket};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::format::layout::Layout;
use crate::format::mirrored::METADATA_FILES;
use crate::io::{Completion, DiskError, FileOp, Io, Op, PathOp, Script, Token, is_out_of_space};
use crate::mail::{FIRST_SHARD, Mail, Outcome};
use crate::meta::{Command, Extent, MetaError, Persist, Topic, Update, Writer};
use crate::storage::{LogSpec, OpenLog};

const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Idle,
    Prepare,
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
    amendments: Vec<(Ticket, Amendment)>,
    step: Step,
    script: Script,
    /// On a member of a cluster: committed updates that the writer has, and that are yet to be carried out.
    has_adopted: bool,
    /// Completions and answers that the step waits for.
    awaited: usize,
    results: Vec<(Ticket, Outcome)>,
    updates: Vec<Update>,
    /// The metadata file's, before the updates.
    extent: Extent,
    /// How far the shards have been told of the metadata group's log.
    published: Offset,
    /// New logs that have no directory yet.
    planned: VecDeque<(ShardId, LogSpec)>,
    created: Vec<(ShardId, LogId, OpenLog)>,
    deleted: Vec<(ShardId, LogId)>,
    /// The file may or may not hold the last changes, so nothing can follow them.
    is_in_doubt: bool,
    /// How many of the writes to come may find no room, and leave both files as good as unchanged.
    harmless_writes: usize,
    /// The next write only makes room in the copy, so no failure of it leaves a doubt.
    is_reserving: bool,
    /// An operation that has found no space and cannot be given up, and when it is next tried.
    held: Option<(Op, Moment)>,
}

impl Controller {
    pub fn new(writer: Writer, layout: Layout, shards: usize) -> Self {
        Self {
            extent: writer.extent(),
            published: writer.applied(),
            writer,
            layout,
            shards,
            commands: Vec::new(),
            amendments: Vec::new(),
            step: Step::Idle,
            script: Script::default(),
            has_adopted: false,
            awaited: 0,
            results: Vec::new(),
            updates: Vec::new(),
            planned: VecDeque::new(),
            created: Vec::new(),
            deleted: Vec::new(),
            is_in_doubt: false,
            harmless_writes: 0,
            is_reserving: false,
            held: None,
        }
    }

    pub fn submit(&mut self, ticket: Ticket, command: Command) {
        self.commands.push((ticket, command));
    }

    pub fn amend(&mut self, ticket: Ticket, amendment: Amendment) {
        self.amendments.push((ticket, amendment));
    }

    /// For a member of a cluster, whose updates come from the metadata group. Unless some are being carried out,
    /// `next` is lent the writer, and returns those that it has applied to it.
    pub fn adopt(&mut self, next: impl FnOnce(&mut Writer) -> Vec<Update>) {
        if !self.is_busy() && !self.is_in_doubt {
            self.extent = self.writer.extent();
            self.updates = next(&mut self.writer);
            self.has_adopted = !self.updates.is_empty();
        }
    }

    pub fn is_busy(&self) -> bool {
        self.step != Step::Idle || self.has_work()
    }

    /// Whether the file takes no change until the next start.
    pub fn has_failed(&self) -> bool {
        self.is_in_doubt && self.step == Step::Idle
    }

    pub fn set_up(&mut self, up: &BTreeSet<NodeId>) {
        self.writer.set_up(up);
    }

    pub fn published(&self) -> Offset {
        self.published
    }

    pub fn deleted_in_bucket(&mut self) -> &mut BTreeSet<LogId> {
        &mut self.writer.deleted_in_bucket
    }

    pub fn handle(&mut self, completion: Completion, now: Moment) {
        // A failed sync or close is never tried again.
        let is_final = matches!(
            completion.op,
            Op::File(_, FileOp::Sync | FileOp::Close) | Op::Path(_, PathOp::SyncDirectory)
        );
        if self.is_in_doubt
            && self.step == Step::Persist
            && !is_final
            && completion.result.as_ref().is_err_and(is_out_of_space)
        {
            // Where the file system copies on write, even the room that was reserved is not enough.
            if self.harmless_writes == 0 {
                self.held = Some((completion.op, now + RETRY));
                return;
            }
            // It has left at most a torn tail, which the next write replaces.
            self.is_in_doubt = false;
        }
        if self.step == Step::Persist && matches!(completion.op, Op::File(_, FileOp::Write { .. }))
        {
            self.harmless_writes = self.harmless_writes.saturating_sub(1);
        }
        self.script.handle(completion);
        self.awaited -= 1;
    }

    pub fn on_applied(&mut self) {
        self.awaited -= 1;
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.held.as_ref().map(|&(_, due)| due)
    }

    pub fn poll(&mut self, io: &mut dyn Io, now: Moment, outbox: &mut Vec<(ShardId, Mail)>) {
        if let Some((op, _)) = self.held.take_if(|(_, due)| *due <= now) {
            io.submit(Token::Script, op);
        }
        while self.awaited == 0 && self.is_busy() {
            if let Some(op) = self.script.next_op() {
                self.is_in_doubt |= self.step == Step::Persist
                    && matches!(op, Op::File(_, FileOp::Write { .. }))
                    && !take(&mut self.is_reserving);
                io.submit(Token::Script, op);
                self.awaited = 1;
            } else {
                self.step = self.take_next_step(outbox);
            }
        }
    }

    fn has_work(&self) -> bool {
        !self.commands.is_empty() || !self.amendments.is_empty() || self.has_adopted
    }

    fn take_next_step(&mut self, outbox: &mut Vec<(ShardId, Mail)>) -> Step {
        let mut ask = |mail: Vec<(ShardId, Mail)>| {
            self.awaited = mail.len();
            outbox.extend(mail);
        };
        match (self.step, take(&mut self.script).finish()) {
            (Step::Idle, _) if take(&mut self.has_adopted) => self.plan(),
            (Step::Idle, _) => self.decide(),
            (Step::Prepare | Step::Persist, Err(error)) => self.refuse(&error),
            (Step::Prepare, Ok(())) if self.planned.is_empty() => self.persist(),
            (Step::Prepare, Ok(())) => self.prepare_next_log(),
            (Step::Persist, Ok(())) => {
                self.is_in_doubt = false;
                let opened = self
                    .created
                    .drain(..)
                    .map(|(shard, _, log)| (shard, Mail::OpenLog(Box::new(log))));
                let altered =
                    self.updates.iter().filter_map(Update::altered).flat_map(|topic| topic.logs());
                let has_new_nodes = self.updates.iter().any(|it| matches!(it, Update::Node { .. }));
                let cluster = self.writer.catalog().cluster.as_ref().filter(|_| has_new_nodes);
                let altered = altered.chain(cluster.map(|it| (FIRST_SHARD, it.log_spec())));
                ask(opened
                    .chain(altered.map(|(shard, spec)| (shard, Mail::AlterLog(Box::new(spec)))))
                    .collect());
                Step::Open
            }
            (Step::Open, _) => {
                self.published = self.writer.applied();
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
                    Ok(()) => self
                        .deleted
                        .iter()
                        .for_each(|(_, log)| _ = self.writer.deleted_logs.remove(log)),
                    Err(error) => tracing::warn!("{error}; the next start tries again"),
                }
                self.answer(outbox)
            }
        }
    }

    fn decide(&mut self) -> Step {
        // Deletions free space, so they go first and never share a batch with what needs some.
        let is_deletion = |(_, command): &mut (_, Command)| matches!(command, Command::Delete(_));
        let deletions: Vec<_> = self.commands.extract_if(.., is_deletion).collect();
        let (batch, amendments) = match deletions.is_empty() {
            true => (take(&mut self.commands), take(&mut self.amendments)),
            false => (deletions, Vec::new()),
        };
        self.extent = self.writer.extent();
        for (ticket, command) in batch {
            let result = if self.is_in_doubt {
                Err(MetaError::Storage)
            } else {
                self.writer.execute(command, &mut self.updates)
            };
            self.results.push((ticket, Outcome::Meta(result)));
        }
        for (ticket, amendment) in amendments {
            let result = if self.is_in_doubt {
                Err(AccessError::Storage)
            } else {
                self.writer.amend(amendment, &mut self.updates)
            };
            self.results.push((ticket, Outcome::Access(result)));
        }
        self.plan()
    }

    /// Works out which logs the updates add to this node, and which they take away.
    fn plan(&mut self) -> Step {
        for update in &self.updates {
            match update {
                Update::Add(topic) => self.planned.extend(topic.logs()),
                Update::Alter { before, after } => {
                    let mut had = BTreeMap::from_iter(
                        before.logs().into_iter().map(|(shard, spec)| (spec.id, shard)),
                    );
                    self.planned.extend(refounded(before, after));
                    for (shard, spec) in
                        after.logs().into_iter().filter(|(_, spec)| had.remove(&spec.id).is_none())
                    {
                        // One that has left and come back in this batch keeps its directory. Its new id has that replaced.
                        match self.deleted.iter().position(|it| it.1 == spec.id) {
                            Some(at) => _ = self.deleted.swap_remove(at),
                            None => self.planned.push_back((shard, spec)),
                        }
                    }
                    self.deleted.extend(had.into_iter().map(|(log, shard)| (shard, log)));
                }
                Update::Remove(topic) => self
                    .deleted
                    .extend(topic.logs().into_iter().map(|(shard, spec)| (shard, spec.id))),
                Update::Access(_)
                | Update::ShareGroup { .. }
                | Update::BrokerSettings { .. }
                | Update::Node { .. } => {}
            }
        }
        if self.updates.is_empty() { Step::Drop } else { Step::Prepare }
    }

    /// One at a time, because the script holds a block of memory for each.
    fn prepare_next_log(&mut self) -> Step {
        let (shard, spec) = self.planned.pop_front().expect("a log is planned");
        if spec.replica.as_ref().is_some_and(|it| it.assignment.refounder() == Some(it.id)) {
            self.script.path(self.layout.log(spec.id), PathOp::Remove);
        }
        self.created.push((shard, spec.id, OpenLog::create(spec, &self.layout, &mut self.script)));
        if self.planned.is_empty() {
            self.script.path(self.layout.logs(), PathOp::SyncDirectory);
        }
        Step::Prepare
    }

    fn persist(&mut self) -> Step {
        let root = self.layout.root();
        let persist = self.writer.persist(&self.updates);
        self.is_reserving = matches!(persist, Persist::Append { .. });
        match persist {
            Persist::Append { at, bytes } => {
                let [original, copy] = METADATA_FILES.map(|name| root.join(name));
                self.script.reserve(&copy, at, bytes.len());
                self.script.write(original, at, &bytes);
                self.script.write(copy, at, &bytes);
            }
            Persist::Replace(bytes) => self.script.replace_each(root, &METADATA_FILES, &bytes),
        }
        self.harmless_writes = METADATA_FILES.len();
        Step::Persist
    }

    /// Fails the whole batch, and leaves in `deleted` only the directories that nothing can need.
    fn refuse(&mut self, error: &DiskError) -> Step {
        for (_, outcome) in &mut self.results {
            *outcome = match outcome {
                Outcome::Access(_) => Outcome::Access(Err(AccessError::Storage)),
                _ => Outcome::Meta(Err(MetaError::Storage)),
            };
        }
        self.planned.clear();
        self.deleted.clear();
        if self.is_in_doubt {
            tracing::error!(
                "{error}; topics, users and ACLs cannot be changed until the next start"
            );
        } else {
            tracing::error!("a change to the metadata is refused: {error}");
            self.writer.undo(&self.updates, self.extent);
            self.deleted.extend(self.created.drain(..).map(|(shard, log, _)| (shard, log)));
        }
        Step::Drop
    }

    fn answer(&mut self, outbox: &mut Vec<(ShardId, Mail)>) -> Step {
        outbox.extend(
            self.results.drain(..).map(|(ticket, it)| (ticket.shard, Mail::Outcome(ticket, it))),
        );
        self.updates.clear();
        self.created.clear();
        self.deleted.clear();
        Step::Idle
    }
}

/// The logs that a recovery starts empty here, in the place of a replica that has been waiting for its first copy.
fn refounded(before: &Topic, after: &Topic) -> Vec<(ShardId, LogSpec)> {
    let is_refounded = |(_, spec): &(ShardId, LogSpec)| {
        let group = before.stored.logs.iter().position(|&it| it == spec.id);
        spec.replica.as_ref().zip(group).is_some_and(|(it, group)| {
            it.assignment.is_founded_by(it.id)
                && before.stored.assignments[group]
                    .replica_on(it.id.node)
                    .is_some_and(|old| old != it.id)
        })
    };
    let has_recovery = after.stored.assignments.iter().any(|it| it.refounder().is_some());
    if has_recovery { after.logs().into_iter().filter(is_refounded).collect() } else { Vec::new() }
}
