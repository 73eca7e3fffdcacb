//! The order of a coordinator's effects, and what bounds its memory.

use std::time::Duration;

use super::rules::EXPIRY_MS;
use super::*;
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, Requester, ShardId, Ticket};
use crate::base::time::{Moment, Now};
use crate::format::transaction::{Participant, Producer, Verdict};

const TICKET: Ticket =
    Ticket { shard: ShardId(0), requester: Requester::Call(0), round: 0, part: 0 };

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

struct Harness {
    coordinator: Coordinator<()>,
    now: Now,
}

fn group() -> Participant {
    Participant::Group("g".into())
}

fn cli_id(number: u32) -> String {
    format!("{CLI_ID_PREFIX}{}", uuid::Uuid::from_u128(number.into()))
}

impl Harness {
    fn new(limit_bytes: usize) -> Self {
        let coordinator = Coordinator::new(Epoch(1), 0, Budget::new(limit_bytes));
        Self { coordinator, now: Now { moment: Moment::default(), unix_ms: 0 } }
    }

    fn ask(&mut self, id: &str, ask: Ask<()>) {
        self.coordinator.handle(TICKET, Request { id: id.into(), ask }, self.now);
    }

    /// Returns how many records that was.
    fn store(&mut self) -> usize {
        let count = self.coordinator.records().len();
        (0..count.min(1)).for_each(|_| self.coordinator.on_stored(self.now));
        count
    }

    fn effects(&mut self) -> Vec<Effect<()>> {
        std::mem::take(&mut self.coordinator.effects)
    }

    /// Carries out everything at once, up to the reply.
    fn call(&mut self, id: &str, ask: Ask<()>) -> Result<Reply, TxnError> {
        self.ask(id, ask);
        loop {
            self.store();
            match self.effects().pop().expect("it is stuck") {
                Effect::Reply(_, reply) => return reply,
                _ => self.coordinator.on_done(id, false, self.now),
            }
        }
    }

    fn producer(&mut self, id: &str, ask: Ask<()>) -> Producer {
        let Ok(Reply::Producer(producer)) = self.call(id, ask) else { panic!("it is refused") };
        producer
    }

    fn init(&mut self, id: &str) -> Producer {
        self.producer(id, Ask::Init { timeout_ms: 60_000, own: None })
    }

    fn try_init(&mut self, id: &str) -> Result<(), TxnError> {
        self.call(id, Ask::Init { timeout_ms: 60_000, own: None }).map(drop)
    }

    /// Makes ids until one is refused.
    fn fill(&mut self, name: impl Fn(u32) -> String) {
        assert!((0..100).any(|number| self.try_init(&name(number)) == Err(TxnError::TooManyIds)));
    }

    fn knows(&mut self, id: &str) -> bool {
        self.call(id, Ask::Describe).is_ok()
    }

    fn pass(&mut self, ms: i64) {
        self.now = Now {
            moment: self.now.moment + Duration::from_millis(ms as u64),
            unix_ms: self.now.unix_ms + ms,
        };
        self.coordinator.poll(self.now);
    }
}

#[test]
fn each_step_waits_until_the_one_before_it_is_durable() {
    let mut it = Harness::new(1 << 20);
    let producer = it.init("a");
    it.ask("a", Ask::Write { producer, to: group(), enlists: true, write: () });
    it.ask("a", Ask::End { producer, verdict: Verdict::Commit, renews: false });
    assert!(it.effects().is_empty(), "a write has overtaken its enlistment");
    assert!(it.store() == 1 && matches!(it.effects()[..], [Effect::Write(..)]));
    assert_eq!(it.store(), 0, "the decision has overtaken a write");
    it.coordinator.on_done("a", false, it.now);
    assert!(it.effects().is_empty(), "a marker has overtaken the decision");
    assert!(it.store() == 1 && matches!(it.effects()[..], [Effect::Mark(.., Verdict::Commit, _)]));
    it.ask("a", Ask::Enlist(producer, vec![group()]));
    assert_eq!(it.store(), 0, "the decision is gone before its marker is synced");
    it.coordinator.on_done("a", false, it.now);
    assert!(matches!(it.effects()[..], [Effect::Reply(_, Ok(Reply::Producer(_)))]));
    assert!(it.store() == 1 && matches!(it.effects()[..], [Effect::Reply(_, Ok(Reply::Done))]));
}

