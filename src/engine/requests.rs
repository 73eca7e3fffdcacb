//! Gives each request to the part of the engine that answers it.

use super::Engine;
use super::event::{LogEvent, Trim};
use crate::base::ids::{LogId, Requester, Ticket};
use crate::base::time::Now;
use crate::format::consensus;
use crate::partition::LogError;
use crate::replica::{Answer, Deferred, PendingAppend, ReadRequest, Replication, Request};

impl Engine {
    #[inline]
    pub fn submit(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        request: Request,
        now: Now,
    ) {
        if self.groups.is_some() {
            return self.submit_to_member(ticket, log, partition, request, now);
        }
        let request = match request.depends_on_end().then(|| self.replicas.change(log)).flatten() {
            Some(replica) => replica.defer(ticket, partition, request),
            None => Some(request),
        };
        if let Some(request) = request {
            self.dispatch(ticket, log, partition, request, now);
        }
    }

    /// The broker's own readers get what is committed here, whoever leads.
    fn submit_to_member(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        request: Request,
        now: Now,
    ) {
        let (request, is_for_follower) = match request {
            Request::RackProbe { offset, isolation, is_in_rack } => {
                self.step_group(log, now, |it, _, _| it.note_rack_reader());
                (Request::Query(ReadRequest::Probe(offset, isolation)), is_in_rack)
            }
            // It follows a probe that has been let in.
            Request::Watch(_) => (request, true),
            _ => (request, false),
        };
        let is_gated = request.needs_leader()
            && match ticket.requester {
                Requester::Lookup | Requester::Service => matches!(request, Request::Barrier),
                Requester::MetadataGroup => !matches!(request, Request::Watch(_)),
                _ => true,
            };
        let admitted = self.with_group(log, now, |replica, context| {
            replica.replicate_with(context, Replication::check_leader);
            let has = |test: &dyn Fn(&Replication) -> bool| replica.replication().is_some_and(test);
            match request {
                Request::Append(_) if replica.is_led_elsewhere() => Err(LogError::NotLeader),
                Request::Producers if has(&Replication::is_silent) => Err(LogError::NotLeader),
                _ if is_for_follower && has(&|it| it.may_serve_as_follower(context.peers)) => {
                    let slot = replica.slot(partition)?;
                    match request {
                        Request::Query(ReadRequest::Probe(offset, _))
                            if offset > replica.partition(slot).end() =>
                        {
                            let backlog = replica.backlog_beyond_end(slot, offset)?;
                            context.answers.push((ticket, Ok(Answer::Backlog(backlog))));
                            Ok(None)
                        }
                        _ => Ok(Some(request)),
                    }
                }
                _ if is_gated => replica.admit_read(ticket, partition, request),
                _ => Ok(Some(request)),
            }
        });
        match admitted.unwrap_or(Err(LogError::NotLeader)) {
            Ok(request) => {
                request.into_iter().for_each(|it| self.dispatch(ticket, log, partition, it, now))
            }
            Err(error) => self.answers.push((ticket, Err(error))),
        }
    }

    pub(super) fn resume_deferred(&mut self, now: Now) {
        for (log, Deferred { ticket, partition, request, .. }) in std::mem::take(&mut self.resumed)
        {
            self.dispatch(ticket, log, partition, request, now);
        }
    }

    fn dispatch(&mut self, ticket: Ticket, log: LogId, partition: u32, request: Request, now: Now) {
        if let Some(answer) = self.serve(ticket, log, partition, request, now).transpose() {
            self.answers.push((ticket, answer));
        }
    }

    /// `None` if the answer comes later, or if there is none.
    fn serve(
        &mut self,
        ticket: Ticket,
        log: LogId,
        partition: u32,
        request: Request,
        now: Now,
    ) -> Result<Option<Answer>, LogError> {
        match request {
            Request::Append(_) | Request::Sync | Request::Trim(_) if self.is_closing => {
                return Err(LogError::Stopping);
            }
            Request::Append(append) => {
                self.produce(log, PendingAppend::new(ticket, partition, append, now.moment), now)?
            }
            Request::ReserveSequence(header) => self.produce(
                log,
                PendingAppend::too_large(ticket, partition, header, now.moment),
                now,
            )?,
            Request::Query(read_request) => {
                self.queries.ask(ticket, log, partition, read_request, now.moment)
            }
            Request::RackProbe { offset, isolation, .. } => self.queries.ask(
                ticket,
                log,
                partition,
                ReadRequest::Probe(offset, isolation),
                now.moment,
            ),
            Request::Refuse(error) => return Err(error),
            Request::Elect => self
                .step_group(log, now, |it, _, context| it.elect_preferred(ticket, context.peers))
                .ok_or(LogError::NotLeader)?,
            Request::HandOver => {
                self.step_group(log, now, |it, _, _| it.note_unreadable());
                return Ok(Some(Answer::Unneeded));
            }
            Request::Recover => {
                self.step_group(log, now, |it, _, _| it.order_recovery());
                return Ok(Some(Answer::Unneeded));
            }
            Request::Barrier => return Ok(Some(Answer::Passed)),
            Request::Sync => {
                let (replica, slot) = self.replicas.change_partition(log, partition)?;
                replica.sync(slot, ticket, &mut self.answers)?;
            }
            Request::Watch(offset) => {
                let (replica, slot) = self.replicas.change_partition(log, partition)?;
                return Ok(replica.watch(ticket, slot, offset).then_some(Answer::Grown));
            }
            Request::Unwatch => {
                if let Ok((replica, slot)) = self.replicas.change_partition(log, partition) {
                    replica.unwatch(ticket, slot);
                }
            }
            Request::Trim(before) => {
                let (replica, slot) = self.replicas.partition(log, partition)?;
                let before = replica.start_after_trim(slot, before)?;
                if before == replica.start(slot) {
                    return Ok(Some(Answer::Start(before)));
                }
                let trim = consensus::Trim { partition, before, is_asked: true };
                match self.step_group(log, now, |it, local, context| {
                    it.trim(trim, Some(ticket), local, context)
                }) {
                    Some(proposed) => proposed?,
                    None => {
                        self.replicas.notify(log, LogEvent::Trim(Trim { ticket, slot, before }))
                    }
                }
            }
            Request::Retain(retain_set) => {
                self.replicas.partition(log, partition)?;
                self.replicas.notify(log, LogEvent::Retain(retain_set));
                return Ok(Some(Answer::Unneeded));
            }
            Request::Producers => {
                let (replica, slot) = self.replicas.partition(log, partition)?;
                return Ok(Some(Answer::Producers(replica.partition(slot).describe_producers())));
            }
        }
        Ok(None)
    }
}
