//! The life of one transactional id: who may do what, and what becomes of its record.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use super::TxnError;
use crate::format::transaction::{Participant, Predecessor, Producer, State, Stored, Verdict};

/// Kafka's `transactional.id.expiration.ms`.
pub const EXPIRY_MS: i64 = 7 * 24 * 60 * 60 * 1000;

/// Why a transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Asked {
        verdict: Verdict,
        renews: bool,
    },
    /// Its producer starts afresh, or else another takes its place.
    Init {
        is_own: bool,
    },
    TimedOut,
}

/// What the rules decide about a request.
pub enum Decision {
    Granted,
    /// The request is served again once the open transaction has ended in this way.
    After(Ending),
}

/// Producer ids that have never been given out.
pub struct Ids {
    pub first: i64,
    /// Lower ids are from before a recovery, and begin no transaction.
    pub first_unfenced: i64,
    /// The coordinators of a cluster's member come and go, so they count together.
    pub taken: Arc<AtomicI64>,
}

impl Ids {
    fn take(&mut self) -> Producer {
        Producer { id: self.first + self.taken.fetch_add(1, Relaxed) + 1, epoch: 0 }
    }
}

impl Stored {
    pub(super) fn new(timeout_ms: u32, ids: &mut Ids) -> Self {
        let (producer, participants) = (ids.take(), BTreeSet::new());
        Self {
            producer,
            predecessor: None,
            timeout_ms,
            state: State::Empty,
            writer: producer,
            participants,
            began_unix_ms: -1,
            changed_unix_ms: -1,
            number: 0,
        }
    }

    pub(super) fn init(
        &mut self,
        timeout_ms: u32,
        own: Option<Producer>,
        ids: &mut Ids,
    ) -> Result<Decision, TxnError> {
        // Its epoch has been raised for it already, and nobody has used the new one.
        let is_retry = own.is_some() && own == self.predecessor.map(|it| it.producer);
        if !is_retry && own.is_some_and(|own| own != self.producer) {
            return Err(TxnError::Fenced);
        }
        if self.state == State::Open {
            return Ok(Decision::After(Ending::Init { is_own: own.is_some() }));
        }
        if !is_retry {
            self.renew(own.map(|_| false), ids);
        }
        (self.state, self.timeout_ms) = (State::Empty, timeout_ms);
        Ok(Decision::Granted)
    }

    pub(super) fn check(&self, producer: Producer) -> Result<(), TxnError> {
        let ids = [Some(self.producer), self.predecessor.map(|it| it.producer)];
        match ids.iter().flatten().any(|it| it.id == producer.id) {
            _ if producer == self.producer => Ok(()),
            true => Err(TxnError::Fenced),
            false => Err(TxnError::UnknownProducer),
        }
    }

    /// The first participant opens the transaction.
    pub(super) fn enlist(&mut self, participant: Participant, now_ms: i64) {
        if self.state != State::Open {
            (self.state, self.writer, self.predecessor) = (State::Open, self.producer, None);
            self.began_unix_ms = now_ms;
        }
        self.participants.insert(participant);
    }

    pub(super) fn end(
        &self,
        producer: Producer,
        verdict: Verdict,
        renews: bool,
    ) -> Result<Decision, TxnError> {
        let predecessor = self.predecessor.filter(|it| renews && it.producer == producer);
        if predecessor.is_none() {
            self.check(producer)?;
        }
        match (self.state, predecessor) {
            (State::Open, _) => Ok(Decision::After(Ending::Asked { verdict, renews })),
            // With renewal, the present epoch has not ended anything: this is no retry. A client may
            // abort without knowing whether its first write has arrived.
            (_, None) if renews && verdict == Verdict::Abort => {
                Ok(Decision::After(Ending::Asked { verdict, renews }))
            }
            (_, None) if renews => Err(TxnError::NotOpen),
            (State::Complete(ended), _) if ended == verdict => Ok(Decision::Granted),
            (_, Some(Predecessor { has_timed_out: true, .. })) => Err(TxnError::Fenced),
            _ => Err(TxnError::NotOpen),
        }
    }

    pub(super) fn decide(&mut self, ending: Ending, ids: &mut Ids) {
        let verdict =
            if let Ending::Asked { verdict, .. } = ending { verdict } else { Verdict::Abort };
        self.state = State::Decided(verdict);
        match ending {
            Ending::Asked { renews: false, .. } => {}
            Ending::Asked { renews: true, .. } | Ending::Init { is_own: true } => {
                self.renew(Some(false), ids)
            }
            Ending::Init { is_own: false } => self.renew(None, ids),
            Ending::TimedOut => self.renew(Some(true), ids),
        }
    }

    /// Fences the producer. With `has_timed_out` it may come back for the new epoch.
    fn renew(&mut self, has_timed_out: Option<bool>, ids: &mut Ids) {
        let producer = self.producer;
        self.predecessor =
            has_timed_out.map(|has_timed_out| Predecessor { producer, has_timed_out });
        // Kafka gives no client the greatest epoch.
        let epoch = Some(producer.epoch + 1)
            .filter(|&epoch| epoch < i16::MAX && producer.id >= ids.first_unfenced);
        self.producer = epoch.map_or_else(|| ids.take(), |epoch| Producer { epoch, ..producer });
    }

    /// When the open transaction times out, or else the id expires.
    pub(super) fn due_unix_ms(&self) -> i64 {
        match self.state {
            State::Open => self.began_unix_ms + i64::from(self.timeout_ms),
            _ => self.changed_unix_ms + EXPIRY_MS,
        }
    }
}