#[test]
fn a_marker_that_fails_is_sent_again_and_clients_are_told_to_wait() {
    let mut it = Harness::new(1 << 20);
    let producer = it.init("a");
    it.call("a", Ask::Enlist(producer, vec![group()])).unwrap();
    let end = || Ask::End { producer, verdict: Verdict::Commit, renews: true };
    it.ask("a", end());
    it.store();
    it.effects();
    it.coordinator.on_done("a", true, it.now);
    assert!(matches!(it.effects()[..], [Effect::Reply(_, Err(TxnError::Busy))]));
    it.pass(120_000);
    assert!(matches!(it.effects()[..], [Effect::Mark(.., Verdict::Commit, _)]));
    it.coordinator.on_done("a", false, it.now);
    assert_eq!(it.producer("a", end()), Producer { epoch: 1, ..producer });
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id() {
    let mut it = Harness::new(1 << 20);
    let first = it.init("a");
    let renew = |producer| Ask::End { producer, verdict: Verdict::Abort, renews: true };
    let mut last = first;
    (1..i16::MAX).for_each(|_| last = it.init("a"));
    assert_eq!(last, Producer { epoch: i16::MAX - 1, ..first });
    it.call("a", Ask::Enlist(last, vec![group()])).unwrap();
    let next = it.producer("a", renew(last));
    assert!(next.id != first.id && next.epoch == 0);
    assert_eq!(it.producer("a", renew(last)), next);
}

#[test]
fn an_id_is_kept_for_a_week_while_there_is_room() {
    let mut it = Harness::new(10_000);
    let first = it.init("first");
    it.init(&cli_id(0));
    it.pass(EXPIRY_MS - 1);
    assert!(it.knows("first") && it.knows(&cli_id(0)));
    it.pass(1);
    assert_eq!(it.store(), 2);
    assert_eq!(it.call("first", Ask::Enlist(first, vec![group()])), Err(TxnError::UnknownProducer));
}

#[test]
fn new_ids_are_refused_until_others_have_been_idle_for_a_day() {
    let mut it = Harness::new(10_000);
    it.init("oldest");
    it.pass(1);
    it.fill(|number| format!("keelmq-{number}"));
    it.pass(DAY_MS - 1);
    assert_eq!(it.try_init("new"), Err(TxnError::TooManyIds));
    assert_eq!(it.init("keelmq-0").epoch, 1);
    let Ok(Reply::Described(open)) = it.call("keelmq-1", Ask::Describe) else {
        panic!("it is known")
    };
    it.pass(10_000);
    it.call("keelmq-1", Ask::Enlist(open.producer, vec![group()])).unwrap();

    it.init("new");
    assert!(!it.knows("oldest") && it.knows("keelmq-9"));
    it.fill(|number| format!("new-{number}"));
    assert!(it.knows("keelmq-0") && it.knows("keelmq-1") && !it.knows("keelmq-9"));
}

#[test]
fn the_command_lines_ids_go_first_and_soon_after_the_longest_time_out() {
    let mut it = Harness::new(10_000);
    it.init("application");
    it.pass(2 * DAY_MS);
    (0..10).for_each(|number| _ = it.init(&cli_id(number)));
    it.pass(15 * 60 * 1000);
    assert!((0..10).all(|number| it.knows(&cli_id(number))));
    it.pass(10_000);
    (0..10).for_each(|number: u32| _ = it.init(&number.to_string()));
    assert!(it.knows("application") && !it.knows(&cli_id(0)));
}

#[test]
fn a_coordinator_evicts_unasked_for_the_others_that_share_its_budget() {
    let mut it = Harness::new(10_000);
    let producer = it.init("a");
    let Ok(Reply::Described(stored)) = it.call("a", Ask::Describe) else { panic!("it is known") };
    assert_eq!(stored.producer, producer);
    let budget = Budget::new(10_000);
    it.coordinator = Coordinator::new(Epoch(2), 0, budget.clone());
    (0..100).for_each(|id| it.coordinator.load(id.to_string(), Some(stored.clone())));
    it.coordinator.start(it.now);
    it.pass(DAY_MS + 1);
    let _first = std::mem::replace(&mut it.coordinator, Coordinator::new(Epoch(2), 1, budget));
    assert_eq!(it.try_init("new"), Ok(()));
}

#[test]
fn ids_leave_room_for_transactions_even_after_a_start_with_less_memory() {
    let mut it = Harness::new(10_000);
    let producer = it.init("a");
    let Ok(Reply::Described(stored)) = it.call("a", Ask::Describe) else { panic!("it is known") };
    let mut it = Harness::new(10_000);
    (0..100).for_each(|id| it.coordinator.load(id.to_string(), Some(stored.clone())));
    it.coordinator.start(it.now);
    for _ in 0..20 {
        assert_eq!(it.call("7", Ask::Enlist(producer, vec![group()])), Ok(Reply::Done));
        it.producer("7", Ask::End { producer, verdict: Verdict::Commit, renews: false });
    }
    let many = (0..200).map(|it: u32| Participant::Group(it.to_string())).collect();
    assert_eq!(it.call("7", Ask::Enlist(producer, many)), Err(TxnError::NoRoom));
    assert!((0..100).all(|id| it.call(&id.to_string(), Ask::Describe).is_ok()));
}

#[test]
fn an_operators_abort_waits_for_writes_and_loses_to_a_commit_that_came_first() {
    let mut it = Harness::new(1 << 20);
    let producer = it.init("a");
    it.ask("a", Ask::Write { producer, to: group(), enlists: true, write: () });
    assert!(it.store() == 1 && matches!(it.effects()[..], [Effect::Write(..)]));
    it.ask("", Ask::Abort(producer));
    assert!(it.store() == 0 && it.effects().is_empty(), "the abort has overtaken a write");
    it.coordinator.on_done("a", false, it.now);
    assert!(it.store() == 1 && matches!(it.effects()[..], [Effect::Mark(.., Verdict::Abort, _)]));
    it.coordinator.on_done("a", false, it.now);
    it.store();
    assert!(matches!(it.effects()[..], [Effect::Reply(_, Ok(Reply::Done))]));
    assert!(it.call("a", Ask::End { producer, verdict: Verdict::Commit, renews: false }).is_err());

    let producer = it.init("b");
    it.call("b", Ask::Enlist(producer, vec![group()])).unwrap();
    it.ask("b", Ask::End { producer, verdict: Verdict::Commit, renews: false });
    it.ask("", Ask::Abort(producer));
    assert!(matches!(it.effects()[..], [Effect::Reply(_, Err(TxnError::NotOpen))]));
    assert!(it.store() == 1 && matches!(it.effects()[..], [Effect::Mark(.., Verdict::Commit, _)]));
}
