//! Decides on this node's requests, has them committed, and applies what is.

use std::mem::take;

use super::elections::HeldAnswers;
use super::leader::Appender;
use super::reader::{LogReader, READER};
use super::request::{Asker, Decision, Request};
use super::trimming::{self, Trimmer};
use crate::base::ids::{LogId, NodeId};
use crate::base::leadership::Leader;
use crate::base::position::Offset;
use crate::base::time::{Moment, Now, earliest};
use crate::engine::Engine;
use crate::format::metadata::Proposal;
use crate::format::peer::{MetadataPacket, Packet};
use crate::io::Slice;
use crate::mail::Turn;
use crate::meta::{NodeCommand, NodeError, Observed, Update, Writer};
use crate::partition::LogError;
use crate::replica::Answer;

/// A proposal is sent again after so many ticks, and at once to a new leader.
const RESEND_TICKS: usize = 3;
/// Requests are refused once the log has not moved for so many ticks.
const QUORUM_TICKS: usize = 50;

/// Requests that have been decided on, and wait to be committed or confirmed.
struct Attempt {
    requests: Vec<Request>,
    decisions: Vec<Decision>,
    at: Offset,
    nonce: u64,
    /// `None` if nothing changes.
    proposal: Option<Slice>,
    /// To whom it has last been sent, and how many ticks ago.
    sent: Option<(Leader, usize)>,
    /// Its record has been read at its offset.
    is_committed: bool,
    /// Where the leader has said that the log ends.
    end: Option<Offset>,
}

pub struct MetadataGroup {
    log: LogId,
    reader: LogReader,
    appender: Appender,
    trimmer: Trimmer,
    answers: HeldAnswers,
    waiting: Vec<Request>,
    /// These came before the leader said that the log ends at this offset. From there on the metadata is new enough.
    confirmed: Option<(Offset, Vec<Request>)>,
    attempt: Option<Attempt>,
    stalled_ticks: usize,
    /// The furthest that it has applied. Records are read again if they could not be stored.
    furthest: Offset,
    /// The nodes or the topics have changed since the assignments were last found to be in order.
    may_need_plan: bool,
    /// As of the last tick.
    observed: Observed,
    /// Planning visits every log, so it is done at most once a tick.
    has_ticked: bool,
    /// The outcomes of [`NodeCommand`]s.
    pub node_outcomes: Vec<(Asker, Result<NodeId, NodeError>)>,
}

impl MetadataGroup {
    pub fn new(log: LogId) -> Self {
        Self {
            log,
            reader: LogReader::default(),
            appender: Appender::default(),
            trimmer: Trimmer::default(),
            answers: HeldAnswers::default(),
            waiting: Vec::new(),
            confirmed: None,
            attempt: None,
            stalled_ticks: 0,
            furthest: Offset(0),
            may_need_plan: true,
            observed: Observed::default(),
            has_ticked: false,
            node_outcomes: Vec::new(),
        }
    }

    pub fn submit(&mut self, request: Request) {
        self.waiting.push(request);
    }

    pub fn on_time(&mut self, turn: &mut Turn) {
        self.reader.on_time(turn.now.moment);
        self.answers.poll(turn);
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest([self.reader.deadline(), self.answers.deadline()])
    }

    /// Call it while no update is being carried out. Returns the next ones, which `writer` has already.
    pub fn poll(
        &mut self,
        writer: &mut Writer,
        engine: &mut Engine,
        turn: &mut Turn,
    ) -> Vec<Update> {
        let records = self.reader.poll(self.log, writer.applied(), engine, turn.now);
        if !records.is_empty() {
            return self.apply(records, writer);
        }
        self.settle(writer.applied(), turn);
        let cluster =
            writer.catalog().cluster.as_ref().expect("a member's metadata has the cluster");
        let (own, leader) = (cluster.node, cluster.metadata_leader());
        if self.attempt.is_none() {
            let every_records = engine.limits().metadata_trim_records;
            let report = self.trimmer.report(cluster, writer.applied(), every_records);
            self.waiting.extend(report.map(|it| Request::Node(Asker::ThisNode, it)));
            if leader.node == Some(own) && take(&mut self.has_ticked) {
                trimming::trim(cluster, engine, turn.now);
                if take(&mut self.may_need_plan) && writer.needs_plan(&self.observed) {
                    let plan = NodeCommand::Plan(self.observed.clone());
                    self.waiting.push(Request::Node(Asker::ThisNode, plan));
                }
            }
            self.decide(writer, turn);
        }
        self.send(own, leader, engine, turn.now);
        Vec::new()
    }

