//! The requests that the index's routines make of logs and of other indexes.

use std::time::Duration;

use super::request::{Request, Sight};
use crate::base::ids::{Home, Route};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::io::{Reactor, Requests};
use crate::partition::LogError;
use crate::replica::{self, Answer, Isolation, Question, Records};

/// A question for a log, or for its index, on whichever shard.
pub enum Ask {
    Log(Route, replica::Request),
    Index(Home, Request),
}

pub enum Reply {
    Log(Result<Answer, LogError>),
    Index(Option<Box<Sight>>),
}

/// A routine's access to the logs and indexes of all shards, and to the clock.
pub struct ShardClient {
    reactor: Reactor,
    to_logs: Requests<(Route, replica::Request), Result<Answer, LogError>>,
    to_indexes: Requests<(Home, Request), Option<Box<Sight>>>,
}

impl ShardClient {
    pub fn new(reactor: Reactor) -> Self {
        Self { reactor, to_logs: Requests::default(), to_indexes: Requests::default() }
    }

    /// Appends the requests since the last call, each with the key for its reply.
    pub fn take_requests(&self, asks: &mut Vec<(usize, Ask)>) {
        self.to_logs.drain(|key, (route, request)| asks.push((key, Ask::Log(route, request))));
        self.to_indexes.drain(|key, (home, request)| asks.push((key, Ask::Index(home, request))));
    }

    pub fn reply(&self, key: usize, reply: Reply) {
        match reply {
            Reply::Log(answer) => self.to_logs.reply(key, answer),
            Reply::Index(view) => self.to_indexes.reply(key, view),
        }
    }

    pub fn now(&self) -> Moment {
        self.reactor.now()
    }

    pub async fn ask_log(&self, route: Route, question: Question) -> Result<Answer, LogError> {
        self.to_logs.send((route, replica::Request::Query(question))).await
    }

    /// Waits until the log shows every record that it has acknowledged so far.
    pub async fn await_acknowledged(&self, home: Home) {
        _ = self.to_logs.send((home.route(0), replica::Request::Barrier)).await;
    }

    pub async fn ask_index(&self, home: Home, request: Request) -> Option<Box<Sight>> {
        self.to_indexes.send((home, request)).await
    }

    /// Whole batches up to the limit, from the first that ends after `offset`; none at the end.
    pub async fn read(
        &self,
        route: Route,
        offset: Offset,
        limit_bytes: usize,
    ) -> Result<Vec<u8>, LogError> {
        let records = self.records(route, offset, limit_bytes, Isolation::Uncommitted).await?;
        Ok(Vec::from_iter(records.iter().flat_map(|it| &it.slices).map(|slice| &**slice)).concat())
    }

    /// Whether a consumer of committed records gets the one at `offset`.
    pub async fn is_committed(&self, route: Route, offset: Offset) -> Result<bool, LogError> {
        Ok(self
            .records(route, offset, 0, Isolation::Committed)
            .await?
            .is_some_and(|it| it.aborted.is_empty()))
    }

    async fn records(
        &self,
        route: Route,
        offset: Offset,
        limit_bytes: usize,
        isolation: Isolation,
    ) -> Result<Option<Records>, LogError> {
        loop {
            if let Answer::Records(records) =
                self.ask_log(route, Question::Read { offset, limit_bytes, isolation }).await?
                && records.bytes > 0
            {
                return Ok(Some(records));
            }
            // A read also comes back empty when the shard is short of memory.
            if let Answer::Backlog(backlog) =
                self.ask_log(route, Question::Probe(offset, isolation)).await?
                && backlog.bytes == 0
            {
                return Ok(None);
            }
            self.pause().await;
        }
    }

    /// Lets the shard finish its turn, which cached data alone would never make it do.
    pub async fn pause(&self) {
        self.sleep(Duration::from_nanos(1)).await;
    }

    pub async fn sleep(&self, duration: Duration) {
        self.reactor.sleep(duration).await;
    }
}
