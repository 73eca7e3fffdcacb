//! Commits to several containers, through the broker's transaction coordinator.

use std::cell::RefCell;
use std::collections::VecDeque;

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use super::container::{Container, Fault};
use super::{Core, TxnId};
use crate::base::ids::{Route, TopicPartition};
use crate::base::typed::Unpack;
use crate::coordinator::txn::{self, Ask, Forwarded, Reply, TxnError, TypedAsk};
use crate::format::batch::Sequence;
use crate::format::transaction::{Participant, Producer, State, Verdict};
use crate::mail::Task;
use crate::meta::{Command, Internal, MetaError};
use crate::partition::LogError;
use crate::replica::{self, Appended};
use crate::store::{Error, Result};

/// Of the transactional ids. Each serves one commit at a time.
const PREFIX: &str = "#store-";
const IDS: usize = 256;
/// A commit ends its own transaction, so this only has to outlast the slowest disk.
const TIMEOUT_MS: i32 = 15 * 60 * 1000;

pub struct Coordination {
    /// The numbers of the ids that are not in use, each with its producer if that is known.
    idle: RefCell<VecDeque<(usize, Option<Producer>)>>,
    turns: Semaphore,
}

impl Coordination {
    pub fn new() -> Self {
        Self {
            idle: RefCell::new((0..IDS).map(|it| (it, None)).collect()),
            turns: Semaphore::new(IDS),
        }
    }
}

impl Core {
    /// Ends the commits that a crash has interrupted. A container in which that fails refuses to open.
    pub async fn settle_transactions(&self) -> Result<()> {
        let routes = Vec::from_iter(self.client.catalog().coordinators(Internal::Transactions));
        for route in routes {
            let Ok(ids) = self.ask_coordinator(route, "", Ask::list).await else {
                continue;
            };
            for (id, stored) in ids {
                if id.starts_with(PREFIX) && matches!(stored.state, State::Open | State::Decided(_))
                {
                    _ = self.take_over(route, &id).await;
                }
            }
        }
        Ok(())
    }

    /// Stores a transaction's commit record in each container, so that all count or none.
    pub(super) async fn decide(&self, txn: TxnId, containers: &[&Container]) -> Result<()> {
        let Coordination { idle, turns } = &self.transactions.coordination;
        let _turn = turns.acquire().await;
        self.create_coordinators().await?;
        let mut refusal = None;
        // An id expires when it has been idle for days, and is stuck if a container has failed under it.
        for _ in 0..=IDS {
            let (number, mut producer) =
                idle.borrow_mut().pop_back().expect("there is one for each turn");
            let attempt =
                self.decide_as(&format!("{PREFIX}{number}"), &mut producer, txn, containers).await;
            match producer {
                Some(_) => idle.borrow_mut().push_back((number, producer)),
                None => idle.borrow_mut().push_front((number, None)),
            }
            match attempt {
                Ok(outcome) => return outcome,
                Err(error) => refusal = Some(error),
            }
        }
        Err(refusal.expect("it has tried"))
    }

    /// The outer error means that nothing has been written.
    async fn decide_as(
        &self,
        id: &str,
        known: &mut Option<Producer>,
        txn: TxnId,
        containers: &[&Container],
    ) -> Result<Result<()>> {
        let route = self
            .client
            .catalog()
            .coordinator_of(Internal::Transactions, id)
            .expect("it has been created");
        let producer = match known.take() {
            Some(producer) => producer,
            None => self.take_over(route, id).await?,
        };
        let write = |container| self.write_as(route, id, producer, txn, container);
        let outcomes = join_all(containers.iter().copied().map(write)).await;
        if matches!(outcomes[0].0, Err(TxnError::UnknownProducer)) {
            return Err(Error::storage(TxnError::UnknownProducer));
        }
        let mut written = Ok(());
        for (container, outcome) in containers.iter().zip(outcomes) {
            written = written.and(match outcome.0 {
                Ok(answer) => container.advance(answer, 1).map(drop),
                Err(refusal) => Err(Error::storage(refusal)),
            });
        }
        let verdict = if written.is_ok() { Verdict::Commit } else { Verdict::Abort };
        match self.ask_coordinator(route, id, || Ask::end(producer, verdict, true)).await {
            Ok(next) => *known = Some(next),
            ended => {
                containers.iter().for_each(|container| container.fail(Fault::InDoubt));
                written = written.and(ended.map(drop));
            }
        }
        Ok(written)
    }

    fn write_as(
        &self,
        route: Route,
        id: &str,
        producer: Producer,
        txn: TxnId,
        container: &Container,
    ) -> impl Future<Output = Forwarded<Result<Appended, LogError>>> + use<> {
        // Each commit has an epoch of its own.
        let sequence =
            Sequence { producer_id: producer.id, producer_epoch: producer.epoch, base_sequence: 0 };
        let append = container.commit_record(txn, Some(sequence));
        container.state.borrow_mut().schedule.unsaved_bytes += append.header.total_bytes() as u64;
        let to =
            Participant::Partition(TopicPartition { topic: container.topic.stored.id, index: 0 });
        let write = Task::log(container.route, replica::Request::append(append));
        self.client.ask(txn::task(route, id.into(), Ask::write(producer, to, true, write)))
    }

    async fn create_coordinators(&self) -> Result<()> {
        if self.client.catalog().has_coordinators(Internal::Transactions) {
            return Ok(());
        }
        match self.client.ask_meta(Command::CreateInternal(Internal::Transactions)).await {
            Ok(_) | Err(MetaError::Exists) => Ok(()),
            Err(error) => Err(Error::of_meta(error)),
        }
    }

    /// Finishes what the id has decided, and aborts what it has not.
    async fn take_over(&self, route: Route, id: &str) -> Result<Producer> {
        self.ask_coordinator(route, id, || Ask::init(TIMEOUT_MS, None)).await
    }

    async fn ask_coordinator<T: Unpack<Reply>>(
        &self,
        route: Route,
        id: &str,
        ask: impl Fn() -> TypedAsk<Result<T, TxnError>>,
    ) -> Result<T> {
        loop {
            let reply = self.client.ask(txn::task(route, id.into(), ask())).await;
            // It has waited a while before it says that.
            if !matches!(reply, Err(TxnError::Loading)) {
                return reply.map_err(Error::storage);
            }
        }
    }
}
