//! Counts one shard's requests, errors and users, keeps its recent errors, and logs them. Its memory is bounded.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use rustc_hash::FxHashMap;
use tracing::Level;

use super::authorize::is_denial;
use super::error::Answered;
use crate::base::log_level::{Logger, REQUESTS};
use crate::base::tally::Times;
use crate::base::time::Throttle;
use crate::mail::Traffic;
use crate::mail::activity::{Activity, OTHER_USERS, RecentError};
use crate::net::Context;
use crate::quota::Account;

const MAX_COUNTED_USERS: usize = 100;
const MAX_RECENT_ERRORS: usize = 64;
/// Of an error's message.
const TEXT_BYTES: usize = 256;

/// Gives the name of the API with a key.
type Namer = fn(i16) -> String;

#[derive(Default)]
pub struct Recorder {
    /// By API key, in the order of their first use.
    requests: Vec<(i16, Times)>,
    errors: BTreeMap<(i16, i16), u64>,
    /// By the address of the account, which it keeps alive.
    users: FxHashMap<usize, (Arc<Account>, Traffic)>,
    other_users: Traffic,
    /// The latest last.
    recent_errors: VecDeque<RecentError>,
    warnings: Throttle,
    unlogged: u64,
}

impl Recorder {
    #[inline]
    pub fn traffic_of(&mut self, context: &Context) -> &mut Traffic {
        let (account, is_full) =
            (context.client.claim.account(), self.users.len() >= MAX_COUNTED_USERS);
        match self.users.entry(Arc::as_ptr(account) as usize) {
            std::collections::hash_map::Entry::Vacant(_) if is_full => &mut self.other_users,
            entry => &mut entry.or_insert_with(|| (Arc::clone(account), Traffic::default())).1,
        }
    }

    #[inline]
    pub fn note_reply(&mut self, api_key: i16, name: Namer, time: Duration, context: &Context) {
        match self.requests.iter_mut().find(|it| it.0 == api_key) {
            Some((_, times)) => times,
            None => &mut self.requests.push_mut((api_key, Times::default())).1,
        }
        .record(time, 1);
        if Logger::Requests.shows(Level::TRACE) {
            // The clock is read once in a turn.
            let waited = if time.is_zero() { String::new() } else { format!(" after {time:?}") };
            tracing::trace!(target: REQUESTS, "{} of {} is answered{waited}", name(api_key), client(context));
        }
    }

    #[cold]
    pub fn note_error(
        &mut self,
        api_key: i16,
        api: String,
        is_of_data: bool,
        Answered { code, message, topic }: Answered,
        context: &Context,
    ) {
        *self.errors.entry((api_key, code.code())).or_default() += 1;
        let error = error_name(code);
        // A denial is in the audit log, and an administrator's tool shows its errors.
        let is_warning = is_of_data && !is_routine(code) && !is_denial(code.code());
        let line = || {
            let topic = topic.as_ref().map(|it| format!(" for topic {it:?}")).unwrap_or_default();
            format!("{api} of {}{topic} gets {error}: {:?}", client(context), cut(&message))
        };
        if Logger::Requests.shows(Level::DEBUG) {
            tracing::debug!(target: REQUESTS, "{}", line());
        } else if is_warning && self.warnings.lets_through(context.now.moment) {
            let others = Some(std::mem::take(&mut self.unlogged)).filter(|&it| it > 0);
            tracing::warn!(target: REQUESTS, left_out = others, "{}", line());
        } else {
            self.unlogged += u64::from(is_warning);
        }
        if is_routine(code) {
            return;
        }
        let (principal, unix_ms) = (&context.client.principal, context.now.unix_ms);
        let mut new = RecentError {
            api,
            error,
            message: cut(&message).into(),
            topic,
            user: Arc::clone(&principal.user),
            client_id: client_id(context),
            address: principal.host.map(|it| it.to_canonical()),
            count: 1,
            first_timestamp: unix_ms,
            last_timestamp: unix_ms,
        };
        let is_same = |it: &RecentError| {
            (&it.api, &it.error, &it.topic, &it.user, &it.client_id, it.address)
                == (&new.api, &new.error, &new.topic, &new.user, &new.client_id, new.address)
        };
        match self
            .recent_errors
            .iter()
            .rposition(is_same)
            .and_then(|at| self.recent_errors.remove(at))
        {
            Some(earlier) => {
                (new.count, new.first_timestamp) = (earlier.count + 1, earlier.first_timestamp)
            }
            None if self.recent_errors.len() == MAX_RECENT_ERRORS => {
                _ = self.recent_errors.pop_front()
            }
            None => {}
        }
        self.recent_errors.push_back(new);
    }

    pub fn report(&self, api_name: Namer) -> Activity {
        let name = |code| Code::try_from_code(code).map(error_name).unwrap_or_default();
        let others =
            (self.other_users.requests > 0).then(|| (OTHER_USERS.into(), self.other_users));
        // keelmq's own requests share a name.
        let Activity { mut requests, mut errors, .. } = Activity::default();
        self.requests
            .iter()
            .for_each(|(key, times)| requests.entry(api_name(*key)).or_default().add(times));
        self.errors.iter().for_each(|(&(key, code), count)| {
            *errors.entry((api_name(key), name(code))).or_default() += count
        });
        Activity {
            requests,
            errors,
            users: self
                .users
                .values()
                .map(|(account, traffic)| (Arc::clone(account.user()), *traffic))
                .chain(others)
                .collect(),
            recent_errors: self.recent_errors.iter().cloned().collect(),
        }
    }
}

/// Clients get these in the course of things, and go on by themselves.
fn is_routine(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        MemberIdRequired
            | RebalanceInProgress
            | CoordinatorLoadInProgress
            | NotCoordinator
            | NotLeaderOrFollower
            | FencedLeaderEpoch
            | UnknownLeaderEpoch
            | ConcurrentTransactions
            | UnstableOffsetCommit
            | ElectionNotNeeded
            | FetchSessionIdNotFound
            | InvalidFetchSessionEpoch
            | ShareSessionNotFound
            | GroupIdNotFound
    )
}

/// As Kafka spells it: `UNKNOWN_TOPIC_OR_PARTITION`.
fn error_name(code: Code) -> String {
    let spell = |(at, letter): (usize, char)| {
        (at > 0 && letter.is_uppercase())
            .then_some('_')
            .into_iter()
            .chain([letter.to_ascii_uppercase()])
    };
    format!("{code:?}").char_indices().flat_map(spell).collect()
}

fn client_id(context: &Context) -> String {
    context.client.quotas.client_id()
}

fn client(context: &Context) -> String {
    let principal = &context.client.principal;
    let address = principal.host.map(|it| format!(" at {}", it.to_canonical())).unwrap_or_default();
    format!("client {:?} of user {:?}{address}", client_id(context), principal.user)
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_BYTES)]
}
