//! The memory of transactional ids: when a new one is refused, and which may be forgotten before they expire.

use std::time::Duration;

use uuid::Uuid;

use super::TxnError;
use super::entry::bytes_of_id;
use crate::base::budget::Budget;
use crate::base::time::{Moment, Throttle};

/// Our own command line takes a new id for each run: this, followed by a UUID.
pub const CLI_ID_PREFIX: &str = "keelmq-";
const DAY_MS: i64 = 24 * 60 * 60 * 1000;
/// New ids leave this fraction of the budget to the participants of open transactions.
const PARTICIPANTS_SHARE: usize = 8;
/// A coordinator's participants may always take this fraction. After a start with less memory, the ids
/// alone can exceed the budget, and their producers must still go on.
const ASSURED_SHARE: usize = 32;
/// An eviction frees this fraction more than is needed, so that one search serves many new ids.
const HEADROOM_SHARE: usize = 64;
/// The pause after a search that has found too few ids to evict.
const EVICTION_PAUSE: Duration = Duration::from_secs(5);

/// In the order in which they are evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Cli,
    Application,
}

impl Owner {
    pub fn of(id: &str) -> Self {
        match id.strip_prefix(CLI_ID_PREFIX).map(Uuid::try_parse) {
            Some(Ok(_)) => Self::Cli,
            _ => Self::Application,
        }
    }

    /// An id is never evicted until it has been idle for longer than this.
    pub fn protected_ms(self) -> i64 {
        match self {
            Self::Cli => 15 * 60 * 1000,
            Self::Application => DAY_MS,
        }
    }
}

/// Ids of owners up to `last` are to go, until so many bytes are free.
pub struct Eviction {
    pub last: Owner,
    pub free_bytes: usize,
}

/// One coordinator's view of the budget, which it shares with the others of its shard.
pub struct Room {
    budget: Budget,
    /// What the participants of its own transactions take.
    pub participant_bytes: usize,
    /// The earliest moments of the next searches, for a new id and in the background.
    evict_at: Moment,
    sweep_at: Moment,
    warnings: Throttle,
}

impl Room {
    pub fn new(budget: Budget) -> Self {
        let (participant_bytes, evict_at, sweep_at, warnings) = Default::default();
        Self { budget, participant_bytes, evict_at, sweep_at, warnings }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// A coordinator can evict only its own ids. So each also makes room unasked: early with the command line's
    /// ids, so that no application's has to go in their place, and with any once the participants' reserve is cut into.
    pub fn sweep(&mut self, now: Moment) -> Option<Eviction> {
        if now < self.sweep_at {
            return None;
        }
        self.sweep_at = now + EVICTION_PAUSE;
        let (reserve_bytes, free_bytes) =
            (self.share(PARTICIPANTS_SHARE), self.budget.free_bytes());
        match free_bytes < reserve_bytes {
            true => Some(self.eviction_for("")),
            false => (free_bytes < 2 * reserve_bytes)
                .then(|| Eviction { last: Owner::Cli, free_bytes: self.share(1) }),
        }
    }

    /// What has to go before [`Self::admit_id`].
    pub fn make_for(&self, id: &str, now: Moment) -> Option<Eviction> {
        (!self.fits(id) && self.evict_at <= now).then(|| self.eviction_for(id))
    }

    pub fn admit_id(&mut self, id: &str, now: Moment) -> Result<(), TxnError> {
        if self.fits(id) {
            return Ok(());
        } else if self.evict_at <= now {
            self.evict_at = now + EVICTION_PAUSE;
        }
        // The reply to InitProducerId has no message.
        if self.warnings.lets_through(now) {
            tracing::warn!("{}", TxnError::TooManyIds);
        }
        Err(TxnError::TooManyIds)
    }

    pub fn admit_participants(&self, bytes: usize) -> Result<(), TxnError> {
        let is_assured = self.participant_bytes + bytes <= self.share(ASSURED_SHARE);
        (is_assured || bytes <= self.budget.free_bytes()).then_some(()).ok_or(TxnError::NoRoom)
    }

    fn fits(&self, id: &str) -> bool {
        self.budget.free_bytes() >= bytes_of_id(id) + self.share(PARTICIPANTS_SHARE)
    }

    fn eviction_for(&self, id: &str) -> Eviction {
        let free_bytes =
            bytes_of_id(id) + self.share(PARTICIPANTS_SHARE) + self.share(HEADROOM_SHARE);
        Eviction { last: Owner::Application, free_bytes }
    }

    fn share(&self, divisor: usize) -> usize {
        self.budget.usage().limit_bytes / divisor
    }
}
