//! The requests that the index's routines make of logs and of other indexes.

use std::time::Duration;

use super::request::{IndexSnapshot, Request, Uncommitted};
use crate::base::ids::{LogAddress, Route};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::base::typed::{Typed, Unpack};
use crate::format::batch::BatchHeader;
use crate::io::{Reactor, Requests};
use crate::partition::LogError;
use crate::replica::{self, Answer, Isolation, Records};

/// A request for a log, or for its index, on whichever shard.
pub enum Ask {
    Log(Route, replica::Request),
    Index(LogAddress, Request),
}

pub enum Reply {
    Log(Result<Answer, LogError>),
    Index(Option<Box<IndexSnapshot>>),
}

/// A routine's access to the logs and indexes of all shards, and to the clock.
pub struct ShardClient {
    reactor: Reactor,
    to_logs: Requests<(Route, replica::Request), Result<Answer, LogError>>,
    to_indexes: Requests<(LogAddress, Request), Option<Box<IndexSnapshot>>>,
}

impl ShardClient {
    pub fn new(reactor: Reactor) -> Self {
        Self { reactor, to_logs: Requests::default(), to_indexes: Requests::default() }
    }

    /// Appends the requests since the last call, each with the key for its reply.
    pub fn take_requests(&self, asks: &mut Vec<(usize, Ask)>) {
        self.to_logs.drain(|key, (route, request)| asks.push((key, Ask::Log(route, request))));
        self.to_indexes
            .drain(|key, (address, request)| asks.push((key, Ask::Index(address, request))));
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

    pub async fn ask_log<T: Unpack<Answer>>(
        &self,
        route: Route,
        request: Typed<replica::Request, T>,
    ) -> Result<T, LogError> {
        let (request, expected) = request.split();
        self.to_logs.send((route, request)).await.map(|answer| expected.unpack(answer))
    }

    /// Waits until the log shows every record that has been acknowledged so far. Returns false if another node leads it.
    pub async fn await_acknowledged(&self, address: LogAddress) -> bool {
        !matches!(
            self.to_logs.send((address.route(0), replica::Request::Barrier)).await,
            Err(LogError::NotLeader)
        )
    }

    pub async fn ask_index(
        &self,
        address: LogAddress,
        request: Request,
    ) -> Option<Box<IndexSnapshot>> {
        self.to_indexes.send((address, request)).await
    }

    /// Whole batches up to the limit, from the first that ends after `offset`; none at the end.
    pub async fn read(
        &self,
        route: Route,
        offset: Offset,
        limit_bytes: usize,
    ) -> Result<Vec<u8>, LogError> {
        self.records(route, offset, limit_bytes, Isolation::Uncommitted).await.map(concatenate)
    }

    /// The first batch that ends after `offset`, unless its transaction is aborted or undecided.
    pub async fn read_committed(&self, route: Route, offset: Offset) -> Result<Vec<u8>, LogError> {
        let records = self.records(route, offset, 0, Isolation::Committed).await?;
        Ok(concatenate(records.filter(|it| it.aborted.is_empty())))
    }

    /// `None` for a batch that consumers of committed messages see.
    pub async fn uncommitted(
        &self,
        route: Route,
        batch: &BatchHeader,
    ) -> Result<Option<Uncommitted>, LogError> {
        if !batch.is_transactional() {
            return Ok(None);
        }
        let bounds = self
            .ask_log(route, replica::Request::probe(batch.offsets().end, Isolation::Uncommitted))
            .await?;
        if batch.offsets().end > bounds.stable {
            return Ok(Some(Uncommitted::Pending));
        }
        let committed = self.read_committed(route, batch.offsets().end + -1).await?;
        let is_committed =
            BatchHeader::parse(&committed).is_ok_and(|it| it.base_offset == batch.base_offset);
        Ok((!is_committed).then_some(Uncommitted::Aborted))
    }

    async fn records(
        &self,
        route: Route,
        offset: Offset,
        limit_bytes: usize,
        isolation: Isolation,
    ) -> Result<Option<Records>, LogError> {
        loop {
            let read = replica::Request::read(offset, limit_bytes, isolation);
            let records = self.ask_log(route, read).await?;
            if records.bytes > 0 {
                return Ok(Some(records));
            }
            // A read also comes back empty when the shard is short of memory.
            if self.ask_log(route, replica::Request::probe(offset, isolation)).await?.bytes == 0 {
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

fn concatenate(records: Option<Records>) -> Vec<u8> {
    Vec::from_iter(records.iter().flat_map(|it| &it.slices).map(|slice| &**slice)).concat()
}
