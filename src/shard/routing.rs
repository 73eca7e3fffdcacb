//! Decides which of the shard's parts gets each completion, task and outcome. It holds no rule of its own.

use super::Shard;
use super::controller::Controller;
use crate::base::ids::LogId;
use crate::base::ids::{Requester, Ticket};
use crate::base::time::Now;
use crate::cluster::{Caller, Member};
use crate::engine::Engine;
use crate::io::{Completion, Io, Token};
use crate::lookup::Lookup;
use crate::lookup::{self, Ask, Reply};
use crate::mail::remote;
use crate::mail::{FIRST_SHARD, Mail, Outcome, Task, Turn};
use crate::maintenance::Scheduler;
use crate::meta::Update;
use crate::net::Protocol;

impl<P: Protocol> Shard<P> {
    pub(super) fn handle(&mut self, completion: Completion, io: &mut dyn Io, now: Now) {
        match completion.token {
            Token::Journal | Token::LogFile(_) | Token::Space => {
                self.engine.handle(completion, io, now.moment)
            }
            Token::Connection(key) => self.processor.handle(key, completion, io, now.moment),
            Token::Script => self.controller().handle(completion, now.moment),
            Token::Listener => {
                if let Some(listener) = &mut self.listener {
                    listener.handle(completion, io, &self.catalog.registry, now.moment);
                }
            }
            Token::Routine(routine) => self.lookup.handle(routine, completion),
            Token::Link(key) => {
                let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
                member(&mut self.member).handle(key, completion, &mut self.engine, io, turn)
            }
            Token::Replacement(key) => member(&mut self.member).on_replacement_io(key, completion),
            Token::Nobody => {}
        }
    }

    /// Empties the outbox, and returns whether any of it was for this shard.
    pub(super) fn route(&mut self, io: &mut dyn Io, now: Now) -> bool {
        let mut outbox = std::mem::take(&mut self.outbox);
        let mut had_local_mail = false;
        for (shard, mail) in outbox.drain(..) {
            if shard == self.id {
                had_local_mail = true;
                self.deliver(mail, io, now);
            } else {
                self.mailbox.send(shard, mail);
            }
        }
        outbox.append(&mut self.outbox);
        self.outbox = outbox;
        had_local_mail
    }

