//! Holds back the requests that only a leader may answer.
//!
//! A leader that is cut off does not know at once that it has been replaced. What it has is committed, so it may
//! go on showing records. But it must not say where a partition ends, until a majority has confirmed it in a round
//! that began after the request arrived. No clock is trusted for this.

use super::state::{Replication, Service};
use crate::partition::LogError;
use crate::replica::{Answers, Deferred, Request};

impl Replication {
    /// Gives the request back if it may be answered now.
    pub fn admit(
        &mut self,
        read: Deferred,
        needs_confirmation: bool,
    ) -> Result<Option<Request>, LogError> {
        #[cfg(test)]
        let needs_confirmation = needs_confirmation
            && !(crate::base::planted::Bug::StaleListOffsets.is_planted()
                && matches!(read.ticket.requester, crate::base::ids::Requester::Call(_)));
        match self.service() {
            Service::Here if !needs_confirmation => return Ok(Some(read.request)),
            Service::Elsewhere => return Err(LogError::NotLeader),
            Service::Here | Service::Soon => {}
        }
        let round = self.leader.as_ref().map_or(0, |it| it.started_round) + 1;
        #[cfg(test)]
        let round = self
            .reads
            .back()
            .filter(|_| crate::base::planted::Bug::JoinsEarlierRound.is_planted())
            .map_or(round, |it| it.0);
        self.reads.push_back((round, read));
        Ok(None)
    }

    /// The next request that may be answered.
    #[inline]
    pub fn resume_read(&mut self) -> Option<Deferred> {
        let confirmed = self.leader.as_ref()?.confirmed_round;
        self.reads.pop_front_if(|(round, _)| *round <= confirmed).map(|(_, read)| read)
    }

    /// Starts a round for the requests that have come since the last, or refuses them.
    #[inline]
    pub(super) fn confirm_reads(&mut self, answers: &mut Answers) {
        let Some(&(round, _)) = self.reads.back() else { return };
        match (self.service(), &mut self.leader) {
            (Service::Here, Some(leader)) => {
                if leader.started_round < round {
                    leader.started_round = round;
                    self.group.start_round(round);
                }
                leader
                    .answered_rounds
                    .extend(self.group.confirmed_round().map(|it| (it, leader.visible)));
                let applied = self.group.entries().applied();
                while let Some((round, _)) =
                    leader.answered_rounds.pop_front_if(|it| it.1 <= applied)
                {
                    leader.confirmed_round = leader.confirmed_round.max(round);
                }
            }
            (Service::Elsewhere, _) => self.refuse_reads(answers),
            _ => {}
        }
    }

    /// For a log that has been deleted.
    pub fn refuse_waiting(&mut self, answers: &mut Answers) {
        let trims = self.leader.iter_mut().flat_map(|it| it.trims.drain(..));
        let tickets = trims.map(|it| it.1).chain(self.elections.drain(..));
        answers.extend(tickets.map(|it| (it, Err(LogError::UnknownPartition))));
        self.refuse_reads(answers);
    }

    pub(super) fn refuse_reads(&mut self, answers: &mut Answers) {
        answers
            .extend(self.reads.drain(..).map(|(_, read)| (read.ticket, Err(LogError::NotLeader))));
    }
}
