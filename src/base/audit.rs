//! The audit log: who has changed what, who was denied, and whose login has failed. Its lines have the target [`AUDIT`].
//!
//! Every change that is made has a line. What a client can cause at will without any right is limited, and counted.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::log_level::AUDIT;

/// For denials and refusals, and again for failed logins, in the whole process.
const LINES_PER_SECOND: u64 = 50;
pub const MAX_FIELD_BYTES: usize = 1024;

static DENIALS: AtomicU64 = AtomicU64::new(0);
static FAILED_LOGINS: AtomicU64 = AtomicU64::new(0);
/// Each kind has its own, so that denials cannot hide failed logins.
static REFUSAL_LINES: Limit = Limit::new();
static LOGIN_LINES: Limit = Limit::new();

/// The present second, the lines that have come in it, and those left out since the last that was written.
struct Limit {
    second: AtomicI64,
    lines: AtomicU64,
    left_out: AtomicU64,
}

impl Limit {
    const fn new() -> Self {
        Self { second: AtomicI64::new(0), lines: AtomicU64::new(0), left_out: AtomicU64::new(0) }
    }

    fn write(&self, actor: Actor, event: Event, outcome: &str, unix_ms: i64) {
        if self.second.swap(unix_ms / 1000, Relaxed) != unix_ms / 1000 {
            self.lines.store(0, Relaxed);
        }
        match self.lines.fetch_add(1, Relaxed) < LINES_PER_SECOND {
            true => write(
                actor,
                event,
                outcome,
                Some(self.left_out.swap(0, Relaxed)).filter(|&it| it > 0),
            ),
            false => _ = self.left_out.fetch_add(1, Relaxed),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub user: &'a str,
    pub address: Option<IpAddr>,
}

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub action: &'a str,
    pub object: &'a str,
    pub detail: &'a str,
}

/// `outcome` is "done", or "unknown" if the client has left before the answer.
pub fn change(actor: Actor, event: Event, outcome: &str) {
    write(actor, event, outcome, None);
}

pub fn refusal(actor: Actor, event: Event, unix_ms: i64) {
    REFUSAL_LINES.write(actor, event, "refused", unix_ms);
}

pub fn denial(actor: Actor, action: &str, object: &str, unix_ms: i64) {
    DENIALS.fetch_add(1, Relaxed);
    REFUSAL_LINES.write(actor, Event { action, object, detail: "" }, "denied", unix_ms);
}

/// `user` is `None` unless such a user exists: people mistype passwords into the name.
pub fn failed_login(user: Option<&str>, address: Option<IpAddr>, mechanism: &str, reason: &str) {
    let (actor, count) = (
        Actor { user: user.unwrap_or("(unknown)"), address },
        FAILED_LOGINS.fetch_add(1, Relaxed) + 1,
    );
    let detail = format!("{reason}; {count} login(s) have failed since the start");
    let event = Event { action: "log in", object: mechanism, detail: &detail };
    LOGIN_LINES.write(actor, event, "failed", jiff::Timestamp::now().as_millisecond());
}

/// The denials and the failed logins since the start.
pub fn counts() -> [u64; 2] {
    [&DENIALS, &FAILED_LOGINS].map(|it| it.load(Relaxed))
}

fn write(
    Actor { user, address }: Actor,
    Event { action, object, detail }: Event,
    outcome: &str,
    left_out: Option<u64>,
) {
    let [user, object, detail] =
        [user, object, detail].map(|it| &it[..it.floor_char_boundary(MAX_FIELD_BYTES)]);
    let (address, detail) = (
        address.map(|it| tracing::field::display(it.to_canonical())),
        Some(detail).filter(|it| !it.is_empty()),
    );
    tracing::info!(target: AUDIT, user, address, action, object, detail, outcome, left_out, "audit");
}