    /// While updates are being carried out, the wait is not for the other nodes.
    pub fn tick(&mut self, is_applying: bool, observed: Observed, turn: &mut Turn) {
        self.may_need_plan |= observed != self.observed;
        (self.observed, self.has_ticked) = (observed, true);
        self.attempt.iter_mut().flat_map(|it| &mut it.sent).for_each(|(_, ticks)| *ticks += 1);
        let is_waiting =
            self.attempt.is_some() || self.confirmed.is_some() || !self.waiting.is_empty();
        self.stalled_ticks = if is_waiting && !is_applying { self.stalled_ticks + 1 } else { 0 };
        if self.stalled_ticks >= QUORUM_TICKS {
            self.give_up(turn);
        }
    }

    /// Refuses all that clients wait for. What has been proposed may be committed all the same.
    pub fn give_up(&mut self, turn: &mut Turn) {
        let attempted = self.attempt.take().map(|it| it.requests);
        let all = attempted
            .into_iter()
            .chain(self.confirmed.take().map(|it| it.1))
            .flatten()
            .chain(take(&mut self.waiting));
        self.stalled_ticks = 0;
        for request in all {
            match request.give_up() {
                Some(decision) => self.announce([decision], turn),
                None => self.waiting.push(request),
            }
        }
    }

    pub fn receive(
        &mut self,
        from: NodeId,
        packet: MetadataPacket,
        payload: &[u8],
        engine: &mut Engine,
        now: Now,
    ) {
        match packet {
            MetadataPacket::Propose(at) => {
                self.appender.propose(self.log, at, payload, engine, now)
            }
            MetadataPacket::AskEnd(nonce) => {
                self.appender.ask_end(self.log, from, nonce, engine, now)
            }
            MetadataPacket::End(nonce, end) => self
                .attempt
                .iter_mut()
                .filter(|it| it.nonce == nonce)
                .for_each(|it| it.end = Some(end)),
        }
    }

    /// `own` is this node.
    pub fn on_answer(
        &mut self,
        part: u32,
        answer: Result<Answer, LogError>,
        own: NodeId,
        engine: &mut Engine,
        now: Now,
    ) {
        if part == READER {
            return self.reader.on_answer(answer, now.moment);
        }
        match self.appender.on_answer(part, answer) {
            Some((node, packet)) if node == own => self.receive(own, packet, &[], engine, now),
            Some((node, packet)) => engine.peers().send(node, &Packet::Metadata(packet)),
            None => {}
        }
    }

    fn apply(
        &mut self,
        records: Vec<(Offset, Option<Proposal>)>,
        writer: &mut Writer,
    ) -> Vec<Update> {
        let mut updates = Vec::new();
        for (offset, proposal) in records {
            let nonce = proposal.as_ref().map(|it| it.nonce);
            let is_in_place = proposal.as_ref().is_some_and(|it| it.at == offset);
            let is_valid = writer.apply_proposal(offset, proposal, &mut updates);
            if is_in_place && !is_valid {
                debug_assert!(false, "the metadata's record {offset:?} does not apply");
                tracing::error!(
                    "record {} of the cluster's metadata makes no sense, and is skipped",
                    offset.0
                );
            } else if is_valid {
                self.attempt.iter_mut().for_each(|it| it.is_committed |= nonce == Some(it.nonce));
            }
        }
        if !updates.is_empty() {
            self.trimmer.note_updates(writer.applied());
        }
        // A topic that is created is assigned by the nodes as they are, so it leaves nothing to do.
        self.may_need_plan |= updates.iter().any(|it| {
            !matches!(it, Update::Add(_) | Update::Access(_) | Update::ShareGroup { .. })
        });
        if self.furthest < writer.applied() {
            (self.furthest, self.stalled_ticks) = (writer.applied(), 0);
        }
        updates
    }

