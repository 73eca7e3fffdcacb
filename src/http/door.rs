//! How the background thread puts questions to the shards.
//!
//! A visitor waits for its answer before it asks again, so the visitors bound the queue.

use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;

use slab::Slab;
use tokio::sync::oneshot;

use crate::lookup::{Find, FindError, Page, Query, Target};
use crate::meta::Catalog;
use crate::shard::{Lodging, Outcome, Resident, Task, Turn};

struct Visit {
    topic: String,
    query: Query,
    reply: oneshot::Sender<Result<Page, FindError>>,
}

/// The visitors' side.
#[derive(Clone)]
pub struct Door {
    visits: Sender<Visit>,
    waker: Waker,
}

impl Door {
    /// A door to the shard that `waker` wakes, which gets the [`Hall`].
    pub fn new(waker: Waker) -> (Self, Lodging) {
        let (visits, arrivals) = mpsc::channel();
        (Self { visits, waker }, Box::new(|_, _| Box::new(Hall { arrivals, waiting: Slab::new() })))
    }

    pub async fn find(&self, topic: String, query: Query) -> Result<Page, FindError> {
        let (reply, answer) = oneshot::channel();
        _ = self.visits.send(Visit { topic, query, reply });
        self.waker.wake_by_ref();
        answer.await.unwrap_or(Err(FindError::Stopping))
    }
}

/// The shard's side.
struct Hall {
    arrivals: Receiver<Visit>,
    waiting: Slab<oneshot::Sender<Result<Page, FindError>>>,
}

impl Resident for Hall {
    fn admit(&mut self, turn: &mut Turn) -> bool {
        let waiting = self.waiting.len();
        for Visit { topic, query, reply } in self.arrivals.try_iter() {
            match resolve(turn.catalog, &topic, query) {
                Ok(find) => turn.order(self.waiting.insert(reply), Task::Find(Box::new(find))),
                Err(error) => _ = reply.send(Err(error)),
            }
        }
        self.waiting.len() > waiting
    }

    fn on_outcome(&mut self, key: usize, outcome: Outcome) {
        let Outcome::Found(page) = outcome else { unreachable!("visitors only find") };
        _ = self.waiting.remove(key).send(*page);
    }
}

fn resolve(catalog: &Catalog, name: &str, query: Query) -> Result<Find, FindError> {
    let topic = catalog.named(name).ok_or(FindError::UnknownTopic)?;
    let rule = &topic.settings.index;
    let logs = match &query.target {
        Target::Key(_) if !rule.keys => return Err(FindError::KeysNotIndexed),
        Target::Header { name, .. } if !rule.has_header(name) => {
            return Err(FindError::HeaderNotIndexed);
        }
        Target::Key(_) | Target::Header { .. } => topic.homes().collect(),
        Target::Id(id) => match catalog.with_id(id.topic) {
            Some(owner) if owner.stored.id != topic.stored.id => {
                return Err(FindError::IdOfOtherTopic(owner.stored.name.clone()));
            }
            Some(_) => vec![
                topic.route(id.partition).ok_or(FindError::IdOfNoPartition(id.partition))?.home(),
            ],
            // Its topic has been deleted, and the message with it.
            None => Vec::new(),
        },
    };
    Ok(Find { topic: topic.stored.id, logs, query })
}