    #[inline]
    fn deliver(&mut self, mail: Mail, io: &mut dyn Io, now: Now) {
        match mail {
            Mail::Connection(slot, socket, incoming) => {
                self.processor.adopt(slot, socket, *incoming, &self.catalog.access, io)
            }
            Mail::Task(ticket, task) => self.start(ticket, task, now),
            Mail::Outcome(ticket, outcome) => self.deliver_outcome(ticket, outcome, now),
            Mail::OpenLog(log) => {
                // One that a recovery starts empty may be open already, and is then altered.
                if self.engine.replica(log.spec.id).is_none() {
                    self.engine.open_log(*log);
                }
                self.outbox.push((FIRST_SHARD, Mail::Applied));
            }
            Mail::AlterLog(spec) => {
                self.member.iter_mut().for_each(|member| member.alter_log(&spec));
                self.engine.alter_log(*spec, now);
                self.outbox.push((FIRST_SHARD, Mail::Applied));
            }
            Mail::Publish(updates) => {
                let quotas_before = self.catalog.access.quotas().version();
                for update in &*updates {
                    self.catalog.apply(update);
                    self.service.iter_mut().for_each(|service| service.on_update(update));
                    self.queues.on_update(
                        update,
                        &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox },
                    );
                }
                self.member
                    .iter_mut()
                    .for_each(|it| it.on_updates(&updates, &mut self.engine, &self.catalog));
                if self.catalog.access.quotas().version() != quotas_before {
                    // Every shard has done this before the next batch, so none publishes older quotas.
                    self.catalog.registry.publish(self.catalog.access.quotas());
                    self.processor.on_quotas_changed();
                }
                for update in updates.iter().filter(|_| self.controller.is_some()) {
                    if let Update::BrokerSettings { before, after } = update {
                        before.changes(after).for_each(|it| tracing::warn!("{it}"));
                    }
                }
                if updates.iter().any(|it| matches!(it, Update::Access(it) if it.deletes_user())) {
                    self.processor.end_deleted_users(&self.catalog.access, io);
                }
                self.outbox.push((FIRST_SHARD, Mail::Applied));
            }
            Mail::DropLog(log) => {
                // At once, so that what it has to close goes out in this turn.
                self.engine.drop_log(log);
                self.dropping.push(log);
            }
            Mail::Applied => self.controller().on_applied(),
            Mail::Cluster(mail) => {
                let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
                member(&mut self.member).on_mail(*mail, &mut self.engine, turn)
            }
        }
    }

    fn start(&mut self, ticket: Ticket, task: Task, now: Now) {
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
        match task {
            Task::Log(route, request) => {
                self.engine.submit(ticket, route.log, route.partition, request, now)
            }
            Task::Coordinator(topic, route, request) => {
                self.coordinators.submit(ticket, topic, route.partition, request, turn)
            }
            Task::Queue(route, request) => {
                self.queues.submit(ticket, route, request, &mut self.engine, turn)
            }
            Task::Granted(_, write) => self.grants.submit(ticket, write, &self.engine, turn),
            Task::Remote(_, node, task) => match &mut self.member {
                Some(member) => member.call(ticket, node, task, &mut self.engine, turn),
                None => self.remote_tasks.start(
                    self.id,
                    Caller::Own(ticket),
                    &task,
                    &mut self.engine,
                    turn,
                ),
            },
            Task::BackUp(order) => {
                let progress = self
                    .backup
                    .as_mut()
                    .map(|it| remote::encode(&it.take_order(*order, self.engine.epoch())));
                turn.answer(ticket, Outcome::Remote(progress));
            }
            Task::Index(address, request) => self.lookup.submit(ticket, address.log, *request),
            Task::Find(find) => self.lookup.find(ticket, *find),
            Task::Meta(command) => match &mut self.member {
                Some(member) => member.submit(ticket, command),
                None => self.controller().submit(ticket, command),
            },
            Task::Access(amendment) => match &mut self.member {
                Some(member) => member.amend(ticket, *amendment),
                None => self.controller().amend(ticket, *amendment),
            },
            Task::Operate(operation, is_dry_run) => {
                member(&mut self.member).operate(ticket, operation, is_dry_run)
            }
            Task::Stages(_) => {
                let mut stages = Box::new(self.engine.stages.clone());
                stages.add(self.processor.stages());
                turn.answer(ticket, Outcome::Stages(stages));
            }
            Task::Stats(_, request) => self.report(ticket, *request, now),
        }
    }

    /// Gives an outcome to whoever has asked for it.
    fn deliver_outcome(&mut self, ticket: Ticket, outcome: Outcome, now: Now) {
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
        let part = ticket.part as usize;
        match (ticket.requester, outcome) {
            (Requester::Call(call), outcome) => self.processor.gather(call, ticket, outcome, turn),
            (Requester::Nobody, _) => {}
            (Requester::SessionWatch, _) => self.processor.on_watch(ticket),
            (Requester::CoordinatorLog(topic) | Requester::Coordinator(topic), outcome) => {
                self.coordinators.on_outcome(topic, ticket, outcome, turn)
            }
            (Requester::Backup, outcome) => {
                if let Some(backup) = &mut self.backup {
                    backup.on_outcome(part, outcome);
                }
            }
            (Requester::Queues, outcome) => {
                self.queues.on_outcome(part, outcome, &mut self.engine, turn)
            }
            (Requester::Grants, outcome) => self.grants.on_outcome(part, outcome, turn),
            (Requester::Peer, outcome) => {
                self.remote_tasks.on_outcome(part, outcome, &mut self.engine, turn)
            }
            (Requester::Lookup, Outcome::Log(answer)) => {
                self.lookup.reply(part, Reply::Log(answer))
            }
            (Requester::Lookup, Outcome::IndexSnapshot(snapshot)) => {
                self.lookup.reply(part, Reply::Index(snapshot))
            }
            (Requester::Service, outcome) => self
                .service
                .as_mut()
                .expect("only a shard with an embedded service sends tasks for one")
                .on_outcome(part, outcome),
            (
                Requester::Replication | Requester::MetadataGroup | Requester::Scrub,
                Outcome::Log(answer),
            ) => member(&mut self.member).on_answer(ticket, answer, &mut self.engine, now),
            (
                Requester::Lookup
                | Requester::Replication
                | Requester::MetadataGroup
                | Requester::Scrub,
                _,
            ) => {
                unreachable!("these send tasks only to logs and indexes")
            }
        }
    }

    /// Posts what the engine and the key index have answered, and what the key index asks.
    pub(super) fn collect_outcomes(&mut self) {
        self.outbox.extend(
            self.engine.answers().chain(self.maintenance.answers()).map(|(ticket, answer)| {
                (ticket.shard, Mail::Outcome(ticket, Outcome::Log(answer)))
            }),
        );
        self.outbox.extend(self.lookup.answers().map(|(ticket, answer)| {
            let outcome = match answer {
                lookup::Answer::IndexSnapshot(snapshot) => Outcome::IndexSnapshot(snapshot),
                lookup::Answer::Found(page) => Outcome::Found(page),
            };
            (ticket.shard, Mail::Outcome(ticket, outcome))
        }));
        self.outbox.extend(self.lookup.asks().map(|(routine, ask)| {
            let task = match ask {
                Ask::Log(route, request) => Task::Log(route, request),
                Ask::Index(address, request) => Task::Index(address, Box::new(request)),
            };
            let ticket = Ticket {
                shard: self.id,
                requester: Requester::Lookup,
                round: 0,
                part: routine as u32,
            };
            (task.owner(), Mail::Task(ticket, task))
        }));
    }

    fn controller(&mut self) -> &mut Controller {
        self.controller.as_mut().expect("what is for the controller goes to its shard")
    }

    pub(super) fn release_dropped_logs(&mut self) {
        let dropped = self.dropping.extract_if(.., |log| {
            release_files(*log, &mut self.engine, &mut self.lookup, &self.maintenance)
                & self.member.as_mut().is_none_or(|member| member.drop_log(*log))
        });
        for log in Vec::from_iter(dropped) {
            if self.catalog.find_log(log).is_some() {
                self.engine.note_departure(log);
            }
            self.outbox.push((FIRST_SHARD, Mail::Applied));
        }
    }
}

fn member(member: &mut Option<Box<Member>>) -> &mut Member {
    member.as_mut().expect("only a member of a cluster has links and peers")
}

/// Has all of a shard's own parts let go of a log. Returns true once none uses its files; call it again until then.
pub(super) fn release_files(
    log: LogId,
    engine: &mut Engine,
    lookup: &mut Lookup,
    maintenance: &Scheduler,
) -> bool {
    engine.drop_log(log) & lookup.drop_log(log) & !maintenance.works_on(log)
}