    /// Answers the attempt, or has its requests decided again, once its fate is known.
    fn settle(&mut self, applied: Offset, turn: &mut Turn) {
        let is_over = |it: &mut Attempt| {
            if it.proposal.is_some() { applied > it.at } else { it.end.is_some() }
        };
        let Some(Attempt { requests, decisions, at, is_committed, end, .. }) =
            self.attempt.take_if(is_over)
        else {
            return;
        };
        self.stalled_ticks = 0;
        match end {
            None if !is_committed => _ = self.waiting.splice(..0, requests),
            Some(end) if end > at => self.confirmed = Some((end, requests)),
            _ => self.announce(decisions, turn),
        }
    }

    fn decide(&mut self, writer: &mut Writer, turn: &mut Turn) {
        let at = writer.applied();
        let (requests, is_confirmed) = match self.confirmed.take_if(|(end, _)| *end <= at) {
            Some((_, requests)) => (requests, true),
            None if self.confirmed.is_some() || self.waiting.is_empty() => return,
            None => (take(&mut self.waiting), false),
        };
        let (extent, mut updates) = (writer.extent(), Vec::new());
        let decisions = Vec::from_iter(requests.iter().map(|it| it.decide(writer, &mut updates)));
        writer.undo(&updates, extent);
        if is_confirmed && updates.is_empty() {
            self.announce(decisions, turn);
            return self.decide(writer, turn);
        }
        let (nonce, changes) =
            (writer.new_nonce(), Vec::from_iter(updates.iter().filter_map(Update::stored)));
        let proposal = (!changes.is_empty())
            .then(|| Slice::copy_of(&Proposal { at, nonce, changes }.encode()));
        self.attempt = Some(Attempt {
            requests,
            decisions,
            at,
            nonce,
            proposal,
            sent: None,
            is_committed: false,
            end: None,
        });
    }

    fn send(&mut self, own: NodeId, leader: Leader, engine: &mut Engine, now: Now) {
        let is_due = |it: &&mut Attempt| {
            it.sent.is_none_or(|(to, ticks)| {
                (to.epoch, to.node) != (leader.epoch, leader.node) || ticks >= RESEND_TICKS
            })
        };
        let (Some(attempt), Some(node)) = (self.attempt.as_mut().filter(is_due), leader.node)
        else {
            return;
        };
        attempt.sent = Some((leader, 0));
        let (ask_end, propose) =
            (MetadataPacket::AskEnd(attempt.nonce), MetadataPacket::Propose(attempt.at));
        match attempt.proposal.clone() {
            Some(proposal) if node == own => self.receive(own, propose, &proposal, engine, now),
            Some(proposal) => {
                if engine.peers().has_room(node, self.log) {
                    engine.peers().send_bulk(node, &Packet::Metadata(propose), &[proposal], None);
                }
            }
            None if node == own => self.receive(own, ask_end, &[], engine, now),
            None => engine.peers().send(node, &Packet::Metadata(ask_end)),
        }
    }

    fn announce(&mut self, decisions: impl IntoIterator<Item = Decision>, turn: &mut Turn) {
        for decision in decisions {
            match decision {
                Decision::Task(ticket, outcome) => self.answers.answer(ticket, outcome, turn),
                Decision::OwnAmendment(result) => result
                    .unwrap_or_else(|error| tracing::error!("cannot store the users: {error}")),
                Decision::Node(asker, outcome) => self.node_outcomes.push((asker, outcome)),
            }
        }
    }
}
