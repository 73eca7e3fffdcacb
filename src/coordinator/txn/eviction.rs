//! Which transactional ids may be forgotten before they expire, when memory is short.

use uuid::Uuid;

/// Our own command line takes a new id for each run: this, followed by a UUID.
pub const CLI_ID_PREFIX: &str = "keelmq-";
const DAY_MS: i64 = 24 * 60 * 60 * 1000;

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
