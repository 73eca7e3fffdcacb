//! Consumers that follow a topic in a fetch session, and read in their own rack if they are sent there.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use keelmq_history::{Event, Poll, Topic};

use super::connection::Connection;
use super::context::Partition;
use super::readers::{EARLIEST, LATEST, seek};
use super::records::consume;
use super::routing::{self, Destination};
use crate::base::ids::NodeId;
use crate::simulation::client::name;
use crate::simulation::cluster::RACKS;

pub const IN_SESSION: &str = "records fetched in a session";
pub const FROM_FOLLOWER: &str = "records fetched from a follower";

struct Session {
    topic: Rc<Topic>,
    machine: usize,
    rack: &'static str,
    is_read_committed: bool,
    is_redirected: bool,
    id: i32,
    epoch: i32,
    /// For the partitions that this machine serves: where to go on, and where the broker believes that to be.
    positions: BTreeMap<i32, (i64, Option<i64>)>,
    forgotten: Vec<i32>,
}

pub async fn run(mut connection: Connection) {
    let context = Rc::clone(&connection.context);
    while context.goes_on().await {
        let Some(mut session) = Session::open(&mut connection).await else { continue };
        while !session.positions.is_empty() && !context.one_in(100) && context.goes_on().await {
            session.poll(&mut connection).await;
        }
        if context.is_calm.get() && !session.is_read_committed {
            session.catch_up(&mut connection).await;
        }
    }
}

impl Session {
    async fn open(connection: &mut Connection) -> Option<Self> {
        let (context, mut positions) = (Rc::clone(&connection.context), BTreeMap::new());
        let Partition { topic, index } = context.any_partition();
        for partition in Partition::all_of(&topic) {
            let position = seek(connection, &partition, context.pick(&[EARLIEST, LATEST])).await?;
            positions.insert(partition.index, (position, None));
        }
        Some(Self {
            machine: routing::choose(&Destination::Leader(topic.topic.clone(), index), &context),
            topic,
            rack: context.pick(&RACKS),
            is_read_committed: context.one_in(3),
            is_redirected: false,
            id: 0,
            epoch: 0,
            positions,
            forgotten: Vec::new(),
        })
    }

    /// A partition that a session has left idle by mistake would keep this waiting for good.
    async fn catch_up(&mut self, connection: &mut Connection) {
        for partition in Partition::all_of(&Rc::clone(&self.topic)) {
            let end = seek(connection, &partition, LATEST).await;
            while self.positions.get(&partition.index).is_some_and(|it| Some(it.0) < end) {
                self.poll(connection).await;
            }
        }
    }

    fn request(&mut self) -> FetchRequest {
        let moved = self.positions.iter_mut().filter_map(|(&index, (position, told))| {
            let asked =
                FetchPartition::default().with_partition(index).with_fetch_offset(*position);
            (told.replace(*position) != Some(*position))
                .then(|| asked.with_partition_max_bytes(20_000))
        });
        let topic = FetchTopic::default()
            .with_topic(name(&self.topic.topic))
            .with_partitions(moved.collect());
        let forgotten = ForgottenTopic::default()
            .with_topic(name(&self.topic.topic))
            .with_partitions(std::mem::take(&mut self.forgotten));
        FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_rack_id(self.rack.into())
            .with_isolation_level(self.is_read_committed.into())
            .with_min_bytes(1)
            .with_max_wait_ms(200)
            .with_topics(vec![topic])
            .with_forgotten_topics_data(vec![forgotten])
    }

    fn restart(&mut self) {
        (self.id, self.epoch) = (0, 0);
        self.forgotten.clear();
        self.positions.values_mut().for_each(|it| it.1 = None);
    }

    async fn poll(&mut self, connection: &mut Connection) {
        let (context, request) = (Rc::clone(&connection.context), self.request());
        let since = context.moment();
        let Some(response) = connection.call_at(self.machine, &request, &self.topic.topic).await
        else {
            self.positions.clear();
            return context.back_off().await;
        };
        (self.id, self.epoch) = (response.session_id, self.epoch + 1);
        let mut follower = None;
        for data in response.responses.into_iter().flat_map(|it| it.partitions) {
            let at = Partition { topic: Rc::clone(&self.topic), index: data.partition_index };
            match connection.outcome(data.error_code) {
                Some(Ok(())) if data.preferred_read_replica.0 > 0 => {
                    follower = Some(NodeId(data.preferred_read_replica.0 as u16))
                }
                Some(Ok(())) => {
                    let position =
                        &mut self.positions.get_mut(&at.index).expect("it is in the session").0;
                    let (from, is_read_committed) = (*position, self.is_read_committed);
                    context.note_start(0, &at, data.log_start_offset);
                    let (records, next) = consume(data, from);
                    for _ in &records {
                        context.count(if self.is_redirected { FROM_FOLLOWER } else { IN_SESSION });
                    }
                    let (topic, partition) = (at.name().into(), at.index);
                    context.note(Event::Poll(Poll {
                        since,
                        topic,
                        partition,
                        is_read_committed,
                        from,
                        next,
                        records,
                    }));
                    *position = next;
                }
                None | Some(Err(Code::OffsetOutOfRange)) => self.forget(at.index),
                Some(Err(code)) => {
                    connection.note_unexpected("a session's Fetch", &at, code);
                    self.forget(at.index);
                }
            }
        }
        let machine = follower.map(|it| context.cluster.as_ref().unwrap().borrow().index_of(it));
        match machine {
            Some(Some(machine)) => (self.machine, self.is_redirected) = (machine, true),
            Some(None) => self.positions.clear(),
            None if self.id != 0 => return,
            None => {}
        }
        self.restart();
    }

    fn forget(&mut self, index: i32) {
        self.positions.remove(&index);
        self.forgotten.push(index);
    }
}
