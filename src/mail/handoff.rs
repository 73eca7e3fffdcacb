//! A connection in transit: from a listener to its first shard, or from one shard to another.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ReadPace;
use super::share_session::ShareSession;
use crate::auth::Principal;
use crate::base::time::Moment;
use crate::io::{Slice, Tunnel};
use crate::quota::{Claim, ClientQuotas, Limit, LimitReached, Registry};

/// Who is at the other end of a connection.
#[derive(Debug)]
pub struct Client {
    /// No other connection of this process has had it.
    pub number: u64,
    pub principal: Principal,
    /// The connection, as it counts towards its user's limit.
    pub claim: Claim,
    /// Which of the broker's ports it came by.
    pub port: usize,
    pub connected: Moment,
    pub traffic: Traffic,
    pub quotas: ClientQuotas,
    /// Its last request was a fetch.
    pub is_polling: Cell<bool>,
    pub read_pace: ReadPace,
    /// If its latest requests have all asked in vain for a leader: since when, and the number of the last.
    pub seeks_leader: Cell<Option<(Moment, u64)>>,
    /// Each audit line for a commit that it makes without being a member moves this on.
    pub lone_commits_paid_until: Cell<Moment>,
    pub share_sessions: RefCell<Vec<ShareSession>>,
}

/// What a connection has exchanged so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub requests: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

impl Traffic {
    pub fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.received_bytes += other.received_bytes;
        self.sent_bytes += other.sent_bytes;
    }
}

impl Client {
    /// No limit keeps out an administrator, who has to be able to raise it.
    pub fn admit(
        principal: Principal,
        port: usize,
        registry: &Registry,
        now: Moment,
    ) -> Result<Self, LimitReached> {
        static CONNECTIONS: AtomicU64 = AtomicU64::new(0);
        let account = registry.account(&principal.user);
        let claim = match principal.is_named_admin() {
            true => account.claim_anyway(Limit::Connections),
            false => account.claim(Limit::Connections)?,
        };
        let (traffic, quotas, is_polling, read_pace) = Default::default();
        let (number, connected) = (CONNECTIONS.fetch_add(1, Relaxed), now);
        Ok(Self {
            number,
            principal,
            claim,
            port,
            connected,
            traffic,
            quotas,
            is_polling,
            read_pace,
            seeks_leader: Cell::new(None),
            lone_commits_paid_until: Cell::default(),
            share_sessions: RefCell::default(),
        })
    }
}

/// A connection on its way to a shard.
pub struct IncomingConnection {
    pub client: Client,
    pub tunnel: Option<Box<Tunnel>>,
    /// What it has sent already, if anything.
    pub received: Option<Slice>,
}
