//! Holds a transaction's writes at their participant in a cluster, until its coordinator has granted them.
//!
//! A partition needs a grant only for a transaction's first batch. The batches behind that one wait with it, so
//! they keep their order, and later ones pass at once.

use std::collections::BTreeMap;

use slab::Slab;

use super::request::{Ask, Request, TxnError};
use super::state_machine::outcome;
use crate::base::ids::{Requester, ShardId, Ticket};
use crate::base::typed::Expected;
use crate::coordinator::group;
use crate::engine::Engine;
use crate::format::transaction::{Participant, Producer};
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{Outcome, Payload, Task, Turn};
use crate::meta::Internal;
use crate::replica;

/// A transactional id with its producer's id and epoch, and the participant.
type Key = (String, i64, i16, Participant);

struct Waiting {
    key: Key,
    granted: Expected<Remote<Result<u32, TxnError>>>,
    writes: Vec<(Ticket, Task)>,
}

pub struct Grants {
    shard: ShardId,
    waiting: Slab<Waiting>,
    by_key: BTreeMap<Key, usize>,
}

impl Grants {
    pub fn new(shard: ShardId) -> Self {
        Self { shard, waiting: Slab::new(), by_key: BTreeMap::new() }
    }

    /// `request` is an [`Ask::Write`].
    pub fn submit(&mut self, ticket: Ticket, request: Payload, engine: &Engine, turn: &mut Turn) {
        let Ok(Request { id, ask: Ask::Write { producer, to, enlists, write } }) =
            request.downcast::<Request<Task>>().map(|it| *it)
        else {
            unreachable!("only a write waits for a grant");
        };
        let key = (id, producer.id, producer.epoch, to);
        if let Some(&place) = self.by_key.get(&key) {
            return self.waiting[place].writes.push((ticket, write));
        } else if !needs_grant(&write, producer, engine) {
            return turn.ask(ticket, write);
        }
        let Some(node) = turn.catalog.coordinator_node(Internal::Transactions, &key.0) else {
            return turn.answer(ticket, outcome(Err(TxnError::Unavailable)));
        };
        let grant = RemoteTask::Grant { id: key.0.clone(), producer, to: key.3.clone(), enlists };
        let (task, granted) = Task::remote(self.shard, node, &grant).split();
        let place = self.waiting.insert(Waiting {
            key: key.clone(),
            granted,
            writes: vec![(ticket, write)],
        });
        self.by_key.insert(key, place);
        turn.ask(
            Ticket {
                shard: self.shard,
                requester: Requester::Grants,
                round: 0,
                part: place as u32,
            },
            task,
        );
    }

    pub fn on_outcome(&mut self, place: usize, reply: Outcome, turn: &mut Turn) {
        let Waiting { key, granted, writes } = self.waiting.remove(place);
        self.by_key.remove(&key);
        let number = granted.unpack(reply).0.unwrap_or(Err(TxnError::Unavailable));
        for (ticket, write) in writes {
            match number {
                Ok(number) => turn.ask(ticket, with_grant(write, number)),
                Err(error) => turn.answer(ticket, outcome(Err(error))),
            }
        }
    }
}

fn needs_grant(write: &Task, producer: Producer, engine: &Engine) -> bool {
    let Task::Log(route, _) = write else { return true };
    engine.replica(route.log).is_some_and(|it| it.needs_grant(route.partition, producer.id))
}

fn with_grant(mut write: Task, number: u32) -> Task {
    match &mut write {
        Task::Log(_, replica::Request::Append(append)) => append.grant = number,
        Task::Coordinator(_, _, request) => request
            .downcast_mut::<group::Request>()
            .into_iter()
            .for_each(|it| it.transaction = number),
        _ => {}
    }
    write
}
