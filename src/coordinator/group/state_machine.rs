//! A coordinator of consumer groups, as a [`StateMachine`]. Its replies are held until all that it has
//! yielded is synced.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use super::{Ask, Coordinator, GroupError, Reply, Request, Topics};
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, Ticket, TopicId};
use crate::base::time::Moment;
use crate::base::typed::{Typed, Unpack};
use crate::coordinator::state_machine::{Record, StateMachine, Unavailable};
use crate::format::envelope::FormatError;
use crate::format::group;
use crate::format::transaction::Verdict;
use crate::mail::{Outcome, Turn, TypedTask};
use crate::meta::{Catalog, Internal, OrphanTimer, Route};
use crate::quota::Account;

type Replies = Vec<(Ticket, Result<Reply, GroupError>)>;

pub struct Groups {
    coordinator: Coordinator,
    /// For each poll whose records are on their way, the replies that wait for them.
    held: VecDeque<Replies>,
    orphans: OrphanTimer,
}

impl StateMachine for Groups {
    const TOPIC: Internal = Internal::Groups;

    type Request = Request;

    fn new(epoch: Epoch, _: Route, budget: Budget) -> Self {
        Self {
            coordinator: Coordinator::new(epoch, budget),
            held: VecDeque::new(),
            orphans: OrphanTimer::default(),
        }
    }

    fn refusal(reason: Unavailable) -> Outcome {
        outcome(Err(match reason {
            Unavailable::Loading => GroupError::Loading,
            Unavailable::Resigned => GroupError::Unavailable,
        }))
    }

    fn is_urgent(request: &Request) -> bool {
        matches!(
            request.ask,
            Ask::Heartbeat(_) | Ask::ConsumerHeartbeat(_) | Ask::ShareHeartbeat(_)
        )
    }

    fn may_be_stale(answer: &Outcome) -> bool {
        let Outcome::Coordinator(reply) = answer else { return false };
        match reply.downcast_ref::<Result<Reply, GroupError>>() {
            Some(Ok(reply)) => {
                !matches!(reply, Reply::Done | Reply::Assigned(_) | Reply::ShareAssigned(_))
            }
            Some(Err(GroupError::Unavailable | GroupError::Loading)) | None => false,
            Some(Err(_)) => true,
        }
    }

    fn load(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), FormatError> {
        group::decode(key, value).map(|(key, value)| self.coordinator.load(key, value))
    }

    fn start(&mut self, turn: &mut Turn) {
        self.coordinator.start(turn.catalog, turn.now);
    }

    fn handle(&mut self, ticket: Ticket, request: Request, turn: &mut Turn) {
        self.coordinator.handle(ticket, request, turn.catalog, turn.now);
    }

    fn poll(&mut self, turn: &mut Turn) -> Vec<Record> {
        self.coordinator.poll(turn.catalog, turn.now);
        if let Some(first_id) = self.orphans.poll(turn.catalog, turn.now.moment) {
            self.coordinator.abort_transactions(first_id, turn.catalog, turn.now);
        }
        let effects = take(&mut self.coordinator.effects);
        self.held.extend((!effects.records.is_empty()).then(Vec::new));
        match self.held.back_mut() {
            Some(held) => held.extend(effects.replies),
            None => send(effects.replies, turn),
        }
        effects
            .records
            .iter()
            .map(|(key, value)| (group::encode(key), value.as_ref().map(group::encode)))
            .collect()
    }

    fn on_stored(&mut self, turn: &mut Turn) {
        send(self.held.pop_front().unwrap_or_default(), turn);
    }

    fn deadline(&self) -> Option<Moment> {
        self.coordinator.deadline()
    }

    fn resign(&mut self, has_failed: bool, turn: &mut Turn) {
        self.coordinator.fail_waiters(turn.catalog, turn.now);
        let lost = if has_failed { take(&mut self.held) } else { VecDeque::new() };
        let replies = lost.into_iter().flatten().chain(take(&mut self.coordinator.effects).replies);
        replies.for_each(|(ticket, _)| turn.answer(ticket, Self::refusal(Unavailable::Resigned)));
    }
}

/// The task that takes `ask` to the coordinator of `group`, which is at `route`.
pub fn task<T>(
    route: Route,
    group: String,
    ask: Typed<Ask, T>,
) -> TypedTask<Result<T, GroupError>> {
    task_of(None, route, group, ask)
}

/// Like [`task`], on behalf of a user.
pub fn task_of<T>(
    user: Option<Arc<Account>>,
    route: Route,
    group: String,
    ask: Typed<Ask, T>,
) -> TypedTask<Result<T, GroupError>> {
    Typed::new(Groups::task(route, Request { group, ask: ask.split().0, user, transaction: 0 }))
}

/// The task that ends a producer's transaction of this number, as far as the group's offsets are concerned.
pub fn settle(
    route: Route,
    group: String,
    producer_id: i64,
    verdict: Verdict,
    transaction: u32,
) -> TypedTask<Result<(), GroupError>> {
    Typed::new(Groups::task(
        route,
        Request { group, ask: Ask::Settle(producer_id, verdict), user: None, transaction },
    ))
}

impl<T: Unpack<Reply>> Unpack<Outcome> for Result<T, GroupError> {
    fn unpack(outcome: Outcome) -> Option<Self> {
        let Outcome::Coordinator(reply) = outcome else { return None };
        match *reply.downcast::<Result<Reply, GroupError>>().ok()? {
            Ok(reply) => T::unpack(reply).map(Ok),
            Err(error) => Some(Err(error)),
        }
    }
}

fn outcome(reply: Result<Reply, GroupError>) -> Outcome {
    Outcome::Coordinator(Box::new(reply))
}

fn send(replies: Replies, turn: &mut Turn) {
    replies.into_iter().for_each(|(ticket, reply)| turn.answer(ticket, outcome(reply)));
}

/// The catalog, as a coordinator sees it.
impl Topics for Catalog {
    fn version(&self) -> u64 {
        self.version
    }

    fn offsets_retention_ms(&self) -> i64 {
        self.broker_settings.offsets_retention_ms()
    }

    fn deletions(&self) -> u64 {
        self.deletions
    }

    fn account(&self, user: &str) -> Arc<Account> {
        self.registry.account(user)
    }

    fn find(&self, name: &str) -> Option<(TopicId, usize)> {
        self.named(name).map(|topic| (topic.stored.id, topic.partition_count()))
    }

    fn name_of(&self, id: TopicId) -> Option<&str> {
        self.with_id(id).map(|topic| topic.stored.name.as_str())
    }

    fn share_timing(&self, group: &str) -> (u32, std::time::Duration) {
        let settings = &self.share_groups.get(group).settings;
        (settings.heartbeat_ms, settings.session)
    }

    fn names(&self) -> Vec<&str> {
        self.topics().map(|topic| topic.stored.name.as_str()).collect()
    }
}
